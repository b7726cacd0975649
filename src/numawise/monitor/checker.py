"""Objects in, metrics and events out. It does no I/O, and is told the time."""

import logging
from collections.abc import Callable

import msgspec

from numawise.audit.casebook import Casebook
from numawise.audit.rules import Subject, subjects
from numawise.formats.evidence import enter
from numawise.model.cluster import ReportKind
from numawise.model.finding import Finding, Severity
from numawise.model.statement import StatedNode
from numawise.monitor.latency import Stopwatches
from numawise.monitor.metrics import Metrics
from numawise.monitor.standing import Standing

log = logging.getLogger(__name__)


class Checker:
    def __init__(
        self,
        book: Casebook,
        metrics: Metrics,
        announce: Callable[[StatedNode, Finding], None],
        *,
        grace: float,
        latency_timeout: float,
    ) -> None:
        self.synced = False
        """Until then, pods are from the first list, and when they were bound is unknown."""
        self._book, self._metrics, self._announce = book, metrics, announce
        self._standing, self._timeout = Standing(grace), latency_timeout
        self._stopwatches = Stopwatches(latency_timeout)
        self._announced: dict[str, set[Subject]] = {}
        self._audited: set[str] = set()
        book.has_nodes = book.has_pods = True

    def on_change(self, kind: str, key: str, raw: bytes | None, now: float) -> None:
        book = self._book
        if raw is not None:
            was_bound = kind != "Pod" or book.bound(key)
            if problem := enter(book, kind, raw):
                log.warning("cannot read an object", extra={"why": problem})
            if self.synced and not was_bound and (pod := book.bound(key)) and not pod.mirror:
                self._stopwatches.start(pod, now)
        elif kind == "Pod":
            book.drop_pod(key)
        elif kind == "Node":
            book.drop_node(key)
        else:
            book.drop_statement(ReportKind(kind), key)

    def tick(self, now: float) -> None:
        """Marks the nodes that time alone has changed."""
        self._book.changed.update(self._standing.due(now), self._stopwatches.due(now))
        self._metrics.expire(now)

    def check(self, name: str, now: float) -> None:
        evidence, metrics = self._book.evidence(name), self._metrics
        metrics.checks.inc()
        for pod, seconds in self._stopwatches.read(evidence, now):
            taken = self._timeout if seconds is None else seconds
            metrics.observe_latency(pod, taken, timed_out=seconds is None, now=now)
        found = self._book.findings(evidence)[0] if evidence.node else []
        standing = self._standing.update(name, found, now)
        self._audited.discard(name)
        announced = self._announced.pop(name, set())
        if evidence.node is None:
            metrics.forget_node(name)
        else:
            metrics.set_findings(name, standing)
            self._tell(evidence.node, standing, announced)
            if evidence.statements:
                self._audited.add(name)
        metrics.nodes.set(len(self._audited))

    def _tell(self, node: StatedNode, standing: list[Finding], announced: set[Subject]) -> None:
        raised = [one for one in standing if one.severity is not Severity.INFO]
        for one in raised:
            if not subjects(one) & announced:
                log.warning("finding", extra=msgspec.to_builtins(one))
                self._announce(node, one)
        for rule in {subject.rule for subject in announced} - {one.rule for one in raised}:
            log.info("cleared", extra={"node": node.name, "rule": rule})
        if raised:
            self._announced[node.name] = {key for one in raised for key in subjects(one)}
