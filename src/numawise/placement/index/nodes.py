"""An index of many nodes that finds the best ones for a pod.

Each node has a key for each kind of pod, and the lowest key wins. NumPy gives every node the best
key that it could earn. The engine is then asked about the lowest, and corrects it if need be, until
a confirmed key is lowest. A key is valid until its node changes.
"""

from collections import Counter, OrderedDict, deque
from collections.abc import Collection, Hashable, Iterable, Iterator
from itertools import islice

import numpy as np
from msgspec import Struct

from numawise.admission.pins import Pins, pins
from numawise.cluster.view import NodeView
from numawise.model.dra import Allocation
from numawise.model.fit import Fit
from numawise.model.pod import Pod
from numawise.placement.conflicts import judged, without_peers
from numawise.placement.constraints import named_nodes
from numawise.placement.device_sets import DeviceSet
from numawise.placement.fit import fit
from numawise.placement.index.allocation import AllocationScorer
from numawise.placement.index.bounds import Want, apart, distance, possible
from numawise.placement.index.demand import Mix, asked_by, demand_of
from numawise.placement.index.fragmentation import COST_LIMIT, FragmentationScorer
from numawise.placement.index.free import Amounts, Flags, FreeTable, Rows
from numawise.placement.index.recent import recent
from numawise.placement.index.strategy import DEFAULT_STRATEGY, AnyStrategy, Scoring, Strategy
from numawise.placement.index.tiers import (
    MAX_WIDTH,
    NO_FIT,
    NOT_ALIGNED,
    best_alignment,
    is_judged_by_zone,
    node_traits,
    obstacles,
    on_one_node,
    pinned_traits,
    pod_traits,
    tier,
)
from numawise.placement.peers import Census, Judge, port_in_use
from numawise.placement.sharing import following

CACHED_KINDS = 512
"""Kinds of pod whose keys are kept, at 17 bytes a node each, or 25 once refused."""
MAX_DEVICE_SETS = 16
"""Sets of selectors that get a column. For the claims of others, the engine alone counts."""
_IDLE_NODE_KINDS = 64
_TIERS_A_NODE = 32
_BARRED = 4
"""What a rule on other pods adds to a `distance`: more than any lack of room that can pass."""


class Candidate(Struct, frozen=True):
    view: NodeView
    fit: Fit


class _Gate:
    """Each node's `best_alignment`, for the pods that share their traits."""

    def __init__(self, size: int) -> None:
        self.alignment: Amounts = np.full(size, NO_FIT)
        self.seen = 0
        self.obstacles = np.full(size, -1, np.int16)
        """Each node's `obstacles`, or -1 until a refusal needs them."""


class _Kind:
    """The cached keys and verdicts for pods of one shape and one set of constraints."""

    def __init__(self, want: Want, gate: _Gate) -> None:
        self.want, self.gate = want, gate
        self.keys: Amounts = np.full(len(gate.alignment), NO_FIT)
        self.confirmed: Flags = np.zeros(len(self.keys), bool)
        """The rows whose keys `fitting` has checked with the engine."""
        self.seen: Rows = np.zeros(len(self.keys), np.intp)
        """The time at which each row's key was worked out."""
        self.all_seen = 0
        self.idle_tiers: dict[Hashable, float] = {}
        """Verdicts for nodes without pods, of which a cluster has many alike."""
        self.traits: dict[Pins, Hashable] = {}
        self.miss: tuple[int, Candidate] | None = None
        self.distances: tuple[int, Amounts] | None = None
        """Once a pod is refused: each row's `distance`, and the time that they are from."""


def _kind_of(pod: Pod) -> Hashable:
    return pod.shape, on_one_node(pod.constraints)


