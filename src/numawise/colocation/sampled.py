"""Turns a monitoring system's samples into the usage that a node's agent would have measured."""

from collections.abc import Mapping

from msgspec import Struct

from numawise.admission.managed.pools import owned_numa
from numawise.colocation.cores import bound_numa, is_batch
from numawise.colocation.once_managed import ManagedNode
from numawise.model.idset import EMPTY, IdSet
from numawise.model.pod import Pod
from numawise.model.resources import CPU, MEMORY
from numawise.model.shape import ContainerKind
from numawise.model.usage import UNMEASURED, Moment, NumaUsage, PodUsage, Reading, Sample, Usage

_NO_READING = Reading("", None, None)


class Sampled(Struct, frozen=True):
    """One node at one moment."""

    usage: Usage
    used: Mapping[str, int] | None
    """The whole node's CPU and memory, or None if nothing on it was measured."""
    batch: Mapping[str, int]
    """The part of that which reclaimed pods used."""
    idle: Mapping[str, int]
    """The unused millicores of exclusive CPUs, by the key of each measured pod that has some."""
    unmeasured: frozenset[str]
    """The names of the pods that count at their requests, in whole or in part."""
    has_total: bool


def is_of(sample: Sample, pod: Pod) -> bool:
    """Tell whether the sample can be this pod's, and not that of an earlier one of its name."""
    return not sample.at or sample.at >= pod.created


class Sampler:
    """Holds what is the same for a node at every moment."""

    def __init__(self, name: str, node: ManagedNode) -> None:
        self._name, self._node, state = name, node, node.state
        self._held = {pod.key: pod for pod in state.pods}
        self._batch = {pod.key for pod in state.pods if is_batch(pod)}
        self._exclusive = {pod.key: len(cpus) * 1000 for pod in state.pods if (cpus := pod.cpus)}
        self._numa_nodes, owned = state.setup.machine.numa_nodes, owned_numa(state)
        self._pages = {one.id: sum(one.hugepages.values()) for one in self._numa_nodes}
        self._open = IdSet.of(n.id for n in self._numa_nodes if n.cpus) - owned
        self._anywhere = self._shares(EMPTY)
        self._bound = {p.key: self._shares(numa) for p in state.pods if (numa := bound_numa(p))}
        config = state.setup.config
        self._reserved_memory = (config.kube_reserved + config.system_reserved).amount(MEMORY)

    def _shares(self, numa: IdSet) -> tuple[tuple[int, int, int], ...]:
        """Return each NUMA node with its share of memory that may be on any of these."""
        sizes = {
            one.id: max(one.memory - self._pages[one.id], 1)
            for one in self._numa_nodes
            if one.id in (numa or self._open)
        }
        return tuple((node, size, sum(sizes.values())) for node, size in sizes.items())

    def at(self, moment: Moment) -> Sampled:
        pods, idle, unmeasured = {}, {}, set()
        taken = dict(self._pages)
        measured, guessed, batch = ({CPU: 0, MEMORY: 0} for _ in range(3))
        for pod in self._node.pods:
            key, sample = pod.key, moment.pods.get(name := pod.full_name)
            readings = sample.containers if sample and is_of(sample, pod) else ()
            millicpu, memory, lacking = _summed(pod, readings)
            measured[CPU] += millicpu or 0
            measured[MEMORY] += memory or 0
            if key in self._batch:
                batch[CPU] += millicpu or 0
                batch[MEMORY] += memory or 0
            elif lacking is not None:
                unmeasured.add(name)
                guessed[CPU] += lacking[0]
                guessed[MEMORY] += lacking[1]
                # The agent's arithmetic supplies the request only of a whole pod that it placed.
                if millicpu is not None or key not in self._held:
                    millicpu = (millicpu or 0) + lacking[0]
                if memory is not None or key not in self._held:
                    memory = (memory or 0) + lacking[1]
            spread = None
            if memory is not None:
                shares = self._bound.get(key, self._anywhere)
                spread = {node: memory * size // total for node, size, total in shares}
                for node, size in spread.items():
                    taken[node] += size
            pods[key] = PodUsage(millicpu, None, spread) if readings or spread else UNMEASURED
            if key in self._exclusive and millicpu is not None:
                idle[key] = self._idle(key, millicpu, readings)
        whole = moment.nodes.get(self._name, _NO_READING)
        system, outside = 0, self._reserved_memory
        if whole.nanocores is not None:
            system, guessed[CPU] = max(_millicores(whole.nanocores) - measured[CPU], 0), 0
        if whole.memory is not None:
            outside, guessed[MEMORY] = max(whole.memory - measured[MEMORY], 0), 0
        for node, size, total in self._anywhere:
            taken[node] += outside * size // total
        numa = {n.id: NumaUsage(n.memory, max(n.memory - taken[n.id], 0)) for n in self._numa_nodes}
        used = {
            CPU: measured[CPU] + guessed[CPU] + system,
            MEMORY: measured[MEMORY] + guessed[MEMORY] + outside + sum(self._pages.values()),
        }
        is_seen = whole is not _NO_READING or any(measured.values())
        is_seen |= bool(moment.pods) and not self._node.pods
        has_total = whole.nanocores is not None and whole.memory is not None
        usage = Usage(pods, system, numa)
        return Sampled(
            usage, used if is_seen else None, batch, idle, frozenset(unmeasured), has_total
        )

    def _idle(self, key: str, millicpu: int, readings: tuple[Reading, ...]) -> int:
        sharing = {one.name for one in self._held[key].containers if not one.cpus}
        elsewhere = _millicores(sum(r.nanocores or 0 for r in readings if r.name in sharing))
        return max(self._exclusive[key] - max(millicpu - elsewhere, 0), 0)


def _millicores(nanocores: int) -> int:
    return (nanocores + 500_000) // 1_000_000


def _summed(
    pod: Pod, readings: tuple[Reading, ...]
) -> tuple[int | None, int | None, tuple[int, int] | None]:
    """Return the pod's millicores and bytes, and the requests of what has no reading, if any."""
    nanocores = memory = None
    is_whole = len(readings) >= len(pod.shape.containers) > 0
    for one in readings:
        if one.nanocores is not None:
            nanocores = (nanocores or 0) + one.nanocores
        if one.memory is not None:
            memory = (memory or 0) + one.memory
        is_whole &= one.nanocores is not None and one.memory is not None
    millicpu = None if nanocores is None else _millicores(nanocores)
    if is_whole:
        return millicpu, memory, None
    known = {one.name: one for one in readings}
    running = [one for one in pod.shape.containers if one.kind is not ContainerKind.INIT]
    no_cpu = [c for c in running if known.get(c.name, _NO_READING).nanocores is None]
    no_memory = [c for c in running if known.get(c.name, _NO_READING).memory is None]
    if readings and not (no_cpu or no_memory):
        return millicpu, memory, None
    asked = pod.shape.requests
    lacking = (
        asked.amount(CPU) if millicpu is None else sum(c.requests.amount(CPU) for c in no_cpu),
        asked.amount(MEMORY)
        if memory is None
        else sum(c.requests.amount(MEMORY) for c in no_memory),
    )
    return millicpu, memory, lacking
