{{- /*
Begins a policy that checks its author's rights wherever a spec can be nested. Takes its name and the resources.
Match conditions follow.
*/ -}}
{{- define "faultline.tenancy" -}}
{{- include "faultline.policy" (list (print "faultline-tenancy-" (first .)) true) }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [chaos-mesh.org], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: {{ index . 1 | toJson }}}
  matchConditions:
{{- end }}

{{- /*
Ends its match conditions, and begins its variables. Takes the fields that cannot change.

The variables are lists: `steps` has every Workflow template, and `holders` every object that may
have an experiment's spec under that kind's field.
*/ -}}
{{- define "faultline.nestedSpecs" }}
    # Neither pausing nor suspending is checked.
    - name: edited
      expression: >-
        oldObject == null || (dyn(object).spec != dyn(oldObject).spec && !(
        dyn(object).spec.all(f, f in {{ toJson . }} && request.kind.kind != 'Schedule' || f == 'suspend' && dyn(object).spec[f] == true
          || f in dyn(oldObject).spec && dyn(object).spec[f] == dyn(oldObject).spec[f])
        && dyn(oldObject).spec.all(f, f in dyn(object).spec || f in {{ toJson . }} && request.kind.kind != 'Schedule')))
  variables:
    - name: spec
      expression: dyn(object).spec
    - name: steps
      expression: >-
        request.kind.kind == 'Workflow' ? variables.spec.templates
        : request.kind.kind == 'Schedule' && has(variables.spec.workflow) ? variables.spec.workflow.templates : dyn([])
    - name: holders
      expression: >-
        (request.kind.kind == 'Schedule' ? [variables.spec] : []) + variables.steps.map(s, s) + variables.steps.filter(s, has(s.schedule)).map(s, s.schedule)
{{- end }}

{{- /*
Ends its variables, and checks a right in each namespace of the variable `named`, a text with a comma after each.
Takes the authorizer's path, the verb, and the right in words.

A policy affords about 28 checks and an expression two. So each validation takes the first of the
namespaces that are left, which also drops repeats.
*/ -}}
{{- define "faultline.eachNamespace" -}}
{{- $may := first . }}{{ $verb := index . 1 }}{{ $most := 20 }}
    - name: isExempt
      expression: variables.named == '' || {{ $may }}.check('{{ $verb }}').allowed()
    # A message cannot use a variable that needs the authorizer, so these do not.
    - name: left0
      expression: variables.named.split(',').filter(n, n != '')
    {{- range until (add1 $most | int) }}
    - name: left{{ add1 . }}
      expression: variables.left{{ . }}.filter(n, n != variables.left{{ . }}[0])
    {{- end }}
  validations:
    - expression: variables.isExempt || size(variables.left{{ add1 $most }}) == 0
      message: >-
        Rights can be checked in at most {{ $most }} other namespaces. Split it up, or have it applied by someone who may
        {{ last . }} in every namespace.
      reason: Forbidden
    {{- range until (add1 $most | int) }}
    - expression: >-
        variables.isExempt || size(variables.left{{ . }}) == 0
        || {{ $may }}.namespace(variables.left{{ . }}[0]).check('{{ $verb }}').allowed()
      messageExpression: request.userInfo.username + ' may not {{ last $ }} in namespace ' + variables.left{{ . }}[0] + ', so may not aim there.'
      reason: Forbidden
    {{- end }}
{{- end }}
