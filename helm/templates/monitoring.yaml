{{- if .Values.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: faultline-metrics
  namespace: {{ .Release.Namespace }}
  labels: {{- include "faultline.labels" "metrics" | nindent 4 }}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: faultline}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: faultline
  namespace: {{ .Release.Namespace }}
  labels: {{ merge (include "faultline.labels" "metrics" | fromYaml) .Values.serviceMonitor.labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "faultline.labels" "metrics" | nindent 6 }}
  podTargetLabels: [app.kubernetes.io/component]
  endpoints:
    # The metrics' namespace label is the experiment's.
    - {port: http, honorLabels: true}
{{- end }}
