{{- /* Chaos Mesh leaves its CRDs behind. Its internal kinds stay writable, so that it can still recover pods. */ -}}
{{- $allowed := list "podnetworkchaos" "podiochaos" "podhttpchaos" }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
  {{- $allowed = append $allowed (base $path | trimSuffix ".yaml") }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: faultline-absent-kinds
  labels: {{- include "faultline.labels" "admission" | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [chaos-mesh.org], apiVersions: ["*"], operations: [CREATE], resources: ["*"]}
    excludeResourceRules:
      - {apiGroups: [chaos-mesh.org], apiVersions: ["*"], operations: [CREATE], resources: {{ toJson $allowed }}}
  validations:
    - expression: "false"
      messageExpression: "'Faultline has no ' + request.kind.kind + ', so this object would do nothing. Chaos Mesh left its CRD behind.'"
{{ include "faultline.binding" "faultline-absent-kinds" }}
