"""Whether one pod fits one node: constraints, totals, and the kubelet's own verdict."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from msgspec.structs import replace

from numawise.admission.free import free_by_numa
from numawise.admission.managed.classes import demands_alignment
from numawise.admission.managed.placing import INVALID_QOS
from numawise.admission.managed.pools import kept_for_pools
from numawise.admission.managed.surplus import gave_back, overdrawn
from numawise.admission.pins import pins
from numawise.admission.uncertain.verdict import Verdict, surely_aligned, verdict
from numawise.cluster.unknown import NO_REPORT
from numawise.cluster.view import NodeView, emptied, with_claimed, with_shared
from numawise.model.decision import (
    TOPOLOGY_AFFINITY_ERROR,
    UNKNOWN,
    Admitted,
    Refused,
    Shortfall,
    merged_picks,
)
from numawise.model.fit import UNKNOWN_TOPOLOGY, Fit
from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import CpuPolicy, TopologyPolicy
from numawise.model.pod import ALIGNMENT, Pod
from numawise.model.prediction import Prediction
from numawise.model.resources import CPU, NO_RESOURCES, Resources, describe_amount, may_be_device
from numawise.model.shape import PodShape
from numawise.model.state import NodeSetup
from numawise.placement.claim_fit import fit_claims
from numawise.placement.claims import needs_on
from numawise.placement.constraints import unmet_constraint
from numawise.placement.peers import port_in_use
from numawise.placement.reclaimed import Insufficient, numa_choices, short_in_total

POLICY_MISMATCH = "TopologyPolicyMismatch"
NOT_ALIGNED = "NotAligned"


def fit(view: NodeView, pod: Pod) -> Fit:
    """Check the pod on the node. It fits only if every outcome in every state admits it.

    If the pod requires alignment, every such outcome must also align it.
    """
    if unmet := unmet_constraint(view.node, pod.constraints):
        return Fit(fits=False, reason=unmet.reason, message=unmet.message, permanent=True)
    if mismatch := policy_mismatch(view, pod):
        return Fit(fits=False, reason=POLICY_MISMATCH, message=mismatch, permanent=True)
    if (peers := pod.constraints.peers) and (unmet := port_in_use(view, peers.rules.ports)):
        return Fit(fits=False, reason=unmet.reason, message=unmet.message)
    found = _with_claims(view, pod, _fit_reclaimed if pod.shape.uses_headroom else fit_resources)
    if found.fits and pod.constraints.requires_alignment and not found.aligned:
        return _not_aligned(view, pod, found)
    return found


def _with_claims(view: NodeView, pod: Pod, check: Callable[[NodeView, Pod], Fit]) -> Fit:
    if (view.dra or pod.constraints.claims) and (needs := needs_on(view, pod)):
        return fit_claims(view, pod, needs, check)
    return check(view, pod)


def _not_aligned(view: NodeView, pod: Pod, found: Fit) -> Fit:
    """Refuse a pod that requires alignment, and that the kubelet would admit as `found` says."""
    assert view.states
    empty = _with_claims(emptied(view), replace(pod, prediction=None), fit_resources)
    permanent = empty.fits and not empty.aligned
    when = "never on this machine" if permanent else "not now"
    # Other pods may yet leave the kubelet no choice, or push the CPUs to the claimed devices.
    if permanent and (empty.random_picks or empty.claims):
        when = "not even on the empty node"
    free = free_by_numa(view.state)
    shortfalls = tuple(
        Shortfall(name, need, sum(free[name].values()), tuple(free[name].items()))
        for name, need in pins(view.state.setup, pod.shape).held.items()
        if name in free
    )
    message = f"{when}: the pod requires alignment, and would be {found.message}"
    if found.aligned is None:
        doubt = _alignment_doubt(view.state.setup, pod.shape, found)
        message = f"{when}: the pod requires alignment, which {doubt}; {found.message}"
    refusal = Fit(
        fits=False,
        reason=NOT_ALIGNED,
        message=message + f" ({'; '.join(map(str, shortfalls))})" * bool(shortfalls),
        permanent=permanent,
        certain=permanent or view.states.is_certain,
        approximate=view.approximate,
        shortfalls=shortfalls,
    )
    return _with_doubts(view, refusal)


def _alignment_doubt(setup: NodeSetup, shape: PodShape, found: Fit) -> str:
    if found.claims or shape.has_claims:
        return "depends on its claimed devices"
    if has_unseen_devices(setup, shape):
        return "depends on devices whose NUMA nodes are not reported"
    if found.random_picks:
        return "depends on which devices the kubelet picks"
    return "depends on pods that are starting or terminating, or that the report does not place"


def _fit_reclaimed(view: NodeView, pod: Pod) -> Fit:
    if invalid := pod.shape.qos.invalid:
        return Fit(fits=False, reason=INVALID_QOS, message=invalid, permanent=True)
    choices = short_in_total(view, pod.shape) or numa_choices(view, pod.shape)
    if isinstance(choices, Insufficient):
        reason, shortfalls = choices.reason, choices.shortfalls
        return Fit(fits=False, reason=reason, message=choices.message, shortfalls=shortfalls)
    if choices and view.states and view.state.setup.managed:
        return _fit_bound(view, pod, choices)
    found = fit_resources(view, pod)
    if found.fits and not found.numa:
        where = f" on NUMA {choices[0]}" if choices else ""
        message = f"fits the headroom{where}" if view.headroom else found.message
        return replace(found, message=message, approximate=found.approximate and bool(view.states))
    return found


def _fit_bound(view: NodeView, pod: Pod, choices: list[IdSet]) -> Fit:
    """Try each choice of NUMA nodes. Our agent follows the binding's, if the pod can run there."""
    for numa in choices:
        found = fit_resources(view, replace(pod, prediction=Prediction((numa,))))
        if not found.fits or found.numa <= IdSet.union(choices):
            return found
    message = (
        f"not now: the pod would be bound to NUMA {found.numa},"
        f" and only NUMA {IdSet.union(choices)} has the headroom"
    )
    return Fit(fits=False, reason=TOPOLOGY_AFFINITY_ERROR, message=message)


