"""The devices that each node offers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from numawise.cluster.dra.numa import located
from numawise.cluster.dra.selectors import matches
from numawise.model.dra import (
    CLASS_RESOURCE,
    DeviceClass,
    NodeDevice,
    Offer,
    PublishedDevice,
    Request,
    Slice,
)
from numawise.model.machine import Machine

_MEMO_SIZE = 256


class Pool(Struct, frozen=True):
    """The newest generation of a pool, with its slices in order of name."""

    slices: list[Slice]

    @property
    def is_whole(self) -> bool:
        return len(self.slices) == self.slices[0].count

    @property
    def twice(self) -> list[str]:
        """The names of the devices that it lists more than once."""
        names = Counter(device.id.name for one in self.slices for device in one.devices)
        return [name for name, times in names.items() if times > 1]


def pools_of(slices: Iterable[Slice]) -> Iterator[Pool]:
    pools: defaultdict[tuple[str, str], list[Slice]] = defaultdict(list)
    for one in slices:
        pools[one.driver, one.pool].append(one)
    for _, own in sorted(pools.items()):
        generation = max(one.generation for one in own)
        yield Pool(sorted((s for s in own if s.generation == generation), key=lambda s: s.name))


def current(slices: Iterable[Slice]) -> Iterator[Slice]:
    """Yield the slices that kube-scheduler allocates from."""
    for pool in pools_of(slices):
        if pool.is_whole and not pool.twice:
            yield from pool.slices


def offer_of(
    devices: Sequence[PublishedDevice], machine: Machine | None, classes: Iterable[DeviceClass]
) -> Offer:
    offer = Offer(located(devices, machine))
    served = {}
    # Of two classes for one resource, Kubernetes takes the newer, and then the first by name.
    for one in sorted(sorted(classes, key=lambda c: c.name, reverse=True), key=lambda c: c.created):
        own = selected(offer, one.selectors)
        count = 0 if isinstance(own, str) else len(own)
        for name in filter(None, (one.extended_resource, CLASS_RESOURCE + one.name)):
            served[name] = Request(one.name, one.name, count, one.selectors)
    extended = tuple((name, one) for name, one in sorted(served.items()) if one.count)
    return Offer(offer.devices, extended) if extended else offer


def selected(offer: Offer, selectors: tuple[str, ...]) -> tuple[NodeDevice, ...] | str:
    """Return the devices that all the selectors match, or else why one of those fails."""
    if selectors not in offer.memo:
        if len(offer.memo) >= _MEMO_SIZE:  # in a scheduler, an offer outlives many claims
            offer.memo.clear()
        verdicts = [matches(selectors, device.published) for device in offer.devices]
        error = next((one for one in verdicts if isinstance(one, str)), None)
        chosen = tuple(d for d, one in zip(offer.devices, verdicts, strict=True) if one)
        offer.memo[selectors] = chosen if error is None else error
    return offer.memo[selectors]
