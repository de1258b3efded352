{{- /*
A CEL expression that holds if two values differ only in defaults. Takes the depth N.

The variable pN is [the field's name, the new value, the old value], and an absent value is {} if it has a default.
CEL has no recursion, so the template repeats itself to the depth of a selector in a Schedule in
a Workflow.
*/ -}}
{{- define "faultline.isSame" -}}
{{- $p := print "p" . }}{{ $new := print $p "[1]" }}{{ $old := print $p "[2]" }}{{ $field := print $p "[0]" }}
{{- $absent := "k in variables.withoutDefault ? dyn('absent') : dyn({})" }}
{{ $new }} == {{ $old }} || [{{ $new }}, {{ $old }}].all(v, v in variables.empty
|| v in variables.defaults[?string({{ $field }})].orValue([dyn(0), dyn(false)]))
{{- if lt . 8 }}
|| !({{ $field }} in variables.opaque) && type({{ $new }}) == type({{ $old }})
&& (type({{ $new }}) == map || type({{ $new }}) == list && size({{ $new }}) == size({{ $old }}) && size({{ $new }}) <= 200)
&& (type({{ $new }}) == list ? variables.indices.filter(i, i < size({{ $new }})).map(i, [dyn(''), {{ $new }}[i], {{ $old }}[i]])
: ({{ $new }}.map(k, string(k)) + {{ $old }}.filter(k, !(k in {{ $new }})).map(k, string(k)))
.map(k, [dyn((string({{ $field }}) + '.' + k) in variables.defaults ? string({{ $field }}) + '.' + k : k),
k in {{ $new }} ? {{ $new }}[k] : {{ $absent }}, k in {{ $old }} ? {{ $old }}[k] : {{ $absent }}]))
.all(p{{ add1 . }}, {{ include "faultline.isSame" (add1 . | int) }})
{{- end }}
{{- end }}
