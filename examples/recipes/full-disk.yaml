# The database's volume has no space left.
apiVersion: chaos-mesh.org/v1alpha1
kind: IOChaos
metadata: {name: full-disk}
spec:
  action: fill
  volumePath: /data
  size: 100%
  duration: 5m
  mode: all
  selector: {labelSelectors: {app: db}}
