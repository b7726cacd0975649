"""The reports that give real CPU ids: their machine, and the pods that they name."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from numawise.admission.accounting import assign
from numawise.formats.files.wire import Scalar, text_of
from numawise.formats.reports.raw import holder_of
from numawise.formats.reports.zones import MAX_ZONE_ID, UNREPORTED_MEMORY
from numawise.model.errors import InputError
from numawise.model.idset import IdSet
from numawise.model.machine import MAX_CPUS, CpuGroup, Machine, NumaNode
from numawise.model.raw_report import Holder
from numawise.model.resources import CPU, Resources
from numawise.model.state import ContainerAllocation, NodeState, PodAllocation

MAX_LISTED = 2_048


class CpuPlace(Struct, frozen=True):
    numa: int = 0
    socket: int = 0
    core: int = 0


class Listed(Struct, frozen=True):
    """A pod as a report lists it. An exporter may know only its UID, or only its name."""

    uid: str
    name: str
    """The pod's `namespace/name`, or else its UID."""
    containers: tuple[ContainerAllocation, ...]

    @property
    def key(self) -> str:
        return self.uid or self.name

    def holder(self, machine: Machine) -> Holder:
        return holder_of(self.uid, self.name, self.containers, machine)


def listed_name(uid: Scalar, namespace: str, name: str) -> str:
    if not (name or text_of(uid)):
        raise InputError("a pod has neither a uid nor a name")
    return f"{namespace}/{name}" if name else text_of(uid)


def with_listed(state: NodeState, pods: Iterable[Listed]) -> NodeState:
    for count, pod in enumerate(pods):
        if count == MAX_LISTED:
            raise InputError(f"past the limit of {MAX_LISTED:,} pods on a node")
        if state.allocation(pod.key):
            raise InputError(f"{pod.name}: the pod is listed twice")
        state = assign(state, PodAllocation(pod.key, containers=pod.containers))
    return state


def cpus_on(machine: Machine, text: Scalar, source: str) -> IdSet:
    """Parse a list of CPUs, which must all be in the field `source` that gave the machine."""
    cpus = IdSet.parse(text_of(text))
    if absent := cpus - machine.cpus:
        raise InputError(f"CPUs {absent} are not in {source}")
    return cpus


def cpu_amount(cpus: IdSet) -> Resources:
    return Resources({CPU: len(cpus) * 1000})


@lru_cache(maxsize=256)
def machine_of(cpus: tuple[tuple[int, CpuPlace], ...], more_zones: IdSet) -> Machine:
    """Build the machine. `more_zones` are NUMA nodes that it has even if no CPU is on them."""
    if not 0 < len(cpus) <= MAX_CPUS:
        raise InputError(f"it lists {len(cpus)} CPUs, outside the limits of 1 to {MAX_CPUS}")
    if len(dict(cpus)) < len(cpus):
        raise InputError("it lists a CPU twice")
    zones = defaultdict(IdSet, dict.fromkeys(more_zones, IdSet()))
    sockets: defaultdict[int, IdSet] = defaultdict(IdSet)
    cores: defaultdict[CpuPlace, IdSet] = defaultdict(IdSet)
    for number, place in sorted(cpus, key=lambda pair: pair[0]):
        if not 0 <= place.numa <= MAX_ZONE_ID:
            raise InputError(f"{number}: NUMA node {place.numa} is outside 0-{MAX_ZONE_ID}")
        cpu = IdSet.of([number])
        zones[place.numa] |= cpu
        sockets[place.socket] |= cpu
        cores[place] |= cpu
    return Machine(
        tuple(NumaNode(zone, zones[zone], UNREPORTED_MEMORY) for zone in sorted(zones)),
        tuple(CpuGroup(socket, sockets[socket]) for socket in sorted(sockets)),
        tuple(cores.values()),
        UNREPORTED_MEMORY * len(zones),
    )
