# One request in five under /api gets a 503, and never reaches the server. Pooled clients reconnect.
apiVersion: chaos-mesh.org/v1alpha1
kind: HTTPChaos
metadata:
  name: http-errors
spec:
  target: Request
  port: 8080
  path: /api/*
  percent: 20
  respond: {code: 503}
  existingConnections: reset
  exemptKubeletProbes: true
  duration: 5m
  mode: all
  selector:
    labelSelectors: {app: web}
