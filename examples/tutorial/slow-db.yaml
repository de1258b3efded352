# The product page must answer within a second while the database is two seconds away.
apiVersion: chaos-mesh.org/v1alpha1
kind: NetworkChaos
metadata: {name: slow-db}
spec:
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
