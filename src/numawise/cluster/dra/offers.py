"""The devices that each node offers, and the NUMA node of each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from numawise.cluster.dra.selectors import matches
from numawise.model.dra import (
    PCIE_ROOT,
    STANDARD,
    DeviceClass,
    NodeDevice,
    Offer,
    PublishedDevice,
    Request,
    Slice,
)
from numawise.model.machine import Machine

_NUMA_NAMES = ("numanode", "numanodeid", "numa")
_ADDRESS_NAMES = ("pcibusid", "pciebusid", "pciaddress", "pciaddr")


def current(slices: Iterable[Slice]) -> Iterator[Slice]:
    """Yield each pool's newest generation, if all its slices are there."""
    pools: defaultdict[tuple[str, str], list[Slice]] = defaultdict(list)
    for one in slices:
        pools[one.driver, one.pool].append(one)
    for _, own in sorted(pools.items()):
        generation = max(one.generation for one in own)
        newest = sorted((one for one in own if one.generation == generation), key=lambda s: s.name)
        if len(newest) == newest[0].count:
            yield from newest


def offer_of(
    devices: Sequence[PublishedDevice], machine: Machine | None, classes: Iterable[DeviceClass]
) -> Offer:
    addresses = {_address(one.address): one.numa for one in machine.pci_devices} if machine else {}
    known = {address: min(numa) for address, numa in addresses.items() if len(numa) == 1}
    numa = [_stated(device, known) for device in devices]
    roots: defaultdict[object, set[int]] = defaultdict(set)
    for device, found in zip(devices, numa, strict=True):
        if found is not None and (root := device.values.get(PCIE_ROOT)):
            roots[root].add(found)
    only = machine.numa_nodes[0].id if machine and len(machine.numa_nodes) == 1 else None

    def placed(device: PublishedDevice, found: int | None) -> NodeDevice:
        beside = roots.get(device.values.get(PCIE_ROOT), ())
        if found is None:
            found = min(beside) if len(beside) == 1 else only
        return NodeDevice(device, found)

    offer = Offer(tuple(map(placed, devices, numa)))
    served = {}
    # Of two classes for one resource, Kubernetes takes the newer, and then the first by name.
    for one in sorted(sorted(classes, key=lambda c: c.name, reverse=True), key=lambda c: c.created):
        if one.extended_resource:
            own = selected(offer, one.selectors)
            count = 0 if isinstance(own, str) else len(own)
            served[one.extended_resource] = Request(one.name, one.name, count, one.selectors)
    extended = tuple((name, one) for name, one in sorted(served.items()) if one.count)
    return Offer(offer.devices, extended) if extended else offer


def selected(offer: Offer, selectors: tuple[str, ...]) -> tuple[NodeDevice, ...] | str:
    """Return the devices that all the selectors match, or else why one of those fails."""
    if selectors not in offer.memo:
        verdicts = [matches(selectors, device.published) for device in offer.devices]
        error = next((one for one in verdicts if isinstance(one, str)), None)
        chosen = tuple(d for d, one in zip(offer.devices, verdicts, strict=True) if one)
        offer.memo[selectors] = chosen if error is None else error
    return offer.memo[selectors]


def _stated(device: PublishedDevice, by_address: Mapping[str, int]) -> int | None:
    """Take the standard attribute, then a vendor's, then the PCI address. -1 means unknown."""
    named = sorted(device.attributes, key=lambda pair: not pair[0].startswith(STANDARD))
    short = [(name.rpartition("/")[2].lower(), value) for name, value in named]
    for name, value in short:
        own = value[0] if isinstance(value, tuple) and value else value  # then come near ones
        if name in _NUMA_NAMES and type(own) is int and own >= 0:
            return own
    found = (_address(v) for name, v in short if name in _ADDRESS_NAMES and isinstance(v, str))
    return next((by_address[address] for address in found if address in by_address), None)


def _address(text: str) -> str:
    """NVIDIA's tools write the domain with eight digits, and in capitals."""
    *domain, bus, slot = ["", *text.lower().split(":")][-3:] if ":" in text else ("", text, "")
    return f"{''.join(domain).lstrip('0')}:{bus}:{slot}"
