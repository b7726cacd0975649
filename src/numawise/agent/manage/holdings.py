"""A managed node's allocations, as pods are created, resized and deleted."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.accounting import assign, release
from numawise.admission.engine import allocate
from numawise.admission.kubelet.setup import empty_node
from numawise.admission.managed.devices import beside_prediction
from numawise.admission.managed.surplus import TAKES_BACK, gave_back
from numawise.admission.pins import pins
from numawise.model.cluster import Report, ReportKind
from numawise.model.decision import UNKNOWN, Admitted, Refused
from numawise.model.machine import Device
from numawise.model.pod import Pod
from numawise.model.resources import CPU, NO_RESOURCES
from numawise.model.shape import PodShape
from numawise.model.state import NodeSetup, NodeState, PodAllocation


class PodRequest(Struct, frozen=True):
    """An unfinished pod of the node, keyed by the kubelet's UID for it."""

    pod: Pod
    devices: Mapping[str, Sequence[Device]] | None = {}
    """Devices by container name, or None until the kubelet has picked them."""
    admitted: bool = False
    """True once the kubelet is known to have admitted the pod."""
    awaits_resize: bool = False
    awaits_claims: bool = False
    """True while more may become known of its DRA devices. It holds up no other pod."""
    doubt: str = ""
    """What is not known of its DRA devices."""


class Problem(Struct, frozen=True):
    reason: str
    message: str


_SURPLUS_LOST = Problem(
    "SurplusTakenBack", "other pods request what it held beyond its requests, so it has only those"
)


class Holdings(Struct, frozen=True):
    """A node's allocations and refusals. Every map is keyed by pod key."""

    state: NodeState
    names: Mapping[str, str] = {}
    """The names of pods with pins or devices. Only these are stored and reported."""
    shapes: Mapping[str, PodShape] = {}
    refusals: Mapping[str, Problem] = {}
    """A pod that is in `state` too was refused a change, and keeps what it had."""
    warnings: Mapping[str, Problem] = {}

    def report(self, node_name: str = "") -> Report:
        pods = tuple(self.holders())
        requested = sum((pod.requests for pod in pods), NO_RESOURCES)
        state = replace(self.state, pods=pods, requested=requested)
        holders = tuple((pod.key, self.names[pod.key]) for pod in pods)
        return Report(ReportKind.NODE_TOPOLOGY, node_name, state, holders=holders)

    def holders(self) -> list[PodAllocation]:
        return [pod for pod in self.state.pods if pod.key in self.names]


def without(holdings: Holdings, keys: Iterable[str]) -> Holdings:
    state, gone = holdings.state, set(keys)
    if not gone:
        return holdings
    for key in gone:
        state = release(state, key)
    # The kubelet can hand a dying pod's device to the next before we hear of the end.
    state = replace(state, taken_devices=frozenset(d for p in state.pods for d in p.devices))
    return Holdings(
        state,
        {key: name for key, name in holdings.names.items() if key not in gone},
        {key: shape for key, shape in holdings.shapes.items() if key not in gone},
        {key: problem for key, problem in holdings.refusals.items() if key not in gone},
        {key: problem for key, problem in holdings.warnings.items() if key not in gone},
    )


def under_setup(holdings: Holdings, setup: NodeSetup) -> Holdings:
    """Apply a setup. Pods on removed or newly reserved hardware are dropped, to be placed anew."""
    if setup == holdings.state.setup:
        return holdings
    state, lost = empty_node(setup), []
    for pod in holdings.state.pods:
        if pod.cpus <= state.free_cpus and pod.numa(setup.machine) <= setup.machine.numa_ids:
            state = assign(state, pod)
        else:
            lost.append(pod.key)
    return without(replace(holdings, state=state), lost)


