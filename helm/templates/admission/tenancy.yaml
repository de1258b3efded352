{{- /* These are kept on uninstall, since what is stored meanwhile would run after a reinstall. */ -}}
{{- $version := first (.Files.Get "definitions/schedules.yaml" | fromYaml).spec.versions }}
{{- $fields := dict }}
{{- range keys $version.schema.openAPIV3Schema.properties.spec.properties }}
  {{- if $.Files.Get (printf "definitions/%s.yaml" (lower .)) }}{{ $_ := set $fields (lower .) . }}{{ end }}
{{- end }}

{{- /* An author may aim only where they may create that kind. */}}
{{- range $plural, $field := $fields }}
{{- $definition := $.Files.Get (printf "definitions/%s.yaml" $plural) | fromYaml }}
{{- $crd := $definition.spec }}
{{- $schema := (first $crd.versions).schema.openAPIV3Schema }}
{{- /* A client can only respell a field that the CRD freezes, so that is no edit. */}}
{{- $frozen := index $definition.metadata.annotations "faultline/immutable-fields" | fromJsonArray }}
{{- $hasTarget := dig "properties" "spec" "properties" "target" "properties" "selector" false $schema }}
{{- include "faultline.tenancy" (list $plural (list $plural "schedules" "workflows")) }}
    # Most experiments aim only at their own namespace. That takes one check, and none of the variables.
    - name: not-simple
      expression: >-
        oldObject != null || request.kind.kind != '{{ $crd.names.kind }}' || has(dyn(object).spec.tls)
        || [dyn(object).spec.?selector.orValue({}){{ if $hasTarget }}, dyn(object).spec.?target.?selector.orValue({}){{ end }}].exists(s,
        s.?pods.orValue({}).exists(n, n != request.namespace) || s.?namespaces.orValue([]).exists(n, n != request.namespace))
        || !authorizer.group('chaos-mesh.org').resource('{{ $plural }}').namespace(request.namespace).check('create').allowed()
{{- include "faultline.nestedSpecs" $frozen }}
    - name: specs
      expression: >-
        request.kind.kind == '{{ $crd.names.kind }}' ? [variables.spec] : variables.holders.filter(h, has(h.{{ $field }})).map(h, h.{{ $field }})
    - name: selectors
      expression: >-
        variables.specs.map(s, has(s.selector) ? s.selector : dyn({}))
        {{- if $hasTarget }}
        + variables.specs.filter(s, has(s.target) && has(s.target.selector)).map(s, s.target.selector)
        {{- end }}
    # Its own namespace comes first, since that is where it is created. Both fields count, since
    # in a Workflow pods may hold nothing but nulls, which are dropped later.
    - name: named
      expression: >-
        variables.selectors.map(s, request.namespace + ','
        + (s.?pods.orValue({}).map(n, string(n)) + s.?namespaces.orValue([]).map(n, string(n))).join(',')).join(',')
{{- include "faultline.eachNamespace" (list (printf "authorizer.group('chaos-mesh.org').resource('%s')" $plural) "create" (print "create " $plural)) }}
    {{- if dig "properties" "spec" "properties" "tls" false $schema }}
    - expression: variables.specs.all(s, !has(s.tls) || s.tls.secretNamespace == request.namespace)
      messageExpression: "'tls.secretNamespace must be ' + request.namespace + ': copy the Secret there.'"
    # With several Secrets the right must cover them all, since one expression affords only two checks.
    - expression: >-
        [variables.specs.filter(s, has(s.tls)).map(s, string(s.tls.secretName))].all(names, size(names) == 0
        || authorizer.group('').resource('secrets').namespace(request.namespace).name(names.all(n, n == names[0]) ? names[0] : '').check('get').allowed())
      messageExpression: >-
        request.userInfo.username + ' may not read the Secret '
        + variables.specs.filter(s, has(s.tls)).map(s, string(s.tls.secretName)).join(', ') + ', so may not use it in tls.'
      reason: Forbidden
    {{- end }}
{{- end }}

{{- /* A check counts only pods that its author may list and uses only Secrets that they may get. A Task needs the right to create pods. */}}
{{- include "faultline.tenancy" (list "pods" (concat (keys $fields | sortAlpha) (list "schedules" "statuschecks" "workflows"))) }}
    - name: may-have-checks
      expression: request.kind.kind in ['Schedule', 'StatusCheck', 'Workflow'] || has(dyn(object).spec.checks)
{{- include "faultline.nestedSpecs" (list "checks") }}
    - name: experiments
      expression: >-
        [variables.spec]{{ range $fields }} + variables.holders.filter(h, has(h.{{ . }})).map(h, h.{{ . }}){{ end }}
    # A list of lists of checks.
    - name: checks
      expression: >-
        [dyn(request.kind.kind == 'StatusCheck' ? [variables.spec] : [])]
        + variables.experiments.filter(e, has(e.checks)).map(e, dyn(e.checks))
        + variables.steps.filter(s, has(s.statusCheck)).map(s, dyn([s.statusCheck]))
        {{- range list "precondition" "readyWhen" "cleanedUpWhen" }}
        + variables.steps.filter(s, has(s.steps)).map(s, dyn(s.steps.filter(g, has(g.{{ . }}) && type(g.{{ . }}) != string).map(g, g.{{ . }})))
        {{- end }}
    - name: named
      expression: >-
        variables.checks.map(l, l.filter(c, has(c.kubernetes))
        .map(c, ('namespace' in c.kubernetes ? string(c.kubernetes['namespace']) : request.namespace) + ',').join('')).join('')
    - name: secrets
      expression: >-
        ({{ range $index, $block := list "http" "prometheus" }}{{ if $index }} + {{ end }}variables.checks.map(l, l
        .filter(c, has(c.{{ $block }}) && c.{{ $block }} != null && has(c.{{ $block }}.secret) && c.{{ $block }}.secret != null)
        .map(c, string(c.{{ $block }}.secret.?name.orValue('')) + ',').join('')).join(''){{ end }}).split(',').filter(n, n != '')
{{- include "faultline.eachNamespace" (list "authorizer.group('').resource('pods')" "list" "list pods") }}
    - expression: >-
        !variables.steps.exists(s, has(s.task)) || authorizer.group('').resource('pods').namespace(request.namespace).check('create').allowed()
      messageExpression: request.userInfo.username + ' may not create pods in namespace ' + request.namespace + ', so may not use a Task.'
      reason: Forbidden
    # With several Secrets the right must cover them all, as for tls.
    - expression: >-
        size(variables.secrets) == 0 || authorizer.group('').resource('secrets').namespace(request.namespace)
        .name(variables.secrets.all(n, n == variables.secrets[0]) ? variables.secrets[0] : '').check('get').allowed()
      messageExpression: >-
        request.userInfo.username + ' may not read the Secret ' + variables.secrets.join(', ') + ', so may not use it in a check.'
      reason: Forbidden
