{{- /* Refuses what would be stored and never run. */ -}}
{{- $ours := include "faultline.plurals" . | fromJsonArray }}
{{- /* Chaos Mesh's internal kinds stay writable, so that it can still recover pods. */}}
{{- $internal := list "podnetworkchaos" "podiochaos" "podhttpchaos" }}
{{- include "faultline.policy" (list "faultline-idle-objects" false) }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [chaos-mesh.org], apiVersions: ["*"], operations: [CREATE], resources: ["*"]}
  validations:
    - expression: 'request.resource.resource in {{ concat $ours $internal | toJson }}'
      messageExpression: "'Faultline has no ' + request.kind.kind + ', so this object would do nothing. Chaos Mesh left its CRD behind.'"
    {{- with include "faultline.targetNamespace" . }}
    - expression: request.namespace == '{{ . }}'
      message: Faultline is installed for namespace {{ . }} alone, so this object would do nothing here.
    {{- end }}
