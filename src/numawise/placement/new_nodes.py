"""The new nodes that waiting pods need, and a placeholder that asks for each."""

from collections.abc import Collection, Hashable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from numawise.cluster.view import NodeView, emptied
from numawise.cluster.volumes import CLAIMED
from numawise.model.cluster import HOSTNAME, POOL_LABELS, Node
from numawise.model.job import Job
from numawise.model.peers import AFFINITY
from numawise.model.pod import GATES, Constraints, Pod
from numawise.model.resources import CPU, MEMORY, PODS, Resources, may_be_device
from numawise.model.selector import Requirement, SelectorTerm
from numawise.placement.constraints import is_down, selects, unmet_constraint
from numawise.placement.fit import bind, fit

_NEW = "(new)"  # no selector can name it
_UNKNOWABLE = (AFFINITY, CLAIMED, GATES)
"""Rules that a new node may well fail, and that a placeholder cannot carry."""


class Placeholder(Struct, frozen=True):
    """A request for one node."""

    pods: tuple[Pod, ...]
    """The waiting pods that the node is for."""
    requests: Resources
    constraints: Constraints


def placeholders_for(
    views: Sequence[NodeView], waiting: Sequence[Pod], present: Sequence[Placeholder], most: int
) -> Job[list[Placeholder]]:
    """Find up to `most` more placeholders, for pods that are known to have no room on these nodes.

    The nodes that the `present` ones ask for are filled first.
    """
    served = {pod.key for one in present for pod in one.pods}
    left = [pod for pod in waiting if pod.key not in served and _can_be_judged(pod)]
    left.sort(key=_turn)
    for one in present:
        for model in _models(views, one.constraints) if left else ():
            taken = yield from _packed(model, [*one.pods, *left])
            if all(pod in taken for pod in one.pods):
                left = [pod for pod in left if pod not in taken]
                break
    found: list[Placeholder] = []
    while left and len(found) < most:
        if best := (yield from _for_first(views, left)):
            found.append(best)
            left = [pod for pod in left if pod not in best.pods]
        else:
            kind = left[0].likeness
            left = [pod for pod in left if pod.likeness != kind]
    return found


def is_asked_for(node: Node, constraints: Constraints) -> bool:
    """Tell whether a placeholder selects the node, whatever taints a new node starts with."""
    return not unmet_constraint(replace(node, taints=(), cordoned=False), constraints)


def is_idle(view: NodeView) -> bool:
    return all(pod.belongs_to_node for pod in view.pods)


def _can_be_judged(pod: Pod) -> bool:
    unknowable = pod.shape.has_claims or set(pod.constraints.unevaluated) & set(_UNKNOWABLE)
    return not (pod.shape.uses_headroom or unknowable)


def _turn(pod: Pod) -> tuple[int, int, int, str]:
    """The most important pods go first, and of those the largest, which packs tightest."""
    requests = pod.shape.requests
    devices = sum(amount for name, amount in requests.items() if may_be_device(name))
    return -pod.priority, -devices, -requests.amount(CPU), pod.created


def _for_first(views: Sequence[NodeView], pods: Sequence[Pod]) -> Job[Placeholder | None]:
    """Choose the node that takes the first pod and the most others; of equals, the smallest."""
    best = None
    for model in _models(views, pods[0].constraints):
        yield
        if not fit(model, pods[0]).fits:
            continue
        taken = yield from _packed(model, pods)
        if best is None or len(taken) > len(best.pods):
            constraints = _constraints(pods[0].constraints, model.node)
            constraints = _avoiding(constraints, _spoken_for(views, pods[0]))
            if requests := (yield from _requests(views, model, taken, constraints)):
                best = Placeholder((*taken,), requests, constraints)
    return best


def _models(views: Sequence[NodeView], constraints: Constraints) -> Iterator[NodeView]:
    """Yield a new node like each kind of present one, with its DaemonSets, the smallest first."""
    kinds: dict[Hashable, NodeView] = {}
    for view in views:
        if view.states and not (view.unknown or is_down(view.node)):
            # Machines of one kind differ by a little memory.
            sizes = frozenset(item for item in view.node.allocatable.items() if item[0] != MEMORY)
            setup, gib = view.state.setup, view.node.allocatable.amount(MEMORY) >> 30
            kind = _pool(view.node), sizes, gib, setup.config, len(setup.machine.numa_nodes)
            if kind not in kinds and not unmet_constraint(node := _renamed(view.node), constraints):
                kinds[kind] = replace(view, node=node)
    for view in sorted(kinds.values(), key=lambda one: one.node.allocatable.amount(CPU)):
        yield emptied(view, [pod for pod in view.pods if pod.belongs_to_node])


