"""Who holds each CPU and device of a node, with what is held twice or by nobody."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

from msgspec import Struct

from numawise.audit.pods import ORPHANED_ALLOCATION
from numawise.cluster.doubts import doubts_in
from numawise.cluster.view import NodeView
from numawise.model.cluster import Report
from numawise.model.finding import Finding
from numawise.model.idset import EMPTY, IdSet
from numawise.model.machine import Device
from numawise.model.resources import describe_amount
from numawise.model.shape import ContainerKind
from numawise.model.state import NOBODY, NodeSetup, PodAllocation


class Holder(Struct, frozen=True, omit_defaults=True):
    name: str = ""
    """The pod's name, or "" if no pod is known."""
    cpus: str = ""
    devices: list[int] = []
    """Indexes into the node's devices."""
    memory: str = ""
    inferred: bool = False
    in_doubt: bool = False
    """Whether the report shows this as free, although it may be taken."""
    leaked: bool = False
    """Whether this is taken although no running pod has it."""
    clashes: list[tuple[str, list[int], str]] = []
    """The CPUs and devices that it holds together with another owner, and that owner."""


def all_devices(setup: NodeSetup) -> tuple[Device, ...]:
    return setup.devices + setup.unhealthy_devices


def holders(view: NodeView, report: Report, findings: Sequence[Finding]) -> list[Holder]:
    assert view.states is not None
    state, setup = view.state, view.state.setup
    running, reported = {pod.key: pod.full_name for pod in view.pods}, dict(report.holders)
    orphans = {name for one in findings if one.rule == ORPHANED_ALLOCATION for name in one.pods}
    doubts = {release.key for release in doubts_in(view.states)}
    names = {
        held.key: "" if held.key in doubts else running.get(held.key) or reported.get(held.key, "")
        for held in state.pods
    }
    gone = {key for key, name in names.items() if key not in running and name in orphans}
    holding = [
        held for held in state.pods if held.parts and (held.numa(setup.machine) or held.devices)
    ]
    living = [held for held in holding if held.key not in gone and held.key != NOBODY]
    clashes: dict[str, list[tuple[str, list[int], str]]] = {}
    position = {device: i for i, device in enumerate(all_devices(setup))}

    def positions(devices: frozenset[Device]) -> list[int]:
        return sorted(position[device] for device in devices if device in position)

    for key, cpus, devices, other in _clashes(report, living, names):
        clashes.setdefault(key, []).append((str(cpus), positions(devices), other))
    named = set(reported.values())
    found = [
        Holder(
            names[held.key],
            str(held.cpus),
            positions(held.devices),
            _memory(held),
            inferred=bool(names[held.key]) and names[held.key] not in named,
            in_doubt=held.key in doubts,
            leaked=held.key in gone,
            clashes=clashes.get(held.key, []),
        )
        for held in holding
    ]
    owned = IdSet.union(held.cpus for held in holding) | setup.reserved_cpus
    if leaked := state.taken_cpus - owned:
        found.append(Holder(cpus=str(leaked), leaked=True))
    return found


def _memory(held: PodAllocation) -> str:
    sizes: defaultdict[tuple[str, IdSet], int] = defaultdict(int)
    for part in held.parts:
        for block in part.memory:
            sizes[block.resource, block.numa] += block.size
    return ", ".join(
        f"{describe_amount(resource, size)} {resource} on NUMA {numa}"
        for (resource, numa), size in sizes.items()
    )


def _clashes(
    report: Report, living: list[PodAllocation], names: dict[str, str]
) -> Iterator[tuple[str, IdSet, frozenset[Device], str]]:
    """Yield a pod's key, what it does not have to itself, and who else has that."""
    if not (report.is_exact or report.has_cpu_ids):
        return  # its ids are made up
    setup, none = report.state.setup, frozenset[Device]()
    owned = [(held.key, held.cpus, held.devices if report.is_exact else none) for held in living]
    for (first, cpus, devices), (second, more_cpus, more_devices) in combinations(owned, 2):
        if cpus.bits & more_cpus.bits or not devices.isdisjoint(more_devices):
            yield first, cpus & more_cpus, devices & more_devices, names[second]
            yield second, cpus & more_cpus, devices & more_devices, names[first]
    listed = IdSet.union(held.cpus for held in report.state.pods)
    shared = listed - report.state.taken_cpus - setup.reserved_cpus
    for held, (key, cpus, _) in zip(living, owned, strict=True):
        for others, other in (
            (setup.reserved_cpus, "the system's reservation"),
            (shared, "the shared pool"),
            (
                _in_two_containers(held) if report.is_exact and not setup.managed else EMPTY,
                "another of its containers",
            ),
        ):
            if cpus.bits & others.bits:
                yield key, cpus & others, none, other


def _in_two_containers(held: PodAllocation) -> IdSet:
    lasting = [one.cpus for one in held.containers if one.kind is not ContainerKind.INIT]
    # Containers without CPUs of their own share what the pod took in one piece.
    pairs = () if held.pod_level else combinations(lasting, 2)
    return IdSet.union(first & second for first, second in pairs)