def bind(view: NodeView, pod: Pod, found: Fit, *, started: bool = True) -> NodeView:
    """Return the node with the pod bound to it. `found` is `fit(view, pod)`, and must fit.

    `started` says that its init containers exit before the next pod comes.
    """
    pods = (*view.pods, replace(pod, node_name=view.node.name))
    requested = view.requested + pod.shape.requests
    states = view.states and view.states.with_pod(pod, found.outcomes, started=started)
    view = replace(view, states=states, pods=pods, requested=requested)
    for need in pod.constraints.claims:
        view = with_shared(view, need, found.claims) if need.shared else view
    return with_claimed(view, pod.key, found.claims) if found.claims else view


def fit_together(view: NodeView, pods: Iterable[Pod]) -> bool:
    """Tell whether the pods fit in this order, bound at once."""
    for pod in pods:
        if not (found := fit(view, pod)).fits:
            return False
        view = bind(view, pod, found, started=False)
    return True


def policy_mismatch(view: NodeView, pod: Pod) -> str | None:
    """Return why the node does not match the pod's topology policy annotation, or None."""
    wanted = pod.constraints.topology_policy
    if wanted is None and demands_alignment(pod.shape):
        wanted = pod.shape.qos.policy
    if view.states and view.state.setup.managed:
        return None  # there each pod has its own
    if wanted is None or wanted is TopologyPolicy.NONE or not view.pinnable(pod.shape).memory:
        return None
    asks = f"the pod asks for topology policy {wanted}"
    if not view.states:
        return f"{asks}, and the node's is unknown"
    config = view.state.setup.config
    if config.topology_policy is not wanted:
        instead = f"; to wait for alignment under any policy, use {ALIGNMENT}: required instead"
        helps = wanted is not TopologyPolicy.BEST_EFFORT and config.cpu_policy is CpuPolicy.STATIC
        return f"{asks}, and the node has {config.topology_policy}{instead * helps}"
    if config.cpu_policy is not CpuPolicy.STATIC:
        return f"{asks}, and the node's CPU policy is {config.cpu_policy}"
    return None


def fit_resources(view: NodeView, pod: Pod) -> Fit:
    """Do as `fit` does, but skip the scheduling constraints and the headroom checks."""
    allocatable, requested = view.allocatable, view.requested
    short = [Shortfall(*one) for one in pod.shape.requests.beyond(allocatable, requested)]
    if never := [one for one in short if one.need > allocatable.amount(one.resource)]:
        return _too_small(never, allocatable)
    if not view.states:
        return _out_of(short) if short else _fit_unknown_node(view, pod)
    found = verdict(view.states, pod)
    if isinstance(found.refusal, Refused):
        refusal = _refusal(found.refusal, certain=found.certain, approximate=view.approximate)
        return _with_doubts(view, refusal)
    if short := short or _takes_back(view, pod, found.admissions):
        return _out_of(short)
    if unknown := found.refusal:
        message, certain = unknown.message, found.certain
        refusal = Fit(
            fits=False, reason=UNKNOWN, message=message, certain=certain, decision=unknown
        )
        return _with_doubts(view, refusal)
    # On a managed node, the verdict proves where the pod lands but not that this is aligned.
    managed = view.state.setup.managed
    if pod.constraints.requires_alignment and (managed or not found.preferred):
        # Our agent follows the prediction that the binding will record.
        steered = managed and found.landings and not pod.prediction
        bound = replace(pod, prediction=Prediction(found.landings)) if steered else pod
        found = replace(found, preferred=surely_aligned(view.states, bound))
    return _admission(view, view.state.setup, pod.shape, found)


def _with_doubts(view: NodeView, refusal: Fit) -> Fit:
    if not view.doubts:
        return refusal
    return replace(refusal, message="; ".join((refusal.message, *view.doubts)))


