"""Keeps the ledger in step with the API server."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from msgspec.structs import replace

from numawise.formats.files.wire import Wire, decode_json
from numawise.formats.objects.budgets import parse_budget
from numawise.formats.objects.nodes import WireNode, node_from_wire
from numawise.formats.objects.pods import WirePod, pod_from_wire
from numawise.formats.reports import decode_report
from numawise.kube.client import Api
from numawise.kube.kinds import DISRUPTION_BUDGETS, LEASES, NODES, PODS, REPORT_KINDS
from numawise.kube.leases import LeaseState, lease_state
from numawise.kube.watch import Watch
from numawise.model.cluster import ReportKind
from numawise.model.errors import InputError
from numawise.model.pod import Pod
from numawise.scheduler.agreement import Agreement
from numawise.scheduler.ledger.cluster import Ledger

log = logging.getLogger(__name__)


class _Version(Wire):
    resource_version: str = ""


class _Versioned(Wire):
    metadata: _Version


def _version(raw: bytes) -> str:
    return decode_json(raw, _Versioned).metadata.resource_version


class Feed:
    def __init__(
        self,
        api: Api,
        ledger: Ledger,
        agreement: Agreement,
        agent_namespace: str,
        on_pod: Callable[[Pod], None],
        on_new_victims: Callable[[], None],
    ) -> None:
        self._ledger, self._agreement = ledger, agreement
        self._on_pod, self._on_new_victims = on_pod, on_new_victims
        self._pods: dict[str, Pod] = {}
        self._leases: dict[str, LeaseState] = {}
        self._listed: list[tuple[int, Pod]] | None = []
        self.pods = Watch(api, PODS, self._put_pod)
        self.others = [
            Watch(api, NODES, self._put_node),
            Watch(api, DISRUPTION_BUDGETS, self._put_budget),
            Watch(api, LEASES, self._put_lease, namespace=agent_namespace, optional=True),
            *(
                Watch(api, kind, partial(self._put_report, ReportKind(kind.kind)), optional=True)
                for kind in REPORT_KINDS
            ),
        ]

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """Returns when the ledger has everything. Pods come first, or reports would seem to lag."""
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

    def expire_leases(self) -> None:
        now = time.monotonic()
        for node, seen in self._leases.items():
            self._ledger.put_liveness(node, seen.expires > now)

    def _put_pod(self, name: str, raw: bytes | None) -> None:
        if raw is not None:
            pod = self._pods[name] = pod_from_wire(decode_json(raw, WirePod), live=True)
        elif gone := self._pods.pop(name, None):
            pod = replace(gone, finished=True, failure="")
        else:
            return
        if self._listed is not None:
            version = self.pods.version_of(name) if raw else ""
            self._listed.append((int(version) if version.isdigit() else 2**63, pod))
        else:
            self.put_pod(pod)

    def put_pod(self, pod: Pod) -> None:
        try:
            self._agreement.before_change(pod)
        finally:  # the books matter more than the metrics
            self._ledger.put_pod(pod, time.monotonic())
            self._on_pod(pod)

    def _put_node(self, name: str, raw: bytes | None) -> None:
        self._ledger.put_node(name, node_from_wire(decode_json(raw, WireNode)) if raw else None)

    def _put_report(self, kind: ReportKind, name: str, raw: bytes | None) -> None:
        report = None
        if raw is not None:
            try:
                report = replace(decode_report(kind, raw), version=_version(raw))
                self._agreement.on_report(report)
            except InputError as error:
                fields = {"node": name, "kind": str(kind), "why": str(error)}
                log.warning("a malformed report is ignored", extra=fields)
        with self._noticing_first_report(name):
            self._ledger.put_report(kind, name, report, time.monotonic())

    def _put_lease(self, key: str, raw: bytes | None) -> None:
        node = key.rpartition("/")[2]
        if raw is None:
            self._leases.pop(node, None)
        else:
            self._leases[node] = lease_state(raw, self._leases.get(node))
        seen = self._leases.get(node)
        with self._noticing_first_report(node):
            self._ledger.put_liveness(node, seen is not None and seen.expires > time.monotonic())

    @contextmanager
    def _noticing_first_report(self, node: str) -> Iterator[None]:
        entry = self._ledger.entry(node)
        unknown = entry is not None and entry.report is None
        yield
        if unknown and entry and entry.report:
            self._on_new_victims()

    def _put_budget(self, key: str, raw: bytes | None) -> None:
        old = self._ledger.budgets.pop(key, None)
        if raw is not None:
            self._ledger.budgets[key] = parse_budget(decode_json(raw, dict[str, Any]))
        if old and (raw is None or self._ledger.budgets[key].allowed > old.allowed):
            self._on_new_victims()
