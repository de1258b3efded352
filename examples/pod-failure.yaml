# Keeps half of the web pods from running, for two minutes.
apiVersion: chaos-mesh.org/v1alpha1
kind: PodChaos
metadata:
  name: pod-failure
spec:
  action: pod-failure
  duration: 2m
  mode: fixed-percent
  value: "50"
  selector:
    labelSelectors: {app: web}
