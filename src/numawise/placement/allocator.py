"""Devices for a pod's claims: a choice exists here exactly when one does for kube-scheduler."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations, islice

from msgspec import Struct

from numawise.cluster.dra.offers import selected
from numawise.model.dra import PCIE_ROOT, Claimed, DeviceId, Need, NodeDevice, Offer, Request
from numawise.model.errors import quoted

MAX_LOOKS = 100_000
"""The most times that one search looks at a device, which takes some tens of milliseconds."""
_MAX_REQUESTS = 128
_ROOT_SETS = 128
"""The most sets of PCIe roots of one size that are considered."""
Filter = Callable[[Need, NodeDevice], bool]
_Options = list[list[NodeDevice]]
"""For each request, the devices that it may have, the best first."""
_Owners = dict[NodeDevice, int]
"""The position of the request that each chosen device is for."""
_Quota = Mapping[int | None, int]


class NotModelledError(Exception):
    """Only kube-scheduler can tell which devices the claims get."""


class Ask(Struct, frozen=True):
    need: Need
    request: Request
    devices: tuple[NodeDevice, ...]
    """Those that its selectors match, free or not."""


def asks_of(needs: Sequence[Need], offer: Offer) -> list[Ask]:
    """Evaluate the selectors on every device.

    kube-scheduler gives up on the pod at the first error that it meets, and what it meets depends
    on the order of its search. So an error on any device leaves the answer to it.
    """
    if sum(len(need.requests) for need in needs) > _MAX_REQUESTS:
        raise NotModelledError(f"its claims have more than {_MAX_REQUESTS} requests")
    asks = []
    for need in needs:
        if bare := next((one for one in need.matches if "/" not in one.attribute), None):
            why = f"matchAttribute {quoted(bare.attribute)} of claim {need.name} has no domain"
            raise NotModelledError(f"{why}, which the API server requires")
        for request in need.requests:
            if isinstance(found := selected(offer, request.selectors), str):
                raise NotModelledError(f"a selector of claim {need.name} fails: {found}")
            if odd := next((one for one in found if one.published.unmodelled), None):
                why = f"claim {need.name} may get {odd.id}, and {odd.published.unmodelled}"
                raise NotModelledError(why)
            asks.append(Ask(need, request, found))
    return asks


def can_allocate(asks: Sequence[Ask], taken: Collection[DeviceId]) -> bool:
    """Tell whether `allocate` would find devices."""
    if not _is_simple(asks):
        return allocate(asks, taken) is not None
    return sum(device.id not in taken for device in asks[0].devices) >= asks[0].request.count


def _is_simple(asks: Sequence[Ask]) -> bool:
    """Tell whether any of the matching devices will do, as for most claims."""
    return len(asks) == 1 and not asks[0].need.matches


def allocate(
    asks: Sequence[Ask],
    taken: Collection[DeviceId],
    allows: Filter = lambda *_: True,
    quota: _Quota | None = None,
) -> tuple[Claimed, ...] | None:
    """Choose free devices that pass the filter, on as few and as full PCIe roots as can be found.

    `quota` is the most of each driver's that should be on each NUMA node, if that can be had.
    """
    options = [
        [d for d in ask.devices if d.id not in taken and allows(ask.need, d)] for ask in asks
    ]
    if any(len(own) < ask.request.count for ask, own in zip(asks, options, strict=True)):
        return None
    if _is_simple(asks) and asks[0].request.count == 1 and (one := _best_one(options[0], quota)):
        return (Claimed(asks[0].need.name, ((asks[0].request.name, one),)),)
    roots = _roots(options)
    options = [sorted(own, key=lambda device: roots[_root(device)]) for own in options]
    search = _Search(asks, quota or {})
    if (best := search.run(options)) is None:
        return None
    with suppress(_TooLongError):  # the rest are only preferences
        capped: Collection[str] = ()
        for drivers in search.cappable():
            if found := search.run(options, drivers):
                best, capped = found, drivers
                break
        for some in _closer(asks, options, best):
            if found := search.run(some, capped):
                best = found
                break
    return _claimed(asks, best)


def _best_one(devices: list[NodeDevice], quota: _Quota | None) -> NodeDevice | None:
    """Return the first device of the fullest root, or None if the quota may rule it out."""
    if quota and not all(quota.get(device.numa) for device in devices):
        return None
    roots = list(map(_root, devices))
    return devices[roots.index(min(dict.fromkeys(roots), key=roots.count))]


def _root(device: NodeDevice) -> object:
    return device.published.values.get(PCIE_ROOT, device.numa)


def _roots(options: _Options) -> dict[object, int]:
    """Rank the roots: those that serve more requests first, and then the fuller."""
    serves = Counter(root for own in options for root in dict.fromkeys(map(_root, own)))
    free = Counter(_root(device) for own in options for device in own)
    order = sorted(serves, key=lambda root: (-serves[root], free[root]))
    return {root: place for place, root in enumerate(order)}


def _closer(asks: Sequence[Ask], options: _Options, best: _Owners) -> Iterator[_Options]:
    """Yield the options on fewer roots than `best` has, or on as many of fewer NUMA nodes."""
    if len(used := set(map(_root, best))) < 2:
        return
    counts = [Counter(map(_root, own)) for own in options]
    numa = {_root(device): device.numa for own in options for device in own}
    free = sum(counts, Counter())
    roots = sorted(free, key=lambda root: -free[root])

    def spread(chosen: Collection[object]) -> tuple[int, int]:
        return len(chosen), len({numa[root] for root in chosen})

    for size in range(1, min(len(used), 8) + 1):
        enough = [
            chosen
            for chosen in islice(combinations(roots, size), _ROOT_SETS)
            if spread(chosen) < spread(used)
            and all(
                sum(map(count.__getitem__, chosen)) >= ask.request.count
                for ask, count in zip(asks, counts, strict=True)
            )
        ]
        for chosen in sorted(enough, key=lambda own: (spread(own), sum(free[r] for r in own))):
            yield [[device for device in own if _root(device) in chosen] for own in options]


class _TooLongError(NotModelledError):
    pass


class _Search:
    """Tries each value that a constraint's devices could share, and matches devices to requests."""

    def __init__(self, asks: Sequence[Ask], quota: _Quota) -> None:
        self._asks, self._quota, self._looks = asks, quota, 0
        self._counts = [ask.request.count for ask in asks]
        self._constraints = _constraints(asks)

    def cappable(self) -> list[Collection[str]]:
        """Return the sets of drivers to hold to the quota: all that can be, or else one."""
        if not self._quota:
            return []
        wanted: Counter[str] = Counter()
        for ask in self._asks:
            wanted[ask.devices[0].id.driver if ask.devices else ""] += ask.request.count
        # The quota comes from slots, so the driver with as many devices is most likely theirs.
        order = sorted(wanted, key=lambda driver: (-wanted[driver], "gpu" not in driver))
        drivers = [driver for driver in order if wanted[driver] <= sum(self._quota.values())]
        return [drivers, *([one] for one in drivers if len(drivers) > 1)]

    def run(self, options: _Options, capped: Collection[str] = (), met: int = 0) -> _Owners | None:
        """`capped` are the drivers that keep to the quota. The options meet `met` constraints."""
        owners = self._assign(options, capped)
        if owners is None or met == len(self._constraints):
            return owners
        attribute, covered = self._constraints[met]
        values = {device: _value(device, attribute) for n in covered for device in options[n]}
        for shared in dict.fromkeys(filter(None, map(values.get, options[covered[0]]))):
            self._look(len(values))
            narrowed = [
                [device for device in own if values[device] == shared] if n in covered else own
                for n, own in enumerate(options)
            ]
            if found := self.run(narrowed, capped, met + 1):
                return found
        return None

    def _look(self, devices: int) -> None:
        self._looks += devices + 5
        if self._looks > MAX_LOOKS:
            raise _TooLongError("its claims take too long to search")

    def _assign(self, options: _Options, capped: Collection[str]) -> _Owners | None:
        """Give each request its count, and no device twice. An earlier one makes way if it can."""
        counts, options = list(self._counts), list(options)
        for numa, group in _by_numa(options, capped):  # a made-up request takes what is over
            counts.append(len(group) - self._quota.get(numa, 0))
            options.append(group[::-1])
        owners: _Owners = {}

        def take(position: int, visited: set[int]) -> bool:
            visited.add(position)
            self._look(len(own := options[position]))
            if (free := next((device for device in own if device not in owners), None)) is None:
                moved = (d for d in own if owners[d] not in visited and take(owners[d], visited))
                free = next(moved, None)
            if free is not None:
                owners[free] = position
            return free is not None

        real = len(self._counts)
        order = (*range(real, len(counts)), *range(real))
        if not all(take(position, set()) for position in order for _ in range(counts[position])):
            return None
        return {device: position for device, position in owners.items() if position < real}


