"""The pools and memory of a managed pod's containers, once their CPUs are picked."""

from msgspec.structs import replace

from numawise.admission.accounting import charge_memory
from numawise.admission.managed.binding import spare_millicpu
from numawise.admission.managed.classes import demands_alignment, membership_of
from numawise.admission.managed.devices import APART
from numawise.admission.managed.exclusive import Picked
from numawise.admission.managed.pools import owned_numa
from numawise.admission.topology.provider import Attempt
from numawise.admission.topology.scope import AttemptResult
from numawise.model.decision import TOPOLOGY_AFFINITY_ERROR, Rejection
from numawise.model.idset import EMPTY, IdSet
from numawise.model.qos import RECLAIM_POOL, RESERVE_POOL, Membership, QosClass
from numawise.model.resources import Resources, is_memory
from numawise.model.shape import Container, ContainerKind
from numawise.model.state import ContainerAllocation, MemoryBlock, NodeState, PodAllocation


def assign_memberships(
    attempt: Attempt, picked: Picked, numa: IdSet, devices: dict[str, IdSet]
) -> AttemptResult:
    """Give each container its pool, and its memory where the pod is bound or its devices are."""
    shape, state = attempt.pod.shape, attempt.state
    pairs = zip(shape.containers, picked.cpus, strict=True)
    running = (cpus for container, cpus in pairs if container.kind is not ContainerKind.INIT)
    borrowed = IdSet.union(running) if shape.qos.level is QosClass.DEDICATED else EMPTY
    state = replace(state, taken_cpus=state.taken_cpus | IdSet.union(picked.cpus))
    done: list[ContainerAllocation] = []
    warnings = []
    for container, given, own in zip(
        shape.containers, attempt.containers, picked.cpus, strict=True
    ):
        cpus, near = own or borrowed, numa or devices[container.name]
        member = membership_of(shape, container, exclusive=bool(cpus))
        if (
            near
            and not numa
            and (why := _not_beside(_so_far(state, done), container, member, cpus, near))
        ):
            cause = f"{APART} on NUMA {near}: {why}"
            if demands_alignment(shape):
                rejection = Rejection(TOPOLOGY_AFFINITY_ERROR, cause)
                return AttemptResult(attempt, rejection, container.name)
            warnings.append(f"container {container.name} {cause}")
            near = EMPTY
        if member.pool == RESERVE_POOL:
            near = EMPTY
        blocks = _blocks(state, container, member, near)
        for block in blocks:
            state = replace(state, memory=charge_memory(state.memory, block))
        done.append(replace(given, cpus=cpus, memory=blocks, membership=replace(member, numa=near)))
    return AttemptResult(
        replace(
            attempt,
            state=state,
            containers=tuple(done),
            preferred=picked.aligned and not warnings,
            warnings=(*attempt.warnings, *warnings),
        )
    )


def _so_far(state: NodeState, done: list[ContainerAllocation]) -> NodeState:
    return replace(state, pods=(*state.pods, PodAllocation("", containers=tuple(done))))


def _not_beside(
    state: NodeState, container: Container, member: Membership, cpus: IdSet, near: IdSet
) -> str:
    if member.pool == RESERVE_POOL:
        return ""
    if near & owned_numa(state):
        return "another pod has that to itself"
    spare = sum(amount for node, amount in spare_millicpu(state).items() if node in near)
    local = state.setup.machine.numa_of(cpus) <= near if cpus else spare >= max(member.millicpu, 1)
    if not local:
        return "too few CPUs are free there"
    # A limit above what is there would end in an OOM kill, since cpuset.mems is strict.
    for name, size in container.requests.at_least(container.limits).items():
        if is_memory(name) and size > sum(
            n.free.amount(name) for n in state.memory if n.id in near
        ):
            return f"too little {name} is free there"
    return ""


def _blocks(
    state: NodeState, container: Container, member: Membership, near: IdSet
) -> tuple[MemoryBlock, ...]:
    """Return one block for each NUMA node, so that each is given back exactly."""
    if container.kind is ContainerKind.INIT or member.pool == RECLAIM_POOL:
        return ()
    nodes = [node for node in state.memory if node.id in near]
    wanted = Resources.total(n.free for n in nodes) if member.owns_numa else container.requests
    blocks = []
    for name in sorted(filter(is_memory, wanted)):
        left = wanted[name]
        poorest_first = sorted(nodes, key=lambda node: node.free.amount(name))
        for at, node in enumerate(poorest_first):
            if size := min(-(-left // (len(nodes) - at)), node.free.amount(name)):
                blocks.append(MemoryBlock(name, IdSet(1 << node.id), size))
                left -= size
    return tuple(blocks)
