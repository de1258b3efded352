# How far to move the clock of the pod's first container.
timeOffset: -10m
# Without a duration, the fault lasts until someone stops it.
duration: 1m
$SELECTION
