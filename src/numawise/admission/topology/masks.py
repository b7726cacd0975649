"""The search for the best set of NUMA nodes of one width, without trying every set.

Among sets of one width the kubelet takes the lowest bit mask, after the shortest mean distance
if asked to. So the highest node is chosen first, each as low as possible, and a branch is cut
as soon as no choice of the nodes below can complete it.
"""

from bisect import insort
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import accumulate

from numawise.admission.budget import Budget
from numawise.admission.topology.hints import Need, meets
from numawise.model.idset import ids_of

Distances = Mapping[int, Mapping[int, int]]
Viable = Callable[[int, int, int], bool]
"""A test of whether a choice may still succeed, given the chosen nodes, how many of the lowest
candidates remain, and how many more to choose. It must be exact when none are left to choose."""

_SCALE = 1 << 80  # puts bytes and device counts on one integer scale


def total_distance(nodes: int, distances: Distances) -> int:
    ids = ids_of(nodes)
    return sum(distances[a][b] for a in ids for b in ids)


def lowest_mask(
    ids: list[int], width: int, viable: Viable, needs: tuple[Need, ...] | None, budget: Budget
) -> int | None:
    """Return the lowest viable mask. Pass `needs` if supplying more of each is never worse."""
    prefixes = [0, *accumulate(1 << node for node in ids)]
    if viable(prefixes[width], 0, 0):
        return prefixes[width]
    betters = _lower_and_no_worse(ids, needs) if needs else [0] * len(ids)

    def complete(chosen: int, below: int, left: int, owed: int) -> int | None:
        if not left:
            return chosen
        for index in range(left - 1, below):
            node = 1 << ids[index]
            # The lowest mask has every lower node that is no worse than one of its own.
            still_owed = (owed | betters[index]) & ~node
            if still_owed > node or still_owed.bit_count() >= left:
                continue
            budget.spend()
            if index == left - 1:
                if viable(chosen | prefixes[left], 0, 0):
                    return chosen | prefixes[left]
            elif viable(chosen | node, index, left - 1) and (
                found := complete(chosen | node, index, left - 1, still_owed)
            ):
                return found
        return None

    return complete(0, len(ids), width, 0)


def _lower_and_no_worse(ids: list[int], needs: tuple[Need, ...]) -> list[int]:
    if not all(need.additive for need in needs):
        return [0] * len(ids)
    masks = [(1 << node) - 1 for node in ids]
    for need in needs:
        weights = _weights(ids, need)
        at_least, seen = {}, 0
        for weight, node in sorted(zip(weights, ids, strict=True), reverse=True):
            at_least[weight] = seen = seen | 1 << node
        masks = [mask & at_least[weight] for mask, weight in zip(masks, weights, strict=True)]
    return masks


def closest_mask(
    ids: list[int], width: int, viable: Viable, distances: Distances, budget: Budget
) -> int | None:
    """Return the viable mask with the least total distance, and of those the lowest."""
    both_ways = [[distances[a][b] + distances[b][a] for b in ids] for a in ids]
    nearest = [
        [0, *accumulate(sorted(distances[a][b] for b in ids if b != a)[:width])] for a in ids
    ]
    best: tuple[int, int] | None = None

    def explore(chosen: int, cost: int, joining: list[int], left: int) -> None:
        """Search on. `joining` is what each remaining candidate alone would add to the cost."""
        nonlocal best
        if not left:
            best = cost, chosen
            return
        floors = [extra + nearest[i][left - 1] for i, extra in enumerate(joining)]
        lower = sorted(floors[: left - 1])
        budget.spend(1 + len(joining) // 8)
        for index in range(left - 1, len(joining)):
            node = 1 << ids[index]
            if best is None or cost + floors[index] + sum(lower[: left - 1]) < best[0]:
                budget.spend()
                if viable(chosen | node, index, left - 1):
                    after = [a + b for a, b in zip(joining[:index], both_ways[index], strict=False)]
                    explore(chosen | node, cost + joining[index], after, left - 1)
            insort(lower, floors[index])

    explore(0, 0, [distances[node][node] for node in ids], width)
    return best[1] if best else None


def _weights(ids: list[int], need: Need) -> list[int]:
    by_node, most = need.by_node(), need.amount
    return [one if (one := by_node.get(node, 0)) < most else most for node in ids]


def covering(ids: list[int], needs: tuple[Need, ...]) -> Viable:
    """Return a test of whether the best of the remaining nodes could still meet every need."""
    rows = [_weights(ids, need) for need in needs]
    amounts = [need.amount for need in needs]
    if len(needs) > 1:
        # Their scaled sum cuts branches where some nodes have the CPUs and others the memory.
        scales = [_SCALE // max(1, *row) for row in rows]
        rows.append([_dot(column, scales) for column in zip(*rows, strict=True)])
        amounts.append(_dot(tuple(amounts), scales))
    columns = {1 << node: [row[i] for row in rows] for i, node in enumerate(ids)}
    missing = {0: amounts}
    best: dict[int, list[list[int]]] = {}

    def viable(chosen: int, below: int, left: int) -> bool:
        if not left:
            return meets(needs, chosen)
        parent = chosen & (chosen - 1)
        gaps = missing[chosen] = [
            gap - got for gap, got in zip(missing[parent], columns[chosen ^ parent], strict=True)
        ]
        if below not in best:
            best[below] = [list(accumulate(sorted(row[:below], reverse=True))) for row in rows]
        return all(gap <= top[left - 1] for gap, top in zip(gaps, best[below], strict=True))

    return viable


def _dot(values: tuple[int, ...], scales: list[int]) -> int:
    return sum(value * scale for value, scale in zip(values, scales, strict=True))


def best_cover(
    within: int, width: int, needs: tuple[Need, ...], distances: Distances | None, budget: Budget
) -> int | None:
    """Return the best `width` nodes of `within` that meet the needs."""
    ids = ids_of(within)
    if width > len(ids):
        return None
    if width == 1 and distances is None:
        return next((1 << node for node in ids if meets(needs, 1 << node)), None)
    ids = _possible_members(ids, width, needs)
    if width > len(ids):
        return None
    if distances is None:
        return lowest_mask(ids, width, covering(ids, needs), needs, budget)
    return closest_mask(ids, width, covering(ids, needs), distances, budget)


def _possible_members(ids: list[int], width: int, needs: tuple[Need, ...]) -> list[int]:
    """Leave out nodes that fall short even beside the best of the others."""
    for need in needs:
        weights = _weights(ids, need)
        others = sum(sorted(weights, reverse=True)[: width - 1])
        ids = [n for n, weight in zip(ids, weights, strict=True) if weight + others >= need.amount]
    return ids


def narrowest_width(within: int, needs: tuple[Need, ...], budget: Budget) -> int | None:
    """Return the fewest nodes of `within` that meet the needs, or None if even all do not."""
    if not within or not meets(needs, within):
        return None
    ids, width = ids_of(within), 1
    for need in needs:
        totals = accumulate(sorted(_weights(ids, need), reverse=True))
        width = max(width, 1 + sum(total < need.amount for total in totals))
    if len(needs) > 1 or (needs and not needs[0].additive):
        while best_cover(within, width, needs, None, budget) is None:
            width += 1
    return width


@lru_cache(maxsize=8192)
def preferred_width(within: int, capacity: tuple[Need, ...]) -> int:
    """Return the kubelet's ideal: the fewest nodes that would do if none were in use, else all."""
    return narrowest_width(within, capacity, Budget()) or within.bit_count()
