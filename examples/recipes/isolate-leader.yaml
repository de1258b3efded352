# Cuts the leader off from everything. Another worker must take over within about 8 seconds.
apiVersion: chaos-mesh.org/v1alpha1
kind: NetworkChaos
metadata: {name: isolate-leader}
spec:
  action: partition
  direction: both
  exemptKubeletProbes: true
  duration: 15s
  mode: one
  selector: {labelSelectors: {app: worker, role: leader}}
  checks:
    - name: has-leader
      intervalSeconds: 1
      failureThreshold: 8
      http: {url: "http://db.shop:8080/leader", criteria: {statusCode: "200"}}
