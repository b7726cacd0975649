"""Windows has no cpuset.mems, so a container's CPUs and memory nodes become one CPU affinity.

A CPU's id is 64 times its processor group plus its bit, so ids have gaps after a short group.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from numawise.model.errors import InputError
from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import (
    AffinityRule,
    CpuOption,
    CpuPolicy,
    KubeletConfig,
    MemoryPolicy,
    TopologyPolicy,
)
from numawise.model.machine import Machine
from numawise.model.shape import ContainerKind
from numawise.model.state import ContainerAllocation, NodeState

_NO_START = "the kubelet would not start on Windows"
GROUP_SIZE = 64
GATE = "WindowsCPUAndMemoryAffinity"


def on_windows(config: KubeletConfig) -> tuple[KubeletConfig, list[str]]:
    """Return the Linux settings that decide as these do on Windows, and any warnings."""
    if config.memory_policy is MemoryPolicy.STATIC:
        raise InputError(f"memoryManagerPolicy: {_NO_START}: it has BestEffort, not Static")
    if config.prefer_closest_numa_nodes:
        raise InputError(f"prefer-closest-numa-nodes: {_NO_START}: it has no NUMA distances")
    if dict(config.feature_gates).get(GATE) is False:
        off = replace(
            config,
            cpu_policy=CpuPolicy.NONE,
            cpu_options=frozenset(),
            idle_options=frozenset(),
            memory_policy=MemoryPolicy.NONE,
            topology_policy=TopologyPolicy.NONE,
        )
        return off, [f"the feature gate {GATE} is off, so nothing is pinned"]
    if config.memory_policy is MemoryPolicy.BEST_EFFORT:  # keeps the same state as Static
        config = replace(config, memory_policy=MemoryPolicy.STATIC)
    assumed = f"assuming the feature gate {GATE}: without it, nothing is pinned"
    return config, [] if config.gate(GATE, "Alpha") else [assumed]


def affinity(
    machine: Machine, exclusive: IdSet, shared: IdSet, mems: IdSet, rule: AffinityRule
) -> IdSet:
    """Return the affinity, empty if unset. `shared` is the pool, empty if CPUs are not managed."""
    if missing := mems - machine.numa_ids:
        raise InputError(f"no NUMA node {missing}: the machine has {machine.numa_ids}")
    near = machine.cpus_of(mems)
    if rule is AffinityRule.EXCLUSIVE:
        return exclusive or near
    cpus = exclusive or shared
    return cpus if cpus and (len(cpus) > len(near) or cpus <= near) else cpus | near


def kubelet_affinity(state: NodeState, container: ContainerAllocation, rule: AffinityRule) -> IdSet:
    """Return the affinity of a container that the kubelet has just admitted into this state."""
    machine, config = state.setup.machine, state.setup.config
    strict = CpuOption.STRICT_RESERVATION in config.cpu_options
    pool = state.free_cpus if strict else machine.cpus - state.taken_cpus
    shared = pool if config.cpu_policy is CpuPolicy.STATIC else EMPTY
    return affinity(machine, container.cpus, shared, container.mems, rule)


def overlaps(state: NodeState, cpus: IdSet) -> Iterator[tuple[str, str, IdSet]]:
    """Yield pod key, name and common CPUs of running containers that own any of these CPUs."""
    for pod in state.pods:
        for other in pod.containers:
            if other.kind is not ContainerKind.INIT and (common := cpus & other.cpus):
                yield pod.key, other.name, common


def group_masks(cpus: IdSet) -> tuple[tuple[int, int], ...]:
    """Return each processor group and its mask, sorted by group."""
    groups = range(-(-cpus.bits.bit_length() // GROUP_SIZE))
    masks = ((group, cpus.bits >> group * GROUP_SIZE & 2**GROUP_SIZE - 1) for group in groups)
    return tuple((group, mask) for group, mask in masks if mask)