def _renamed(node: Node) -> Node:
    labels = tuple((key, _NEW if key == HOSTNAME else value) for key, value in node.labels)
    return replace(node, name=_NEW, labels=labels)


def _pool(node: Node) -> tuple[tuple[str, str], ...]:
    """Return the labels that hold an autoscaler to this kind of node. It does not know ours."""
    theirs = set(POOL_LABELS) - {"numawise.io/pool"}
    return tuple(label for label in node.labels if label[0] in theirs)


def _packed(view: NodeView, pods: Sequence[Pod]) -> Job[list[Pod]]:
    """Find the pods that the node takes in turn. Likes that may repel each other go singly."""
    taken: list[Pod] = []
    refused: set[Hashable] = set()
    for pod in pods:
        if (kind := pod.likeness) in refused:
            continue
        if (found := fit(view, pod)).fits:
            view = bind(view, pod, found)
            taken.append(pod)
        if not found.fits or pod.constraints.has_unevaluated_rules:
            refused.add(kind)
        yield
    return taken


def _constraints(own: Constraints, model: Node) -> Constraints:
    """Return the pod's constraints, narrowed to nodes like the model.

    Karpenter ignores a pod that mentions nodes' names, and a new node passes such rules anyway.
    """
    terms = tuple(
        SelectorTerm(tuple(one for one in term.labels if one.key != HOSTNAME))
        for term in own.node_affinity or ()
        if selects(term, model)
    )
    return Constraints(
        node_selector=tuple(sorted({*own.node_selector, *_pool(model)})),
        node_affinity=terms if terms and all(term.labels for term in terms) else None,
        tolerations=own.tolerations,
    )


def _spoken_for(views: Sequence[NodeView], pod: Pod) -> list[str]:
    """Return the idle nodes that would take a gang's member, and so must be meant for others."""
    idle = (view for view in views if pod.gang and is_idle(view) and fit(view, pod).fits)
    return [dict(view.node.labels).get(HOSTNAME, view.node.name) for view in idle]


def _avoiding(constraints: Constraints, hostnames: Sequence[str]) -> Constraints:
    """No request tells an idle node from a new one. Only Cluster Autoscaler heeds names."""
    if not hostnames:
        return constraints
    others = Requirement(HOSTNAME, "NotIn", (*hostnames,))
    terms = constraints.node_affinity or (SelectorTerm(),)
    return replace(
        constraints, node_affinity=(*(SelectorTerm((*t.labels, others)) for t in terms),)
    )


def _requests(
    views: Sequence[NodeView], model: NodeView, pods: Collection[Pod], constraints: Constraints
) -> Job[Resources | None]:
    """Raise the pods' requests until no node has room by totals. None if one is as good as new."""
    total = Resources.total(pod.shape.requests for pod in pods)
    asks = {name: amount for name, amount in total.items() if amount and name != PODS}
    room = model.node.allocatable - model.requested
    order = [*filter(may_be_device, asks), CPU, MEMORY]
    for view in views:
        yield
        if unmet_constraint(view.node, constraints):
            continue
        # kube-scheduler sees only the Node and its bound pods.
        free = view.node.allocatable - Resources.total(pod.shape.requests for pod in view.pods)
        if free.amount(PODS) < 1 or any(free.amount(name) < n for name, n in asks.items()):
            continue
        # An idle node may differ from the model by a little memory, which calls for no other.
        share = 0.9 if is_idle(view) else 1
        scarce = [n for n in order if free.amount(n) < room.amount(n) * share]
        if not scarce:
            return None
        name = scarce[0]
        # Halfway leaves a margin both for pods that exit and for a new node that is a bit smaller.
        asks[name] = (free.amount(name) + room.amount(name) + 1) // 2
    return Resources(sorted(asks.items()))
