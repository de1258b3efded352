# One pod's clock is ten minutes behind.
apiVersion: chaos-mesh.org/v1alpha1
kind: TimeChaos
metadata:
  name: clock-skew
spec:
  timeOffset: -10m
  duration: 5m
  mode: one
  selector:
    labelSelectors: {app: web}
