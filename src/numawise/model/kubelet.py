"""The kubelet settings that take part in admission. Defaults are the kubelet's own."""

import struct
from enum import StrEnum
from typing import Literal

from msgspec import Struct

from numawise.model.idset import EMPTY, IdSet
from numawise.model.resources import NO_RESOURCES, Resources

DEFAULT_MAX_NUMA_NODES = 8
MAX_NUMA_NODES_OPTION = "max-allowable-numa-nodes"
PREFER_CLOSEST_OPTION = "prefer-closest-numa-nodes"


class TopologyPolicy(StrEnum):
    NONE = "none"
    BEST_EFFORT = "best-effort"
    RESTRICTED = "restricted"
    SINGLE_NUMA_NODE = "single-numa-node"


STRICT_POLICIES = (TopologyPolicy.RESTRICTED, TopologyPolicy.SINGLE_NUMA_NODE)
"""Those under which the kubelet refuses a pod that it cannot align."""


class Scope(StrEnum):
    CONTAINER = "container"
    POD = "pod"


class CpuPolicy(StrEnum):
    NONE = "none"
    STATIC = "static"


class CpuOption(StrEnum):
    FULL_PCPUS_ONLY = "full-pcpus-only"
    DISTRIBUTE_ACROSS_NUMA = "distribute-cpus-across-numa"
    DISTRIBUTE_ACROSS_CORES = "distribute-cpus-across-cores"
    ALIGN_BY_SOCKET = "align-by-socket"
    STRICT_RESERVATION = "strict-cpu-reservation"
    ALIGN_BY_UNCORE_CACHE = "prefer-align-cpus-by-uncorecache"


class MemoryPolicy(StrEnum):
    NONE = "None"
    STATIC = "Static"
    BEST_EFFORT = "BestEffort"  # Windows only


class OperatingSystem(StrEnum):
    LINUX = "linux"
    WINDOWS = "windows"


class AffinityRule(StrEnum):
    """How Windows combines a container's CPUs with those of its memory's NUMA nodes."""

    EXCLUSIVE = "exclusive"
    UNION = "union"


class Threshold(Struct, frozen=True):
    """An eviction threshold: bytes, or a percentage of capacity."""

    amount: int = 0
    percent: float = 0.0

    def bytes_of(self, capacity: int) -> int:
        """The kubelet keeps a percentage in 32 bits, which shows in allocatable."""
        return self.amount or int(capacity * _float32(_float32(self.percent) / 100))


def _float32(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])


class KubeletConfig(Struct, frozen=True, kw_only=True, cache_hash=True):
    topology_policy: TopologyPolicy = TopologyPolicy.NONE
    scope: Scope = Scope.CONTAINER
    prefer_closest_numa_nodes: bool = False
    max_numa_nodes: int = DEFAULT_MAX_NUMA_NODES
    cpu_policy: CpuPolicy = CpuPolicy.NONE
    cpu_options: frozenset[CpuOption] = frozenset()
    """The CPU policy options that are switched on."""
    idle_options: frozenset[str] = frozenset()
    """Policy options that are named but off or at their default. The kubelet still checks them."""
    unknown_options: frozenset[str] = frozenset()
    """Policy options that no modelled kubelet has. A later one may decide differently by them."""
    memory_policy: MemoryPolicy = MemoryPolicy.NONE
    reserved_cpus: IdSet = EMPTY
    """`reservedSystemCPUs`, which overrides the CPU in `kube_reserved` and `system_reserved`."""
    kube_reserved: Resources = NO_RESOURCES
    system_reserved: Resources = NO_RESOURCES
    reserved_memory: tuple[tuple[int, Resources], ...] = ()
    """`reservedMemory`, by NUMA node id."""
    memory_eviction: Threshold = Threshold(100 << 20)
    """`memory.available` of `evictionHard`."""
    eviction_is_merged: bool = False
    """Whether that threshold is there only through `mergeDefaultEvictionSettings`."""
    max_pods: int = 110
    pods_per_core: int = 0
    feature_gates: frozenset[tuple[str, bool]] = frozenset()
    """The feature gates that the configuration names."""
    version: str = ""
    """The kubelet's own version string, such as `v1.31.4-eks-abc`; empty means 1.34."""

    def gate(self, name: str, stage: Literal["Alpha", "Beta"]) -> bool:
        """Tell whether a feature gate of that stage is on; beta gates are by default."""
        gates = dict(self.feature_gates)
        return gates.get(name, gates.get(f"All{stage}", stage == "Beta"))
