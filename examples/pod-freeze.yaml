# One pod hangs for 30 seconds. Its connections stay open, and nothing answers on them.
apiVersion: chaos-mesh.org/v1alpha1
kind: PodChaos
metadata:
  name: pod-freeze
spec:
  action: pod-freeze
  duration: 30s
  mode: one
  selector:
    labelSelectors: {app: db}
