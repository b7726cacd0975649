"""The moves that would make room for the replacements, if possible before the drain begins."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from numawise.cluster.gangs import Quorum
from numawise.cluster.view import without
from numawise.placement.gang import Seat
from numawise.planning.defrag.rules import Rules
from numawise.planning.defrag.search import Answer, let_in
from numawise.planning.defrag.steps import Step, Steps, moved, recreated
from numawise.planning.drain.leaving import closed
from numawise.planning.drain.orders import Orders, try_orders
from numawise.planning.drain.trial import Arrival, Trial


class MovePlan(Struct, frozen=True):
    search: Answer
    steps: Steps | None
    """The moves and the replacements' bindings, in order; None if no plan was found."""
    then: Orders | None = None
    """The orders in which all fit after the moves; None if a move cannot end before the drain."""


def plan_moves(
    trial: Trial, arrivals: Sequence[Arrival], rules: Rules, budget: int, steps: int
) -> MovePlan:
    """`budget` is for the search, and `steps` for the orders of arrival after it."""
    pods = [pod for arrival in arrivals for pod in arrival]
    found = let_in(tuple(trial.index), pods, Quorum(len(pods)), rules, budget)
    if found.steps is None:
        return MovePlan(found, None)
    own = {pod.key for pod in pods}
    bindings = tuple(step for step in found.steps if step.pod.key in own)
    moves = tuple(step for step in found.steps if step.pod.key not in own)
    for first in (moves, _to_other_nodes(trial, moves, bindings)):
        with trial.undone():
            if first and _carry_out(trial, first):
                with trial.undone():
                    works = _carry_out(trial, bindings)
                if works:
                    return MovePlan(
                        found, first + bindings, try_orders(trial, arrivals, steps).orders
                    )
    return MovePlan(found, found.steps)


def checked_before(trial: Trial, drained: Sequence[str], plan: MovePlan) -> MovePlan:
    """Check the moves on the cluster as it is, where no pod has yet left for the drain."""
    if plan.then is None or plan.steps is None:
        return plan
    with trial.undone():
        for name in drained:
            trial.put(closed(trial.views[name], ()))
        works = _carry_out(trial, plan.steps[: 2 * len(moved(plan.steps))])
    return plan if works else replace(plan, then=None)


def _to_other_nodes(trial: Trial, moves: Steps, bindings: Steps) -> Steps:
    """Send each pod to another node. On its own, it would take its old place back."""
    evictions = tuple(step for step in moves if step.evicts)
    left = {step.node for step in evictions}
    steps: Steps = ()
    with trial.undone():
        if not _carry_out(trial, evictions + bindings):
            return ()
        for step in evictions:
            pod = recreated(step.pod)
            if not (best := trial.index.best(pod, 1, trial.views.keys() - left)):
                return ()
            trial.take(Seat(pod, node := best[0].view.node.name, best[0].fit))
            steps += step, Step(step.pod, node)
    return steps


def _carry_out(trial: Trial, steps: Steps) -> bool:
    for step in steps:
        if step.evicts:
            trial.put(without(trial.views[step.node], [step.pod]))
        elif (found := trial.index.verdict(pod := recreated(step.pod), step.node)).fits:
            trial.take(Seat(pod, step.node, found))
        else:
            return False
    return True