class NodeIndex:
    """Nodes by name. Of equally good nodes, the one in the earliest row wins.

    Rows are given out in order, and a removed node's is used again. Not for use by several threads.
    """

    def __init__(
        self,
        views: Iterable[NodeView] = (),
        strategy: AnyStrategy = DEFAULT_STRATEGY,
        mix: Mix = (),
        *,
        first_fit: bool = False,
    ) -> None:
        """With `first_fit`, the first node that fits wins, even if another aligns better."""
        self._hasty = first_fit
        self._scoring = strategy if isinstance(strategy, Scoring) else Scoring(strategy)
        self._mix = mix
        self._table = FreeTable()
        self._views: dict[int, NodeView] = {}
        self._rows: dict[str, int] = {}
        self._vacant: list[int] = []
        self._unwritten: list[int] = []
        """The rows that have not been written since the table's columns changed."""
        self._offered: set[str] = set()
        self._shared: dict[str, Allocation] = {}
        self._census: Census | None = None
        self._domains: dict[str, Rows] = {}
        """By label key, a number for each row's value."""
        self._barred: tuple[Hashable, dict[int, str]] = None, {}
        self._clock = 0
        self._changed: Rows = np.zeros(0, np.intp)
        self._regated: Rows = np.zeros(0, np.intp)
        """The time at which each row's `node_traits` last changed."""
        self._last_regated = 0
        self._kinds: OrderedDict[Hashable, _Kind] = OrderedDict()
        self._tiers: dict[int, dict[Hashable, float]] = {}
        """By row and `pinned_traits`, the tiers found since the node last changed."""
        self._gates: OrderedDict[Hashable, _Gate] = OrderedDict()
        self._allocation: AllocationScorer | None = None
        self._fragmentation: FragmentationScorer | None = None
        views = tuple(views)
        self._grow(len(views))
        self._offer(name for view in views for name in view.allocatable)
        for view in views:
            self.put(view)

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[NodeView]:
        return (self._views[row] for row in sorted(self._views))

    @property
    def mix(self) -> Mix:
        return self._mix

    def empty_copy(self) -> "NodeIndex":
        """Return an index without nodes that ranks as this one does."""
        return NodeIndex((), self._scoring, self._mix, first_fit=self._hasty)

    def get(self, name: str) -> NodeView | None:
        return self._views[self._rows[name]] if name in self._rows else None

    def put(self, view: NodeView) -> None:
        row = self._rows.get(view.node.name)
        if row is None:
            if not self._vacant:
                self._grow(2 * len(self._changed) + 16)
            row = self._rows[view.node.name] = self._vacant.pop()
        old, self._views[row] = self._views.get(row), view
        regated = old is None or node_traits(old) != node_traits(view)
        if view.dra or self._shared:
            self._note_shared(old, view)
        if regated or view.headroom:
            self._offer(view.allocatable)
        if self._census:
            self._census.put(view.node.name, view)
        self._table.write(row, view)
        self._touch(row, regated=regated)

    def remove(self, name: str) -> None:
        if (row := self._rows.pop(name, None)) is not None:
            self._note_shared(self._views.pop(row), None)
            if self._census:
                self._census.put(name, None)
            self._vacant.append(row)
            self._touch(row, regated=True)

    def expect(self, mix: Mix) -> None:
        """Keep room for this mix from now on. A new mix drops every key, so change it seldom."""
        if mix != self._mix:
            self._mix = mix
            if len(self._table.sets) == MAX_DEVICE_SETS:  # make way for those now in use
                self._retrack((), self._table.sets)
            self._track_mix()
            self._forget()

    def following(self, pod: Pod) -> Pod:
        """Return the pod with what the pods on these nodes have allocated of its shared claims."""
        return following(pod, self._shared) if self._shared else pod

    def judge(self, pod: Pod) -> Judge:
        """Return a check of the pod's affinity and spread, and of others' anti-affinity."""
        if pod.constraints.peers is None:
            return lambda _: None
        self._census = self._census or Census(self._views.values())
        return self._census.judge(pod)

    def verdict(self, pod: Pod, name: str) -> Fit:
        """Do as `fit` does, and check also the rules that depend on other nodes' pods."""
        found = fit(self._views[self._rows[name]], self.following(pod))
        return judged(found, self.judge(pod)(name))

    def closed_by(self, pod: Pod) -> Counter[str]:
        """Count the nodes that each rule on other pods closes, of those that the pod may use."""
        return Counter(self._barred_rows(pod).values()) if pod.constraints.peers else Counter()

    def prepare(self, pod: Pod) -> Iterator[None]:
        """Fill the columns that the pod needs, a node a step, so that no query has to."""
        if pod.constraints.claims:
            self._track(demand_of(asked_by(pod)).total)
        yield from self._rewrite()

    def best(self, pod: Pod, count: int = 1, among: Iterable[str] | None = None) -> list[Candidate]:
        """Return up to `count` nodes that fit, the best first; `among` limits the choice."""
        return list(islice(filter(None, self.ranked(pod, among)), count))

    def ranked(self, pod: Pod, among: Iterable[str] | None = None) -> Iterator[Candidate | None]:
        """Yield the nodes that fit, the best first, and None after each other step.

        The index may change between two steps, which affects only the order.
        """
        pod = self.following(pod) if self._shared else pod
        if self._unwritten or (pod.constraints.claims and _kind_of(pod) not in self._kinds):
            yield from self.prepare(pod)
        kind, rows = self._kind(pod), None if among is None else self._rows_of(among)
        keys = self._refresh(kind, pod, rows)
        keys = keys.copy() if rows is None else keys[rows]
        fits: dict[int, Fit] = {}
        clock, judge = self._clock, self.judge(pod) if pod.constraints.peers else None
        while len(keys) and (key := keys.item(at := int(keys.argmin()))) < NO_FIT:
            row, keys[at] = at if rows is None else rows.item(at), NO_FIT
            if clock != self._clock:
                clock, fits, judge = self._clock, {}, judge and self.judge(pod)
            if (view := self._views.get(row)) is None:
                continue
            if judge and (unmet := judge(view.node.name)):
                domains = self._domains_by(unmet.label)
                keys[(domains[: len(keys)] if rows is None else domains[rows]) == domains[row]] = (
                    NO_FIT
                )
                continue
            confirmed = self._true_tier(kind, pod, row, fits) * COST_LIMIT + key % COST_LIMIT
            if confirmed > key and not (self._hasty and confirmed < NO_FIT):
                keys[at] = kind.keys[row] = confirmed
                yield None
            else:
                yield Candidate(view, fits.get(row) or fit(view, pod))

    def confirm(self, pod: Pod, among: Iterable[str]) -> Iterator[None]:
        """Ask the engine what `fitting` needs to know, one node for each step."""
        pod = self.following(pod) if self._shared else pod
        yield from self.prepare(pod)
        kind, rows = self._kind(pod), self._rows_of(among)
        keys = self._refresh(kind, pod, rows)
        for row in rows[(keys[rows] < NO_FIT) & ~kind.confirmed[rows]].tolist():
            if row in self._views and (key := keys.item(row)) < NO_FIT:
                keys[row] = self._shared_tier(kind, pod, row) * COST_LIMIT + key % COST_LIMIT
                kind.confirmed[row] = True
                yield

    def fitting(self, pod: Pod, among: Collection[str]) -> dict[str, float]:
        """Return those of these nodes that fit, each with its tier, the best first.

        The engine is asked only about nodes that changed since it was for a pod of this kind.
        """
        pod = self.following(pod) if self._shared else pod
        deque(self.confirm(pod, among), 0)
        keys, rows = self._kind(pod).keys, self._rows_of(among)
        rows = rows[keys[rows] < NO_FIT]
        rows = rows[keys[rows].argsort(kind="stable")]
        return dict(zip(self._names(rows), (keys[rows] // COST_LIMIT).tolist(), strict=True))

    def possible(self, pod: Pod) -> list[str]:
        """Return the nodes that are not ruled out without asking the engine."""
        pod = self.following(pod) if self._shared else pod
        want, rows = self._want(pod), np.flatnonzero(self._alignment(self._gate(pod), pod) < NO_FIT)
        return self._names(possible(want, self._table, rows)[0]) if want.offered else []

    def nearest(self, pod: Pod, count: int, among: Iterable[str] | None = None) -> list[str]:
        """Return the nodes that come closest for a pod that fits nowhere, the closest first."""
        pod = self.following(pod) if self._shared else pod
        kind, rows = self._kind(pod), self._rows_of(self._rows if among is None else among)
        order = self._distances(kind, pod)[rows].argsort(kind="stable")
        return self._names(rows[order[:count]])

    def nearest_miss(self, pod: Pod) -> Candidate | None:
        """Return the closest node for a pod that fits nowhere, or None if there are no nodes."""
        if not self._views:
            return None
        pod = self.following(pod) if self._shared else pod
        kind = self._kind(pod)
        if pod.constraints.peers:
            view = self._views[int(self._distances(kind, pod).argmin())]
            return Candidate(view, self.verdict(pod, view.node.name))
        if kind.miss is None or kind.miss[0] != self._clock:
            view = self._views[int(self._distances(kind, pod).argmin())]
            if kind.miss is None or kind.miss[1].view is not view:
                kind.miss = self._clock, Candidate(view, fit(view, pod))
            kind.miss = self._clock, kind.miss[1]
        return kind.miss[1]

    def costs(self, pod: Pod, names: Iterable[str]) -> list[float]:
        """Return the strategy's cost on each node. Only a reclaimed pod need not fit them."""
        want = self._kind(pod).want
        rows = np.array([self._rows[name] for name in names], np.intp)
        costs: list[float] = self._costs(pod, want, rows).tolist() if len(rows) else []
        return costs

    def score(self, pod: Pod, cost: float, best: float) -> int:
        """Turn one of the pod's costs into a score from 0 to 100, given the lowest cost."""
        return self._scorer(pod).score(cost, best)

    def _distances(self, kind: _Kind, pod: Pod) -> Amounts:
        closed, known = self._alignment(kind.gate, pod) == NO_FIT, kind.gate.obstacles
        for row in np.flatnonzero(closed & (known < 0)).tolist():
            known[row] = obstacles(self._views[row], pod) if row in self._views else 0
        since, plain = kind.distances or (-1, np.zeros(len(closed)))
        stale = np.flatnonzero(self._changed > since)
        plain[stale] = distance(kind.want, self._table, stale)
        kind.distances = self._clock, plain
        distances: Amounts = plain + known * closed
        distances[self._vacant] = NO_FIT
        if pod.constraints.peers and (barred := self._barred_rows(pod)):
            distances[list(barred)] += _BARRED
            # A node that only a rule closes says the most.
            for roomy in self.best(without_peers(pod), among=self._names(np.array(list(barred)))):
                distances[self._rows[roomy.view.node.name]] = -1
        return distances

    def _barred_rows(self, pod: Pod) -> dict[int, str]:
        """Return the rule on other pods that closes each node, if nothing else does for good."""
        assert pod.constraints.peers
        if self._barred[0] != (key := (self._clock, pod.shape, pod.constraints)):
            judge, ports, barred = self.judge(pod), pod.constraints.peers.rules.ports, {}
            for row in np.flatnonzero(self._alignment(self._gate(pod), pod) < NO_FIT).tolist():
                view = self._views[row]
                if unmet := judge(view.node.name) or (ports and port_in_use(view, ports)):
                    barred[row] = unmet.reason
            self._barred = key, barred
        return self._barred[1]

    def _domains_by(self, key: str) -> Rows:
        if key not in self._domains:
            numbers: dict[str | None, int] = {}
            domains = self._domains[key] = np.full(len(self._changed), -1, np.intp)
            for row, view in self._views.items():
                domains[row] = numbers.setdefault(dict(view.node.labels).get(key), len(numbers))
        return self._domains[key]

    def _rows_of(self, names: Iterable[str]) -> Rows:
        rows = set(map(self._rows.get, names)) - {None}
        return np.sort(np.fromiter(rows, np.intp, len(rows)))

    def _names(self, rows: Rows) -> list[str]:
        return [self._views[row].node.name for row in rows.tolist()]

    def _scorer(self, pod: Pod) -> AllocationScorer | FragmentationScorer:
        # Reclaimed pods take no room that others could use, so they are only spread.
        if self._scoring.strategy is Strategy.LEAST_FRAGMENTATION and not pod.shape.is_reclaimed:
            self._fragmentation = self._fragmentation or FragmentationScorer(self._table, self._mix)
            return self._fragmentation
        self._allocation = self._allocation or AllocationScorer(
            self._scoring, self._views, self._changed
        )
        return self._allocation

    def _shared_tier(self, kind: _Kind, pod: Pod, row: int) -> float:
        """Return the tier. Pods that differ only in amounts that are not pinned share it."""
        view = self._views[row]
        if not view.states or view.state.setup.managed or pod.shape.uses_headroom:
            return self._true_tier(kind, pod, row, {})
        if pod.constraints.requires_alignment:  # CPUs that are not pinned can rule it out
            return self._true_tier(kind, pod, row, {})
        # Claims may hold devices that the totals of a resource that DRA serves show as free.
        if view.dra and any(map(pod.shape.requests.amount, view.served)):
            return self._true_tier(kind, pod, row, {})
        if self._changed[row] > kind.seen[row]:  # it may no longer have room by totals
            return self._true_tier(kind, pod, row, {})
        pinned, known = pins(view.state.setup, pod.shape), self._tiers.setdefault(row, {})
        if (traits := kind.traits.get(pinned)) is None:
            traits = kind.traits[pinned] = frozenset([pinned_traits(pod, pinned)])  # hashed once
        if (found := known.get(traits)) is None:
            if len(known) == _TIERS_A_NODE:
                known.clear()
            found = known[traits] = self._true_tier(kind, pod, row, {})
        return found

    def _true_tier(self, kind: _Kind, pod: Pod, row: int, fits: dict[int, Fit]) -> float:
        view = self._views[row]
        idle = (
            None
            if view.pods or pod.shape.uses_headroom
            else (view.states, view.node.allocatable, view.requested, view.dra)
        )
        if idle in kind.idle_tiers:
            return kind.idle_tiers[idle]
        found = fits[row] = fits.get(row) or fit(view, pod)
        verdict = tier(pod, found)
        if idle and len(kind.idle_tiers) < _IDLE_NODE_KINDS:
            kind.idle_tiers[idle] = verdict
        return verdict

    def _kind(self, pod: Pod) -> _Kind:
        return recent(
            self._kinds,
            _kind_of(pod),
            lambda: _Kind(self._want(pod), self._gate(pod)),
            CACHED_KINDS,
        )

    def _want(self, pod: Pod) -> Want:
        demand = demand_of(asked_by(pod) if pod.constraints.claims else pod.shape)
        self._track(demand.total)
        deque(self._rewrite(), 0)
        if pod.constraints.claims and not self._counts_claims(pod, demand.total):
            demand = demand_of(pod.shape)
        return Want(demand, self._table)

    def _counts_claims(self, pod: Pod, resources: Iterable[str]) -> bool:
        """A request without a column may be one that keeps `fit` from counting the others."""
        tracked = all(r in self._table.sets for r in resources if isinstance(r, DeviceSet))
        return tracked and not any(need.shared for need in pod.constraints.claims)

    def _note_shared(self, old: NodeView | None, new: NodeView | None) -> None:
        for name, _ in old.dra.shared if old and old.dra else ():
            self._shared.pop(name, None)
        self._shared.update(new.dra.shared if new and new.dra else ())

    def _gate(self, pod: Pod) -> _Gate:
        return recent(self._gates, pod_traits(pod), lambda: _Gate(len(self._changed)), CACHED_KINDS)

    def _refresh(self, kind: _Kind, pod: Pod, rows: Rows | None) -> Amounts:
        """Give each of these nodes that changed the best key that it could earn."""
        if kind.all_seen == self._clock or not kind.want.offered:
            return kind.keys
        if rows is None:
            kind.all_seen, rows = self._clock, (self._changed > kind.seen).nonzero()[0]
        else:
            rows = rows[self._changed[rows] > kind.seen[rows]]
        if not len(rows):
            return kind.keys
        kind.seen[rows], kind.keys[rows], kind.confirmed[rows] = self._clock, NO_FIT, False
        rows, widths = possible(kind.want, self._table, rows)
        if len(rows):
            alignment = self._alignment(kind.gate, pod)[rows]
            foreseen = kind.want.unsteered and np.count_nonzero(self._table.foreseen[rows])
            if foreseen and is_judged_by_zone(pod):
                alignment = np.maximum(alignment, NOT_ALIGNED * apart(kind.want, self._table, rows))
            # On a managed node, a pod's class may put it in a pool and pin nothing.
            tiers = alignment + np.minimum(widths, 1 if pod.shape.qos.level else MAX_WIDTH)
            kind.keys[rows] = tiers * COST_LIMIT + self._costs(pod, kind.want, rows)
        return kind.keys

    def _costs(self, pod: Pod, want: Want, rows: Rows) -> Amounts:
        if isinstance(scorer := self._scorer(pod), AllocationScorer):
            return scorer.costs(pod.shape, rows)
        return scorer.costs(want, rows)

    def _alignment(self, gate: _Gate, pod: Pod) -> Amounts:
        if gate.seen < self._last_regated:
            stale = np.flatnonzero(self._regated > gate.seen)
            gate.alignment[stale], gate.obstacles[stale] = NO_FIT, -1
            if (named := named_nodes(pod.constraints)) is not None:  # as for a DaemonSet's pod
                stale = np.intersect1d(stale, self._rows_of(named), assume_unique=True)
            for row in stale.tolist():
                if view := self._views.get(row):
                    gate.alignment[row] = best_alignment(view, pod)
            gate.seen = self._clock
        return gate.alignment

    def _touch(self, row: int, *, regated: bool) -> None:
        self._changed[row] = self._clock = self._clock + 1
        self._tiers.pop(row, None)
        if regated:
            self._regated[row] = self._last_regated = self._clock
            self._domains.clear()

    def _grow(self, size: int) -> None:
        before = len(self._changed)
        self._vacant += range(size - 1, before - 1, -1)
        self._table.grow(size)
        self._changed = np.pad(self._changed, (0, size - before))
        self._regated = np.pad(self._regated, (0, size - before))
        self._gates.clear()
        self._forget()

    def _offer(self, resources: Iterable[str]) -> None:
        if new := set(resources) - self._offered:
            self._offered |= new
            self._track_mix()
            self._forget()

    def _track_mix(self) -> None:
        self._track(resource for demand, _ in self._mix for resource in demand.total)

    def _track(self, resources: Iterable[str]) -> None:
        """Add a column for each of these requested resources that some node offers."""
        new = [r for r in dict.fromkeys(resources) if r not in self._table.columns]
        sets = [r for r in new if isinstance(r, DeviceSet)]
        room = MAX_DEVICE_SETS - len(self._table.sets)
        if new := [*self._offered.intersection(new), *sets[:room]]:
            self._retrack(sorted(new))

    def _retrack(self, added: Iterable[str], dropped: Iterable[str] = ()) -> None:
        self._table.add_columns(added, dropped)
        self._unwritten = [*self._views]
        self._forget()

    def _rewrite(self) -> Iterator[None]:
        while self._unwritten:
            if view := self._views.get(row := self._unwritten.pop()):
                self._table.write(row, view)
            yield

    def _forget(self) -> None:
        self._kinds.clear()
        self._allocation = self._fragmentation = None
