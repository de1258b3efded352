# Cuts off every pod of this namespace in zone b. The product page must be back within about 10 seconds.
apiVersion: chaos-mesh.org/v1alpha1
kind: NetworkChaos
metadata: {name: lose-zone}
spec:
  action: partition
  direction: both
  followPods: true
  duration: 30s
  mode: all
  selector: {nodeSelectors: {topology.kubernetes.io/zone: b}}
  checks:
    - name: products
      intervalSeconds: 1
      failureThreshold: 10
      http: {url: "http://web.shop:8080/products", criteria: {statusCode: "200"}}
