"""The pinner makes the runtime's containers match the plan, through CRI alone."""

import asyncio
import itertools
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

from google.protobuf.empty_pb2 import Empty
from grpclib.const import Status
from msgspec.structs import replace

from numawise.agent.manage.enforcer import Enforcer
from numawise.agent.manage.limits import RuntimeContainer, RuntimePod, is_static
from numawise.agent.manage.manager import Manager
from numawise.agent.manage.metrics import ManageMetrics
from numawise.agent.proxy.dialects import Dialect
from numawise.formats.objects.qos import parse_qos
from numawise.formats.rpc import cri
from numawise.formats.rpc.protobuf import decode
from numawise.host.cri_lists import live_containers, sandboxes
from numawise.host.grpc import Client, RpcError, StatusError
from numawise.host.relay import Forward, Hook
from numawise.model.errors import InputError
from numawise.model.idset import IdSet
from numawise.model.limits import NO_LIMITS, Denied, Limits

log = logging.getLogger(__name__)

_MOVES_AT_ONCE = 8  # the runtime starts a program for each


class Pinner:
    """The pinner tracks the CPUs that the runtime was given. The enforcer decides on them."""

    def __init__(
        self, manager: Manager, runtime: Client, dialect: Dialect, metrics: ManageMetrics
    ) -> None:
        self.synchronized = asyncio.Event()
        self._manager, self._runtime, self._dialect = manager, runtime, dialect
        self._metrics, self._enforcer = metrics, Enforcer(manager, None, metrics)
        self._pins: dict[str, Limits] = {}  # of every container that the runtime has
        self._unconfirmed: dict[str, IdSet] = {}  # CPUs of updates that may or may not have worked
        self._failures: dict[str, str] = {}
        # An update that meets a start can be lost, and two updates can overtake each other.
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._listing, self._moving = asyncio.Lock(), asyncio.Semaphore(_MOVES_AT_ONCE)
        self._placeholders = itertools.count()

    def hooks(self) -> dict[str, Hook]:
        return {
            f"/{cri.SERVICE}/CreateContainer": self._guarded("create", self._create),
            f"/{cri.SERVICE}/StartContainer": self._guarded("start", self._start),
            f"/{cri.SERVICE}/UpdateContainerResources": self._guarded("update", self._update),
        }

    async def synchronize(self) -> None:
        """Find containers that came or went without passing the proxy, or raise RpcError."""
        async with self._listing:
            known = set(self._pins)
            try:
                live = await live_containers(self._runtime)
                found = await self._look_up([live[key] for key in live.keys() - known])
            except RpcError:
                self.synchronized.clear()
                raise
            for key in known - live.keys():
                self._forget(key)
            found = [one for one in found if one.id not in self._pins]
            self._pins |= {one.id: one.limits for one in found}
            if found or self._manager.running is None:
                self._enforcer.synchronize([*map(self._as_pinned, self._containers), *found])
            self.synchronized.set()

    async def sweep(self) -> None:
        """Apply the plan. Containers in pools move first, to free CPUs for their new owners."""
        plan = self._manager.reconcile()
        for exclusive in (False, True):
            listed = self._containers.items()
            await self._move([key for key, one in listed if plan.is_exclusive(one) is exclusive])

    @property
    def _containers(self) -> dict[str, RuntimeContainer]:
        return self._enforcer.containers

    def _guarded(self, name: str, hook: Hook) -> Hook:
        async def guarded(request: bytes, forward: Forward) -> None:
            try:
                with self._metrics.seconds.labels(name).time():
                    await hook(request, forward)
            except Denied as denial:
                raise StatusError(Status.FAILED_PRECONDITION, f"numawise: {denial}") from None
            except InputError as error:
                raise StatusError(Status.INVALID_ARGUMENT, f"numawise: {error}") from None
            except StatusError:
                raise
            except RpcError as error:
                raise StatusError(Status.UNAVAILABLE, f"numawise: {error}") from None

        return guarded

    async def _create(self, raw: bytes, forward: Forward) -> None:
        request = decode(raw, cri.CreateRequest)
        if not (request.HasField("config") and request.HasField("sandbox")):
            raise InputError("the request needs a config and a sandbox_config")
        config = request.config
        resources = cri.Resources(linux=config.linux.resources, windows=config.windows.resources)
        placeholder = f"placeholder {next(self._placeholders)}"  # until the runtime gives an id
        container = self._container(placeholder, config.metadata.name, request.sandbox, resources)
        if self._manager.allocator.state is None:
            if container.seems_to_need_pinning and not container.pod.static:
                self._enforcer.deny(container, "the node's settings are not known yet")
            await forward(raw)  # it may be the API server itself
            return
        if not self.synchronized.is_set():
            await self.synchronize()
        try:
            await self._enforcer.create(container)
            self._wanted(container)  # a failed look-up must move nobody
            await self._make_room(container)
            cri.set_resources(request, self._dialect.fields(pin := self._wanted(container)))
            reply = await forward(request.SerializeToString())
            if reply is not None:
                key = decode(reply, cri.Id).id
                self._containers[key], self._pins[key] = replace(container, id=key), pin
        finally:
            self._enforcer.forget(placeholder)

    async def _start(self, raw: bytes, forward: Forward) -> None:
        """Pin the container again before it starts, since the plan may have changed."""
        key = decode(raw, cri.Id).id
        if container := await self._known(key):
            await self._make_room(container)
        async with self._lock(key):
            if (failure := await self._apply(key)) and container and not container.pod.static:
                self._enforcer.deny(container, f"cannot pin it: {failure}")
            await forward(raw)

    async def _update(self, raw: bytes, forward: Forward) -> None:
        request = decode(raw, cri.UpdateRequest)
        key, asked = request.id, cri.Resources(linux=request.linux, windows=request.windows)
        if (container := await self._known(key)) is None or self._enforcer.is_frozen():
            await forward(raw)
            return
        millicpu, _ = self._dialect.size(asked)
        self._enforcer.update(replace(container, millicpu=millicpu or container.millicpu))
        await self._make_room(container)
        async with self._lock(key):
            cri.set_resources(request, self._dialect.fields(pin := self._wanted(container)))
            self._mark_unconfirmed(key, pin)
            if await forward(request.SerializeToString()) is not None:
                self._confirm(key, pin)

    async def _known(self, key: str) -> RuntimeContainer | None:
        if key not in self._pins and self._manager.allocator.state:
            await self.synchronize()
        return self._containers.get(key) if key in self._pins else None

    async def _make_room(self, container: RuntimeContainer) -> None:
        """Move other pods off the container's exclusive CPUs, or raise Denied."""
        plan = self._manager.reconcile()
        if not plan.is_exclusive(container):
            return
        cpus = plan.limits(container).cpus

        def overlap(key: str) -> IdSet:
            pinned = self._pins[key].cpus or cpus
            return (pinned | self._unconfirmed.get(key, pinned)) & cpus

        others = (key for key in self._pins if self._containers[key].pod.uid != container.pod.uid)
        for key, failure in (await self._move(filter(overlap, others))).items():
            other = self._containers[key]
            where = f"{other.pod.full_name}/{other.name} off CPUs {overlap(key)}"
            self._enforcer.deny(container, f"cannot move {where}: {failure}")

    async def _move(self, keys: Iterable[str]) -> dict[str, str]:
        """Move containers to their planned CPUs. Return the error of each live one that failed."""

        async def move(key: str) -> str:
            async with self._lock(key), self._moving:
                return await self._apply(key)

        due = [key for key in keys if self._needs_update(key)]
        failures = dict(zip(due, await asyncio.gather(*map(move, due)), strict=True))
        if any(failures.values()):
            with suppress(RpcError):
                await self.synchronize()
        failures = {key: cause for key, cause in failures.items() if cause and key in self._pins}
        for key, cause in failures.items():
            self._metrics.cgroup_failures.inc()
            if self._failures.get(key) != cause:
                one, self._failures[key] = self._containers[key], cause
                fields = {"pod": one.pod.full_name, "container": one.name, "error": cause}
                log.warning("cannot move a container", extra=fields)
        return failures

    async def _apply(self, key: str) -> str:
        """Update one container, whose lock the caller holds. Return the error, or "" if none."""
        if not self._needs_update(key):
            return ""
        try:
            update, pin = cri.UpdateRequest(id=key), self._planned(self._containers[key])
            cri.set_resources(update, self._dialect.fields(pin))
            self._mark_unconfirmed(key, pin)
            await self._runtime.call("UpdateContainerResources", update, Empty)
        except (InputError, RpcError) as error:
            return str(error)
        self._confirm(key, pin)
        return ""

    def _needs_update(self, key: str) -> bool:
        if key not in self._pins or self._enforcer.is_frozen():
            return False
        with suppress(InputError):
            return (
                key in self._unconfirmed or self._planned(self._containers[key]) != self._pins[key]
            )
        return True

    def _planned(self, container: RuntimeContainer) -> Limits:
        now = replace(container, limits=self._pins.get(container.id, container.limits))
        return self._dialect.pin_for(self._manager.reconcile().limits(now))

    def _wanted(self, container: RuntimeContainer) -> Limits:
        """Return the container's planned pin, or raise Denied."""
        try:
            pin = self._planned(container)
        except InputError as error:
            self._enforcer.deny(container, f"cannot look up its CPUs: {error}")
            raise
        plan = self._manager.reconcile()
        if taken := (pin.cpus - plan.limits(container).cpus) & plan.state.taken_cpus:
            fields = {"pod": container.pod.full_name, "cpus": str(taken)}
            log.warning("the union rule gives it others' exclusive CPUs", extra=fields)
        return pin

    def _mark_unconfirmed(self, key: str, pin: Limits) -> None:
        if key in self._pins:
            self._unconfirmed[key] = self._unconfirmed.get(key, pin.cpus) | pin.cpus

    def _confirm(self, key: str, pin: Limits) -> None:
        if key in self._pins:
            self._pins[key] = pin
        self._unconfirmed.pop(key, None)
        self._failures.pop(key, None)

    def _forget(self, key: str) -> None:
        for table in (self._pins, self._unconfirmed, self._failures):
            table.pop(key, None)
        self._enforcer.forget(key)

    def _lock(self, key: str) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())

    def _as_pinned(self, key: str) -> RuntimeContainer:
        return replace(self._containers[key], limits=self._pins.get(key, NO_LIMITS))

    async def _look_up(self, listed: Sequence[cri.Container]) -> list[RuntimeContainer]:
        if not listed:
            return []
        pods = await sandboxes(self._runtime)
        found = []
        for one in listed:
            resources = cri.Resources()
            with suppress(RpcError):  # it then counts as running anywhere, until it is moved
                request = cri.Id(id=one.id)
                reply = await self._runtime.call("ContainerStatus", request, cri.StatusReply)
                resources = reply.status.resources
            if pod := pods.get(one.sandbox_id):
                found.append(self._container(one.id, one.metadata.name, pod, resources))
        return found

    def _container(
        self, key: str, name: str, sandbox: cri.SandboxConfig, resources: cri.Resources
    ) -> RuntimeContainer:
        millicpu, memory_limit = self._dialect.size(resources)
        pod = RuntimePod(
            uid=sandbox.metadata.uid,
            full_name=f"{sandbox.metadata.namespace}/{sandbox.metadata.name}",
            qos=parse_qos(sandbox.annotations),
            static=is_static(sandbox.annotations),
            # A guess where there is no cgroup to go by. It only decides who waits for the watch.
            guaranteed=bool(memory_limit) and "burstable" not in sandbox.linux.cgroup_parent,
            cgroup="",
        )
        pin = self._dialect.pin_in(resources)
        return RuntimeContainer(
            id=key, name=name, pod=pod, cgroup="", millicpu=millicpu, own_quota=None, limits=pin
        )
