# The database's Service stops resolving. Other names still do.
apiVersion: chaos-mesh.org/v1alpha1
kind: DNSChaos
metadata:
  name: dns-error
spec:
  action: error
  rcode: NXDOMAIN
  patterns: ["db.*"]
  duration: 5m
  mode: all
  selector:
    labelSelectors: {app: web}
