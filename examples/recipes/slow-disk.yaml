# Every commit waits 200 ms longer for the disk.
apiVersion: chaos-mesh.org/v1alpha1
kind: IOChaos
metadata: {name: slow-disk}
spec:
  action: latency
  volumePath: /data
  methods: [fsync]
  delay: 200ms
  duration: 5m
  mode: all
  selector: {labelSelectors: {app: db}}
