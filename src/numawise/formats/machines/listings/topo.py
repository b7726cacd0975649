"""What `numawise topo` prints as JSON or YAML. What it assumed is read back as unknown."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from numawise.formats.files.wire import Wire, check_spelling, convert, keys_of
from numawise.formats.machines.hardware import cpu_groups
from numawise.formats.machines.listings.facts import Facts, Pages
from numawise.model.errors import InputError, located
from numawise.model.idset import IdSet
from numawise.model.machine import CpuGroup, Machine, PciDevice
from numawise.model.resources import (
    NO_RESOURCES,
    Resources,
    is_hugepages,
    page_size,
)

_Ids = str | int


class _Device(Wire):
    kind: Literal["gpu", "nic"]
    address: _Ids
    name: str = ""
    interfaces: tuple[str, ...] = ()
    numa: _Ids = ""


class _Topo(Wire):
    numa: dict[int, _Ids]
    sockets: int | None = None
    cores: int | None = None
    cpus: int | None = None
    memory: int | None = None
    hugepages: dict[str, int] | None = None
    socket_cpus: dict[int, _Ids] | None = None
    l3_cpus: dict[int, _Ids] | None = None
    core_cpus: list[_Ids] | None = None
    numa_memory: dict[int, int] | None = None
    numa_hugepages: dict[int, dict[str, int]] | None = None
    distances: dict[int, dict[int, int]] | None = None
    devices: list[_Device] | None = None
    assumed: dict[str, str] | None = None


def topo_document(machine: Machine, assumed: Mapping[str, str]) -> dict[str, object]:
    nodes = {str(node.id): node for node in machine.numa_nodes}
    return {
        "numa": {key: str(node.cpus) for key, node in nodes.items()},
        "sockets": len(machine.sockets),
        "cores": len(machine.cores),
        "cpus": len(machine.cpus),
        "memory": machine.memory,
        "hugepages": dict(machine.hugepages),
        "socketCpus": {str(socket.id): str(socket.cpus) for socket in machine.sockets},
        "l3Cpus": {str(cache.id): str(cache.cpus) for cache in machine.l3_caches},
        "coreCpus": [str(core) for core in machine.cores],
        "numaMemory": {key: node.memory for key, node in nodes.items()},
        "numaHugepages": {key: dict(node.hugepages) for key, node in nodes.items()},
        "distances": {
            key: dict(zip(nodes, node.distances, strict=True))
            for key, node in nodes.items()
            if node.distances
        },
        "devices": [
            {
                "kind": device.kind,
                "address": device.address,
                "name": device.name,
                "interfaces": list(device.interfaces),
                "numa": str(device.numa),
            }
            for device in machine.pci_devices
        ],
        "assumed": dict(assumed),
    }


def read_topo(document: Mapping[str, Any]) -> Facts:
    check_spelling(document, keys_of(_Topo))
    wire = convert(document, _Topo)
    assumed, nodes = wire.assumed or {}, {n: _ids("numa", cpus) for n, cpus in wire.numa.items()}
    cpus = IdSet.union(nodes.values())
    if wire.cpus not in (None, len(cpus)):
        raise InputError(f"cpus is {wire.cpus}, but numa lists {len(cpus)}")
    _check_sizes(wire)
    cores = tuple(_ids("coreCpus", core) for core in wire.core_cpus or ())
    sockets, caches = _groups("socketCpus", wire.socket_cpus), _groups("l3Cpus", wire.l3_cpus)
    pools = {node: Resources(sizes) for node, sizes in (wire.numa_hugepages or {}).items()}
    is_partial = bool(assumed.keys() & {"hugepages", "numaHugepages"})
    threads = max(map(len, cores), default=None)
    return Facts(
        cpus=cpus,
        numa={node: own for node, own in nodes.items() if own},
        numa_ids=None if "numaNodes" in assumed else IdSet.of(nodes),
        sockets=None if assumed.keys() & {"sockets", "socketCpus"} else sockets,
        cores=None if assumed.keys() & {"cores", "coreCpus"} else cores or None,
        l3_caches=None if "l3Cpus" in assumed else caches,
        socket_count=None if "sockets" in assumed else len(sockets or ()) or wire.sockets,
        core_count=None if "cores" in assumed else wire.cores,
        l3_count=len(caches or ()) or None,
        threads=None if "cores" in assumed else threads,
        guessed_cores=cores if "coreCpus" in assumed else None,
        memory=wire.memory or None,
        numa_memory=wire.numa_memory if any((wire.numa_memory or {}).values()) else None,
        hugepages=pools if pools and not is_partial else None,
        pages=tuple(_pages(pools, assumed)) if is_partial else (),
        distances={
            node: tuple(distance for _, distance in sorted(row.items()))
            for node, row in (wire.distances or {}).items()
        }
        or None,
        pci_devices=tuple(
            PciDevice(d.kind, str(d.address), _ids("devices", d.numa), d.name, d.interfaces)
            for d in wire.devices or ()
        )
        or None,
    )


def _pages(pools: Mapping[int, Resources], assumed: Mapping[str, str]) -> Iterator[Pages]:
    """Give back the counts from which these pools were completed."""
    totals = sum(pools.values(), NO_RESOURCES)
    places: Mapping[Any, Resources] = {None: totals} if "numaHugepages" in assumed else pools
    for node, own in places.items():
        for name, amount in own.items():
            with located(f"numaHugepages: {name}"):
                size = page_size(name)
            yield Pages(node, size, count=amount // max(size, 1))
    if "hugepages" not in assumed:
        yield Pages(amount=sum(totals.values()))


def _check_sizes(wire: _Topo) -> None:
    by_node = {"numaMemory": wire.numa_memory, "numaHugepages": wire.numa_hugepages}
    for key, values in by_node.items():
        if values and values.keys() != wire.numa.keys():
            raise InputError(f"{key} and numa list different NUMA nodes")
    pools = [pair for sizes in (wire.numa_hugepages or {}).values() for pair in sizes.items()]
    if not all(is_hugepages(name) for name, _ in pools):
        raise InputError("numaHugepages: expected names such as hugepages-2Mi")
    sizes = [wire.memory or 0, *(wire.numa_memory or {}).values(), *(size for _, size in pools)]
    if not all(0 <= size < 1 << 63 for size in sizes):
        raise InputError("a size of memory is negative or past 2^63 - 1")


def _ids(key: str, value: _Ids) -> IdSet:
    with located(key):
        return IdSet.parse(str(value))


def _groups(key: str, cpus_of: Mapping[int, _Ids] | None) -> tuple[CpuGroup, ...] | None:
    return cpu_groups((n, _ids(key, cpus)) for n, cpus in (cpus_of or {}).items()) or None
