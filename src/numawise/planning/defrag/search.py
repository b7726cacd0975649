"""A quick search finds a plan. Unless arithmetic shows it to be least, a complete one follows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.budget import Budget, NoAnswer
from numawise.cluster.gangs import Quorum
from numawise.cluster.view import NodeView
from numawise.model.decision import Shortfall
from numawise.model.job import finished
from numawise.model.pod import Pod
from numawise.model.resources import CPU
from numawise.placement.gang import seat_gang
from numawise.placement.index.nodes import NodeIndex
from numawise.planning.defrag.chains import Chains
from numawise.planning.defrag.exhaustive import Exhaustive
from numawise.planning.defrag.goals import Goal, count_whole, room_for, short_in_all
from numawise.planning.defrag.room import Room
from numawise.planning.defrag.rules import Rules
from numawise.planning.defrag.steps import Step, Steps, moved, recreated, replayed


class Answer(Struct, frozen=True):
    steps: Steps | None
    """The steps in the order to carry them out; None if no plan was found."""
    proven: bool
    """Whether no plan has fewer moves, or none exists. If False, the budget ran out."""
    least: int | None
    """A lower bound on the moves of any plan; None if there can be no plan."""
    spent: int = 0
    within_reach: int = 0
    """The most NUMA nodes or pods that a plan was found for, if none is for all that were asked."""
    fit_now: int = 0
    """How many of the pods that are needed fit without a move."""
    short: tuple[Shortfall, ...] = ()
    """What the cluster as a whole has too little of."""
    obstacle: str = ""
    """What stops the first pod that is left out, on the nearest node and without moves."""


def let_in(
    views: Sequence[NodeView], pods: Sequence[Pod], needed: Quorum, rules: Rules, limit: int
) -> Answer:
    """Find the fewest moves after which enough of the pods, and every moved pod, are admitted."""
    pods = [recreated(pod) for pod in pods]
    seating = finished(seat_gang(NodeIndex(views), pods, needed))
    fit_now = max(needed.count - seating.lacking.count, 0)
    if not seating.lacking:
        return Answer(tuple(Step(s.pod, s.node) for s in seating.seats), True, 0, fit_now=fit_now)
    if short := short_in_all(views, pods, needed.count, rules):
        return Answer(None, True, None, fit_now=fit_now, short=tuple(short))
    floor = 0 if seating.cut_short else 1
    answer = _search(views, room_for(pods, needed), needed.count, rules, limit, floor)
    reach = answer.within_reach if answer.within_reach > fit_now else 0
    return replace(answer, within_reach=reach, fit_now=fit_now, obstacle=seating.obstacle)


def free_zones(views: Sequence[NodeView], count: int, rules: Rules, limit: int) -> Answer:
    """Find the fewest moves after which `count` more NUMA nodes have nothing pinned on them."""
    return _search(views, Goal(zones=count_whole(views) + count), count, rules, limit)


def _search(
    views: Sequence[NodeView], goal: Goal, more: int, rules: Rules, limit: int, floor: int = 1
) -> Answer:
    """Open `more` places. It is known that fewer moves than `floor` will not do."""
    rooms = [Room(view, _movable(view, rules)) for view in views]
    bound = goal.least_moves(Counter(price for room in rooms for price in goal.prices(room)))
    if bound == inf:
        return Answer(None, True, None)
    least, by_name = max(int(bound), floor), {view.node.name: view for view in views}

    def achieves(steps: Steps) -> bool:
        if (after := replayed(by_name, steps)) is None or goal.pods:
            return after is not None
        return count_whole(after.values()) - count_whole(map(by_name.__getitem__, after)) >= more

    budget = Budget(limit * 3 // 4)
    best, opened = _quick_plan(Chains(rooms, rules, budget), goal, least, more)
    best = best if opened >= more else None
    budget.limit = limit
    most = len(moved(best)) - 1 if best else sum(len(room.movable) for room in rooms)
    with suppress(NoAnswer):
        exhaustive = Exhaustive(rooms, goal, rules, budget) if least <= most else None
        while exhaustive and least <= most:
            if shorter := exhaustive.plan(least):
                best, most = shorter, least - 1
            else:
                least += 1
    if best is None:
        return Answer(None, least > most, None if least > most else least, budget.spent, opened)
    return Answer(next(filter(achieves, _orders(best))), least > most, least, budget.spent)


def _quick_plan(chains: Chains, goal: Goal, least: int, more: int) -> tuple[Steps | None, int]:
    """Return the quick search's plan, and the number of places that it opens."""
    if goal.pods:
        steps, lacking = chains.plan_for(goal, least)
        return steps, more - lacking.count
    found: tuple[Steps | None, int] = None, 0
    with suppress(NoAnswer):
        for longer in chains.plans_to_free(more):
            found = longer
    return found


def _movable(view: NodeView, rules: Rules) -> list[Pod]:
    """Return the pods that may move: lowest priority first, then smallest, then newest."""
    allowed = (pod for pod in reversed(view.pods) if not rules.why_fixed(pod))
    return sorted(allowed, key=lambda pod: (pod.priority, pod.shape.requests.amount(CPU)))


def _orders(steps: Steps) -> Iterator[Steps]:
    """Yield the moves in several orders, gentlest first: one pod down at a time, pending last."""
    evicting = {step.pod.key: step for step in steps if step.evicts}
    bindings = [step for step in steps if step.pod.key in evicting and not step.evicts]
    waiting = [step for step in steps if step.pod.key not in evicting]
    for order in (bindings, bindings[::-1]):
        yield (*(one for step in order for one in (evicting[step.pod.key], step)), *waiting)
    away = [step for step in reversed(bindings) if step.node != evicting[step.pod.key].node]
    first = [one for step in away for one in (evicting[step.pod.key], step)]
    early = {step.pod.key for step in away}
    yield (*first, *(step for step in steps if step.pod.key not in early))
    yield steps
