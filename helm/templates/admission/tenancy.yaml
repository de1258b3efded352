{{- /*
An author may aim only where they may create that kind. A policy affords about 28 authorizer checks
and an expression two, so there is one policy for each kind and one validation for each namespace.
The policies are kept on uninstall, since what is stored meanwhile would run after a reinstall.
*/ -}}
{{- $most := 20 }}
{{- $version := first (.Files.Get "definitions/schedules.yaml" | fromYaml).spec.versions }}
{{- $templates := keys $version.schema.openAPIV3Schema.properties.spec.properties }}
{{- range $plural := without (include "faultline.plurals" . | fromJsonArray) "schedules" }}
{{- $crd := ($.Files.Get (printf "definitions/%s.yaml" $plural) | fromYaml).spec }}
{{- $schema := (first $crd.versions).schema.openAPIV3Schema }}
{{- $template := "" }}
{{- range $templates }}{{ if eq (lower .) $plural }}{{ $template = . }}{{ end }}{{ end }}
{{- $frozen := list }}
{{- range index $schema "x-kubernetes-validations" }}{{ $frozen = append $frozen (trimPrefix ".spec." .fieldPath) }}{{ end }}
{{- $may := printf "authorizer.group('chaos-mesh.org').resource('%s')" $plural }}
{{- include "faultline.policy" (list (print "faultline-tenancy-" $plural) true) }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [chaos-mesh.org], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [{{ $plural }}, schedules]}
  matchConditions:
    - name: this-kind
      expression: request.kind.kind != 'Schedule' || (dyn(object).spec.type == '{{ $crd.names.kind }}' && has(dyn(object).spec.{{ $template }}))
  variables:
    # Suspending is never checked. Nor is a field that the CRD freezes, which a client may only respell.
    - name: unchecked
      expression: >-
        request.kind.kind != 'Schedule' ? {{ toJson $frozen }} : dyn(object).spec.?suspend.orValue(false) ? ['suspend'] : []
    - name: isUnedited
      expression: >-
        oldObject != null
        && dyn(object).spec.all(f, f in variables.unchecked || f in dyn(oldObject).spec && dyn(object).spec[f] == dyn(oldObject).spec[f])
        && dyn(oldObject).spec.all(f, f in variables.unchecked || f in dyn(object).spec)
    - name: isExempt
      expression: variables.isUnedited || {{ $may }}.check('create').allowed()
    - name: spec
      expression: "request.kind.kind == 'Schedule' ? dyn(object).spec.{{ $template }} : dyn(object).spec"
    - name: selectors
      expression: >-
        [variables.spec.selector]
        {{- if dig "properties" "spec" "properties" "target" "properties" "selector" false $schema }}
        + (has(variables.spec.target) ? [variables.spec.target.selector] : [])
        {{- end }}
    - name: scopes
      expression: >-
        variables.selectors.map(s, has(s.pods) && size(s.pods) > 0 ? dyn(s.pods.map(n, n))
        : has(s.namespaces) && size(s.namespaces) > 0 ? dyn(s.namespaces) : dyn([request.namespace]))
    # Its own namespace comes first, since that is where a Schedule creates its runs.
    - name: namespaces
      expression: >-
        [request.namespace] + variables.scopes[0].filter(n, n != request.namespace)
        + (size(variables.scopes) == 1 ? [] : variables.scopes[1].filter(n, n != request.namespace && !(n in variables.scopes[0])))
  validations:
    {{- if dig "properties" "spec" "properties" "tls" false $schema }}
    - expression: variables.isUnedited || !has(variables.spec.tls) || variables.spec.tls.secretNamespace == request.namespace
      messageExpression: "'tls.secretNamespace must be ' + request.namespace + ': copy the Secret there.'"
    - expression: >-
        variables.isUnedited || !has(variables.spec.tls)
        || authorizer.group('').resource('secrets').namespace(request.namespace).name(variables.spec.tls.secretName).check('get').allowed()
      messageExpression: "request.userInfo.username + ' may not read the Secret ' + variables.spec.tls.secretName + ', so may not use it in tls.'"
      reason: Forbidden
    {{- end }}
    - expression: variables.isExempt || size(variables.namespaces) <= {{ add1 $most }}
      message: >-
        Rights can be checked in at most {{ $most }} other namespaces. Split the experiment, or have it applied by someone
        who may create {{ $plural }} in every namespace.
      reason: Forbidden
    {{- range $index := until (add1 $most | int) }}
    - expression: >-
        variables.isExempt || size(variables.namespaces) <= {{ $index }}
        || {{ $may }}.namespace(variables.namespaces[{{ $index }}]).check('create').allowed()
      messageExpression: >-
        request.userInfo.username + ' may not create {{ $plural }} in namespace ' + variables.namespaces[{{ $index }}]
        + ', so may not aim one there.'
      reason: Forbidden
    {{- end }}
{{- end }}
