"""Proofs for a managed node, where our agent places CPUs and memory after the kubelet's devices.

The agent keeps a pod to the NUMA node that its binding records, and there more room never hurts.
So it is enough to ask the engine about one state that has no more room than any possible one.
"""

from collections.abc import Hashable, Sequence
from functools import lru_cache

from msgspec.structs import replace

from numawise.admission.accounting import charge_memory, release
from numawise.admission.engine import allocate
from numawise.admission.managed.classes import demands_alignment
from numawise.admission.managed.pools import bound_millicpu, kept_for_pools
from numawise.admission.pins import Pins, pins
from numawise.admission.uncertain.bounds import Bounds, is_regular
from numawise.admission.uncertain.proof import admitted, kubelet_pins
from numawise.admission.uncertain.states import Arrival, Step, displaces
from numawise.model.decision import Admitted
from numawise.model.dra import SLOT
from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import STRICT_POLICIES
from numawise.model.machine import Device
from numawise.model.pod import Pod
from numawise.model.qos import QosClass
from numawise.model.resources import CPU, Resources, is_memory
from numawise.model.shape import ContainerKind, PodShape
from numawise.model.state import MemoryBlock, NodeSetup, NodeState


def unsteered(
    first: NodeState, steps: Sequence[Step], *, whole_cores: bool = False
) -> list[Pod] | None:
    """Return the arrivals that may take other amounts, or take them elsewhere, in other states.

    None means that the other pods may hold more than in the first state, too.
    """
    if any(isinstance(step, Arrival) and step.displaces for step in steps):
        return None
    # The CPU that the shared pool keeps for itself may move, and which cores are split may differ.
    fragile, found = whole_cores or _kept_cpu_may_move(first), list[Pod]()
    for step in steps:
        if isinstance(step, Arrival) and _takes_room(pinned := pins(first.setup, step.pod.shape)):
            steered = step.followed and _takes_the_same(pinned, step.pod)
            if found or fragile or not steered:  # an earlier pod may have taken its room
                found.append(step.pod)
    return found


def fullest(first: NodeState, steps: Sequence[Step], shape: PodShape) -> NodeState | None:
    """Return a state that has no more room for this pod, on any NUMA node, than any other has."""
    loose = unsteered(first, steps, whole_cores=shape.qos.whole_cores)
    return None if loose is None else crowded(_without(first, loose), loose, shape, by_numa=True)


def landings(state: NodeState, bounds: Bounds, pod: Pod) -> set[int] | None:
    """Return where a pod with a prediction lands, given at least this room. None if not sure."""
    setup, shape = state.setup, pod.shape
    recorded = pod.prediction.numa[0] if pod.prediction and pod.prediction.numa else EMPTY
    pinned, found = pins(setup, shape), set[int]()
    claimed = IdSet.union(numa for _, numa in shape.claimed_numa)
    for near in _device_places(bounds, shape) or ():
        steered = (near | claimed) in (EMPTY, recorded) and _can_steer(pinned, recorded)
        if not (steered or _stays_beside(setup, pinned, near)):
            return None
        one = pod if steered else replace(pod, prediction=None)
        numa = recorded if steered else near
        if _placed(state, one, near) != numa:
            return None
        found.add(numa.bits)
    return found or None


def admits_unsteered(
    first: NodeState, others: Sequence[Pod], bounds: Bounds, shape: PodShape
) -> bool:
    """Tell whether our agent admits a pod with no prediction, wherever these others go.

    `first` may hold them or not. The kubelet's own verdict is not part of the answer.
    """
    setup, pinned = first.setup, pins(first.setup, shape)
    if shape.qos.numa_exclusive and others:
        return False
    base, lenient = _without(first, others), is_lenient(setup, shape)
    state = crowded(base, others, shape, by_numa=False)
    if not (lenient or (state and _has_a_numa_node(state, pinned))):
        state = crowded(base, others, shape, by_numa=True) if likes_room(setup, shape) else None
    places = [setup.machine.numa_ids] if lenient else _device_places(bounds, shape)
    if state is None or not places:
        return False
    pod = Pod(name="", shape=shape)
    return all(_placed(state, pod, near) is not None for near in places)


