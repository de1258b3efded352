image:
  # What `make image` builds. No image is published, so load this one or push your own.
  repository: localhost/faultline
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# How long a node keeps a fault without hearing from the controller, from 10s to 1h.
lease: 60s
# The time zone of Schedules that name none.
timezone: UTC
# error, warn, info, debug or trace
logLevel: info

controller:
  # One acts at a time, and the others stand by.
  replicas: 2
  resources:
    requests: {cpu: 25m, memory: 64Mi}
  nodeSelector: {}
  tolerations: []

daemon:
  # What delays and shapes packets: auto, netem or relay.
  networkBackend: auto
  # The most packet data that the relay holds, for one fault on one pod and for the whole node.
  relayMemory: {perFaultMiB: 64, totalMiB: 256}
  # A CPU limit would add to the relay's delays, and a memory limit must leave room for relayMemory.
  resources:
    requests: {cpu: 10m, memory: 16Mi}
  nodeSelector: {}
  tolerations:
    - operator: Exists
