"""`admit`: what the kubelet does with one pod. Everything else in numawise calls this."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice

from msgspec.structs import replace

from numawise.admission.accounting import add_pod, finish_init, release, remove_pod, unassign
from numawise.admission.budget import WORK_BUDGET, Budget, NoAnswer
from numawise.admission.free import allocatable_by_numa
from numawise.admission.kubelet.features import counted_requests, unsupported
from numawise.admission.kubelet.setup import empty_node
from numawise.admission.kubelet.totals import out_of
from numawise.admission.managed.classes import demands_alignment
from numawise.admission.managed.placing import manage
from numawise.admission.pins import pins
from numawise.admission.providers.cpus import CpuProvider
from numawise.admission.providers.devices import DeviceProvider
from numawise.admission.providers.memory import MemoryProvider, as_accounted
from numawise.admission.topology.alignment import is_aligned
from numawise.admission.topology.hints import Hints
from numawise.admission.topology.provider import Attempt, HintProvider
from numawise.admission.topology.scope import AttemptResult, walk
from numawise.admission.unpinned import why_unpinned
from numawise.admission.warnings import pod_warnings
from numawise.model.decision import Admitted, Decision, Refused, Rejection, Shortfall, Unknown
from numawise.model.idset import IdSet
from numawise.model.kubelet import STRICT_POLICIES
from numawise.model.machine import Device
from numawise.model.pod import Pod
from numawise.model.shape import Container, PodShape
from numawise.model.state import ContainerAllocation, NodeSetup, NodeState, PodAllocation

KUBELET_PROVIDERS: tuple[HintProvider, ...] = (DeviceProvider(), CpuProvider(), MemoryProvider())
"""The hint providers in the kubelet's order, which decides whose error a pod gets."""

MAX_OUTCOMES = 16
TOO_MANY_PICKS = Unknown(f"the kubelet may pick devices in more than {MAX_OUTCOMES} ways")


def admit(
    state: NodeState,
    pod: Pod,
    *,
    providers: Sequence[HintProvider] = KUBELET_PROVIDERS,
    budget: int = WORK_BUDGET,
) -> Decision:
    """Predict the kubelet's decision. Nothing is changed: the next state is in the answer.

    A pod that the state already lists is admitted again with what it holds, as after a kubelet
    restart. The answer is Unknown past `budget` search steps, or if the verdict depends on which
    devices the kubelet happens to pick.
    """
    try:
        results = _results(state, pod, providers, budget)
        first = next(results)
        if first.attempt.guessed and picks_matter(state.setup, pod.shape):
            for other in results:
                if (other.rejection is None) != (first.rejection is None):
                    return Unknown(
                        "the kubelet picks devices at random here, and admits the pod "
                        "after some picks but not after others"
                    )
        return _decision(first, providers)
    except NoAnswer as error:
        return Unknown(str(error))


def outcomes(state: NodeState, pod: Pod) -> tuple[Decision, ...]:
    """Return the first of `each_outcome`. If there are more, TOO_MANY_PICKS stands for them."""
    try:
        found: list[Decision] = list(islice(each_outcome(state, pod), MAX_OUTCOMES + 1))
    except NoAnswer as error:
        return (Unknown(str(error)),)
    return (*found[:MAX_OUTCOMES], TOO_MANY_PICKS) if len(found) > MAX_OUTCOMES else tuple(found)


def each_outcome(state: NodeState, pod: Pod) -> Iterator[Admitted | Refused]:
    """Yield a decision for each way that the kubelet may pick devices, or raise NoAnswer."""
    for result in _results(state, pod, KUBELET_PROVIDERS, WORK_BUDGET):
        yield _decision(result, KUBELET_PROVIDERS)


def picks_matter(setup: NodeSetup, shape: PodShape) -> bool:
    """Tell whether the devices that the kubelet picks at random can change the pod's verdict."""
    pinned, policy = pins(setup, shape), setup.config.topology_policy
    asking = [not pinned.devices.isdisjoint(one) for one in pinned.containers]
    strict = policy in STRICT_POLICIES
    # Our agent aligns a pod strictly if it asks for that, or if its devices are nowhere.
    by_agent = demands_alignment(shape) or (strict and not all(one.numa for one in setup.devices))
    if setup.managed and any(asking) and by_agent:
        return True
    return any(asking[:-1]) and (strict or pinned.memory)


def allocate(state: NodeState, pod: Pod, devices: Mapping[str, Sequence[Device]]) -> Decision:
    """On a managed node, place a pod that the kubelet has admitted with these devices by container.

    For a pod that the state lists, this changes nothing or resizes it; a refusal drops it.
    """
    attempt = Attempt(state, pod, Budget())
    for container in pod.shape.containers:
        begun = (*attempt.containers, ContainerAllocation(container.name, container.kind))
        attempt = replace(attempt, containers=begun).give_devices(devices.get(container.name, ()))
    try:
        return _decision(manage(attempt), KUBELET_PROVIDERS)
    except NoAnswer as error:
        return Unknown(str(error))


