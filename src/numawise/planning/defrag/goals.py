"""What a plan is for, and the fewest moves that it could take."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from math import ceil, inf

from msgspec import Struct

from numawise.cluster.view import NodeView
from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import CpuPolicy
from numawise.model.pod import Pod
from numawise.planning.defrag.room import Room


class Goal(Struct, frozen=True):
    """The goal of `count` open places: one for a pending pod, or else whole NUMA nodes."""

    pod: Pod | None = None
    count: int = 1

    def prices(self, room: Room) -> list[float]:
        """Return, for each of the node's places, the least share of moves that opens it."""
        if self.pod:
            return [room.least_exits(self.pod)]
        holders = zone_holders(room.view)
        spans = Counter(key for keys in holders.values() for key in keys)
        movable = {pod.key for pod in room.movable}
        return [
            sum(1 / spans[key] for key in keys) if keys <= movable else inf
            for keys in holders.values()
        ]

    def least_moves(self, prices: Mapping[float, int]) -> float:
        """Return a lower bound on the moves, given the number of places at each price."""
        wanted, total = self.count, 0.0
        for price in sorted(prices):
            if taken := min(wanted, prices[price]):
                wanted, total = wanted - taken, total + taken * price
        return inf if wanted or total == inf else ceil(total - 1e-6)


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
    return holders


def whole_zones(view: NodeView) -> IdSet:
    """Return the NUMA nodes on which nothing is pinned."""
    return IdSet.of(zone for zone, keys in zone_holders(view).items() if not keys)


def count_whole(views: Iterable[NodeView]) -> int:
    return sum(len(whole_zones(view)) for view in views)


def exceeds_totals(views: Collection[NodeView], pod: Pod) -> bool:
    """Tell whether the whole cluster has less free than the pod requests, so no move helps."""
    return any(
        need > sum(max(v.allocatable.amount(r) - v.requested.amount(r), 0) for v in views)
        for r, need in pod.shape.requests.items()
    )
