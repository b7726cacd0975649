"""The static CPU policy for a caller that asks about one container at a time, and merges hints.

The pod is never seen whole. CPUs that it is given as a whole are assigned to a nameless init
container, so that its containers reuse them.
"""

from msgspec import Struct

from numawise.admission.accounting import assign, release
from numawise.admission.managed.exclusive import take_from
from numawise.admission.providers.cpus import cpu_hints, reusable_cpus
from numawise.admission.topology.hints import Hint, Hints
from numawise.model.idset import EMPTY, IdSet
from numawise.model.shape import ContainerKind
from numawise.model.state import ContainerAllocation, NodeState, PodAllocation

WHOLE_POD = ""


class CpuRequest(Struct, frozen=True):
    key: str
    count: int
    """The number of exclusive CPUs; 0 for the shared pool."""
    container: str = WHOLE_POD
    kind: ContainerKind = ContainerKind.INIT


class Shortage(Exception):
    """There are too few CPUs; the message has the numbers."""


def held(state: NodeState, key: str, container: str) -> ContainerAllocation | None:
    return next((one for one in _containers(state, key) if one.name == container), None)


def held_hint(state: NodeState, cpus: IdSet) -> Hint:
    """Return a hint that is preferred however wide, so a running container is admitted again."""
    return Hint(state.setup.machine.numa_of(cpus), True)


def hints_for(state: NodeState, request: CpuRequest) -> Hints | None:
    """Return the hints for a request, or None for no preference."""
    if not request.count:
        return None
    if cpus := _enough(state, request):
        return Hints(listed=(held_hint(state, cpus),))
    state = forget(state, request.key, request.container)
    return cpu_hints(state.setup, request.count, state.free_cpus, _own(state, request))


def serve(state: NodeState, request: CpuRequest, numa: IdSet) -> NodeState:
    """Return the node with the request met, from `numa` first, or raise Shortage."""
    earlier = held(state, request.key, request.container)
    cpus = _enough(state, request) if request.count else EMPTY
    if earlier and earlier.cpus == cpus and (cpus or not request.count):
        return state
    state = forget(state, request.key, request.container)
    given = ContainerAllocation(request.container, request.kind, _pick(state, request, numa))
    others = _containers(state, request.key)
    return _with(state, request.key, (*others, given) if request.container else (given, *others))


def forget(state: NodeState, key: str, container: str) -> NodeState:
    if not held(state, key, container):
        return state
    return _with(state, key, tuple(c for c in _containers(state, key) if c.name != container))


def _containers(state: NodeState, key: str) -> tuple[ContainerAllocation, ...]:
    pod = state.allocation(key)
    return pod.containers if pod else ()


def _with(state: NodeState, key: str, containers: tuple[ContainerAllocation, ...]) -> NodeState:
    state = release(state, key)
    return assign(state, PodAllocation(key, containers=containers)) if containers else state


def _enough(state: NodeState, request: CpuRequest) -> IdSet:
    """Return the CPUs that the requester already holds, unless it now asks for more."""
    containers = _containers(state, request.key)
    cpus = IdSet.union(c.cpus for c in containers if request.container in (c.name, WHOLE_POD))
    return cpus if len(cpus) >= request.count else EMPTY


def _own(state: NodeState, request: CpuRequest) -> IdSet:
    """Return the pod's CPUs that count towards the request."""
    containers = _containers(state, request.key)
    return (
        reusable_cpus(containers) if request.container else IdSet.union(c.cpus for c in containers)
    )


def _pick(state: NodeState, request: CpuRequest, numa: IdSet) -> IdSet:
    machine, own = state.setup.machine, _own(state, request)
    usable, near = state.free_cpus | own, machine.cpus_of(numa)
    if request.count > len(usable):
        raise Shortage(f"needs {request.count} exclusive CPUs, but {len(usable)} are free")
    cpus = own if request.container == WHOLE_POD else EMPTY
    set_aside = own if held(state, request.key, WHOLE_POD) else EMPTY
    for part in (set_aside & near, usable & near, set_aside, usable):
        if (count := min(request.count - len(cpus), len(part - cpus))) > 0:
            cpus |= take_from(machine, part - cpus, count)
    return cpus