def _by_numa(
    options: _Options, drivers: Collection[str]
) -> Iterator[tuple[int | None, list[NodeDevice]]]:
    """Yield the devices that each of these drivers has on each NUMA node."""
    for driver in drivers:
        groups: dict[int | None, list[NodeDevice]] = {}
        for device in dict.fromkeys(d for own in options for d in own if d.id.driver == driver):
            groups.setdefault(device.numa, []).append(device)
        yield from groups.items()


def _constraints(asks: Sequence[Ask]) -> list[tuple[str, tuple[int, ...]]]:
    """Return each constraint's attribute, with the positions of the requests that it covers."""
    found = dict.fromkeys(
        (match.attribute, covered)
        for need in dict.fromkeys(ask.need for ask in asks if ask.need.matches)
        for match in need.matches
        if (
            covered := tuple(
                position
                for position, ask in enumerate(asks)
                if ask.need == need and ask.request.name in (match.requests or [ask.request.name])
            )
        )
    )
    if len(found) > _MAX_REQUESTS:
        raise NotModelledError(f"its claims have more than {_MAX_REQUESTS} constraints")
    return list(found)


def _value(device: NodeDevice, attribute: str) -> object:
    """Return what a constraint compares. Versions are alike only if they are written alike."""
    found = device.published.values.get(attribute)
    if isinstance(found, tuple):
        raise NotModelledError(f"{device.id} has a list for {attribute}")
    return None if found is None else (type(found), found)  # 1 is not true


def _claimed(asks: Sequence[Ask], owners: Mapping[NodeDevice, int]) -> tuple[Claimed, ...]:
    devices: dict[str, list[tuple[str, NodeDevice]]] = {}
    for device, position in sorted(owners.items(), key=lambda pair: (pair[1], pair[0].id)):
        devices.setdefault(asks[position].need.name, []).append(
            (asks[position].request.name, device)
        )
    return tuple(Claimed(name, tuple(own)) for name, own in devices.items())
