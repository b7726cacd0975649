"""The pools of a managed node. They are not stored: they are whatever exclusive owners leave."""

from collections import Counter
from collections.abc import Iterator
from functools import cache

from msgspec import Struct

from numawise.admission.providers.cpu_selection import layout_of, take_packed
from numawise.model.idset import EMPTY, IdSet
from numawise.model.qos import (
    BUILT_IN_POOLS,
    DEDICATED_POOL,
    RECLAIM_POOL,
    RESERVE_POOL,
    SHARE_POOL,
    Membership,
)
from numawise.model.resources import CPU
from numawise.model.state import NodeState


class Assignment(Struct, frozen=True):
    """What a container's cgroup should say."""

    pool: str
    cpus: IdSet
    """The container's cpuset, which is never empty."""
    mems: IdSet = EMPTY
    """The container's memory nodes; empty for every NUMA node."""
    quota: int | None = None
    memory_limit: int | None = None

    @property
    def idle(self) -> bool:
        return self.pool == RECLAIM_POOL

    @property
    def exclusive(self) -> bool:
        return self.pool == DEDICATED_POOL


def members(state: NodeState) -> Iterator[Membership]:
    return (c.membership for pod in state.pods for c in pod.containers if c.membership)


def owned_numa(state: NodeState) -> IdSet:
    return IdSet.union(member.numa for member in members(state) if member.owns_numa)


def bound_millicpu(state: NodeState) -> dict[int, int]:
    """Return what NUMA-bound shared containers request of each NUMA node, at least 1m each."""
    asked: dict[int, int] = {}
    for member in members(state):
        if member.numa.bits and member.pool not in (DEDICATED_POOL, RESERVE_POOL):
            for node in member.numa:
                asked[node] = asked.get(node, 0) + max(-(-member.millicpu // len(member.numa)), 1)
    return asked


def kept_for_pools(state: NodeState) -> IdSet:
    """Return the free CPUs that must stay shared, since pool members have nowhere else to go."""
    if not (bound := bound_millicpu(state)):
        return last_shared(state)
    machine, free = state.setup.machine, state.free_cpus
    kept = [
        _last(state, free & machine.cpus_of(IdSet(1 << node)), -(-millicpu // 1000))
        for node, millicpu in bound.items()
    ]
    return IdSet.union(kept) or last_shared(state)


def last_shared(state: NodeState) -> IdSet:
    """Return the one CPU that the shared pool keeps if it has no reserved CPUs to fall back on."""
    return EMPTY if state.setup.reserved_cpus else _last(state, state.free_cpus, 1)


def _last(state: NodeState, cpus: IdSet, count: int) -> IdSet:
    """Take CPUs from the highest cores, which the static policy reaches last."""
    cores = reversed(state.setup.machine.cores)
    return IdSet.of([cpu for core in cores if core.bits & cpus.bits for cpu in core & cpus][:count])


class Pools:
    def __init__(self, state: NodeState) -> None:
        machine, self._free = state.setup.machine, state.free_cpus
        self._machine, self._reserved = machine, state.setup.reserved_cpus
        owned = owned_numa(state)
        self._open = machine.numa_with_memory - owned if owned else EMPTY
        self._last_resort = (self._reserved - machine.cpus_of(owned)) or self._reserved
        self._named = _named_pools(state)
        self._share = self._free - IdSet.union(self._named.values())
        self._crowded = self._crowded_numa(state)

    def assignment(self, member: Membership, exclusive: IdSet = EMPTY) -> Assignment:
        cpus = exclusive or self._cpus(member)
        mems = member.numa or self._open
        return Assignment(member.pool, cpus, mems, member.quota, member.memory_limit)

    def _cpus(self, member: Membership) -> IdSet:
        """Return the pool's own CPUs if it has any, or else those of ever wider pools."""
        own = {RESERVE_POOL: self._reserved, RECLAIM_POOL: self._free}.get(member.pool)
        named = self._named.get((member.pool, member.numa), EMPTY)
        choices = [own or named, self._share, self._free]
        if member.numa and not member.numa & self._crowded:
            near = self._machine.cpus_of(member.numa)
            choices = [cpus & near for cpus in choices] + choices
        return next(filter(None, choices), self._last_resort or self._machine.cpus)

    def _crowded_numa(self, state: NodeState) -> IdSet:
        """Return the NUMA nodes where the shared pool has less than its bound members request."""
        asked: Counter[IdSet] = Counter()
        for member in members(state):
            if member.numa and _shares(member) and (member.pool, member.numa) not in self._named:
                asked[member.numa] += member.millicpu
        return IdSet.union(
            numa
            for numa, millicpu in asked.items()
            if millicpu > len(self._share & self._machine.cpus_of(numa)) * 1000
        )


def _shares(member: Membership | None) -> bool:
    """Tell whether the container is in the shared pool, or in a named pool that is cut from it."""
    return bool(member and (member.pool == SHARE_POOL or member.pool not in BUILT_IN_POOLS))


def _named_pools(state: NodeState) -> dict[tuple[str, IdSet], IdSet]:
    """Give each named pool whole cores for its requests, from what no other pod requests.

    The members of a pool that gets none run in the shared pool, which always keeps a CPU.
    """
    asked: Counter[tuple[str, IdSet]] = Counter()
    for member in members(state):
        if member.pool not in BUILT_IN_POOLS:
            asked[member.pool, member.numa] += member.millicpu
    if not asked:
        return {}
    sharing = (pod for pod in state.pods if any(_shares(c.membership) for c in pod.containers))
    # A pod's own figure also covers its init containers and its pod-level request.
    wanted = sum(max(pod.requests.amount(CPU) - len(pod.cpus) * 1000, 0) for pod in sharing)
    machine, left, pools = state.setup.machine, state.free_cpus, {}
    for (name, numa), millicpu in sorted(asked.items(), key=lambda p: (not p[0][1], p[0][0])):
        layout = layout_of(machine)
        near = left & machine.cpus_of(numa) if numa else left
        least = max(-(-millicpu // 1000), 1)
        spare = len(left) - max(-(-(wanted - millicpu) // 1000), 1)
        count = min(least + -least % layout.threads_per_core, len(near), spare)
        if count >= least and (bits := take_packed(layout, near.bits, count)):
            pools[name, numa] = near & IdSet(bits)
            left, wanted = left - pools[name, numa], wanted - millicpu
    return pools


def assignments(state: NodeState) -> dict[tuple[str, str], Assignment]:
    """Return every container's assignment, by pod key and container name."""
    assignment = cache(Pools(state).assignment)
    return {
        (pod.key, container.name): assignment(container.membership, container.cpus)
        for pod in state.pods
        for container in pod.containers
        if container.membership
    }


def default_assignment(state: NodeState) -> Assignment:
    """Return the assignment of a container whose pod is not in the state."""
    return Pools(state).assignment(Membership(SHARE_POOL))
