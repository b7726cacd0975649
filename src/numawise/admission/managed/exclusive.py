"""Picking a pod's exclusive CPUs on a managed node. Each result has one set for each container."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import cycle, islice

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.budget import Budget
from numawise.admission.managed.classes import demands_alignment
from numawise.admission.pins import Pins
from numawise.admission.providers.cpu_selection import layout_of, take_packed
from numawise.admission.providers.cpus import CpuProvider
from numawise.admission.topology.alignment import is_aligned
from numawise.admission.topology.hints import Hint, Hints
from numawise.admission.topology.policy import Affinity
from numawise.admission.topology.provider import Attempt
from numawise.admission.topology.scope import AttemptResult, walk
from numawise.model.decision import Rejection
from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import CpuPolicy, TopologyPolicy
from numawise.model.machine import Machine
from numawise.model.pod import Pod
from numawise.model.qos import QosClass
from numawise.model.resources import CPU, MEMORY, Resources
from numawise.model.shape import Container, ContainerKind, PodShape
from numawise.model.state import NodeSetup, NodeState, PodAllocation


class Picked(Struct, frozen=True):
    cpus: tuple[IdSet, ...]
    aligned: bool = True


class _BesideDevices(Struct):
    """A provider for devices that are already picked: their NUMA nodes are its only hint."""

    numa: Mapping[str, IdSet]

    def hints(self, attempt: Attempt, container: Container | None) -> Mapping[str, Hints]:
        numa = self.numa[container.name] if container else IdSet.union(self.numa.values())
        remark = f"its devices are on NUMA {numa}"
        return {"devices": Hints(listed=(Hint(numa, True),), remark=remark)} if numa else {}

    def allocate(
        self, attempt: Attempt, container: Container, affinity: Affinity
    ) -> Iterator[Attempt | Rejection]:
        yield attempt


def pick_as_kubelet(
    attempt: Attempt, usable: IdSet, devices: Mapping[str, IdSet]
) -> Picked | AttemptResult:
    """Pick with the static policy's code, under the pod's topology policy or else the node's."""
    setup, shape = attempt.state.setup, attempt.pod.shape
    policy = shape.qos.policy or setup.config.topology_policy
    if not demands_alignment(shape) and (
        any(devices.values()) or (shape.qos.level is QosClass.DEDICATED and not shape.qos.policy)
    ):
        policy = TopologyPolicy.BEST_EFFORT
    picked = _pick_statically(
        _static(setup, policy),
        _as_guaranteed(attempt.pins),
        usable,
        tuple(devices.items()),
        attempt.budget.limit,
    )
    if isinstance(picked, AttemptResult):
        return replace(picked, attempt=attempt)
    # The kubelet's bugs on uneven cores are not for us to repeat.
    return picked or Picked(pick_within(setup.machine, attempt.pins, usable), aligned=False)


@lru_cache(maxsize=1024)
def _pick_statically(
    setup: NodeSetup,
    shape: PodShape,
    usable: IdSet,
    devices: tuple[tuple[str, IdSet], ...],
    budget: int,
) -> Picked | AttemptResult | None:
    """Return the static policy's pick or its refusal, or None if a bug of its would show."""
    state, beside = NodeState(setup, taken_cpus=setup.machine.cpus - usable), dict(devices)
    attempt = Attempt(state, Pod(name="", shape=shape), Budget(budget))
    result = next(walk(attempt, (_BesideDevices(beside), CpuProvider())))
    if result.rejection:
        return result
    if result.attempt.warnings:
        return None
    cpus = tuple(container.cpus for container in result.attempt.containers)
    return Picked(cpus, bool(is_aligned(result.attempt)) or any(beside.values()))


@lru_cache(maxsize=1024)
def _static(setup: NodeSetup, policy: TopologyPolicy) -> NodeSetup:
    config = replace(setup.config, cpu_policy=CpuPolicy.STATIC, topology_policy=policy)
    return NodeSetup(setup.machine, config, setup.allocatable, setup.reserved_cpus)


@lru_cache(maxsize=4096)
def _as_guaranteed(pinned: Pins) -> PodShape:
    containers = []
    for container, count in zip(pinned.shape.containers, pinned.cpus, strict=True):
        asks = Resources({CPU: count * 1000 or 1, MEMORY: 1})
        containers.append(Container(container.name, asks, asks, container.kind))
    return PodShape(tuple(containers))


def pick_within(
    machine: Machine, pinned: Pins, usable: IdSet, over: IdSet = EMPTY
) -> tuple[IdSet, ...]:
    """Pick from `usable`, which must be enough; evenly if `over` has several NUMA nodes."""
    unit = layout_of(machine).threads_per_core if pinned.shape.qos.whole_cores else 1
    picked, reusable = [], EMPTY
    for container, count in zip(pinned.shape.containers, pinned.cpus, strict=True):
        cpus = take_from(machine, reusable, min(count, len(reusable)))
        for part, share in _shares(machine, usable, count - len(cpus), over, unit):
            cpus |= take_from(machine, part, share)
        usable -= cpus
        reusable = reusable | cpus if container.kind is ContainerKind.INIT else reusable - cpus
        picked.append(cpus)
    return tuple(picked)


def _shares(
    machine: Machine, usable: IdSet, count: int, over: IdSet, unit: int
) -> list[tuple[IdSet, int]]:
    if len(over) < 2:
        return [(usable, count)]
    parts = sorted((usable & machine.cpus_of(IdSet(1 << n)) for n in over), key=len, reverse=True)
    shares = [0] * len(parts)
    for at in islice(cycle(range(len(parts))), count * len(parts)):
        shares[at] += min(unit, len(parts[at]) - shares[at], count - sum(shares))
    return list(zip(parts, shares, strict=True))


def take_from(machine: Machine, usable: IdSet, count: int) -> IdSet:
    """Pick as the static policy does, but replace any CPU that it takes outside `usable`."""
    cpus = IdSet(take_packed(layout_of(machine), usable.bits, count) or 0) & usable
    return cpus | IdSet.of(list(usable - cpus)[: count - len(cpus)])


def pick_resized(
    machine: Machine, pinned: Pins, earlier: PodAllocation, usable: IdSet
) -> tuple[IdSet, ...] | None:
    """Keep each container's CPUs and grow on its NUMA nodes first; return None without room."""
    counts = {one.name: pinned.cpus_of(one) for one in pinned.shape.containers}
    running = [c for c in earlier.containers if c.kind is not ContainerKind.INIT]
    picked = {
        c.name: c.cpus
        if counts[c.name] >= len(c.cpus)
        else take_from(machine, c.cpus, counts[c.name])
        for c in running
    }
    usable -= IdSet.union(picked.values())
    for name, kept in picked.items():
        for part in (usable & machine.cpus_of(machine.numa_of(kept)), usable):
            part -= picked[name]
            picked[name] |= take_from(
                machine, part, min(counts[name] - len(picked[name]), len(part))
            )
        if len(picked[name]) < counts[name]:
            return None
        usable -= picked[name]
    # Init containers run again only if the pod does, and then they borrow.
    everything = IdSet.union(picked.values())
    return tuple(
        picked.get(c.name, take_from(machine, everything, min(counts[c.name], len(everything))))
        for c in pinned.shape.containers
    )
