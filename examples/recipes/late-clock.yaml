# The clocks of web are ten minutes behind the database's.
apiVersion: chaos-mesh.org/v1alpha1
kind: TimeChaos
metadata: {name: late-clock}
spec:
  timeOffset: -10m
  duration: 5m
  mode: all
  selector: {labelSelectors: {app: web}}
