"""What it costs, on each of many nodes, to place one pod there; and `least-fragmentation`.

Costs are whole numbers below COST_LIMIT, and a node's does not depend on the nodes beside it.
"""

from functools import lru_cache, partial

import numpy as np

from numawise.model.resources import CPU, may_be_device
from numawise.placement.index.bounds import Want
from numawise.placement.index.demand import Mix
from numawise.placement.index.free import (
    UNLIMITED,
    Amounts,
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
_BATCH = 2560  # totals and zones scored at once, which bounds the scratch arrays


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
        """The digest of each row when the next two were worked out."""
        self._kept_room = np.zeros(rows)
        self._kept_in_zones = np.zeros((rows, len(mix)))

    def costs(self, want: Want, rows: Rows) -> Amounts:
        if len(rows) < _MANY_ROWS:
            return self._costs_of_few(want, rows)
        self._keep_room(rows)
        if not (want.pins or self._most_gain):
            return np.concatenate([self._costs_by_totals(want, b) for b in _batches(rows, 1)])
        unlike, position = self._table.unlike(rows)
        batches = _batches(unlike, self._table.free.shape[1])
        return np.concatenate([self._costs_of_many(want, batch) for batch in batches])[position]

    def score(self, cost: float, best: float) -> int:
        """Return 100 for the best cost, and 50 for twice its loss plus one pod of the mix."""
        one_pod, no_loss = _WEIGHT * TIE_BREAK, min(self._most_gain * TIE_BREAK, best)
        cost, best = cost - no_loss, best - no_loss
        return 100 if cost <= best else int(100 * (best + one_pod) / (cost + one_pod))

    def _costs_of_few(self, want: Want, rows: Rows) -> Amounts:
        """Count the room before and after in one go, since here the calls cost the most."""
        free = self._table.trimmed(rows)
        after = _after(want, free)
        room, _ = self._room(np.concatenate((rows, rows)), np.concatenate((free, after), 2))
        return self._cost(room[: len(rows)] - room[len(rows) :], after[:, 0])

    def _costs_of_many(self, want: Want, rows: Rows) -> Amounts:
        after = _after(want, self._table.trimmed(rows))
        return self._cost(self._kept_room[rows] - self._room(rows, after)[0], after[:, 0])

    def _costs_by_totals(self, want: Want, rows: Rows) -> Amounts:
        """A pod that pins nothing leaves the zones as they are."""
        totals = self._table.free[:, 0].take(rows, 1) - want.total
        pods = np.minimum(_times(totals, self._per_total), self._kept_in_zones.take(rows, 0))
        return self._cost(self._kept_room[rows] - pods.dot(self._weights), totals)

    def _keep_room(self, rows: Rows) -> None:
        """Count the room on these nodes as they are, which serves every kind of pod."""
        table = self._table
        changed = rows[self._kept_for[rows] != table.digests[rows]]
        for own in _batches(changed, table.free.shape[1]):
            self._kept_room[own], self._kept_in_zones[own] = self._room(own, table.trimmed(own))
            self._kept_for[own] = table.digests[own]

    def _cost(self, lost: Amounts, totals: Amounts) -> Amounts:
        if self._most_gain:  # costs are never negative
            lost = np.maximum(np.floor(lost) + self._most_gain, 0)
        lost = np.minimum(lost, COST_LIMIT / TIE_BREAK - 1)
        # Among equals take the fullest node, which leaves others whole for shapes not yet seen.
        devices = np.minimum(self._devices.dot(totals), 31.0)
        cpus = np.minimum(np.floor(totals[self._table.columns[CPU]] / 1000.0), 511.0)
        costs: Amounts = lost * TIE_BREAK + devices * 512.0 + cpus
        return costs

    def _room(self, rows: Rows, free: Amounts) -> tuple[Amounts, Amounts]:
        """Return each node's room, and how many pods of each demand its zones alone allow."""
        if (slots := free.shape[1]) not in self._per_slot:
            self._per_slot[slots] = as_row(self._per_total, self._per_pinned, slots)
        times = _times(free, self._per_slot[slots])
        by_total, by_zone = times[0], np.maximum(times[1:], 0.0)
        in_zones, confinement = np.add.reduce(by_zone), self._table.confinement[rows]
        if min(confinement.tolist()) < self._any_spreads_below:
            narrow = covering(self._table.zone_size.take(rows, 1)[..., None], self._pinned)
            np.putmask(in_zones, ~narrow & (confinement[:, None] < self._spreads_below), np.inf)
        pods = np.minimum(by_total, in_zones)
        if self._most_gain and np.count_nonzero(self._table.in_order[rows]):
            pods -= self._blocked(rows, free, by_total, by_zone) / 2
        return pods.dot(self._weights), in_zones

    def _blocked(self, rows: Rows, free: Amounts, by_total: Amounts, by_zone: Amounts) -> Amounts:
        """Return the pods that lie behind a zone with more CPUs than its devices would use."""
        cpu = self._table.columns[CPU]
        spare = (free[cpu, 1:-1, :, None] + 0.5) * self._per_pinned[cpu] >= by_zone[:-1] + 1
        behind = np.add.reduce(by_zone[1:] * np.logical_or.accumulate(spare))
        every = np.add.reduce(by_zone)
        pods = np.minimum(by_total, every) - np.minimum(by_total, every - behind)
        blocked: Amounts = pods * (self._table.in_order[rows, None] & self._unsteered)
        return blocked


def _batches(rows: Rows, slots: int) -> list[Rows]:
    size = _BATCH // slots + 1
    return [rows[i : i + size] for i in range(0, len(rows), size)]


def _reciprocal(amounts: Amounts) -> Amounts:
    return np.ascontiguousarray(np.where(amounts > 0, 1 / np.maximum(amounts, 1), UNLIMITED))


def _times(free: Amounts, reciprocals: Amounts) -> Amounts:
    """Return how often each demand goes into what is free, by its scarcest resource."""
    # The half keeps a product with a reciprocal clear of rounding, and of 0 times "any".
    free = free + 0.5
    if free.shape[-1] < _MANY_ROWS:
        times: Amounts = np.minimum.reduce(np.multiply(free[..., None], reciprocals, order="C"))
    else:  # more calls, but none has to copy its operands to broadcast them
        each = map(partial(np.einsum, "...n,...d->...nd"), free, reciprocals[..., 0, :])
        times = next(each)
        for other in each:
            np.minimum(times, other, out=times)
    return np.floor(times, out=times)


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
