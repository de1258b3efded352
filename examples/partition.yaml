# Cuts the web pods off from the database, both ways.
apiVersion: chaos-mesh.org/v1alpha1
kind: NetworkChaos
metadata:
  name: partition
spec:
  action: partition
  direction: both
  duration: 1m
  mode: all
  selector:
    labelSelectors: {app: web}
  target:
    mode: all
    selector:
      labelSelectors: {app: db}
