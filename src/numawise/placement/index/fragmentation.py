"""What it costs, on each of many nodes, to place one pod there; and `least-fragmentation`.

Costs are whole numbers below COST_LIMIT, and a node's does not depend on the nodes beside it.
"""

import numpy as np

from numawise.model.resources import CPU, may_be_device
from numawise.placement.index.bounds import Want
from numawise.placement.index.demand import Mix
from numawise.placement.index.free import UNLIMITED, Amounts, FreeTable, Rows, covering

TIE_BREAK = 2.0**14
"""A cost is the strategy's own figure times this, plus a finer one."""
COST_LIMIT = 2.0**44
_WEIGHT = 2.0**18  # whole weights keep sums exact, whatever order NumPy adds them in
_MOST_GAIN = 8 * _WEIGHT
"""The most room that a placement is credited with, for opening a zone."""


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
        self._pinned = np.array([want.pinned for want in wants]).reshape(shape).T
        total = np.array([want.total for want in wants]).reshape(shape).T
        # Axes as in `_room`: resource, zone, node, demand.
        self._per_total = _reciprocal(total)[:, None, :]
        self._per_pinned = _reciprocal(self._pinned)[:, None, None, :]
        weights = np.ceil([share * _WEIGHT for _, share in mix])
        self._weights = weights * [want.offered for want in wants]
        self._spreads_below = np.array([want.spreads_below for want in wants], int)
        self._any_spreads_below = int(self._spreads_below.max(initial=0))
        self._unsteered = np.array([want.unsteered for want in wants], bool)
        self._most_gain = _MOST_GAIN if self._unsteered.any() else 0
        self._devices = np.array([may_be_device(r) for r in table.columns])

    def costs(self, want: Want, rows: Rows) -> Amounts:
        free = self._table.trimmed(rows)
        after = _after(want, free)
        before, left = self._room(rows, np.concatenate((free, after)))
        lost = before - left
        if self._most_gain:  # costs are never negative
            lost = np.maximum(np.floor(lost) + self._most_gain, 0)
        lost = np.minimum(lost, COST_LIMIT / TIE_BREAK - 1)
        # Among equals take the fullest node, which leaves others whole for shapes not yet seen.
        devices = np.minimum(after[:, 0] @ self._devices, 31)
        cpus = np.minimum(after[:, 0, self._table.columns[CPU]] // 1000, 511)
        costs: Amounts = lost * TIE_BREAK + devices * 512 + cpus
        return costs

    def score(self, cost: float, best: float) -> int:
        """Return 100 for the best cost, and 50 for twice its loss plus one pod of the mix."""
        one_pod, no_loss = _WEIGHT * TIE_BREAK, min(self._most_gain * TIE_BREAK, best)
        cost, best = cost - no_loss, best - no_loss
        return 100 if cost <= best else int(100 * (best + one_pod) / (cost + one_pod))

    def _room(self, rows: Rows, free: Amounts) -> Amounts:
        """Return each node's room before and after; `free` has all rows before, then all after."""
        # The half keeps a product with a reciprocal clear of rounding, and of 0 times "any".
        have = (free.T + 0.5)[..., None]
        by_total = np.minimum.reduce(np.multiply(have[:, 0], self._per_total, order="C"))
        by_zone = np.minimum.reduce(np.multiply(have[:, 1:], self._per_pinned, order="C"))
        by_zone = np.floor(np.maximum(by_zone, 0))
        pods = np.minimum(by_total, np.add.reduce(by_zone))
        pods = pods.reshape(2, len(rows), len(self._weights))
        confinement = self._table.confinement[rows]
        if min(confinement.tolist()) < self._any_spreads_below:
            too_wide = (self._table.zone_size[rows, :, None] < self._pinned).any(1)
            spreads = too_wide & (confinement[:, None] < self._spreads_below)
            pods = np.where(spreads, by_total.reshape(pods.shape), pods)
        pods = np.floor(pods)
        if self._most_gain and np.count_nonzero(self._table.in_order[rows]):
            pods -= self._blocked(rows, have, by_total, by_zone) / 2
        room: Amounts = pods @ self._weights
        return room

    def _blocked(self, rows: Rows, have: Amounts, by_total: Amounts, by_zone: Amounts) -> Amounts:
        """Return the pods that lie behind a zone with more CPUs than its devices would use."""
        cpu = self._table.columns[CPU]
        spare = have[cpu, 1:-1] * self._per_pinned[cpu] >= by_zone[:-1] + 1
        behind = np.add.reduce(by_zone[1:] * np.logical_or.accumulate(spare))
        most, every = np.floor(by_total), np.add.reduce(by_zone)
        pods = np.minimum(most, every) - np.minimum(most, every - behind)
        applies = self._table.in_order[rows, None] & self._unsteered
        blocked: Amounts = pods.reshape(2, *applies.shape) * applies
        return blocked


def _reciprocal(amounts: Amounts) -> Amounts:
    return np.ascontiguousarray(np.where(amounts > 0, 1 / np.maximum(amounts, 1), UNLIMITED))


def _after(want: Want, free: Amounts) -> Amounts:
    """Estimate what is left. The kubelet takes the first zone that holds the whole pod."""
    after = free.copy()
    after[:, 0] -= want.total
    zones = after[:, 1:]
    holds = covering(zones, want.pinned)
    nodes, first = np.arange(len(zones)), holds.argmax(1)
    whole = holds[nodes, first]
    if np.count_nonzero(whole) < len(whole):
        stock = zones[~whole].clip(0)
        earlier = stock.cumsum(1) - stock
        zones[~whole] -= (want.pinned - earlier).clip(0, stock)
        nodes, first = nodes[whole], first[whole]
    zones[nodes, first] -= want.pinned
    return after
