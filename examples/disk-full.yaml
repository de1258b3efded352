# The database's volume has no space left.
apiVersion: chaos-mesh.org/v1alpha1
kind: IOChaos
metadata:
  name: disk-full
spec:
  action: fill
  volumePath: /data
  size: 100%
  duration: 2m
  mode: one
  selector:
    labelSelectors: {app: db}
