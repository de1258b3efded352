# Every query from web takes about 200 ms longer.
apiVersion: chaos-mesh.org/v1alpha1
kind: NetworkChaos
metadata: {name: slow-database}
spec:
  action: delay
  delay: {latency: 200ms, jitter: 20ms}
  externalTargets: ["db:8080"]
  duration: 5m
  mode: all
  selector: {labelSelectors: {app: web}}
