"""The monitor's Prometheus metrics."""

from collections import Counter as Tally

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from numawise.cluster.unknown import Cause
from numawise.model.finding import Finding, Severity
from numawise.model.pod import Pod
from numawise.service.unknown_nodes import UnknownNodes

POD_SERIES_SECONDS = 300.0
MOST_POD_SERIES = 20_000
_LATENCY = "cnr_report_latency", "Milliseconds from a pod's binding to its first report."
_BUCKETS = (50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 120_000, 300_000)
_POD_LABELS = "node_name", "namespace", "pod_name", "pod_uid", "time_out"


class Metrics:
    def __init__(self, *, per_pod: bool) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._anomaly = Gauge(
            "cnr_report_anomaly",
            "1 while a warning or an error stands on a node.",
            ["node_name", "reason"],
            registry=registry,
        )
        self._findings = Gauge(
            "numawise_monitor_findings",
            "Current findings.",
            ["rule", "severity"],
            registry=registry,
        )
        self.nodes = Gauge("numawise_monitor_nodes", "Nodes that have a report.", registry=registry)
        self.checks = Counter("numawise_monitor_checks", "Audits of one node.", registry=registry)
        self._unknown: dict[str, tuple[Cause, bool]] = {}
        unknown_nodes = UnknownNodes()
        unknown_nodes.read = self._unknown.values
        registry.register(unknown_nodes)
        self._timeouts = Counter(
            "numawise_monitor_report_timeouts", "Pods that reached no report.", registry=registry
        )
        self._latency: Gauge | Histogram
        if per_pod:
            self._latency = Gauge(*_LATENCY, _POD_LABELS, registry=registry)
        else:
            self._latency = Histogram(*_LATENCY, ["time_out"], buckets=_BUCKETS, registry=registry)
            for value in ("false", "true"):
                self._latency.labels(value)
        self._reasons: dict[str, set[str]] = {}
        self._counted: dict[str, Tally[tuple[str, Severity]]] = {}
        self._pod_series: dict[tuple[str, ...], float] = {}  # when each expires, soonest first

    def set_findings(self, node: str, findings: list[Finding]) -> None:
        counts = Tally((one.rule, one.severity) for one in findings)
        before = self._counted.pop(node, Tally())
        for labels in counts.keys() | before.keys():
            self._findings.labels(*labels).inc(counts[labels] - before[labels])
        if counts:
            self._counted[node] = counts
        if raised := {rule for rule, severity in counts if severity is not Severity.INFO}:
            self._reasons.setdefault(node, set()).update(raised)
        for reason in self._reasons.get(node, ()):
            self._anomaly.labels(node, reason).set(reason in raised)

    def set_unknown(self, node: str, cause: Cause | None, *, silenced: bool) -> None:
        self._unknown.pop(node, None)
        if cause:
            self._unknown[node] = cause, silenced

    def forget_node(self, node: str) -> None:
        self.set_findings(node, [])
        for reason in self._reasons.pop(node, ()):
            self._anomaly.remove(node, reason)
        for labels in [labels for labels in self._pod_series if labels[0] == node]:
            self._drop(labels)

    def observe_latency(self, pod: Pod, seconds: float, *, timed_out: bool, now: float) -> None:
        self._timeouts.inc(timed_out)
        time_out = str(timed_out).lower()
        if isinstance(self._latency, Histogram):
            self._latency.labels(time_out).observe(seconds * 1000)
            return
        labels = pod.node_name, pod.namespace, pod.name, pod.uid, time_out
        self._latency.labels(*labels).set(round(seconds * 1000))
        self._pod_series[labels] = now + POD_SERIES_SECONDS
        self.expire(now)

    def expire(self, now: float) -> None:
        while self._pod_series:
            labels, end = next(iter(self._pod_series.items()))
            if end > now and len(self._pod_series) <= MOST_POD_SERIES:
                break
            self._drop(labels)

    def _drop(self, labels: tuple[str, ...]) -> None:
        del self._pod_series[labels]
        self._latency.remove(*labels)
