"""The stored form of a NodeTopology. The reader, the writer and the CRD all come from these types.

Objects of every past revision must stay readable: add optional fields, and change none.
"""

from typing import Any

from msgspec import Struct, field

from numawise.formats.crd import definition
from numawise.model.kubelet import CpuOption, CpuPolicy, MemoryPolicy, Scope, TopologyPolicy
from numawise.model.shape import ContainerKind

VERSION = "v1alpha1"
KIND = "NodeTopology"
PLURAL = "nodetopologies"
REVISION = 3
"""Raised only for an addition that a reader would be wrong to ignore. 2 added `managed`."""

Text = str | int
"""Written as a string, which people leave unquoted."""
Quantities = dict[str, Text]


class _Stored(Struct, rename="camel", omit_defaults=True, kw_only=True, gc=False):
    pass


class StoredNuma(_Stored):
    """A NUMA node. Its memory includes its hugepages."""

    id: int
    cpus: Text
    memory: Text
    hugepages: Quantities = {}
    distances: tuple[int, ...] = ()


class StoredGroup(_Stored):
    """The CPUs of a socket or an L3 cache."""

    id: int
    cpus: Text


class StoredPci(_Stored):
    """A GPU or NIC in sysfs."""

    kind: str
    address: str
    numa: Text = ""
    name: str = ""
    interfaces: tuple[str, ...] = ()


class StoredMachine(_Stored):
    """The hardware. `cores` has one CPU list for each core, separated by spaces."""

    numa_nodes: list[StoredNuma]
    sockets: list[StoredGroup]
    cores: Text
    memory: Text
    l3_caches: list[StoredGroup] = []
    pci_devices: list[StoredPci] = []


class StoredReservation(_Stored):
    """Memory that the memory manager keeps back on a NUMA node."""

    numa: int
    limits: Quantities = {}


class StoredKubelet(_Stored):
    """The kubelet's version, and its effective settings that take part in admission."""

    topology_policy: TopologyPolicy
    scope: Scope
    cpu_policy: CpuPolicy
    memory_policy: MemoryPolicy
    max_pods: int
    version: str = ""
    prefer_closest_numa_nodes: bool = False
    max_numa_nodes: int = 8
    cpu_options: list[CpuOption] = []
    idle_options: list[str] = []
    unknown_options: list[str] = []
    reserved_system_cpus: Text = field(default="", name="reservedSystemCPUs")
    kube_reserved: Quantities = {}
    system_reserved: Quantities = {}
    reserved_memory: list[StoredReservation] = []
    eviction_memory: Text = "0"
    eviction_percent: float = 0.0
    pods_per_core: int = 0
    feature_gates: dict[str, bool] = {}


class StoredDevices(_Stored):
    """Devices of one resource on the same NUMA nodes."""

    resource: str
    ids: list[Text]
    numa: Text = ""


class StoredSpec(_Stored):
    """What does not change as pods come and go."""

    revision: int
    machine: StoredMachine
    kubelet: StoredKubelet
    allocatable: Quantities
    reserved_cpus: Text = field(default="", name="reservedCPUs")
    devices: list[StoredDevices] = []
    unhealthy_devices: list[StoredDevices] = []
    managed: bool = False


class StoredBlock(Struct, frozen=True, gc=False):
    """Pinned memory or hugepages."""

    resource: str
    numa: Text
    size: Text


class StoredMembership(_Stored):
    """How a container runs on a managed node. `quota` is in microseconds for each 100 ms."""

    pool: str
    millicpu: int = 0
    numa: Text = ""
    owns_numa: bool = False
    quota: int | None = None
    memory_limit: int | None = None


class StoredContainer(_Stored):
    """What one container holds. An init container keeps its CPUs and devices after it exits."""

    name: str
    kind: ContainerKind = ContainerKind.APP
    cpus: Text = ""
    memory: tuple[StoredBlock, ...] = ()
    devices: list[StoredDevices] = []
    membership: StoredMembership | None = None


class StoredPodLevel(_Stored):
    """What a pod took in one piece. Its containers' CPUs and memory are parts of it."""

    cpus: Text = ""
    memory: tuple[StoredBlock, ...] = ()


class StoredPod(_Stored):
    """An admitted pod that holds something."""

    uid: str
    namespace: str
    name: str
    containers: list[StoredContainer]
    pod_level: StoredPodLevel | None = None


class StoredNumaMemory(_Stored):
    """The memory manager's state for a NUMA node, and the group of nodes that it serves with."""

    numa: int
    group: Text
    allocatable: Quantities
    free: Quantities
    blocks: int = 0


class StoredOffer(_Stored):
    """A NUMA node's headroom. For each resource it is the term `capacity` less the others, or 0."""

    id: int
    offer: Quantities
    terms: dict[str, Quantities] = {}


class StoredHeadroom(_Stored):
    """What reclaimed pods may request in all. It is `stale`, and 0, without usage data."""

    offer: Quantities
    numa: list[StoredOffer] = []
    stale: bool = False


class StoredStatus(_Stored):
    """Who holds what. `freeByNuma` and `holders` are for kubectl's columns, and are not read."""

    taken_cpus: Text = field(default="", name="takenCPUs")
    memory: list[StoredNumaMemory] = []
    pods: list[StoredPod] = []
    free_by_numa: Text = ""
    holders: int | None = None
    headroom: StoredHeadroom | None = None


_COLUMNS = (
    ("Policy", "string", ".spec.kubelet.topologyPolicy", 0),
    ("Scope", "string", ".spec.kubelet.scope", 0),
    ("Free-CPUs", "string", ".status.freeByNuma", 0),
    ("Holders", "integer", ".status.holders", 0),
    ("CPU-Policy", "string", ".spec.kubelet.cpuPolicy", 1),
    ("Memory-Policy", "string", ".spec.kubelet.memoryPolicy", 1),
    ("Kubelet", "string", ".spec.kubelet.version", 0),
    ("Age", "date", ".metadata.creationTimestamp", 0),
)


def custom_resource_definition() -> dict[str, Any]:
    """With no status subresource, so that one write replaces the whole snapshot."""
    about = "What a node's kubelet has and has handed out, as its numawise agent sees."
    return definition(KIND, PLURAL, VERSION, about, StoredSpec, StoredStatus, _COLUMNS)
