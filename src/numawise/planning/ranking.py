"""Every node's verdict and score for one pod, in the order that `place` prefers."""

from collections.abc import Iterable, Sequence
from itertools import chain

from msgspec import Struct

from numawise.cluster.view import NodeView
from numawise.model.fit import Fit
from numawise.model.pod import Pod
from numawise.placement.conflicts import judged
from numawise.placement.fit import fit
from numawise.placement.index.demand import Mix, asked_by, mix_of
from numawise.placement.index.nodes import NodeIndex
from numawise.placement.index.strategy import DEFAULT_STRATEGY, AnyStrategy
from numawise.placement.index.tiers import tier
from numawise.placement.peers import Census


class Ranked(Struct, frozen=True):
    view: NodeView
    fit: Fit
    score: int | None
    """The strategy's score from 0 to 100; None if the pod does not fit and is not reclaimed."""


def waiting(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.is_waiting]


def cluster_mix(views: Iterable[NodeView], waiting_pods: Iterable[Pod]) -> Mix:
    return mix_of(map(asked_by, chain(waiting_pods, *(view.pods for view in views))))


def rank(
    views: Sequence[NodeView],
    pod: Pod,
    strategy: AnyStrategy = DEFAULT_STRATEGY,
    waiting_pods: Iterable[Pod] = (),
) -> list[Ranked]:
    """Return the nodes that fit, best first, then the rest in their own order.

    `waiting_pods` may include the pod, and pods that do not wait.
    """
    judge = Census(views if pod.constraints.peers else ()).judge(pod)
    verdicts = [(view, judged(fit(view, pod), judge(view.node.name))) for view in views]
    fitting = [(view, found) for view, found in verdicts if found.fits]
    if not (fitting or pod.shape.is_reclaimed):
        return [Ranked(*verdict, None) for verdict in verdicts]
    others = (other for other in waiting(waiting_pods) if other.key != pod.key)
    index = NodeIndex(views, strategy, cluster_mix(views, chain([pod], others)))
    costs = index.costs(pod, (view.node.name for view, _ in fitting))
    keys = sorted((tier(pod, found), costs[i], i) for i, (_, found) in enumerate(fitting))
    lowest = min(costs, default=0)
    ranked = [Ranked(*fitting[i], index.score(pod, cost, lowest)) for _, cost, i in keys]
    refusing = [(view, found) for view, found in verdicts if not found.fits]
    if not pod.shape.is_reclaimed:
        return ranked + [Ranked(*verdict, None) for verdict in refusing]
    costs = index.costs(pod, (view.node.name for view, _ in refusing))
    return ranked + [
        Ranked(*verdict, index.score(pod, cost, lowest))
        for verdict, cost in zip(refusing, costs, strict=True)
    ]
