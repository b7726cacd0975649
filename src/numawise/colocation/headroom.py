"""Computes headroom: each NUMA node's capacity, less all that is not for batch work."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from numawise.admission.managed.pools import owned_numa
from numawise.colocation.cores import shared_cpus, spare_cores
from numawise.colocation.needs import Charge, cpu_needs, memory_needs
from numawise.colocation.thresholds import Thresholds
from numawise.model.headroom import CAPACITY, Headroom, Term
from numawise.model.idset import EMPTY, IdSet
from numawise.model.resources import (
    NO_RESOURCES,
    RECLAIMED,
    RECLAIMED_MEMORY,
    RECLAIMED_MILLICPU,
    Resources,
)
from numawise.model.state import NodeState
from numawise.model.usage import Usage

Slot = tuple[int, str]
"""A NUMA node and a reclaimed resource."""
Sums = dict[Slot, dict[str, int]]
"""The amount of each term, by slot."""

MEMORY_STEPS = 64


def sums(
    state: NodeState,
    usage: Usage,
    thresholds: Thresholds,
    lent: IdSet = EMPTY,
    new: Collection[str] = (),
) -> Sums:
    """Return the terms. Batch work had `lent` during `usage`; `new` pods are still warming up."""
    cpu = _cpu(state, usage, thresholds, lent, new)
    memory = _memory(state, usage, thresholds, new)
    return {
        (node, resource): terms
        for resource, by_node in ((RECLAIMED_MILLICPU, cpu), (RECLAIMED_MEMORY, memory))
        for node, terms in by_node.items()
    }


def spare(terms: Mapping[str, int]) -> int:
    taken = sum(amount for name, amount in terms.items() if name != CAPACITY)
    return max(terms[CAPACITY] - taken, 0)


def headroom(state: NodeState, measured: Sums | None, offer: Mapping[Slot, int]) -> Headroom:
    """Build the report's headroom. With nothing measured it is stale, and offers nothing."""
    by_numa = tuple(
        (node.id, Resources({r: offer.get((node.id, r), 0) if measured else 0 for r in RECLAIMED}))
        for node in state.setup.machine.numa_nodes
    )
    terms = sorted(
        Term(*slot, name, amount)
        for slot, one in (measured or {}).items()
        for name, amount in {**one, "settling": spare(one) - offer.get(slot, 0)}.items()
        if amount
    )
    total = sum((amounts for _, amounts in by_numa), NO_RESOURCES)
    return Headroom(total, by_numa, measured is None, tuple(terms))


def kubelet_threshold(state: NodeState) -> int:
    """Return the available memory below which the kubelet evicts pods of any class."""
    return state.setup.config.memory_eviction.bytes_of(state.setup.machine.memory)


def _cpu(
    state: NodeState, usage: Usage, thresholds: Thresholds, lent: IdSet, new: Collection[str]
) -> dict[int, dict[str, int]]:
    machine, shared = state.setup.machine, shared_cpus(state)
    parts = {
        CAPACITY: machine.cpus,
        "reserved": state.setup.reserved_cpus,
        "exclusive": state.taken_cpus - state.setup.reserved_cpus,
        "pools": state.free_cpus - shared,
    }
    nodes = [node for node in machine.numa_nodes if node.cpus]
    terms = {n.id: {name: len(s & n.cpus) * 1000 for name, s in parts.items()} for n in nodes}
    _charge(terms, cpu_needs(state, usage, shared, lent, new, thresholds.cpu_margin / 100))
    for node in nodes:
        left = spare(terms[node.id])
        cores = spare_cores(machine, node, shared, left)
        terms[node.id]["rounding"] = left - sum(map(len, cores)) * 1000
    return terms


def _memory(
    state: NodeState, usage: Usage, thresholds: Thresholds, new: Collection[str]
) -> dict[int, dict[str, int]]:
    """Return memory terms, skipping NUMA nodes without CPUs: device memory or a slower tier."""
    machine, owned = state.setup.machine, owned_numa(state)
    nodes = {n.id: usage.numa[n.id] for n in machine.numa_nodes if n.cpus and n.id in usage.numa}
    terms = {
        node: {
            CAPACITY: memory.total,
            "reserved": memory.total * thresholds.memory_reserve // 100
            + memory.high_watermark
            + kubelet_threshold(state) // len(nodes),
        }
        for node, memory in nodes.items()
    }
    _charge(terms, memory_needs(state, usage, new), closed=owned)
    for node, one in terms.items():
        step = 1 << (one[CAPACITY] // MEMORY_STEPS // 2).bit_length()
        one |= {"exclusive": spare(one)} if node in owned else {"rounding": spare(one) % step}
    return terms


def _charge(
    terms: dict[int, dict[str, int]], needs: Iterable[Charge], closed: IdSet = EMPTY
) -> None:
    """Add needs to `terms`. One with a choice of NUMA nodes is spread by the room left on each."""
    grouped: defaultdict[IdSet, defaultdict[str, int]] = defaultdict(lambda: defaultdict(int))
    for need in needs:
        grouped[need.numa][need.term] += math.ceil(need.amount)
    for numa in sorted(grouped, key=lambda numa: (not numa, len(numa), numa.bits)):
        allowed = [node for node in terms if (node in numa if numa else node not in closed)]
        room = {node: max(spare(terms[node]), 1) for node in allowed}
        for name, amount in grouped[numa].items():
            left = sum(room.values())
            for node in allowed:
                # A margin is never zero, so that services keep a core on each NUMA node.
                share = max(amount * room[node] // left, int(name == "margin"))
                terms[node][name] = terms[node].get(name, 0) + share
                amount, left = amount - share, left - room[node]
