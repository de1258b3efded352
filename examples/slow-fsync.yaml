# Every commit waits 50 ms longer for the disk. Other system calls run at full speed.
apiVersion: chaos-mesh.org/v1alpha1
kind: IOChaos
metadata:
  name: slow-fsync
spec:
  action: latency
  volumePath: /data
  methods: [fsync]
  delay: 50ms
  duration: 5m
  mode: one
  selector:
    labelSelectors: {app: db}
