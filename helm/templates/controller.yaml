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
      annotations: {{ toJson .Values.controller.podAnnotations }}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "faultline.labels" "controller" | nindent 14 }}
      {{- include "faultline.operator" (list . "controller") | nindent 6 }}
          ports:
            - {name: http, containerPort: 10080}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: faultline-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "faultline.labels" "controller" | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "faultline.labels" "controller" | nindent 6 }}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: faultline
  namespace: {{ .Release.Namespace }}
  labels: {{- include "faultline.labels" "controller" | nindent 4 }}
