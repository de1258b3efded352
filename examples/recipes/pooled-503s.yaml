# Half of the orders that web sends to the database get a 503, on pooled connections too.
apiVersion: chaos-mesh.org/v1alpha1
kind: HTTPChaos
metadata: {name: pooled-503s}
spec:
  target: Request
  port: 8080
  path: /orders/*
  percent: 50
  respond: {code: 503}
  existingConnections: reset
  duration: 5m
  mode: all
  selector: {labelSelectors: {app: web}}
