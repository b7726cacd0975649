"""The monitor's watches and its loop."""

import asyncio
import logging
import time
from functools import partial

from msgspec import Struct

from numawise.audit.store import AuditStore
from numawise.kube.client import Api, connect
from numawise.kube.events import Recorder
from numawise.kube.kinds import LEASES, NODES, PODS, REPORT_KINDS
from numawise.kube.leases import LeaseState, lease_state
from numawise.kube.watch import Watch
from numawise.model.finding import Finding
from numawise.model.raw_report import StatedNode
from numawise.monitor.checker import Checker
from numawise.monitor.metrics import Metrics
from numawise.service import serve, status_routes

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_CHECKS_BETWEEN_YIELDS = 20


class Settings(Struct, frozen=True, kw_only=True):
    kubeconfig: str | None
    context: str | None
    listen: str
    grace: float
    latency_timeout: float
    per_pod_latency: bool
    events: bool
    agent_namespace: str


class Monitor:
    def __init__(self, api: Api, store: AuditStore, settings: Settings) -> None:
        self.metrics = Metrics(per_pod=settings.per_pod_latency)
        self.ready = False
        self._store, self._changed = store, asyncio.Event()
        self._recorder = Recorder(api, "numawise-monitor") if settings.events else None
        self._checker = Checker(
            store,
            self.metrics,
            self._announce,
            grace=settings.grace,
            latency_timeout=settings.latency_timeout,
        )
        self._watches = [
            Watch(api, kind, partial(self._on_change, kind.kind), optional=kind in REPORT_KINDS)
            for kind in (NODES, PODS, *REPORT_KINDS)
        ]
        # Not waited for: if Leases are forbidden, every agent would seem to be dead.
        self._lease_watch = Watch(api, LEASES, self._on_lease, namespace=settings.agent_namespace)
        self._leases: dict[str, LeaseState] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watch in (*self._watches, self._lease_watch):
                tasks.create_task(watch.run())
            for watch in self._watches:
                await watch.synced.wait()
            self._checker.synced = True
            tasks.create_task(self._keep_time())
            while True:
                await self._changed.wait()
                self._changed.clear()
                await self._check_changed()
                self.ready = True

    async def _keep_time(self) -> None:
        while True:
            now, store = time.monotonic(), self._store
            if store.live_agents is None and self._lease_watch.synced.is_set():
                store.live_agents = set()
                store.changed.update(store.reported())
            for node, seen in self._leases.items():
                store.put_liveness(node, seen.expires > now)
            self._checker.tick(now)
            self._changed.set()
            await asyncio.sleep(_TICK_SECONDS)

    async def _check_changed(self) -> None:
        for count, name in enumerate(list(self._store.changed), 1):
            self._store.changed.discard(name)
            try:
                self._checker.check(name, time.monotonic())
            except Exception:
                log.exception("cannot check a node", extra={"node": name})
            if count % _CHECKS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)

    def _on_change(self, kind: str, key: str, raw: bytes | None) -> None:
        self._checker.on_change(kind, key, raw, time.monotonic())
        self._changed.set()

    def _on_lease(self, key: str, raw: bytes | None) -> None:
        node = key.rpartition("/")[2]
        if raw is None:
            self._leases.pop(node, None)
            self._store.put_liveness(node, alive=False)
        else:
            self._leases[node] = lease_state(raw, self._leases.get(node))

    def _announce(self, node: StatedNode, finding: Finding) -> None:
        if self._recorder:
            zone = [] if finding.zone is None else [f"NUMA {finding.zone}"]
            parts = f"Expected {finding.expected}", f"Seen: {finding.seen}"
            where = ", ".join([*zone, *finding.pods])
            message = ". ".join(filter(None, (*parts, f"Remedy: {finding.remedy}", where)))
            involved = NODES.reference("", node.name, node.uid)
            self._recorder.record(involved, finding.rule, message, warning=True)


async def run_monitor(store: AuditStore, settings: Settings) -> None:
    async with connect(settings.kubeconfig, settings.context) as api:
        monitor = Monitor(api, store, settings)
        routes = status_routes(monitor.metrics.registry, lambda: monitor.ready)
        async with serve(routes, settings.listen):
            await monitor.run()
