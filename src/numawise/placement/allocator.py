"""Devices for a pod's claims: a choice exists here exactly when one does for kube-scheduler."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import islice

from msgspec import Struct

from numawise.cluster.dra.offers import selected
from numawise.model.dra import PCIE_ROOT, Claimed, DeviceId, Need, NodeDevice, Offer, Request

MAX_TRIES = 2_000
"""The most combinations of values for `matchAttribute` constraints that are tried."""
Filter = Callable[[Need, NodeDevice], bool]
_Options = list[list[NodeDevice]]
"""For each request, the devices that it may have, the best first."""


class NotModelledError(Exception):
    """Only kube-scheduler can tell which devices the claims get."""


class Ask(Struct, frozen=True):
    need: Need
    request: Request
    devices: tuple[NodeDevice, ...]
    """Those that its selectors match, free or not."""


def asks_of(needs: Sequence[Need], offer: Offer) -> list[Ask]:
    asks = []
    for need in needs:
        for request in need.requests:
            if isinstance(found := selected(offer, request.selectors), str):
                raise NotModelledError(f"a selector of claim {need.name} fails: {found}")
            if odd := next((one for one in found if one.published.unmodelled), None):
                why = f"claim {need.name} may get {odd.id}, and {odd.published.unmodelled}"
                raise NotModelledError(why)
            asks.append(Ask(need, request, found))
    return asks


def allocate(
    asks: Sequence[Ask],
    taken: Collection[DeviceId],
    allows: Filter = lambda *_: True,
    quota: Mapping[int | None, int] | None = None,
) -> tuple[Claimed, ...] | None:
    """Choose free devices that pass the filter, on as few PCIe roots as is easy to find.

    `quota` is how many of each request's should be on each NUMA node, if that can be had.
    """
    options = [
        [d for d in ask.devices if d.id not in taken and allows(ask.need, d)] for ask in asks
    ]
    if any(len(own) < ask.request.count for ask, own in zip(asks, options, strict=True)):
        return None
    roots = _roots(options)
    options = [_best_first(own, roots, quota) for own in options]
    on_one_root = ([[d for d in own if _root(d) == root] for own in options] for root in roots)
    for some in (*on_one_root, options) if not quota or len(quota) == 1 else (options,):
        tries = _constrained(asks, some, _matches(asks))
        for narrowed in islice(tries, MAX_TRIES):
            if chosen := _assign(asks, narrowed):
                return _claimed(asks, chosen)
        if some is options and next(tries, None) is not None:
            raise NotModelledError("the constraints of its claims take too long to search")
    return None if asks else ()


def _root(device: NodeDevice) -> object:
    return device.published.values.get(PCIE_ROOT, device.numa)


def _roots(options: _Options) -> dict[object, int]:
    """Rank the roots: those that serve more requests first, and then the fuller."""
    serves = Counter(root for own in options for root in dict.fromkeys(map(_root, own)))
    free = Counter(_root(device) for own in options for device in own)
    order = sorted(serves, key=lambda root: (-serves[root], free[root]))
    return {root: place for place, root in enumerate(order)}


def _best_first(
    devices: list[NodeDevice], roots: Mapping[object, int], quota: Mapping[int | None, int] | None
) -> list[NodeDevice]:
    ordered = sorted(devices, key=lambda device: roots[_root(device)])
    if not quota:
        return ordered
    seen: Counter[int | None] = Counter()
    within = {}
    for device in ordered:
        seen[device.numa] += 1
        within[device.id] = seen[device.numa] <= quota.get(device.numa, 0)
    return sorted(ordered, key=lambda device: not within[device.id])


def _matches(asks: Sequence[Ask]) -> list[tuple[str, list[int]]]:
    """Return each constraint's attribute, with the positions of the requests that it covers."""
    return [
        (match.attribute, covered)
        for need in dict.fromkeys(ask.need for ask in asks)
        for match in need.matches
        if (
            covered := [
                position
                for position, ask in enumerate(asks)
                if ask.need == need and ask.request.name in (match.requests or [ask.request.name])
            ]
        )
    ]


def _constrained(
    asks: Sequence[Ask], options: _Options, matches: list[tuple[str, list[int]]]
) -> Iterator[_Options]:
    """Yield the options once for each value that each constraint's devices could share."""
    if any(len(own) < ask.request.count for ask, own in zip(asks, options, strict=True)):
        yield [[] for _ in options]  # a try that fails, so that it is counted
        return
    if not matches:
        yield options
        return
    (attribute, covered), *rest = matches

    def value(device: NodeDevice) -> object:
        found = device.published.values.get(attribute)
        if isinstance(found, tuple):
            raise NotModelledError(f"{device.id} has a list for {attribute}")
        return None if found is None else (type(found), found)  # 1 is not true

    for shared in dict.fromkeys(filter(None, map(value, options[covered[0]]))):
        narrowed = [
            [device for device in own if value(device) == shared] if position in covered else own
            for position, own in enumerate(options)
        ]
        yield from _constrained(asks, narrowed, rest)


def _assign(asks: Sequence[Ask], options: _Options) -> dict[NodeDevice, int] | None:
    """Give each request its count, and no device twice. An earlier one makes way if it can."""
    owners: dict[NodeDevice, int] = {}

    def take(position: int, visited: set[int]) -> bool:
        visited.add(position)
        own = options[position]
        if (free := next((device for device in own if device not in owners), None)) is None:
            moved = (d for d in own if owners[d] not in visited and take(owners[d], visited))
            free = next(moved, None)
        if free is not None:
            owners[free] = position
        return free is not None

    wanted = (position for position, ask in enumerate(asks) for _ in range(ask.request.count))
    return owners if all(take(position, set()) for position in wanted) else None


def _claimed(asks: Sequence[Ask], owners: Mapping[NodeDevice, int]) -> tuple[Claimed, ...]:
    devices: dict[str, list[tuple[str, NodeDevice]]] = {}
    for device, position in sorted(owners.items(), key=lambda pair: (pair[1], pair[0].id)):
        devices.setdefault(asks[position].need.name, []).append(
            (asks[position].request.name, device)
        )
    return tuple(Claimed(name, tuple(own)) for name, own in devices.items())
