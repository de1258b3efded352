{{- /* Bound to nobody. A RoleBinding grants either in one namespace. */ -}}
{{- range $name, $verbs := dict "viewer" list "experimenter" (list "create" "update" "patch" "delete" "deletecollection") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: faultline-{{ $name }}
  labels: {{- include "faultline.labels" "roles" | nindent 4 }}
rules:
  - apiGroups: [chaos-mesh.org]
    resources: {{ include "faultline.plurals" $ }}
    verbs: {{ concat (list "get" "list" "watch") $verbs | toJson }}
  - apiGroups: [""]
    resources: [events]
    verbs: [get, list, watch]
{{- end }}
