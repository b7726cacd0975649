"""Decides when to evict reclaimed pods, and in what order."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec import Struct

from numawise.colocation.cores import Loan, bound_numa, is_batch
from numawise.colocation.headroom import kubelet_threshold
from numawise.colocation.thresholds import Thresholds
from numawise.model.headroom import Headroom
from numawise.model.pod import Pod
from numawise.model.resources import (
    RECLAIMED,
    RECLAIMED_MEMORY,
    describe_amount,
    describe_bytes,
)
from numawise.model.state import NodeState, PodAllocation
from numawise.model.usage import UNMEASURED, Usage

MACHINE_MEMORY = "MachineMemoryPressure"
NUMA_MEMORY = "NumaMemoryPressure"
NO_CPU = "NoCPUForBatch"
OVERCOMMIT = "ReclaimedOvercommit"

MEMORY_SECONDS = 5.0
MEMORY_STALLED = 0.1


class Trigger(Struct, frozen=True):
    reason: str
    subject: str
    """The NUMA node, pod or resource that distinguishes triggers with one reason."""
    numbers: str
    wait: float
    """The seconds that the condition must last before an eviction."""
    shortfall: int
    relief: Mapping[str, int]
    """How much of the shortfall each reclaimed pod's eviction would cover."""


def triggers(
    state: NodeState, usage: Usage | None, offer: Headroom, loan: Loan, thresholds: Thresholds
) -> Iterator[Trigger]:
    """Yield the active triggers, the most urgent first. Missing usage data evicts nobody."""
    batch = list(filter(is_batch, state.pods))
    if usage:
        yield from _machine_memory(state, usage, batch, thresholds)
        yield from _numa_memory(usage, batch)
    if usage or not loan.shared:
        yield from _no_cpu(state, loan, batch, thresholds)
    if usage:
        yield from _overcommit(offer, batch, thresholds)


def active_since(
    before: Mapping[tuple[str, str], float], active: Iterable[Trigger], now: float
) -> dict[tuple[str, str], float]:
    """Return when each active trigger began. One that lapses for a moment starts again."""
    return {(t.reason, t.subject): before.get((t.reason, t.subject), now) for t in active}


def victims(
    due: Iterable[Trigger],
    pods: Mapping[str, Pod],
    leaving: Collection[str] = (),
    spared: Collection[str] = (),
) -> Iterator[tuple[Pod, Trigger]]:
    """Yield just enough pods: the lowest priority first, then the most relief, then the newest.

    Pods that are already leaving count as relief.
    """
    going = {*leaving, *(key for key, pod in pods.items() if pod.terminating)}
    for trigger in due:
        relief = trigger.relief
        shortfall = trigger.shortfall - sum(relief.get(key, 0) for key in going)
        keys = [k for k in relief if relief[k] and k in pods and k not in going and k not in spared]
        keys.sort(key=lambda key: (pods[key].created, key), reverse=True)
        keys.sort(key=lambda key: (pods[key].priority, -relief[key]))
        for key in keys:
            if shortfall > 0 and not pods[key].mirror:
                yield pods[key], trigger
                going.add(key)
                shortfall -= relief[key]


def _memory_of(usage: Usage, pod: PodAllocation, node: int | None = None) -> int:
    if (memory := usage.pods.get(pod.key, UNMEASURED).memory) is None:
        return pod.requests.amount(RECLAIMED_MEMORY)
    return sum(memory.values()) if node is None else memory.get(node, 0)


def _machine_memory(
    state: NodeState, usage: Usage, batch: list[PodAllocation], thresholds: Thresholds
) -> Iterator[Trigger]:
    """Trigger before the kubelet's own eviction, which takes services too."""
    nodes = [
        usage.numa[n.id] for n in state.setup.machine.numa_nodes if n.id in usage.numa and n.cpus
    ]
    available, stalled = sum(node.available for node in nodes), usage.memory_stalled or 0
    reserve = sum(node.total for node in nodes) * thresholds.memory_reserve // 100
    least = kubelet_threshold(state) + (reserve if stalled > MEMORY_STALLED else reserve // 2)
    if nodes and available < least:
        numbers = f"the machine has {describe_bytes(available)} available,"
        numbers += f" under {describe_bytes(least)}"
        numbers += f"; tasks wait for memory {stalled:.0%} of the time" * (stalled > MEMORY_STALLED)
        relief = {pod.key: _memory_of(usage, pod) for pod in batch}
        yield Trigger(MACHINE_MEMORY, "", numbers, 0, least - available, relief)


def _numa_memory(usage: Usage, batch: list[PodAllocation]) -> Iterator[Trigger]:
    """Go by available memory: page cache keeps free memory low even on a healthy node."""
    for node, memory in usage.numa.items():
        if memory.available < memory.high_watermark:
            urgent = memory.available < memory.min_watermark
            name = "min" if urgent else "high"
            mark = memory.min_watermark if urgent else memory.high_watermark
            numbers = f"NUMA node {node} has {describe_bytes(memory.available)} available,"
            numbers += f" under its {name} watermark of {describe_bytes(mark)}"
            relief = {pod.key: _memory_of(usage, pod, node) for pod in batch}
            shortfall = memory.high_watermark - memory.available
            wait = 0 if urgent else MEMORY_SECONDS
            yield Trigger(NUMA_MEMORY, str(node), numbers, wait, shortfall, relief)


def _no_cpu(
    state: NodeState, loan: Loan, batch: list[PodAllocation], thresholds: Thresholds
) -> Iterator[Trigger]:
    """Trigger for pods with no core, at once if all are exclusive: those will not return soon."""
    machine = state.setup.machine
    for pod in batch:
        numa = bound_numa(pod)
        near = machine.cpus_of(numa) if numa else machine.cpus
        where = f"NUMA {numa}" if numa else "the node"
        if not loan.cpus & near:
            shared = len(loan.shared & near)
            numbers = f"no core is left for batch work on {where}: of {len(near)} CPUs,"
            numbers += f" {len(near) - shared} are exclusive or reserved and services keep {shared}"
            wait = thresholds.evict_seconds if shared else 0
            yield Trigger(NO_CPU, pod.key, numbers, wait, 1, {pod.key: 1})


def _overcommit(
    offer: Headroom, batch: list[PodAllocation], thresholds: Thresholds
) -> Iterator[Trigger]:
    for resource in RECLAIMED:
        relief = {pod.key: pod.requests.amount(resource) for pod in batch}
        asked, offered = sum(relief.values()), offer.total.amount(resource)
        if (excess := asked - offered * thresholds.overcommit // 100) > 0:
            numbers = (
                f"pods request {describe_amount(resource, asked)} of {resource.partition('/')[2]},"
                f" over {thresholds.overcommit}% of the {describe_amount(resource, offered)}"
                " on offer"
            )
            yield Trigger(OVERCOMMIT, resource, numbers, thresholds.evict_seconds, excess, relief)
