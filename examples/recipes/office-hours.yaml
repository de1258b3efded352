# Kills one web pod on the hour from 10:00 to 16:00 on working days, and never much later.
apiVersion: chaos-mesh.org/v1alpha1
kind: Schedule
metadata: {name: office-hours}
spec:
  schedule: "0 10-16 * * MON-FRI"
  timeZone: Europe/Paris
  startingDeadlineSeconds: 300
  suspendOnFailure: true
  type: PodChaos
  podChaos:
    action: pod-kill
    duration: 15s
    mode: one
    selector: {labelSelectors: {app: web}}
    checks:
      - name: replaced
        type: Kubernetes
        intervalSeconds: 1
        recoverWithin: 60s
        kubernetes: {labelSelectors: {app: web}, minReady: 2}
