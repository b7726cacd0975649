"""What could keep a replacement from running although it has room."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice, tee

from msgspec import Struct

from numawise.cluster.view import NodeView
from numawise.model.decision import Refused
from numawise.model.errors import first_few
from numawise.model.pod import DEFAULT_SCHEDULER, Constraints, Pod
from numawise.model.shape import PodShape
from numawise.placement.constraints import (
    tolerates_cordon,
    unmet_constraint,
)
from numawise.placement.fit import fit
from numawise.placement.index.nodes import NodeIndex
from numawise.planning.defrag.rules import RECREATING

_ALL_NODES_ASKED = 20_000
"""Past this many verdicts, only a lack of CPUs or devices on every NUMA node is looked for."""


class Caveat(Struct, frozen=True):
    text: str
    about: str

    def __str__(self) -> str:
        return f"{self.text} ({self.about})"


def caveats(pods: Sequence[Pod], *, lost: bool) -> list[Caveat]:
    names: dict[str, list[str]] = {}
    for pod in pods:
        for text in _caveats(pod, lost):
            names.setdefault(text, []).append(pod.full_name)
    return [Caveat(text, first_few(own, 1)) for text, own in names.items()]


def _caveats(pod: Pod, lost: bool) -> Iterator[str]:
    for rule in pod.constraints.unevaluated:
        if Constraints(unevaluated=(rule,)).has_unevaluated_rules:
            yield f"the answer rests on {rule}, which is not evaluated"
    if pod.controller not in RECREATING and not pod.gang:
        yield f"the answer rests on the {pod.controller} creating a like pod again"
    if not lost and tolerates_cordon(pod.constraints):
        yield "a replacement that tolerates the cordon may return to the drained node"


class Traps:
    """Nodes where the default scheduler may bind a pod by totals, and the kubelet then fails it."""

    def __init__(self, index: NodeIndex) -> None:
        self._index, self._views = index, list(index)
        self._failing: dict[PodShape, Iterator[NodeView]] = {}

    def caveats(self, pods: Sequence[Pod], drained: Collection[str]) -> list[Caveat]:
        """The index must hold the cluster as it is before the drain."""
        exposed = [
            (pod, node)
            for pod in pods
            if pod.scheduler_name in ("", DEFAULT_SCHEDULER)
            for node in islice(self._for(pod, drained), 1)
        ]
        if not exposed:
            return []
        text = "the default scheduler sees only totals, and may pick a kubelet that fails the pod"
        names = first_few([pod.full_name for pod, _ in exposed], 1)
        return [Caveat(text, f"{names}, as on {exposed[0][1]}")]

    def _for(self, pod: Pod, drained: Collection[str]) -> Iterator[str]:
        shape = pod.shape
        if shape not in self._failing:
            self._failing[shape] = self._search(Pod(name=pod.name, shape=shape))
        self._failing[shape], views = tee(self._failing[shape])
        judge = None
        for view in views:
            if view.node.name not in drained and not unmet_constraint(view.node, pod.constraints):
                judge = judge or self._index.judge(pod)
                if not judge(view.node.name):
                    yield view.node.name

    def _search(self, pod: Pod) -> Iterator[NodeView]:
        asks_all = len(self._failing) * len(self._views) <= _ALL_NODES_ASKED
        skipped = set() if asks_all else set(self._index.possible(pod))
        views = (view for view in self._views if view.states and view.node.name not in skipped)
        roomy = (view for view in views if view.has_totals_for(pod.shape))
        return (view for view in roomy if isinstance(fit(view, pod).decision, Refused))
