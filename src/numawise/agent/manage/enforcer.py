"""The enforcer makes the runtime's containers match the plan.

There are two routes. Limits in an answer to the runtime go into its record of the container and
survive the agent. Between its calls, cgroups are written directly, and the record catches up with
the next answer that hands out exclusive CPUs.
"""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TypeVar

from msgspec.structs import replace

from numawise.agent.manage.idle import IdlePods
from numawise.agent.manage.limits import CgroupPlan, RuntimeContainer
from numawise.agent.manage.manager import Manager
from numawise.agent.manage.metrics import ManageMetrics
from numawise.host.cgroups import Cgroups
from numawise.model.errors import InputError
from numawise.model.limits import NO_LIMITS, Denied, Limits

log = logging.getLogger(__name__)

POD_WAIT_SECONDS = 0.5
"""A create waits this long for its pod. The runtime allows 2 s, and a retry takes 10 or more."""
READ_BACK_SECONDS = 5.0
_RESIZE_SECONDS = 0.5  # after an update, the kubelet may go on to set the pod's quota
_SLICE_SECONDS = 0.0003  # a call takes two turns of the event loop, so it may wait for two slices

T = TypeVar("T")
Updates = dict[str, Limits]
"""Limits by container id, in the order in which to apply them."""


class Enforcer:
    def __init__(
        self,
        manager: Manager,
        cgroups: Cgroups | None,
        metrics: ManageMetrics,
        *,
        dry_run: bool = False,
    ) -> None:
        """Without `cgroups`, limits reach containers only through answers to the runtime."""
        self.containers: dict[str, RuntimeContainer] = {}
        self._manager, self._cgroups, self._metrics = manager, cgroups, metrics
        self._dry_run = dry_run
        self.idle_pods = IdlePods(None if dry_run else cgroups)
        self._verified: dict[str, tuple[Limits, Limits]] = {}  # container's and pod's, read back
        self._failures: dict[str, str] = {}
        self._swept: CgroupPlan | None = None
        self._read_back_at = 0.0

    def synchronize(self, containers: Iterable[RuntimeContainer]) -> Updates:
        """Take the runtime's full list of containers, and return the updates that they need."""
        self.containers = {container.id: container for container in containers}
        self._verified, self._failures, self._read_back_at = {}, {}, 0.0
        self._note_running()
        state = self._manager.allocator.state
        recorded = {pod.key for pod in state.pods} if state else set()
        cpusets: dict[str, dict[str, Limits]] = {}
        for one in self.containers.values():
            if one.limits.cpus and one.pod.uid not in recorded and one.seems_to_need_pinning:
                cpusets.setdefault(one.pod.uid, {})[one.name] = self._cpusets(one, one.limits)
        self._manager.queue_adoption(cpusets)
        return self._updates(self._manager.reconcile())

    async def create(
        self, container: RuntimeContainer, timeout: float = math.inf
    ) -> tuple[Limits, Updates]:
        """Return a new container's limits and the updates to others, or raise Denied."""
        self.containers[container.id] = container
        self._note_running()
        try:
            plan = await self._plan_with(container, min(timeout, POD_WAIT_SECONDS))
            # CRI-O only logs an error at the start, so this is the last chance to refuse there.
            self._clear_cpus(plan, container, self._move)
        except Denied:
            self.forget(container.id)
            raise
        wanted = plan.limits(container)
        if self._dry_run:
            return NO_LIMITS, {}
        self.containers[container.id] = replace(container, limits=container.limits | wanted)
        return wanted, self._updates(plan) if plan.is_exclusive(container) else {}

    def update(self, container: RuntimeContainer) -> Updates:
        """Return the updates for a resize. `container` has the limits that the kubelet asks for."""
        manager, uid = self._manager, container.pod.uid
        is_in_spec = manager.note_resize(container)
        plan = manager.reconcile()
        self._verified.pop(container.id, None)
        self._read_back_at = min(self._read_back_at, time.monotonic() + _RESIZE_SECONDS)
        if is_in_spec and (refusal := manager.refusal(uid)) and plan.state.allocation(uid):
            self.deny(container, f"cannot resize: {refusal.reason}: {refusal.message}")
        # The runtime writes its whole record again, and that may be behind the cgroup.
        known = self.containers.get(container.id, container)
        limits = known.limits | Limits(quota=container.limits.quota)
        self.containers[container.id] = replace(container, limits=limits, stored=False)
        self._note_running()
        manager.mark_changed()
        return self._updates(plan, None if plan.is_exclusive(container) else container.id)

    def start(self, container_id: str) -> None:
        """Check the cgroups before a start, as the runtime hides failed updates. Raise Denied."""
        if (container := self.containers.get(container_id)) is None:
            return
        plan = self._manager.reconcile()
        self._verified.pop(container_id, None)  # crun's child may be newer than the last look
        self._repair(plan, container)
        self._clear_cpus(plan, container, self._repair)

    def forget(self, container_id: str) -> None:
        """Drop a container. Its pod keeps its allocation for the container's next run."""
        for table in (self.containers, self._verified, self._failures):
            table.pop(container_id, None)
        self._note_running()

    async def sweep(self) -> None:
        """Apply a new plan, and periodically check every cgroup for drift."""
        now = time.monotonic()
        reads_back = now >= self._read_back_at
        plan, last = self._manager.reconcile(), self._swept
        if (plan is last and not reads_back) or self.is_frozen():
            return
        if reads_back:
            self._read_back_at = now + READ_BACK_SECONDS
        self._swept = plan
        if reads_back or not last or plan.needs_weights != last.needs_weights:
            async for plan, pod in self._in_slices(self.idle_pods.listed()):
                self.idle_pods.check(plan, pod)
        ordered = sorted(self.containers.values(), key=plan.is_exclusive)
        async for plan, listed in self._in_slices(ordered):
            if container := self.containers.get(listed.id):
                self._repair(plan, container, reads_back)

    async def _in_slices(self, items: Iterable[T]) -> AsyncIterator[tuple[CgroupPlan, T]]:
        """Yield each item with the current plan. The runtime must not wait for a sweep."""
        plan, end = self._manager.reconcile(), time.monotonic() + _SLICE_SECONDS
        for item in items:
            if time.monotonic() > end:
                await asyncio.sleep(0)
                # A binding that came meanwhile must cut short the work for an older plan.
                plan, end = self._manager.reconcile(), time.monotonic() + _SLICE_SECONDS
            yield plan, item

    async def _plan_with(self, container: RuntimeContainer, timeout: float) -> CgroupPlan:
        manager, pod = self._manager, container.pod
        deadline = time.monotonic() + (0 if self._dry_run else timeout)
        while True:
            plan = manager.reconcile()
            if (pod.uid, container.name) in plan.assignments or pod.static:
                return plan
            if plan.state.allocation(pod.uid):
                return plan  # an ephemeral container
            if refusal := manager.refusal(pod.uid):
                cause = f"{refusal.reason}: {refusal.message}"
            else:
                cause = manager.awaited(container)
                if (cause or manager.is_worth_a_wait(container)) and time.monotonic() < deadline:
                    await asyncio.sleep(0.01)
                    continue
                if not cause:
                    return plan
            self.deny(container, f"cannot place the pod: {pod.qos.invalid or cause}")
            return plan

    def _clear_cpus(
        self,
        plan: CgroupPlan,
        container: RuntimeContainer,
        move: Callable[[CgroupPlan, RuntimeContainer], bool],
    ) -> None:
        """Move other pods off the container's exclusive CPUs, or raise Denied."""
        if not plan.is_exclusive(container) or self.is_frozen():
            return
        cpus = plan.limits(container).cpus
        clear = {key for key, known in self._verified.items() if not known[0].cpus.bits & cpus.bits}
        for other in [one for key, one in self.containers.items() if key not in clear]:
            if other.pod.uid == container.pod.uid or move(plan, other):
                continue
            if shared := self._cpusets(other, Limits(cpus)).cpus & cpus:
                where = f"{other.pod.full_name}/{other.name}"
                self.deny(container, f"cannot move {where} off CPUs {shared}")

    def _move(self, plan: CgroupPlan, container: RuntimeContainer) -> bool:
        """Write only the CPUs: moving memory can take longer than the runtime waits."""
        try:
            if not self._dry_run:
                self._set(container, container.cgroup, Limits(plan.limits(container).cpus))
        except (OSError, ValueError) as error:
            return isinstance(error, FileNotFoundError)  # not started yet, or gone
        return True

    def deny(self, container: RuntimeContainer, message: str) -> None:
        fields = {"pod": container.pod.full_name, "container": container.name, "cause": message}
        log.warning("would deny" if self._dry_run else "denied", extra=fields)
        if not self._dry_run:
            self._metrics.denials.inc()
            raise Denied(message)

    def _note_running(self) -> None:
        self._manager.set_running([one.pod.uid for one in self.containers.values()])

    def is_frozen(self) -> bool:
        """Tell whether cpusets await adoption, while the plan may be wrong for any container."""
        cpusets = self._manager.cpusets
        return bool(cpusets) and any(
            one.pod.uid in cpusets and not one.pod.static for one in self.containers.values()
        )

    def _updates(self, plan: CgroupPlan, only: str | None = None) -> Updates:
        """Return the updates due. Containers in pools come first, to free CPUs for new owners."""
        updates: Updates = {}
        if self._dry_run or self.is_frozen():
            return updates
        listed = [self.containers[only]] if only else self.containers.values()
        for container in sorted(listed, key=plan.is_exclusive):
            wanted = plan.limits(container)
            limits = container.limits | wanted
            if not container.stored or limits != container.limits:
                updates[container.id] = wanted
                self.containers[container.id] = replace(container, limits=limits, stored=True)
        return updates

    def _cpusets(self, container: RuntimeContainer, assumed: Limits) -> Limits:
        """Return the cpusets in the container's cgroup, or `assumed` if they cannot be read."""
        cgroup = self._cgroups.find(container.cgroup) if self._cgroups else None
        try:
            return cgroup.read(Limits(assumed.cpus, assumed.mems)) if cgroup else assumed
        except (OSError, InputError):
            return assumed

    def _repair(
        self, plan: CgroupPlan, container: RuntimeContainer, reads_back: bool = False
    ) -> bool:
        """Make the container's cgroups match the plan. Return False if the kernel refuses."""
        wanted = plan.limits(container), plan.pod_limits(container, self.idle_pods.are_weightless)
        before = self._verified.get(container.id)
        if before == wanted and (self._dry_run or not reads_back):
            return True
        pod = wanted[1]
        if before and before[1].idle and not pod.idle:
            pod |= Limits(idle=False)
        try:
            # On cgroup v1 a container's quota cannot exceed its pod's.
            changed = self._set(container, container.pod.cgroup, pod)
            if changed and pod.idle:
                self.idle_pods.weigh(plan, container.pod)
            changed |= self._set(container, container.cgroup, wanted[0])
        except FileNotFoundError:
            return True  # not started yet, or gone
        except (OSError, ValueError) as error:
            self._metrics.cgroup_failures.inc()
            self._verified.pop(container.id, None)
            if self._failures.get(container.id) != str(error):
                fields = {"pod": container.pod.full_name, "error": str(error)}
                log.warning("cannot set a cgroup", extra=fields | {"container": container.name})
            self._failures[container.id] = str(error)
            return False
        if changed and before == wanted:
            self._metrics.drift.inc()
            fields = {"pod": container.pod.full_name, "container": container.name}
            log.warning("repaired drift", extra=fields)
        if (limits := container.limits | wanted[0]) != container.limits and not self._dry_run:
            self.containers[container.id] = replace(container, limits=limits, stored=False)
        self._verified[container.id] = wanted
        return True

    def _set(self, container: RuntimeContainer, name: str, wanted: Limits) -> bool:
        cgroup = self._cgroups.find(name) if wanted and self._cgroups else None
        if cgroup is None or not (wrong := cgroup.lacks(wanted)):
            return False
        if self._dry_run:
            fields = {"pod": container.pod.full_name, "container": container.name}
            log.info("would write", extra=fields | {"cgroup": cgroup.path, "limits": str(wrong)})
        else:
            cgroup.write(wrong)
        return True
