"""A node report as it is written. Unlike a `Report`, it has nothing rounded, guessed or mended."""

from msgspec import Struct

from numawise.model.cluster import Fingerprint, ReportKind
from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import KubeletConfig
from numawise.model.machine import Device, Machine
from numawise.model.resources import NO_RESOURCES, Resources
from numawise.model.state import ContainerAllocation, NodeSetup

TOPOLOGY_POLICY, SCOPE = "topologyManagerPolicy", "topologyManagerScope"
CPU_POLICY, MEMORY_POLICY = "cpuManagerPolicy", "memoryManagerPolicy"
PINS_NOTHING = NodeSetup(Machine((), (), (), 0), KubeletConfig(), NO_RESOURCES)


class RawZone(Struct, frozen=True, gc=False):
    id: int
    allocatable: Resources
    used: Resources | None = None
    """None if the report does not account for all use."""
    cpus: IdSet = EMPTY


class Holder(Struct, frozen=True, gc=False):
    uid: str
    name: str
    """`namespace/name`."""
    zones: IdSet
    """Where it runs: the NUMA nodes of its CPUs and memory."""
    amounts: tuple[tuple[int, str, int], ...]
    """NUMA node, resource and amount. What has no single NUMA node is left out."""
    containers: tuple[ContainerAllocation, ...] = ()
    """Only from a report that gives CPU ids."""
    devices: tuple[Device, ...] = ()


class RawReport(Struct, frozen=True, kw_only=True):
    kind: ReportKind
    node_name: str
    zones: tuple[RawZone, ...] = ()
    totals: Resources = NO_RESOURCES
    """Allocatable over all zones. It lacks what the node does not pin or a zone fails to state."""
    holders: tuple[Holder, ...] | None = None
    """None if the report does not name pods."""
    pinning: NodeSetup = PINS_NOTHING
    """It tells which resources the node pins. Only a NodeTopology's says any more."""
    binding_only: bool = False
    """Katalyst answers for the CPUs and memory of `numa_binding` pods alone."""
    shared_cpus: IdSet | None = None
    reserved_cpus: IdSet = EMPTY
    reserved_count: int = 0
    """Reserved CPUs that the report counts but does not name. They are within the zones."""
    fingerprint: Fingerprint | None = None
    settings: tuple[tuple[str, str], ...] = ()
    """Those that it states, under the kubelet's names."""
    outage: str = ""
    """What the report itself says of its writer being down."""
    flaws: tuple[str, ...] = ()
    """What could not be read."""


class Unreadable(Struct, frozen=True):
    """A Pod or a Node that could not be parsed."""

    kind: str
    name: str
    cause: str
