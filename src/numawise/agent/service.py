"""The agent's loops, which build the node's report, publish it and renew the Lease."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from msgspec import Struct

from numawise.agent.covers import keep_covered
from numawise.agent.lease import write_lease
from numawise.agent.manage.reporter import Reporter
from numawise.agent.manage.service import FrontEnd, ManageOptions, Managing
from numawise.agent.metrics import Metrics
from numawise.agent.node_events import NodeEvents
from numawise.agent.observer import Observer, StateUnavailable
from numawise.agent.obstacles import Blocked, Obstacle, blocked_by
from numawise.agent.pods import NodePods
from numawise.agent.publisher import FORMATS, Publisher
from numawise.agent.reclaim import Reclaimer, ReclaimOptions
from numawise.agent.settings import Settings, check_node
from numawise.agent.slices import NodeSlices
from numawise.agent.slots.service import SlotKeeper
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import LEASES, NODE_TOPOLOGIES, NODES, PODS
from numawise.formats.objects.nodes import decode_node
from numawise.host.kubelet import Kubelet
from numawise.host.usage import UsageReader
from numawise.kube.client import Api, ApiError, connect
from numawise.kube.configz import read_configz
from numawise.kube.watch import Watch
from numawise.model.cluster import Node, Report, ReportKind
from numawise.service import run_service, serve, status_routes
from numawise.service.waiting import wait_at_most

log = logging.getLogger(__name__)

IDLE_SECONDS = 0.25
BUSY_SECONDS = 0.05  # also keeps us under podresources' limit of 100 calls a second
RETRY_SECONDS = 0.5
LONGEST_RETRY_SECONDS = 5.0
STALE_SECONDS = 5.0
"""The Lease is not renewed while the report lags the kubelet by more than this."""
DRAIN_SECONDS = 1.0
"""How long slots are served after the Lease is released, for the pods that are on their way."""


class Options(Struct, frozen=True, kw_only=True):
    node_name: str
    host_root: Path | None
    """The host's root or another machine description. None means the running machine."""
    kubelet_dir: Path
    kubelet_config: Path | None
    kubeconfig: str | None
    listen: str
    namespace: str
    lease_seconds: int
    reports: tuple[ReportKind, ...]
    manage: ManageOptions | None = None
    reclaim: ReclaimOptions | None = None
    kubelet_url: str = ""
    gpu_slots: bool = False


def run_agent(options: Options) -> None:
    check_node(options.host_root, options.kubelet_dir)

    async def main() -> None:
        with ExitStack() as stack:
            managing = None
            if options.manage:
                managing = Managing(options.manage, options.kubelet_dir, options.host_root)
                stack.enter_context(closing(managing))
            patient = managing is not None and managing.manager.allocator.state is not None
            async with connect(options.kubeconfig, patient=patient) as api:
                await Agent(api, options, managing).run()

    run_service("agent", main)


