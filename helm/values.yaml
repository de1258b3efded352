image:
  # What `make image` builds. No image is published, so load this one or push your own.
  repository: localhost/faultline
  # The default is the chart's appVersion.
  tag: ""
  # Such as sha256:…, to pin the image.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# How long a node keeps a fault without hearing from the controller, from 10s to 1h.
lease: 60s
# The time zone of Schedules that name none.
timezone: UTC
# error, warn, info, debug or trace
logLevel: info
# json or text
logFormat: json
# Records an Event on each victim when a fault begins and ends, for kubectl describe.
victimEvents: true

# An experiment over one of these limits injects nothing, and says which.
safety:
  protectedNamespaces: []
  # Such as 30m. Lasting faults then need a duration.
  maxDuration: ""
  maxTargets: 10000
  # Of the pods that spec.selector matches, rounded up.
  maxTargetPercent: 100
  allowFollowPods: true
  # Lets the controller get a Secret by name, which only HTTPChaos with tls and checks with a secret need.
  allowSecrets: true
  # Lets the controller create pods and read their logs, which only a Workflow's Tasks need.
  allowTasks: true
  # Lets checks probe loopback and link-local addresses, where clouds keep their metadata.
  allowLocalProbes: false
  # Lets IOChaos fill a volume that is on a node's own disk, such as an emptyDir. The kubelet may then evict other pods.
  allowNodeDiskFill: false
  # Lets statuses hold what checks measure. Whoever may read an experiment can then read those values.
  recordCheckValues: true

# These three have Chaos Mesh's names. With false, Faultline serves targetNamespace alone.
clusterScoped: true
controllerManager:
  # The default is the release's namespace.
  targetNamespace: ""
  # Choose pods only in namespaces annotated chaos-mesh.org/inject=enabled.
  enableFilterNamespace: false

# Faultline stands by while Chaos Mesh's controller runs in one of these, or in the release's namespace.
chaosMeshNamespaces: [chaos-mesh, chaos-testing]
# Shows a kill that has struck as Chaos Mesh does: experiment.desiredPhase Run, and AllRecovered False.
chaosMeshStatus: false

# Secrets with ca.crt, tls.crt and tls.key, in place of the certificates that Faultline makes and rotates.
tls:
  # For client use, with the DNS name controller.faultline.
  controllerSecret: ""
  # For server use, with the DNS name chaos-daemon.faultline.
  daemonSecret: ""

networkPolicy:
  enabled: false
  # The peers that may read the metrics. Empty for any.
  metricsFrom: []
  # Egress rules for what checks probe. The daemons, the API server and DNS have rules already.
  # The default allows everything.
  egress: [{}]

serviceMonitor:
  enabled: false
  labels: {}

# Alerts for the Prometheus Operator. They need the metrics to be scraped, as serviceMonitor has it done.
prometheusRule:
  enabled: false
  labels: {}
  # How long a fault with no end may run before it raises an alert.
  endlessFaultMinutes: 60

# A ConfigMap with the label grafana_dashboard, which Grafana's sidecar looks for.
grafanaDashboard:
  enabled: false
  labels: {}

controller:
  # One acts at a time, and the others stand by.
  replicas: 2
  resources:
    requests: {cpu: 25m, memory: 64Mi}
  priorityClassName: ""
  podAnnotations: {}
  # Each field of these replaces the chart's own, and leaves the others.
  podSecurityContext: {}
  securityContext: {}
  affinity: {}
  nodeSelector: {}
  tolerations: []

daemon:
  # What delays and shapes packets: auto, netem or relay.
  networkBackend: auto
  # The most packet data that the relay holds, for one fault on one pod and for the whole node.
  relayMemory: {perFaultMiB: 64, totalMiB: 256}
  # The most of a node's CPU that the relay uses at real-time priority, which keeps its delays exact beside busy pods.
  # From 0, for none, to 50.
  relayRealTimePercent: 20
  # Beyond that, the CPU request is the relay's weight against busy pods, and a CPU limit would add to its delays.
  # A memory limit must leave room for relayMemory.
  # A node that is short of memory first evicts the pods that use more than they request.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  # The default is the chart's own class, which is high and preempts nothing.
  priorityClassName: ""
  podAnnotations: {}
  # Each field of these replaces the chart's own, and leaves the others.
  podSecurityContext: {}
  securityContext: {}
  # Fargate and virtual-kubelet nodes are always left out.
  affinity: {}
  nodeSelector: {}
  tolerations:
    - operator: Exists
