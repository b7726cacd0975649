"""A node state from counts per NUMA zone, on a synthetic machine that has those counts."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.accounting import assign
from numawise.admission.kubelet.setup import empty_node
from numawise.model.errors import InputError, quoted
from numawise.model.idset import IdSet
from numawise.model.kubelet import CpuPolicy, KubeletConfig, MemoryPolicy, Scope, TopologyPolicy
from numawise.model.machine import MAX_CPUS, CpuGroup, Device, Machine, NumaNode
from numawise.model.raw_report import RawZone
from numawise.model.resources import (
    CPU,
    MEMORY,
    NO_RESOURCES,
    Resources,
    is_extended,
    is_hugepages,
    is_memory,
)
from numawise.model.state import (
    ContainerAllocation,
    MemoryBlock,
    NodeSetup,
    NodeState,
    PodAllocation,
)

MAX_ZONE_ID = 1023
"""The highest NUMA node id that Linux allows."""
MAX_DEVICES = 2048
"""A resource with more units is a quantity, such as bandwidth, and is checked by totals."""
MAX_RESOURCES = 64
UNREPORTED_MEMORY = 1 << 50
"""The size assumed for memory that a report omits: large enough to constrain nothing."""

_POLICY_NAME = re.compile("(none|besteffort|restricted|singlenumanode|numeric)(container|pod)?")
_POLICIES = {policy.replace("-", ""): policy for policy in TopologyPolicy}
# Katalyst's own policy also refuses what it cannot align.
_POLICIES["numeric"] = TopologyPolicy.RESTRICTED


class Zone(Struct, frozen=True):
    id: int
    socket: int
    capacity: Resources
    allocatable: Resources
    distances: tuple[int, ...] = ()


class Use(Struct, frozen=True):
    key: str
    """The key of the pod that holds the amounts, or "" if the report names no pod."""
    zone: int
    amounts: Resources


def zone_id(name: str, prefix: str = "") -> int:
    if not (match := re.fullmatch(prefix + "([0-9]{1,9})", name)):
        raise InputError(f"{quoted(name)} is not a NUMA zone's name, such as '{prefix}0'")
    if int(match[1]) > MAX_ZONE_ID:
        raise InputError(f"NUMA node {match[1]} is past the limit of {MAX_ZONE_ID}")
    return int(match[1])


def policy_and_scope(name: str) -> tuple[TopologyPolicy, Scope]:
    """Parse a word that gives both policy and scope, such as `SingleNUMANodePodLevel`."""
    if not (match := _POLICY_NAME.fullmatch(name.lower().removesuffix("level"))):
        raise InputError(f"{quoted(name)} is not a policy such as SingleNUMANodeContainerLevel")
    return _POLICIES[match[1]], Scope(match[2] or Scope.CONTAINER)


def totals_of(zones: Sequence[Zone | RawZone]) -> Resources:
    """Sum the zones' allocatable resources, and drop those that total zero."""
    if not zones:
        raise InputError("it lists no NUMA zone")
    if len({zone.id for zone in zones}) < len(zones):
        raise InputError("it lists a NUMA zone twice")
    return sum((zone.allocatable for zone in zones), NO_RESOURCES) - NO_RESOURCES


def zoned_state(zones: Iterable[Zone], config: KubeletConfig, uses: Iterable[Use]) -> NodeState:
    """Build the node state. A manager counts as off if no zone lists its resource."""
    state = _empty_state(tuple(sorted(zones, key=lambda zone: zone.id)), config)
    picker = _Picker(state)
    parts: dict[str, list[ContainerAllocation]] = {}
    for use in uses:
        part = picker.take(use)
        if part.cpus or part.memory or part.devices:
            parts.setdefault(use.key, []).append(part)
    for key, containers in parts.items():
        state = assign(state, PodAllocation(key, containers=tuple(containers)))
    return state


@lru_cache(maxsize=4096)
def _empty_state(zones: tuple[Zone, ...], config: KubeletConfig) -> NodeState:
    totals = totals_of(zones)
    if len(totals) > MAX_RESOURCES:
        raise InputError(f"its {len(totals)} resources are past the limit of {MAX_RESOURCES}")
    if CPU not in totals:
        config = replace(config, cpu_policy=CpuPolicy.NONE)
    if not any(map(is_memory, totals)):
        config = replace(config, memory_policy=MemoryPolicy.NONE)
    config = replace(config, max_numa_nodes=max(config.max_numa_nodes, len(zones)))
    machine, reserved = _machine(zones, lists_memory=MEMORY in totals)
    healthy, unhealthy = _devices(zones)
    allocatable = Resources({MEMORY: UNREPORTED_MEMORY}) | totals
    return empty_node(NodeSetup(machine, config, allocatable, reserved, healthy, unhealthy))


