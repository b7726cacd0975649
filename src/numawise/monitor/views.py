"""Prometheus alert rules and a Grafana dashboard for the monitor's metrics."""

from typing import Any

Json = dict[str, Any]

_ANOMALIES = "max by (node_name, reason) (cnr_report_anomaly)"
_TIMEOUTS = "max(increase(numawise_monitor_report_timeouts_total[15m]))"
_UNKNOWN = 'max by (cause) (numawise_unknown_nodes_by_cause{silenced="false"})'
_SOURCE = {"type": "prometheus", "uid": "${source}"}


def _latency(quantile: float) -> str:
    """Return PromQL that reads the histogram, or under --per-pod-latency the gauge."""
    rates = 'sum by (le) (rate(cnr_report_latency_bucket{time_out="false"}[10m]))'
    gauge = f'quantile({quantile}, cnr_report_latency{{time_out="false"}})'
    return f"histogram_quantile({quantile}, {rates}) or {gauge}"


def _alert(name: str, expression: str, wait: str, summary: str, description: str) -> Json:
    return {
        "alert": name,
        "expr": expression,
        **({"for": wait} if wait else {}),
        "labels": {"severity": "warning"},
        "annotations": {"summary": summary, "description": description},
    }


def alert_groups() -> Json:
    rules = [
        _alert(
            "NodeReportAnomaly",
            f"{_ANOMALIES} == 1",
            "",  # the monitor's grace period has passed already
            "{{ $labels.reason }} on node {{ $labels.node_name }}",
            "`numawise audit` gives the NUMA node, the pods and the remedy.",
        ),
        _alert(
            "NodeReportTimeout",
            f"{_TIMEOUTS} > 0",
            "",
            "Bound pods did not appear in their node's report",
            "`numawise audit` names those that are running.",
        ),
        _alert(
            "NodeReportSlow",
            f"({_latency(0.9)}) > 90000",
            "15m",
            "A tenth of pods take over 90 s to appear in a report",
            "Schedulers are acting on old reports. Check the exporters' period and the API server.",
        ),
        _alert(
            "NumawiseMonitorAbsent",
            "absent(numawise_monitor_nodes)",
            "10m",
            "No numawise monitor is being scraped",
            "Node reports are not being audited.",
        ),
    ]
    unknown = _alert(
        "NumawiseUnknownNodes",
        f"{_UNKNOWN} > 0",
        "10m",  # a node that has just joined, or whose agent is being replaced, is unknown too
        "Nodes that numawise cannot answer for: {{ $value }} with the cause {{ $labels.cause }}",
        "They get no pod that needs alignment. `numawise audit` names them, with the remedy."
        " If a Node is not meant to report, annotate it with numawise.io/silence=UnknownNode.",
    )
    # The chart installs the second group without the monitor too, as a scheduler exports it.
    groups = {"numawise": rules, "numawise-unknown-nodes": [unknown]}
    return {"groups": [{"name": name, "rules": held} for name, held in groups.items()]}


def prometheus_rule() -> Json:
    return {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "PrometheusRule",
        "metadata": {"name": "numawise", "labels": {"app.kubernetes.io/name": "numawise"}},
        "spec": alert_groups(),
    }


def _panel(
    kind: str, title: str, at: tuple[int, ...], unit: str, *queries: tuple[str, str]
) -> Json:
    now_only = {"instant": True, "range": False} if kind == "stat" else {}
    targets = [
        {"refId": chr(ord("A") + number), "expr": query, "legendFormat": legend} | now_only
        for number, (query, legend) in enumerate(queries)
    ]
    return {
        "type": kind,
        "title": title,
        "datasource": _SOURCE,
        "gridPos": dict(zip("xywh", at, strict=True)),
        "fieldConfig": {"defaults": {"unit": unit, "min": 0}, "overrides": []},
        "targets": targets,
    }


def dashboard() -> Json:
    faulty = "count(max by (node_name) (cnr_report_anomaly) == 1) or vector(0)"
    findings = "max by (rule, severity) (numawise_monitor_findings)"
    panels = [
        _panel("stat", "Nodes audited", (0, 0, 8, 4), "none", ("max(numawise_monitor_nodes)", "")),
        _panel("stat", "Nodes with an anomaly", (8, 0, 8, 4), "none", (faulty, "")),
        _panel("stat", "Report timeouts in 15 minutes", (16, 0, 8, 4), "none", (_TIMEOUTS, "")),
        _panel(
            "timeseries",
            "Anomalies by node",
            (0, 4, 24, 8),
            "none",
            (f"{_ANOMALIES} == 1", "{{node_name}}: {{reason}}"),
        ),
        _panel(
            "timeseries",
            "Current findings",
            (0, 12, 12, 8),
            "none",
            (findings, "{{rule}} ({{severity}})"),
        ),
        _panel(
            "timeseries",
            "From binding to report",
            (12, 12, 12, 8),
            "ms",
            (_latency(0.5), "median"),
            (_latency(0.99), "99th percentile"),
        ),
        _panel("timeseries", "Unknown nodes", (0, 20, 24, 8), "none", (_UNKNOWN, "{{cause}}")),
    ]
    source = {"name": "source", "label": "Prometheus", "type": "datasource", "query": "prometheus"}
    return {
        "uid": "numawise-reports",
        "title": "numawise: node reports",
        "schemaVersion": 39,
        "refresh": "30s",
        "time": {"from": "now-6h", "to": "now"},
        "templating": {"list": [source]},
        "panels": [{"id": number} | panel for number, panel in enumerate(panels, 1)],
    }
