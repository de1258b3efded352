# Adds 100 ms to what the web pods send to the database.
apiVersion: chaos-mesh.org/v1alpha1
kind: NetworkChaos
metadata:
  name: delay
spec:
  action: delay
  delay: {latency: 100ms}
  duration: 5m
  mode: all
  selector:
    labelSelectors: {app: web}
  target:
    mode: all
    selector:
      labelSelectors: {app: db}
