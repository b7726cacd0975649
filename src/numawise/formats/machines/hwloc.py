"""A machine from the XML that hwloc's `lstopo` writes, in format 2 or 3."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TypeVar
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException, ElementTree

from numawise.formats.machines import hardware
from numawise.formats.machines.hardware import parse_count, parse_mask
from numawise.model.errors import InputError, located, quoted
from numawise.model.idset import EMPTY, IdSet
from numawise.model.machine import CpuGroup, Machine, NumaNode, PciDevice
from numawise.model.resources import Resources, hugepages_name

_T = TypeVar("_T")
_PCI_TYPE = re.compile(r"([0-9a-fA-F]{4})(?:[0-9a-fA-F]{2})? \[([0-9a-fA-F]{4}):([0-9a-fA-F]{4})\]")
_LATENCY = 4  # a bit of a distance matrix's `kind`
_LARGEST_BASE_PAGE = 64 << 10


def _get(element: Element, name: str, parse: Callable[[str], _T]) -> _T | None:
    if (text := element.get(name)) is None:
        return None
    with located(f"{name} of a {element.get('type', element.tag)}"):
        return parse(text)


def _need(element: Element, name: str, parse: Callable[[str], _T]) -> _T:
    if (value := _get(element, name, parse)) is None:
        raise InputError(f"a {element.get('type', element.tag)} has no {name}")
    return value


def _cpus(element: Element) -> IdSet:
    return _need(element, "cpuset", parse_mask)


def _parse(text: str) -> Element:
    try:
        root: Element = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"the XML is malformed: {error}") from None
    except DefusedXmlException:
        raise InputError("the XML declares entities, which hwloc never does") from None
    if root.tag != "topology":
        raise InputError(f"the XML is not hwloc's: its root is {quoted(root.tag)}, not 'topology'")
    version = root.get("version", "1")
    if version.partition(".")[0] not in ("2", "3"):
        raise InputError(
            f"hwloc XML format {quoted(version)} is not read, only 2 and 3: "
            "convert it with hwloc 2's `lstopo -i old.xml new.xml`"
        )
    return root


def _distances(root: Element, node_ids: list[int]) -> dict[int, tuple[int, ...]]:
    """Read NUMA distances from the first latency matrix that covers every NUMA node."""
    for matrix in root.iterfind("distances2[@type='NUMANode']"):
        with located("distances2"):
            ids, values = (
                [parse_count(n) for part in matrix.iterfind(tag) for n in (part.text or "").split()]
                for tag in ("indexes", "u64values")
            )
            if len(values) != len(ids) ** 2:
                raise InputError(f"{len(values)} values for {len(ids)} NUMA nodes")
        if (_get(matrix, "kind", parse_count) or 0) & _LATENCY and sorted(ids) == node_ids:
            order = sorted(range(len(ids)), key=ids.__getitem__)
            return {ids[i]: tuple(values[i * len(ids) + j] for j in order) for i in order}
    return {}


def _hugepages(node: Element) -> Resources:
    pages = sorted(
        (_need(page, "size", parse_count), _need(page, "count", parse_count))
        for page in node.iterfind("page_type")
    )
    if pages and pages[0][0] <= _LARGEST_BASE_PAGE:
        del pages[0]
    return Resources((hugepages_name(size), size * count) for size, count in pages)


def _numa_nodes(root: Element, elements: list[Element], online: IdSet) -> Iterator[NumaNode]:
    """Give each CPU to its closest DRAM node, as hwloc also lists it on nearby CPU-less nodes."""
    found = [(_need(e, "os_index", parse_count), _cpus(e) & online, e) for e in elements]
    distances = _distances(root, sorted(node_id for node_id, _, _ in found))
    found.sort(key=lambda n: (len(n[1]), n[2].get("subtype", "DRAM") != "DRAM", n[0]))
    left = online
    for node_id, cpus, element in found:
        memory = _get(element, "local_memory", parse_count) or 0
        yield NumaNode(
            node_id, cpus & left, memory, _hugepages(element), distances.get(node_id, ())
        )
        left -= cpus
    if left:
        raise InputError(f"CPUs {left} are in no NUMANode: export with `lstopo --disallowed`")


def _parts(elements: list[Element], online: IdSet) -> list[tuple[int | None, IdSet]]:
    """Return the id and CPUs of each package, cache or core. They must not overlap."""
    parts, seen = [], EMPTY
    for element in elements:
        if cpus := _cpus(element) & online:
            if twice := cpus & seen:
                raise InputError(f"CPUs {twice} are in more than one {element.get('type')}")
            parts.append((_get(element, "os_index", parse_count), cpus))
            seen |= cpus
    return parts


def _sockets(packages: list[Element], online: IdSet) -> tuple[CpuGroup, ...]:
    parts = _parts(packages, online)
    return hardware.cpu_groups([*parts, (None, online - IdSet.union(cpus for _, cpus in parts))])


def _cores(elements: list[Element], online: IdSet) -> list[IdSet]:
    cores = [cpus for _, cpus in _parts(elements, online)]
    return cores + [IdSet(1 << cpu) for cpu in online - IdSet.union(cores)]


def _pci_ids(text: str) -> tuple[int, int, int]:
    if not (match := _PCI_TYPE.match(text)):
        raise InputError(f"{quoted(text)} does not begin like '0200 [8086:1521]'")
    return int(match[1], 16), int(match[2], 16), int(match[3], 16)


def _pci_device(element: Element, numa: IdSet) -> Iterator[PciDevice]:
    pci_class, vendor, model = _get(element, "pci_type", _pci_ids) or (0, 0, 0)
    if kind := hardware.pci_kind(pci_class, vendor, model):
        children = element.findall("object[@type='OSDev']")
        infos = {
            info.get("name"): info.get("value")
            for owner in (element, *children)
            for info in owner.iterfind("info")
        }
        yield PciDevice(
            kind=kind,
            address=_need(element, "pci_busid", str),
            numa=numa,
            name=infos.get("GPUModel")
            or infos.get("PCIDevice")
            or hardware.pci_name(vendor, model),
            interfaces=tuple(c.get("name", "") for c in children) if kind == "nic" else (),
        )


def _locality(parent: Element, nodes: list[NumaNode]) -> IdSet:
    if cpus := _cpus(parent):
        return hardware.numa_near(cpus, nodes)
    return _get(parent, "nodeset", parse_mask) or EMPTY


def _pci_devices(root: Element, nodes: list[NumaNode]) -> Iterator[PciDevice]:
    ahead = [(element, element) for element in root.iterfind("object")]
    while ahead:
        element, parent = ahead.pop()
        if element.get("type") == "PCIDev":
            yield from _pci_device(element, _locality(parent, nodes))
        if "cpuset" in element.attrib:
            parent = element
        ahead += ((child, parent) for child in element.iterfind("object"))


def read_hwloc(text: str) -> Machine:
    root = _parse(text)
    objects: dict[str | None, list[Element]] = defaultdict(list)
    for element in root.iter("object"):
        objects[element.get("type")].append(element)
    hardware.check_size(len(objects["PU"]), len(objects["NUMANode"]))
    online = IdSet.of(_need(unit, "os_index", parse_count) for unit in objects["PU"])
    nodes = list(_numa_nodes(root, objects["NUMANode"], online))
    return hardware.assemble(
        nodes,
        _sockets(objects["Package"], online),
        _cores(objects["Core"], online),
        hardware.cpu_groups(_parts(objects["L3Cache"], online)),
        _pci_devices(root, nodes),
    )
