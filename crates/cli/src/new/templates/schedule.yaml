# Minute, hour, day, month and weekday. This is 10:00 on each working day.
schedule: 0 10 * * MON-FRI
timeZone: UTC
# The Schedule stops by itself after a run that does not pass.
suspendOnFailure: true
# The kind to create. Its spec goes in the field of the same name.
type: PodChaos
podChaos:
  action: pod-kill
  $SELECTION
