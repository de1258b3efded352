# Sends SIGKILL to the app container of two web pods, once.
apiVersion: chaos-mesh.org/v1alpha1
kind: PodChaos
metadata:
  name: container-kill
spec:
  action: container-kill
  containerNames: [app]
  mode: fixed
  value: "2"
  selector:
    labelSelectors: {app: web}
