"""How many replicas the rules on other pods leave to each node, counted without binding any."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from heapq import heapify, heappop, heapreplace
from typing import NamedTuple

from numawise.cluster.view import NodeView
from numawise.model.peers import Spread
from numawise.model.pod import Pod
from numawise.placement.conflicts import (
    conflict_on,
    domain_of,
    loosened,
    peers_of,
    repelling_keys,
    shared_keys,
)
from numawise.placement.constraints import Unmet
from numawise.placement.peers import (
    HOST_PORT,
    POD_AFFINITY,
    POD_ANTI_AFFINITY,
    TOPOLOGY_SPREAD,
    Census,
    port_in_use,
)
from numawise.placement.sharing import shared_by


class Share(NamedTuple):
    counts: tuple[int, ...]
    """A node's replicas, for each measure of its room."""
    unmet: Unmet | None
    """The rule that stops one more than the first count."""


def depends_on_order(views: Sequence[NodeView], pod: Pod) -> bool:
    """Tell whether the replicas limit each other by two labels, so that more or fewer may fit."""
    keys = {one.key for one in _own_spread(pod)}
    return len(keys.union(shared_keys(views, repelling_keys(pod, pod)))) > 1


def _own_spread(pod: Pod) -> list[Spread]:
    """Return the constraints that count the replicas. An empty selector counts no pod."""
    peers = peers_of(pod)
    return [one for one in peers.rules.spread if one.pods.labels and one.pods in peers.selected_by]


class _Skew:
    """The counts of one spread constraint, as replicas are added."""

    def __init__(self, rule: Spread, counts: dict[str, int]) -> None:
        self.rule, self.counts = rule, dict(counts)
        self._domains_at = Counter(counts.values())
        self._rises = len(counts) >= rule.min_domains
        self._least = min(counts.values()) if self._rises else 0

    def allows(self, value: str) -> bool:
        return self.counts.get(value, 0) + 1 - self._least <= self.rule.max_skew

    def add(self, value: str) -> None:
        count = self.counts[value]
        self.counts[value] += 1
        self._domains_at[count] -= 1
        self._domains_at[count + 1] += 1
        self._least += self._rises and not self._domains_at[self._least]


class _Filling:
    """Replicas on some nodes, each added where the rules let it."""

    def __init__(
        self,
        labels: Sequence[dict[str, str]],
        skews: list[_Skew],
        by_node: list[_Skew],
        apart: Sequence[str],
    ) -> None:
        self.counts: Counter[int] = Counter()
        self._labels, self._skews, self._apart = labels, skews, apart
        self._by_node = by_node
        """The skews that tell the nodes of one group apart."""
        self._used: set[tuple[str, str]] = set()

    def fill(self, groups: Iterable[Sequence[int]], room: Sequence[int]) -> None:
        """The groups take turns. Each offers its emptiest node, which is closed only if all are."""
        heaps = [[self._entry(i) for i in rows if self.counts[i] < room[i]] for rows in groups]
        for heap in heaps:
            heapify(heap)
        is_stuck = False
        while not is_stuck:
            is_stuck = True
            for heap in (heaps := sorted(filter(None, heaps), key=lambda heap: heap[0])):
                while heap and self.unmet(row := heap[0][-1]) is None:
                    is_stuck = False
                    self._add(
                        row, 1 if self._skews or self._apart else room[row] - self.counts[row]
                    )
                    if self.counts[row] < room[row]:
                        heapreplace(heap, self._entry(row))
                    else:
                        heappop(heap)
                    if self._skews:
                        break

    def unmet(self, row: int) -> tuple[str, Spread | None] | None:
        """Return the label that closes the node, with its spread constraint if it is one's."""
        labels = self._labels[row]
        for key in self._apart:
            if (key, labels.get(key)) in self._used:
                return key, None
        for skew in self._skews:
            if not skew.allows(labels[skew.rule.key]):
                return skew.rule.key, skew.rule
        return None

    def _add(self, row: int, count: int) -> None:
        labels = self._labels[row]
        self.counts[row] += count
        self._used.update((key, labels[key]) for key in self._apart if key in labels)
        for skew in self._skews:
            skew.add(labels[skew.rule.key])

    def _entry(self, row: int) -> tuple[int, int]:
        labels = self._labels[row]
        return sum(skew.counts[labels[skew.rule.key]] for skew in self._by_node), row


