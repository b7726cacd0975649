"""Settings that the kubelet refuses to start with, on a given machine."""

from numawise.admission.versions import (
    CPU_OPTIONS_GATE,
    GATES,
    OPTIONS,
    TOPOLOGY_OPTIONS_GATE,
    behaviour_of,
    is_modelled,
    is_on,
)
from numawise.model.errors import InputError
from numawise.model.kubelet import (
    DEFAULT_MAX_NUMA_NODES,
    MAX_NUMA_NODES_OPTION,
    PREFER_CLOSEST_OPTION,
    CpuOption,
    CpuPolicy,
    KubeletConfig,
    MemoryPolicy,
    TopologyPolicy,
)
from numawise.model.machine import Machine
from numawise.model.resources import MEMORY, NO_RESOURCES, format_quantity

_INCOMPATIBLE = (
    (CpuOption.FULL_PCPUS_ONLY, CpuOption.DISTRIBUTE_ACROSS_CORES),
    (CpuOption.DISTRIBUTE_ACROSS_NUMA, CpuOption.DISTRIBUTE_ACROSS_CORES),
    (CpuOption.ALIGN_BY_UNCORE_CACHE, CpuOption.DISTRIBUTE_ACROSS_CORES),
    (CpuOption.ALIGN_BY_UNCORE_CACHE, CpuOption.DISTRIBUTE_ACROSS_NUMA),
)
_OPTIONS = "cpuManagerPolicyOptions"
_TOPOLOGY_OPTIONS = "topologyManagerPolicyOptions"


def will_not_start(field: str, cause: str) -> InputError:
    return InputError(f"{field}: the kubelet would not start: {cause}")


def check_manageable(config: KubeletConfig) -> None:
    """Two writers would overwrite each other's cpusets."""
    for field, policy, off in (
        ("cpuManagerPolicy", config.cpu_policy, CpuPolicy.NONE),
        ("memoryManagerPolicy", config.memory_policy, MemoryPolicy.NONE),
    ):
        if policy is not off:
            raise InputError(
                f"{field} is {policy}, so the kubelet owns the cpusets and numawise will not"
                f" manage them: set it to {off}"
            )


def check_settings(machine: Machine, config: KubeletConfig) -> None:
    if missing := config.reserved_cpus - machine.cpus:
        raise will_not_start(
            "reservedSystemCPUs", f"the machine has no online CPU {missing} (it has {machine.cpus})"
        )
    if config.memory_policy is MemoryPolicy.BEST_EFFORT:
        raise will_not_start("memoryManagerPolicy", "BestEffort is only on Windows: use Static")
    if is_modelled(config.version):  # another version has other gates and options
        _check_gates(config)
        _check_stages(config)
    if config.topology_policy is not TopologyPolicy.NONE:
        _check_topology_options(machine, config)
    _check_cpu_options(machine, config)


def _named_cpu_options(config: KubeletConfig) -> set[str]:
    return {name for name in CpuOption if name in config.cpu_options | config.idle_options}


def _named_topology_options(config: KubeletConfig) -> set[str]:
    used = {
        PREFER_CLOSEST_OPTION: config.prefer_closest_numa_nodes,
        MAX_NUMA_NODES_OPTION: config.max_numa_nodes > DEFAULT_MAX_NUMA_NODES,
    }
    return {name for name, on in used.items() if on or name in config.idle_options}


def _check_gates(config: KubeletConfig) -> None:
    version = behaviour_of(config.version)
    for gate, on in sorted(config.feature_gates):
        if gate not in GATES:
            continue
        stage = version.stage(GATES[gate])
        if stage is None:
            raise will_not_start("featureGates", f"{gate} needs kubelet 1.{min(GATES[gate])}")
        if stage == "locked" and not on:
            raise will_not_start("featureGates", f"{gate} cannot be off in kubelet {version}")
    for field, named, gate in (
        (_OPTIONS, _named_cpu_options(config), CPU_OPTIONS_GATE),
        (_TOPOLOGY_OPTIONS, _named_topology_options(config), TOPOLOGY_OPTIONS_GATE),
    ):
        if named and not is_on(config, gate):
            raise will_not_start(field, f"options need the feature gate {gate}")


