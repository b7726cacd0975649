from numawise.formats.reports.node_topology_schema import StoredHeadroom, StoredOffer
from numawise.formats.reports.node_topology_setup import amount, amounts, quantities, quantity
from numawise.model.errors import InputError
from numawise.model.headroom import Headroom, Term
from numawise.model.machine import Machine
from numawise.model.resources import RECLAIMED


def stored_headroom(headroom: Headroom) -> StoredHeadroom:
    offers = {node: StoredOffer(id=node, offer=quantities(one)) for node, one in headroom.by_numa}
    for term in headroom.terms:
        terms = offers[term.numa].terms.setdefault(term.resource, {})
        terms[term.name] = quantity(term.resource, term.amount)
    return StoredHeadroom(
        offer=quantities(headroom.total), numa=list(offers.values()), stale=headroom.stale
    )


def headroom_of(stored: StoredHeadroom, machine: Machine) -> Headroom:
    for one in stored.numa:
        if one.id not in machine.numa_ids:
            raise InputError(f"the machine has no NUMA node {one.id}")
    terms = sorted(
        Term(one.id, resource, name, amount(resource, text))
        for one in stored.numa
        for resource in RECLAIMED
        for name, text in one.terms.get(resource, {}).items()
    )
    by_numa = tuple((one.id, amounts(one.offer)) for one in stored.numa)
    return Headroom(amounts(stored.offer), by_numa, stored.stale, tuple(terms))
