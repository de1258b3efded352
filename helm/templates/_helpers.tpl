{{- define "faultline.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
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
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
enableServiceLinks: false
{{- end }}

{{/* Takes the name of an admission policy. */}}
{{- define "faultline.binding" -}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
  labels: {{- include "faultline.labels" "admission" | nindent 4 }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
