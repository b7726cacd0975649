"""The nodes, as the page's script draws them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from numawise.cli.views.page.claimed import DraDevice
from numawise.cli.views.page.holders import Holder, all_devices, holders
from numawise.cli.views.page.labels import labels
from numawise.cluster.view import NodeView, best_report
from numawise.model.cluster import CLOSING_TAINTS, Cluster, Node, Report
from numawise.model.finding import Finding
from numawise.model.idset import IdSet
from numawise.model.kubelet import CpuPolicy
from numawise.model.machine import Device, Machine
from numawise.model.resources import CPU, MEMORY, is_extended, is_hugepages, may_be_device
from numawise.model.state import NodeSetup, NodeState
from numawise.placement.constraints import taint_text
from numawise.planning.place import Outcome

T = TypeVar("T")


class Total(Struct, frozen=True, array_like=True):
    """One resource on a whole node. `size` leaves out the unhealthy devices."""

    requested: int
    size: int
    unhealthy: int

    @property
    def left(self) -> int:
        return max(self.size - self.requested, 0)


class Room(Struct, frozen=True, array_like=True):
    """One resource on one NUMA node. `size` leaves out the unhealthy devices."""

    free: int
    size: int
    unhealthy: int = 0


class Zone(Struct, frozen=True):
    id: int
    cores: tuple[tuple[int, ...], ...]


class Layout(Struct, frozen=True):
    """What like nodes have in common."""

    settings: str
    zones: tuple[Zone, ...]
    reserved: tuple[int, ...]
    devices: tuple[tuple[str, tuple[int, ...], bool], ...]
    """Each device's resource, NUMA nodes and health."""


class Tile(Struct, frozen=True, omit_defaults=True):
    name: str
    label: str
    totals: dict[str, Total]
    others: list[str] = []
    """The running pods that are not among the holders."""
    failed: list[tuple[str, str]] = []
    """The pods that the kubelet failed, each with its reason."""
    planned: list[str] = []
    """The waiting pods that `place` puts here."""
    findings: list[int] = []
    """Indexes into the fleet's findings."""
    closed: str = ""
    """Why the node takes no ordinary pod, if it does not."""
    taints: list[str] = []
    """The taints that keep pods off."""
    unknown: str = ""
    """Why the node is unknown, if it is."""
    remedy: str = ""
    report: str = ""
    layout: int | None = None
    """An index into the fleet's layouts, or None if the node's state is unknown."""
    cpu_ids: bool = False
    device_ids: list[str] = []
    """The id of each of the layout's devices, if the report gives them."""
    uncertain: bool = False
    assumed: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    zones: dict[str, list[Room]] = {}
    """The room on each NUMA node, for each resource that the node pins."""
    holders: list[Holder] = []
    dra: list[DraDevice] = []


class FleetMap(Struct, frozen=True):
    resources: list[str]
    layouts: list[Layout]
    findings: list[Finding]
    """The findings without their nodes, as many nodes may have the same one."""
    nodes: list[Tile]


class _Numbers(dict[T, int]):
    """Numbers each distinct value, so that the page holds it once."""

    def __missing__(self, value: T) -> int:
        return self.setdefault(value, len(self))


def fleet_map(
    cluster: Cluster,
    views: Sequence[NodeView],
    findings: Sequence[Finding],
    outcomes: Sequence[Outcome],
    devices: Mapping[str, list[DraDevice]],
) -> FleetMap:
    reports = _by_node((one.node_name, one) for one in cluster.reports)
    found = _by_node((one.node, one) for one in findings)
    failed = _by_node((p.node_name, (p.full_name, p.failure)) for p in cluster.pods if p.failure)
    planned = _by_node((one.node, one.pod.full_name) for one in outcomes if one.node)
    short = labels([view.node.name for view in views])
    layouts, distinct = _Numbers[Layout](), _Numbers[Finding]()
    tiles = []
    for view in views:
        name = view.node.name
        tile = Tile(
            name,
            short[name],
            _totals(view),
            others=[pod.full_name for pod in view.pods],
            failed=failed[name],
            planned=planned[name],
            findings=[distinct[replace(one, node="")] for one in found[name]],
            closed=_closed(view.node),
            taints=_taints(view.node),
            unknown=str(view.unknown or ""),
            remedy=view.unknown.remedy if view.unknown else "",
            dra=devices.get(name, []),
        )
        if view.states and (report := best_report(reports[name])):
            tile = _with_state(tile, view, report, found[name])
            tile = replace(tile, layout=layouts[_layout(view.state.setup)])
        tiles.append(tile)
    others = {name for tile in tiles for name in tile.totals} - {CPU, MEMORY}
    resources = [CPU, MEMORY, *sorted(others, key=lambda name: (not may_be_device(name), name))]
    return FleetMap(resources, list(layouts), list(distinct), tiles)


