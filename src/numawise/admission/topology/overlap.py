"""What `best-effort` settles for when no set of NUMA nodes is preferred by every resource.

The kubelet intersects one hint of each resource, in every combination, and wants an overlap as
wide as the widest resource needs. A set is such an overlap if each node outside it is left out
by at least one resource. A resource can leave out nodes as long as its spare supply lasts, so
this is a packing problem: share the outside nodes among the resources' spares.
"""

from collections.abc import Sequence
from itertools import accumulate, compress
from math import inf

from msgspec import Struct

from numawise.admission.budget import Budget
from numawise.admission.topology.hints import Hints, Need, meets
from numawise.admission.topology.masks import (
    Distances,
    closest_mask,
    lowest_mask,
    narrowest_width,
    total_distance,
)
from numawise.model.idset import ids_of

_ROUNDING = 1e-9
_Kept = tuple[int, ...]
"""The nodes that each resource still has; empty where spares alone tell."""


def best_overlap(
    resources: Sequence[Hints], everywhere: int, distances: Distances | None, budget: Budget
) -> int | None:
    """Return the best overlap, or None if there is none. Each resource must have a hint."""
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
    """Return the common nodes and flexible resources, as each takes a listed hint or a subset."""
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


class _Way(Struct, order=True):
    """One resource leaving out one node."""

    share: float
    """The mean part of its spares that this uses."""
    resource: int
    costs: int
    """The cost to each of the resource's needs, packed into that need's bit field."""


class _Packing:
    """The resources' spares, as fields of one integer, so that one subtraction charges a node.

    Each field has a guard bit on top, which is borrowed when that spare runs out.
    """

    def __init__(self, ids: list[int], resources: list[Hints], budget: Budget) -> None:
        self._ids, self._resources, self._budget = ids, resources, budget
        self._additive = all(need.additive for hints in resources for need in hints.needs)
        self._spares = self._guards = self._widest = 0
        self._worth = 0.0
        ways: dict[int, list[_Way]] = {node: [] for node in ids}
        for resource, hints in enumerate(resources):
            for node, way in self._add_fields(resource, hints).items():
                ways[node].append(way)
        self._ways = {node: sorted(some) for node, some in ways.items()}
        self._least = {node: ways[0].share if ways else inf for node, ways in self._ways.items()}
        costly = (node for node in ids if self._least[node] or not self._additive)
        self._hardest_first = sorted(costly, key=lambda node: -self._least[node])
        self._enough: int | None = None
        """The nodes that stayed in the last packing found. It often answers the next question."""

    def _add_fields(self, resource: int, hints: Hints) -> dict[int, _Way]:
        """Add the resource's spares, and return the nodes that it could leave out."""
        ways = {node: _Way(0.0, resource, 0) for node in self._ids}
        for need in hints.needs:
            spare, shift = need.supplied(hints.within.bits) - need.amount, self._guards.bit_length()
            guard, unit = 1 << spare.bit_length(), 1 / (spare * len(hints.needs)) if spare else 0.0
            self._spares |= (guard | spare) << shift
            self._guards |= guard << shift
            self._widest = max(self._widest, (guard - 1) << shift, key=int.bit_count)
            self._worth += spare * unit
            for node, cost in _own_supply(need).items():
                if cost > spare:
                    ways.pop(node, None)
                elif way := ways.get(node):
                    way.share += cost * unit
                    way.costs |= cost << shift
        return ways

    def viable(self, chosen: int, below: int, left: int) -> bool:
        """Tell whether all but `chosen` and `left` more of the lowest `below` can be left out."""
        limit = self._ids[below - 1] if left else -1
        if self._enough is not None:
            more = self._enough & ~chosen
            if more.bit_count() <= left and not more >> (limit + 1):
                return True
        nodes = [node for node in self._hardest_first if not chosen >> node & 1]
        self._budget.spend(1 + len(nodes) // 8)
        staying = self._pack(nodes, limit, left)
        if staying is not None:
            self._enough = chosen | staying
        return staying is not None

    def _pack(self, nodes: list[int], limit: int, left: int) -> int | None:
        """Find at most `left` of the nodes up to `limit`, such that the others can be left out."""
        floor = _Floor([self._least[node] for node in nodes], [node <= limit for node in nodes])
        guards, others = self._guards, ~self._widest
        failed: dict[object, int] = {}

        def pack(at: int, left: int, spares: int, worth: float, kept: _Kept) -> int | None:
            if at == len(nodes):
                return 0
            # Having failed with some spare, it fails with less.
            key = at, left, spares & others, kept
            if failed.get(key, -1) >= spares:
                return None
            self._budget.spend()
            if floor.of(at, left) > worth + _ROUNDING:
                return None
            node = nodes[at]
            may_stay = left and node <= limit
            if may_stay and (rest := pack(at + 1, left - 1, spares, worth, kept)) is not None:
                return rest | 1 << node
            for way in self._ways[node]:
                after = spares - way.costs
                fewer = kept and self._without(kept, way.resource, node)
                if after & guards == guards and fewer is not None:
                    rest = pack(at + 1, left, after, worth - way.share, fewer)
                    if rest is not None:
                        return rest
            failed[key] = spares
            return None

        within = () if self._additive else tuple(hints.within.bits for hints in self._resources)
        return pack(0, left, self._spares, self._worth, within)

    def _without(self, kept: _Kept, resource: int, node: int) -> _Kept | None:
        nodes = kept[resource] & ~(1 << node)
        if not meets(self._resources[resource].needs, nodes):
            return None
        return (*kept[:resource], nodes, *kept[resource + 1 :])


class _Floor:
    """The least that nodes, sorted by falling cost, must use if the dearest that may stay do."""

    def __init__(self, costs: list[float], may_stay: list[bool]) -> None:
        costs, may_stay = costs[::-1], may_stay[::-1]
        fixed = [0.0 if stays else cost for cost, stays in zip(costs, may_stay, strict=True)]
        self._fixed = [0.0, *accumulate(fixed)][::-1]
        self._optional = [0.0, *accumulate(compress(costs, may_stay))]
        self._count = [*accumulate(may_stay, initial=0)][::-1]

    def of(self, start: int, staying: int) -> float:
        going = self._count[start] - staying
        return self._fixed[start] + (self._optional[going] if going > 0 else 0.0)


def _own_supply(need: Need) -> dict[int, int]:
    """Return what is surely lost with each node: supply that no other node shares."""
    alone = tuple(entry for entry in need.supply if entry[0].bit_count() == 1)
    return Need(need.amount, alone).by_node()
