"""Whether a pod fits a node beside pods that another scheduler binds there in any order."""

from collections import Counter
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from numawise.admission.budget import Budget, NoAnswer
from numawise.admission.uncertain.orders import competes, pinned_kind, proven_in_any_order
from numawise.admission.uncertain.search import SEARCH_BUDGET
from numawise.admission.uncertain.verdict import surely_admitted
from numawise.cluster.view import NodeView
from numawise.model.decision import UNKNOWN
from numawise.model.fit import Fit
from numawise.model.job import Job
from numawise.model.pod import Pod
from numawise.model.resources import Resources
from numawise.model.state import PodAllocation
from numawise.placement.claims import needs_on
from numawise.placement.fit import bind, fit

ORDER_BUDGET = 256
"""The most verdicts that one search through the orders may ask for."""
TOO_MANY_ORDERS = "TooManyOrders"
_UNSTEERED = Fit(
    fits=False,
    reason=UNKNOWN,
    message="not now: where the agent would put the pod depends on pods that are coming or going",
    certain=False,
)


def fit_in_any_order(view: NodeView, others: Sequence[Pod], pod: Pod) -> Job[Fit]:
    """Check the pod and `others`, which the view lacks. Their bindings record no prediction."""
    pod = _bound(view, pod)
    rivals: list[Pod] = []
    bystanders: list[Pod] = []
    for other in others:
        is_rival = _competes(view, pod) and _competes(view, other)
        (rivals if is_rival else bystanders).append(_bound(view, other))
    view = after = _counting(view, bystanders)
    for rival in rivals:
        if not (found := _fit(after, rival)).fits:
            return _in_one_order(found, rivals)
        after = bind(after, rival, found, started=False)
        yield
    if not (last := _fit(after, pod)).fits:
        note = f"; counting {len(others)} pod(s) about to be bound" * bool(others)
        return replace(last, message=last.message + note) if not last.permanent else last
    if not (rivals and view.states):
        return last
    kinds: dict[Hashable, list[Pod]] = {}
    for one in (*rivals, pod):
        needs = view.dra and needs_on(view, one)
        kind = pinned_kind(view.state.setup, one), one.constraints, needs
        kinds.setdefault(kind, []).append(one)
    # The proof is about the kubelet, which knows nothing of claims.
    claiming = view.dra and any(needs_on(view, alike[0]) for alike in kinds.values())
    if len(kinds) == 1 or (not claiming and proven_in_any_order(view.states, [*rivals, pod])):
        return last
    left = Counter({kind: len(alike) for kind, alike in kinds.items()})
    try:
        failed = yield from _failure(view, kinds, left, Budget(ORDER_BUDGET), set())
    except NoAnswer:
        message = (
            f"not now: the pod and {len(rivals)} about to be bound, of {len(kinds)} shapes, can"
            " arrive in too many orders to check"
        )
        return Fit(fits=False, reason=TOO_MANY_ORDERS, message=message, certain=False)
    return _in_one_order(failed, rivals) if failed else last


def with_pods(view: NodeView, pods: Sequence[Pod]) -> NodeView:
    """Return the node once another scheduler has bound these pods in this order, fit or not."""
    pods = [_bound(view, pod) for pod in pods]
    view = _counting(view, [pod for pod in pods if not _competes(view, pod)])
    for pod in pods:
        if _competes(view, pod):
            view = bind(view, pod, fit(view, pod), started=False)
    return view


def _failure(
    view: NodeView,
    kinds: dict[Hashable, list[Pod]],
    left: Counter[Hashable],
    budget: Budget,
    seen: set[Hashable],
) -> Job[Fit | None]:
    """Find a refusal in some order of the pods that are left, of which there are so many a kind."""
    assert view.states
    if (key := (view.states.key, view.dra and view.dra.taken, frozenset(left.items()))) in seen:
        return None
    seen.add(key)
    for kind, count in left.items():
        budget.spend()
        pod = kinds[kind][count - 1]
        if not (found := _fit(view, pod)).fits:
            return found
        yield
        if rest := left - Counter([kind]):
            after = bind(view, pod, found, started=False)
            if failed := (yield from _failure(after, kinds, rest, budget, seen)):
                return failed
    return None


def _fit(view: NodeView, pod: Pod) -> Fit:
    """On a managed node, `fit` alone would count on the binding to steer the agent."""
    found = fit(view, pod)
    if not (found.fits and view.states and view.state.setup.managed):
        return found
    try:
        return found if surely_admitted(view.states, pod, Budget(SEARCH_BUDGET)) else _UNSTEERED
    except NoAnswer:
        return _UNSTEERED


def _in_one_order(failed: Fit, rivals: Sequence[Pod]) -> Fit:
    message = (
        f"not now: the pod and {len(rivals)} about to be bound can arrive in an order in which"
        f" one does not fit: {failed.message.removeprefix('not now: ')}"
    )
    return replace(failed, message=message, permanent=False, certain=False)


def _bound(view: NodeView, pod: Pod) -> Pod:
    return replace(pod, node_name=view.node.name, prediction=None)


def _competes(view: NodeView, pod: Pod) -> bool:
    if view.dra and needs_on(view, pod):
        return True
    return view.states is not None and competes(view.state.setup, pod)


def _counting(view: NodeView, pods: Sequence[Pod]) -> NodeView:
    """Count the pods against the node's totals alone."""
    if not pods:
        return view
    held = [PodAllocation(pod.key, pod.shape.requests) for pod in pods]
    return replace(
        view,
        states=view.states and view.states.counting(held),
        pods=(*view.pods, *pods),
        requested=view.requested + Resources.total(one.requests for one in held),
    )
