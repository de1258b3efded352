{{- $values := deepCopy .Values.daemon }}
{{- /* A virtual node cannot run the daemon, and one pending pod would fail helm's --wait. */}}
{{- $realNode := list
  (dict "key" "eks.amazonaws.com/compute-type" "operator" "NotIn" "values" (list "fargate"))
  (dict "key" "type" "operator" "NotIn" "values" (list "virtual-kubelet")) }}
{{- $affinity := $values.affinity | default dict }}
{{- $nodeAffinity := $affinity.nodeAffinity | default dict }}
{{- /* A node need match only one term, so each term gets the requirements. */}}
{{- $terms := dig "requiredDuringSchedulingIgnoredDuringExecution" "nodeSelectorTerms" (list dict) $nodeAffinity }}
{{- range $terms }}{{ $_ := set . "matchExpressions" (concat (.matchExpressions | default list) $realNode) }}{{ end }}
{{- $_ := set $nodeAffinity "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) }}
{{- $_ = set $values "affinity" (set $affinity "nodeAffinity" $nodeAffinity) }}
{{- if not $values.priorityClassName }}
{{- $_ = set $values "priorityClassName" "faultline-daemon" }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: faultline-daemon
  labels: {{- include "faultline.labels" "daemon" | nindent 4 }}
description: Makes Faultline's daemon one of the last pods that a node evicts.
# The highest that a class of one's own may have.
value: 1000000000
# Installing Faultline must not push a workload off a full node.
preemptionPolicy: Never
---
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: faultline-daemon
  namespace: {{ .Release.Namespace }}
  labels: {{- include "faultline.labels" "daemon" | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "faultline.labels" "daemon" | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {{- include "faultline.labels" "daemon" | nindent 8 }}
      annotations: {{ toJson .Values.daemon.podAnnotations }}
    spec:
      {{- include "faultline.placement" (list . $values) | nindent 6 }}
      serviceAccountName: faultline-daemon
      # The API server fills in this older spelling. Unless the chart sets it too, it outlasts a
      # rollback that deletes the ServiceAccount, and no daemon can start.
      serviceAccount: faultline-daemon
      automountServiceAccountToken: false
      securityContext: {{ include "faultline.securityContext" (list dict .Values.daemon.podSecurityContext) }}
      # It finds pods through the node's processes, and so needs no runtime socket.
      hostPID: true
      containers:
        - name: daemon
          {{- include "faultline.image" . | nindent 10 }}
          command: [/chaos-daemon]
          args:
            - --network-backend={{ .Values.daemon.networkBackend }}
            - --relay-fault-mib={{ .Values.daemon.relayMemory.perFaultMiB }}
            - --relay-total-mib={{ .Values.daemon.relayMemory.totalMiB }}
            {{- if hasKey .Values.daemon "relayRealTimePercent" }}
            - --relay-real-time-percent={{ .Values.daemon.relayRealTimePercent }}
            {{- end }}
            {{- if .Values.safety.allowNodeDiskFill }}
            - --allow-node-disk-fill
            {{- end }}
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: grpc, containerPort: 31767}
            - {name: http, containerPort: 31766}
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 2
          # Only a process that is running answers this, while the kernel would accept a connection for a hung one.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 30
            timeoutSeconds: 5
            failureThreshold: 12
          resources: {{ toJson .Values.daemon.resources }}
          {{- $container := dict "privileged" true "readOnlyRootFilesystem" true "runAsUser" 0 }}
          securityContext: {{ include "faultline.securityContext" (list $container .Values.daemon.securityContext) }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tls, mountPath: /etc/faultline/tls, readOnly: true}
      volumes:
        - name: tls
          secret:
            secretName: {{ .Values.tls.daemonSecret | default "faultline-daemon-tls" | quote }}
            defaultMode: 0400
            # Naming the keys makes the kubelet wait until the controller has written them.
            items:
              - {key: ca.crt, path: ca.crt}
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.key}
