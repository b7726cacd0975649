"""Katalyst's CustomNodeResource: a tree of zones, with amounts by holder."""

from collections.abc import Iterator, Mapping
from typing import Any

from numawise.formats.reports.fields import Attribute, Named
from numawise.formats.reports.zones import Use, Zone, policy_and_scope, zone_id, zoned_state
from numawise.formats.wire import Scalars, Wire, convert, parse_resources, text_of
from numawise.model.cluster import Report, ReportKind
from numawise.model.errors import InputError, located, quoted
from numawise.model.headroom import Headroom
from numawise.model.kubelet import CpuPolicy, KubeletConfig, MemoryPolicy
from numawise.model.machine import Machine
from numawise.model.resources import NO_RESOURCES, RECLAIMED, Resources, is_extended
from numawise.model.state import NodeSetup, NodeState

# Reclaimed capacity and bandwidth, which no device plugin offers.
_KATALYST_RESOURCES = "katalyst.kubewharf.io/"
_NO_ZONES = NodeState(NodeSetup(Machine((), (), (), 0), KubeletConfig(), NO_RESOURCES))


class _Resources(Wire):
    allocatable: Scalars = None
    capacity: Scalars = None


class _Allocation(Wire):
    consumer: str
    requests: Scalars = None


class _Zone(Wire):
    type: str
    name: str | int
    resources: _Resources | None = None
    attributes: list[Attribute] | None = None
    allocations: list[_Allocation] | None = None
    children: "list[_Zone] | None" = None


class _Status(Wire):
    resources: _Resources | None = None
    topology_policy: str | None = None
    topology_zone: list[_Zone] | None = None


class _CustomNodeResource(Wire):
    metadata: Named
    status: _Status


def parse_custom_node_resource(document: Mapping[str, Any]) -> Report:
    wire = convert(document, _CustomNodeResource)
    with located("status.topologyPolicy"):
        policy, scope = policy_and_scope(wire.status.topology_policy or "None")
    config = KubeletConfig(
        topology_policy=policy,
        scope=scope,
        cpu_policy=CpuPolicy.STATIC,
        memory_policy=MemoryPolicy.STATIC,
    )
    zones: list[Zone] = []
    uses: list[Use] = []
    holders: dict[str, str] = {}
    headroom = _headroom(wire.status)
    with located("status.topologyZone"):
        for socket, numa in _numa_zones(wire.status.topology_zone or []):
            with located(f"Numa {numa.name}"):
                zone, allocations = _zone(numa, socket)
                zones.append(zone)
                for consumer, amounts in allocations:
                    key, name = _holder(consumer)
                    holders[key] = name
                    uses.append(Use(key, zone.id, amounts))
        offers = wire.status.resources and wire.status.resources.allocatable
        offers_only = offers and not any(zone.allocatable for zone in zones)
        state = _NO_ZONES if offers_only else zoned_state(zones, config, uses)
    kind = ReportKind.CUSTOM_NODE_RESOURCE
    return Report(
        kind, wire.metadata.name, state, holders=tuple(holders.items()), headroom=headroom
    )


def _headroom(status: _Status) -> Headroom | None:
    with located("status.resources"):
        if not (total := _reclaimed(status.resources)):
            return None
    by_numa, holders = [], []
    for _, numa in _numa_zones(status.topology_zone or []):
        with located(f"status.topologyZone: Numa {numa.name}"):
            if offer := _reclaimed(numa.resources):
                by_numa.append((number := zone_id(str(numa.name)), offer))
                holders += [
                    (_holder(one.consumer)[1], number)
                    for one in numa.allocations or ()
                    if any(name in RECLAIMED for name in one.requests or ())
                ]
    return Headroom(total, tuple(by_numa), holders=tuple(holders))


def _reclaimed(resources: _Resources | None) -> Resources:
    listed = (resources and resources.allocatable) or {}
    return parse_resources("allocatable", {r: listed[r] for r in RECLAIMED if r in listed})


def _numa_zones(top: list[_Zone]) -> Iterator[tuple[int, _Zone]]:
    for socket, zone in enumerate(top):
        for candidate in (zone, *(zone.children or ())):
            if candidate.type == "Numa":
                yield socket, candidate


def _zone(numa: _Zone, socket: int) -> tuple[Zone, list[tuple[str, Resources]]]:
    """Child zones, such as GPUs, add only the devices that the NUMA zone does not count itself."""
    capacity = allocatable = NO_RESOURCES
    allocations: list[tuple[str, Resources]] = []
    listed = (numa.resources and numa.resources.allocatable) or {}
    charged = {(one.consumer, r) for one in numa.allocations or () for r in one.requests or ()}
    for zone in (numa, *(numa.children or ())):
        resources, own = zone.resources or _Resources(), zone is numa
        capacity += _amounts("capacity", resources.capacity, None if own else set(listed))
        allocatable += _amounts("allocatable", resources.allocatable, None if own else set(listed))
        for one in zone.allocations or ():
            counted = (
                None if own else {r for r in one.requests or () if (one.consumer, r) in charged}
            )
            allocations.append((one.consumer, _amounts("requests", one.requests, counted)))
    number = zone_id(str(numa.name))
    return Zone(number, socket, capacity, allocatable, _distances(numa)), allocations


def _amounts(field: str, quantities: Scalars, counted: set[str] | None) -> Resources:
    """`counted` is None for a NUMA zone, and for its child what the NUMA zone has already."""
    wanted = {
        name: quantity
        for name, quantity in (quantities or {}).items()
        if _KATALYST_RESOURCES not in name
        and (counted is None or (is_extended(name) and name not in counted))
    }
    return parse_resources(field, wanted)


def _distances(numa: _Zone) -> tuple[int, ...]:
    for attribute in numa.attributes or ():
        if attribute.name == "numa_distance":
            try:
                return tuple(map(int, text_of(attribute.value).split(",")))
            except ValueError:
                break
    return ()


def _holder(consumer: str) -> tuple[str, str]:
    """Its key, and its namespace/name."""
    if consumer.count("/") != 2:
        raise InputError(f"the consumer {quoted(consumer)} is not namespace/name/uid")
    name, _, uid = consumer.rpartition("/")
    return uid or name, name