class Agent:
    def __init__(self, api: Api, options: Options, managing: FrontEnd | None = None) -> None:
        self._api, self._options, self._managing = api, options, managing
        self._metrics = managing.metrics if managing else Metrics()
        self._metrics.current.set_function(self.is_current)
        self._pods = managing.manager.pods if managing else NodePods()
        self._slices = managing.manager.claims.slices if managing else NodeSlices()
        self._node: Node | None = None
        self._report: Report | None = None
        self._observed_at = -math.inf  # when the report last advanced, or was found current
        self._unpublished_since: float | None = -math.inf
        self._wake_observer, self._unavailable = asyncio.Event(), asyncio.Event()
        self._publish = {kind: asyncio.Event() for kind in options.reports}
        self._troubles: dict[str, Exception] = {}
        self._slots = None
        if options.gpu_slots:
            folders = options.kubelet_dir, options.host_root or Path("/")
            steers = managing is None or managing.dry_run
            self._slots = SlotKeeper(*folders, self._pods, self._slices, steers)
            self._slots.on_due = self._wake_publishers

    def is_current(self) -> bool:
        recently, since = time.monotonic() - STALE_SECONDS, self._unpublished_since
        return self._observed_at > recently and (since is None or since > recently)

    async def run(self) -> None:
        api, options = self._api, self._options
        named = f"metadata.name={options.node_name}"
        on_pod = _then(self._pods.on_change, self._wake_observer)
        if managing := self._managing:
            on_pod = _then(on_pod, managing.manager.changed)
        pods = Watch(api, PODS, on_pod, field_selector=f"spec.nodeName={options.node_name}")
        node = Watch(api, NODES, _then(self._on_node, self._wake_observer), field_selector=named)
        events = NodeEvents(options.node_name, options.kubelet_dir, options.host_root)
        async with AsyncExitStack() as stack:
            with blocked_by(Obstacle.PORT):
                routes = status_routes(self._metrics.registry, self.is_current)
                await stack.enter_async_context(serve(routes, options.listen))
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            tasks.create_task(events.keep(api, partial(self._hindrances, pods, node)))
            tasks.create_task(keep_covered(options.kubelet_dir))
            tasks.create_task(self._slices.run(api, options.node_name))
            for kind, wake in self._publish.items():
                publisher = Publisher(api, FORMATS[kind], self._metrics)
                on_change = _then(publisher.on_change, wake)
                watch = Watch(api, publisher.kind, on_change, field_selector=named, optional=True)
                tasks.create_task(watch.run())
                tasks.create_task(self._keep_published(publisher, wake))
            for work in (pods.run(), node.run(), self._keep_lease()):
                tasks.create_task(work)
            if self._slots:
                tasks.create_task(self._keep_slots(self._slots, pods.synced))
            if managing:
                settings = self._settings()
                tasks.create_task(managing.run(api, settings, pods.synced, lambda: self._node))
            if isinstance(managing, Managing) and options.manage and options.reclaim:
                reader = UsageReader(options.host_root or Path("/"), options.manage.cgroup_root)
                tasks.create_task(Reclaimer(api, managing, reader, options.reclaim).run())
            await pods.synced.wait()
            await node.synced.wait()
            if managing and not managing.dry_run:
                await self._keep_observing(await managing.attached())
            settings = self._settings()
            with closing(Kubelet(options.kubelet_dir, options.host_root)) as kubelet:
                await self._keep_observing(Observer(kubelet, settings, self._pods, pods.catch_up))

    def _settings(self) -> Settings:
        options, url = self._options, self._options.kubelet_url
        ask = partial(read_configz, url, options.kubeconfig) if url else None
        slots = self._slots.listed if self._slots else None
        return Settings(self._api, options.host_root, options.kubelet_config, ask, slots)

    async def _keep_slots(self, slots: SlotKeeper, pods_synced: asyncio.Event) -> None:
        """The kubelet fails a pod whose slots are not served, so the scheduler is stopped first."""
        machine = check_node(self._options.host_root, self._options.kubelet_dir)
        serving = asyncio.create_task(slots.run(self._api, machine, pods_synced))
        try:
            await asyncio.shield(serving)
        finally:
            if self._node and slots.plugin.is_watched:
                with suppress(ApiError):
                    await write_lease(self._api, self._options.namespace, self._node, 0)
                await asyncio.sleep(DRAIN_SECONDS)
            serving.cancel()
            await asyncio.wait([serving])

    def _on_node(self, _: str, raw: bytes | None) -> None:
        self._node = decode_node(Item(NODES.kind, raw, live=True)) if raw else None
        self._wake_publishers()

    def _wake_publishers(self) -> None:
        for wake in self._publish.values():
            wake.set()

    async def _keep_observing(self, observer: Observer | Reporter) -> None:
        pause = RETRY_SECONDS
        while True:
            self._wake_observer.clear()
            try:
                if self._node is None:
                    raise StateUnavailable(
                        f"the cluster has no Node named {self._options.node_name}"
                    )
                await observer.step(self._node)
            except StateUnavailable as error:
                self._observed_at = -math.inf
                self._unavailable.set()
                self._trouble("observe the node", error)
                await asyncio.sleep(pause)
                pause = min(1.2 * pause, LONGEST_RETRY_SECONDS)
                continue
            pause = RETRY_SECONDS
            self._unavailable.clear()
            self._trouble("observe the node", None)
            if observer.is_current or observer.report is not self._report:
                self._advance(observer.report)
            await asyncio.sleep(BUSY_SECONDS)
            if observer.is_current:
                await wait_at_most(self._wake_observer, IDLE_SECONDS - BUSY_SECONDS)

    def _advance(self, report: Report | None) -> None:
        self._observed_at = time.monotonic()
        if report and report is not self._report:
            self._report = report
            self._metrics.show(report.state)
            self._wake_publishers()

    async def _keep_published(self, publisher: Publisher, wake: asyncio.Event) -> None:
        kind, pause = publisher.kind.kind, BUSY_SECONDS
        has_lease = publisher.kind is NODE_TOPOLOGIES
        while await wake.wait():
            wake.clear()
            if self._report is None or self._node is None:
                continue
            if has_lease and self._unpublished_since is None:
                self._unpublished_since = time.monotonic()
            slots = self._slots if has_lease else None
            report = slots.marked(self._report) if slots else self._report
            try:
                await publisher.publish(report, self._node)
            except ApiError as error:
                self._metrics.failures.labels(kind).inc()
                obstacle = Obstacle.API if has_lease else Obstacle.OTHER_REPORT
                self._trouble(f"write the {kind}", Blocked(obstacle, str(error)))
                await asyncio.sleep(pause)
                pause = min(2 * pause, LONGEST_RETRY_SECONDS)
                wake.set()
                continue
            pause = BUSY_SECONDS
            self._trouble(f"write the {kind}", None)
            if has_lease:
                self._unpublished_since = None
            if slots:
                slots.published(report, time.monotonic())

    async def _keep_lease(self) -> None:
        """Renew the Lease, or release it at once so that a dead kubelet attracts no pods."""
        given_up = False
        while True:
            seconds = self._options.lease_seconds if self.is_current() else 0
            if self._node is None or not (seconds or (self._unavailable.is_set() and not given_up)):
                await asyncio.sleep(2 * BUSY_SECONDS)
                continue
            try:
                await write_lease(self._api, self._options.namespace, self._node, seconds)
            except ApiError as error:
                self._metrics.failures.labels(LEASES.kind).inc()
                self._trouble("renew the Lease", Blocked(Obstacle.API, str(error)))
                await asyncio.sleep(2 * RETRY_SECONDS)
                continue
            self._metrics.writes.labels(LEASES.kind).inc()
            self._trouble("renew the Lease", None)
            given_up = not seconds
            await wait_at_most(self._unavailable, seconds / 3)

    def _trouble(self, what: str, error: Exception | None) -> None:
        """Log a failure once, and log again when it ends."""
        before = self._troubles.pop(what, None)
        if error:
            self._troubles[what] = error
            if str(error) != str(before):
                log.warning(f"cannot {what}", extra={"error": str(error)})
        elif before:
            log.info(f"can {what} again")

    def _hindrances(self, *watches: Watch) -> dict[str, Exception]:
        """Return what the agent cannot do at this moment, and why."""
        found = self._troubles | {
            f"list {watch.kind.plural}": Blocked(Obstacle.API, "its log has the cause")
            for watch in watches
            if not watch.synced.is_set()
        }
        if not found and self._managing and (trouble := self._managing.trouble()):
            found["manage the node"] = trouble  # a dry run is ready without the runtime
        if not found and not self.is_current():
            found["keep up"] = StateUnavailable("the kubelet's checkpoints and pods do not agree")
        return found


def _then(
    on_change: Callable[[str, bytes | None], None], event: asyncio.Event
) -> Callable[[str, bytes | None], None]:
    def both(key: str, raw: bytes | None) -> None:
        on_change(key, raw)
        event.set()

    return both
