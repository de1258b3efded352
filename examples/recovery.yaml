# Kills one db pod, and passes if a db pod is Ready again within a minute. The status gives the time that it took.
apiVersion: chaos-mesh.org/v1alpha1
kind: PodChaos
metadata:
  name: recovery
spec:
  action: pod-kill
  duration: 15s
  mode: one
  selector:
    labelSelectors: {app: db}
  checks:
    - name: db-is-ready
      type: Kubernetes
      intervalSeconds: 1
      recoverWithin: 60s
      kubernetes: {labelSelectors: {app: db}, minReady: 1}