def _machine(zones: tuple[Zone, ...], *, lists_memory: bool) -> tuple[Machine, IdSet]:
    """Build a machine without SMT, and its reserved CPUs, which are the first of each zone."""
    nodes, first = [], 0
    reserved: list[int] = []
    for zone in zones:
        count = -(-max(zone.capacity.amount(CPU), zone.allocatable.amount(CPU)) // 1000)
        if first + count > MAX_CPUS:
            raise InputError(f"its CPUs are past the limit of {MAX_CPUS}")
        reserved += range(first, first + count - zone.allocatable.amount(CPU) // 1000)
        pages = Resources(item for item in zone.allocatable.items() if is_hugepages(item[0]))
        memory = zone.allocatable.amount(MEMORY) if lists_memory else UNREPORTED_MEMORY
        distances = zone.distances if all(len(z.distances) == len(zones) for z in zones) else ()
        cpus = IdSet.of(range(first, first + count))
        nodes.append(NumaNode(zone.id, cpus, memory + sum(pages.values()), pages, distances))
        first += count
    sockets: dict[int, IdSet] = {}
    for zone, node in zip(zones, nodes, strict=True):
        sockets[zone.socket] = sockets.get(zone.socket, node.cpus) | node.cpus
    machine = Machine(
        tuple(nodes),
        tuple(CpuGroup(socket, sockets[socket]) for socket in sorted(sockets) if sockets[socket]),
        tuple(IdSet(1 << cpu) for cpu in range(first)),
        sum(node.memory for node in nodes),
    )
    return machine, IdSet.of(reserved)


def _devices(zones: tuple[Zone, ...]) -> tuple[tuple[Device, ...], tuple[Device, ...]]:
    """Return the healthy devices, and the unhealthy: those in capacity but not in allocatable."""
    capacities = [zone.capacity.at_least(zone.allocatable) for zone in zones]
    totals = sum(capacities, NO_RESOURCES)
    healthy: list[Device] = []
    unhealthy: list[Device] = []
    for zone, capacity in zip(zones, capacities, strict=True):
        numa = IdSet.of([zone.id])
        for name in sorted(zone.allocatable):
            if is_extended(name) and totals[name] <= MAX_DEVICES:
                units = [Device(name, f"{zone.id}-{n}", numa) for n in range(capacity[name])]
                healthy += units[: zone.allocatable[name]]
                unhealthy += units[zone.allocatable[name] :]
    return tuple(healthy), tuple(unhealthy)


class _Picker:
    """A picker of specific CPUs and devices for amounts. Use beyond allocatable fills the zone."""

    def __init__(self, state: NodeState) -> None:
        self._state = state
        self._cpus = {n.id: iter(n.cpus & state.free_cpus) for n in state.setup.machine.numa_nodes}
        self._spare_millicores = dict.fromkeys(self._cpus, 0)
        self._memory = {node.id: node.free for node in state.memory}
        self._devices: dict[tuple[int, str], Iterator[Device]] = {}

    def take(self, use: Use) -> ContainerAllocation:
        memory: list[MemoryBlock] = []
        devices: list[Device] = []
        for name, amount in use.amounts.items():
            if size := min(amount, self._memory.get(use.zone, NO_RESOURCES).amount(name)):
                memory.append(MemoryBlock(name, IdSet.of([use.zone]), size))
                self._memory[use.zone] -= Resources({name: size})
            elif offered := self._state.setup.devices_by_resource.get(name):
                here = iter([device for device in offered if use.zone in device.numa])
                devices += islice(self._devices.setdefault((use.zone, name), here), amount)
        cpus = self._take_cpus(use.zone, use.amounts.amount(CPU))
        return ContainerAllocation("", cpus=cpus, memory=tuple(memory), devices=tuple(devices))

    def _take_cpus(self, zone: int, millicores: int) -> IdSet:
        """Take whole CPUs. Fractions add up within a zone before they are rounded up."""
        if self._state.setup.config.cpu_policy is CpuPolicy.NONE:
            return IdSet()
        count, self._spare_millicores[zone] = divmod(
            self._spare_millicores[zone] - millicores, 1000
        )
        return IdSet.of(islice(self._cpus[zone], -count))
