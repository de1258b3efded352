# Or container-kill with containerNames. pod-failure and pod-freeze last, so give them a duration.
action: pod-kill
# Evicts the pod in place of deleting it, so a PodDisruptionBudget can refuse.
respectDisruptionBudget: true
$SELECTION
