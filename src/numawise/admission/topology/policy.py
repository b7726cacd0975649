"""The topology policies: from every resource's hints to one affinity and a verdict."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec import Struct

from numawise.admission.budget import Budget
from numawise.admission.topology.hints import Hint, Hints, SocketRule
from numawise.admission.topology.masks import (
    Distances,
    Viable,
    best_cover,
    closest_mask,
    covering,
    lowest_mask,
    total_distance,
)
from numawise.admission.topology.overlap import best_overlap
from numawise.model.errors import InputError
from numawise.model.idset import IdSet, ids_of
from numawise.model.kubelet import TopologyPolicy
from numawise.model.machine import Machine


class Affinity(Struct, frozen=True):
    """The NUMA nodes that providers allocate from first; None for anywhere."""

    numa: IdSet | None
    preferred: bool


ANYWHERE = Affinity(None, False)


def merge_hints(
    hints: Iterable[Hints | Iterable[Hint] | None],
    policy: TopologyPolicy,
    machine: Machine,
    *,
    prefer_closest: bool = False,
    budget: Budget | None = None,
) -> Affinity | None:
    """Return the affinity that the kubelet would choose, or None if the policy refuses.

    Each entry is one resource's hints. None means no preference, and an empty one that the
    resource cannot be placed. Raises NoAnswer past the work budget.
    """
    resources = [
        entry if isinstance(entry, Hints) else Hints(listed=tuple(entry))
        for entry in hints
        if entry is not None
    ]
    everywhere, policy = machine.numa_ids, TopologyPolicy(policy)
    if policy is TopologyPolicy.NONE:
        return ANYWHERE
    if policy is TopologyPolicy.SINGLE_NUMA_NODE:
        return _single_node(resources, everywhere)
    if not resources:
        return Affinity(everywhere, True)
    distances = distances_of(machine) if prefer_closest else None
    budget = budget or Budget()
    if mask := best_preferred(resources, distances, budget):
        return Affinity(IdSet(mask), True)
    if policy is TopologyPolicy.RESTRICTED:
        return None
    possible = [resource for resource in resources if resource]
    mask = best_overlap(possible, everywhere.bits, distances, budget)
    return Affinity(IdSet(mask) if mask else everywhere, False)


def _single_node(resources: Sequence[Hints], everywhere: IdSet) -> Affinity | None:
    if not resources:
        return Affinity(None, True)
    for node in ids_of(everywhere.bits):
        if all(hints.preference(1 << node) for hints in resources):
            return Affinity(None if everywhere.bits == 1 << node else IdSet(1 << node), True)
    return None


@lru_cache(maxsize=256)
def distances_of(machine: Machine) -> Distances:
    ids = [node.id for node in machine.numa_nodes]
    if any(len(node.distances) != len(ids) for node in machine.numa_nodes):
        raise InputError("prefer-closest-numa-nodes needs NUMA distances, which the machine lacks")
    return {node.id: dict(zip(ids, node.distances, strict=True)) for node in machine.numa_nodes}


def best_preferred(
    resources: Sequence[Hints], distances: Distances | None, budget: Budget
) -> int | None:
    """Return the best mask that is a preferred hint of every resource."""
    listed = {hint.numa.bits for hints in resources for hint in hints.listed if hint.preferred}
    found = [mask for mask in listed if all(hints.preference(mask) for hints in resources)]
    if mask := _best_preferred_subset(resources, distances, budget):
        found.append(mask)
    return min(
        found,
        key=lambda m: (m.bit_count(), total_distance(m, distances) if distances else 0, m),
        default=None,
    )


def _best_preferred_subset(
    resources: Sequence[Hints], distances: Distances | None, budget: Budget
) -> int | None:
    within = -1
    for hints in resources:
        within &= hints.within.bits
    needs = tuple(need for hints in resources for need in hints.needs)
    fixed = {hints.preferred_width for hints in resources if hints.socket_rule is None}
    if len(fixed) > 1:
        return None
    for width in fixed or range(1, within.bit_count() + 1):
        if not 0 < width <= within.bit_count():
            continue
        rules = [h.socket_rule for h in resources if h.socket_rule and h.preferred_width != width]
        if rules:
            ids = ids_of(within)
            viable = _on_few_sockets(covering(ids, needs), rules)
            mask = (
                closest_mask(ids, width, viable, distances, budget)
                if distances
                else lowest_mask(ids, width, viable, None, budget)
            )
        else:
            mask = best_cover(within, width, needs, distances, budget)
        if mask:
            return mask
    return None


def _on_few_sockets(covers: Viable, rules: list[SocketRule]) -> Viable:
    def viable(chosen: int, below: int, left: int) -> bool:
        for rule in rules:
            spanned = rule.spanned(chosen)
            if spanned > rule.count or (not left and spanned < rule.count):
                return False
        return covers(chosen, below, left)

    return viable
