{{- if and (eq .Values.agent.settings "kubelet") (semverCompare "<1.33.0-0" .Capabilities.KubeVersion.Version) }}
{{- fail "before Kubernetes 1.33 there is no right to /configz alone: set agent.settings to file or proxy (see docs/reference/chart.md)" }}
{{- end }}
{{- if dig "limits" "cpu" "" (.Values.agent.resources | default dict) }}
{{- fail "agent.resources.limits.cpu: leave it out, as a Guaranteed agent would itself need pinning" }}
{{- end }}
{{- $mode := .Values.manage.release | ternary "release" (include "numawise.managing" . | empty | ternary "observe" "manage") }}
{{- if and (eq $mode "release") .Values.manage.dryRun }}
{{- fail "manage.release needs manage.dryRun=false, or it would undo nothing" }}
{{- end }}
{{- if and (ne $mode "observe") .Values.manage.nodeLabel }}
{{ include "numawise.agent" (list . "agent" "observe" "DoesNotExist") }}
---
{{ include "numawise.agent" (list . "agent-managed" $mode "Exists") }}
{{- else }}
{{ include "numawise.agent" (list . "agent" $mode "") }}
{{- end }}
