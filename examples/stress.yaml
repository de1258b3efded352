# Half a processor and half of the memory limit, in the first container of one pod.
apiVersion: chaos-mesh.org/v1alpha1
kind: StressChaos
metadata:
  name: stress
spec:
  stressors:
    cpu: {workers: 1, load: 50}
    memory: {workers: 1, size: 50%}
  duration: 5m
  mode: one
  selector:
    labelSelectors: {app: web}
