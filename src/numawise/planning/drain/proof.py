"""Arguments about all orders of arrival that try none. They hold whatever nodes are chosen."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

from numawise.admission.uncertain.orders import competes
from numawise.cluster.view import NodeView
from numawise.model.cluster import HOSTNAME
from numawise.model.peers import Selection
from numawise.model.pod import Pod
from numawise.placement.conflicts import awaited, peers_of
from numawise.placement.index.nodes import NodeIndex
from numawise.placement.sharing import shared_by


def has_room_in_any_order(index: NodeIndex, pods: Sequence[Pod]) -> bool:
    """Tell whether each pod has more places than all the others together could spoil."""
    selected = _selected(pods)
    kinds = list({pod.likeness: pod for pod in pods}.values())
    if any(shared_by(pod) or _reaches_other_nodes(pod, selected) for pod in kinds):
        return False
    largest = {
        name: list(accumulate(sorted((p.shape.requests.amount(name) for p in pods), reverse=True)))
        for name in {name for pod in kinds for name in pod.shape.requests}
    }
    return all(
        any(total >= len(pods) for total in accumulate(_to_spoil(index, pod, largest)))
        for pod in kinds
    )


def has_no_room_in_any_order(index: NodeIndex, pods: Sequence[Pod]) -> bool:
    """Tell whether a pod fits nowhere even if it is first, and no other could open a node to it."""
    selected = _selected(pods)
    kinds = {pod.likeness: pod for pod in pods}.values()
    roomless = (pod for pod in kinds if not (_may_be_let_in(pod, selected) or index.best(pod)))
    # Another pod can push a first container off a NUMA node that was too small for its pod.
    return any(len(pod.shape.containers) == 1 or not index.possible(pod) for pod in roomless)


def _to_spoil(index: NodeIndex, pod: Pod, largest: dict[str, list[int]]) -> Iterator[int]:
    """Yield, for each node that the pod fits, the fewest arrivals that could keep it off."""
    hostnames = set()
    for candidate in filter(None, index.ranked(pod)):
        view = candidate.view
        if pod.constraints.peers:  # nodes that share the label are spoilt together
            if (hostname := dict(view.node.labels).get(HOSTNAME, view.node.name)) not in hostnames:
                hostnames.add(hostname)
                yield 1
        elif _needs_only_totals(view, pod):
            yield 1 + min(
                bisect_right(largest[r], view.allocatable.amount(r) - view.requested.amount(r) - n)
                for r, n in pod.shape.requests.items()
                if n
            )
        else:
            yield 1


def _needs_only_totals(view: NodeView, pod: Pod) -> bool:
    if view.dra or pod.constraints.claims or pod.shape.uses_headroom:
        return False
    return not (view.states and (view.state.setup.managed or competes(view.state.setup, pod)))


def _selected(pods: Sequence[Pod]) -> Counter[Selection]:
    return Counter(one for pod in pods for one in peers_of(pod).selected_by)


def _selects_another(selection: Selection, pod: Pod, selected: Counter[Selection]) -> bool:
    return selected[selection] > (selection in peers_of(pod).selected_by)


def _may_be_let_in(pod: Pod, selected: Counter[Selection]) -> bool:
    """Tell whether the pod's affinity or spread counts another of the arrivals."""
    return any(_selects_another(one, pod, selected) for one in awaited(pod))


def _reaches_other_nodes(pod: Pod, selected: Counter[Selection]) -> bool:
    """Tell whether, by the pod's rules, an arrival on one node can change the answer on another."""
    terms = (one for one in peers_of(pod).rules.anti_affinity if one.key != HOSTNAME)
    repels = any(_selects_another(one.pods, pod, selected) for one in terms)
    return repels or _may_be_let_in(pod, selected)
