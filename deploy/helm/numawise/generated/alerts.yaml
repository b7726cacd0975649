# Written by `make manifests`. Do not edit.
groups:
- name: numawise
  rules:
  - alert: NodeReportAnomaly
    expr: max by (node_name, reason) (cnr_report_anomaly) == 1
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.reason }} on node {{ $labels.node_name }}'
      description: '`numawise audit` gives the NUMA node, the pods and the remedy.'
  - alert: NodeReportTimeout
    expr: max(increase(numawise_monitor_report_timeouts_total[15m])) > 0
    labels:
      severity: warning
    annotations:
      summary: Bound pods did not appear in their node's report
      description: '`numawise audit` names those that are running.'
  - alert: NodeReportSlow
    expr: (histogram_quantile(0.9, sum by (le) (rate(cnr_report_latency_bucket{time_out="false"}[10m]))) or quantile(0.9, cnr_report_latency{time_out="false"})) > 90000
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: A tenth of pods take over 90 s to appear in a report
      description: Schedulers are acting on old reports. Check the exporters' period and the API server.
  - alert: NumawiseMonitorAbsent
    expr: absent(numawise_monitor_nodes)
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: No numawise monitor is being scraped
      description: Node reports are not being audited.
- name: numawise-unknown-nodes
  rules:
  - alert: NumawiseUnknownNodes
    expr: max by (cause) (numawise_unknown_nodes_by_cause{silenced="false"}) > 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: 'Nodes that numawise cannot answer for: {{ $value }} with the cause {{ $labels.cause }}'
      description: They get no pod that needs alignment. `numawise audit` names them, with the remedy. If a Node is not meant to report, annotate it with numawise.io/silence=UnknownNode.
