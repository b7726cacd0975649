"""The monitor's watches and its loop."""

import asyncio
import logging
import time
from functools import partial

from msgspec import Struct

from numawise.audit.store import AuditStore
from numawise.formats.objects.audit import DRA_KINDS
from numawise.formats.objects.kinds import LEASES, NODES, Purpose, kinds_for
from numawise.kube.client import Api, connect
from numawise.kube.events import Recorder
from numawise.kube.leases import AgentLeases
from numawise.kube.watch import Watch
from numawise.model.cluster import Node
from numawise.model.finding import Finding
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
            Watch(
                api,
                kind,
                partial(self._on_change, kind.kind),
                optional=kind.optional,
                needed=partial(self._needs, kind.kind),
            )
            for kind in kinds_for(Purpose.AUDIT)
        ]
        self._leases = AgentLeases(store.put_liveness)
        # This watch is not awaited: if Leases are forbidden, every agent would seem to be dead.
        self._lease_watch = Watch(
            api, LEASES, self._leases.on_change, namespace=settings.agent_namespace
        )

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
            self._leases.expire()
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

    def _needs(self, kind: str) -> bool:
        return kind not in DRA_KINDS or self._store.claims.is_used

    def _on_change(self, kind: str, key: str, raw: bytes | None) -> None:
        self._checker.on_change(kind, key, raw, time.monotonic())
        self._changed.set()

    def _announce(self, node: Node, finding: Finding) -> None:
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
