# Or fault with an errno, mistake, attrOverride, or fill with a size.
action: latency
delay: 50ms
# The directory in the pod's first container that holds the files.
volumePath: $VOLUME
# Without methods, every file operation is hit.
methods: [fsync]
# Without a duration, the fault lasts until someone stops it.
duration: 1m
$SELECTION
