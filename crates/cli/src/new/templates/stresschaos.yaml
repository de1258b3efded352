stressors:
  # Each worker is a thread that is busy for this percentage of the time.
  cpu: {workers: 1, load: 50}
  # A size such as 256MB, or a share of the container's memory limit.
  # memory: {workers: 1, size: 50%}
# Without a duration, the fault lasts until someone stops it.
duration: 1m
$SELECTION
