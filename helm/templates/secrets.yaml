{{- /* The controller fills these. Empty here, they render the same every time. */ -}}
{{- if ne (empty .Values.tls.controllerSecret) (empty .Values.tls.daemonSecret) }}
{{- fail "Set both tls.controllerSecret and tls.daemonSecret, or neither." }}
{{- end }}
{{- if not .Values.tls.controllerSecret }}
{{- range list "faultline-ca" "faultline-daemon-tls" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ . }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "faultline.labels" "controller" | nindent 4 }}
{{- end }}
{{- end }}
