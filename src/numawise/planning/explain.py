"""Why one pod does or does not fit each node, and what would change that."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from numawise.cluster.view import NodeView, node_views
from numawise.model.cluster import Cluster
from numawise.model.pod import Pod
from numawise.placement.index.strategy import DEFAULT_STRATEGY, AnyStrategy
from numawise.placement.sharing import allocations, following
from numawise.planning.claim_advice import claim_advice
from numawise.planning.failure import Failure, failure_of
from numawise.planning.ranking import Ranked, rank
from numawise.planning.remedies.remedy import Remedy
from numawise.planning.remedies.search import remedies
from numawise.planning.replicas import Replicas, replicas_of
from numawise.planning.subject import Subject, vacated


class Explanation(Struct, frozen=True):
    pod: Pod
    nodes: tuple[Ranked, ...]
    """Every node's verdict. Those that fit come first, the best in front."""
    remedies: tuple[Remedy, ...]
    """Changes that would let the pod in or, if it fits somewhere unpinned, get it pinned."""
    failure: Failure | None = None
    """Why the pod failed, if a kubelet refused it."""
    replicas: Replicas | None = None
    """The answer for all the pods of its workload or gang, if there are several."""

    @property
    def fits(self) -> bool:
        return any(ranked.fit.fits for ranked in self.nodes)

    @property
    def advice(self) -> str:
        """What to do about the pod's claims, on the best node or else on the most promising."""
        best = min(
            self.nodes[:1] if self.fits else self.nodes,
            key=lambda one: (one.fit.permanent, one.view.dra is None),
            default=None,
        )
        return claim_advice(best.view, self.pod, best.fit) if best else ""


def explain(cluster: Cluster, pod: Pod, strategy: AnyStrategy = DEFAULT_STRATEGY) -> Explanation:
    """Explain where the pod fits. A bound pod of that name is taken off its node first."""
    views = vacated(node_views(cluster), [pod])
    others = [other for other in cluster.pods if other.full_name != pod.full_name]
    answer = explain_on(views, pod, strategy, others)
    if not (pod.was_refused and pod.node_name):
        return answer
    own = next((one for one in answer.nodes if one.view.node.name == pod.node_name), None)
    if own and answer.fits and not own.fit.fits:  # it may be meant for that node
        found = remedies([(own.view, own.fit)], pod, views)
        answer = replace(answer, remedies=(*answer.remedies, *found))
    return replace(answer, failure=failure_of(pod, own.view if own else None, others))


def explain_all(
    cluster: Cluster, subject: Subject, strategy: AnyStrategy = DEFAULT_STRATEGY
) -> Explanation:
    """Answer for all the pods. The nodes' verdicts are for one that fits nowhere, if one does."""
    answer = explain(cluster, subject.pod, strategy)
    if len(subject.pods) == 1 and not subject.bound:
        return answer
    replicas = replicas_of([one.view for one in answer.nodes], subject, strategy)
    first, pod = subject.pod, replicas.next
    if answer.fits and pod and pod.likeness != first.likeness:
        answer = other if not (other := explain(cluster, pod, strategy)).fits else answer
    return replace(answer, replicas=replicas)


def explain_on(
    views: Sequence[NodeView],
    pod: Pod,
    strategy: AnyStrategy = DEFAULT_STRATEGY,
    waiting: Sequence[Pod] = (),
) -> Explanation:
    """Explain where a pod fits that is on none of these nodes."""
    pod = following(pod, allocations(views)) if pod.constraints.claims else pod
    nodes = tuple(rank(views, pod, strategy, waiting))
    found = remedies([(one.view, one.fit) for one in nodes], pod, views)
    return Explanation(pod, nodes, tuple(found))
