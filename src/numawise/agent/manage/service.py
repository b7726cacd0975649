"""Wires up the managing agent and runs its loops."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from numawise.agent.manage.allocator import Allocator
from numawise.agent.manage.enforcer import Enforcer
from numawise.agent.manage.holdings import Problem
from numawise.agent.manage.manager import Manager
from numawise.agent.manage.metrics import ManageMetrics
from numawise.agent.manage.nri import NriPlugin
from numawise.agent.manage.reporter import Reporter, SetupReader
from numawise.agent.obstacles import Blocked, Obstacle, blocked_by
from numawise.agent.settings import Settings
from numawise.formats.objects.kinds import PODS
from numawise.host.cgroups import Cgroups
from numawise.host.kubelet import Kubelet
from numawise.host.nri.connection import Connection
from numawise.kube.client import Api
from numawise.kube.events import AGENT_COMPONENT, Recorder
from numawise.model.cluster import Node
from numawise.model.pod import Pod
from numawise.service.waiting import wait_at_most

TICK_SECONDS = 0.5
_LIST_SECONDS, _CONNECT_SECONDS = 1.0, 3.0


class ManageOptions(Struct, frozen=True, kw_only=True):
    nri_socket: Path
    state_dir: Path
    cgroup_root: Path
    dry_run: bool = False


class FrontEnd(ABC):
    """The allocation, checkpoint and report that the NRI plugin and the CRI proxy share."""

    detached: str
    """The error to report while the runtime is unreachable."""

    def __init__(self, state_dir: Path, kubelet: Kubelet, *, dry_run: bool = False) -> None:
        """Raise InputError if this node cannot be managed."""
        self.dry_run, self.metrics = dry_run, ManageMetrics()
        with blocked_by(Obstacle.STATE_DIR):
            allocator = Allocator(None if dry_run else state_dir)
        self.manager = Manager(allocator, kubelet)
        self._setup: SetupReader | None = None
        self.metrics.connected.set_function(lambda: self.synchronized.is_set())
        self.metrics.unsaved.set_function(lambda: bool(allocator.failure))
        self.metrics.refused.set_function(
            lambda: len(allocator.holdings.refusals) if allocator.holdings else 0
        )

    @property
    @abstractmethod
    def synchronized(self) -> asyncio.Event:
        """The event that is set while the runtime's containers are known."""

    @abstractmethod
    async def _follow(self) -> None:
        """Keep the containers as planned, for ever."""

    def close(self) -> None:
        self.manager.kubelet.close()
        self.manager.allocator.close()

    async def run(
        self,
        api: Api,
        settings: Settings,
        pods_listed: asyncio.Event,
        node: Callable[[], Node | None],
    ) -> None:
        """Serve the runtime. Given a checkpoint, this works even while the API server is down."""
        manager, recorder = self.manager, Recorder(api, AGENT_COMPONENT)

        def record(pod: Pod, problem: Problem) -> None:
            involved = PODS.reference(pod.namespace, pod.name, pod.uid)
            recorder.record(involved, problem.reason, problem.message, warning=True)

        manager.pods_listed = pods_listed
        if not self.dry_run:
            manager.on_problem = record
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_setup(SetupReader(manager, settings), node))
            await self._enforce()

    async def attached(self) -> Reporter:
        """Return the reporter after briefly awaiting the runtime, so a start logs no error."""
        await wait_at_most(self.synchronized, _CONNECT_SECONDS)
        return Reporter(self.manager, self.trouble)

    async def _enforce(self) -> None:
        manager = self.manager
        # Wait for the pods, so that the first answer pins containers that started meanwhile.
        await wait_at_most(manager.pods_listed, _LIST_SECONDS)
        if manager.claims.prepared and manager.pods_listed.is_set():
            await wait_at_most(manager.claims.slices.listed, _LIST_SECONDS)
        while manager.allocator.state is None:
            await self._changed()
        await self._follow()

    async def _changed(self) -> None:
        await wait_at_most(self.manager.changed, TICK_SECONDS)
        self.manager.changed.clear()

    async def _keep_setup(self, reader: SetupReader, node: Callable[[], Node | None]) -> None:
        self._setup = reader
        while True:
            if own := node():
                await reader.step(own)
                if not self.dry_run:  # in a dry run the observer prunes them
                    self.manager.pods.prune(self.manager.running or ())
            await asyncio.sleep(TICK_SECONDS if own else TICK_SECONDS / 10)

    def trouble(self) -> Exception | None:
        """Return why the scheduler should send no pod that needs pinning, if it should not."""
        if self._setup and self._setup.trouble:
            return self._setup.trouble
        if not self.synchronized.is_set():
            return Blocked(Obstacle.RUNTIME, self.detached)
        failure = self.manager.allocator.failure
        return Blocked(Obstacle.STATE_DIR, failure) if failure else None


class Managing(FrontEnd):
    detached = "the runtime is not connected through NRI"

    def __init__(
        self, options: ManageOptions, kubelet_dir: Path, host_root: Path | None = None
    ) -> None:
        with blocked_by(Obstacle.CGROUPS):
            cgroups = Cgroups(options.cgroup_root)
        super().__init__(
            options.state_dir, Kubelet(kubelet_dir, host_root), dry_run=options.dry_run
        )
        self.enforcer = Enforcer(self.manager, cgroups, self.metrics, dry_run=self.dry_run)
        self.connection = Connection(options.nri_socket, NriPlugin(self.enforcer, self.metrics))

    @property
    def synchronized(self) -> asyncio.Event:
        return self.connection.synchronized

    async def _follow(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.connection.keep())
            while True:
                await self._changed()
                await self.enforcer.sweep()
