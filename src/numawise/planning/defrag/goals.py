"""What a plan is for, and the fewest moves that it could take."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, pairwise
from math import ceil, inf

from msgspec import Struct

from numawise.cluster.gangs import Quorum, roles_of
from numawise.cluster.view import NodeView
from numawise.model.decision import Shortfall
from numawise.model.dra import Request
from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import CpuPolicy
from numawise.model.pod import Pod
from numawise.model.resources import CPU, MEMORY
from numawise.placement.device_sets import devices_in, free_for
from numawise.planning.defrag.room import Room
from numawise.planning.defrag.rules import Rules

Price = tuple[int, float]
"""A sort of place, and the least share of moves that opens one."""
_KINDS_PRICED = 8  # any of them gives a lower bound, and each costs a pass over the nodes


class Goal(Struct, frozen=True):
    """Places for enough of some waiting pods, or else `zones` whole NUMA nodes."""

    pods: tuple[Pod, ...] = ()
    needed: Quorum = Quorum()
    zones: int = 0
    musts: tuple[tuple[Pod, int], ...] = ()
    """A pod of each kind that the quorum cannot do without, and how many of that kind it takes."""

    def prices(self, room: Room) -> list[Price]:
        """Return the price of each of the node's places."""
        if self.pods:
            return [
                (sort, price)
                for sort, (pod, count) in enumerate(self.musts)
                for price in _shares(room.least_exits_for_each(pod, count))
            ]
        holders = zone_holders(room.view)
        spans = Counter(key for keys in holders.values() for key in keys)
        movable = {pod.key for pod in room.movable}
        return [
            (0, sum(1 / spans[key] for key in keys) if keys <= movable else inf)
            for keys in holders.values()
        ]

    def least_moves(self, prices: Mapping[Price, int], placed: Collection[Pod] = ()) -> float:
        """Return a lower bound on the moves, given the number of places at each price."""
        if not self.pods:
            return _cheapest(prices, 0, self.zones)
        kinds = Counter(pod.likeness for pod in placed)
        wanted = (count - kinds[pod.likeness] for pod, count in self.musts)
        return max((_cheapest(prices, i, n) for i, n in enumerate(wanted) if n > 0), default=0)


def room_for(pods: Sequence[Pod], needed: Quorum) -> Goal:
    kinds: dict[Hashable, list[Pod]] = {}
    for pod in sorted(pods, key=size_of, reverse=True):
        kinds.setdefault(pod.likeness, []).append(pod)
    roles = roles_of(pods)
    counts = ((own[0], needed.less(roles - roles_of(own)).count) for own in kinds.values())
    musts = tuple(islice(((pod, count) for pod, count in counts if count), _KINDS_PRICED))
    return Goal(tuple(pods), needed, musts=musts)


def size_of(pod: Pod) -> tuple[int, int, int]:
    requests = pod.shape.requests
    return len(requests), requests.amount(CPU), requests.amount(MEMORY)


def _cheapest(prices: Mapping[Price, int], sort: int, wanted: int) -> float:
    total = 0.0
    for price in sorted(prices):
        if price[0] == sort and (taken := min(wanted, prices[price])):
            wanted, total = wanted - taken, total + taken * price[1]
    return inf if wanted or total == inf else ceil(total - 1e-6)


def _shares(totals: Sequence[float]) -> list[float]:
    """Split the costs of 1, 2, ... places into rising prices whose sums never exceed them."""
    runs: list[tuple[float, int]] = []
    for before, after in pairwise((0, *totals)):
        cost, count = after - before, 1
        while runs and runs[-1][0] * count > cost * runs[-1][1]:
            more, places = runs.pop()
            cost, count = cost + more, count + places
        runs.append((cost, count))
    return [cost / count for cost, count in runs for _ in range(count)]


def zone_holders(view: NodeView) -> dict[int, set[str]]:
    """Return, for each NUMA node that a pod could have whole, the keys of pods that may use it."""
    if not view.states or view.node.cordoned:
        return {}
    setup = view.state.setup
    if setup.config.cpu_policy is not CpuPolicy.STATIC and not setup.managed:
        return {}
    machine = setup.machine
    holders: dict[int, set[str]] = {
        zone: set() for zone in machine.numa_of(machine.cpus - setup.reserved_cpus)
    }
    for held in view.state.pods:
        for zone in holders.keys() & (held.numa(machine) if held.containers else EMPTY):
            holders[zone].add(held.key)
    if view.dra:  # the kubelet does not know of claimed devices
        devices = view.dra.offer.by_id
        for one, key in view.dra.held:
            if one in devices and (numa := devices[one].numa) is not None and numa in holders:
                holders[numa].add(key)
    return holders


def whole_zones(view: NodeView) -> IdSet:
    """Return the NUMA nodes on which nothing is pinned, and no device is claimed."""
    return IdSet.of(zone for zone, keys in zone_holders(view).items() if not keys)


def count_whole(views: Iterable[NodeView]) -> int:
    return sum(len(whole_zones(view)) for view in views)


def short_in_all(
    views: Collection[NodeView], pods: Sequence[Pod], count: int, rules: Rules
) -> list[Shortfall]:
    """Return what the whole cluster lacks for any `count` of the pods, so that no move helps."""
    short = []
    for name in dict.fromkeys(name for pod in pods for name in pod.shape.requests):
        need = sum(sorted(pod.shape.requests.amount(name) for pod in pods)[:count])
        free = sum(max(v.allocatable.amount(name) - v.requested.amount(name), 0) for v in views)
        if need > free:
            short.append(Shortfall(name, need, free))
    return [*short, *_short_of_claimed(views, pods, count, rules)]


def _short_of_claimed(
    views: Collection[NodeView], pods: Sequence[Pod], count: int, rules: Rules
) -> Iterator[Shortfall]:
    kinds = dict.fromkeys(pod.constraints.claims for pod in pods if _requests(pod))
    if not all(free_for(view, needs) for needs in kinds for view in views):
        return
    classes = {one.selectors: one.device_class for pod in pods for one in _requests(pod)}
    for selectors, name in classes.items():
        need = sum(sorted(_taken_by(pod, selectors) for pod in pods)[:count])
        free = sum(_most_free(view, selectors, rules) for view in views)
        if need > free:
            yield Shortfall(f"matching {name} devices", need, free)


def _requests(pod: Pod) -> list[Request]:
    """Return the requests that surely take devices. Another pod may bring a shared claim's."""
    return [one for need in pod.constraints.claims if not need.shared for one in need.requests]


def _taken_by(pod: Pod, selectors: tuple[str, ...]) -> int:
    return sum(one.count for one in _requests(pod) if set(selectors) <= set(one.selectors))


def _most_free(view: NodeView, selectors: tuple[str, ...], rules: Rules) -> int:
    """Count the matching devices that are free, or whose holder could move and do with others."""
    if not view.dra:
        return 0
    ids = {device.id for device in devices_in(view, selectors) or ()}
    held = Counter(key for one, key in view.dra.held if one in ids)
    movable = (pod for pod in view.pods if pod.key in held and not rules.why_fixed(pod))
    spare = sum(max(held[pod.key] - _taken_by(pod, selectors), 0) for pod in movable)
    return len(ids - view.dra.taken) + spare
