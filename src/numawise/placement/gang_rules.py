"""What affinity and spread among a gang's members mean for the search for their seats."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product

from numawise.admission.budget import Budget, NoAnswer
from numawise.cluster.gangs import Quorum, roles_of
from numawise.model.pod import Pod
from numawise.placement.conflicts import (
    Domain,
    domain_of,
    loosened,
    peers_of,
    repelling_keys,
    shared_keys,
)
from numawise.placement.fit import bind
from numawise.placement.index.nodes import Candidate, NodeIndex
from numawise.placement.sharing import shared_by

Order = list[tuple[Pod, str]]
"""Pods with their nodes, in the order to bind them."""
_Area = Mapping[str, frozenset[str]]
_Choices = list[list[list[str]]]
"""For each kind, the groups of nodes whose best one is to be tried."""
_Taken = dict[str, tuple[int, ...]]
"""The kinds that each group has seated, under the name of its first node."""
_STEPS = 3_000
_DEEPEST = 128


def lacking_after(needed: Quorum, order: Order) -> int:
    return needed.less(roles_of(pod for pod, _ in order)).count


class Ties:
    """The nodes that each kind of member could ever have, and the labels that tie them together."""

    def __init__(self, index: NodeIndex, kinds: Sequence[Sequence[Pod]], allowed: _Area) -> None:
        self._kinds, self._views = kinds, {view.node.name: view for view in index}
        firsts = self._firsts = [kind[0] for kind in kinds]
        self.nodes: list[frozenset[str]] = []
        for pod in firsts:
            judge, only = index.judge(loosened(pod, firsts)), allowed.get(pod.key, self._views)
            self.nodes.append(
                frozenset(n for n in index.possible(pod) if n in only and not judge(n))
            )
        selected = {one for pod in firsts for one in peers_of(pod).selected_by}
        rules = [peers_of(pod).rules for pod in firsts]
        self._drawing = {term for own in rules for term in own.affinity if term.pods in selected}
        apart = {key for pair in product(firsts, firsts) for key in repelling_keys(*pair)}
        spread = {one.key for own in rules for one in own.spread if one.pods in selected}
        self._limiting = spread.union(shared_keys(self._views.values(), apart))
        self._keys = shared_keys(
            self._views.values(), apart | spread | {t.key for t in self._drawing}
        )

    def areas(self) -> Iterator[tuple[_Area, bool]]:
        """Yield limits on the pods' nodes, which together leave out no seating.

        With each comes whether seating one by one is sure to do best there.
        """
        first, *others = self._firsts
        is_exact = not (others or shared_by(first)) and len(self._limiting) <= 1
        keys = sorted({term.key for term in self._drawing})
        wanted = {term.pods for term in self._drawing}
        tied = [
            not (
                self._drawing.isdisjoint(own.rules.affinity) and wanted.isdisjoint(own.selected_by)
            )
            for own in map(peers_of, self._firsts)
        ]
        if keys and self._meet_in_one_domain(tied):
            yield from ((area, is_exact) for area in self._by_domain(keys, tied))
        elif len(keys) > 1 or others:
            yield from ((area, False) for area in self._by_domain(keys, tied) if keys)
            yield self._area(self.nodes), False
        else:
            yield self._area(self.nodes), is_exact

    def least_lacking(self, needed: Quorum) -> int:
        """Return a lower bound, from the members that take a zone or the like to themselves."""
        least = 0
        for key in self._keys:
            apart: list[int] = []
            for i, pod in enumerate(self._firsts):
                if all(key in repelling_keys(pod, self._firsts[k]) for k in (i, *apart)):
                    apart.append(i)
            domains = {domain_of(self._views[n], [key]) for i in apart for n in self.nodes[i]}
            rest = sum(len(kind) for i, kind in enumerate(self._kinds) if i not in apart)
            if (None,) not in domains:
                least = max(least, needed.count - rest - len(domains))
        return least

    def by_domain(self, kind: int) -> list[list[str]]:
        """Group a kind's nodes by the zones and the like that the members' rules tell apart."""
        return list(self._grouped(self.nodes[kind], self._keys).values())

    def _meet_in_one_domain(self, tied: list[bool]) -> bool:
        """Tell whether all the tied members must join the first of them."""
        wanted = next(iter(self._drawing)).pods
        pods = [
            pod for kind, is_tied in zip(self._kinds, tied, strict=True) if is_tied for pod in kind
        ]
        free = [pod for pod in pods if not peers_of(pod).rules.affinity]
        selected = sum(wanted in peers_of(pod).selected_by for pod in pods)
        bound = (peers_of(pod) for view in self._views.values() for pod in view.pods)
        return (
            len({peers_of(pod).rules.affinity for pod in pods} - {()}) == 1
            and (not free or selected == 1)
            and not any(wanted in peers.selected_by for peers in bound)
        )

    def _by_domain(self, keys: Sequence[str], tied: list[bool]) -> Iterator[_Area]:
        names = frozenset().union(
            *(n for n, is_tied in zip(self.nodes, tied, strict=True) if is_tied)
        )
        for inside in self._grouped(names, keys).values():
            pairs = zip(self.nodes, tied, strict=True)
            yield self._area(
                [own.intersection(inside) if is_tied else own for own, is_tied in pairs]
            )

    def _grouped(self, names: frozenset[str], keys: Sequence[str]) -> dict[Domain, list[str]]:
        groups = defaultdict(list)
        for name, view in self._views.items():
            if name in names:
                groups[domain_of(view, keys)].append(name)
        return groups

    def _area(self, nodes: Sequence[frozenset[str]]) -> _Area:
        return {pod.key: own for kind, own in zip(self._kinds, nodes, strict=True) for pod in kind}


class Backtracking:
    """Tries the members in every order: on the best node of each domain, and then on every node."""

    def __init__(
        self,
        index: NodeIndex,
        kinds: Sequence[Sequence[Pod]],
        needed: Quorum,
        ties: Ties,
        *,
        started: bool,
    ) -> None:
        self._index, self._kinds, self._needed, self._started = index, kinds, needed, started
        self._domains = [ties.by_domain(kind) for kind in range(len(kinds))]
        self._budget = Budget(_STEPS)
        self._seen: set[Hashable] = set()
        self._best: Order = []
        self._bound = 0

    def run(self, best: Order, bound: int) -> tuple[Order, bool]:
        """Beat `best`, until only `bound` pods lack. Also tell whether the search was cut short."""
        self._best, self._bound = best, bound
        if self._needed.count > _DEEPEST:
            return best, True
        each = [[[name] for names in own for name in names] for own in self._domains]
        with suppress(NoAnswer):
            for choices in (self._domains, each):
                self._seen.clear()
                if self._extend(choices, [], {}):
                    break
            return self._best, False
        return self._best, True

    def _extend(self, choices: _Choices, order: Order, taken: _Taken) -> bool:
        lacking = lacking_after(self._needed, order)
        if lacking < lacking_after(self._needed, self._best):
            self._best = order
        if lacking <= self._bound:
            return True
        counts = Counter(kind for kinds in taken.values() for kind in kinds)
        for kind, pods in enumerate(self._kinds):
            for pod in pods[counts[kind] :][:1]:
                if lacking_after(self._needed, [*order, (pod, "")]) == lacking:
                    continue
                for names in choices[kind]:
                    kinds = *taken.get(names[0], ()), kind
                    after = taken | {names[0]: kinds if len(names) == 1 else tuple(sorted(kinds))}
                    if (key := frozenset(after.items())) in self._seen:
                        continue
                    self._budget.spend()
                    for one in self._index.best(pod, among=names):
                        self._seen.add(key)
                        if self._with(one, pod, choices, order, after):
                            return True
        return False

    def _with(
        self, one: Candidate, pod: Pod, choices: _Choices, order: Order, taken: _Taken
    ) -> bool:
        self._index.put(bind(one.view, pod, one.fit, started=self._started))
        try:
            return self._extend(choices, [*order, (pod, one.view.node.name)], taken)
        finally:
            self._index.put(one.view)
