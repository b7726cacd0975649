"""Each node, combined with its pods and its best report."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.kubelet.setup import empty_node
from numawise.admission.kubelet.versions import approximation
from numawise.admission.pins import Pins, pinnable
from numawise.admission.uncertain.states import Release, States
from numawise.cluster.completion import with_node
from numawise.cluster.doubts import doubts_in
from numawise.cluster.dra.inventory import Inventory
from numawise.cluster.exact import exact_states
from numawise.cluster.reconcile import reconcile
from numawise.cluster.unknown import (
    IgnoredReport,
    WhyUnknown,
    crashing_kubelet,
    incomplete,
    unreadable_pod,
    without_usable_report,
)
from numawise.model.cluster import Cluster, Node, Report, ReportKind
from numawise.model.dra import FREEING, Allocation, Claimed, Need, NodeDevices, Request
from numawise.model.headroom import Headroom
from numawise.model.kubelet import KubeletConfig
from numawise.model.pod import Pod
from numawise.model.resources import NO_RESOURCES, RECLAIMED, Resources
from numawise.model.shape import PodShape, without_resources
from numawise.model.state import NodeState

_EXACTNESS = {kind: place for place, kind in enumerate(ReportKind)}


class NodeView(Struct, frozen=True):
    node: Node
    source: ReportKind | None
    """The kind of report that `states` rest on."""
    states: States | None
    """The states that the kubelet may be in; None if they cannot be told."""
    pods: tuple[Pod, ...]
    """The bound, unfinished pods, oldest first."""
    requested: Resources
    """The pods' requests, plus any usage that the report shows beyond them."""
    headroom: Headroom | None = None
    reserved: tuple[Pod, ...] = ()
    """Pods with a reservation: not bound yet, but counted in `states` and `requested`."""
    unknown: WhyUnknown | None = None
    """Why no pod that needs alignment gets an answer. A kubelet that would crash has states."""
    assumed: tuple[str, ...] = ()
    """What is taken to be so, because the report does not say."""
    doubts: tuple[str, ...] = ()
    """Why `states` hold back CPUs or devices that the report shows as free."""
    guesswork: str = ""
    """The report's own `approximation`."""
    dra: NodeDevices | None = None
    """What DRA drivers offer here, and who holds it."""

    @property
    def state(self) -> NodeState:
        """The first of the states. The node must be known."""
        assert self.states is not None
        return self.states.first

    @property
    def allocatable(self) -> Resources:
        """The Node's allocatable, plus what DRA serves and the reclaimed resources on offer."""
        listed = self.node.allocatable
        if self.dra and self.dra.offer.extended:
            listed = _with_served(listed, self.dra.offer.extended)
        return _with_headroom(listed, self.headroom) if self.headroom else listed

    def has_totals_for(self, shape: PodShape) -> bool:
        """Tell whether a scheduler that sees only totals would find room."""
        return not shape.requests.beyond(self.allocatable, self.requested)

    @property
    def served(self) -> tuple[str, ...]:
        """The extended resources that DRA serves here, which the kubelet does not align."""
        extended = self.dra.offer.extended if self.dra else ()
        return tuple(name for name, _ in extended if not self.node.allocatable.amount(name))

    def pinnable(self, shape: PodShape) -> Pins:
        """Return what the kubelet could pin. For an unknown node, only its version counts."""
        if self.dra and (served := self.served):
            shape = without_resources(shape, served)
        if self.states:
            return pinnable(self.states.first.setup.config, shape)
        return pinnable(_default_config(self.node.kubelet_version), shape)

    @property
    def approximate(self) -> bool:
        return bool(self.approximation)

    @property
    def approximation(self) -> str:
        """Why the node's answers are approximate, or "" if they are exact."""
        if not self.states:
            return "a node without a usable report is judged by totals"
        if self.source is not ReportKind.NODE_TOPOLOGY:
            return f"{self.source} reports leave some detail out"
        return self.guesswork or approximation(self.state.setup.config)


@lru_cache(maxsize=256)
def _default_config(version: str) -> KubeletConfig:
    return KubeletConfig(version=version)


@lru_cache(maxsize=8192)
def _with_served(listed: Resources, extended: tuple[tuple[str, Request], ...]) -> Resources:
    return listed | {name: one.count for name, one in extended if not listed.amount(name)}


@lru_cache(maxsize=8192)
def _with_headroom(listed: Resources, headroom: Headroom) -> Resources:
    """Add the headroom, capped by what the Node lists, as the kubelet enforces that."""
    if headroom.stale:
        return listed | dict.fromkeys(RECLAIMED, 0)
    return listed | {name: min(n, listed.get(name, n)) for name, n in headroom.total.items()}


def node_views(cluster: Cluster) -> tuple[NodeView, ...]:
    pods: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in in_bind_order(cluster.pods):
        pods[pod.node_name].append(pod)
    reports: defaultdict[str, list[Report]] = defaultdict(list)
    for report in cluster.reports:
        reports[report.node_name].append(report)
    ignored: defaultdict[str, list[WhyUnknown]] = defaultdict(list)
    for one in cluster.all(IgnoredReport):
        ignored[one.node_name].append(one.why)
    inventory = Inventory(cluster.others) or None
    return tuple(
        node_view(node, reports[node.name], pods[node.name], ignored[node.name], inventory)
        for node in cluster.nodes
    )


def with_devices(view: NodeView, inventory: Inventory) -> NodeView:
    machine = view.state.setup.machine if view.states else None
    # Another project's report may leave NUMA nodes out. It has PCI devices only from --machine.
    if machine and view.source is not ReportKind.NODE_TOPOLOGY and not machine.pci_devices:
        machine = None
    dra = inventory.devices(view.node.name, machine, view.pods)
    return replace(view, dra=dra) if dra else view


