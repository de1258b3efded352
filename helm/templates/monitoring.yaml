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
{{- /* An upgrade with --reuse-values may lack these two blocks. */}}
{{- with .Values.prometheusRule }}
{{- if .enabled }}
{{- $seconds := mul (.endlessFaultMinutes | default 60) 60 | toString }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: faultline
  namespace: {{ $.Release.Namespace }}
  labels: {{ merge (include "faultline.labels" "metrics" | fromYaml) (.labels | default dict) | toJson }}
spec: {{- $.Files.Get "monitoring/alerts.yaml" | replace "ENDLESS_SECONDS" $seconds | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.grafanaDashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: faultline-dashboard
  namespace: {{ $.Release.Namespace }}
  labels: {{ merge (include "faultline.labels" "metrics" | fromYaml) (.labels | default dict) (dict "grafana_dashboard" "1") | toJson }}
data:
  faultline.json: {{ $.Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
{{- end }}
