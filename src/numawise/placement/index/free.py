"""What is free on every node and NUMA node, as arrays with a row for each node."""

from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from numawise.admission.free import allocatable_by_numa, free_by_numa, local_resources
from numawise.cluster.view import NodeView
from numawise.model.dra import DeviceId, Offer
from numawise.model.idset import IdSet
from numawise.model.kubelet import MemoryPolicy, Scope, TopologyPolicy
from numawise.model.resources import CPU, MEMORY, PODS, Resources, is_memory
from numawise.model.state import NodeSetup, NodeState
from numawise.placement.device_sets import DeviceSet, devices_in

Amounts = NDArray[np.float64]
Rows = NDArray[np.intp]
Flags = NDArray[np.bool_]

UNLIMITED = 2.0**80
"""What a zone has of a resource that its node does not tie to NUMA nodes."""
NO_ZONE = -1.0
"""The padding in the rows of nodes that have fewer zones than others."""
_FEW_ZONES = 2


def covering(zones: Amounts, need: Amounts) -> Flags:
    """Flag the zones that have all of `need`. The first axis of both is the resource."""
    flags: Flags = np.logical_and.reduce(zones >= need)
    return flags


def any_zone(flags: Flags) -> Flags:
    nodes: Flags = np.logical_or.reduce(flags)
    return nodes


def as_row(total: Amounts, zone: Amounts, slots: int) -> Amounts:
    """Lay amounts out along the second axis as `FreeTable.free` is: the total, then each zone."""
    return np.stack([total, *[zone] * (slots - 1)], 1)


class Confinement(IntEnum):
    """What the kubelet refuses to spread over several NUMA nodes."""

    NOTHING = 0
    CONTAINER = 1
    POD = 2


class _Layout(Struct, frozen=True):
    """A node's zones, which are its NUMA nodes that have CPUs or devices."""

    ids: list[int]
    sizes: dict[str, int]
    """The most that one zone has of each resource that is tied to zones."""
    confinement: Confinement
    in_order: bool = False
    """Whether a pod goes to the first zone that holds it, wherever its claimed devices are."""
    is_plain: bool = False
    """Whether, besides, nothing but the CPUs and devices of each zone decides which that is."""


@lru_cache(maxsize=8192)
def _layout(setup: NodeSetup) -> _Layout:
    config, with_devices = setup.config, IdSet.union(device.numa for device in setup.devices)
    ids = [node.id for node in setup.machine.numa_nodes if node.cpus or node.id in with_devices]
    confinement = Confinement.NOTHING
    if config.topology_policy is TopologyPolicy.SINGLE_NUMA_NODE:
        confinement = Confinement.POD if config.scope is Scope.POD else Confinement.CONTAINER
    local, aligns = local_resources(setup), config.topology_policy is not TopologyPolicy.NONE
    # Our agent pins CPUs too. It may spread them even where the kubelet confines devices.
    zoned = local | {CPU} if setup.managed and not confinement else local
    sizes = {
        resource: max(by_numa.values())
        for resource, by_numa in allocatable_by_numa(setup).items()
        if resource in zoned or is_memory(resource)
    }
    in_order = aligns and CPU in local and not setup.managed
    is_plain = (
        in_order
        and confinement > Confinement.NOTHING
        and config.memory_policy is not MemoryPolicy.STATIC
        and local.issuperset(setup.devices_by_resource)
    )
    return _Layout(ids, sizes, confinement, in_order, is_plain)


@lru_cache(maxsize=1024)
def _zones(state: NodeState) -> tuple[_Layout, dict[str, list[int]]]:
    """Return the layout, and what is free in each zone of the resources that are tied to zones."""
    layout, free = _layout(state.setup), free_by_numa(state)
    return layout, {r: [free[r][zone] for zone in layout.ids] for r in layout.sizes}


_UNREPORTED = _Layout([0], {}, Confinement.NOTHING)


class _Members(Struct, frozen=True):
    """The devices of one `DeviceSet` on one node."""

    ids: frozenset[DeviceId] | None
    """None if only kube-scheduler can count them."""
    by_zone: list[frozenset[DeviceId]] | None = None
    """None unless each is known to be in a zone."""

    def free(self, taken: frozenset[DeviceId], zones: int) -> list[float]:
        total = UNLIMITED if self.ids is None else len(self.ids - taken)
        if self.by_zone is None:
            return [total, *[UNLIMITED] * zones]
        return [total, *[len(own - taken) for own in self.by_zone]]


def _members(view: NodeView, name: DeviceSet, layout: _Layout) -> _Members:
    if (devices := devices_in(view, name.selectors)) is None:
        return _Members(None)
    ids = frozenset(device.id for device in devices)
    if any(device.numa not in layout.ids for device in devices):
        return _Members(ids)
    return _Members(ids, [frozenset(d.id for d in devices if d.numa == z) for z in layout.ids])