def list_hints(
    provider: HintProvider, state: NodeState, pod: Pod, container: Container | None = None
) -> dict[str, Hints]:
    """Return a provider's hints by resource, for a container or the pod. Iterate to list them."""
    attempt = Attempt(state, pod, Budget())
    return dict(provider.hints(attempt, container))


def _results(
    state: NodeState, pod: Pod, providers: Sequence[HintProvider], budget: int
) -> Iterator[AttemptResult]:
    earlier = state.allocation(pod.key)
    requested = state.requested - earlier.requests if earlier else state.requested
    late = unsupported(state.setup.config, pod.shape)
    if not late and (short := out_of(state.setup, requested, pod.shape)):
        cause = "asks for more than the node has left"
        late = Rejection(f"OutOf{short[0].resource}", cause, tuple(short))
    for result in walk(Attempt(state, pod, Budget(budget)), providers):
        if result.rejection:
            yield result
        elif late:  # the kubelet looks at features and totals only after it has aligned the pod
            yield AttemptResult(result.attempt, late)
        elif stalled := result.attempt.stalled:
            raise NoAnswer(f"the kubelet would admit the pod but not start it: {stalled}")
        else:
            yield manage(result.attempt) if state.setup.managed else result


def _decision(result: AttemptResult, providers: Sequence[HintProvider]) -> Admitted | Refused:
    attempt, rejection = result.attempt, result.rejection
    state, pod = attempt.state, attempt.pod
    requests = counted_requests(state.setup.config, pod.shape)
    earlier = state.allocation(pod.key)
    whole = attempt.pod_level or (earlier.pod_level if earlier and not rejection else None)
    placement = PodAllocation(pod.key, requests, attempt.containers, whole)
    accounted = replace(placement, containers=as_accounted(attempt)) if state.memory else placement
    if rejection:
        kept = {c.name for c in earlier.containers if c.memory} if earlier else set()
        fresh = tuple(replace(c, memory=()) if c.name in kept else c for c in accounted.containers)
        permanent = not (
            _kubelet_could_ever_fit(state.setup, pod.shape)
            if providers is KUBELET_PROVIDERS
            else _could_ever_fit(state.setup, pod.shape, providers)
        )
        shortfalls = rejection.shortfalls
        return Refused(
            rejection.reason,
            rejection.cause,
            result.container,
            tuple(_with_sizes(state.setup, one) for one in shortfalls) if permanent else shortfalls,
            permanent=permanent,
            state=release(unassign(state, replace(accounted, containers=fresh)), pod.key),
        )
    starting = add_pod(remove_pod(state, earlier) if earlier else state, accounted)
    pins_aligned, unpinned = is_aligned(attempt), why_unpinned(state.setup, pod.shape)
    return Admitted(
        placement,
        finish_init(starting, pod.key) if state.memory else starting,
        starting,
        False if unpinned and len(state.setup.machine.numa_nodes) > 1 else pins_aligned,
        certain=not attempt.guessed,
        warnings=attempt.warnings + pod_warnings(state.setup, pod.shape),
        unpinned=unpinned.message if unpinned else "",
        pins_aligned=pins_aligned,
        random_picks=attempt.random_picks,
        claimed_numa=pod.shape.claimed_numa,
    )


def _with_sizes(setup: NodeSetup, short: Shortfall) -> Shortfall:
    """Add the allocatable amounts, since what is free now does not cause a permanent refusal."""
    sizes = allocatable_by_numa(setup).get(short.resource, {})
    listed = tuple((numa, sizes[numa]) for numa, _ in short.free_by_numa if numa in sizes)
    return replace(short, allocatable_by_numa=listed)


@lru_cache(maxsize=8192)
def _kubelet_could_ever_fit(setup: NodeSetup, shape: PodShape) -> bool:
    return _could_ever_fit(setup, shape, KUBELET_PROVIDERS)


def _could_ever_fit(setup: NodeSetup, shape: PodShape, providers: Sequence[HintProvider]) -> bool:
    """Tell whether the node would take the pod when empty, or with its lowest NUMA nodes busy.

    The second can help, as a small first container can tie the pod to too small a NUMA node.
    """
    empty, pod, machine = empty_node(setup), Pod(name="", shape=shape), setup.machine
    starts = machine.numa_of(machine.cpus) if len(shape.containers) > 1 else [0]
    try:
        for start in starts:
            state = replace(empty, taken_cpus=machine.cpus_of(IdSet((1 << start) - 1)))
            if any(e.rejection is None for e in _results(state, pod, providers, WORK_BUDGET)):
                return True
    except NoAnswer:
        return True  # without an answer, do not claim "never"
    return False
