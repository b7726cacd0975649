"""Optimistic bounds for a pod on many nodes. The engine refuses any node that they rule out."""

import numpy as np

from numawise.model.resources import CPU, Resources, is_memory
from numawise.placement.device_sets import DeviceSet
from numawise.placement.index.demand import Demand
from numawise.placement.index.free import (
    UNLIMITED,
    Amounts,
    Confinement,
    Flags,
    FreeTable,
    Rows,
    any_zone,
    as_row,
    covering,
)


class Want:
    """A demand in the columns of `FreeTable`. Each array has further axes to match its slices."""

    def __init__(self, demand: Demand, table: FreeTable) -> None:
        def binding(pinned: Resources) -> Amounts:
            # The memory manager can admit a pod for which it has no hint, so it bounds nothing.
            # Nor do claimed devices on a NUMA node, as the kubelet admits a pod far from them.
            return _for_zones(
                [
                    0 if is_memory(r) or isinstance(r, DeviceSet) else pinned.amount(r)
                    for r in table.columns
                ]
            )

        self.total: Amounts = np.array(table.vector(demand.total), float)[:, None]
        self.pinned = _for_zones(table.vector(demand.pinned))
        self.pins = bool(demand.pinned)
        self.together = binding(demand.pinned)
        self.parts = [binding(part) for part in demand.parts]
        self.spreads_below = int(Confinement.POD if len(self.parts) > 1 else Confinement.CONTAINER)
        """The confinement below which a node may give the pod several NUMA nodes."""
        self.offered = all(resource in table.columns for resource in demand.total)
        """Whether each resource that the pod asks for is on some node."""
        self.claimed = [i for r, i in table.sets.items() if r in demand.total]
        devices = any(r != CPU and not is_memory(r) for part in demand.parts for r in part)
        self.unsteered = bool(self.claimed and self.together.any()) and not devices
        """Whether it claims devices and pins CPUs, with no slot or the like to steer those."""
        self._by_slot: dict[int, tuple[Amounts, Amounts]] = {}

    def by_slot(self, slots: int) -> tuple[Amounts, Amounts]:
        """Return two rows as `FreeTable.free` has them: with `together`, and with `pinned`."""
        if slots not in self._by_slot:
            self._by_slot[slots] = (
                as_row(self.total, self.together[:, 0], slots),
                as_row(self.total, self.pinned[:, 0], slots),
            )
        return self._by_slot[slots]


def _for_zones(amounts: list[int]) -> Amounts:
    return np.array(amounts, float)[:, None, None]


def possible(want: Want, table: FreeTable, rows: Rows) -> tuple[Rows, Rows]:
    """Return the rows that may take the pod, and the fewest NUMA nodes that each would use."""
    free = table.free.take(rows, 2)
    if len(want.claimed) > 1:  # where one request cannot be counted, none is
        uncounted = (free[want.claimed, 0] == UNLIMITED).any(0)
        free[np.ix_(want.claimed, [0], uncounted)] = UNLIMITED
    covered = covering(free, want.by_slot(free.shape[1])[0])
    keep, together = covered[0], any_zone(covered[1:])
    confinement = table.confinement[rows]
    keep &= together | (confinement < want.spreads_below)
    if len(want.parts) > 1:
        for part in want.parts:
            keep &= (confinement == Confinement.NOTHING) | any_zone(covering(free[:, 1:], part))
    widths = together[keep].astype(np.intp)
    if np.count_nonzero(widths) < len(widths):
        roomiest = np.maximum(free[:, 1:].compress(keep & ~together, 2).max(1), 1)
        widths[widths == 0] = np.ceil(want.together[:, 0] / roomiest).max(0).clip(2, free.shape[1])
    return rows[keep], widths


def apart(want: Want, table: FreeTable, rows: Rows) -> Flags:
    """Flag the rows where a pod of one container surely lands in a zone that lacks its devices."""
    flags, zones = table.foreseen[rows], table.free.take(rows, 2)[:, 1:]
    first = covering(zones, want.together).argmax(0)
    there = zones[:, first, np.arange(len(rows))][want.claimed]
    flags &= (there != UNLIMITED).all(0) & ~covering(there, want.total[want.claimed])
    return flags


def distance(want: Want, table: FreeTable, rows: Rows) -> Amounts:
    """Return how far each of these nodes is from taking the pod, to choose whose refusal to show.

    Nodes that could take it once empty come first, then those that lack the least. The steps
    leave room for `obstacles` between them.
    """
    wanted = np.flatnonzero(want.total)
    total, largest = want.total[wanted], np.max(want.parts or [want.together], 0)[wanted]
    free, allocatable, zone_size = (
        one.take(rows, -1)[wanted] for one in (table.free, table.allocatable, table.zone_size)
    )
    confined = table.confinement[rows] > int(Confinement.NOTHING)

    def lack(have: Amounts, need: Amounts) -> Amounts:
        share: Amounts = (np.maximum(need - have, 0) / np.maximum(need, 1)).sum(0) / len(wanted)
        return share

    too_small, has_none = ~covering(allocatable, total), (allocatable == 0).any(0)
    never = confined & ~covering(zone_size, largest[:, 0])
    in_zone = confined * lack(free[:, 1:], largest).min(0)
    for_good = 128 * has_none + 64 * too_small + 8 * never
    ranks: Amounts = for_good + 2 * lack(free[:, 0], total) + in_zone
    return ranks
