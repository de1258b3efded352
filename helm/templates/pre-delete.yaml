{{- /*
The Job stops the controller, so it acts only while faultline-removal exists and faultline-plain-apply does not.

Helm creates faultline-removal just before the Job. It is a hook of the other operations too, so
that each of them deletes one that a failed uninstall has left.

Helm never leaves faultline-plain-apply in place. It exists only where hooks were applied as
ordinary objects, as by `helm template | kubectl apply`.
*/ -}}
{{- range $name, $hooks := dict "removal" "pre-delete," "plain-apply" "" }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: faultline-{{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "faultline.labels" "pre-delete" | nindent 4 }}
  annotations:
    helm.sh/hook: {{ $hooks }}pre-install,pre-upgrade,pre-rollback
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
---
{{- end }}
{{- $lease := 0 }}
{{- range regexFindAll "[0-9]+[smh]" .Values.lease -1 }}
  {{- $lease = mul (regexFind "[0-9]+" . | atoi) (index (dict "s" 1 "m" 60 "h" 3600) (regexFind "[smh]" .)) | add $lease }}
{{- end }}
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
  # Recovery takes at most the lease and 45 s. The rest is for pulling the image.
  activeDeadlineSeconds: {{ add $lease 225 }}
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels: {{- include "faultline.labels" "pre-delete" | nindent 8 }}
      # An injected sidecar would keep the Job from completing.
      annotations: {sidecar.istio.io/inject: "false", linkerd.io/inject: disabled}
    spec:
      restartPolicy: Never
      {{- include "faultline.operator" (list . "pre-delete") | nindent 6 }}
