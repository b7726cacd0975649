"""Place waiting pods one after another."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from numawise.model.idset import EMPTY, IdSet
from numawise.model.pod import Pod
from numawise.placement.fit import bind
from numawise.placement.fleet import Fleet
from numawise.placement.ranking import cluster_mix
from numawise.placement.strategy import DEFAULT_STRATEGY, Strategy
from numawise.placement.view import NodeView

NO_NODES = "NoNodes"


class Outcome(Struct, frozen=True, kw_only=True):
    pod: Pod
    node: str | None
    """None if the pod fitted nowhere when its turn came."""
    reason: str | None
    message: str
    aligned: bool | None = None
    numa: IdSet = EMPTY
    approximate: bool = False
    nearest: str | None = None
    """For a pod left out, the node that came closest, which `reason` and `message` are about."""


class Plan(Struct, frozen=True):
    outcomes: tuple[Outcome, ...]
    """In the order that the pods were given."""
    views: tuple[NodeView, ...]
    """The nodes afterwards."""


def place(
    views: Sequence[NodeView],
    pods: Sequence[Pod],
    strategy: Strategy = DEFAULT_STRATEGY,
    advance: Callable[[], None] = lambda: None,
) -> Plan:
    """By priority, then in the order given. `advance` is called after each pod."""
    fleet = Fleet(views, strategy, cluster_mix(views, pods))
    outcomes = {}
    for i in sorted(range(len(pods)), key=lambda i: -pods[i].priority):
        outcomes[i] = place_one(fleet, pods[i])
        advance()
    return Plan(tuple(outcomes[i] for i in range(len(pods))), tuple(fleet))


def place_one(fleet: Fleet, pod: Pod) -> Outcome:
    """Bind the pod to the fleet's best node, if there is one."""
    if best := fleet.best(pod):
        view, found = best[0].view, best[0].fit
        fleet.put(bind(view, pod, found))
        return Outcome(
            pod=pod,
            node=view.node.name,
            reason=None,
            message=found.message,
            aligned=found.aligned,
            numa=found.numa,
            approximate=found.approximate,
        )
    if (miss := fleet.nearest_miss(pod)) is None:
        return Outcome(pod=pod, node=None, reason=NO_NODES, message="there are no nodes")
    return Outcome(
        pod=pod,
        node=None,
        reason=miss.fit.reason,
        message=miss.fit.message,
        approximate=miss.fit.approximate,
        nearest=miss.view.node.name,
    )
