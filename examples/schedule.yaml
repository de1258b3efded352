# Kills one web pod every hour of the working day.
apiVersion: chaos-mesh.org/v1alpha1
kind: Schedule
metadata:
  name: schedule
spec:
  schedule: "0 10-16 * * MON-FRI"
  timeZone: Europe/Paris
  startingDeadlineSeconds: 300
  type: PodChaos
  podChaos:
    action: pod-kill
    mode: one
    selector:
      labelSelectors: {app: web}
