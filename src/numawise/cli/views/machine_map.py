"""Draws a machine as text: NUMA nodes inside their sockets, with identical parts folded."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from numawise.cli.views.boxes import FRAME, TO_ASCII, frame, labelled, side_by_side, wrap
from numawise.cli.views.output import printable
from numawise.model.errors import counted
from numawise.model.idset import MAX_ID, IdSet
from numawise.model.machine import Machine, NumaNode, PciDevice
from numawise.model.resources import HUGEPAGES_PREFIX, describe_bytes

_T = TypeVar("_T")
_K = TypeVar("_K", bound=Hashable)
_Row = tuple[str, str]
_MIN_WIDTH, _MAX_WIDTH, _MIN_BOX_WIDTH = 30, 160, 36
_LABEL_WIDTH = 8
_UNFOLDED_NODES = 8
_DEVICES_NAMED = 8
_DISTANCE_ROWS = 40


def _grouped(items: Iterable[_T], key: Callable[[_T], _K]) -> dict[_K, list[_T]]:
    groups: dict[_K, list[_T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _ids(nodes: Iterable[NumaNode]) -> IdSet:
    return IdSet.of(node.id for node in nodes)


def _summary(machine: Machine) -> str:
    kinds = Counter(device.kind.upper() for device in machine.pci_devices)
    parts = [
        counted(len(machine.sockets), "socket"),
        counted(len(machine.numa_nodes), "NUMA node"),
        counted(len(machine.cores), "core"),
        counted(len(machine.cpus), "CPU"),
        *([f"{describe_bytes(machine.memory)} memory"] if machine.memory else []),
        *(counted(count, kind) for kind, count in sorted(kinds.items())),
    ]
    return ", ".join(parts)


def _core_rows(machine: Machine, node: NumaNode) -> Iterator[_Row]:
    threads = Counter(len(core) for core in machine.cores if core & node.cpus)
    for number, (size, count) in enumerate(sorted(threads.items(), reverse=True)):
        yield "" if number else "Cores", f"{count} x {counted(size, 'thread')}"


def _cache_rows(machine: Machine, node: NumaNode) -> Iterator[_Row]:
    caches = [cache.cpus for cache in machine.l3_caches if cache.cpus & node.cpus]
    sizes = Counter((len(cpus), not cpus <= node.cpus) for cpus in caches)
    for number, ((size, shared), count) in enumerate(sorted(sizes.items(), reverse=True)):
        text = f"{count} x {counted(size, 'CPU')}" + (", spans nodes" if shared else "")
        yield "" if number else "L3", text


def _hugepage_rows(node: NumaNode) -> Iterator[_Row]:
    pools = [(name, amount) for name, amount in node.hugepages.items() if amount]
    for number, (name, amount) in enumerate(pools):
        size = name.removeprefix(HUGEPAGES_PREFIX)
        yield "" if number else "Huge", f"{describe_bytes(amount)} in {size} pages"


def _device_rows(devices: Iterable[PciDevice], sharers: int = 1) -> Iterator[_Row]:
    """Count identical devices for each of `sharers` folded nodes, and name a few."""
    for (kind, name), like in sorted(_grouped(devices, lambda d: (d.kind, d.name)).items()):
        yield kind.upper(), printable(f"{len(like) // sharers} x {name or 'unknown model'}")
        names = ["/".join(d.interfaces) or d.address.removeprefix("0000:") for d in like]
        if len(names) > _DEVICES_NAMED:
            names[3:] = [f"and {len(names) - 3} more"]
        yield "", printable(" ".join(names))


def _devices_on(machine: Machine, nodes: Iterable[NumaNode]) -> list[PciDevice]:
    ids = _ids(nodes)
    return [d for d in machine.pci_devices if len(d.numa) == 1 and d.numa <= ids]


def _shape_rows(machine: Machine, node: NumaNode) -> tuple[_Row, ...]:
    return (*_core_rows(machine, node), *_cache_rows(machine, node))


def _like_nodes(machine: Machine) -> list[list[NumaNode]]:
    """Group identical NUMA nodes: always if they have no CPUs, and else if there are many."""
    many = sum(bool(node.cpus) for node in machine.numa_nodes) > _UNFOLDED_NODES

    def likeness(node: NumaNode) -> Hashable:
        if node.cpus and not many:
            return node.id
        devices = tuple(sorted((d.kind, d.name) for d in _devices_on(machine, [node])))
        return _shape_rows(machine, node), bool(node.memory), node.hugepages, devices

    return list(_grouped(machine.numa_nodes, likeness).values())


def _node_box(machine: Machine, nodes: list[NumaNode], width: int) -> list[str]:
    first = nodes[0]
    sizes = sorted(node.memory for node in nodes)
    memory = " to ".join(dict.fromkeys((describe_bytes(sizes[0]), describe_bytes(sizes[-1]))))
    cpus = str(first.cpus) or "none"
    if len(nodes) > 1 and first.cpus:
        cpus = "  ".join(f"{node.id}:[{node.cpus}]" for node in nodes)
    rows = [
        ("CPUs", cpus),
        *_shape_rows(machine, first),
        ("Memory", memory if sizes[-1] else "none" if machine.memory else "unknown"),
        *_hugepage_rows(first),
        *_device_rows(_devices_on(machine, nodes), len(nodes)),
    ]
    title = f"NUMA {_ids(nodes)}" + (f" (each of {len(nodes)} nodes)" if len(nodes) > 1 else "")
    return frame(title, labelled(rows, _LABEL_WIDTH, width - FRAME), width)


def _node_grid(machine: Machine, groups: list[list[NumaNode]], width: int) -> list[str]:
    most = max(1, (width + 1) // (_MIN_BOX_WIDTH + 1))
    rows = -(-len(groups) // most)
    columns = -(-len(groups) // rows)
    each = (width + 1) // columns - 1
    return side_by_side([_node_box(machine, nodes, each) for nodes in groups], columns)


def _socket_title(machine: Machine, nodes: list[NumaNode]) -> str:
    cpus = machine.cpus_of(_ids(nodes))
    ids = [socket.id for socket in machine.sockets if socket.cpus & cpus]
    if len(ids) < 2:
        return f"Socket {ids[0]}" if ids else ""
    if all(0 <= socket_id <= MAX_ID for socket_id in ids):  # firmware may give any number
        return f"Sockets {IdSet.of(ids)}"
    return f"{len(ids)} sockets from {ids[0]}"


def _sockets(machine: Machine, width: int) -> Iterator[str]:
    by_socket = _grouped(_like_nodes(machine), lambda nodes: _socket_title(machine, nodes))
    without_cpus = by_socket.pop("", [])
    # Sockets of one NUMA node each are narrow enough to stand side by side.
    pairs = len(by_socket) > 1 and all(len(g) == 1 == len(g[0]) for g in by_socket.values())
    columns = 2 if pairs and width >= 2 * (_MIN_BOX_WIDTH + FRAME) else 1
    each = width // columns
    boxes = [frame(t, _node_grid(machine, g, each - FRAME), each) for t, g in by_socket.items()]
    yield from side_by_side(boxes, columns, gap="")
    if without_cpus:
        yield from _node_grid(machine, without_cpus, width)


def _other_devices(machine: Machine, width: int) -> Iterator[str]:
    others = (device for device in machine.pci_devices if len(device.numa) != 1)
    for numa, devices in _grouped(others, lambda device: device.numa).items():
        title = f"Devices near NUMA {numa}" if numa else "Devices whose NUMA node is unknown"
        yield from frame(title, labelled(_device_rows(devices), _LABEL_WIDTH, width - FRAME), width)


def _twins(matrix: Sequence[tuple[int, ...]]) -> list[list[int]]:
    """Group the positions of nodes that can swap without changing any distance."""

    def swappable(a: int, b: int) -> bool:
        swap = {a: b, b: a}
        return all(
            matrix[a][i] == matrix[b][swap.get(i, i)] and matrix[i][a] == matrix[swap.get(i, i)][b]
            for i in range(len(matrix))
        )

    groups: list[list[int]] = []
    for position in range(len(matrix)):
        if group := next((g for g in groups if swappable(g[0], position)), None):
            group.append(position)
        else:
            groups.append([position])
    return groups


def _distances(nodes: Sequence[NumaNode], width: int) -> Iterator[str]:
    matrix = [node.distances for node in nodes]
    if len(nodes) < 2 or not all(matrix):
        return
    groups = _twins(matrix) if len(nodes) > _UNFOLDED_NODES else [[i] for i in range(len(nodes))]
    names = [str(_ids(nodes[i] for i in group)) for group in groups]
    # The first of one group to the last of another, so that a group shows its inner distance.
    table = [[str(matrix[a[0]][b[-1]]) for b in groups] for a in groups]
    columns = [["NUMA", *names], *([n, *c] for n, *c in zip(names, *table, strict=True))]
    widths = [max(map(len, column)) for column in columns]
    gap = next((g for g in (2, 1) if sum(widths) + g * len(groups) <= width), 0)
    yield ""
    if not gap or len(groups) > _DISTANCE_ROWS:
        apart = Counter(d for i, row in enumerate(matrix) for d in row[i + 1 :])
        pairs = ", ".join(f"{d} for {counted(n, 'pair')}" for d, n in sorted(apart.items()))
        yield from wrap(f"Distances: {pairs}. -o yaml has the whole matrix.", width)
        return
    folded = f" between different nodes (a node to itself: {matrix[0][0]})"
    yield from wrap("Distances" + (folded if len(groups) < len(nodes) else ""), width)
    for row in zip(*columns, strict=True):
        yield (" " * gap).join(cell.rjust(size) for cell, size in zip(row, widths, strict=True))


def draw_machine(machine: Machine, width: int, *, unicode: bool = True) -> str:
    width = max(_MIN_WIDTH, min(width, _MAX_WIDTH))
    lines = [
        *wrap(_summary(machine), width),
        "",
        *_sockets(machine, width),
        *_other_devices(machine, width),
        *_distances(machine.numa_nodes, width),
    ]
    text = "\n".join(lines)
    return text if unicode else text.translate(TO_ASCII)
