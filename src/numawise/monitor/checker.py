"""Audits nodes as their objects change. The caller does the I/O and passes in the time."""

import logging
from collections.abc import Callable

import msgspec

from numawise.audit.claim_store import NO_NODE
from numawise.audit.rules import FindingKey, finding_keys
from numawise.audit.store import AuditStore
from numawise.audit.unknown import UNKNOWN_NODE
from numawise.formats.objects.audit import add_object, drop_object
from numawise.formats.objects.items import Item
from numawise.model.cluster import Node
from numawise.model.finding import Finding, Severity
from numawise.monitor.latency import LatencyTimers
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
        """False during the first list, whose pods were bound at unknown times."""
        self._store, self._metrics, self._announce = store, metrics, announce
        self._tracker, self._timeout = FindingTracker(grace), latency_timeout
        self._timers = LatencyTimers(latency_timeout)
        self._announced: dict[str, set[FindingKey]] = {}
        self._audited: set[str] = set()
        store.has_nodes = store.has_pods = True

    def on_change(self, kind: str, key: str, raw: bytes | None, now: float) -> None:
        store = self._store
        if raw is not None:
            was_bound = kind != "Pod" or store.bound(key)
            if problem := add_object(store, Item(kind, raw, live=True)):
                log.warning("cannot read an object", extra={"why": problem})
            if self.synced and not was_bound and (pod := store.bound(key)) and not pod.mirror:
                self._timers.start(pod, now)
        else:
            drop_object(store, kind, key)

    def tick(self, now: float) -> None:
        self._store.changed.update(self._tracker.due(now), self._timers.due(now))
        self._metrics.expire(now)

    def check(self, name: str, now: float) -> None:
        node_data, metrics = self._store.node_data(name), self._metrics
        metrics.checks.inc()
        why, silenced = node_data.unknown, self._store.is_silenced(UNKNOWN_NODE, node_data)
        metrics.set_unknown(name, why.cause if why else None, silenced=silenced)
        for pod, seconds in self._timers.read(node_data, now):
            taken = self._timeout if seconds is None else seconds
            metrics.observe_latency(pod, taken, timed_out=seconds is None, now=now)
        exists = node_data.node is not None or name == NO_NODE
        found = self._store.findings(node_data)[0] if exists else []
        confirmed = self._tracker.update(name, found, now)
        self._audited.discard(name)
        announced = self._announced.pop(name, set())
        if not exists:
            metrics.forget_node(name)
        else:
            metrics.set_findings(name, confirmed)
            self._notify(name, node_data.node, confirmed, announced)
            if node_data.reports:
                self._audited.add(name)
        metrics.nodes.set(len(self._audited))

    def _notify(
        self, name: str, node: Node | None, confirmed: list[Finding], announced: set[FindingKey]
    ) -> None:
        raised = [one for one in confirmed if one.severity is not Severity.INFO]
        for one in raised:
            if not finding_keys(one) & announced:
                log.warning("finding", extra=msgspec.to_builtins(one))
                if node:
                    self._announce(node, one)
        for rule in {key.rule for key in announced} - {one.rule for one in raised}:
            log.info("cleared", extra={"node": name, "rule": rule})
        if raised:
            self._announced[name] = {key for one in raised for key in finding_keys(one)}
