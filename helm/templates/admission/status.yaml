{{- $statuses := list }}
{{- range include "faultline.plurals" . | fromJsonArray }}{{ $statuses = append $statuses (print . "/status") }}{{ end }}
{{- include "faultline.policy" (list "faultline-status" true) }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [chaos-mesh.org], apiVersions: ["*"], operations: [UPDATE], resources: {{ toJson $statuses }}}
      - {apiGroups: [chaos-mesh.org], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [workflownodes]}
  validations:
    # Anyone may still change a WorkflowNode's metadata, as the garbage collector does.
    - expression: >-
        request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:faultline-controller'
        || request.kind.kind == 'WorkflowNode' && oldObject != null
        && dyn(object).spec == dyn(oldObject).spec && dyn(object).?status == dyn(oldObject).?status
      message: Only Faultline's controller may write a status or a WorkflowNode, since records drive injection.
      reason: Forbidden