def kind(setup: NodeSetup, shape: PodShape) -> Hashable:
    """Return a value that is equal for pods that our agent admits alike."""
    if demands_alignment(shape):
        return shape
    pinned = pins(setup, shape)
    kinds = tuple(one.kind for one in shape.containers)
    return pinned.containers, shape.qos, kinds, shape.claimed_numa


def likes_room(setup: NodeSetup, shape: PodShape) -> bool:
    """Tell whether more room never makes our agent refuse the pod, even with no prediction."""
    alone = sum(map(bool, pins(setup, shape).containers)) <= 1
    return alone or shape.qos.numa_binding or is_lenient(setup, shape)


def is_lenient(setup: NodeSetup, shape: PodShape) -> bool:
    """Tell whether our agent needs only enough CPUs for the pod, wherever they are."""
    pinned, policy = pins(setup, shape), shape.qos.policy or setup.config.topology_policy
    return not demands_alignment(shape) and (
        policy not in STRICT_POLICIES
        or shape.qos.level is QosClass.DEDICATED
        or not any(pinned.cpus)
        or bool(shape.claimed_numa)
        or any(
            pinned.held.amount(name) and all(one.numa for one in setup.devices_by_resource[name])
            for name in pinned.devices - {SLOT}
        )
    )


def crowded(
    state: NodeState, others: Sequence[Pod], shape: PodShape, *, by_numa: bool
) -> NodeState | None:
    """Take the most that these pods can from each NUMA node, or else once from the whole node."""
    setup, machine = state.setup, state.setup.machine
    if any(pod.shape.qos.numa_exclusive for pod in others):
        return None
    count = sum(_most_cpus(pins(setup, pod.shape), by_numa) for pod in others)
    count += not setup.reserved_cpus and bool(others or _kept_cpu_may_move(state))
    if not (count or others):
        return state
    free, usable = state.free_cpus, [list(cpus) for cpus in _usable_by_numa(state)]
    if shape.qos.whole_cores:  # each CPU may spoil a core, and the largest hurt most
        parts = [IdSet.of(one) for one in usable]
        for part in parts if by_numa else [IdSet.union(parts)]:
            cores = sorted((core for core in machine.cores if core <= part), key=len, reverse=True)
            free -= IdSet.union(cores[:count])
    elif by_numa or count > sum(map(len, usable)):  # what pool members keep goes last
        for node, cpus in zip(machine.numa_nodes, usable, strict=True):
            free -= IdSet.of([*cpus, *(free & node.cpus) - IdSet.of(cpus)][:count])
    else:  # from the roomiest NUMA node each time, which hurts most
        free -= IdSet.of(max(usable, key=len).pop() for _ in range(count))
    memory = state.memory
    near = [p for p in others if p.shape.qos.numa_binding or _has_devices(pins(setup, p.shape))]
    asked = Resources.total(one.requests for pod in near for one in pod.shape.containers)
    for name, size in asked.items():
        for numa in machine.numa_ids if is_memory(name) else ():
            memory = charge_memory(memory, MemoryBlock(name, IdSet(1 << numa), size))
    return replace(state, taken_cpus=state.taken_cpus | (state.free_cpus - free), memory=memory)


def _usable_by_numa(state: NodeState) -> list[IdSet]:
    usable = state.free_cpus - kept_for_pools(state)
    return [node.cpus & usable for node in state.setup.machine.numa_nodes]


def _without(state: NodeState, pods: Sequence[Pod]) -> NodeState:
    for key in {pod.key for pod in pods} & {held.key for held in state.pods}:
        state = release(state, key)
    return state


def _has_a_numa_node(levelled: NodeState, pinned: Pins) -> bool:
    """Tell whether some NUMA node is left that holds the whole pod, and any such will do."""
    shape, qos = pinned.shape, pinned.shape.qos
    if qos.whole_cores or qos.numa_ids or qos.numa_count > 1 or _has_devices(pinned):
        return False
    if qos.numa_binding:
        memory = [(name, size) for name, size in shape.requests.items() if is_memory(name)]
        safe = all(node.free.amount(r) >= size for node in levelled.memory for r, size in memory)
    else:  # an init container ties the pod to its NUMA node, which must hold all that follows
        pairs = [(c.kind, n) for c, n in zip(shape.containers, pinned.cpus, strict=True) if n]
        inits = [at for at, (kind, _) in enumerate(pairs) if kind is ContainerKind.INIT]
        safe = not inits or (inits == [0] and pairs[0][1] == pinned.peak_cpus)
    need = pinned.peak_cpus * 1000 or max(shape.requests.amount(CPU), 1)
    return safe and max(map(len, _usable_by_numa(levelled))) * 1000 >= need


