"""What the kubelet works out as it starts: reserved CPUs, allocatable and its memory state."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache

from numawise.admission.budget import Budget, NoAnswer
from numawise.admission.kubelet.features import in_effect
from numawise.admission.kubelet.startup import (
    StartupError,
    check_manageable,
    reserved_memory_errors,
    setting_errors,
)
from numawise.admission.kubelet.versions import approximation
from numawise.admission.providers.cpus import take_cpus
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
    is_running: bool = False,
) -> NodeSetup:
    """Build a setup; InputError if the kubelet would not start. `allocatable` overrides its own.

    A kubelet that `is_running` is the better judge of its gates, and of all that is not modelled.
    """
    devices = tuple(devices)
    if managed:
        check_manageable(config)
    is_trusted = is_running and approximation(config)
    if not is_trusted and (failure := next(startup_errors(machine, config, is_running), None)):
        raise failure.error()
    config = in_effect(config)
    for device in devices:
        if missing := device.numa - machine.numa_ids:
            raise InputError(
                f"device {device.id} of {device.resource} is on NUMA node {missing}, "
                f"but the machine has {machine.numa_ids}"
            )
    computed = _allocatable(machine, config, devices)
    pins = config.cpu_policy is CpuPolicy.STATIC or managed
    reserved = reserved_cpus(machine, config) if pins else config.reserved_cpus
    return NodeSetup(machine, config, allocatable or computed, reserved, devices, (), managed)


def startup_errors(
    machine: Machine, config: KubeletConfig, is_running: bool = False
) -> Iterator[StartupError]:
    """Yield all that keeps a kubelet without checkpoints from starting."""
    yield from setting_errors(machine, config, is_running)
    config = in_effect(config)
    reservation = _reservation(machine, config)
    if config.memory_policy is MemoryPolicy.STATIC:
        yield from reserved_memory_errors(machine, config, reservation.amount(MEMORY))
    for name, capacity in _capacity(machine).items():
        if reservation.amount(name) > capacity:
            asked, has = (describe_amount(name, n) for n in (reservation[name], capacity))
            yield StartupError(
                "ReservationTooLarge",
                "kubeReserved, systemReserved and evictionHard",
                f"they reserve {asked} of {name}, but the machine has {has}",
                f"at most {has} of {name} reserved",
                f"reserve less {name}",
            )
    if config.cpu_policy is CpuPolicy.STATIC and not reservation.amount(CPU):
        yield StartupError(
            "NothingReserved",
            "cpuManagerPolicy",
            "static needs reserved CPUs: set reservedSystemCPUs, or cpu in kubeReserved",
            "at least one reserved CPU",
            "set reservedSystemCPUs",
        )


def reserved_cpus(machine: Machine, config: KubeletConfig) -> IdSet:
    """Return the listed reserved CPUs, or else those that the static policy picks by count."""
    count = -(-_reservation(machine, config).amount(CPU) // 1000)
    if config.reserved_cpus or not count:
        return config.reserved_cpus
    try:
        cpus = take_cpus(machine, config, machine.cpus, count, Budget())
    except NoAnswer as error:
        raise InputError(f"kubeReserved: cannot tell which CPUs are reserved: {error}") from None
    if cpus is None or len(cpus) != count:
        raise InputError(
            f"kubeReserved: the kubelet would not start: it fails to pick {count} CPUs to reserve"
        )
    return cpus


@lru_cache(maxsize=1024)
def empty_node(setup: NodeSetup) -> NodeState:
    """Return the node's state with no pod on it."""
    if setup.config.memory_policy is MemoryPolicy.NONE and not setup.managed:
        return NodeState(setup)
    reserved, memory_state = dict(setup.config.reserved_memory), []
    for node in setup.machine.numa_nodes:
        total = node.hugepages | {MEMORY: node.memory - sum(node.hugepages.values())}
        kept = reserved.get(node.id, NO_RESOURCES)
        # The kubelet's subtraction is unsigned: reserving more than a node has makes it endless.
        left = Resources((name, (size - kept.amount(name)) % 2**64) for name, size in total.items())
        memory_state.append(NumaMemory(node.id, left, left, IdSet(1 << node.id)))
    return NodeState(setup, tuple(memory_state))


def _reservation(machine: Machine, config: KubeletConfig) -> Resources:
    eviction = Resources({MEMORY: config.memory_eviction.bytes_of(machine.memory)})
    total = config.kube_reserved + config.system_reserved + eviction
    return total | {CPU: len(config.reserved_cpus) * 1000} if config.reserved_cpus else total


def _capacity(machine: Machine) -> dict[str, int]:
    return {CPU: len(machine.cpus) * 1000, MEMORY: machine.memory}


def _allocatable(machine: Machine, config: KubeletConfig, devices: tuple[Device, ...]) -> Resources:
    reservation = _reservation(machine, config)
    amounts = {name: size - reservation.amount(name) for name, size in _capacity(machine).items()}
    amounts[MEMORY] = max(0, amounts[MEMORY] - sum(machine.hugepages.values()))
    by_cores = config.pods_per_core * len(machine.cpus)
    amounts[PODS] = min(config.max_pods, by_cores) if by_cores else config.max_pods
    return Resources(amounts) | machine.hugepages | Counter(d.resource for d in devices)
