# One in ten reads and writes of the log files fails with EIO.
apiVersion: chaos-mesh.org/v1alpha1
kind: IOChaos
metadata:
  name: disk-errors
spec:
  action: fault
  volumePath: /data
  path: /data/**/*.log
  methods: [read, write]
  errno: 5
  percent: 10
  duration: 2m
  mode: one
  selector:
    labelSelectors: {app: db}
