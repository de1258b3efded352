apiVersion: apps/v1
kind: Deployment
metadata:
  name: faultline-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "faultline.labels" "controller" | nindent 4 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels: {{- include "faultline.labels" "controller" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "faultline.labels" "controller" | nindent 8 }}
    spec:
      {{- include "faultline.placement" (list . .Values.controller) | nindent 6 }}
      serviceAccountName: faultline-controller
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          {{- include "faultline.image" . | nindent 10 }}
          command: [/faultline, controller]
          args:
            - {{ printf "--lease=%s" .Values.lease | quote }}
            - {{ printf "--time-zone=%s" .Values.timezone | quote }}
            - --log-level={{ .Values.logLevel }}
          env:
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: http, containerPort: 10080}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources: {{ toJson .Values.controller.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
