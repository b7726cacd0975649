"""The watches that keep the ledger in step with the API server."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from numawise.audit.silence import Silences
from numawise.audit.unknown import UNKNOWN_NODE
from numawise.cluster.unknown import Cause, WhyUnknown
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import (
    CLAIMS,
    DRA_KINDS,
    LEASES,
    NODES,
    PODS,
    REPORT_KINDS,
    TAINT_RULES,
    Kind,
    Purpose,
    kinds_for,
)
from numawise.formats.objects.pods import PodObject
from numawise.formats.reports.ignored import why_ignored
from numawise.kube.client import Api
from numawise.kube.leases import AgentLeases
from numawise.kube.watch import Watch
from numawise.model.cluster import DisruptionBudget, Report, ReportKind
from numawise.model.errors import InputError
from numawise.model.pod import Pod
from numawise.scheduler.agreement import Agreement
from numawise.scheduler.ledger.cluster import Ledger

log = logging.getLogger(__name__)

_OPTIONAL = *REPORT_KINDS, *DRA_KINDS


def _as_watched(kind: Kind) -> Kind:
    """Claims are written as v1. Where only a beta is served, they are left to kube-scheduler."""
    return kind if kind is TAINT_RULES else replace(kind, older=())


class Feed:
    def __init__(
        self,
        api: Api,
        ledger: Ledger,
        agreement: Agreement,
        agent_namespace: str,
        on_pod: Callable[[Pod], None],
        on_new_victims: Callable[[], None],
        on_verdict: Callable[[str, str], None],
    ) -> None:
        """`on_verdict` gets the key of a waiting pod with claims, and what kube-scheduler says."""
        self._ledger, self._agreement, self._on_verdict = ledger, agreement, on_verdict
        self._on_pod, self._on_new_victims = on_pod, on_new_victims
        self._pods: dict[str, Pod] = {}
        self._listed: list[tuple[int, Pod]] | None = []
        self._unreadable_nodes: set[str] = set()
        self.leases = AgentLeases(self._put_liveness)
        # Not `kind.optional`: a missing report only makes its node unknown, but with budgets
        # missing, preemption would choose victims that they protect.
        self._watches = {
            kind: Watch(
                api,
                _as_watched(kind),
                partial(self._on_change, kind),
                optional=kind in _OPTIONAL,
                needed=partial(self._needs, kind),
            )
            for kind in kinds_for(Purpose.SCHEDULER)
        }
        self.pods = self._watches[PODS]
        self.others = [
            *(watch for watch in self._watches.values() if watch is not self.pods),
            Watch(api, LEASES, self.leases.on_change, namespace=agent_namespace, optional=True),
        ]

    def _needs(self, kind: Kind) -> bool:
        return kind not in DRA_KINDS or bool(self._ledger.claims.waiting)

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """Start the watches and wait for their lists. Pods go first, or reports seem to lag."""
        tasks.create_task(self.pods.run())
        await self.pods.synced.wait()
        # A list is in order of name. The last write is the best guess at the order of binding.
        while self._listed:
            listed, self._listed = sorted(self._listed, key=lambda pair: pair[0]), []
            for count, (_, pod) in enumerate(listed, 1):
                self._ledger.put_pod(pod, time.monotonic())
                if count % 2000 == 0:
                    await asyncio.sleep(0)
        self._listed = None
        for watch in self.others:
            tasks.create_task(watch.run())
        for watch in self.others:
            await watch.synced.wait()
        self._agreement.counting = True

    async def catch_up(self) -> None:
        """Wait for all that an earlier leader wrote."""
        await self.pods.catch_up()
        if self._ledger.claims.inventory:
            await self._watches[CLAIMS].catch_up()

    def unknown_nodes(self) -> Iterator[tuple[Cause, bool]]:
        """Yield each unknown node's cause, and whether its Node's annotation silences it."""
        yield from ((Cause.UNREADABLE_NODE, False) for _ in self._unreadable_nodes)
        silences = Silences()
        for name, why in self._ledger.unknown.items():
            if (entry := self._ledger.entry(name)) and entry.node:
                yield why.cause, silences.cover(UNKNOWN_NODE, name, entry.node.silenced)

    def _on_change(self, kind: Kind, key: str, raw: bytes | None) -> None:
        found: Any = None
        if kind is NODES:
            self._unreadable_nodes.discard(key)
        if item := raw and Item(kind.kind, raw, live=True):
            try:
                found = kind.decode(item)
            except InputError as error:
                fields = {"node": key, "kind": kind.kind, "why": str(error)}
                if kind is NODES:
                    self._unreadable_nodes.add(key)
                    log.warning("a malformed Node is ignored", extra=fields)
                elif kind in REPORT_KINDS:
                    found = why_ignored(item, error)
                    log.warning("a malformed report is ignored", extra=fields)
                else:
                    raise
        if kind is PODS:
            self._put_pod(key, found)
        elif kind is NODES:
            self._ledger.put_node(key, found)
        elif kind in REPORT_KINDS:
            self._put_report(kind, key, found)
        else:
            self._put_other(kind, key, found)

    def _put_pod(self, name: str, found: PodObject | None) -> None:
        if found:
            if (pod := self._pods.get(name)) is None or pod != found.pod:
                pod = self._pods[name] = found.pod  # else keep the copy that the ledger shares
        elif gone := self._pods.pop(name, None):
            pod = replace(gone, finished=True, succeeded=False, failure="")
        else:
            return
        if self._listed is not None:
            self._listed.append(((found and found.version) or 2**63, pod))
        else:
            self.put_pod(pod)
            if found and pod.key in self._ledger.claims.waiting:
                self._on_verdict(pod.key, found.why_unscheduled)

    def put_pod(self, pod: Pod) -> None:
        try:
            self._agreement.before_change(pod)
        finally:  # the accounting matters more than the metrics
            self._ledger.put_pod(pod, time.monotonic())
            self._on_pod(pod)

    def _put_report(self, kind: Kind, name: str, report: Report | WhyUnknown | None) -> None:
        if isinstance(report, Report):
            report = replace(report, version=self._watches[kind].version_of(name))
            self._agreement.on_report(report)
        entry = self._ledger.entry(name)
        was_unknown = entry is not None and entry.report is None
        self._ledger.put_report(ReportKind(kind.kind), name, report, time.monotonic())
        if was_unknown and entry and entry.report:
            self._on_new_victims()

    def _put_liveness(self, node: str, alive: bool) -> None:
        if self._ledger.put_liveness(node, alive) and alive:
            self._on_new_victims()

    def _put_other(self, kind: Kind, key: str, found: Any) -> None:
        old = self._ledger.put_other(kind.kind, key, found)
        if isinstance(old, DisruptionBudget) and (found is None or found.allowed > old.allowed):
            self._on_new_victims()
