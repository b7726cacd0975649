{{- with .Values.prometheusOperator }}
{{- if .enabled }}
{{- $labels := merge (dict "app.kubernetes.io/name" "numawise") (.labels | default dict) }}
{{- $metadata := dict "name" "numawise" "namespace" $.Release.Namespace "labels" $labels }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ toJson $metadata }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: numawise}
  podMetricsEndpoints: [{port: metrics, honorLabels: true}]
{{- if or $.Values.monitor.enabled $.Values.scheduler.enabled (include "numawise.shadowing" $) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $metadata }}
spec:
  groups:
    {{- range ($.Files.Get "generated/alerts.yaml" | fromYaml).groups }}
    {{- if or $.Values.monitor.enabled (eq .name "numawise-unknown-nodes") }}
    - {{ toJson . }}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
