# Slows web down for two minutes, and stops by itself if web or db is no longer Ready.
apiVersion: chaos-mesh.org/v1alpha1
kind: NetworkChaos
metadata:
  name: checked-delay
spec:
  action: delay
  delay: {latency: 300ms}
  duration: 2m
  mode: all
  selector:
    labelSelectors: {app: web}
  checks:
    - type: Kubernetes
      intervalSeconds: 1
      kubernetes: {labelSelectors: {app: web}, minReady: 1}
    - type: Kubernetes
      intervalSeconds: 1
      kubernetes: {labelSelectors: {app: db}, minReady: 1}