def _kept_cpu_may_move(state: NodeState) -> bool:
    """With none reserved, the shared pool keeps a CPU once no NUMA-bound pool member does."""
    return not state.setup.reserved_cpus and bool(bound_millicpu(state))


@lru_cache(maxsize=8192)
def _most_cpus(pinned: Pins, by_numa: bool) -> int:
    """Count exclusive CPUs, and those that are kept for the containers in a NUMA-bound pool."""
    shape, count, claimed = pinned.shape, 0, dict(pinned.shape.claimed_numa)
    for container, exclusive in zip(shape.containers, pinned.cpus, strict=True):
        shared = -(-max(container.requests.amount(CPU), 1) // 1000)
        # Each NUMA node rounds its share up.
        devices = sum(map(container.requests.amount, pinned.devices))
        width = max(shape.qos.numa_count, devices + len(claimed.get(container.name, EMPTY)))
        confined = shape.qos.numa_binding or width
        count += exclusive or (shared + (0 if by_numa else max(width - 1, 0)) if confined else 0)
    return count


def _has_devices(pinned: Pins) -> bool:
    return bool(pinned.shape.claimed_numa) or any(map(pinned.held.amount, pinned.devices - {SLOT}))


def _takes_room(pinned: Pins) -> bool:
    return any(pinned.cpus) or pinned.shape.qos.numa_binding or _has_devices(pinned)


def _can_steer(pinned: Pins, numa: IdSet) -> bool:
    """Tell whether a record of these NUMA nodes leaves the agent no other choice."""
    qos = pinned.shape.qos
    if qos.numa_binding:
        return qos.numa_ids in (EMPTY, numa) or (any(pinned.cpus) and len(numa) == 1)
    return len(numa) == any(pinned.cpus) or (len(numa) == 1 and _has_devices(pinned))


def _takes_the_same(pinned: Pins, pod: Pod) -> bool:
    """Only a NUMA-bound pod surely reuses its init CPUs, and whole cores may be gone."""
    numa, qos = pod.prediction.numa[0] if pod.prediction else EMPTY, pod.shape.qos
    reuses = qos.numa_binding or Resources.total(pinned.containers) == pinned.running
    return (
        (qos.numa_exclusive or (len(numa) == 1 and reuses))
        and _can_steer(pinned, numa)
        and not (_has_devices(pinned) or qos.whole_cores)
    )


def _stays_beside(setup: NodeSetup, pinned: Pins, near: IdSet) -> bool:
    """Tell whether a pod that lands just where its devices are still does with more room."""
    if pinned.shape.claimed_numa or SLOT in pinned.devices:
        return False  # `near` is then not where its devices are
    alone = len(near) == 1 and sum(map(bool, pinned.containers)) == 1 and is_regular(setup)
    return bool(near) and (pinned.shape.qos.numa_binding or alone or not any(pinned.cpus))


def _device_places(bounds: Bounds, shape: PodShape) -> list[IdSet] | None:
    """Return each set of NUMA nodes that the kubelet may put every container's devices on."""
    setup = bounds.setup
    asking = sum(map(bool, kubelet_pins(setup, shape).containers))
    after = admitted(bounds, shape)
    if after is None or after.landings is None:
        return None
    places = [IdSet(mask) for mask in after.landings]
    together = all(len(one) == 1 for one in places) and all(one.numa for one in setup.devices)
    return places if asking <= 1 or together else None


def _placed(state: NodeState, pod: Pod, near: IdSet) -> IdSet | None:
    """Return where a pod whose devices are on `near` lands in free room, if it finds any."""
    pinned = pins(state.setup, pod.shape)
    devices = {  # stand-ins, as the agent looks only at where they are
        container.name: [Device(name, "", near) for name in pinned.devices if name in amounts]
        for container, amounts in zip(pod.shape.containers, pinned.containers, strict=True)
    }
    decision = allocate(state, pod, devices)
    if not isinstance(decision, Admitted) or displaces(state, decision):
        return None
    return decision.placement.numa(state.setup.machine)
