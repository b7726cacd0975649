"""What our agent gives a pod once the kubelet has admitted it and picked its devices."""

from msgspec.structs import replace

from numawise.admission.accounting import remove_pod, unassign
from numawise.admission.kubelet.features import counted_requests
from numawise.admission.managed.binding import choose_numa
from numawise.admission.managed.classes import demands_alignment, membership_of
from numawise.admission.managed.devices import device_numa
from numawise.admission.managed.exclusive import Picked, pick_as_kubelet, pick_resized, pick_within
from numawise.admission.managed.memberships import assign_memberships
from numawise.admission.managed.pools import kept_for_pools, last_shared, members, owned_numa
from numawise.admission.managed.surplus import (
    TAKES_BACK,
    gave_back,
    giving_back,
    overdrawn,
    surplus,
)
from numawise.admission.pins import pins
from numawise.admission.providers.cpu_selection import layout_of
from numawise.admission.topology.provider import Attempt
from numawise.admission.topology.scope import AttemptResult
from numawise.model.decision import (
    SMT_ALIGNMENT_ERROR,
    TOPOLOGY_AFFINITY_ERROR,
    Rejection,
    Shortfall,
)
from numawise.model.errors import first_few
from numawise.model.idset import EMPTY, IdSet
from numawise.model.pod import Pod
from numawise.model.qos import DEDICATED_POOL, NO_QOS, QosClass
from numawise.model.resources import CPU, NO_RESOURCES, Resources
from numawise.model.shape import ContainerKind, PodShape
from numawise.model.state import ContainerAllocation, NodeState, PodAllocation

INVALID_QOS = "InvalidQoS"
OUT_OF_CPU = "OutOfcpu"


def manage(attempt: Attempt) -> AttemptResult:
    """Place a pod whose `attempt` has every container, with its devices and nothing else."""
    state, pod = attempt.state, attempt.pod
    if earlier := state.allocation(pod.key):
        if (kept := _unchanged(earlier, attempt)) is not None:
            return AttemptResult(replace(attempt, containers=kept, preferred=True))
        others = unassign(remove_pod(state, earlier), earlier)
        state = replace(others, taken_devices=state.taken_devices)
    if rejection := _blocked_reason(state, pod.shape):
        return AttemptResult(attempt, rejection)
    result = _requests_first(replace(attempt, state=state), earlier)
    if result.rejection:
        return replace(result, attempt=attempt)
    after, warnings = result.attempt.state, result.attempt.warnings
    if losers := gave_back(state, after, pod.key):
        warnings += (f"{TAKES_BACK} was held but not requested, from {first_few(losers)}",)
    now = {one.key: one for one in after.pods}
    pods = tuple(now.get(one.key, one) for one in attempt.state.pods)
    listed = replace(after, pods=pods, requested=attempt.state.requested)
    return AttemptResult(replace(result.attempt, state=listed, warnings=warnings))


def heeds_holders(state: NodeState, pod: Pod) -> bool:
    """Tell whether `manage` may depend on who holds what is taken, or on the pod's binding.

    It does only for annotations, for a surplus, and for pool members that are bound to NUMA nodes.
    """
    if pod.prediction or pod.shape.qos != NO_QOS:
        return True
    return any(
        one.millicpu or one.owns_numa if one.pool == DEDICATED_POOL else one.numa or one.owns_numa
        for one in members(state)
    )


def _requests_first(attempt: Attempt, earlier: PodAllocation | None) -> AttemptResult:
    """Place the pod so that requests outrank annotations, whichever pod came first."""
    state, shape = attempt.state, attempt.pod.shape
    requests = counted_requests(state.setup.config, shape)

    def own_surplus(result: AttemptResult) -> Resources:
        return surplus(PodAllocation("", requests, result.attempt.containers))

    first = _as_recorded(attempt, earlier)
    own = NO_RESOURCES if first.rejection else own_surplus(first)
    short = overdrawn(state, requests, own)
    if short and not first.rejection:
        cause = "would leave the other pods less than they request"
        first = AttemptResult(attempt, Rejection(f"OutOf{short[0].resource}", cause, tuple(short)))
    # One pod's annotations are no reason to undo another's.
    plain = not (shape.qos.level is QosClass.DEDICATED or demands_alignment(shape))
    if not first.rejection or own or not (short or plain):
        return first
    for state in giving_back(attempt.state, requests):
        result = _as_recorded(replace(attempt, state=state), earlier)
        if not result.rejection:
            return first if own_surplus(result) else result
    has_room = not overdrawn(state, requests, NO_RESOURCES)
    if plain and has_room and kept_for_pools(state) != last_shared(state):
        result = _place(replace(attempt, state=state), earlier, EMPTY, keeps_bound=False)
        return first if result.rejection else result
    return first


def _as_recorded(attempt: Attempt, earlier: PodAllocation | None) -> AttemptResult:
    """Place the pod, on the NUMA nodes that its binding records if it can run there.

    The record may have been made without the claimed devices, so it parts no container from them.
    """
    result, prediction = _place(attempt, earlier, EMPTY), attempt.pod.prediction
    recorded = prediction.numa if prediction and not earlier else ()
    if recorded and (result.rejection or _numa(result.attempt) not in recorded):
        there = _place(attempt, None, recorded[0])
        parts = not result.rejection and set(there.attempt.warnings) - set(result.attempt.warnings)
        return result if there.rejection or (parts and attempt.pod.shape.claimed_numa) else there
    return result


def _numa(attempt: Attempt) -> IdSet:
    return PodAllocation("", containers=attempt.containers).numa(attempt.state.setup.machine)


