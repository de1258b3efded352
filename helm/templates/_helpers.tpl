{{- define "faultline.image" -}}
{{- $digest := ternary "" (print "@" .Values.image.digest) (empty .Values.image.digest) -}}
image: {{ printf "%s:%s%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) $digest | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Takes the component's name. The controller finds the daemons by these. */}}
{{- define "faultline.labels" -}}
app.kubernetes.io/name: faultline
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes the root context and the component's values. */}}
{{- define "faultline.placement" -}}
{{- $values := index . 1 -}}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") $values.nodeSelector | toJson }}
tolerations: {{ toJson $values.tolerations }}
affinity: {{ toJson $values.affinity }}
priorityClassName: {{ quote $values.priorityClassName }}
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
enableServiceLinks: false
{{- end }}

{{/* A security context as JSON. Takes the defaults, and the user's fields, each of which replaces a default. */}}
{{- define "faultline.securityContext" -}}
{{- $context := first . }}
{{- range $field, $value := last . }}{{ $_ := set $context $field $value }}{{ end }}
{{- toJson $context }}
{{- end }}

{{- define "faultline.isOpenShift" -}}
{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}true{{ end }}
{{- end }}

{{/* Begins an admission policy, after its binding. Takes its name, and whether it outlasts the release. */}}
{{- define "faultline.policy" -}}
{{- $name := first . }}
{{- range $kind := list "ValidatingAdmissionPolicyBinding" "ValidatingAdmissionPolicy" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  labels: {{- include "faultline.labels" "admission" | nindent 4 }}
  {{- if last $ }}
  annotations: {helm.sh/resource-policy: keep, argocd.argoproj.io/sync-options: "Prune=false,Delete=false"}
  {{- end }}
spec:
  {{- if hasSuffix "Binding" $kind }}
  policyName: {{ $name }}
  validationActions: [Deny]
  {{- end }}
{{- end }}
{{- end }}

{{/* The one namespace that Faultline serves, or nothing if it serves them all. */}}
{{- define "faultline.targetNamespace" -}}
{{- if not .Values.clusterScoped }}{{ .Values.controllerManager.targetNamespace | default .Release.Namespace }}{{ end }}
{{- end }}

{{/* The resource name of each of our kinds, as a JSON list. */}}
{{- define "faultline.plurals" -}}
{{- $plurals := list }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}{{ $plurals = append $plurals (base $path | trimSuffix ".yaml") }}{{ end }}
{{- toJson $plurals }}
{{- end }}

{{/* An upgrade with --reuse-values may lack this value, which is on by default. */}}
{{- define "faultline.victimEvents" -}}
{{- if ne (toString .Values.victimEvents) "false" }}true{{ end }}
{{- end }}
