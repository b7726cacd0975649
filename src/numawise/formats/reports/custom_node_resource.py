"""Katalyst's CustomNodeResource: a tree of zones, with amounts by holder."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from numawise.formats.files.wire import Scalar, Scalars, Wire, convert, parse_resources, text_of
from numawise.formats.reports.fields import Attribute, Named
from numawise.formats.reports.raw import pinning_of, used_in
from numawise.formats.reports.zones import (
    Use,
    Zone,
    policy_and_scope,
    totals_of,
    zone_id,
    zoned_state,
)
from numawise.model.cluster import MANAGED_BY, Report, ReportKind
from numawise.model.errors import InputError, located, quoted
from numawise.model.headroom import Headroom
from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import CpuPolicy, KubeletConfig, MemoryPolicy, TopologyPolicy
from numawise.model.machine import Device, Machine
from numawise.model.raw_report import SCOPE, TOPOLOGY_POLICY, Holder, RawReport, RawZone
from numawise.model.resources import CPU, MEMORY, NO_RESOURCES, RECLAIMED, Resources, is_extended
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


class _Condition(Wire):
    type: Scalar = None
    status: Scalar = None


class _Status(Wire):
    conditions: list[_Condition] | None = None
    resources: _Resources | None = None
    topology_policy: str | None = None
    topology_zone: list[_Zone] | None = None


class _Metadata(Named):
    labels: Scalars = None


class _CustomNodeResource(Wire):
    metadata: _Metadata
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
    """Read a NUMA zone and its allocations. Its children add only devices that it lacks itself."""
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
    """Parse amounts. `counted` is None for a NUMA zone, or for a child what its parent counts."""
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
    """Return a consumer's pod key and its `namespace/name`."""
    if consumer.count("/") != 2:
        raise InputError(f"the consumer {quoted(consumer)} is not namespace/name/uid")
    name, _, uid = consumer.rpartition("/")
    return uid or name, name


def raw_custom_node_resource(document: Mapping[str, Any]) -> RawReport:
    """Read the raw report. An unreadable zone or allocation is recorded as a flaw and skipped."""
    wire = convert(document, _CustomNodeResource)
    status, kind = wire.status, ReportKind.CUSTOM_NODE_RESOURCE
    ours = MANAGED_BY.items() <= (wire.metadata.labels or {}).items()
    bare = RawReport(kind=kind, node_name=wire.metadata.name, outage=_outage(status))
    listed = [numa for _, numa in _numa_zones(status.topology_zone or [])]
    if not listed and status.resources and status.resources.allocatable:
        return bare
    reader = _RawZoneReader()
    with located("status.topologyZone"):
        zones = [reader.zone(numa, may_be_bare=ours) for numa in listed]
        totals = totals_of(zones)
    holders = reader.holders()
    # Without CPUs, the node may be a managed one, where memory is pinned for few pods.
    pinned = frozenset(name for name in totals if name != MEMORY or CPU in totals)
    return replace(
        bare,
        zones=tuple(replace(z, used=used_in(z.id, holders)) if ours else z for z in zones),
        totals=totals if reader.is_whole else NO_RESOURCES,
        holders=holders,
        pinning=pinning_of(pinned if ours else pinned - {CPU, MEMORY}),
        binding_only=not ours,
        settings=_settings(status.topology_policy),
        parse_errors=tuple(reader.parse_errors),
    )


def _outage(status: _Status) -> str:
    for condition in status.conditions or ():
        value = text_of(condition.status).title()
        if (condition.type, value == "True") in (("AgentReady", False), ("AgentNotFound", True)):
            return f"{condition.type} is {value or 'unset'}"
    return ""


def _settings(name: str | None) -> tuple[tuple[str, str], ...]:
    if name in (None, "", "none"):  # the schema's default, which no agent wrote
        return ()
    with located("status.topologyPolicy"):
        policy, scope = policy_and_scope(name or "")
    if policy is TopologyPolicy.NONE:
        return ((TOPOLOGY_POLICY, policy),)
    return (TOPOLOGY_POLICY, policy), (SCOPE, scope)


class _RawZoneReader:
    def __init__(self) -> None:
        self.parse_errors: list[str] = []
        self.is_whole = True
        self._holders: dict[str, Holder] = {}
        self._charged: set[tuple[str, int, str]] = set()  # what NUMA zones count themselves

    def holders(self) -> tuple[Holder, ...]:
        return tuple(self._holders.values())

    def zone(self, numa: _Zone, *, may_be_bare: bool) -> RawZone:
        number, place = zone_id(str(numa.name)), f"status.topologyZone: Numa {numa.name}"
        listed = (numa.resources and numa.resources.allocatable) or {}
        allocatable = NO_RESOURCES
        try:
            if not listed and not may_be_bare:
                raise InputError("resources.allocatable is missing")
            allocatable = _amounts("allocatable", listed, None)
            for child in numa.children or ():
                offered = (child.resources or _Resources()).allocatable
                allocatable += _amounts("allocatable", offered, set(listed))
        except InputError as error:
            self.parse_errors.append(f"{place}: {error}")
            self.is_whole, allocatable = False, NO_RESOURCES
        for zone in (numa, *(numa.children or ())):
            for one in zone.allocations or ():
                try:
                    self._add(one, number, None if zone is numa else zone)
                except InputError as error:
                    self.parse_errors.append(f"{place}: {error}")
        return RawZone(number, allocatable)

    def _add(self, one: _Allocation, number: int, child: _Zone | None) -> None:
        key, name = _holder(one.consumer)
        known = self._holders.get(key) or Holder("" if key == name else key, name, EMPTY, ())
        here, amounts, devices = IdSet(1 << number), known.amounts, known.devices
        zones = known.zones if child else known.zones | here
        self._holders[key] = replace(known, zones=zones)
        if one.requests is None and not child:
            raise InputError(f"{quoted(one.consumer)} has no requests")
        requests = _whole_units(tuple((one.requests or {}).items()))
        if child:
            offered = _amounts("allocatable", (child.resources or _Resources()).allocatable, set())
            taken = [r for r, amount in requests.items() if amount >= offered.amount(r) == 1]
            devices += tuple(Device(resource, str(child.name), here) for resource in taken)
            requests = Resources(
                (r, amount)
                for r, amount in requests.items()
                if is_extended(r) and (key, number, r) not in self._charged
            )
        else:
            self._charged.update((key, number, resource) for resource in requests)
        amounts += tuple((number, resource, amount) for resource, amount in requests.items())
        self._holders[key] = Holder(known.uid, name, zones, amounts, devices=devices)


@lru_cache(maxsize=4096)
def _whole_units(requests: tuple[tuple[str, Scalar], ...]) -> Resources:
    """Parse requests without fractional devices: rounded up, two halves would overfill one."""
    whole = {r: q for r, q in requests if not (is_extended(r) and text_of(q).endswith("m"))}
    return _amounts("requests", whole, None)
