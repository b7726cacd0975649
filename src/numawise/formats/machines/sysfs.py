"""A machine from Linux's sysfs, as the kubelet sees it through cAdvisor."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from numawise.formats.files.filetree import FileTree, FolderTree
from numawise.formats.machines import hardware
from numawise.formats.machines.hardware import parse_count, parse_integer, parse_mask
from numawise.model.errors import InputError, located, quoted
from numawise.model.idset import EMPTY, IdSet
from numawise.model.machine import CpuGroup, Machine, NumaNode, PciDevice
from numawise.model.resources import Resources, hugepages_name

_T = TypeVar("_T")
_SYSTEM = ("sys", "devices", "system")
_MEM_TOTAL = re.compile(r"MemTotal:\s*([0-9]{1,16}) kB")


class _Folder(Struct, frozen=True):
    """A folder in a file tree. Errors in a file's content name the file."""

    tree: FileTree
    parts: tuple[str, ...] = ()

    def __truediv__(self, name: str) -> "_Folder":
        return _Folder(self.tree, (*self.parts, name))

    def up(self, levels: int) -> "_Folder":
        return _Folder(self.tree, self.parts[:-levels])

    def names(self) -> list[str]:
        return self.tree.names("/".join(self.parts))

    def numbered(self, prefix: str, suffix: str = "") -> list[int]:
        """Return the numbers of entries such as `cpu12`, in ascending order."""
        pattern = re.compile(f"{prefix}(0|[1-9][0-9]{{0,9}}){suffix}")
        return sorted(int(match[1]) for match in map(pattern.fullmatch, self.names()) if match)

    def get(self, name: str, parse: Callable[[str], _T | None]) -> _T | None:
        path = "/".join((*self.parts, name))
        if (text := self.tree.read(path)) is None:
            return None
        with located(path):
            return parse(text)

    def need(self, name: str, parse: Callable[[str], _T]) -> _T:
        if (value := self.get(name, parse)) is None:
            raise InputError(f"{'/'.join((*self.parts, name))} is missing")
        return value

    def cpus(self, list_name: str, mask_name: str) -> IdSet | None:
        """Read a CPU list, or else the mask, which is all that old kernels have."""
        listed = self.get(list_name, IdSet.parse)
        return self.get(mask_name, parse_mask) if listed is None else listed


def _mem_total(text: str) -> int | None:
    if not text:  # tar stores the files of /proc as empty
        return None
    if not (match := _MEM_TOTAL.search(text)):
        raise InputError("it has no line such as 'MemTotal: 1024 kB'")
    return int(match[1]) << 10


def _distances(text: str) -> tuple[int, ...]:
    return tuple(map(parse_count, text.split()))


def _hexadecimal(text: str) -> int:
    if not re.fullmatch(r"(0x)?[0-9a-fA-F]{1,8}", text):
        raise InputError(f"{quoted(text)} is not a hexadecimal number")
    return int(text, 16)


def _systems_in(top: _Folder) -> Iterator[_Folder]:
    for skipped in range(len(_SYSTEM) + 1):
        system = _Folder(top.tree, top.parts + _SYSTEM[skipped:])
        if (system / "cpu").numbered("cpu"):
            yield system
            return


def _find_system(tree: FileTree) -> _Folder:
    """Find `sys/devices/system`. The tree may start partway along it, or wrap it in a folder."""
    top = _Folder(tree)
    while not (found := list(_systems_in(top))):
        names = [name for name in top.names() if not name.startswith(".")]
        found = [system for name in names for system in _systems_in(top / name)]
        if found or len(names) != 1 or len(top.parts) > 8:
            break
        top /= names[0]
    if not found:
        raise InputError("it has no sys/devices/system/cpu/cpuN, so it is no copy of sysfs")
    if len(found) > 1:
        first, second = (quoted(system.parts[len(top.parts)]) for system in found[:2])
        raise InputError(f"it holds several machines, such as {first} and {second}: give one")
    return found[0]


def _online_cpus(cpu_folder: _Folder) -> IdSet:
    present = IdSet.of(cpu_folder.numbered("cpu"))
    if (online := cpu_folder.get("online", IdSet.parse)) is None:
        return IdSet.of(cpu for cpu in present if cpu_folder.get(f"cpu{cpu}/online", str) != "0")
    return present & online


def _hugepages(folder: _Folder) -> Resources:
    return Resources(
        (
            hugepages_name(kib << 10),
            (kib << 10) * folder.need(f"hugepages-{kib}kB/nr_hugepages", parse_count),
        )
        for kib in folder.numbered("hugepages-", "kB")
    )


