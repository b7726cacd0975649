"""What is free and what is held on each NUMA node, and what a pod must find on a single one."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from msgspec.structs import replace

from numawise.admission.kubelet.setup import empty_node
from numawise.admission.pins import pins
from numawise.model.idset import EMPTY, ids_of
from numawise.model.kubelet import STRICT_POLICIES, CpuOption, CpuPolicy, Scope, TopologyPolicy
from numawise.model.machine import Device, Machine
from numawise.model.resources import CPU, NO_RESOURCES, Resources
from numawise.model.shape import PodShape
from numawise.model.state import ContainerAllocation, NodeSetup, NodeState, PodAllocation

ByNuma = dict[str, dict[int, int]]
"""Amounts by resource, and then by NUMA node id."""


def free_by_numa(state: NodeState) -> ByNuma:
    """Return the CPUs that can be made exclusive, the free devices and the free pinned memory.

    Every NUMA node is listed. A device on several NUMA nodes counts on each.
    """
    setup, cpus = state.setup, state.free_cpus.bits
    offered, counts = _devices(setup)
    free = {resource: by_numa.copy() for resource, by_numa in counts.items()}
    for device in state.taken_devices & offered:
        for numa in ids_of(device.numa.bits):
            free[device.resource][numa] -= 1
    free[CPU] = {n.id: (n.cpus.bits & cpus).bit_count() * 1000 for n in setup.machine.numa_nodes}
    for resource in {name: None for node in state.memory for name in node.allocatable}:
        free[resource] = {node.id: node.free.amount(resource) for node in state.memory}
    return free


@lru_cache(maxsize=8192)
def allocatable_by_numa(setup: NodeSetup) -> ByNuma:
    """Return `free_by_numa` of the empty node. Do not change the result, as it is shared."""
    return free_by_numa(empty_node(setup))


@lru_cache(maxsize=8192)
def _devices(setup: NodeSetup) -> tuple[frozenset[Device], ByNuma]:
    counts = {
        resource: {n: sum(n in one.numa for one in devices) for n in setup.machine.numa_ids}
        for resource, devices in setup.devices_by_resource.items()
    }
    return frozenset(setup.devices), counts


def held_by_numa(machine: Machine, pod: PodAllocation) -> Counter[tuple[int, str]]:
    """Count by NUMA node and resource. What spans several NUMA nodes counts on each."""
    held: Counter[tuple[int, str]] = Counter()
    for device in pod.devices:
        for numa in device.numa:
            held[numa, device.resource] += 1
    cpus = pod.cpus.bits
    for node in machine.numa_nodes:
        held[node.id, CPU] = (node.cpus.bits & cpus).bit_count() * 1000
    for block in (block for part in pod.parts for block in part.memory):
        for numa in block.numa:
            held[numa, block.resource] += block.size
    return held


def held_amounts(containers: Iterable[ContainerAllocation]) -> Resources:
    amounts: Counter[str] = Counter()
    for container in containers:
        for block in container.memory:
            amounts[block.resource] += block.size
        for device in container.devices:
            amounts[device.resource] += 1
        if container.cpus:
            amounts[CPU] += len(container.cpus) * 1000
    return Resources(amounts)


@lru_cache(maxsize=8192)
def local_resources(setup: NodeSetup) -> frozenset[str]:
    """Return the resources of which the kubelet has each unit on exactly one NUMA node.

    Memory is left out, because the memory manager can admit a pod for which it has no hint.
    """
    devices = setup.devices_by_resource
    local = {name for name in devices if {len(one.numa) for one in devices[name]} == {1}}
    return frozenset(local | {CPU} if setup.config.cpu_policy is CpuPolicy.STATIC else local)


@lru_cache(maxsize=8192)
def needed_on_one_numa(setup: NodeSetup, shape: PodShape) -> Resources:
    """Return CPUs and devices without which, on a single NUMA node, the pod is surely refused."""
    config, pinned = setup.config, pins(setup, shape)
    if setup.managed or config.topology_policy not in STRICT_POLICIES:
        return NO_RESOURCES
    asks = pinned.held
    if config.scope is Scope.CONTAINER:
        asks = max(pinned.containers, key=lambda one: (one.amount(CPU), len(one)))
    wanted = Resources(item for item in asks.items() if item[0] in local_resources(setup))
    if config.topology_policy is TopologyPolicy.SINGLE_NUMA_NODE:
        return wanted
    # The preferred width counts reserved CPUs as usable.
    sizes = allocatable_by_numa(replace(setup, reserved_cpus=EMPTY))
    narrow = all(max(sizes[name].values()) >= amount for name, amount in wanted.items())
    by_socket = CpuOption.ALIGN_BY_SOCKET in config.cpu_options
    return wanted if narrow and not by_socket else NO_RESOURCES
