# Files seem to be read-only: 292 is octal 444. Their true permissions do not change.
apiVersion: chaos-mesh.org/v1alpha1
kind: IOChaos
metadata:
  name: wrong-attributes
spec:
  action: attrOverride
  volumePath: /data
  attr: {perm: 292}
  duration: 2m
  mode: one
  selector:
    labelSelectors: {app: db}
