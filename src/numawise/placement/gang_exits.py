"""Which pods must leave, on which nodes, for a gang's minimum to fit."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain

from msgspec import Struct

from numawise.cluster.gangs import Gang, gang_key
from numawise.cluster.view import NodeView, without
from numawise.model.cluster import DisruptionBudget
from numawise.model.job import Job
from numawise.model.pod import Pod
from numawise.placement.exits import estimated_exits
from numawise.placement.fit import bind, fit, fit_together
from numawise.placement.gang import Allowed, Seating, seat_gang
from numawise.placement.index.nodes import NodeIndex
from numawise.placement.preemption import Loss, covers

Costs = Mapping[str, int]
"""By key, the pods that may leave. Those of a higher cost go only if the lower will not do."""


class Clearance(Struct, frozen=True):
    seats: Mapping[str, Sequence[Pod]]
    """By node, the members in the order to bind them."""
    leaving: tuple[Pod, ...]


def clear_for(
    gang: Gang,
    views: Sequence[NodeView],
    allowed: Allowed,
    costs: Costs,
    lost: Loss = tuple,
    budgets: Collection[DisruptionBudget] = (),
) -> Job[Clearance | None]:
    """Find pods without which the whole minimum fits, and of which none could stay.

    No pod goes whose cost is higher than need be. Nodes are emptied of the others, the cheapest
    first, until the gang fits. Then whatever can comes back.
    """
    pods = {pod.key: pod for view in views for pod in view.pods}
    while found := (yield from _Clearing(gang, views, allowed, costs, lost).run()):
        for budget in budgets:
            covered = [pod.key for pod in found.leaving if covers(budget, pod)]
            if len(covered) > max(budget.allowed, 0):
                break
        else:
            return found
        may_go = covered[: max(budget.allowed, 0)]
        staying = {key for key in covered if key not in may_go}
        staying |= {k for k, pod in pods.items() if covers(budget, pod) and k not in may_go}
        rest = {
            key: cost
            for key, cost in costs.items()
            if key in pods and staying.isdisjoint(pod.key for pod in lost([pods[key]]))
        }
        if len(rest) == len(costs):  # only together do they take their gangs with them
            rest = {key: cost for key, cost in rest.items() if not pods[key].gang}
        if len(rest) == len(costs):
            return None
        costs = rest
    return None


class _Clearing:
    def __init__(
        self, gang: Gang, views: Sequence[NodeView], allowed: Allowed, costs: Costs, lost: Loss
    ) -> None:
        self._gang, self._allowed, self._costs, self._lost = gang, allowed, costs, lost
        self._views = {view.node.name: view for view in views}
        self._kinds = list({p.likeness: p for p in gang.waiting}.values())
        self._index = NodeIndex()
        self._emptied: dict[str, NodeView] = {}

    def run(self) -> Job[Clearance | None]:
        costs = self._costs
        levels = sorted({0, *costs.values()})
        low, high = 0, len(levels) - 1
        if (yield from self._empty(costs, levels[high])).lacking:
            return None
        while low < high:
            if (yield from self._empty(costs, levels[middle := (low + high) // 2])).lacking:
                low = middle + 1
            else:
                high = middle
        best = yield from self._empty(costs, levels[high])
        keys = {}
        for name in dict.fromkeys(n for pod in self._kinds for n in self._index.possible(pod)):
            keys[name] = self._price(name)
            yield
        order = sorted(keys, key=keys.__getitem__)
        low, high = 0, len(order)
        while low < high:
            count = (low + high) // 2 if low or high < len(order) else 0
            for position, name in enumerate(order):
                view = self._emptied[name] if position < count else self._views[name]
                if self._index.get(name) is not view:
                    self._index.put(view)
                    yield
            if (seating := (yield from self._seat())).lacking:
                low = count + 1
            else:
                high, best = count, seating
        return (yield from self._reprieved(best, set(order[:high])))

    def _empty(self, costs: Costs, level: int) -> Job[Seating]:
        """Seat the gang with every pod gone that costs no more than this."""
        self._costs = {key: cost for key, cost in costs.items() if cost <= level}
        for name, view in self._views.items():
            leavers, known = self._leavers(name), self._emptied.get(name)
            if known is None or len(known.pods) != len(view.pods) - len(leavers):
                self._emptied[name] = without(view, leavers)
                self._index.put(self._emptied[name])
            yield
        return (yield from self._seat())

    def _seat(self) -> Job[Seating]:
        gang, index = self._gang, self._index
        before = {view.node.name: view for view in index}
        seating = yield from seat_gang(
            index, gang.waiting, gang.needed, self._allowed, started=False
        )
        for name in {seat.node for seat in seating.seats}:
            index.put(before[name])
            yield
        return seating

    def _leavers(self, name: str) -> list[Pod]:
        """Return the node's pods that may leave, the cheapest and then the newest first."""
        pods = [pod for pod in reversed(self._views[name].pods) if pod.key in self._costs]
        return sorted(pods, key=lambda pod: (self._costs[pod.key], len(self._lost([pod]))))

    def _price(self, name: str) -> tuple[float, int, str]:
        """Estimate what one more member costs here. A victim gang's nodes sort together."""
        view, leavers = self._views[name], self._leavers(name)
        pod = next((one for one in self._kinds if fit(self._emptied[name], one).fits), None)
        if pod is None or not leavers:
            return float("inf"), 0, ""
        for member in self._gang.waiting:
            if member.likeness == pod.likeness:
                if not (found := fit(view, member)).fits:
                    pod = member
                    break
                view = bind(view, member, found, started=False)
        at = bisect_left(
            range(1, len(leavers)), True, key=lambda n: fit(without(view, leavers[:n]), pod).fits
        )
        last, exits = leavers[at], estimated_exits(view, pod, found.shortfalls)
        return self._costs[last.key], max(exits, len(self._lost([last]))), str(gang_key(last))

    def _reprieved(self, seating: Seating, emptied: set[str]) -> Job[Clearance]:
        seats: dict[str, list[Pod]] = {}
        for seat in seating.seats:
            seats.setdefault(seat.node, []).append(seat.pod)
        leaving = {name: self._leavers(name) * (name in emptied) for name in seats}
        nodes = {pod.key: name for name, pods in leaving.items() for pod in pods}

        def keep(pods: Iterable[Pod]) -> None:
            keys = {pod.key for pod in pods}
            rest = {
                name: [pod for pod in leaving[name] if pod.key not in keys]
                for name in {nodes[key] for key in keys}
            }
            if all(fit_together(without(self._views[n], rest[n]), seats[n]) for n in rest):
                leaving.update(rest)

        units: dict[object, list[Pod]] = {}
        for pod in chain(*leaving.values()):
            units.setdefault(gang_key(pod) or pod.key, []).append(pod)
        for unit in sorted(units.values(), key=self._worth)[::-1]:
            keep(unit)
            yield
        for pod in [pod for pod in chain(*leaving.values()) if pod.gang]:
            keep([pod])  # the rest of its gang may then be enough
            yield
        return Clearance(seats, self._lost(chain(*leaving.values())))

    def _worth(self, pods: list[Pod]) -> tuple[int, int]:
        return max(self._costs[pod.key] for pod in pods), len(self._lost(pods))
