{{- $managing := include "numawise.managing" . }}
{{- $parts := dict
  "agent" true
  "agent-kubelet" (eq .Values.agent.settings "kubelet")
  "agent-configz" (eq .Values.agent.settings "proxy")
  "agent-events" (and $managing (not .Values.manage.dryRun))
  "agent-evictions" (include "numawise.evicting" .)
  "agent-node-resource-topology" .Values.reports.nodeResourceTopology
  "agent-custom-node-resource" .Values.reports.customNodeResource
  "monitor" .Values.monitor.enabled
  "shadow" (include "numawise.shadowing" .)
  "scheduler" .Values.scheduler.enabled
  "scheduler-placeholders" (.Values.scheduler.placeholders).enabled
  "choose-devices" (include "numawise.choosingDevices" .)
}}
{{- range $part, $wanted := $parts }}
{{- if $wanted }}
---
{{ $.Files.Get (printf "generated/access-%s.yaml" $part) | replace "RELEASE_NAMESPACE" (quote $.Release.Namespace) }}
{{- end }}
{{- end }}