def _by_node(pairs: Iterable[tuple[str, T]]) -> defaultdict[str, list[T]]:
    found = defaultdict(list)
    for node, value in pairs:
        found[node].append(value)
    return found


def _closed(node: Node) -> str:
    # The taints follow the condition and the cordon only after a moment.
    why = [{None: "unreachable", False: "not ready", True: ""}[node.ready]]
    keys = {taint.key for taint in node.taints if taint.effect != "PreferNoSchedule"}
    why += [text for key, text in CLOSING_TAINTS.items() if key in keys]
    return ", ".join(dict.fromkeys(filter(None, [*why, "cordoned" * node.cordoned])))


def _taints(node: Node) -> list[str]:
    return [
        taint_text(taint)
        for taint in node.taints
        if taint.effect != "PreferNoSchedule" and taint.key not in CLOSING_TAINTS
    ]


def _totals(view: NodeView) -> dict[str, Total]:
    reported = [one.resource for one in view.state.setup.unhealthy_devices] if view.states else []
    totals = {}
    for name in dict.fromkeys([*view.allocatable, *view.node.capacity, *reported]):
        size, unhealthy = view.allocatable.amount(name), 0
        if may_be_device(name):
            # A Node's capacity counts unhealthy devices, and its allocatable does not.
            unhealthy = max(view.node.capacity.amount(name) - size, reported.count(name))
        if (size or unhealthy) and (
            name in (CPU, MEMORY) or is_extended(name) or is_hugepages(name)
        ):
            totals[name] = Total(view.requested.amount(name), size, unhealthy)
    return totals


def _with_state(tile: Tile, view: NodeView, report: Report, findings: list[Finding]) -> Tile:
    assert view.states is not None
    holding = holders(view, report, findings)
    names = {one.name for one in holding if not one.leaked}
    return replace(
        tile,
        others=[name for name in tile.others if name not in names],
        report=report.kind,
        cpu_ids=report.is_exact or report.has_cpu_ids,
        device_ids=[one.id for one in all_devices(view.state.setup) if report.is_exact],
        uncertain=not view.states.is_certain,
        assumed=view.assumed,
        doubts=view.doubts,
        zones={name: rooms for name, rooms in _zones(view.state).items() if name in tile.totals},
        holders=holding,
    )


def _zones(state: NodeState) -> dict[str, list[Room]]:
    setup, nodes = state.setup, state.setup.machine.numa_nodes
    zones: dict[str, list[Room]] = {}
    if setup.managed or setup.config.cpu_policy is CpuPolicy.STATIC:
        free = state.free_cpus - IdSet.union(held.cpus for held in state.pods)
        pinnable = (node.cpus - setup.reserved_cpus for node in nodes)
        zones[CPU] = [Room(len(cpus & free) * 1000, len(cpus) * 1000) for cpus in pinnable]
    for name in sorted({name for numa_memory in state.memory for name in numa_memory.allocatable}):
        zones[name] = [Room(b.free.amount(name), b.allocatable.amount(name)) for b in state.memory]

    def count(devices: Iterable[Device], numa: int) -> int:
        return sum(numa in device.numa for device in devices)

    for name, healthy in setup.devices_by_resource.items():
        unhealthy = [device for device in setup.unhealthy_devices if device.resource == name]
        if all(len(device.numa) == 1 for device in (*healthy, *unhealthy)):
            kinds = state.free_devices(name), healthy, unhealthy
            zones[name] = [Room(*(count(kind, node.id) for kind in kinds)) for node in nodes]
    return zones


def _layout(setup: NodeSetup) -> Layout:
    config = setup.config
    owner = "managed by numawise" if setup.managed else f"CPU policy {config.cpu_policy}"
    settings = [config.topology_policy, f"scope {config.scope}", owner, *sorted(config.cpu_options)]
    return Layout(
        ", ".join(settings),
        _cores(setup.machine.cpus_only),
        tuple(setup.reserved_cpus),
        tuple(
            (device.resource, tuple(device.numa), i < len(setup.devices))
            for i, device in enumerate(all_devices(setup))
        ),
    )


@lru_cache(maxsize=256)
def _cores(machine: Machine) -> tuple[Zone, ...]:
    return tuple(
        Zone(node.id, tuple(tuple(core) for core in machine.cores if core <= node.cpus))
        for node in machine.numa_nodes
    )
