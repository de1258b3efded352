# Loses a tenth of the packets from two outside networks, in bursts.
apiVersion: chaos-mesh.org/v1alpha1
kind: NetworkChaos
metadata:
  name: external-loss
spec:
  action: loss
  loss: {loss: "10", correlation: "50"}
  direction: from
  externalTargets: [192.0.2.0/24, "2001:db8::/32"]
  duration: 5m
  mode: all
  selector:
    labelSelectors: {app: web}
