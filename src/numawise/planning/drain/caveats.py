"""What could keep a replacement from running although it has room."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import islice

from msgspec import Struct

from numawise.cluster.view import NodeView
from numawise.model.decision import Refused
from numawise.model.errors import first_few
from numawise.model.pod import DEFAULT_SCHEDULER, Constraints, Pod
from numawise.placement.constraints import CORDON, barring_taints
from numawise.placement.index.nodes import NodeIndex
from numawise.planning.defrag.goals import kind_of
from numawise.planning.defrag.rules import RECREATING

_TRAPS_KEPT = 2  # the first may be the node that is drained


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
    if not lost and not barring_taints([CORDON], pod.constraints):
        yield "a replacement that tolerates the cordon may return to the drained node"


class Traps:
    """Nodes where the default scheduler may bind a pod by totals, and the kubelet then fails it."""

    def __init__(self, index: NodeIndex, *, thorough: bool) -> None:
        """Unless `thorough`, only a lack of CPUs or devices on every NUMA node is looked for."""
        self._index, self._thorough = index, thorough
        self._views = list(index)
        self._known: dict[Hashable, list[str]] = {}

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
        if (known := self._known.get(kind_of(pod))) is None:
            known = self._known[kind_of(pod)] = list(islice(self._all_for(pod), _TRAPS_KEPT))
        is_used_up = len(known) == _TRAPS_KEPT and all(name in drained for name in known)
        return (
            name for name in (self._all_for(pod) if is_used_up else known) if name not in drained
        )

    def _all_for(self, pod: Pod) -> Iterator[str]:
        skipped = set() if self._thorough else set(self._index.possible(pod))
        views = (view for view in self._views if view.states and view.node.name not in skipped)
        for name in (view.node.name for view in views if _has_totals(view, pod)):
            if isinstance(self._index.verdict(pod, name).decision, Refused):
                yield name


def _has_totals(view: NodeView, pod: Pod) -> bool:
    offered, used = view.allocatable, view.requested
    return all(n <= offered.amount(r) - used.amount(r) for r, n in pod.shape.requests.items() if n)
