"""Replacements that wait for pods to leave, while a budget keeps those pods until they run."""

from collections.abc import Iterator, Mapping, Sequence

from numawise.cluster.view import NodeView
from numawise.model.cluster import DisruptionBudget
from numawise.model.pod import Pod
from numawise.planning.defrag.steps import recreated
from numawise.planning.drain.budgets import DISRUPTION_BUDGET
from numawise.planning.drain.leaving import closed
from numawise.planning.drain.stranded import Stranded
from numawise.planning.drain.trial import Trial


def deadlocked(
    trial: Trial, before: Mapping[str, NodeView], slowed: Mapping[DisruptionBudget, Sequence[Pod]]
) -> Iterator[Stranded]:
    """Try each kind of pod as the first to go. The trial has the nodes of `before` emptied."""
    for budget, pods in slowed.items():
        ruled = (pod for pod in pods if pod.controller and pod.constraints.peers)
        for pod in {recreated(pod).likeness: pod for pod in ruled}.values():
            kept = [other for other in pods if other is not pod][budget.allowed - 1 :]
            if trial.index.best(recreated(pod)) and not _fits_beside(trial, before, pod, kept):
                message = (
                    "the drain may never end: its replacement fits no node while"
                    f" {kept[0].full_name} is on {kept[0].node_name}, and disruption budget"
                    f" {budget.full_name} keeps that pod until a replacement is ready"
                )
                yield Stranded(pod, DISRUPTION_BUDGET, message, unknown=True)


def _fits_beside(trial: Trial, before: Mapping[str, NodeView], pod: Pod, kept: list[Pod]) -> bool:
    keys = {one.key for one in kept}
    with trial.undone():
        for view in (before[name] for name in {one.node_name for one in kept}):
            gone = [one for one in view.pods if not (one.belongs_to_node or one.key in keys)]
            trial.put(closed(view, gone))
        return bool(trial.index.best(recreated(pod)))
