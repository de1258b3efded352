{{/* The pod spec that the controller and the pre-delete Job share. Takes the root context and the subcommand. */}}
{{- define "faultline.operator" -}}
{{- $subcommand := index . 1 -}}
{{- with first . -}}
{{ include "faultline.placement" (list . .Values.controller) }}
serviceAccountName: faultline-controller
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  seccompProfile: {type: RuntimeDefault}
containers:
  - name: {{ $subcommand }}
    {{- include "faultline.image" . | nindent 4 }}
    command: [/faultline, {{ $subcommand }}]
    args:
      - {{ printf "--lease=%s" .Values.lease | quote }}
      - {{ printf "--time-zone=%s" .Values.timezone | quote }}
      - --log-level={{ .Values.logLevel }}
    env:
      - name: POD_NAMESPACE
        valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
      - name: POD_NAME
        valueFrom: {fieldRef: {fieldPath: metadata.name}}
    resources: {{ toJson .Values.controller.resources }}
    securityContext:
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
      readOnlyRootFilesystem: true
    terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
{{- end }}
