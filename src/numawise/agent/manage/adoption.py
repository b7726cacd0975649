"""Rebuilds allocations from running containers' cpusets, so that correct pins do not move."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from numawise.admission.accounting import assign
from numawise.admission.engine import allocate
from numawise.admission.pins import pins
from numawise.agent.manage.holdings import Holdings, PodRequest, placed
from numawise.model.decision import Admitted
from numawise.model.idset import EMPTY, IdSet
from numawise.model.limits import NO_LIMITS, Limits
from numawise.model.prediction import Prediction
from numawise.model.shape import PodShape
from numawise.model.state import NodeSetup, PodAllocation

Cpusets = Mapping[str, Limits]
"""The cpusets of one pod's running containers, by container name."""


def adopt(
    holdings: Holdings, requests: Sequence[PodRequest], cpusets: Mapping[str, Cpusets]
) -> Holdings:
    """Record the cpusets in use. A pod with an impossible one is left out, to be placed anew."""
    setup = holdings.state.setup
    found = [
        request
        for request in requests
        if request.pod.key in cpusets
        and request.devices is not None
        and pins(setup, request.pod.shape).bound
        and not holdings.state.allocation(request.pod.key)
    ]
    own = [IdSet.union(_exclusive(setup, c.pod.shape, cpusets[c.pod.key]).values()) for c in found]
    for at, request in enumerate(found):
        others = IdSet.union(own[at + 1 :]) - own[at]
        holdings = _adopt(holdings, request, cpusets[request.pod.key], others) or holdings
    return holdings


def _exclusive(setup: NodeSetup, shape: PodShape, cpusets: Cpusets) -> dict[str, IdSet]:
    """Return the cpusets whose size equals their container's number of exclusive CPUs."""
    found = {}
    for container, count in zip(shape.containers, pins(setup, shape).cpus, strict=True):
        cpus = cpusets.get(container.name, NO_LIMITS).cpus
        if count and cpus and (len(cpus) == count or shape.qos.numa_exclusive):
            found[container.name] = cpus
    return found


def _adopt(
    holdings: Holdings, request: PodRequest, cpusets: Cpusets, others: IdSet
) -> Holdings | None:
    """Place the pod on its current NUMA nodes, then swap in the CPUs that it really has."""
    state, shape = holdings.state, request.pod.shape
    machine, own = state.setup.machine, _exclusive(state.setup, shape, cpusets)
    numa = machine.numa_of(IdSet.union(own.values()))
    if shape.qos.numa_binding:
        numa |= IdSet.union(limits.mems for limits in cpusets.values())
    if not numa:
        return None
    # A container that runs away from its claimed devices is not moved to them.
    beside = tuple(
        (name, near)
        for name, near in shape.claimed_numa
        if machine.numa_of(own.get(name, EMPTY)) <= near
    )
    shape = replace(shape, claimed_numa=beside)
    pod = replace(request.pod, shape=shape, prediction=Prediction((numa,)))
    masked = replace(state, taken_cpus=state.taken_cpus | others)
    decision = allocate(masked, pod, request.devices or {})
    if not isinstance(decision, Admitted):
        return None
    held = _exchanged(decision.placement, own)
    if held is None or not held.cpus <= state.free_cpus:
        return None
    if any(c.mems and not machine.numa_of(c.cpus) <= c.mems for c in held.containers):
        return None
    return placed(
        holdings, request.pod, replace(decision, placement=held, state=assign(state, held))
    )


def _exchanged(held: PodAllocation, own: Mapping[str, IdSet]) -> PodAllocation | None:
    """Swap CPUs one to one, so that init containers still share theirs with the others."""
    moves: dict[int, int] = {}
    for container in held.containers:
        if container.name in own:
            picked = container.cpus - IdSet.of(moves)
            actual = own[container.name] - IdSet.of(moves.values())
            if len(picked) != len(actual):
                return None
            moves |= zip(picked, actual, strict=True)
    left, entered = IdSet.of(moves), IdSet.of(moves.values())
    moves |= zip((held.cpus & entered) - left, left - entered, strict=False)
    containers = tuple(
        replace(c, cpus=IdSet.of(moves.get(cpu, cpu) for cpu in c.cpus)) for c in held.containers
    )
    return replace(held, containers=containers)
