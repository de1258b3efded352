{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: faultline
  namespace: {{ .Release.Namespace }}
  labels: {{- include "faultline.labels" "network" | nindent 4 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: faultline}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: grpc}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: faultline}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [controller, pre-delete]}
    - ports: [{port: http}]
      from: {{ toJson .Values.networkPolicy.metricsFrom }}
{{- end }}
