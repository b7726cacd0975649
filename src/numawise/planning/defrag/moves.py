"""A plan's steps, with what each does."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from numawise.cluster.view import NodeView
from numawise.model.fit import Fit
from numawise.model.idset import EMPTY, IdSet
from numawise.model.resources import NO_RESOURCES, PODS, Resources
from numawise.planning.defrag.goals import whole_zones
from numawise.planning.defrag.steps import Step, Steps, carried_out


class Effect(Struct, frozen=True):
    step: Step
    numa: IdSet
    """The NUMA nodes that the pod was pinned to, or will be."""
    frees: Resources
    fit: Fit | None
    """The verdict on a binding; None for an eviction."""
    approximation: str


def effects(views: Sequence[NodeView], steps: Steps) -> tuple[list[Effect], dict[str, IdSet]]:
    """Return each step's effect, and by node the NUMA nodes that the plan leaves newly free."""
    first = {view.node.name: view for view in views}
    changed: dict[str, NodeView] = {}
    found = []
    for step in steps:
        view = changed.get(step.node) or first[step.node]
        after, verdict = carried_out(view, step)
        assert after is not None
        changed[step.node] = after
        numa = verdict.numa if verdict else _pinned_on(view, step.pod.key)
        requests = Resources(item for item in step.pod.shape.requests.items() if item[0] != PODS)
        frees = NO_RESOURCES if verdict else requests - NO_RESOURCES + _claimed(view, step.pod.key)
        found.append(Effect(step, numa, frees, verdict, view.approximation))
    whole = {name: whole_zones(view) - whole_zones(first[name]) for name, view in changed.items()}
    return found, {name: zones for name, zones in whole.items() if zones}


def _claimed(view: NodeView, key: str) -> Resources:
    """Count, by driver, the DRA devices that the pod's exit frees."""
    held = view.dra.held if view.dra else ()
    return Resources(Counter(device.driver for device, holder in held if holder == key).items())


def _pinned_on(view: NodeView, key: str) -> IdSet:
    held = view.states and view.state.allocation(key)
    return held.numa(view.state.setup.machine) if view.states and held else EMPTY