def _unchanged(earlier: PodAllocation, attempt: Attempt) -> tuple[ContainerAllocation, ...] | None:
    """Return the pod's containers if it asks for what it has, or else None."""
    shape = attempt.pod.shape
    requests = shape.requests, counted_requests(attempt.state.setup.config, shape)
    if earlier.requests not in requests or len(earlier.containers) != len(shape.containers):
        return None
    kept = []
    for held, container, count in zip(
        earlier.containers, shape.containers, attempt.pins.cpus, strict=True
    ):
        wanted, member = membership_of(shape, container, exclusive=count > 0), held.membership
        if member and member.pool == DEDICATED_POOL:  # the first release stored no request
            member = replace(member, millicpu=wanted.millicpu)
        if member is None or replace(member, numa=EMPTY) != wanted:
            return None
        if (
            count
            and count != len(held.cpus)
            and not wanted.owns_numa
            and held.kind is not ContainerKind.INIT
        ):
            return None
        kept.append(replace(held, membership=member))
    return tuple(kept)


def _blocked_reason(state: NodeState, shape: PodShape) -> Rejection | None:
    qos, counts = shape.qos, pins(state.setup, shape).cpus
    if qos.invalid:
        return Rejection(INVALID_QOS, f"has invalid QoS settings: {qos.invalid}")
    if qos.level is QosClass.DEDICATED and not any(counts):
        return Rejection(INVALID_QOS, "is dedicated_cores, but requests no CPU")
    if qos.level is QosClass.RECLAIMED and not state.free_cpus:
        return Rejection(OUT_OF_CPU, "is reclaimed_cores, and every CPU is exclusive or reserved")
    threads = layout_of(state.setup.machine).threads_per_core
    if qos.whole_cores and any(count % threads for count in counts):
        return Rejection(SMT_ALIGNMENT_ERROR, f"needs multiples of {threads} CPUs for whole cores")
    return None


def _usable(state: NodeState, shape: PodShape, only: IdSet, keeps_bound: bool) -> IdSet:
    if not (
        shape.qos.numa_binding or shape.qos.numa_exclusive or any(pins(state.setup, shape).cpus)
    ):
        return EMPTY  # it takes none, and finding out costs a pass over all pods
    machine = state.setup.machine
    usable = state.free_cpus - (kept_for_pools(state) if keeps_bound else last_shared(state))
    if only:
        usable &= machine.cpus_of(only)
    if shape.qos.whole_cores:
        usable = IdSet.union(core for core in machine.cores if core <= usable)
    return usable


def _place(
    attempt: Attempt, earlier: PodAllocation | None, only: IdSet, *, keeps_bound: bool = True
) -> AttemptResult:
    """Place the pod. `only` keeps it to the NUMA nodes that its binding records.

    Without `keeps_bound`, NUMA-bound pool members may have to run on other NUMA nodes.
    """
    state, shape = attempt.state, attempt.pod.shape
    machine, qos = state.setup.machine, shape.qos
    usable = _usable(state, shape, only, keeps_bound)
    devices = device_numa(shape, attempt.containers)
    numa = EMPTY
    if qos.numa_binding and qos.level is not QosClass.SYSTEM:
        fixed = only or (IdSet.union(c.mems for c in earlier.containers) if earlier else EMPTY)
        asked = qos
        if fixed and not qos.numa_ids:
            asked = replace(qos, numa_ids=fixed, numa_count=len(fixed))
        near = IdSet.union(devices.values())
        chosen = choose_numa(state, replace(shape, qos=asked), usable, near, attempt.budget)
        if isinstance(chosen, Rejection):
            return AttemptResult(attempt, chosen)
        numa, usable = chosen, usable & machine.cpus_of(chosen)
    picked = _pick(attempt, earlier, usable, numa, devices)
    if isinstance(picked, AttemptResult):
        return picked
    result = assign_memberships(attempt, picked, numa, devices)
    if qos.numa_exclusive and not machine.numa_of(machine.cpus) - numa - owned_numa(state):
        return AttemptResult(
            attempt, Rejection(OUT_OF_CPU, "would leave no NUMA node for other pods")
        )
    return result


def _pick(
    attempt: Attempt,
    earlier: PodAllocation | None,
    usable: IdSet,
    numa: IdSet,
    devices: dict[str, IdSet],
) -> Picked | AttemptResult:
    machine, shape = attempt.state.setup.machine, attempt.pod.shape
    counts = attempt.pins.cpus
    if shape.qos.numa_exclusive or not any(counts):
        return Picked((usable if shape.qos.numa_exclusive else EMPTY,) * len(counts))
    if earlier and earlier.cpus:
        own = (
            replace(c, cpus=c.cpus if n else EMPTY)
            for c, n in zip(earlier.containers, counts, strict=True)
        )
        cpus = pick_resized(machine, attempt.pins, replace(earlier, containers=tuple(own)), usable)
        if cpus is None:
            short = Shortfall(CPU, attempt.pins.peak_cpus * 1000, len(usable) * 1000)
            return AttemptResult(attempt, Rejection(OUT_OF_CPU, "cannot grow", (short,)))
        spread = len(machine.numa_of(IdSet.union(cpus))) > len(machine.numa_of(earlier.cpus))
        if spread and demands_alignment(shape) and not numa:
            return AttemptResult(
                attempt, Rejection(TOPOLOGY_AFFINITY_ERROR, "cannot grow on its NUMA nodes")
            )
        return Picked(cpus, aligned=bool(numa) or not spread)
    if numa:
        return Picked(pick_within(machine, attempt.pins, usable, numa))
    return pick_as_kubelet(attempt, usable, devices)
