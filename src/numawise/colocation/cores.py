"""Divides the shared CPUs between batch work and the shared pool."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from itertools import chain, zip_longest

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.managed.classes import MIN_QUOTA
from numawise.admission.managed.pools import Assignment, default_assignment
from numawise.model.idset import EMPTY, IdSet
from numawise.model.limits import PERIOD
from numawise.model.machine import Machine, NumaNode
from numawise.model.qos import RECLAIM_POOL
from numawise.model.shape import ContainerKind
from numawise.model.state import NodeState, PodAllocation


@lru_cache(maxsize=4)
def shared_cpus(state: NodeState) -> IdSet:
    """Return the CPUs that are not exclusive, reserved or in a named pool."""
    return default_assignment(state).cpus & state.free_cpus


def is_batch(pod: PodAllocation) -> bool:
    return any(c.membership and c.membership.pool == RECLAIM_POOL for c in pod.containers)


def bound_numa(pod: PodAllocation) -> IdSet:
    """Return the NUMA nodes that the pod is bound to, or none if a container may run anywhere."""
    sets = [container.mems for container in pod.containers]
    return IdSet.union(sets) if all(sets) else EMPTY


def cpu_limit(pod: PodAllocation) -> int | None:
    """Return the most millicores that the pod's non-exclusive containers can use at once."""
    init = steady = 0
    for container in pod.containers:
        if container.cpus or container.membership is None:
            continue
        if (quota := container.membership.quota) is None:
            return None
        if container.kind is ContainerKind.INIT:
            init = max(init, quota)
        else:
            steady += quota
    return max(init, steady) * 1000 // PERIOD


def spare_cores(machine: Machine, node: NumaNode, shared: IdSet, millicpu: int) -> list[IdSet]:
    """Return whole cores that add up to no more than `millicpu`.

    The highest cores come first, since exclusive containers take those last.
    """
    cores, elsewhere = [], ~(shared & node.cpus).bits
    for core in reversed(machine.cores):
        if not core.bits & elsewhere and (size := core.bits.bit_count() * 1000) <= millicpu:
            cores.append(core)
            millicpu -= size
    return cores


class Allowance(Struct, frozen=True):
    """Batch work's share of the CPUs in `shared`, the shared CPUs when it was computed."""

    shared: IdSet = EMPTY
    millicpu: Mapping[int, int] = {}


class Loan(Struct, frozen=True):
    """The cores that the shared pool gives up to reclaimed pods."""

    shared: IdSet
    cpus: IdSet = EMPTY
    fraction: float = 1.0
    """The fraction of its quota that a reclaimed container keeps."""

    def applied(self, assignment: Assignment, machine: Machine) -> Assignment:
        if assignment.exclusive:
            return assignment
        if assignment.pool != RECLAIM_POOL:
            return replace(assignment, cpus=(assignment.cpus - self.cpus) or assignment.cpus)
        near = machine.cpus_of(assignment.mems or machine.numa_ids)
        if cpus := self.cpus & near:
            quota = assignment.quota and max(int(assignment.quota * self.fraction), MIN_QUOTA)
            return replace(assignment, cpus=cpus, quota=quota)
        # A cpuset cannot be empty, so it is parked on one CPU with the kernel's least quota.
        last = max((self.shared & near) or assignment.cpus)
        return replace(assignment, cpus=IdSet.of([last]), quota=MIN_QUOTA)


def lend(state: NodeState, allowance: Allowance) -> Loan:
    """Lend as much of the allowance as the reclaimed pods' limits can use."""
    machine, shared = state.setup.machine, shared_cpus(state)
    left = {}
    for node in machine.numa_nodes:
        # What has become exclusive meanwhile is batch work's loss, not the services'.
        lost = len((allowance.shared - shared) & node.cpus) * 1000
        allowed = allowance.millicpu.get(node.id, 0) - lost
        left[node.id] = spare_cores(machine, node, shared, allowed)
    wanted: Counter[IdSet] = Counter()
    limits = 0
    for pod in filter(is_batch, state.pods):
        limit = cpu_limit(pod)
        wanted[bound_numa(pod)] += len(shared) * 1000 if limit is None else limit
        limits += limit or 0
    lent = EMPTY
    for numa, millicpu in sorted(wanted.items(), key=lambda pair: (not pair[0], pair[0].bits)):
        # One core from each NUMA node in turn, so that services keep room on all of them.
        turns = zip_longest(*(left[node] for node in numa or machine.numa_ids))
        for core in filter(None, chain.from_iterable(turns)):
            if millicpu > 0 and not core <= lent:
                lent, millicpu = lent | core, millicpu - len(core) * 1000
    return Loan(shared, lent, min(len(lent) * 1000 / limits, 1.0) if limits else 1.0)
