"""One node as its kubelet sees it: what it has, and who holds what."""

from functools import cached_property, lru_cache

from msgspec import Struct
from msgspec.structs import replace

from numawise.model.dra import SLOT
from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import KubeletConfig
from numawise.model.machine import Device, Machine
from numawise.model.qos import Membership
from numawise.model.resources import NO_RESOURCES, Resources
from numawise.model.shape import ContainerKind

NOBODY = ""
"""The key of usage that a report shows but attributes to no pod."""
POD_LEVEL = ""
"""The name of `PodAllocation.pod_level`, which no container can have."""


class MemoryBlock(Struct, frozen=True):
    """Pinned memory or hugepages. The kubelet records no split between a block's NUMA nodes."""

    resource: str
    numa: IdSet
    size: int


class ContainerAllocation(Struct, frozen=True):
    name: str
    kind: ContainerKind = ContainerKind.APP
    cpus: IdSet = EMPTY
    """Exclusive CPUs; empty in the shared pool."""
    memory: tuple[MemoryBlock, ...] = ()
    devices: tuple[Device, ...] = ()
    membership: Membership | None = None
    """The container's pool and limits, only on a managed node."""

    @property
    def mems(self) -> IdSet:
        """The NUMA nodes that its memory is pinned to; empty if it is not pinned."""
        if self.membership:
            return self.membership.numa
        return IdSet.union(block.numa for block in self.memory)

    @property
    def device_numa(self) -> IdSet:
        """The NUMA nodes of its devices. Slots steer only a kubelet, so not on a managed node."""
        real = (d for d in self.devices if not (self.membership and d.resource == SLOT))
        return IdSet.union(device.numa for device in real)


NOTHING_HELD = ContainerAllocation("")


class PodAllocation(Struct, frozen=True):
    key: str
    """`Pod.key`, or `NOBODY`."""
    requests: Resources = NO_RESOURCES
    """The requests that count against allocatable."""
    containers: tuple[ContainerAllocation, ...] = ()
    pod_level: ContainerAllocation | None = None
    """The CPUs and memory that the pod took in one piece. Its containers' are cut from that."""

    @property
    def parts(self) -> tuple[ContainerAllocation, ...]:
        """What the pod takes from the node. Sums go over these, as containers may share a piece."""
        if (whole := self.pod_level) is None:
            return self.containers
        return whole, *(
            replace(
                c, cpus=EMPTY if whole.cpus else c.cpus, memory=() if whole.memory else c.memory
            )
            for c in self.containers
        )

    @property
    def cpus(self) -> IdSet:
        parts = self.parts
        return parts[0].cpus if len(parts) == 1 else IdSet.union(part.cpus for part in parts)

    @property
    def devices(self) -> frozenset[Device]:
        return frozenset([device for container in self.containers for device in container.devices])

    def numa(self, machine: Machine) -> IdSet:
        """Return every NUMA node on which the pod holds something."""
        return _numa_of(machine, self.parts)


@lru_cache(maxsize=1024)
def _numa_of(machine: Machine, parts: tuple[ContainerAllocation, ...]) -> IdSet:
    bits = 0
    for part in parts:
        bits |= machine.numa_of(part.cpus).bits
        if part.memory or part.membership:
            bits |= part.mems.bits
        if part.devices:
            bits |= part.device_numa.bits
    return IdSet(bits)


class NumaMemory(Struct, frozen=True):
    """The memory manager's state for one NUMA node. It depends on history, not only on holders."""

    id: int
    allocatable: Resources
    free: Resources
    group: IdSet
    """The NUMA nodes that it last served a block with, itself included."""
    blocks: int = 0


class NodeSetup(Struct, frozen=True, dict=True, cache_hash=True):
    """The part of a node's state that pods do not change. Identical nodes can share one."""

    machine: Machine
    config: KubeletConfig
    allocatable: Resources
    reserved_cpus: IdSet = EMPTY
    devices: tuple[Device, ...] = ()
    """The healthy devices."""
    unhealthy_devices: tuple[Device, ...] = ()
    """Devices that are never allocated, but count towards the preferred number of NUMA nodes."""
    managed: bool = False
    """Whether our agent owns the cpusets, and not the kubelet."""

    @cached_property
    def devices_by_resource(self) -> dict[str, tuple[Device, ...]]:
        """Healthy devices, for every resource that has a device plugin."""
        resources = sorted({d.resource for d in self.devices + self.unhealthy_devices})
        return {name: tuple(d for d in self.devices if d.resource == name) for name in resources}


class NodeState(Struct, frozen=True, cache_hash=True):
    """A node's allocations. Start from `empty_node`; use only `admit`, `assign` or `release`."""

    setup: NodeSetup
    memory: tuple[NumaMemory, ...] = ()
    """The memory state by NUMA node; empty unless the memory manager or our agent pins."""
    pods: tuple[PodAllocation, ...] = ()
    requested: Resources = NO_RESOURCES
    taken_cpus: IdSet = EMPTY
    """The CPUs taken out of the shared pool. A kubelet bug can make this less than pods hold."""
    taken_devices: frozenset[Device] = frozenset()

    @property
    def free_cpus(self) -> IdSet:
        """The CPUs that can still be made exclusive."""
        setup = self.setup
        return IdSet(setup.machine.cpus.bits & ~setup.reserved_cpus.bits & ~self.taken_cpus.bits)

    def without_holders(self) -> "NodeState":
        """Return what is taken, but not by whom or with what requests. Many nodes have the same."""
        return NodeState(
            self.setup, self.memory, (), NO_RESOURCES, self.taken_cpus, self.taken_devices
        )

    def free_devices(self, resource: str) -> list[Device]:
        offered = self.setup.devices_by_resource.get(resource, ())
        return [device for device in offered if device not in self.taken_devices]

    def allocation(self, key: str) -> PodAllocation | None:
        for pod in self.pods:
            if pod.key == key:
                return pod
        return None