def _check_stages(config: KubeletConfig) -> None:
    version = behaviour_of(config.version)
    managers = [(_OPTIONS, "CPU", _named_cpu_options(config))]
    if config.topology_policy is not TopologyPolicy.NONE:
        managers.append((_TOPOLOGY_OPTIONS, "Topology", _named_topology_options(config)))
    for field, manager, named in managers:
        for option in sorted(named):
            stage = version.stage(OPTIONS[option])
            if stage is None:
                since = min(OPTIONS[option])
                raise will_not_start(field, f"{option} needs kubelet 1.{since}, not {version}")
            gate = f"{manager}ManagerPolicy{stage}Options"
            if (stage == "Alpha" or stage == "Beta") and not config.gate(gate, stage):
                cause = f"{option} needs the feature gate {gate} in kubelet {version}"
                raise will_not_start(field, cause)


def _check_topology_options(machine: Machine, config: KubeletConfig) -> None:
    field, nodes = _TOPOLOGY_OPTIONS, len(machine.numa_nodes)
    if config.max_numa_nodes < DEFAULT_MAX_NUMA_NODES:
        raise will_not_start(
            field, f"max-allowable-numa-nodes must be at least {DEFAULT_MAX_NUMA_NODES}"
        )
    if nodes > config.max_numa_nodes:
        history = OPTIONS[MAX_NUMA_NODES_OPTION]
        newer = (
            "" if behaviour_of(config.version).stage(history) else f"kubelet 1.{min(history)} and "
        )
        raise will_not_start(
            field,
            f"the machine has {nodes} NUMA nodes, and more than {config.max_numa_nodes} need "
            f'{newer}max-allowable-numa-nodes: "{nodes}"',
        )
    if config.prefer_closest_numa_nodes and not all(node.distances for node in machine.numa_nodes):
        raise will_not_start(field, "prefer-closest-numa-nodes needs the machine's NUMA distances")


def _check_cpu_options(machine: Machine, config: KubeletConfig) -> None:
    options = config.cpu_options
    if config.cpu_policy is CpuPolicy.NONE and _named_cpu_options(config):
        raise will_not_start(_OPTIONS, "cpuManagerPolicy none takes no options")
    for one, other in _INCOMPATIBLE:
        if one in options and other in options:
            raise will_not_start(_OPTIONS, f"{one} cannot be combined with {other}")
    if CpuOption.ALIGN_BY_SOCKET in options:
        if config.topology_policy is TopologyPolicy.SINGLE_NUMA_NODE:
            raise will_not_start(_OPTIONS, "align-by-socket cannot be used with single-numa-node")
        if len(machine.sockets) > len(machine.numa_of(machine.cpus)):
            raise will_not_start(_OPTIONS, "align-by-socket needs a NUMA node for each socket")


def check_reserved_memory(machine: Machine, config: KubeletConfig, reserved: int) -> None:
    """`reserved` is the memory of kubeReserved, systemReserved and evictionHard together."""
    field = "reservedMemory"
    for node, _ in config.reserved_memory:
        if node not in machine.numa_ids:
            raise will_not_start(field, f"no NUMA node {node} (the machine has {machine.numa_ids})")
    listed = sum((limits for _, limits in config.reserved_memory), NO_RESOURCES)
    for name in sorted({MEMORY, *listed}):
        expected = reserved if name == MEMORY else 0
        if listed.amount(name) != expected:
            raise will_not_start(
                field,
                f"its {name} adds up to {format_quantity(name, listed.amount(name))}, but must "
                "equal kubeReserved + systemReserved + evictionHard, which is "
                + format_quantity(name, expected),
            )
    if not reserved:
        raise will_not_start(field, "memoryManagerPolicy Static needs some memory reserved")
