{{- $plurals := include "faultline.plurals" . | fromJsonArray }}
{{- $statuses := list }}
{{- range $plurals }}{{ $statuses = append $statuses (print . "/status") }}{{ end }}
{{- $only := include "faultline.targetNamespace" . }}

{{- /* Begins a role, after its binding. Takes the root context, its name, and its namespace or none. */}}
{{- define "faultline.role" }}
{{- $namespace := last . }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- range $suffix := list "Binding" "" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ $suffix }}
metadata:
  name: {{ index $ 1 }}
  {{- if $namespace }}
  namespace: {{ quote $namespace }}
  {{- end }}
  labels: {{- include "faultline.labels" "controller" | nindent 4 }}
{{- if $suffix }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ index $ 1 }}}
subjects:
  - {kind: ServiceAccount, name: faultline-controller, namespace: {{ quote (first $).Release.Namespace }}}
{{- end }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: faultline-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "faultline.labels" "controller" | nindent 4 }}

{{- include "faultline.role" (list . "faultline-controller-targets" $only) }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch, delete]
  {{- if .Values.safety.allowTasks }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  {{- end }}
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
  {{- if include "faultline.victimEvents" . }}
  # An Event on a Deployment needs its UID, which only its ReplicaSet has.
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
  {{- end }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [faultline-shield]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  {{- if .Values.safety.allowSecrets }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  {{- end }}
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [chaos-mesh.org]
    resources: {{ toJson $plurals }}
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [chaos-mesh.org]
    resources: {{ toJson $statuses }}
    verbs: [update]
  # Some clusters demand this of whoever sets blockOwnerDeletion on a child.
  - apiGroups: [chaos-mesh.org]
    resources: [schedules/finalizers]
    verbs: [update]

{{- include "faultline.role" (list . "faultline-controller-cluster" "") }}
rules:
  - apiGroups: [""]
    resources: [nodes{{ if or .Values.clusterScoped .Values.controllerManager.enableFilterNamespace }}, namespaces{{ end }}]
    verbs: [list, watch]

{{- include "faultline.role" (list . "faultline-controller" .Release.Namespace) }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [faultline-halt]
    verbs: [list, watch]
  {{- if not .Values.tls.controllerSecret }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [faultline-ca, faultline-daemon-tls]
    verbs: [get, update]
  {{- end }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [faultline]
    verbs: [get, list, watch, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  # For the pre-delete Job, which stops the controller and takes its place.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [faultline-plain-apply, faultline-removal]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [faultline-controller]
    verbs: [patch]
