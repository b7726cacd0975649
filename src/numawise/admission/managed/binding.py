"""Choosing the NUMA nodes of a pod that asks to be bound to some."""

from collections.abc import Iterator

from numawise.admission.budget import Budget
from numawise.admission.managed.pools import bound_millicpu, members, owned_numa
from numawise.admission.pins import pins
from numawise.admission.topology.hints import Need
from numawise.admission.topology.masks import best_cover, narrowest_width
from numawise.model.decision import TOPOLOGY_AFFINITY_ERROR, Rejection, Shortfall
from numawise.model.idset import IdSet, ids_of
from numawise.model.qos import QosClass
from numawise.model.resources import CPU, Resources, is_memory
from numawise.model.shape import PodShape
from numawise.model.state import NodeState


def spare_millicpu(state: NodeState) -> dict[int, int]:
    """Return, by NUMA node, the CPUs that are not exclusive, less what is requested of them."""
    asked, free = bound_millicpu(state), state.free_cpus
    return {
        node.id: max(len(node.cpus & free) * 1000 - asked.get(node.id, 0), 0)
        for node in state.setup.machine.numa_nodes
        if node.cpus
    }


def choose_numa(
    state: NodeState, shape: PodShape, usable: IdSet, devices: IdSet, budget: Budget
) -> IdSet | Rejection:
    """Choose NUMA nodes, given the CPUs `usable` as exclusive and the nodes of its `devices`."""
    qos, machine = shape.qos, state.setup.machine
    shortfalls = _shortfalls(state, shape, usable)
    needs = tuple(
        Need(one.need, tuple((1 << node, free) for node, free in one.free_by_numa))
        for one in shortfalls
    )
    if devices:
        needs += (Need.touching({1 << node for node in devices}),)
    closed = _busy_numa(state) if qos.numa_exclusive else owned_numa(state)
    with_cpus = IdSet.of(node for node, free in shortfalls[0].free_by_numa if free)
    within = ((qos.numa_ids & machine.numa_ids) if qos.numa_ids else with_cpus | devices) - closed
    width = qos.numa_count or max(len(devices), 1)
    if qos.numa_exclusive and not qos.numa_count:
        width = narrowest_width(within.bits, needs, budget) or width
    for nodes in _places(state, shape, within, width, devices):
        if mask := best_cover(nodes, width, needs, None, budget):
            return IdSet(mask)
    where = f"NUMA {qos.numa_ids}" if qos.numa_ids else f"{width} NUMA node{'s' * (width > 1)}"
    cause = f"is bound to {where}{' of its own' * qos.numa_exclusive}"
    if devices:
        cause += f", with its devices on NUMA {devices}"
    if closed:
        cause += f"; NUMA {closed} is {'in use' if qos.numa_exclusive else 'exclusive to a pod'}"
    return Rejection(TOPOLOGY_AFFINITY_ERROR, cause, shortfalls)


def _shortfalls(state: NodeState, shape: PodShape, usable: IdSet) -> tuple[Shortfall, ...]:
    """Return the needed and free amounts on each NUMA node, CPU first."""
    requests = shape.container_requests | shape.pod_requests
    if shape.qos.level is QosClass.RECLAIMED:
        requests = Resources()
    free = {CPU: spare_millicpu(state)}
    wanted = {CPU: max(requests.amount(CPU), 1)}
    if count := pins(state.setup, shape).peak_cpus:
        nodes = (node for node in state.setup.machine.numa_nodes if node.cpus)
        free[CPU] = {node.id: len(node.cpus & usable) * 1000 for node in nodes}
        wanted[CPU] = count * 1000
    for name in sorted(filter(is_memory, requests)):
        free[name] = {node.id: node.free.amount(name) for node in state.memory}
        wanted[name] = requests[name]
    return tuple(
        Shortfall(name, need, sum(free[name].values()), tuple(free[name].items()))
        for name, need in wanted.items()
    )


def _busy_numa(state: NodeState) -> IdSet:
    confined = IdSet.union(member.numa for member in members(state))
    return confined | state.setup.machine.numa_of(state.taken_cpus)


def _places(
    state: NodeState, shape: PodShape, within: IdSet, width: int, devices: IdSet
) -> Iterator[int]:
    """Yield the sets of NUMA nodes to choose from, the best first."""
    machine = state.setup.machine
    sockets = [machine.numa_of(socket.cpus) for socket in machine.sockets]
    if width == 1 and not pins(state.setup, shape).peak_cpus:
        spare = spare_millicpu(state)  # pool members spread out, where exclusive owners pack
        yield from (1 << n for n in sorted(ids_of(within.bits), key=lambda n: -spare.get(n, 0)))
    elif not shape.qos.numa_ids and any(len(s) >= width and devices <= s for s in sockets):
        yield from ((socket & within).bits for socket in sockets)  # one socket could hold it
    else:
        yield within.bits