def with_claimed(view: NodeView, key: str, claims: Iterable[Claimed]) -> NodeView:
    """Return the node with these devices held by the pod of this key."""
    if view.dra is None:
        return view
    more = {(device.id, key) for one in claims if one.is_new for _, device in one.devices}
    return replace(view, dra=replace(view.dra, held=view.dra.held | more))


def with_shared(view: NodeView, need: Need, claims: Iterable[Claimed]) -> NodeView:
    """Return the node with a shared claim allocated. No one pod's exit frees its devices."""
    if view.dra is None or any(name == need.shared for name, _ in view.dra.shared):
        return view
    own = tuple(
        (r, device.id) for one in claims if one.name == need.name for r, device in one.devices
    )
    held = view.dra.held | {(device, "") for _, device in own}
    shared = view.dra.shared | {(need.shared, Allocation(own, view.node.name))}
    return replace(view, dra=replace(view.dra, held=held, shared=shared))


def in_bind_order(pods: Iterable[Pod]) -> list[Pod]:
    """Guess the order of binding from that of creation. Finished pods come first."""
    return sorted(pods, key=lambda pod: (not pod.finished, not pod.created, pod.created))


def node_view(
    node: Node,
    reports: Sequence[Report],
    bound: Sequence[Pod],
    ignored: Iterable[WhyUnknown] = (),
    inventory: Inventory | None = None,
) -> NodeView:
    """Build a view from pods in bind order. A pod that ended may appear again, as finished.

    `ignored` says why the node's other reports were left out.
    """
    latest = list({pod.key: pod for pod in bound}.values())
    running = tuple(pod for pod in latest if not pod.finished)
    states = None
    doubts: tuple[str, ...] = ()
    unknown: WhyUnknown | None
    if report := best_report(with_node(one, node) for one in reports):
        unknown = incomplete(report) or unreadable_pod(report, running)
    else:
        unknown = without_usable_report(reports, ignored)
    if unknown:
        report = None
    if report and report.is_exact:
        states = exact_states(report, node.allocatable, bound, inventory)
    elif report:
        states, doubts = reconcile(report, node.allocatable, latest)
    requested = states.first.requested if states else _requests(running)
    for pod in running:
        # kube-scheduler counts pod-level requests even where an old kubelet does not.
        if states and pod.shape.pod_requests and (counted := states.first.allocation(pod.key)):
            requested += pod.shape.requests - counted.requests
    source = report.kind if report else None
    unknown = crashing_kubelet(states.first) if states else unknown
    headroom = best_headroom(reports)
    assumed, guesswork = (report.assumed, report.approximation) if report else ((), "")
    view = NodeView(
        node, source, states, running, requested, headroom, (), unknown, assumed, doubts, guesswork
    )
    return with_devices(view, inventory) if inventory else view


def without(view: NodeView, leaving: Collection[Pod]) -> NodeView:
    """Return the node as it is once these pods are gone."""
    keys = dict.fromkeys(pod.key for pod in leaving)
    states, dra = view.states, view.dra
    return replace(
        view,
        dra=dra and replace(dra, held=frozenset(one for one in dra.held if one[1] not in keys)),
        states=states and states.without([*map(Release, keys), *doubts_in(states, keys)]),
        pods=tuple(pod for pod in view.pods if pod.key not in keys),
        requested=view.requested - _requests(leaving),
    )


def emptied(view: NodeView, staying: Sequence[Pod] = ()) -> NodeView:
    """Return a known node as if it had just started, and had admitted only these pods."""
    states = States(empty_node(view.state.setup))
    for pod in staying:
        states = states.with_pod(pod, started=True)
    requested = _requests(staying)
    keys, dra = {pod.key for pod in staying}, view.dra
    dra = dra and NodeDevices(dra.offer, frozenset(one for one in dra.held if one[1] in keys))
    view = replace(view, states=states, pods=(*staying,), requested=requested, dra=dra)
    return replace(view, reserved=(), doubts=())


def settled(view: NodeView, leaving: Collection[Pod] = ()) -> NodeView:
    """Return the node once terminating pods and `leaving` are gone, and init containers exited."""
    keys = {pod.key for pod in leaving}
    view = without(view, [pod for pod in view.pods if pod.terminating or pod.key in keys])
    if view.dra and (freeing := {one for one in view.dra.held if one[1] == FREEING}):
        view = replace(view, dra=replace(view.dra, held=view.dra.held - freeing))
    exits = [Release(pod.key, init_only=True) for pod in view.pods if pod.initializing]
    return replace(view, states=view.states.without(exits)) if view.states and exits else view


def _requests(pods: Collection[Pod]) -> Resources:
    return sum((pod.shape.requests for pod in pods), NO_RESOURCES)


def best_report(reports: Iterable[Report]) -> Report | None:
    return min((one for one in reports if one.has_zones), key=_inexactness, default=None)


def headroom_report(reports: Iterable[Report]) -> Report | None:
    """Return the report to take headroom from: our agent's before another project's."""
    offering = (one for one in reports if one.headroom)
    return min(offering, key=lambda one: _EXACTNESS[one.kind], default=None)


def best_headroom(reports: Iterable[Report]) -> Headroom | None:
    return report.headroom if (report := headroom_report(reports)) else None


def _inexactness(report: Report) -> tuple[bool, bool, bool, bool, int]:
    """Rank a report. Lacking devices or memory is worse than lacking CPU ids."""
    state, foreign, place = report.state, not report.is_exact, _EXACTNESS[report.kind]
    return foreign, bool(report.lacks), not state.setup.devices, not state.memory, place
