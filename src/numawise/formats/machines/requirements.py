"""Checks that a machine's description is complete enough for the given settings and pods."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from numawise.formats.machines.machine import Description
from numawise.model.errors import InputError, located
from numawise.model.kubelet import PREFER_CLOSEST_OPTION, CpuOption, KubeletConfig, MemoryPolicy
from numawise.model.machine import Machine
from numawise.model.pod import Pod
from numawise.model.resources import is_hugepages

_ENOUGH_MEMORY = 1 << 50
_RESTS_ON = {
    CpuOption.FULL_PCPUS_ONLY: "cores",
    CpuOption.DISTRIBUTE_ACROSS_CORES: "cores",
    CpuOption.ALIGN_BY_SOCKET: "sockets",
    CpuOption.ALIGN_BY_UNCORE_CACHE: "l3Cpus",
}


def machine_for(
    found: Description, config: KubeletConfig, *, managed: bool = False, has_state: bool = False
) -> Machine:
    """Return the machine, or refuse if under these settings the answer rests on an assumption."""
    machine, policy = found.machine, f"memoryManagerPolicy {config.memory_policy}"
    with located(found.name):
        for option, key in _RESTS_ON.items():
            found.require([key] if option in config.cpu_options else [], option)
        found.require(["memory", "cores"] if managed else [], "--manage")
        if config.memory_policy is not MemoryPolicy.NONE:
            # Checkpoints hold each pool to the byte, and only a source with hugepages is as exact.
            kept = (name for _, limits in config.reserved_memory for name in limits)
            is_exact = has_state or any(map(is_hugepages, kept))
            found.require(["memory", "hugepages"] if is_exact else ["memory"], policy)
        is_flat = not all(node.distances for node in machine.numa_nodes)
        if found.assumed and config.prefer_closest_numa_nodes and is_flat:
            raise InputError(f"{PREFER_CLOSEST_OPTION} needs the NUMA distances: add numactl -H")
    return replace(machine, memory=_ENOUGH_MEMORY) if "memory" in found.assumed else machine


def check_pods(found: Description, pods: Iterable[Pod]) -> None:
    for pod in pods if "hugepages" in found.assumed else ():
        if any(is_hugepages(name) and size for name, size in pod.shape.requests.items()):
            with located(found.name):
                found.require(["hugepages"], f"the answer for {pod.full_name}")


def assumptions(found: Description) -> Iterator[str]:
    for key, text in found.assumed.items():
        if key != "hugepages" or "memory" not in found.assumed:
            yield f"assumed: {text}"
