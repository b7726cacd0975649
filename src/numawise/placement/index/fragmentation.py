"""What it costs, on each of many nodes, to place one pod there; and `least-fragmentation`.

Costs are whole numbers below COST_LIMIT, and a node's does not depend on the nodes beside it.
"""

from functools import lru_cache

import numpy as np

from numawise.model.resources import CPU, may_be_device
from numawise.placement.index.bounds import Want
from numawise.placement.index.demand import Mix
from numawise.placement.index.free import (
    UNLIMITED,
    Amounts,
    Flags,
    FreeTable,
    Rows,
    any_zone,
    as_row,
    covering,
)

TIE_BREAK = 2.0**14
"""A cost is the strategy's own figure times this, plus a finer one."""
COST_LIMIT = 2.0**44
_WEIGHT = 2.0**18  # whole weights keep sums exact, whatever order NumPy adds them in
_MOST_GAIN = 8 * _WEIGHT
"""The most room that a placement is credited with, for opening a zone."""
_MANY_ROWS = 32  # from here on it pays to score equal nodes once, and to keep their room
_KEPT_ZONES = 8
_BATCH = 2048  # zones scored at once, which bounds the scratch arrays


class FragmentationScorer:
    """A scorer for which a placement's cost is the room that it takes from the mix.

    A node's room for a demand is the number of such pods that its zones could still take.

    The kubelet ignores claimed devices, and takes the first zone that has the CPUs. So a zone with
    CPUs to spare blocks the later ones for a pod without slots. Blocked room counts half, as other
    pods may yet use up those CPUs. A placement that does so gains room.
    """

    def __init__(self, table: FreeTable, mix: Mix) -> None:
        self._table = table
        wants = [Want(demand, table) for demand, _ in mix]
        shape = len(mix), len(table.columns)
        self._pinned = np.array([want.pinned for want in wants]).reshape(shape).T[:, None]
        total = np.array([want.total for want in wants]).reshape(shape).T[:, None]
        # Axes: resource, node, demand.
        self._per_total, self._per_pinned = _reciprocal(total), _reciprocal(self._pinned)
        self._per_slot: dict[int, Amounts] = {}
        weights = np.ceil([share * _WEIGHT for _, share in mix])
        self._weights = weights * [want.offered for want in wants]
        self._spreads_below = np.array([want.spreads_below for want in wants], int)
        self._any_spreads_below = int(self._spreads_below.max(initial=0))
        self._unsteered = np.array([want.unsteered for want in wants], bool)
        self._most_gain = _MOST_GAIN if self._unsteered.any() else 0
        self._devices = np.array([may_be_device(r) for r in table.columns], float)
        rows = len(table.digests)
        self._kept_for = np.zeros(rows, np.int64)
        """The digest of each row when the next three were worked out."""
        self._kept_room = np.zeros(rows)
        self._kept_by_zone = np.zeros((_KEPT_ZONES, rows, len(mix)))
        self._kept_spreads = np.zeros((rows, len(mix)), bool)

    def costs(self, want: Want, rows: Rows) -> Amounts:
        if len(rows) < _MANY_ROWS:
            return self._costs(want, rows)
        unlike, position = self._table.unlike(rows)
        size = _BATCH // self._table.free.shape[1] + 1
        batches = (unlike[i : i + size] for i in range(0, len(unlike), size))
        return np.concatenate([self._costs(want, batch) for batch in batches])[position]

    def score(self, cost: float, best: float) -> int:
        """Return 100 for the best cost, and 50 for twice its loss plus one pod of the mix."""
        one_pod, no_loss = _WEIGHT * TIE_BREAK, min(self._most_gain * TIE_BREAK, best)
        cost, best = cost - no_loss, best - no_loss
        return 100 if cost <= best else int(100 * (best + one_pod) / (cost + one_pod))

    def _costs(self, want: Want, rows: Rows) -> Amounts:
        free = self._table.trimmed(rows)
        after = _after(want, free)
        if len(rows) >= _MANY_ROWS and free.shape[1] <= _KEPT_ZONES + 1:
            lost = self._lost_of_kept(rows, free, after)
        else:
            room, _ = self._room_in(np.concatenate((rows, rows)), np.concatenate((free, after), 2))
            lost = room[: len(rows)] - room[len(rows) :]
        if self._most_gain:  # costs are never negative
            lost = np.maximum(np.floor(lost) + self._most_gain, 0)
        lost = np.minimum(lost, COST_LIMIT / TIE_BREAK - 1)
        # Among equals take the fullest node, which leaves others whole for shapes not yet seen.
        devices = np.minimum(self._devices.dot(after[:, 0]), 31.0)
        cpus = np.minimum(after[self._table.columns[CPU], 0] // 1000.0, 511.0)
        costs: Amounts = lost * TIE_BREAK + devices * 512.0 + cpus
        return costs

    def _lost_of_kept(self, rows: Rows, free: Amounts, after: Amounts) -> Amounts:
        """Count only what the pod changes. A node's room as it is serves every kind of pod."""
        zones, digests = free.shape[1] - 1, self._table.digests[rows]
        if len(changed := np.flatnonzero(self._kept_for[rows] != digests)):
            own = rows[changed]
            self._kept_room[own], by_zone = self._room_in(own, free.take(changed, 2))
            self._kept_by_zone[:zones, own], self._kept_by_zone[zones:, own] = by_zone, 0
            self._kept_spreads[own] = False if (spreads := self._spreads(own)) is None else spreads
            self._kept_for[own] = digests[changed]
        by_zone = self._kept_by_zone[:zones].take(rows, 1)
        drawn_on = (after[:, 1:] != free[:, 1:]).any(0)
        by_zone[drawn_on] = _times(after[:, 1:][:, drawn_on], self._per_pinned).clip(0)
        by_total, spreads = _times(after[:, 0], self._per_total), self._kept_spreads.take(rows, 0)
        lost: Amounts = self._kept_room[rows] - self._room(rows, after, by_total, by_zone, spreads)
        return lost

    def _room_in(self, rows: Rows, free: Amounts) -> tuple[Amounts, Amounts]:
        """Return each node's room, and the pods that fit each zone. Axes: zone, node, demand."""
        if (slots := free.shape[1]) not in self._per_slot:
            self._per_slot[slots] = as_row(self._per_total, self._per_pinned, slots)
        pods = _times(free, self._per_slot[slots])
        by_zone = np.maximum(pods[1:], 0.0)
        return self._room(rows, free, pods[0], by_zone, self._spreads(rows)), by_zone

    def _spreads(self, rows: Rows) -> Flags | None:
        """Flag the demands that each node would give several zones, as none is large enough."""
        confinement = self._table.confinement[rows]
        if min(confinement.tolist()) >= self._any_spreads_below:
            return None
        fits = covering(self._table.zone_size.take(rows, 1)[..., None], self._pinned)
        return ~fits & (confinement[:, None] < self._spreads_below)

    def _room(
        self, rows: Rows, free: Amounts, by_total: Amounts, by_zone: Amounts, spreads: Flags | None
    ) -> Amounts:
        pods = np.minimum(by_total, np.add.reduce(by_zone))
        if spreads is not None:
            np.putmask(pods, spreads, by_total)
        if self._most_gain and np.count_nonzero(self._table.in_order[rows]):
            pods -= self._blocked(rows, free, by_total, by_zone) / 2
        room: Amounts = pods.dot(self._weights)
        return room

    def _blocked(self, rows: Rows, free: Amounts, by_total: Amounts, by_zone: Amounts) -> Amounts:
        """Return the pods that lie behind a zone with more CPUs than its devices would use."""
        cpu = self._table.columns[CPU]
        spare = (free[cpu, 1:-1, :, None] + 0.5) * self._per_pinned[cpu] >= by_zone[:-1] + 1
        behind = np.add.reduce(by_zone[1:] * np.logical_or.accumulate(spare))
        every = np.add.reduce(by_zone)
        pods = np.minimum(by_total, every) - np.minimum(by_total, every - behind)
        blocked: Amounts = pods * (self._table.in_order[rows, None] & self._unsteered)
        return blocked


def _reciprocal(amounts: Amounts) -> Amounts:
    return np.ascontiguousarray(np.where(amounts > 0, 1 / np.maximum(amounts, 1), UNLIMITED))


def _times(free: Amounts, reciprocals: Amounts) -> Amounts:
    """Return how often each demand goes into what is free, by its scarcest resource."""
    # The half keeps a product with a reciprocal clear of rounding, and of 0 times "any".
    each = np.multiply((free + 0.5)[..., None], reciprocals, order="C")
    times: Amounts = np.floor(np.minimum.reduce(each))
    return times


def _after(want: Want, free: Amounts) -> Amounts:
    """Estimate what is left. The kubelet takes the first zone that holds the whole pod."""
    slots, zones = free.shape[1], free[:, 1:]
    holds = covering(zones, want.pinned)
    drawn_on = _drawn_on(slots).take(holds.argmax(0), 1)
    after: Amounts = free - want.by_slot(slots)[1] * drawn_on
    if np.count_nonzero(whole := any_zone(holds)) < len(whole):
        split = zones[..., ~whole]
        stock = split.clip(0)
        earlier = stock.cumsum(1) - stock
        after[:, 1:, ~whole] = split - (want.pinned - earlier).clip(0, stock)
    return after


@lru_cache(maxsize=16)
def _drawn_on(slots: int) -> Amounts:
    """Return a column for each zone, with 1 for the total and for that zone."""
    return np.vstack([np.ones(slots - 1), np.eye(slots - 1)])
