"""Which of a workload's replicas a cluster still lacks, so that no pod counts twice."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from numawise.formats.objects.controllers.blueprint import REVISION_LABELS
from numawise.formats.objects.owners import Match, Owner, family_of
from numawise.formats.objects.workloads import Part, Workload
from numawise.model.cluster import Node
from numawise.model.pod import Pod
from numawise.model.selector import Requirement, SelectorTerm
from numawise.placement.constraints import unmet_constraint


class Replicas:
    """A cluster's pods and workloads, by owner."""

    def __init__(
        self,
        pods: Iterable[tuple[Pod, tuple[Owner, ...]]],
        workloads: Collection[Workload],
        nodes: Collection[Node],
    ) -> None:
        self._nodes = nodes
        self._workloads = {one.identity: one for one in workloads}
        self._names: set[str] = set()
        self._owned: defaultdict[Owner, list[Pod]] = defaultdict(list)
        self._roles: defaultdict[tuple[Owner, str], list[Pod]] = defaultdict(list)
        self._running = {owner for one in workloads if one.replicas for owner in one.owners}
        for pod, owners in pods if workloads else ():
            self._names.add(pod.full_name)
            above = (o for owner in owners if (w := self._workloads.get(owner)) for o in w.owners)
            for owner in {*owners, *above}:
                self._owned[owner].append(pod)
            if family := family_of(pod.namespace, dict(pod.labels)):
                self._roles[family].append(pod)

    def is_covered(self, workload: Workload) -> bool:
        """Tell whether another workload that is given stands for this one's pods."""
        given = (self._workloads.get(owner) for owner in workload.owners)
        if any(one and one.match is not Match.UNLESS_RUNNING for one in given):
            return True
        if workload.match is Match.UNLESS_RUNNING and workload.identity in self._running:
            return True
        # A LeaderWorkerSet's StatefulSets belong to its leaders, so only labels lead back to it.
        is_part = workload.identity[0] in ("StatefulSet", "Job")
        return is_part and any(family in self._workloads for family in workload.families)

    def missing(self, workload: Workload) -> Iterator[tuple[Pod, Part]]:
        owned = self._owned.get(workload.identity, [])
        running = [pod for pod in owned if not pod.is_over]
        if workload.match in (Match.ROLE, Match.UNLESS_RUNNING) and workload.families:
            yield from self._by_role(workload, owned)
            return
        for part in workload.parts:
            pods: Iterable[Pod]
            match workload.match:
                case Match.NAME:
                    pods = (pod for pod in part.replicas if pod.full_name not in self._names)
                case Match.NODE if self._nodes:  # a manifest by itself has one pod
                    pods = self.daemons(part.pod, running)
                case Match.UNTIL_BEGUN:
                    pods = () if owned else part.replicas
                case Match.UNLESS_RUNNING:
                    pods = () if running else part.replicas
                case _:
                    pods = part.replicas[len(running) :]
            if part.pod.peer_rules and (revision := _revision(running)):
                pods = (part.source.labelled(pod, revision) for pod in pods)
            yield from ((pod, part) for pod in pods)

    def _by_role(self, workload: Workload, owned: list[Pod]) -> Iterator[tuple[Pod, Part]]:
        named = {pod.full_name for pod in workload.replicas}

        def fills_a_place(pod: Pod) -> bool:
            is_lost = pod.is_over and not pod.succeeded
            return not is_lost and pod.full_name not in named

        # Pods without their operator's labels fill the first places that are left.
        bare = (pod for pod in owned if not family_of(pod.namespace, dict(pod.labels)))
        unlabelled = sum(map(fills_a_place, bare))
        for part in workload.parts:
            same = self._roles.get(family, []) if (family := part.family) else []
            absent = [pod for pod in part.replicas if pod.full_name not in self._names]
            absent = absent[sum(map(fills_a_place, same)) :]
            yield from ((pod, part) for pod in absent[unlabelled:])
            unlabelled = max(unlabelled - len(absent), 0)

    def selected(self, daemon: Pod) -> Iterator[str]:
        """Yield the nodes on which a DaemonSet runs this pod."""
        for node in self._nodes:
            is_allowed = daemon.node_name in ("", node.name)
            if is_allowed and unmet_constraint(node, daemon.constraints) is None:
                yield node.name

    def daemons(self, daemon: Pod, running: Iterable[Pod] = ()) -> Iterator[Pod]:
        """Yield a DaemonSet's pod for each node that lacks one."""
        served = {pod.node_name or tied_node(pod) for pod in running}
        for node in self.selected(daemon):
            if node not in served:
                yield replace(tied_to(daemon, [node]), name=daemon_name(daemon.name, node))


def tied_to(daemon: Pod, nodes: Iterable[str]) -> Pod:
    term = SelectorTerm(fields=(Requirement("metadata.name", "In", tuple(nodes)),))
    return replace(daemon, constraints=replace(daemon.constraints, node_affinity=(term,)))


def _revision(running: list[Pod]) -> dict[str, str]:
    """Return the labels by which further replicas are of the same version as the newest."""
    newest = max(running, key=lambda pod: pod.created).labels if running else ()
    return {key: value for key, value in newest if key in REVISION_LABELS}


def daemon_name(daemon_set: str, node: str) -> str:
    return f"{daemon_set}-{node}"


def tied_node(pod: Pod) -> str:
    """Return the node that a DaemonSet's pod waits for."""
    fields = (field for term in pod.constraints.node_affinity or () for field in term.fields)
    return next((field.values[0] for field in fields if field.operator == "In"), "")