def _numa_node(node_id: int, folder: _Folder, online: IdSet) -> NumaNode:
    # cAdvisor goes by the cpuN links, but a copy may have lost them.
    cpus = IdSet.of(folder.numbered("cpu")) or folder.cpus("cpulist", "cpumap") or EMPTY
    return NumaNode(
        id=node_id,
        cpus=cpus & online,
        memory=folder.get("meminfo", _mem_total) or 0,
        hugepages=_hugepages(folder / "hugepages"),
        distances=folder.get("distance", _distances) or (),
    )


def _nodes_without_numa(sockets: tuple[CpuGroup, ...], sys: _Folder, memory: int) -> list[NumaNode]:
    """Make a NUMA node of each socket, as cAdvisor does. The first gets all the memory."""
    first, *rest = (NumaNode(max(socket.id, 0), socket.cpus) for socket in sockets)
    hugepages = _hugepages(sys / "kernel/mm/hugepages")
    return [replace(first, memory=memory, hugepages=hugepages), *rest]


def _l3_caches(cpu_folder: _Folder, cpus: IdSet) -> Iterator[tuple[int | None, IdSet]]:
    seen = EMPTY
    for cpu in cpus:
        caches = cpu_folder / f"cpu{cpu}/cache"
        for index in () if cpu in seen else reversed(caches.numbered("index")):
            cache = caches / f"index{index}"
            if cache.get("level", str) == "3":
                sharers = cache.cpus("shared_cpu_list", "shared_cpu_map") or EMPTY
                shared = (sharers & cpus | IdSet(1 << cpu)) - seen
                seen |= shared
                yield cache.get("id", parse_integer), shared
                break


def _device_numa(folder: _Folder, nodes: list[NumaNode]) -> IdSet:
    if (node_id := folder.get("numa_node", parse_integer)) is not None:
        return IdSet.of([node_id]) if node_id >= 0 else EMPTY
    return hardware.numa_near(folder.cpus("local_cpulist", "local_cpus") or EMPTY, nodes)


def _pci_devices(system: _Folder, nodes: list[NumaNode]) -> Iterator[PciDevice]:
    bus = system.up(2) / "bus/pci/devices"
    nvidia_gpus = (system.up(3) / "proc/driver/nvidia/gpus").names()
    for address in bus.names():
        folder = bus / address
        pci_class, vendor, model = (
            folder.get(name, _hexadecimal) or 0 for name in ("class", "vendor", "device")
        )
        if address in nvidia_gpus:
            vendor = hardware.NVIDIA
        if kind := hardware.pci_kind(pci_class >> 8, vendor, model):
            yield PciDevice(
                kind=kind,
                address=address,
                numa=_device_numa(folder, nodes),
                name=hardware.pci_name(vendor, model) + (" VF" * ("physfn" in folder.names())),
                interfaces=(*(folder / "net").names(), *(folder / "infiniband").names()),
            )


def read_sysfs(tree: FileTree) -> Machine:
    system = _find_system(tree)
    cpu_folder, node_folder = system / "cpu", system / "node"
    online, node_ids = _online_cpus(cpu_folder), node_folder.numbered("node")
    hardware.check_size(len(online), len(node_ids))
    nodes = [_numa_node(n, node_folder / f"node{n}", online) for n in node_ids]
    if nodes and (stray := online - IdSet.union(node.cpus for node in nodes)):
        raise InputError(f"CPUs {stray} are online but in no NUMA node: is the copy complete?")

    def topology(name: str) -> dict[int, int]:
        return {cpu: cpu_folder.need(f"cpu{cpu}/topology/{name}", parse_integer) for cpu in online}

    socket_of, core_of = topology("physical_package_id"), topology("core_id")
    sockets = hardware.cpu_groups(hardware.cpus_by(socket_of).items())
    memory = system.up(3).get("proc/meminfo", _mem_total)
    if sockets and not nodes:
        nodes = _nodes_without_numa(sockets, system.up(2), memory or 0)
    # A core_id can repeat within a socket, on another NUMA node.
    cores = {cpu: (node.id, socket_of[cpu], core_of[cpu]) for node in nodes for cpu in node.cpus}
    return hardware.assemble(
        nodes,
        sockets,
        hardware.cpus_by(cores).values(),
        hardware.cpu_groups(_l3_caches(cpu_folder, online)),
        _pci_devices(system, nodes),
        memory,
    )


def read_sysfs_folder(folder: Path) -> Machine:
    """Read sysfs. Given `sys` or a folder on the way to `system`, start above it to see `proc`."""
    folder = folder.resolve()
    for depth in range(1, len(_SYSTEM) + 1):
        if folder.parts[-depth:] == _SYSTEM[:depth]:
            return read_sysfs(FolderTree(folder.parents[depth - 1]))
    return read_sysfs(FolderTree(folder))
