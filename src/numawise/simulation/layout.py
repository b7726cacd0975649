"""Synthetic machines, built from a Node's totals or with a new NUMA count per socket."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeVar

from msgspec.structs import replace

from numawise.model.errors import InputError
from numawise.model.idset import IdSet
from numawise.model.kubelet import CpuPolicy, KubeletConfig, Threshold, TopologyPolicy
from numawise.model.machine import MAX_CPUS, CpuGroup, Device, Machine, NumaNode
from numawise.model.resources import (
    CPU,
    MEMORY,
    NO_RESOURCES,
    Resources,
    is_hugepages,
    may_be_device,
    page_size,
)
from numawise.model.state import NodeSetup

T = TypeVar("T")

ASSUMED = (
    "an assumed layout: two sockets of one NUMA node, two threads a core, devices split evenly,"
    " the lowest CPUs reserved, CPU policy static, single-numa-node and memory policy None"
)
MAX_DEVICES = 256
"""A resource with more units is a quantity, and is checked by totals."""
_LOCAL, _SAME_SOCKET, _REMOTE = 10, 12, 32


def _shares(items: Sequence[T], parts: int) -> list[Sequence[T]]:
    """Split `items` as evenly as possible. The first part gets any odd item."""
    ends = [-(-len(items) * part // parts) for part in range(parts + 1)]
    return [items[ends[part] : ends[part + 1]] for part in range(parts)]


def setup_from_totals(allocatable: Resources) -> NodeSetup:
    """Guess the setup of a Node with no report, rounding its CPUs up to a multiple of four."""
    whole = min(max(-(-allocatable.amount(CPU) // 1000), 1), MAX_CPUS)
    cpus = whole if whole < 3 else -(-whole // 4) * 4
    return assumed_setup(cpus, max(cpus - whole, 1), allocatable)


@lru_cache(maxsize=4096)
def assumed_setup(cpus: int, reserved: int, allocatable: Resources) -> NodeSetup:
    threads = 1 if cpus % 4 else 2
    cores = [IdSet.of(range(first, first + threads)) for first in range(0, cpus, threads)]
    sockets = [IdSet.union(share) for share in _shares(cores, min(2, len(cores)))]
    pages = Resources(item for item in allocatable.items() if is_hugepages(item[0]) and item[1])
    whole = NumaNode(0, IdSet(), allocatable.amount(MEMORY) + sum(pages.values()), pages)
    nodes = _with_distances(_split(whole, sockets), range(len(sockets)))
    groups = tuple(CpuGroup(*pair) for pair in enumerate(sockets))
    devices = tuple(
        Device(name, str(unit), IdSet(1 << zone))
        for name, count in sorted(allocatable.items())
        if may_be_device(name) and count <= MAX_DEVICES
        for zone, units in enumerate(_shares(range(count), len(nodes)))
        for unit in units
    )
    config = KubeletConfig(
        topology_policy=TopologyPolicy.SINGLE_NUMA_NODE,
        cpu_policy=CpuPolicy.STATIC,
        reserved_cpus=IdSet.of(range(reserved)),
        memory_eviction=Threshold(),
    )
    machine = Machine(nodes, groups, tuple(cores), whole.memory)
    return NodeSetup(machine, config, allocatable, config.reserved_cpus, devices)


def _split(whole: NumaNode, cpus: Sequence[IdSet]) -> list[NumaNode]:
    pages = {}
    for name, size in whole.hugepages.items():
        page = page_size(name) or 1
        pages[name] = [len(share) * page for share in _shares(range(size // page), len(cpus))]
    memory = _shares(range(whole.memory), len(cpus))
    return [
        NumaNode(0, own, len(memory[i]), Resources((name, pages[name][i]) for name in pages))
        for i, own in enumerate(cpus)
    ]


def _with_distances(nodes: Sequence[NumaNode], sockets: Sequence[int]) -> tuple[NumaNode, ...]:
    """Number the nodes in order and add distances. `sockets` has each node's socket."""

    def distances(i: int) -> tuple[int, ...]:
        near = (_SAME_SOCKET if other == sockets[i] else _REMOTE for other in sockets)
        return tuple(_LOCAL if j == i else distance for j, distance in enumerate(near))

    return tuple(replace(node, id=i, distances=distances(i)) for i, node in enumerate(nodes))


def with_numa_per_socket(setup: NodeSetup, count: int) -> NodeSetup:
    """Split each socket's cores, memory and devices into `count` parts, as NPS and SNC do."""
    machine = setup.machine
    spans = [machine.numa_of(socket.cpus) for socket in machine.sockets]
    if sum(map(len, spans)) > len(IdSet.union(spans)):
        raise InputError("a NUMA node spans several sockets, so its memory cannot be divided")
    if all(len(span) == count for span in spans):
        return setup
    nodes: list[NumaNode] = []
    sockets: list[int] = []
    moves: dict[int, range] = {}
    for socket, span in zip(machine.sockets, spans, strict=True):
        cores = [core for core in machine.cores if core <= socket.cpus]
        if len(cores) < count:
            raise InputError(f"a socket of {len(cores)} cores cannot have {count} NUMA nodes")
        old = [node for node in machine.numa_nodes if node.id in span]
        for i, node in enumerate(old):
            first, end = i * count // len(old), -(-(i + 1) * count // len(old))
            moves[node.id] = range(len(nodes) + first, len(nodes) + end)
        cores.sort(key=lambda core: machine.numa_of(core).bits)
        pages = sum((node.hugepages for node in old), NO_RESOURCES)
        whole = NumaNode(0, socket.cpus, sum(node.memory for node in old), pages)
        nodes += _split(whole, [IdSet.union(share) for share in _shares(cores, count)])
        sockets += [socket.id] * count
    for node in machine.numa_nodes:
        if node.id not in moves:  # memory without CPUs stays a node of its own
            moves[node.id] = range(len(nodes), len(nodes) + 1)
            nodes.append(node)
            sockets.append(-1 - node.id)
    reserved: dict[int, Resources] = {}
    for zone, amounts in setup.config.reserved_memory:
        new = moves[zone][0] if zone in moves else zone
        reserved[new] = reserved.get(new, NO_RESOURCES) + amounts
    return replace(
        setup,
        machine=replace(machine, numa_nodes=_with_distances(nodes, sockets), pci_devices=()),
        config=replace(setup.config, reserved_memory=tuple(sorted(reserved.items()))),
        devices=_moved(setup.devices, moves),
        unhealthy_devices=_moved(setup.unhealthy_devices, moves),
    )


def _moved(devices: Sequence[Device], moves: dict[int, range]) -> tuple[Device, ...]:
    alike: dict[tuple[str, IdSet], list[Device]] = {}
    for device in devices:
        alike.setdefault((device.resource, device.numa), []).append(device)
    moved: list[Device] = []
    for (_, numa), group in alike.items():
        zones = [zone for old in numa for zone in moves[old]]
        if len(numa) != 1:
            moved += (replace(device, numa=IdSet.of(zones)) for device in group)
            continue
        for zone, share in zip(zones, _shares(group, len(zones)), strict=True):
            moved += (replace(device, numa=IdSet(1 << zone)) for device in share)
    return tuple(moved)
