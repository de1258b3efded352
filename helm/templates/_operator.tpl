{{/* The pod spec that the controller and the pre-delete Job share. Takes the root context and the subcommand. */}}
{{- define "faultline.operator" -}}
{{- $subcommand := index . 1 -}}
{{- with first . -}}
{{- if and .Values.clusterScoped .Values.controllerManager.targetNamespace }}
{{- fail "controllerManager.targetNamespace limits nothing by itself: also set clusterScoped=false, or remove it." }}
{{- end -}}
{{ include "faultline.placement" (list . .Values.controller) }}
serviceAccountName: faultline-controller
{{- $pod := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- /* OpenShift gives each namespace a range of users, and refuses any other. */}}
{{- if not (include "faultline.isOpenShift" .) }}{{ $_ := set $pod "runAsUser" 65532 }}{{ end }}
securityContext: {{ include "faultline.securityContext" (list $pod .Values.controller.podSecurityContext) }}
{{- with .Values.tls.controllerSecret }}
volumes:
  - name: tls
    secret: {secretName: {{ quote . }}}
{{- end }}
containers:
  - name: {{ $subcommand }}
    {{- include "faultline.image" . | nindent 4 }}
    command: [/faultline, {{ $subcommand }}]
    args:
      - {{ printf "--lease=%s" .Values.lease | quote }}
      - {{ printf "--time-zone=%s" .Values.timezone | quote }}
      - --log-level={{ .Values.logLevel }}
      - --log-format={{ .Values.logFormat }}
      {{- with include "faultline.targetNamespace" . }}
      - --target-namespace={{ . }}
      {{- end }}
      {{- if .Values.controllerManager.enableFilterNamespace }}
      - --filter-namespaces
      {{- end }}
      {{- range .Values.safety.protectedNamespaces }}
      - --protected-namespace={{ . }}
      {{- end }}
      {{- with .Values.safety.maxDuration }}
      - --max-duration={{ . }}
      {{- end }}
      - --max-targets={{ .Values.safety.maxTargets }}
      - --max-target-percent={{ .Values.safety.maxTargetPercent }}
      {{- if not .Values.safety.allowFollowPods }}
      - --forbid-follow-pods
      {{- end }}
      {{- if .Values.safety.allowLocalProbes }}
      - --allow-local-probes
      {{- end }}
      {{- /* An upgrade with --reuse-values may lack this value. */}}
      {{- if not (dig "recordCheckValues" true .Values.safety) }}
      - --omit-check-values
      {{- end }}
      {{- range .Values.chaosMeshNamespaces }}
      - {{ print "--chaos-mesh-namespace=" . | quote }}
      {{- end }}
      {{- if .Values.chaosMeshStatus }}
      - --chaos-mesh-status
      {{- end }}
      {{- if not (include "faultline.victimEvents" .) }}
      - --no-victim-events
      {{- end }}
      {{- if .Values.tls.controllerSecret }}
      - --tls-dir=/etc/faultline/tls
    volumeMounts:
      - {name: tls, mountPath: /etc/faultline/tls, readOnly: true}
      {{- end }}
    env:
      - name: POD_NAMESPACE
        valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
      - name: POD_NAME
        valueFrom: {fieldRef: {fieldPath: metadata.name}}
      {{- if eq $subcommand "pre-delete" }}
      - {name: CHECK_REMOVAL, value: "true"}
      {{- end }}
      # glibc keeps freed memory for each thread, which adds a quarter to the peak.
      - {name: MALLOC_ARENA_MAX, value: "1"}
    resources: {{ toJson .Values.controller.resources }}
    {{- $container := dict "allowPrivilegeEscalation" false "capabilities" (dict "drop" (list "ALL")) "readOnlyRootFilesystem" true }}
    securityContext: {{ include "faultline.securityContext" (list $container .Values.controller.securityContext) }}
    terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
{{- end }}