def with_requests(holdings: Holdings, requests: Sequence[PodRequest]) -> Holdings:
    """Place new, resized and previously refused pods. `requests` are in bind order."""
    waiting = [c for c in _ready_prefix(requests) if _needs_placing(holdings, c)]
    if all(request.awaits_claims for request in waiting):
        return replace(holdings, refusals={})
    # Drivers finish in any order, so keep the room that the scheduler counted on meanwhile.
    due = [_as_predicted(holdings, one) if one.awaits_claims else one for one in waiting]
    after = _with_all(holdings, [request for request in due if request])
    return without(after, (one.pod.key for one in due if one and one.awaits_claims))


def _as_predicted(holdings: Holdings, request: PodRequest) -> PodRequest | None:
    pod = request.pod
    if holdings.state.allocation(pod.key) or not (pod.prediction and pod.prediction.numa):
        return None
    return replace(
        request, pod=beside_prediction(pod, holdings.state.setup.machine), admitted=False
    )


def _with_all(holdings: Holdings, waiting: Sequence[PodRequest]) -> Holdings:
    while True:
        refusals = {}
        for request in waiting:
            decision = allocate(holdings.state, request.pod, _devices(holdings, request))
            if isinstance(decision, Admitted):
                if request.admitted or not _costs_others(holdings.state, request.pod, decision):
                    holdings = placed(holdings, request.pod, decision, request.doubt)
            else:
                reason = decision.reason if isinstance(decision, Refused) else UNKNOWN
                refusals[request.pod.key] = Problem(reason, decision.message)
        if len(refusals) == len(waiting):
            return replace(holdings, refusals=refusals)
        # A pod that shrank may have made room for one before it.
        waiting = [request for request in waiting if request.pod.key in refusals]


def _costs_others(state: NodeState, pod: Pod, decision: Admitted) -> bool:
    """Tell whether others would lose CPUs, which must wait for the kubelet to admit the pod."""
    if gave_back(state, decision.state, pod.key):
        return True
    too_much = decision.state.requested.amount(CPU) > state.setup.allocatable.amount(CPU)
    return too_much and not pins(state.setup, pod.shape).bound


def placed(holdings: Holdings, pod: Pod, decision: Admitted, doubt: str = "") -> Holdings:
    names = {key: name for key, name in holdings.names.items() if key != pod.key}
    setup, placement = decision.state.setup, decision.placement
    numa = placement.numa(setup.machine)
    if pins(setup, pod.shape).bound or placement.devices or numa:
        names[pod.key] = pod.full_name
    warnings = {key: problem for key, problem in holdings.warnings.items() if key != pod.key}
    said = [warning for warning in decision.warnings if not warning.startswith(TAKES_BACK)]
    if said or (decision.pins_aligned is False and placement.cpus):
        warnings[pod.key] = Problem(
            "Unaligned", "; ".join(said) or f"it is spread over NUMA {numa}"
        )
    elif doubt and not holdings.state.allocation(pod.key):
        message = f"it may not be beside its claimed devices: {doubt}"
        warnings[pod.key] = Problem("AlignmentUnknown", message)
    shapes = {**holdings.shapes, pod.key: pod.shape}
    for key in gave_back(holdings.state, decision.state, pod.key):
        warnings[key] = _SURPLUS_LOST
        shapes.pop(key, None)  # so that it is placed in full again when there is room
    return Holdings(decision.state, names, shapes, holdings.refusals, warnings)


def _ready_prefix(requests: Sequence[PodRequest]) -> Sequence[PodRequest]:
    """Stop at a pod whose devices the kubelet has yet to pick, as it admits in bind order too."""
    passed = max((at for at, request in enumerate(requests) if request.admitted), default=-1)
    later = range(passed + 1, len(requests))
    return requests[: next((at for at in later if requests[at].devices is None), len(requests))]


def _needs_placing(holdings: Holdings, request: PodRequest) -> bool:
    known = holdings.shapes.get(request.pod.key)
    if known is request.pod.shape or known == request.pod.shape:
        return False
    if holdings.state.allocation(request.pod.key):
        return not request.awaits_resize
    return request.devices is not None


def _devices(holdings: Holdings, request: PodRequest) -> Mapping[str, Sequence[Device]]:
    if earlier := holdings.state.allocation(request.pod.key):
        return {container.name: container.devices for container in earlier.containers}
    return request.devices or {}
