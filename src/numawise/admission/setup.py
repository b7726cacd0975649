"""What the kubelet works out as it starts: reserved CPUs, allocatable and its memory books."""

import struct
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from numawise.admission.budget import Budget, NoAnswer
from numawise.admission.cpus import take_cpus
from numawise.admission.features import in_effect
from numawise.admission.startup import (
    check_manageable,
    check_reserved_memory,
    check_settings,
    will_not_start,
)
from numawise.model.errors import InputError
from numawise.model.idset import IdSet
from numawise.model.kubelet import CpuPolicy, KubeletConfig, MemoryPolicy
from numawise.model.machine import Device, Machine
from numawise.model.resources import CPU, MEMORY, NO_RESOURCES, PODS, Resources, describe_amount
from numawise.model.state import NodeSetup, NodeState, NumaMemory


def node_setup(
    machine: Machine,
    config: KubeletConfig,
    devices: Iterable[Device] = (),
    *,
    allocatable: Resources | None = None,
    managed: bool = False,
) -> NodeSetup:
    """Raises InputError if the kubelet would not start. `allocatable` replaces the computed one."""
    devices = tuple(devices)
    if managed:
        check_manageable(config)
    check_settings(machine, config)
    config = in_effect(config)
    for device in devices:
        if missing := device.numa - machine.numa_ids:
            raise InputError(
                f"device {device.id} of {device.resource} is on NUMA node {missing}, "
                f"but the machine has {machine.numa_ids}"
            )
    reservation = _reservation(machine, config)
    if config.memory_policy is MemoryPolicy.STATIC:
        check_reserved_memory(machine, config, reservation.amount(MEMORY))
    computed = _allocatable(machine, config, reservation, devices)
    millicores, reserved_cpus = reservation.amount(CPU), config.reserved_cpus
    if not reserved_cpus and (config.cpu_policy is CpuPolicy.STATIC or (managed and millicores)):
        reserved_cpus = _pick_reserved_cpus(machine, config, millicores)
    return NodeSetup(machine, config, allocatable or computed, reserved_cpus, devices, (), managed)


@lru_cache(maxsize=1024)
def empty_node(setup: NodeSetup) -> NodeState:
    """The node with no pod on it."""
    if setup.config.memory_policy is MemoryPolicy.NONE and not setup.managed:
        return NodeState(setup)
    reserved, books = dict(setup.config.reserved_memory), []
    for node in setup.machine.numa_nodes:
        total = node.hugepages | {MEMORY: node.memory - sum(node.hugepages.values())}
        kept = reserved.get(node.id, NO_RESOURCES)
        # The kubelet's subtraction is unsigned: reserving more than a node has makes it endless.
        left = Resources((name, (size - kept.amount(name)) % 2**64) for name, size in total.items())
        books.append(NumaMemory(node.id, left, left, IdSet(1 << node.id)))
    return NodeState(setup, tuple(books))


def _float32(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])


def _reservation(machine: Machine, config: KubeletConfig) -> Resources:
    threshold = config.memory_eviction
    # The kubelet keeps a percentage in 32 bits, which shows in allocatable.
    share = _float32(_float32(threshold.percent) / 100)
    eviction = Resources({MEMORY: threshold.amount or int(machine.memory * share)})
    total = config.kube_reserved + config.system_reserved + eviction
    return total | {CPU: len(config.reserved_cpus) * 1000} if config.reserved_cpus else total


def _allocatable(
    machine: Machine, config: KubeletConfig, reservation: Resources, devices: tuple[Device, ...]
) -> Resources:
    amounts = {CPU: len(machine.cpus) * 1000, MEMORY: machine.memory}
    for name, capacity in amounts.items():
        if reservation.amount(name) > capacity:
            raise will_not_start(
                "kubeReserved, systemReserved and evictionHard",
                f"they reserve {describe_amount(name, reservation[name])} of {name}, "
                f"but the machine has {describe_amount(name, capacity)}",
            )
        amounts[name] -= reservation.amount(name)
    amounts[MEMORY] = max(0, amounts[MEMORY] - sum(machine.hugepages.values()))
    by_cores = config.pods_per_core * len(machine.cpus)
    amounts[PODS] = min(config.max_pods, by_cores) if by_cores else config.max_pods
    return Resources(amounts) | machine.hugepages | Counter(d.resource for d in devices)


def _pick_reserved_cpus(machine: Machine, config: KubeletConfig, millicores: int) -> IdSet:
    if not millicores:
        raise will_not_start(
            "cpuManagerPolicy",
            "static needs reserved CPUs: set reservedSystemCPUs, or cpu in kubeReserved",
        )
    count = -(-millicores // 1000)
    try:
        cpus = take_cpus(machine, config, machine.cpus, count, Budget())
    except NoAnswer as error:
        raise InputError(f"kubeReserved: cannot tell which CPUs are reserved: {error}") from None
    if cpus is None or len(cpus) != count:
        raise will_not_start("kubeReserved", f"it fails to pick {count} CPUs to reserve")
    return cpus
