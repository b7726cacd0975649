"""Rebuilding holdings from the cpusets that are in force, so that nothing right is moved. Pure."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from numawise.admission.accounting import assign
from numawise.admission.engine import allocate
from numawise.admission.managed.classes import exclusive_counts, needs_pinning
from numawise.agent.manage.holdings import Holdings, PodRequest, placed
from numawise.model.decision import Admitted
from numawise.model.idset import IdSet
from numawise.model.limits import NO_LIMITS, Limits
from numawise.model.prediction import Prediction
from numawise.model.shape import PodShape
from numawise.model.state import PodAllocation

Pins = Mapping[str, Limits]
"""Of one pod's running containers, by name."""


def adopt(holdings: Holdings, requests: Sequence[PodRequest], pins: Mapping[str, Pins]) -> Holdings:
    """Pods whose cpusets could not be theirs are left out, to be placed as new ones."""
    found = [
        request
        for request in requests
        if request.pod.key in pins
        and request.devices is not None
        and needs_pinning(request.pod.shape)
        and not holdings.state.allocation(request.pod.key)
    ]
    own = [IdSet.union(_exclusive(c.pod.shape, pins[c.pod.key]).values()) for c in found]
    for at, request in enumerate(found):
        others = IdSet.union(own[at + 1 :]) - own[at]
        holdings = _adopt(holdings, request, pins[request.pod.key], others) or holdings
    return holdings


def _exclusive(shape: PodShape, pins: Pins) -> dict[str, IdSet]:
    """The cpusets that are as large as their containers' claims."""
    found = {}
    for container, count in zip(shape.containers, exclusive_counts(shape), strict=True):
        cpus = pins.get(container.name, NO_LIMITS).cpus
        if count and cpus and (len(cpus) == count or shape.qos.numa_exclusive):
            found[container.name] = cpus
    return found


def _adopt(holdings: Holdings, request: PodRequest, pins: Pins, others: IdSet) -> Holdings | None:
    """The engine places the pod on the same NUMA nodes, and its CPUs are then exchanged."""
    state, shape = holdings.state, request.pod.shape
    machine, own = state.setup.machine, _exclusive(shape, pins)
    numa = machine.numa_of(IdSet.union(own.values()))
    if shape.qos.numa_binding:
        numa |= IdSet.union(limits.mems for limits in pins.values())
    if not numa:
        return None
    pod = replace(request.pod, prediction=Prediction((numa,)))
    masked = replace(state, taken_cpus=state.taken_cpus | others)
    decision = allocate(masked, pod, request.devices or {})
    if not isinstance(decision, Admitted):
        return None
    held = _exchanged(decision.placement, own)
    if held is None or not held.cpus <= state.free_cpus:
        return None
    if any(c.mems and not machine.numa_of(c.cpus) <= c.mems for c in held.containers):
        return None
    return placed(holdings, pod, replace(decision, placement=held, state=assign(state, held)))


def _exchanged(held: PodAllocation, own: Mapping[str, IdSet]) -> PodAllocation | None:
    """One to one, so that containers which share CPUs, as init containers do, still share them."""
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
