"""The fewest pods whose exit makes room for another."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, combinations, islice

from numawise.admission.free import held_by_numa
from numawise.admission.pins import pins
from numawise.cluster.view import NodeView, without
from numawise.model.decision import Shortfall
from numawise.model.pod import Pod
from numawise.model.resources import NO_RESOURCES, Resources
from numawise.placement.device_sets import claimed_by, free_for, freed_by
from numawise.placement.fit import fit

MAX_TRIALS = 300
"""The most sets of pods to try on a node. Past it, the answer is minimal but maybe not smallest."""


def fewest_exits(
    view: NodeView,
    pod: Pod,
    candidates: Sequence[Pod],
    most: int | None = None,
    *,
    permitted: Callable[[Sequence[Pod]], bool] = lambda _: True,
) -> tuple[Pod, ...] | None:
    """Return the smallest set of `candidates`, pods of this node, without which the pod fits.

    Earlier candidates go first. Return None if there is no such set of at most `most` pods.
    """
    missing = view.requested + pod.shape.requests - view.allocatable
    missing = Resources(item for item in missing.items() if pod.shape.requests.amount(item[0]))
    useful = [
        other
        for other in candidates
        if (pod.shape.uses_headroom and other.shape.uses_headroom)
        or _may_help(view, other, missing)
    ]
    most = len(useful) if most is None else min(most, len(useful))

    def helps(leaving: Sequence[Pod]) -> bool:
        freed = sum((other.shape.requests for other in leaving), NO_RESOURCES)
        return not missing - freed and fit(without(view, leaving), pod).fits

    if not helps(useful):
        return None
    sets = chain.from_iterable(combinations(useful, size) for size in range(most + 1))
    for leaving in islice(sets, MAX_TRIALS):
        if permitted(leaving) and helps(leaving):
            return leaving
    if next(sets, None) is None:
        return None
    needed = useful
    for spared in reversed(useful):
        if helps(rest := [other for other in needed if other is not spared]):
            needed = rest
    return tuple(needed) if len(needed) <= most and permitted(needed) else None


def _may_help(view: NodeView, other: Pod, missing: Resources) -> bool:
    if view.dra and any(key == other.key for _, key in view.dra.held):
        return True
    return any(map(other.shape.requests.amount, missing)) or bool(
        view.states and pins(view.state.setup, other.shape).held
    )


def estimated_exits(view: NodeView, pod: Pod, shortfalls: Sequence[Shortfall]) -> int:
    """Estimate quickly how many pods must go, to choose the nodes worth a search."""
    in_total = 0
    for name, need in pod.shape.requests.items():
        if (lack := need + view.requested.amount(name) - view.allocatable.amount(name)) > 0:
            amounts = [other.shape.requests.amount(name) for other in view.pods]
            in_total = max(in_total, _count_to_cover(lack, amounts))
    claimed = claimed_by(needs := pod.constraints.claims)
    for name, free in free_for(view, needs).items() if needs else ():
        freed = list(freed_by(view, name).values())
        in_total = max(in_total, _count_to_cover(claimed[name] - free, freed))
    return max(in_total, min(_exits_by_zone(view, shortfalls), default=0), 1)


def _exits_by_zone(view: NodeView, shortfalls: Sequence[Shortfall]) -> Iterator[int]:
    zoned = [(one, dict(one.free_by_numa)) for one in shortfalls if one.free_by_numa]
    if not zoned or not view.states:
        return
    state = view.state
    holdings = [held_by_numa(state.setup.machine, held) for held in state.pods if held.parts]
    nothing = [0] * (len(state.pods) - len(holdings))
    for zone in state.setup.machine.numa_ids:
        yield max(
            _count_to_cover(
                one.need - free.get(zone, 0),
                [held.get((zone, one.resource), 0) for held in holdings] + nothing,
            )
            for one, free in zoned
        )


def _count_to_cover(lack: int, amounts: list[int]) -> int:
    return bisect_left(list(accumulate(sorted(amounts, reverse=True), initial=0)), lack)
