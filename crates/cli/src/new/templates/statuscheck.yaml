# Or HTTP or Prometheus, each with a block of that name.
type: Kubernetes
# Synchronous ends at the first success. Continuous must go on passing for its duration.
mode: Continuous
duration: 1m
intervalSeconds: 5
kubernetes:
  minReady: 1
  labelSelectors:
    $LABELS
