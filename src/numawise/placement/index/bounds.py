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
    covering,
)


class Want:
    """A demand in the columns of `FreeTable`."""

    def __init__(self, demand: Demand, table: FreeTable) -> None:
        def binding(pinned: Resources) -> list[int]:
            # The memory manager can admit a pod for which it has no hint, so it bounds nothing.
            # Nor do claimed devices on a NUMA node, as the kubelet admits a pod far from them.
            return [
                0 if is_memory(r) or isinstance(r, DeviceSet) else pinned.amount(r)
                for r in table.columns
            ]

        self.total: Amounts = np.array(table.vector(demand.total), float)
        self.pinned: Amounts = np.array(table.vector(demand.pinned), float)
        self.together: Amounts = np.array(binding(demand.pinned), float)
        self.parts: list[Amounts] = [np.array(binding(part), float) for part in demand.parts]
        self.spreads_below = int(Confinement.POD if len(self.parts) > 1 else Confinement.CONTAINER)
        """The confinement below which a node may give the pod several NUMA nodes."""
        self.offered = all(resource in table.columns for resource in demand.total)
        """Whether each resource that the pod asks for is on some node."""
        self.claimed = [i for r, i in table.sets.items() if r in demand.total]
        devices = any(r != CPU and not is_memory(r) for part in demand.parts for r in part)
        self.unsteered = bool(self.claimed and self.together.any()) and not devices
        """Whether it claims devices and pins CPUs, with no slot or the like to steer those."""
        self._least: Amounts = np.zeros(0)

    def least(self, slots: int) -> Amounts:
        """Return the least row of `FreeTable.free` that fits: the total, then each zone."""
        if len(self._least) != slots:
            self._least = np.array([self.total, *[self.together] * (slots - 1)])
        return self._least


def possible(want: Want, table: FreeTable, rows: Rows) -> tuple[Rows, Rows]:
    """Return the rows that may take the pod, and the fewest NUMA nodes that each would use."""
    free = table.free.take(rows, 0)
    if len(want.claimed) > 1:  # where one request cannot be counted, none is
        uncounted = (free[:, 0, want.claimed] == UNLIMITED).any(1)
        free[np.ix_(uncounted, [0], want.claimed)] = UNLIMITED
    covered = covering(free, want.least(free.shape[1]))
    in_total, together = covered[:, 0], any_zone(covered[:, 1:])
    confinement = table.confinement[rows]
    keep = in_total & (together | (confinement < want.spreads_below))
    if len(want.parts) > 1:
        for part in want.parts:
            keep &= (confinement == Confinement.NOTHING) | any_zone(covering(free[:, 1:], part))
    widths = together[keep].astype(np.intp)
    if np.count_nonzero(widths) < len(widths):
        roomiest = np.maximum(free[keep & ~together, 1:].max(1), 1)
        widths[widths == 0] = np.ceil(want.together / roomiest).max(1).clip(2, free.shape[1])
    return rows[keep], widths


def apart(want: Want, table: FreeTable, rows: Rows) -> Flags:
    """Flag the rows where a pod of one container surely lands in a zone that lacks its devices."""
    if not np.count_nonzero(flags := table.foreseen[rows]):
        return flags
    zones = table.free.take(rows, 0)[:, 1:]
    first = covering(zones, want.together).argmax(1)
    there = zones[np.arange(len(rows)), first][:, want.claimed]
    flags &= (there != UNLIMITED).all(1) & ~covering(there, want.total[want.claimed])
    return flags


def distance(want: Want, table: FreeTable) -> Amounts:
    """Return how far each node is from taking the pod, to choose whose refusal to show.

    Nodes that could take it once empty come first, then those that lack the least. The steps
    leave room for `obstacles` between them.
    """
    wanted = np.flatnonzero(want.total)
    total, largest = want.total[wanted], np.max(want.parts or [want.together], 0)[wanted]
    free = table.free[:, :, wanted]
    confined = table.confinement > Confinement.NOTHING

    def lack(have: Amounts, want: Amounts) -> Amounts:
        share: Amounts = (np.maximum(want - have, 0) / np.maximum(want, 1)).sum(-1) / len(wanted)
        return share

    too_small = lack(table.allocatable[:, wanted], total) > 0
    has_none = (table.allocatable[:, wanted] == 0).any(1)
    never = confined & (lack(table.zone_size[:, wanted], largest) > 0)
    in_zone = confined * lack(free[:, 1:], largest).min(1)
    for_good = 128 * has_none + 64 * too_small + 8 * never
    ranks: Amounts = for_good + 2 * lack(free[:, 0], total) + in_zone
    return ranks
