{{- /* The controller fills these. Empty here, they render the same every time. */ -}}
{{- range list "faultline-ca" "faultline-daemon-tls" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ . }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "faultline.labels" "controller" | nindent 4 }}
{{- end }}
