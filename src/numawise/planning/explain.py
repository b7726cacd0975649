"""Why one pod does or does not fit each node, and what would change that."""

from collections.abc import Hashable, Sequence

from msgspec import Struct

from numawise.cluster.view import NodeView, node_views, without
from numawise.model.cluster import Cluster
from numawise.model.errors import InputError, quoted
from numawise.model.pod import Pod
from numawise.placement.index.strategy import DEFAULT_STRATEGY, AnyStrategy
from numawise.planning.ranking import Ranked, rank
from numawise.planning.remedies import Refusal, Remedy, remedies


class Explanation(Struct, frozen=True):
    pod: Pod
    nodes: tuple[Ranked, ...]
    """Every node's verdict. Those that fit come first, the best in front."""
    remedies: tuple[Remedy, ...]
    """Changes that would let the pod in; empty if it fits somewhere."""

    @property
    def fits(self) -> bool:
        return any(ranked.fit.fits for ranked in self.nodes)


def explain(cluster: Cluster, pod: Pod, strategy: AnyStrategy = DEFAULT_STRATEGY) -> Explanation:
    """Explain where the pod fits. A bound pod of that name is taken off its node first."""
    views = [_vacated(view, pod) for view in node_views(cluster)]
    others = [other for other in cluster.pods if other.full_name != pod.full_name]
    return explain_on(views, pod, strategy, others)


def explain_on(
    views: Sequence[NodeView],
    pod: Pod,
    strategy: AnyStrategy = DEFAULT_STRATEGY,
    waiting: Sequence[Pod] = (),
) -> Explanation:
    """Explain where a pod fits that is on none of these nodes."""
    nodes = tuple(rank(views, pod, strategy, waiting))
    if any(ranked.fit.fits for ranked in nodes):
        return Explanation(pod, nodes, ())
    return Explanation(pod, nodes, tuple(remedies(_unlike_refusals(nodes), pod)))


def find_pod(cluster: Cluster, name: str) -> Pod:
    """Find a pod by `[namespace/]name`. A workload's name means its first missing replica."""
    namespace, _, bare = name.rpartition("/")
    pods = [pod for pod in cluster.pods if namespace in ("", pod.namespace)]
    found = [pod for pod in pods if pod.name == bare] or [
        pod for pod in pods if _is_replica(pod, bare)
    ]
    spaces = sorted({pod.namespace for pod in found})
    if not found:
        raise InputError(f"{quoted(name)} is neither a file nor a pod in the cluster")
    if len(spaces) > 1 and "default" not in spaces:
        raise InputError(
            f"{quoted(name)} is in namespaces {', '.join(spaces)}: give it as NAMESPACE/NAME"
        )
    return min(found, key=lambda pod: pod.namespace != "default")


def _is_replica(pod: Pod, workload: str) -> bool:
    stem, _, number = pod.name.rpartition("-")
    return stem == workload and number.isdigit() and not pod.node_name


def _vacated(view: NodeView, pod: Pod) -> NodeView:
    namesakes = [other for other in view.pods if other.full_name == pod.full_name]
    return without(view, namesakes) if namesakes else view


def _unlike_refusals(nodes: Sequence[Ranked]) -> list[Refusal]:
    """Return one node of each kind, among those that refuse for lack of room."""
    kinds: dict[Hashable, Refusal] = {}
    for ranked in nodes:
        view = ranked.view
        if ranked.fit.shortfalls or ranked.fit.decision:
            shapes = tuple(other.shape for other in view.pods)
            kind = view.node.allocatable, view.headroom, shapes, view.states and view.states.key
            kinds.setdefault(kind, (view, ranked.fit))
    return list(kinds.values())
