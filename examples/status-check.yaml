# Passes once a web pod has been Ready for three probes in a row, and fails after a minute without one.
apiVersion: chaos-mesh.org/v1alpha1
kind: StatusCheck
metadata:
  name: web-is-ready
spec:
  type: Kubernetes
  intervalSeconds: 1
  successThreshold: 3
  failureThreshold: 60
  kubernetes: {labelSelectors: {app: web}, minReady: 1}
