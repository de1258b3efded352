# A slow and lossy path to the database, to run a load test under.
apiVersion: chaos-mesh.org/v1alpha1
kind: NetworkChaos
metadata: {name: ci-gate}
spec:
  action: netem
  delay: {latency: 100ms}
  loss: {loss: "5"}
  externalTargets: ["db:8080"]
  duration: 5m
  mode: all
  selector: {labelSelectors: {app: web}}
