{{- /*
Makes the comparisons that the CRDs' own transition rules cannot: those that need the object's
namespace, and those of specs inside lists. An absent field equals its default.

It is kept on uninstall with the tenancy policies, which rely on it.
*/ -}}
{{- $annotations := (.Files.Get "definitions/workflows.yaml" | fromYaml).metadata.annotations }}
{{- $resources := without (include "faultline.plurals" . | fromJsonArray) "schedules" "workflownodes" }}
{{- include "faultline.policy" (list "faultline-immutability" true) }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [chaos-mesh.org], apiVersions: ["*"], operations: [UPDATE], resources: {{ toJson $resources }}}
  matchConditions:
    - name: edited
      expression: dyn(object).spec != dyn(oldObject).spec
  variables:
    - name: defaults
      expression: >-
        {'namespaces': [dyn([request.namespace])], 'kubernetes.namespace': [dyn(request.namespace)]
        {{- range $field, $spellings := index $annotations "faultline/defaults" | fromJson }},
        '{{ $field }}': [{{ range $spellings }}dyn({{ toJson . }}), {{ end }}dyn('')]
        {{- end }}}
    - name: empty
      expression: "[dyn(null), dyn(''), dyn([]), dyn({})]"
    # Leaving one of these out is not the same as any value, not even an empty one.
    - name: withoutDefault
      expression: variables.defaults.filter(field, variables.defaults[field] == [dyn('')])
    # Nothing inside these has a default, and an empty value there may mean something.
    - name: opaque
      expression: >-
        ['annotationSelectors', 'args', 'attr', 'command', 'fieldSelectors', 'headers', 'labelSelectors', 'labels', 'limits', 'nodeSelectors',
        'pods', 'queries', 'replace', 'request_headers', 'requests', 'response_headers', 'securityContext']
    # No list that is compared item by item is longer.
    - name: indices
      expression: {{ until 200 | toJson | quote }}
    - name: changed
      expression: >-
        ['checks', 'kubernetes', 'selector', 'target', 'templates']
        .map(f, [dyn(f), dyn(dyn(object).spec[?f].orValue({})), dyn(dyn(oldObject).spec[?f].orValue({}))])
        .filter(p0, !({{ include "faultline.isSame" 0 | trim | indent 8 | trim }}))
  validations:
    - expression: size(variables.changed) == 0
      messageExpression: >-
        'spec.' + string(variables.changed[0][0]) + ': '
        + {'Workflow': 'a Workflow', 'StatusCheck': 'a check'}[?request.kind.kind].orValue('what an experiment aims at')
        + ' cannot change: delete it and create a new one'
