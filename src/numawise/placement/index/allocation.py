"""kube-scheduler's scores on requests against allocatable, which Katalyst applies to headroom.

The arithmetic is Go's: 64-bit integers that truncate, and float64 for `balanced`.
"""

from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from numawise.cluster.view import NodeView
from numawise.model.resources import (
    CPU,
    MEMORY,
    RECLAIMED,
    RECLAIMED_MEMORY,
    RECLAIMED_MILLICPU,
    Resources,
)
from numawise.model.shape import PodShape, peak
from numawise.placement.index.fragmentation import TIE_BREAK
from numawise.placement.index.free import Amounts, Rows
from numawise.placement.index.strategy import RatioShape, Scoring, Strategy

Integers = NDArray[np.int64]

_DEFAULTS = Resources({CPU: 100, MEMORY: 200 << 20})
_RECLAIMED_DEFAULTS = Resources({RECLAIMED_MILLICPU: 100, RECLAIMED_MEMORY: 200 << 20})
_LARGEST = 2**56  # times 100, it still fits 64 bits
_FINEST = 10_000


@lru_cache(maxsize=8192)
def _assumed(shape: PodShape) -> Resources:
    """Return what scoring adds for containers that state no request. A stated 0 stays."""
    defaults = _DEFAULTS | _RECLAIMED_DEFAULTS if shape.is_reclaimed else _DEFAULTS
    filled = peak((one.kind, defaults | one.requests) for one in shape.containers)
    return (filled | shape.pod_requests) + shape.overhead - shape.requests


class _Column:
    """One resource on every node. A row is read from its view only once it is asked about."""

    def __init__(self, size: int) -> None:
        self.allocatable: Integers = np.zeros(size, np.int64)
        self.requested: Integers = np.zeros(size, np.int64)
        self.written: Rows = np.zeros(size, np.intp)


class AllocationScorer:
    """A scorer on the index's own `views` by row, and on when each row last `changed`."""

    def __init__(self, scoring: Scoring, views: Mapping[int, NodeView], changed: Rows) -> None:
        self._scoring, self._views, self._changed = scoring, views, changed
        self._has_defaults = scoring.strategy is not Strategy.BALANCED
        self._columns: dict[str, _Column] = {}

    def costs(self, shape: PodShape, rows: Rows) -> Amounts:
        """Return the pod's cost on each of these rows, whether or not it fits there."""
        named = self._scoring.weights_for(shape)
        columns = [self._column(name, rows) for name in named]
        asked = shape.requests + _assumed(shape) if self._has_defaults else shape.requests
        allocatable = np.array([column.allocatable[rows] for column in columns])
        requested = np.array([column.requested[rows] for column in columns])
        requested += [[min(asked.amount(name), _LARGEST)] for name in named]
        weights = np.array([[weight] for weight in named.values()]) * (allocatable > 0)
        used, size = np.minimum(requested, allocatable), np.maximum(allocatable, 1)
        score, finer = self._scores(used, size, weights)
        costs: Amounts = (100 - score) * TIE_BREAK + np.floor(_FINEST * (1 - finer))
        return costs

    def score(self, cost: float, best: float) -> int:
        return 100 - int(cost // TIE_BREAK)

    def _scores(
        self, used: Integers, size: Integers, weights: Integers
    ) -> tuple[Integers, Amounts]:
        """Return each node's score, and a figure from 0 to 1 for ties. Axes: resource, node."""
        strategy, total = self._scoring.strategy, np.maximum(weights.sum(0), 1)
        if strategy is Strategy.BALANCED:
            return _balanced(used / size, weights > 0)
        if strategy is Strategy.RATIO:
            return _ratio(used * 100 // size, weights, self._scoring.shape)
        wanted = used if strategy is Strategy.MOST_ALLOCATED else size - used
        finer = (wanted / size * weights).sum(0) / total
        return (wanted * 100 // size * weights).sum(0) // total, finer

    def _column(self, name: str, rows: Rows) -> _Column:
        if (column := self._columns.get(name)) is None:
            column = self._columns[name] = _Column(len(self._changed))
        stale = rows[self._changed[rows] > column.written[rows]]
        for row in stale.tolist():
            if (view := self._views.get(row)) is None:
                continue  # removed, and ruled out by the index
            requested = view.requested.amount(name)
            if self._has_defaults and (name in _DEFAULTS or name in RECLAIMED):
                requested += sum(
                    _assumed(p.shape).amount(name) for p in (*view.pods, *view.reserved)
                )
            column.allocatable[row] = min(view.allocatable.amount(name), _LARGEST)
            column.requested[row] = min(requested, _LARGEST)
        column.written[stale] = self._changed[stale]
        return column


def _balanced(shares: Amounts, counted: NDArray[np.bool_]) -> tuple[Integers, Amounts]:
    """Score 1 minus the standard deviation. A node that offers nothing gets 0 (Katalyst: 100)."""
    count = counted.sum(0)
    mean = shares.sum(0) / np.maximum(count, 1)
    deviation = np.sqrt(((shares - mean) ** 2 * counted).sum(0) / np.maximum(count, 1))
    # For two this is the same in theory, but it rounds as Go's does.
    half_gap = (shares.max(0) - np.where(counted, shares, 1).min(0)) / 2
    balance = (1 - np.where(count == 2, half_gap, deviation)) * (count > 0)
    return (balance * 100).astype(np.int64), balance


def _ratio(percent: Integers, weights: Integers, shape: RatioShape) -> tuple[Integers, Amounts]:
    """Return the mean of the resources that score above 0, with halves rounded up."""
    scores = _scores_by_percent(shape)[percent]
    weights = weights * (scores > 0)
    weighted, total = (scores * weights).sum(0), np.maximum(weights.sum(0), 1)
    return (2 * weighted + total) // (2 * total), weighted / total / 100


@lru_cache(maxsize=16)
def _scores_by_percent(shape: RatioShape) -> Integers:
    scores = np.full(101, 10 * shape[0][1], np.int64)
    for (start, low), (end, high) in pairwise(shape):
        rise = 10 * (high - low) * np.arange(end - start + 1)
        scores[start : end + 1] = 10 * low + np.sign(rise) * (abs(rise) // (end - start))
    scores[shape[-1][0] :] = 10 * shape[-1][1]
    return scores
