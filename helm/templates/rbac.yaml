{{- $experiments := list }}
{{- $statuses := list }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
  {{- $plural := base $path | trimSuffix ".yaml" }}
  {{- $statuses = append $statuses (printf "%s/status" $plural) }}
  {{- if ne $plural "schedules" }}{{ $experiments = append $experiments $plural }}{{ end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: faultline-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "faultline.labels" "controller" | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: faultline-controller
  labels: {{- include "faultline.labels" "controller" | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [nodes, services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [chaos-mesh.org]
    resources: {{ toJson $experiments }}
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [chaos-mesh.org]
    resources: [schedules]
    verbs: [get, list, watch]
  - apiGroups: [chaos-mesh.org]
    resources: {{ toJson $statuses }}
    verbs: [update]
  # Some clusters demand this of whoever sets blockOwnerDeletion on a child.
  - apiGroups: [chaos-mesh.org]
    resources: [schedules/finalizers]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: faultline-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "faultline.labels" "controller" | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [faultline-ca, faultline-daemon-tls]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [faultline]
    verbs: [get, list, watch, update]
  # For the pre-delete Job, which stops the controller and takes its place.
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [faultline-controller]
    verbs: [patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: faultline-controller
  {{- if eq . "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels: {{- include "faultline.labels" "controller" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: faultline-controller}
subjects:
  - {kind: ServiceAccount, name: faultline-controller, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
