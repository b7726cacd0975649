"""A quick search finds a plan. Unless arithmetic shows it to be least, a complete one follows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import inf

from msgspec import Struct

from numawise.admission.budget import Budget, NoAnswer
from numawise.cluster.view import NodeView
from numawise.model.pod import Pod
from numawise.model.resources import CPU
from numawise.placement.index.nodes import NodeIndex
from numawise.planning.defrag.chains import Chains
from numawise.planning.defrag.exhaustive import Exhaustive
from numawise.planning.defrag.goals import Goal, count_whole, exceeds_totals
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
    """The most NUMA nodes that a plan was found for, if none frees all that were asked for."""


def let_in(views: Sequence[NodeView], pod: Pod, rules: Rules, limit: int) -> Answer:
    """Find the fewest moves after which the pod and every moved pod are admitted."""
    pod = recreated(pod)
    if best := NodeIndex(views).best(pod):
        return Answer((Step(pod, best[0].view.node.name),), True, 0)
    if exceeds_totals(views, pod):
        return Answer(None, True, None)
    return _search(views, Goal(pod), 1, rules, limit)


def free_zones(views: Sequence[NodeView], count: int, rules: Rules, limit: int) -> Answer:
    """Find the fewest moves after which `count` more NUMA nodes have nothing pinned on them."""
    return _search(views, Goal(None, count_whole(views) + count), count, rules, limit)


def _search(views: Sequence[NodeView], goal: Goal, more: int, rules: Rules, limit: int) -> Answer:
    rooms = [Room(view, _movable(view, rules)) for view in views]
    bound = goal.least_moves(Counter(price for room in rooms for price in goal.prices(room)))
    if bound == inf:
        return Answer(None, True, None)
    least, by_name = max(int(bound), 1), {view.node.name: view for view in views}

    def achieves(steps: Steps) -> bool:
        if (after := replayed(by_name, steps)) is None or goal.pod:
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
    if goal.pod:
        return (steps := chains.plan_for(goal.pod, least)), int(steps is not None)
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
    yield (*first, *(step for step in steps if step not in first))
    yield steps
