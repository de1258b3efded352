# The daemon never calls the API server. Its account exists so that only its pods need be allowed to be privileged.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: faultline-daemon
  namespace: {{ .Release.Namespace }}
  labels: {{- include "faultline.labels" "daemon" | nindent 4 }}
automountServiceAccountToken: false
{{- if include "faultline.isOpenShift" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: faultline-daemon
  namespace: {{ .Release.Namespace }}
  labels: {{- include "faultline.labels" "daemon" | nindent 4 }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: faultline-daemon
  namespace: {{ .Release.Namespace }}
  labels: {{- include "faultline.labels" "daemon" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: faultline-daemon}
subjects:
  - {kind: ServiceAccount, name: faultline-daemon, namespace: {{ quote .Release.Namespace }}}
{{- end }}
