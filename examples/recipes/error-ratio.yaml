# Cuts web off from the database, and stops as soon as over 5% of requests fail.
apiVersion: chaos-mesh.org/v1alpha1
kind: NetworkChaos
metadata: {name: error-ratio}
spec:
  action: partition
  partitionBehavior: reject
  externalTargets: ["db:8080"]
  duration: 5m
  mode: all
  selector: {labelSelectors: {app: web}}
  checks:
    - name: errors
      type: Prometheus
      intervalSeconds: 2
      timeoutSeconds: 2
      prometheus:
        url: http://prometheus.monitoring:9090
        query: >-
          (sum(rate(shop_requests_total{code=~"5.."}[1m])) or vector(0))
          / sum(rate(shop_requests_total[1m]))
        operator: "<"
        threshold: "0.05"
