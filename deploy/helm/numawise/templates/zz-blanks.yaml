{{- /* A key that is null, or has nothing after its colon, loses its default, and the schema never
       sees it. These cannot be done without. Helm renders the last file name first. */}}
{{- $needed := dict
  "agent" (list "settings" "kubeletConfig" "kubeletDir" "port")
  "manage" (include "numawise.managing" . | empty | ternary (list "release") (list "release" "nriDir" "stateDir"))
  "scheduler" list "colocation" list "monitor" list "reports" list "shadow" list
}}
{{- $cause := "is blank or null: give it a value, or leave the key out to keep the default" }}
{{- range $group, $keys := $needed }}
{{- if not (hasKey $.Values $group) }}{{ fail (printf "%s %s" $group $cause) }}{{ end }}
{{- range $keys }}
{{- if not (hasKey (get $.Values $group) .) }}{{ fail (printf "%s.%s %s" $group . $cause) }}{{ end }}
{{- end }}
{{- end }}
