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
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: grpc}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: faultline}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [controller, pre-delete]}
    - ports: [{port: http}]
      from: {{ toJson .Values.networkPolicy.metricsFrom }}
  egress:
    - ports: [{port: grpc}]
      to:
        - podSelector:
            matchLabels: {{- include "faultline.labels" "daemon" | nindent 14 }}
    # The API server and the cluster's DNS have no label that a policy could select everywhere.
    - ports: [{port: 443}, {port: 6443}, {port: 8443}, {port: 53}, {port: 53, protocol: UDP}, {port: 5353}, {port: 5353, protocol: UDP}]
    {{- /* An upgrade with --reuse-values may lack this value. */}}
    {{- range dig "egress" (list dict) .Values.networkPolicy }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
