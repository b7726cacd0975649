"""What `best-effort` settles for when no set of NUMA nodes is preferred by every resource.

The kubelet intersects one hint of each resource, in every combination, and wants an overlap as
wide as the widest resource needs. A set is such an overlap if each node outside it is left out
by at least one resource. A resource can leave out nodes as long as its spare supply lasts, so
this is a packing problem: share the outside nodes among the resources' spares.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import inf

from msgspec import Struct

from numawise.admission.budget import Budget
from numawise.admission.hints import Hints, Need, meets
from numawise.admission.masks import (
    Distances,
    closest_mask,
    lowest_mask,
    narrowest_width,
    total_distance,
)
from numawise.model.idset import ids_of

_ROUNDING = 1e-9


def best_overlap(
    resources: Sequence[Hints], everywhere: int, distances: Distances | None, budget: Budget
) -> int | None:
    """`resources` each have at least one hint. None if no hints overlap."""
    wanted = max((_fewest_nodes(hints, budget) for hints in resources), default=0)

    def rank(width: int) -> tuple[bool, int]:
        return width > wanted, abs(width - wanted)

    def order(mask: int) -> tuple[tuple[bool, int], int, int]:
        return rank(mask.bit_count()), total_distance(mask, distances) if distances else 0, mask

    best = None
    for common, flexible in _choices(resources, everywhere, budget):
        size = common.bit_count()
        # A wider overlap is always easier, so nothing narrower is worth trying.
        for width in range(min(wanted, size) if flexible else size, size + 1):
            if best and rank(width) > rank(best.bit_count()):
                break
            if mask := _best_of_width(common, width, flexible, distances, budget):
                best = min(best or mask, mask, key=order)
                break
    return best


def _fewest_nodes(hints: Hints, budget: Budget) -> int:
    widths = [len(hint.numa) for hint in hints.listed]
    if width := narrowest_width(hints.within.bits, hints.needs, budget):
        widths.append(width)
    return min(widths)


def _choices(
    resources: Sequence[Hints], everywhere: int, budget: Budget
) -> list[tuple[int, list[Hints]]]:
    """Each resource takes a listed hint or some subset: the common nodes, and who is flexible."""
    choices: set[tuple[int, tuple[int, ...]]] = {(everywhere, ())}
    for number, hints in enumerate(resources):
        options: list[tuple[int, tuple[int, ...]]] = [(hint.numa.bits, ()) for hint in hints.listed]
        if hints.has_subsets:
            options.append((hints.within.bits, (number,)))
        budget.spend(1 + len(choices) * len(options) // 16)
        choices = {
            (common & nodes, flexible + more)
            for common, flexible in choices
            for nodes, more in options
            if common & nodes
        }
    ordered = sorted(choices, key=lambda choice: (-choice[0].bit_count(), choice))
    return [(common, [resources[n] for n in flexible]) for common, flexible in ordered]


def _best_of_width(
    common: int, width: int, flexible: list[Hints], distances: Distances | None, budget: Budget
) -> int | None:
    ids = ids_of(common)
    if width == len(ids):
        return common
    viable = _Packing(ids, flexible, budget).viable
    if distances:
        return closest_mask(ids, width, viable, distances, budget)
    # Capping a node's supply at the amount, as a cover may, also holds for what is kept here.
    needs = tuple(need for hints in flexible for need in hints.needs)
    return lowest_mask(ids, width, viable, needs, budget)


class _Way(Struct):
    """One resource leaving out one node."""

    share: float
    """The mean part of its spares that this uses."""
    resource: int
    costs: tuple[int, ...]
    """For every need of every resource."""


class _Packing:
    def __init__(self, ids: list[int], resources: list[Hints], budget: Budget) -> None:
        self._ids, self._resources, self._budget = ids, resources, budget
        needs = [(r, need) for r, hints in enumerate(resources) for need in hints.needs]
        self._spares = tuple(
            need.supplied(resources[r].within.bits) - need.amount for r, need in needs
        )
        self._additive = all(need.additive for _, need in needs)
        self._units = [
            1 / (spare * len(resources[r].needs)) if spare else 0.0
            for spare, (r, _) in zip(self._spares, needs, strict=True)
        ]
        own = [(r, _own_supply(need)) for r, need in needs]
        self._ways = {node: sorted(self._ways_of(node, own), key=_share) for node in ids}
        self._least = {node: ways[0].share if ways else inf for node, ways in self._ways.items()}
        costly = (node for node in ids if self._least[node] or not self._additive)
        self._hardest_first = sorted(costly, key=lambda node: -self._least[node])

    def _ways_of(self, node: int, own: list[tuple[int, dict[int, int]]]) -> Iterator[_Way]:
        for resource in range(len(self._resources)):
            costs = tuple(supply.get(node, 0) if r == resource else 0 for r, supply in own)
            if all(cost <= spare for cost, spare in zip(costs, self._spares, strict=True)):
                yield _Way(self._worth(costs), resource, costs)

    def _worth(self, amounts: tuple[int, ...]) -> float:
        return sum(amount * unit for amount, unit in zip(amounts, self._units, strict=True))

    def viable(self, chosen: int, below: int, left: int) -> bool:
        """Whether all but `chosen`, and `left` more of the lowest `below`, can be left out."""
        nodes = [node for node in self._hardest_first if not chosen >> node & 1]
        limit = self._ids[below - 1] if left else -1
        self._budget.spend(1 + len(nodes) // 8)
        floor = _Floor([self._least[node] for node in nodes], [node <= limit for node in nodes])
        widest = max(range(len(self._spares)), key=self._spares.__getitem__, default=0)
        failed: dict[object, tuple[int, ...]] = {}

        def pack(at: int, left: int, spares: tuple[int, ...], kept: tuple[int, ...]) -> bool:
            if at == len(nodes):
                return True
            # Having failed with some spare, it fails with less.
            key = at, left, spares[:widest], spares[widest + 1 :], None if self._additive else kept
            if key in failed and failed[key] >= spares:
                return False
            self._budget.spend()
            if floor.of(at, left) > self._worth(spares) + _ROUNDING:
                return False
            node = nodes[at]
            if left and node <= limit and pack(at + 1, left - 1, spares, kept):
                return True
            if any(pack(at + 1, left, *after) for after in self._leave_out(node, spares, kept)):
                return True
            failed[key] = spares
            return False

        return pack(0, left, self._spares, tuple(hints.within.bits for hints in self._resources))

    def _leave_out(
        self, node: int, spares: tuple[int, ...], kept: tuple[int, ...]
    ) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
        for way in self._ways[node]:
            after = tuple([spare - cost for spare, cost in zip(spares, way.costs, strict=True)])
            if after and min(after) < 0:
                continue
            if self._additive:
                yield after, kept
            elif meets(self._resources[way.resource].needs, kept[way.resource] & ~(1 << node)):
                r = way.resource
                yield after, (*kept[:r], kept[r] & ~(1 << node), *kept[r + 1 :])


class _Floor:
    """The least that nodes, sorted by falling cost, must use if the dearest that may stay do."""

    def __init__(self, costs: list[float], may_stay: list[bool]) -> None:
        pairs = list(zip(costs, may_stay, strict=True))[::-1]
        self._fixed = [0.0, *accumulate(0.0 if stays else cost for cost, stays in pairs)][::-1]
        self._optional = [0.0, *accumulate(cost for cost, stays in pairs if stays)]
        self._count = [0, *accumulate(int(stays) for _, stays in pairs)][::-1]

    def of(self, start: int, staying: int) -> float:
        return self._fixed[start] + self._optional[max(0, self._count[start] - staying)]


def _share(way: _Way) -> float:
    return way.share


def _own_supply(need: Need) -> dict[int, int]:
    """What is surely lost with each node: supply that no other node shares."""
    alone = tuple(entry for entry in need.supply if entry[0].bit_count() == 1)
    return Need(need.amount, alone).by_node()