def _takes_back(view: NodeView, pod: Pod, admitted: Sequence[Admitted]) -> list[Shortfall]:
    """Return what the pod would take from others' surplus. Only other schedulers' pods may."""
    state, requests = view.state, pod.shape.requests
    if not (state.setup.managed and any(gave_back(state, a.state, pod.key) for a in admitted)):
        return []
    lacking = Shortfall(
        CPU, requests.amount(CPU), len(state.free_cpus - kept_for_pools(state)) * 1000
    )
    return overdrawn(state, requests, NO_RESOURCES) or [lacking]


def _out_of(short: list[Shortfall]) -> Fit:
    message = f"not now: the node has too little left in total ({'; '.join(map(str, short))})"
    return Fit(
        fits=False, reason=f"OutOf{short[0].resource}", message=message, shortfalls=tuple(short)
    )


def _too_small(short: list[Shortfall], allocatable: Resources) -> Fit:
    figures = "; ".join(
        f"{name}: need {describe_amount(name, need)},"
        f" allocatable {describe_amount(name, allocatable.amount(name))}"
        for name, need in ((one.resource, one.need) for one in short)
    )
    message = f"never on this machine: the node has too little in total ({figures})"
    return replace(_out_of(short), message=message, permanent=True)


def _fit_unknown_node(view: NodeView, pod: Pod) -> Fit:
    why = (view.unknown or NO_REPORT).message
    if pod.constraints.requires_alignment or view.pinnable(pod.shape).needs_alignment:
        message = f"the pod needs alignment, and the node is unknown: {why}"
        return Fit(fits=False, reason=UNKNOWN_TOPOLOGY, message=message)
    return Fit(fits=True, message=f"fits by totals; the node is unknown: {why}", approximate=True)


def _refusal(refused: Refused, *, certain: bool, approximate: bool) -> Fit:
    caveat = "" if certain else "; the kubelet may admit it, but that is not certain"
    return Fit(
        fits=False,
        reason=refused.reason,
        message=refused.message + caveat,
        permanent=refused.permanent and certain,
        certain=certain,
        approximate=approximate,
        shortfalls=refused.shortfalls,
        decision=refused,
    )


def _admission(view: NodeView, setup: NodeSetup, shape: PodShape, found: Verdict) -> Fit:
    admitted = found.admissions
    spans = [decision.placement.numa(setup.machine) for decision in admitted]
    worst = max(range(len(spans)), key=lambda i: (admitted[i].pins_aligned is False, len(spans[i])))
    decision, numa = admitted[worst], spans[worst]
    pins_aligned = decision.pins_aligned
    always = found.preferred and all(one.pins_aligned for one in admitted)
    if pins_aligned and (not always or has_unseen_devices(setup, shape)):
        pins_aligned = None
    aligned = False if decision.aligned is False else pins_aligned
    random_picks = merged_picks(admitted)
    return Fit(
        fits=True,
        message=_landing(setup, decision, numa, aligned, dict(random_picks)),
        aligned=aligned,
        pins_aligned=pins_aligned,
        unpinned=decision.unpinned,
        random_picks=random_picks,
        numa=numa,
        approximate=view.approximate,
        decision=decision,
        landings=found.landings,
        outcomes=found.outcomes,
    )


@lru_cache(maxsize=8192)
def has_unseen_devices(setup: NodeSetup, shape: PodShape) -> bool:
    return shape.has_claims or any(
        amount and may_be_device(name) and name not in setup.devices_by_resource
        for name, amount in shape.container_requests.items()
    )


def _landing(
    setup: NodeSetup, decision: Admitted, numa: IdSet, aligned: bool | None, picks: dict[str, IdSet]
) -> str:
    where = ""
    if numa and (decision.unpinned or not aligned):
        where = _places(setup, decision, picks)
    if decision.unpinned:
        verdict = "admitted, not aligned" if aligned is False else "admitted"
        return f"{verdict}: {f'only {where}; ' * bool(where)}{decision.unpinned}"
    if not numa and aligned is False:
        return "admitted, not aligned: the node does not pin its CPUs"
    if not numa:
        return "nothing is pinned"
    if aligned:
        chance = f"; which {' and '.join(picks)} it gets is the kubelet's random pick"
        return f"aligned on NUMA {numa}{chance * bool(picks)}"
    return f"{'alignment unknown' if aligned is None else 'admitted, not aligned'}: {where}"


def _places(setup: NodeSetup, decision: Admitted, picks: dict[str, IdSet]) -> str:
    placement = decision.placement
    places = {"cpu": setup.machine.numa_of(placement.cpus)}
    for container in placement.containers:
        held = [(block.resource, block.numa) for block in container.memory]
        for name, zones in held + [(device.resource, device.numa) for device in container.devices]:
            places[name] = places.get(name, EMPTY) | zones
    return ", ".join(
        f"{name} anywhere on NUMA {zones | picks[name]} (the kubelet's random pick)"
        if name in picks
        else f"{name} on NUMA {zones}"
        for name, zones in places.items()
        if zones
    )
