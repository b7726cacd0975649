"""What a plan is made of, and what searching for one may cost."""

from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from numawise.cluster.view import NodeView, without
from numawise.model.fit import Fit
from numawise.model.pod import Pod
from numawise.placement.fit import bind, fit

ENGINE_COST = 10
"""What asking the engine takes from the budget. A step of arithmetic takes 1."""


class Step(Struct, frozen=True):
    pod: Pod
    node: str
    evicts: bool = False
    """Whether the pod is evicted from the node. If not, it or its replacement is bound there."""


Steps = tuple[Step, ...]


def evictions(pods: Iterable[Pod], node: str) -> Steps:
    return tuple(Step(pod, node, evicts=True) for pod in pods)


def moved(steps: Collection[Step]) -> list[Pod]:
    return [step.pod for step in steps if step.evicts]


def recreated(pod: Pod) -> Pod:
    return replace(pod, node_name="", prediction=None)


def carried_out(view: NodeView, step: Step) -> tuple[NodeView | None, Fit | None]:
    """Return the node after the step (None if its kubelet may refuse), and a binding's verdict."""
    if step.evicts:
        return without(view, [step.pod]), None
    found = fit(view, pod := recreated(step.pod))
    return bind(view, pod, found) if found.fits else None, found


def replayed(views: Mapping[str, NodeView], steps: Steps) -> dict[str, NodeView] | None:
    """Return the final state of the nodes that the steps change, or None if one is refused."""
    changed: dict[str, NodeView] = {}
    for step in steps:
        after, _ = carried_out(changed.get(step.node) or views[step.node], step)
        if after is None:
            return None
        changed[step.node] = after
    return changed
