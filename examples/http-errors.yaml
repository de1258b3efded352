# One response in five under /api becomes a 503.
apiVersion: chaos-mesh.org/v1alpha1
kind: HTTPChaos
metadata:
  name: http-errors
spec:
  target: Response
  port: 8080
  path: /api/*
  percent: 20
  replace: {code: 503}
  duration: 5m
  mode: all
  selector:
    labelSelectors: {app: web}
