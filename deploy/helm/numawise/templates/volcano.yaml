{{- /* Volcano has no client certificate, so it gets a port with its two verbs and no way to bind. */}}
{{- with $server := include "numawise.volcanoServer" . }}
{{- $metadata := include "numawise.metadata" (list $ "volcano") }}
apiVersion: v1
kind: Service
metadata: {{- $metadata | nindent 2 }}
spec:
  selector: {{- include "numawise.labels" $server | nindent 4 }}
  ports: [{name: http, port: 80, targetPort: 9451}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- $metadata | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "numawise.labels" $server | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9451}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ $.Values.volcano.namespace | default "volcano-system" | quote }}}
    # A policy closes every port that it does not name.
    - ports: [{port: metrics}{{ if eq $server "scheduler" }}, {port: 10259}{{ end }}]
    {{- if include "numawise.hasWebhook" $ }}
    - ports: [{port: 9452}]  # no selector matches the API server
    {{- end }}
{{- end }}
