apiVersion: batch/v1
kind: Job
metadata:
  name: faultline-pre-delete
  namespace: {{ .Release.Namespace }}
  labels: {{- include "faultline.labels" "pre-delete" | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 1
  template:
    metadata:
      labels: {{- include "faultline.labels" "pre-delete" | nindent 8 }}
      # An injected sidecar would keep the Job from completing.
      annotations: {sidecar.istio.io/inject: "false", linkerd.io/inject: disabled}
    spec:
      restartPolicy: Never
      {{- include "faultline.operator" (list . "pre-delete") | nindent 6 }}
