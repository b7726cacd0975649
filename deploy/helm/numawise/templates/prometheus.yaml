{{- with .Values.prometheusOperator }}
{{- if .enabled }}
{{- $labels := merge (dict "app.kubernetes.io/name" "numawise") .labels }}
{{- $metadata := dict "name" "numawise" "namespace" $.Release.Namespace "labels" $labels }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ toJson $metadata }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: numawise}
  podMetricsEndpoints: [{port: metrics, honorLabels: true}]
{{- if $.Values.monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $metadata }}
spec: {{- $.Files.Get "generated/alerts.yaml" | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