class FreeTable:
    """Resources by node. The first axis of `free`, `allocatable` and `zone_size` is `columns`.

    `free[:, 0, row]` is a node's total, and `free[:, 1:, row]` are its zones. The rows come last,
    because NumPy is quick only along a long last axis.
    """

    def __init__(self) -> None:
        self.columns = {CPU: 0, MEMORY: 1, PODS: 2}
        self.sets: dict[DeviceSet, int] = {}
        """The columns that count DRA devices."""
        self._members: dict[int, tuple[Offer | None, _Layout, list[_Members]]] = {}
        self.free: Amounts = np.zeros((3, 2, 0))
        self.allocatable: Amounts = np.zeros((3, 0))
        self.zone_size: Amounts = np.zeros((3, 0))
        """The most that one zone has when the node is empty."""
        self.confinement: NDArray[np.int8] = np.zeros(0, np.int8)
        self.in_order: Flags = np.zeros(0, bool)
        self.foreseen: Flags = np.zeros(0, bool)
        """The rows that tell for certain where a pod of one container lands. Only with `sets`."""
        self.digests: NDArray[np.int64] = np.zeros(0, np.int64)
        """A hash of all that decides each row's costs."""
        self._fixed: dict[int, tuple[Resources, _Layout, int, list[int]]] = {}
        """By row: the allocatable, the layout, their digest, and the allocatable by column."""

    def vector(self, amounts: Resources) -> list[int]:
        return [amounts.amount(resource) for resource in self.columns]

    def trimmed(self, rows: Rows) -> Amounts:
        """Return these rows of `free`, without the padding that only other nodes need."""
        free = self.free.take(rows, 2)
        if free.shape[1] > _FEW_ZONES + 1:
            return free[:, : np.count_nonzero((free[0] != NO_ZONE).any(1))]
        return free

    def grow(self, rows: int) -> None:
        more = (0, rows - len(self.digests))
        self.free = np.pad(self.free, ((0, 0), (0, 0), more))
        self.allocatable = np.pad(self.allocatable, ((0, 0), more))
        self.zone_size = np.pad(self.zone_size, ((0, 0), more))
        self.confinement = np.pad(self.confinement, more)
        self.in_order = np.pad(self.in_order, more)
        self.foreseen = np.pad(self.foreseen, more)
        self.digests = np.pad(self.digests, more)

    def unlike(self, rows: Rows) -> tuple[Rows, Rows]:
        """Return one row for each set of equal ones, and where each of `rows` is among them."""
        _, first, position = np.unique(self.digests[rows], return_index=True, return_inverse=True)
        return rows[first], position

    def add_columns(self, resources: Iterable[str], dropped: Iterable[str] = ()) -> None:
        """Track these resources too, and `dropped` no longer. Every row must be written again."""
        names = dict.fromkeys((*self.columns, *resources))
        for name in dropped:
            del names[name]
        self.columns = {name: column for column, name in enumerate(names)}
        self.sets = {r: column for r, column in self.columns.items() if isinstance(r, DeviceSet)}
        self._members.clear()
        _, slots, rows = self.free.shape
        self.free = np.zeros((len(self.columns), slots, rows))
        self.allocatable = np.zeros((len(self.columns), rows))
        self.zone_size = np.zeros((len(self.columns), rows))
        self._fixed.clear()

    def write(self, row: int, view: NodeView) -> None:
        """Fill the row from the view's first state. A pod must fit in all, so any bounds it."""
        allocatable, used = view.allocatable, view.requested
        if view.states:
            layout, by_zone = _zones(view.states.first.without_holders())
        else:  # no room for what needs alignment
            loose = MEMORY, *view.served
            layout, by_zone = _UNREPORTED, {r: [0] for r in self.columns if r not in loose}
        fixed = self._fixed.get(row)
        if not fixed or fixed[0] is not allocatable or fixed[1] is not layout:
            self._write_fixed(row, view, layout)
        unlimited = [UNLIMITED] * len(layout.ids)
        padding = [NO_ZONE] * (self.free.shape[1] - 1 - len(layout.ids))
        self.free[:, :, row] = [
            [max(size - used.amount(r), 0), *by_zone.get(r, unlimited), *padding]
            for r, size in zip(self.columns, self._fixed[row][3], strict=True)
        ]
        if self.sets:
            self._write_sets(row, view, layout)
        self.digests[row] = hash(self.free[:, :, row].tobytes()) ^ self._fixed[row][2]

    def _write_sets(self, row: int, view: NodeView, layout: _Layout) -> None:
        offer, zones = view.dra.offer if view.dra else None, len(layout.ids)
        known = self._members.get(row)
        if not known or known[0] is not offer or known[1] is not layout:
            members = [_members(view, name, layout) for name in self.sets]
            known = self._members[row] = offer, layout, members
            for column, own in zip(self.sets.values(), members, strict=True):
                total, *by_zone = own.free(frozenset(), zones)
                self.allocatable[column, row], self.zone_size[column, row] = total, max(by_zone)
            self._note_fixed(row, view, layout, self._fixed[row][3])
        self.foreseen[row] = layout.is_plain and view.states and view.states.is_certain
        taken = view.dra.taken if view.dra else frozenset()
        for column, own in zip(self.sets.values(), known[2], strict=True):
            self.free[column, : 1 + zones, row] = own.free(taken, zones)

    def _write_fixed(self, row: int, view: NodeView, layout: _Layout) -> None:
        if (more := 1 + len(layout.ids) - self.free.shape[1]) > 0:
            self.free = np.pad(self.free, ((0, 0), (0, more), (0, 0)), constant_values=NO_ZONE)
        self.zone_size[:, row] = [layout.sizes.get(name, UNLIMITED) for name in self.columns]
        self.allocatable[:, row] = sizes = self.vector(view.allocatable)
        self.confinement[row], self.in_order[row] = layout.confinement, layout.in_order
        self._members.pop(row, None)
        self._note_fixed(row, view, layout, sizes)

    def _note_fixed(self, row: int, view: NodeView, layout: _Layout, sizes: list[int]) -> None:
        rules = layout.confinement, layout.in_order
        digest = hash((view.allocatable, self.zone_size[:, row].tobytes(), rules))
        self._fixed[row] = view.allocatable, layout, digest, sizes
