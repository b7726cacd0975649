"""Settings that the kubelet refuses to start with, on a given machine."""

from typing import Literal

from numawise.model.errors import InputError
from numawise.model.kubelet import (
    DEFAULT_MAX_NUMA_NODES,
    MAX_NUMA_NODES_OPTION,
    CpuOption,
    CpuPolicy,
    KubeletConfig,
    TopologyPolicy,
)
from numawise.model.machine import Machine
from numawise.model.resources import MEMORY, NO_RESOURCES, format_quantity

_STAGES: dict[CpuOption, Literal["Alpha", "Beta"]] = {
    CpuOption.ALIGN_BY_SOCKET: "Alpha",
    CpuOption.DISTRIBUTE_ACROSS_CORES: "Alpha",
    CpuOption.DISTRIBUTE_ACROSS_NUMA: "Beta",
    CpuOption.STRICT_RESERVATION: "Beta",
    CpuOption.ALIGN_BY_UNCORE_CACHE: "Beta",
}
_INCOMPATIBLE = (
    (CpuOption.FULL_PCPUS_ONLY, CpuOption.DISTRIBUTE_ACROSS_CORES),
    (CpuOption.DISTRIBUTE_ACROSS_NUMA, CpuOption.DISTRIBUTE_ACROSS_CORES),
    (CpuOption.ALIGN_BY_UNCORE_CACHE, CpuOption.DISTRIBUTE_ACROSS_CORES),
    (CpuOption.ALIGN_BY_UNCORE_CACHE, CpuOption.DISTRIBUTE_ACROSS_NUMA),
)
_OPTIONS = "cpuManagerPolicyOptions"


def will_not_start(field: str, cause: str) -> InputError:
    return InputError(f"{field}: the kubelet would not start: {cause}")


def check_settings(machine: Machine, config: KubeletConfig) -> None:
    if missing := config.reserved_cpus - machine.cpus:
        raise will_not_start(
            "reservedSystemCPUs", f"the machine has no online CPU {missing} (it has {machine.cpus})"
        )
    if config.topology_policy is not TopologyPolicy.NONE:
        _check_topology_options(machine, config)
    _check_cpu_options(machine, config)


def _check_topology_options(machine: Machine, config: KubeletConfig) -> None:
    field, nodes = "topologyManagerPolicyOptions", len(machine.numa_nodes)
    if config.max_numa_nodes < DEFAULT_MAX_NUMA_NODES:
        raise will_not_start(
            field, f"max-allowable-numa-nodes must be at least {DEFAULT_MAX_NUMA_NODES}"
        )
    named = (
        config.max_numa_nodes > DEFAULT_MAX_NUMA_NODES
        or MAX_NUMA_NODES_OPTION in config.idle_options
    )
    if named and not config.gate(gate := "TopologyManagerPolicyBetaOptions", "Beta"):
        raise will_not_start(field, f"{MAX_NUMA_NODES_OPTION} needs the feature gate {gate}")
    if nodes > config.max_numa_nodes:
        raise will_not_start(
            field,
            f"the machine has {nodes} NUMA nodes, and more than {config.max_numa_nodes} need "
            f'max-allowable-numa-nodes: "{nodes}"',
        )
    if config.prefer_closest_numa_nodes and not all(node.distances for node in machine.numa_nodes):
        raise will_not_start(field, "prefer-closest-numa-nodes needs the machine's NUMA distances")


def _check_cpu_options(machine: Machine, config: KubeletConfig) -> None:
    options = config.cpu_options
    named = options | (config.idle_options - {MAX_NUMA_NODES_OPTION})
    if config.cpu_policy is CpuPolicy.NONE and named:
        raise will_not_start(_OPTIONS, "cpuManagerPolicy none takes no options")
    for option, stage in _STAGES.items():
        if option in named and not config.gate(gate := f"CPUManagerPolicy{stage}Options", stage):
            raise will_not_start(_OPTIONS, f"{option} needs the feature gate {gate}")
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
