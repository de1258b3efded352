# Repeats slow-db.yaml every working day, and stops repeating it after a failure.
apiVersion: chaos-mesh.org/v1alpha1
kind: Schedule
metadata: {name: daily-slow-db}
spec:
  schedule: "0 11 * * MON-FRI"
  startingDeadlineSeconds: 600
  suspendOnFailure: true
  requireEffect: true
  type: NetworkChaos
  networkChaos:
    action: delay
    delay: {latency: 2s}
    duration: 15s
    mode: all
    selector: {labelSelectors: {app: web}}
    target: {mode: all, selector: {labelSelectors: {app: db}}}
    checks:
      - name: products
        intervalSeconds: 1
        timeoutSeconds: 1
        http: {url: "http://web.shop:8080/products", criteria: {statusCode: "200"}}
