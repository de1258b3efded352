{{- /* It is kept on uninstall, since a name that is stored meanwhile would be believed after a reinstall. */ -}}
{{- $resources := without (include "faultline.plurals" . | fromJsonArray) "workflownodes" }}
{{- include "faultline.policy" (list "faultline-author" true) }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [chaos-mesh.org], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: {{ toJson $resources }}}
  matchConditions:
    - name: written
      expression: >-
        object.metadata.?annotations[?'faultline/author'].hasValue() && (oldObject == null
        || object.metadata.?annotations[?'faultline/author'] != oldObject.metadata.?annotations[?'faultline/author'])
  validations:
    - expression: oldObject == null
      message: The annotation faultline/author names the creator, so it cannot be added or changed later.
      reason: Forbidden
    # The controller passes the author of a Schedule or a Workflow on to what that creates.
    - expression: >-
        request.userInfo.username in
        [string(object.metadata.annotations['faultline/author']), 'system:serviceaccount:{{ .Release.Namespace }}:faultline-controller']
      messageExpression: "'The annotation faultline/author must be your own name, ' + request.userInfo.username + ': correct it, or remove it.'"
      reason: Forbidden
