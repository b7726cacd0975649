"""Helpers for the machine readers: numbers, CPU masks, PCI ids, and assembling a Machine."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Literal, TypeVar

from msgspec.structs import replace

from numawise.model.errors import InputError, quoted
from numawise.model.idset import MAX_ID, IdSet
from numawise.model.machine import MAX_CPUS, MAX_NUMA_NODES, CpuGroup, Machine, NumaNode, PciDevice

_Key = TypeVar("_Key", bound=Hashable)
_INTEGER = re.compile(r"-?[0-9]{1,20}")
_MASK_WORD = re.compile(r"(?:0x)?([0-9a-fA-F]{0,8})")
NVIDIA, _AMD, _INTEL = 0x10DE, 0x1002, 0x8086
_AMD_CONSOLES = (0x4752, 0x5159, 0x515E)  # Rage XL, Radeon 7000 and ES1000, on server boards
_VENDORS = {
    NVIDIA: "NVIDIA",
    _AMD: "AMD",
    _INTEL: "Intel",
    0x1077: "QLogic",
    0x1137: "Cisco",
    0x1425: "Chelsio",
    0x14E4: "Broadcom",
    0x15B3: "Mellanox",
    0x1924: "Solarflare",
    0x19E5: "Huawei",
    0x1AE0: "Google",
    0x1AF4: "Virtio",
    0x1D0F: "Amazon",
}


def parse_integer(text: str) -> int:
    if not _INTEGER.fullmatch(text.strip()):
        raise InputError(f"{quoted(text)} is not a whole number")
    return int(text)


def parse_count(text: str) -> int:
    if (number := parse_integer(text)) < 0:
        raise InputError(f"{quoted(text)} is negative")
    return number


def parse_mask(text: str) -> IdSet:
    """Parse comma-separated 32-bit hexadecimal words, highest first. hwloc omits zero words."""
    if text.count(",") > MAX_ID // 32:
        raise InputError(f"the mask has ids outside 0-{MAX_ID}")
    bits = 0
    for word in text.split(","):
        if not (match := _MASK_WORD.fullmatch(word)):
            raise InputError(f"{quoted(text)} is not a mask such as ff,0000ffff")
        bits = bits << 32 | int(match[1] or "0", 16)
    return IdSet(bits)


def pci_kind(pci_class: int, vendor: int, device: int) -> Literal["gpu", "nic"] | None:
    """Classify a PCI device. A VGA adapter is usually just a BMC's or hypervisor's console."""
    if pci_class >> 8 == 0x02 or pci_class == 0x0C06:  # the latter is InfiniBand
        return "nic"
    if pci_class in (0x0300, 0x0380):
        console = vendor == _AMD and device in _AMD_CONSOLES
        return "gpu" if vendor in (NVIDIA, _AMD, _INTEL) and not console else None
    if pci_class == 0x0302 or (pci_class == 0x1200 and vendor == _AMD):  # the latter is Instinct
        return "gpu"
    return None


def pci_name(vendor: int, device: int) -> str:
    ids = f"{vendor:04x}:{device:04x}" if device else ""
    return f"{_VENDORS.get(vendor, '')} {ids}".strip()


def numa_near(cpus: IdSet, nodes: Sequence[NumaNode]) -> IdSet:
    """Return the NUMA nodes of a device's local CPUs, or none if every CPU is local to it."""
    near = IdSet.of(node.id for node in nodes if node.cpus & cpus)
    return IdSet() if len(near) > 1 and all(node.cpus <= cpus for node in nodes) else near


def check_size(cpus: int, numa_nodes: int) -> None:
    if cpus > MAX_CPUS:
        raise InputError(f"{cpus:,} CPUs are past the limit of {MAX_CPUS:,}")
    if numa_nodes > MAX_NUMA_NODES:
        raise InputError(f"{numa_nodes:,} NUMA nodes are past the limit of {MAX_NUMA_NODES:,}")


def cpus_by(key_of_cpu: Mapping[int, _Key]) -> dict[_Key, IdSet]:
    bits: dict[_Key, int] = {}
    for cpu, key in key_of_cpu.items():
        bits[key] = bits.get(key, 0) | 1 << cpu
    return {key: IdSet(value) for key, value in bits.items()}


def _lowest(cpus: IdSet) -> int:
    return cpus.bits & -cpus.bits


def cpu_groups(found: Iterable[tuple[int | None, IdSet]]) -> tuple[CpuGroup, ...]:
    """Build sockets or caches, merging equal ids. If any id is missing, renumber them all."""
    groups = sorted((pair for pair in found if pair[1]), key=lambda pair: _lowest(pair[1]))
    cpus_of: dict[int, IdSet] = {}
    for group_id, cpus in groups:
        if group_id is None:
            return tuple(CpuGroup(number, pair[1]) for number, pair in enumerate(groups))
        cpus_of[group_id] = cpus_of.get(group_id, cpus) | cpus
    return tuple(CpuGroup(group_id, cpus_of[group_id]) for group_id in sorted(cpus_of))


def assemble(
    numa_nodes: Sequence[NumaNode],
    sockets: tuple[CpuGroup, ...],
    cores: Iterable[IdSet],
    l3_caches: tuple[CpuGroup, ...] = (),
    pci_devices: Iterable[PciDevice] = (),
    memory: int | None = None,
) -> Machine:
    """Check the parts against each other and put them in the model's order."""
    nodes = tuple(sorted(numa_nodes, key=lambda node: node.id))
    ids, cpus = IdSet.of(node.id for node in nodes), IdSet()
    if len(ids) < len(nodes):
        raise InputError("two NUMA nodes have the same id")
    for node in nodes:
        if twice := cpus & node.cpus:
            raise InputError(f"CPUs {twice} are in NUMA node {node.id} and in another")
        if len(node.distances) not in (0, len(nodes)):
            raise InputError(
                f"NUMA node {node.id} has {len(node.distances)} distances "
                f"for {len(nodes)} NUMA nodes"
            )
        cpus |= node.cpus
    if not cpus:
        raise InputError("it shows no online CPU")
    devices = (replace(device, numa=device.numa & ids) for device in pci_devices)
    return Machine(
        numa_nodes=nodes,
        sockets=sockets,
        cores=tuple(sorted(cores, key=_lowest)),
        memory=sum(node.memory for node in nodes) if memory is None else memory,
        l3_caches=l3_caches,
        pci_devices=tuple(sorted(devices, key=lambda device: device.address)),
    )
