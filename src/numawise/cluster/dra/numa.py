"""The NUMA node of each device that a node's drivers publish."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from numawise.model.dra import PCIE_ROOT, STANDARD, NodeDevice, PublishedDevice, Value
from numawise.model.idset import only
from numawise.model.machine import MAX_NUMA_NODES, Machine

NUMA_NODE = f"{STANDARD}numaNode"
_NUMA_NAMES = ("numanode", "numanodeid", "numa")
_ADDRESS_NAMES = ("pcibusid", "pciebusid", "pciaddress", "pciaddr")
_ADDRESS = re.compile(r"(?:([0-9a-f]+):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")


def located(devices: Sequence[PublishedDevice], machine: Machine | None) -> tuple[NodeDevice, ...]:
    """Go by the standard attribute, a vendor's, the PCI address, and then the PCIe root.

    `machine` must have all of the node's NUMA nodes.
    """
    ids: Collection[int] = set(machine.numa_ids) if machine else range(MAX_NUMA_NODES)
    on_bus = {
        address: min(one.numa)
        for one in (machine.pci_devices if machine else ())
        if len(one.numa) == 1 and (address := _address(one.address))
    }
    stated = [_stated(device) for device in devices]
    direct = [
        numa if (numa := only(own)) in ids else _by_address(device, on_bus)
        for device, own in zip(devices, stated, strict=True)
    ]
    by_root: defaultdict[Value, set[int]] = defaultdict(set)
    for device, numa in zip(devices, direct, strict=True):
        if numa is not None:
            for root in _roots(device):
                by_root[root].add(numa)
    # A driver that names a NUMA node which the machine lacks puts the machine in doubt.
    single = min(ids) if len(ids) == 1 and all(n in ids for own in stated for n in own) else None

    def placed(device: PublishedDevice, numa: int | None) -> NodeDevice:
        if numa is None:
            numa = only({one for root in _roots(device) for one in by_root[root]})
        return NodeDevice(device, single if numa is None else numa)

    return tuple(map(placed, devices, direct))


def _stated(device: PublishedDevice) -> set[int]:
    """Return what the standard attribute says, or else what all the vendor's say."""
    if (standard := _number(device.values.get(NUMA_NODE))) is not None:
        return {standard}
    return {n for value in _named(device, _NUMA_NAMES) if (n := _number(value)) is not None}


def _number(value: Value | None) -> int | None:
    """A list has the device's own node first, and then near ones. -1 means unknown."""
    own = value[0] if isinstance(value, tuple) and value else value
    if isinstance(own, str) and re.fullmatch("[0-9]{1,4}", own):
        return int(own)
    return own if type(own) is int and own >= 0 else None


def _named(device: PublishedDevice, names: Collection[str]) -> list[Value]:
    return [value for name, value in device.attributes if name.rpartition("/")[2].lower() in names]


def _by_address(device: PublishedDevice, on_bus: Mapping[str, int]) -> int | None:
    own = (_address(one) for one in _named(device, _ADDRESS_NAMES) if isinstance(one, str))
    return only({on_bus[address] for address in own if address in on_bus})


def _address(text: str) -> str:
    """NVIDIA's tools write the domain with eight digits, and in capitals."""
    match = _ADDRESS.fullmatch(text.lower())
    return f"{int(match[1] or '0', 16):04x}:{match[2]}" if match else ""


def _roots(device: PublishedDevice) -> tuple[Value, ...]:
    """A group of CPUs lists all the roots that are local to it."""
    own = device.values.get(PCIE_ROOT)
    return own if isinstance(own, tuple) else (own,) if own else ()
