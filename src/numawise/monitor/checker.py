"""Objects in, metrics and events out. It does no I/O, and is told the time."""

import logging
from collections.abc import Callable

import msgspec

from numawise.audit.rules import FindingKey, finding_keys
from numawise.audit.store import AuditStore
from numawise.formats.objects.audit import enter
from numawise.formats.objects.items import Item
from numawise.model.cluster import Node, ReportKind
from numawise.model.finding import Finding, Severity
from numawise.monitor.latency import Stopwatches
from numawise.monitor.metrics import Metrics
from numawise.monitor.tracker import FindingTracker

log = logging.getLogger(__name__)


class Checker:
    def __init__(
        self,
        store: AuditStore,
        metrics: Metrics,
        announce: Callable[[Node, Finding], None],
        *,
        grace: float,
        latency_timeout: float,
    ) -> None:
        self.synced = False
        """Until then, pods are from the first list, and when they were bound is unknown."""
        self._store, self._metrics, self._announce = store, metrics, announce
        self._tracker, self._timeout = FindingTracker(grace), latency_timeout
        self._stopwatches = Stopwatches(latency_timeout)
        self._announced: dict[str, set[FindingKey]] = {}
        self._audited: set[str] = set()
        store.has_nodes = store.has_pods = True

    def on_change(self, kind: str, key: str, raw: bytes | None, now: float) -> None:
        store = self._store
        if raw is not None:
            was_bound = kind != "Pod" or store.bound(key)
            if problem := enter(store, Item(kind, raw, live=True)):
                log.warning("cannot read an object", extra={"why": problem})
            if self.synced and not was_bound and (pod := store.bound(key)) and not pod.mirror:
                self._stopwatches.start(pod, now)
        elif kind == "Pod":
            store.drop_pod(key)
        elif kind == "Node":
            store.drop_node(key)
        else:
            store.drop_report(ReportKind(kind), key)

    def tick(self, now: float) -> None:
        """Marks the nodes that time alone has changed."""
        self._store.changed.update(self._tracker.due(now), self._stopwatches.due(now))
        self._metrics.expire(now)

    def check(self, name: str, now: float) -> None:
        node_data, metrics = self._store.node_data(name), self._metrics
        metrics.checks.inc()
        for pod, seconds in self._stopwatches.read(node_data, now):
            taken = self._timeout if seconds is None else seconds
            metrics.observe_latency(pod, taken, timed_out=seconds is None, now=now)
        found = self._store.findings(node_data)[0] if node_data.node else []
        lasting = self._tracker.update(name, found, now)
        self._audited.discard(name)
        announced = self._announced.pop(name, set())
        if node_data.node is None:
            metrics.forget_node(name)
        else:
            metrics.set_findings(name, lasting)
            self._tell(node_data.node, lasting, announced)
            if node_data.reports:
                self._audited.add(name)
        metrics.nodes.set(len(self._audited))

    def _tell(self, node: Node, lasting: list[Finding], announced: set[FindingKey]) -> None:
        raised = [one for one in lasting if one.severity is not Severity.INFO]
        for one in raised:
            if not finding_keys(one) & announced:
                log.warning("finding", extra=msgspec.to_builtins(one))
                self._announce(node, one)
        for rule in {key.rule for key in announced} - {one.rule for one in raised}:
            log.info("cleared", extra={"node": node.name, "rule": rule})
        if raised:
            self._announced[node.name] = {key for one in raised for key in finding_keys(one)}
