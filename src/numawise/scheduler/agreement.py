"""Checks of predictions against outcomes, for our bindings and, in shadow mode, everyone's."""

import logging

from numawise.cluster.view import NodeView
from numawise.model.cluster import Report
from numawise.model.decision import (
    SMT_ALIGNMENT_ERROR,
    TOPOLOGY_AFFINITY_ERROR,
    UNEXPECTED_ADMISSION_ERROR,
    Refused,
)
from numawise.model.fit import Fit
from numawise.model.pod import Pod
from numawise.placement.fit import fit_resources
from numawise.placement.prediction import came_true
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.ledger.node import NodeLedger
from numawise.scheduler.metrics import Metrics

log = logging.getLogger(__name__)
_NUMA_REASONS = (TOPOLOGY_AFFINITY_ERROR, SMT_ALIGNMENT_ERROR, UNEXPECTED_ADMISSION_ERROR)


def _must_fail(found: Fit) -> bool:
    return isinstance(found.decision, Refused) and found.reason in _NUMA_REASONS and found.certain


class Agreement:
    def __init__(self, ledger: Ledger, metrics: Metrics, *, shadow: bool) -> None:
        self._ledger, self._metrics, self._shadow = ledger, metrics, shadow
        self.counting = False
        """Whether to count. Off during the first lists, which an earlier run has counted."""
        self._settled: set[str] = set()
        self._flagged: set[str] = set()
        self._at_risk: dict[str, str] = {}  # why, for bindings that may go either way
        self._last_listing: dict[str, Report] = {}
        """For each pod that has left its node's report but not yet our watch, the report before."""

    def before_change(self, pod: Pod) -> None:
        """Check a new version of a pod. Call this before the ledger has it."""
        old = self._ledger.pods.get(pod.key)
        if pod.finished:
            if old and (pod.failure in _NUMA_REASONS or pod.failure.startswith("OutOf")):
                self._metrics.failures.inc()
                if pod.prediction:
                    self._settle(pod, "refused", pod.failure)
                if why := self._at_risk.get(pod.key):
                    self._count_preventable(pod, why)
                if self._shadow and pod.failure in _NUMA_REASONS:
                    result = "confirmed" if pod.key in self._flagged else "missed"
                    self._metrics.shadow_outcomes.labels(result).inc()
            self.forget(pod.key)
        elif (
            pod.node_name
            and not (old and old.node_name)
            and (entry := self._ledger.entry(pod.node_name))
        ):
            report = entry.report
            if report and report.is_exact and report.state.allocation(pod.key):
                self._compare(pod, report)  # the report came first
            elif self._shadow and not pod.mirror and (view := entry.view()):
                self._judge(pod, entry, view)

    def _judge(self, pod: Pod, entry: NodeLedger, view: NodeView) -> None:
        """Count a binding that must fail, and note one that may."""
        if pod.key in self._last_listing:
            return  # it has run already
        # Reports come on another watch, so the newest may show room that came after the binding.
        earlier = (self._last_listing.get(other.key) for other in view.pods)
        views = [view, *(entry.view_on(report) for report in earlier if report)]
        verdicts = [fit_resources(one, pod) for one in views if one]
        # The view replays an earlier binding in room freed since, although it may have failed.
        unsettled = any(one.key in self._at_risk or one.key in self._flagged for one in view.pods)
        why = next((found.message for found in verdicts if not found.fits), None)
        if why and all(map(_must_fail, verdicts)) and not unsettled:
            self._count_preventable(pod, why)
        elif why and view.source:  # with no report we would bind no such pod at all
            self._at_risk[pod.key] = why

    def _count_preventable(self, pod: Pod, why: str) -> None:
        self._flagged.add(pod.key)
        self._metrics.preventable.inc()
        fields = {"pod": pod.full_name, "node": pod.node_name, "why": why}
        log.warning("a binding that numawise would not have made", extra=fields)

    def on_report(self, report: Report) -> None:
        """Check a new report. Call this before the ledger has it."""
        entry = self._ledger.entry(report.node_name)
        if self._shadow and entry and (old := entry.report) and old.kind is report.kind:
            dropped = dict(old.holders).keys() - dict(report.holders).keys()
            self._last_listing |= {key: old for key in dropped if key in self._ledger.pods}
        for key, _ in report.holders if report.is_exact else ():
            if pod := self._ledger.pods.get(key):
                self._compare(pod, report)
            self._at_risk.pop(key, None)
            if key in self._flagged:
                self._flagged.discard(key)
                self._metrics.shadow_outcomes.labels("refuted").inc()

    def forget(self, key: str) -> None:
        self._settled.discard(key)
        self._flagged.discard(key)
        self._at_risk.pop(key, None)
        self._last_listing.pop(key, None)

    def _compare(self, pod: Pod, report: Report) -> None:
        if pod.prediction and pod.key not in self._settled:
            setup, held = report.state.setup, report.state.allocation(pod.key)
            if held is not None:
                result = "match" if came_true(pod.prediction, setup, held) else "mismatch"
                self._settle(pod, result, f"NUMA {held.numa(setup.machine)}")

    def _settle(self, pod: Pod, result: str, seen: str) -> None:
        self._settled.add(pod.key)
        if not self.counting:
            return
        self._metrics.predictions.labels(result).inc()
        if result != "match" and pod.prediction:
            predicted = "|".join(map(str, pod.prediction.numa))
            fields = {"pod": pod.full_name, "node": pod.node_name, "numa": predicted, "seen": seen}
            log.warning("a prediction was wrong", extra=fields)
