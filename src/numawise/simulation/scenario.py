"""What a simulation replays: empty machines, and pods that come and go."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from numawise.cluster.dra.lookups import anew
from numawise.cluster.gangs import cluster_gangs, gang_key
from numawise.cluster.view import node_views
from numawise.model.cluster import Cluster, Node, ReportKind
from numawise.model.event import PodDeleted, PodEvent
from numawise.model.headroom import Headroom
from numawise.model.pod import Pod
from numawise.model.resources import is_extended
from numawise.model.state import NodeSetup
from numawise.simulation.gangs import Groups
from numawise.simulation.layout import ASSUMED, setup_from_totals


class Host(Struct, frozen=True):
    node: Node
    setup: NodeSetup
    headroom: Headroom | None = None
    residents: tuple[Pod, ...] = ()
    """Static and DaemonSet pods, which come and go with their node."""


class Step(Struct, frozen=True):
    pod: Pod
    leaves: bool = False


class Scenario(Struct, frozen=True):
    """Hosts and steps. No two arrivals share a `Pod.key`, and an exit follows its arrival."""

    hosts: tuple[Host, ...] = ()
    steps: tuple[Step, ...] = ()
    assumptions: tuple[str, ...] = ()
    groups: Groups = {}

    def without_exits(self) -> "Scenario":
        return replace(self, steps=tuple(step for step in self.steps if not step.leaves))


def hosts_of(cluster: Cluster) -> tuple[list[Host], list[str]]:
    """Return the cluster's nodes, and what had to be assumed about them."""
    hosts, unreported, approximate, serving = [], 0, 0, 0
    causes = Counter[str]()
    for view in node_views(cluster):
        node = view.node
        if served := {name: view.allocatable[name] for name in view.served}:
            node = replace(node, allocatable=node.allocatable | served)
            serving += any(map(is_extended, served))
        if view.states:
            setup = replace(view.state.setup, allocatable=node.allocatable)
            if view.source is ReportKind.NODE_TOPOLOGY:
                causes[view.approximation] += 1
            else:
                approximate += 1
        else:
            setup = setup_from_totals(node.allocatable)
            unreported += 1
        # Hosts have no DRA devices, so claims that were looked up must not keep a pod off them.
        residents = tuple(map(anew, filter(_is_resident, view.pods)))
        hosts.append(Host(node, setup, view.headroom, residents))
    assumptions = []
    if unreported:
        assumptions.append(f"Nodes without a usable report ({unreported:,}) have {ASSUMED}.")
    if approximate:
        assumptions.append(
            f"Some nodes' reports ({approximate:,}) leave detail out, such as SMT siblings and"
            " sockets, so their answers are approximate."
        )
    if serving:
        assumptions.append(
            f"Where DRA serves an extended resource ({serving:,} nodes), it is a plain total."
        )
    assumptions += (
        f"Some nodes' answers ({count:,}) are approximate: {cause}."
        for cause, count in causes.items()
        if cause
    )
    return hosts, assumptions


def _is_resident(pod: Pod) -> bool:
    return bool(pod.node_name) and pod.belongs_to_node


def _with_gangs_as_they_run(cluster: Cluster) -> Iterator[Pod]:
    """Members that have succeeded are not replayed, so the rest of their gang needs only itself."""
    rests = {
        key: len(gang.bound) + gang.needed.count
        for key, gang in cluster_gangs(cluster).items()
        if not gang.fault and len(gang.bound) + gang.needed.count < gang.minimum.count
    }
    for pod in cluster.pods:
        if pod.gang and (key := gang_key(pod)) in rests:
            # No Group has this name, so the size counts.
            yield replace(pod, gang=replace(pod.gang, size=rests[key], group="(the rest)"))
        else:
            yield pod


def steps_of(cluster: Cluster, events: Iterable[PodEvent] = ()) -> list[Step]:
    """Return steps for the cluster's pods, oldest first, and then for events that change them."""
    timeline = _Timeline()
    pods = _with_gangs_as_they_run(cluster)
    for pod in sorted(pods, key=lambda pod: (not pod.created, pod.created)):
        if not (pod.is_over or _is_resident(pod)):
            timeline.add(pod)
    for event in events:
        if isinstance(event, PodDeleted):
            timeline.end(event.full_name, event.uid)
        elif event.pod.finished:
            timeline.end(event.pod.full_name, event.pod.uid, event.pod)
        elif not _is_resident(event.pod):
            timeline.add(event.pod)
    return timeline.steps


class _Timeline:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._by_uid: dict[str, Pod] = {}
        self._by_name: dict[str, tuple[str, Pod]] = {}
        self._gone: set[str] = set()

    def add(self, pod: Pod) -> None:
        if self._find(pod.full_name, pod.uid) is None:
            fresh = replace(anew(pod), uid=f"pod-{len(self.steps)}", node_name="", prediction=None)
            self._by_name[pod.full_name] = pod.uid, fresh
            if pod.uid:
                self._by_uid[pod.uid] = fresh
            self.steps.append(Step(fresh))

    def end(self, full_name: str, uid: str, last: Pod | None = None) -> None:
        if pod := self._find(full_name, uid):
            self._gone.add(pod.key)
            if last and last.succeeded:  # it still counts towards its gang's minimum
                pod = replace(pod, finished=True, succeeded=True, ended=last.ended)
            self.steps.append(Step(pod, leaves=True))

    def _find(self, full_name: str, uid: str) -> Pod | None:
        """Find a pod by UID if both sides have one, and otherwise by name."""
        its_uid, named = self._by_name.get(full_name, ("", None))
        found = self._by_uid.get(uid) or (None if uid and its_uid else named)
        return found if found and found.key not in self._gone else None
