{{- $statuses := list }}
{{- range include "faultline.plurals" . | fromJsonArray }}{{ $statuses = append $statuses (print . "/status") }}{{ end }}
{{- include "faultline.policy" (list "faultline-status" true) }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [chaos-mesh.org], apiVersions: ["*"], operations: [UPDATE], resources: {{ toJson $statuses }}}
  validations:
    - expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:faultline-controller'
      message: Only Faultline's controller may write a status, since its records drive injection.
      reason: Forbidden
