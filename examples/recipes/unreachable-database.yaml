# The database refuses the connections of web, and resets those that are open.
apiVersion: chaos-mesh.org/v1alpha1
kind: NetworkChaos
metadata: {name: unreachable-database}
spec:
  action: partition
  partitionBehavior: reject
  externalTargets: ["db:8080"]
  duration: 5m
  mode: all
  selector: {labelSelectors: {app: web}}
