# One in a hundred reads has up to 16 bytes zeroed. The files themselves stay whole.
apiVersion: chaos-mesh.org/v1alpha1
kind: IOChaos
metadata:
  name: corrupt-reads
spec:
  action: mistake
  volumePath: /data
  methods: [read]
  mistake: {filling: zero, maxOccurrences: 1, maxLength: 16}
  percent: 1
  duration: 2m
  mode: one
  selector:
    labelSelectors: {app: db}
