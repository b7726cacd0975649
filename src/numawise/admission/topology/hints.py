"""Topology hints, described by a rule instead of listed: 34 NUMA nodes have 17 billion subsets."""

from collections.abc import Iterator
from heapq import merge
from itertools import accumulate, groupby
from operator import le, sub

from msgspec import Struct

from numawise.model.decision import Shortfall
from numawise.model.idset import EMPTY, IdSet, ids_of


class Hint(Struct, frozen=True):
    """NUMA nodes that could serve a request."""

    numa: IdSet
    preferred: bool


class Need(Struct, frozen=True):
    """An amount, and where it can be had.

    Each entry of `supply` is a bit mask of NUMA nodes and a quantity. A set of nodes gets the
    quantity if it has any node of the mask: that is how a device on several nodes counts.
    """

    amount: int
    supply: tuple[tuple[int, int], ...]

    @classmethod
    def touching(cls, masks: set[int]) -> "Need":
        """Return a need that is met only by sets that have a node of each mask."""
        return cls(len(masks), tuple((mask, 1) for mask in sorted(masks)))

    def supplied(self, nodes: int) -> int:
        total = 0
        for mask, quantity in self.supply:
            if mask & nodes:
                total += quantity
        return total

    @property
    def additive(self) -> bool:
        """Whether what nodes supply together is the sum of what each does."""
        return not any(mask & (mask - 1) for mask, _ in self.supply)

    def by_node(self) -> dict[int, int]:
        """Return what each node supplies when it is alone."""
        amounts: dict[int, int] = {}
        for mask, quantity in self.supply:
            while mask:
                node = mask.bit_length() - 1
                amounts[node] = amounts.get(node, 0) + quantity
                mask ^= 1 << node
        return amounts


def meets(needs: tuple[Need, ...], nodes: int) -> bool:
    return all(need.supplied(nodes) >= need.amount for need in needs)


class SocketRule(Struct, frozen=True):
    """A preference for any hint that spans exactly `count` of these sockets (NUMA masks)."""

    sockets: tuple[int, ...]
    count: int

    def spanned(self, nodes: int) -> int:
        return sum(1 for socket in self.sockets if socket & nodes)


class Hints(Struct, frozen=True, kw_only=True):
    """One resource's hints: the `listed` ones, and each subset of `within` that meets `needs`.

    Having none means that the request cannot be placed. A provider with no preference
    gives no Hints for the resource instead.
    """

    listed: tuple[Hint, ...] = ()
    within: IdSet = EMPTY
    needs: tuple[Need, ...] = ()
    preferred_width: int = 0
    """The number of NUMA nodes that makes a subset preferred."""
    socket_rule: SocketRule | None = None
    shortfall: Shortfall | None = None
    """The numbers to show if this resource has a part in a refusal."""
    remark: str = ""
    """A note on what rules out NUMA nodes that the numbers alone would allow."""

    @property
    def has_subsets(self) -> bool:
        return bool(self.within) and meets(self.needs, self.within.bits)

    def __bool__(self) -> bool:
        return bool(self.listed) or self.has_subsets

    def __iter__(self) -> Iterator[Hint]:
        """Yield every hint lazily, in the kubelet's order: by width, then by ids."""
        listed = sorted((hint.numa.bits for hint in self.listed if hint.numa), key=_order)
        subsets = _promising(self.within.bits, self.needs) if self.has_subsets else ()
        for nodes, _ in groupby(merge(listed, subsets, key=_order)):
            if (preferred := self.preference(nodes)) is not None:
                yield Hint(IdSet(nodes), preferred)

    def preference(self, nodes: int) -> bool | None:
        """Tell whether this mask is a preferred hint, or return None if it is no hint."""
        found = None
        for hint in self.listed:
            if hint.numa.bits == nodes:
                found = found or hint.preferred
        if found or nodes & ~self.within.bits or not meets(self.needs, nodes):
            return found
        rule = self.socket_rule
        return nodes.bit_count() == self.preferred_width or (
            rule is not None and rule.spanned(nodes) == rule.count
        )


def _order(nodes: int) -> tuple[int, list[int]]:
    return nodes.bit_count(), ids_of(nodes)


def _promising(within: int, needs: tuple[Need, ...]) -> Iterator[int]:
    """Yield, in order, the subsets that would meet the needs if their nodes' supplies added up.

    A branch is cut once the best of the nodes left cannot complete it. For one count and some
    nodes that must be there, as with CPUs, every other branch ends in a hint.
    """
    vital = sum(1 << node for node in ids_of(within) if not meets(needs, within ^ 1 << node))
    ids = ids_of(within ^ vital)
    unmet = [need for need in needs if need.supplied(vital) < need.amount]
    missing = [need.amount - need.supplied(vital) for need in unmet]
    rows = [[amounts.get(node, 0) for node in ids] for amounts in map(Need.by_node, unmet)]
    best = [
        [[0, *accumulate(sorted(row[at:], reverse=True))] for row in rows]
        for at in range(len(ids) + 1)
    ]
    for extra in range(0 if vital else 1, len(ids) + 1):
        stack = [(vital, 0, extra, missing)]
        while stack:
            chosen, at, left, gaps = stack.pop()
            if left > len(ids) - at or not all(map(le, gaps, [top[left] for top in best[at]])):
                continue
            if left:
                closer = list(map(sub, gaps, [row[at] for row in rows]))
                stack.append((chosen, at + 1, left, gaps))
                stack.append((chosen | 1 << ids[at], at + 1, left - 1, closer))
            else:
                yield chosen