class Divider:
    def __init__(self, views: Sequence[NodeView], pod: Pod) -> None:
        self._views, self._pod, self._census = views, pod, Census(views)
        self._labels = [dict(view.node.labels) for view in views]
        self._spread = [(rule, self._census.counts(pod, rule)) for rule in _own_spread(pod)]
        self._apart = shared_keys(views, repelling_keys(pod, pod))
        self._wide = [*self._apart, *shared_keys(views, {rule.key for rule, _ in self._spread})]

    def shares(self, *rooms: Sequence[int]) -> list[Share]:
        """Fill each node up to its room by the first measure, and from there on by each next one.

        Replicas that must all join the first go to the domain that takes the most.
        """
        judge, ports = (
            self._census.judge(loosened(self._pod, [self._pod])),
            peers_of(self._pod).rules.ports,
        )
        closed = [judge(view.node.name) or port_in_use(view, ports) for view in self._views]
        rows = [row for row, unmet in enumerate(closed) if not unmet]
        if shared_by(self._pod):  # the caller keeps one node
            found = {row: self._filled([row], rooms)[row] for row in rows}
        else:
            areas = (self._filled(area, rooms) for area in self._grouped(rows, self._joining()))
            found = max(areas, key=_totals, default={})
        elsewhere = Unmet(POD_AFFINITY, "the replicas stay together, and as many fit elsewhere")
        none = (0,) * len(rooms)
        return [
            found.get(row) or Share(none, unmet or elsewhere) for row, unmet in enumerate(closed)
        ]

    def _joining(self) -> list[str]:
        """Return the labels by which the first replica would tie down the others."""
        peers = peers_of(self._pod)
        keys = [term.key for term in peers.rules.affinity if term.pods in peers.selected_by]
        drawing = (
            view
            for view in (self._views if keys else ())
            if any(peers.rules.affinity[0].pods in peers_of(one).selected_by for one in view.pods)
        )
        return [] if any(set(domain_of(view, keys)) != {None} for view in drawing) else keys

    def _filled(self, rows: Sequence[int], rooms: Sequence[Sequence[int]]) -> dict[int, Share]:
        skews = [_Skew(rule, counts) for rule, counts in self._spread]
        by_node = [skew for skew in skews if skew.rule.key not in self._wide]
        filling, groups = (
            _Filling(self._labels, skews, by_node, self._apart),
            self._grouped(rows, self._wide),
        )
        filling.fill(groups, rooms[0])
        stops = {row: self._stop(filling, row) for row in rows if rooms[-1][row]}
        counts = [filling.counts.copy()]
        for room in rooms[1:]:
            filling.fill(groups, room)
            counts.append(filling.counts.copy())
        return {row: Share(tuple(own[row] for own in counts), stops.get(row)) for row in rows}

    def _stop(self, filling: _Filling, row: int) -> Unmet | None:
        pod, (key, rule) = self._pod, filling.unmet(row) or ("", None)
        if rule:
            return Unmet(TOPOLOGY_SPREAD, f"one more would pass maxSkew {rule.max_skew} by {key}")
        if not key and filling.counts[row] and conflict_on(self._views[row], pod, pod):
            key = min(repelling_keys(pod, pod) & self._labels[row].keys(), default="")
            if not key:
                return Unmet(HOST_PORT, "a second replica would need the same host port")
        return (
            Unmet(POD_ANTI_AFFINITY, f"its anti-affinity allows one for each {key}")
            if key
            else None
        )

    def _grouped(self, rows: Iterable[int], keys: Sequence[str]) -> list[list[int]]:
        groups = defaultdict(list)
        for row in rows:
            groups[tuple(map(self._labels[row].get, keys))].append(row)
        return list(groups.values())


def _totals(shares: dict[int, Share]) -> list[int]:
    return [sum(column) for column in zip(*(one.counts for one in shares.values()), strict=True)]
