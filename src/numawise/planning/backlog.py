"""Pending pods, grouped by kind: where they would go, or what would let them in."""

from collections.abc import Hashable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from numawise.cluster.gangs import Gang, Key
from numawise.cluster.view import NodeView
from numawise.model.pod import Pod
from numawise.placement.constraints import unmet_constraint
from numawise.placement.index.nodes import NodeIndex
from numawise.placement.index.strategy import DEFAULT_STRATEGY
from numawise.planning.explain import explain_on
from numawise.planning.place import Outcome, place_in
from numawise.planning.ranking import cluster_mix
from numawise.planning.remedies.remedy import Remedy

_VERDICTS = 20_000
"""The most node verdicts to spend on remedies, so a larger cluster has them for fewer groups."""
_FEWEST_SEARCHES, _MOST_SEARCHES = 3, 50
_NEAREST_NODES = 100


class Group(Struct, frozen=True):
    outcomes: tuple[Outcome, ...]
    """The pods' outcomes. Either all are placed, or none is."""
    ahead: tuple[Pod, ...] = ()
    """The waiting pods that the first pod's refusal counts as placed on its nearest node."""
    alone: str | None = None
    """A node that a refused pod would fit if no other waiting pod were placed."""
    remedies: tuple[Remedy, ...] | None = None
    """The remedies for one pod, once those that fit are placed; None if not searched for."""


def backlog(
    views: Sequence[NodeView], pods: Sequence[Pod], gangs: Mapping[Key, Gang] | None = None
) -> list[Group]:
    """Group like pods. Those that fit nowhere come first, by priority and then by number."""
    if not pods:
        return []
    planned = NodeIndex(views, DEFAULT_STRATEGY, cluster_mix(views, pods))
    plan = place_in(planned, pods, gangs=gangs)
    alike: dict[Hashable, list[Outcome]] = {}
    for outcome in plan.outcomes:
        pod = outcome.pod
        kind = pod.namespace, pod.likeness, pod.priority, outcome.reason
        own_cause = "" if outcome.node or outcome.nearest else outcome.message
        alike.setdefault((kind, own_cause), []).append(outcome)
    ordered = sorted(alike.values(), key=lambda g: (bool(g[0].node), -g[0].pod.priority, -len(g)))
    refused = [group for group in ordered if group[0].node is None]

    before = {view.node.name: view for view in views}
    after = {view.node.name: _as_reserved(view, before[view.node.name]) for view in plan.views}
    turn = {pod.key: (-pod.priority, i) for i, pod in enumerate(pods)}
    contended = refused and plan.order
    today = NodeIndex(views, DEFAULT_STRATEGY, planned.mix) if contended else None
    searches = min(max(_VERDICTS // len(views), _FEWEST_SEARCHES), _MOST_SEARCHES)

    def remedies(pod: Pod) -> tuple[Remedy, ...]:
        """Search the nearest nodes first, unless the pod's rules reach across all."""
        if len(views) > _NEAREST_NODES and not (pod.constraints.peers or pod.constraints.claims):
            near = [after[name] for name in planned.nearest(pod, _NEAREST_NODES)]
            if found := explain_on(near, pod).remedies:
                return found
        return explain_on(list(after.values()), pod).remedies

    def left_out(group: list[Outcome], *, search: bool) -> Group:
        pod, nearest = group[0].pod, group[0].nearest
        if nearest is None:  # the cause is no node's, so room has nothing to do with it
            return Group(tuple(group))
        barred = unmet_constraint(after[nearest].node, pod.constraints)
        placed = () if barred else after[nearest].reserved
        ahead = tuple(other for other in placed if turn[other.key] < turn[pod.key])
        best = None if today is None else today.best(pod)
        return Group(
            tuple(group),
            placed if pod.constraints.peers else ahead,
            best[0].view.node.name if best else None,
            remedies(pod) if search else None,
        )

    groups = [left_out(group, search=i < searches) for i, group in enumerate(refused)]
    return groups + [Group(tuple(group)) for group in ordered[len(refused) :]]


def _as_reserved(planned: NodeView, today: NodeView) -> NodeView:
    """Mark the pods just placed, so that no remedy removes them: they do not run."""
    return replace(planned, reserved=planned.pods[len(today.pods) :])
