# While the way to db is slow, kills a web pod and drops some of db's packets. Then sees that web came back.
apiVersion: chaos-mesh.org/v1alpha1
kind: Workflow
metadata:
  name: game-day
spec:
  entry: main
  templates:
    - name: main
      templateType: DAG
      deadline: 5m
      steps:
        - name: slow-db
          template: slow-db
          readyWhen: Injected
          precondition:
            type: Kubernetes
            intervalSeconds: 1
            kubernetes: {labelSelectors: {app: db}, minReady: 1}
        - {name: kill-web, template: kill-web, dependsOn: [slow-db]}
        - {name: lossy-db, template: lossy-db, dependsOn: [slow-db]}
        - {name: web-is-back, template: web-is-back, dependsOn: [kill-web, lossy-db]}
    - name: slow-db
      templateType: NetworkChaos
      networkChaos:
        action: delay
        delay: {latency: 200ms}
        direction: from
        mode: all
        selector:
          labelSelectors: {app: db}
    - name: kill-web
      templateType: PodChaos
      podChaos:
        action: pod-kill
        mode: one
        selector:
          labelSelectors: {app: web}
    - name: lossy-db
      templateType: NetworkChaos
      deadline: 5s
      networkChaos:
        action: loss
        loss: {loss: "20"}
        mode: all
        selector:
          labelSelectors: {app: db}
    - name: web-is-back
      templateType: StatusCheck
      statusCheck:
        type: Kubernetes
        intervalSeconds: 1
        successThreshold: 3
        failureThreshold: 60
        kubernetes: {labelSelectors: {app: web}, minReady: 1}
