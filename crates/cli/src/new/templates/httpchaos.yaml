# Request acts before the server sees the request, and Response after it has answered.
target: Request
# The port that the server listens on.
port: $PORT
path: /*
percent: 20
# Or abort: true, delay: 2s, replace or patch.
respond: {code: 503}
# A failed liveness probe would restart the container.
exemptKubeletProbes: true
# Without a duration, the fault lasts until someone stops it.
duration: 1m
$SELECTION
