"""The hardware of one machine. Only online CPUs appear, under their kernel ids."""

from functools import cached_property
from typing import Literal

from msgspec import Struct

from numawise.model.idset import EMPTY, IdSet
from numawise.model.resources import NO_RESOURCES, Resources

MAX_CPUS = 8192  # as Linux
MAX_NUMA_NODES = 1024


class NumaNode(Struct, frozen=True):
    id: int
    cpus: IdSet
    memory: int = 0
    """Bytes of memory, hugepages included."""
    hugepages: Resources = NO_RESOURCES
    """Bytes of hugepages by resource name, such as `hugepages-2Mi`."""
    distances: tuple[int, ...] = ()
    """The distance to each of the machine's NUMA nodes, in their order; empty if unknown."""


class CpuGroup(Struct, frozen=True):
    """A socket or an L3 cache. The kubelet breaks ties by these ids."""

    id: int
    cpus: IdSet


class PciDevice(Struct, frozen=True):
    """A GPU or NIC that discovery found, whether or not a device plugin offers it."""

    kind: Literal["gpu", "nic"]
    address: str
    numa: IdSet = EMPTY
    """The device's NUMA nodes; empty if the firmware does not say."""
    name: str = ""
    interfaces: tuple[str, ...] = ()
    """A NIC's names in the kernel, such as `eth0` and `mlx5_0`."""


class Machine(Struct, frozen=True, dict=True, cache_hash=True):
    """A machine's topology. Cores are sorted by their lowest CPU, and all else by id."""

    numa_nodes: tuple[NumaNode, ...]
    sockets: tuple[CpuGroup, ...]
    cores: tuple[IdSet, ...]
    memory: int
    """The kernel's total in bytes, which can differ from the sum over NUMA nodes."""
    l3_caches: tuple[CpuGroup, ...] = ()
    pci_devices: tuple[PciDevice, ...] = ()

    @cached_property
    def cpus(self) -> IdSet:
        return IdSet.union(node.cpus for node in self.numa_nodes)

    @cached_property
    def numa_ids(self) -> IdSet:
        return IdSet.of(node.id for node in self.numa_nodes)

    @cached_property
    def numa_with_memory(self) -> IdSet:
        return IdSet.of(node.id for node in self.numa_nodes if node.memory)

    @cached_property
    def hugepages(self) -> Resources:
        return sum((node.hugepages for node in self.numa_nodes), NO_RESOURCES)

    @cached_property
    def cpus_only(self) -> "Machine":
        """A cache key that machines of one model share, although their memory differs."""
        nodes = tuple(NumaNode(node.id, node.cpus) for node in self.numa_nodes)
        return Machine(nodes, self.sockets, self.cores, 0, self.l3_caches)

    def numa_of(self, cpus: IdSet) -> IdSet:
        bits = 0
        for node in self.numa_nodes:
            if node.cpus.bits & cpus.bits:
                bits |= 1 << node.id
        return IdSet(bits)

    def cpus_of(self, numa: IdSet) -> IdSet:
        return IdSet.union(node.cpus for node in self.numa_nodes if numa.bits >> node.id & 1)

    def whole_cores(self, cpus: IdSet) -> IdSet:
        """Return these CPUs and their SMT siblings."""
        return IdSet.union(core for core in self.cores if core.bits & cpus.bits)


class Device(Struct, frozen=True, cache_hash=True):
    """One unit that a device plugin offers."""

    resource: str
    id: str
    numa: IdSet = EMPTY
    """The device's NUMA nodes; empty if it has no NUMA affinity."""
