"""What a plan is made of, and what searching for one may cost."""

from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from numawise.cluster.view import NodeView, without
from numawise.model.fit import Fit
from numawise.model.peers import PeerRules
from numawise.model.pod import Pod
from numawise.placement.conflicts import peers_of, with_rules
from numawise.placement.fit import bind, fit
from numawise.placement.peers import Census

ENGINE_COST = 10
"""What asking the engine takes from the budget. A step of arithmetic takes 1."""


class Step(Struct, frozen=True):
    pod: Pod
    node: str
    evicts: bool = False
    """Whether the pod is evicted from the node. If not, it or its replacement is bound there."""

    @property
    def action(self) -> str:
        return "evict" if self.evicts else "bind"


Steps = tuple[Step, ...]


def evictions(pods: Iterable[Pod], node: str) -> Steps:
    return tuple(Step(pod, node, evicts=True) for pod in pods)


def moved(steps: Collection[Step]) -> list[Pod]:
    return [step.pod for step in steps if step.evicts]


def recreated(pod: Pod) -> Pod:
    return replace(pod, node_name="", prediction=None)


def carried_out(view: NodeView, step: Step) -> tuple[NodeView | None, Fit | None]:
    """Return the node after the step (None if its kubelet may refuse), and a binding's verdict.

    The rules that depend on other nodes' pods are not checked here, but by `replayed`.
    """
    if step.evicts:
        return without(view, [step.pod]), None
    found = fit(view, pod := recreated(step.pod))
    return bind(view, pod, found) if found.fits else None, found


def replayed(views: Mapping[str, NodeView], steps: Steps) -> dict[str, NodeView] | None:
    """Return the final state of the nodes that the steps change, or None if one is refused."""
    changed: dict[str, NodeView] = {}
    census = Census(views.values()) if any(s.pod.constraints.peers for s in steps) else None
    for step in steps:
        if census and not step.evicts and census.judge(step.pod)(step.node):
            return None
        after, _ = carried_out(changed.get(step.node) or views[step.node], step)
        if after is None:
            return None
        changed[step.node] = after
        if census:
            census.put(step.node, after)
    return changed


def parted(steps: Steps) -> list[Step]:
    """Return the bindings of the waiting pods whose affinity selects a pod that moves."""
    drawn = [(step, term.pods) for step in steps for term in peers_of(step.pod).rules.affinity[:1]]
    gone = {pod.key: pod for pod in moved(steps)} if drawn else {}
    selecting = {one for pod in gone.values() for one in peers_of(pod).selected_by}
    return [step for step, wanted in drawn if step.pod.key not in gone and wanted in selecting]


def affinity_holds(final: Mapping[str, NodeView], bindings: Iterable[Step]) -> bool:
    """Tell whether these pods end up with the pods that their affinity asks for."""
    census = Census(final.values())
    for step in bindings:
        view, rules = final[step.node], PeerRules(affinity=peers_of(step.pod).rules.affinity)
        census.put(step.node, without(view, [step.pod]))
        if census.judge(with_rules(step.pod, rules))(step.node):
            return False
        census.put(step.node, view)
    return True
