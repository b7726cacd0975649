"""QRM replies, built from the engine's answers."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from google.protobuf.message import Message

from numawise.admission.managed.per_container import held_hint
from numawise.admission.topology.hints import Hint, Hints
from numawise.formats.rpc import qrm as wire
from numawise.formats.rpc.protobuf import M
from numawise.model.idset import IdSet
from numawise.model.machine import Machine
from numawise.model.resources import CPU
from numawise.model.state import NodeSetup, NodeState

MAX_HINTS = 4096
"""Enough hints for every subset of 12 NUMA nodes."""


def echo(request: Message, reply: type[M], **answer: Any) -> M:
    """Build a reply that repeats the fields that it shares with its request."""
    names = reply.DESCRIPTOR.fields_by_name
    shared = {field.name: value for field, value in request.ListFields() if field.name in names}
    return reply(**shared | {"resource_name": CPU}, **answer)


def hint_entries(hints: Hints | None) -> dict[str, wire.HintList]:
    """No entry means no preference. An entry with no hints means that there is no room."""
    return {} if hints is None else {CPU: _hint_list(islice(hints, MAX_HINTS))}


def allocation(state: NodeState, exclusive: IdSet) -> wire.Allocation:
    """Return an allocation of the exclusive CPUs, or of the shared pool if there are none."""
    machine = state.setup.machine
    cpus = exclusive or machine.cpus - state.taken_cpus
    info = wire.AllocationInfo(
        oci_property_name="CpusetCpus",
        is_scalar_resource=True,
        allocated_quantity=len(cpus),
        allocation_result=str(cpus),
        topology_assignments={one.node: int(one.value) for one in _by_numa(machine, exclusive)},
    )
    if exclusive:  # the caller admits the container with these hints after it restarts
        info.resource_hints.CopyFrom(_hint_list([held_hint(state, cpus)]))
    return wire.Allocation(resources={CPU: info})


def usage(machine: Machine, container: str, exclusive: IdSet) -> wire.ContainerUsage:
    count, by_numa = len(exclusive), _by_numa(machine, exclusive)
    used = wire.Usage(
        is_scalar_resource=True,
        quantity=count,
        original_quantity=count,
        by_numa=by_numa,
        original_by_numa=by_numa,
    )
    return wire.ContainerUsage(name=container, resources={CPU: used} if exclusive else {})


def allocatable(setup: NodeSetup) -> wire.AllocatableReply:
    machine = setup.machine
    usable = machine.cpus - setup.reserved_cpus
    totals = wire.Allocatable(
        is_scalar_resource=True,
        allocatable=len(usable),
        allocatable_by_numa=_by_numa(machine, usable, among=machine.cpus),
        capacity=len(machine.cpus),
        capacity_by_numa=_by_numa(machine, machine.cpus),
    )
    return wire.AllocatableReply(resources={CPU: totals})


def _hint_list(hints: Iterable[Hint]) -> wire.HintList:
    listed = [wire.TopologyHint(nodes=list(one.numa), preferred=one.preferred) for one in hints]
    return wire.HintList(hints=listed)


def _by_numa(machine: Machine, cpus: IdSet, among: IdSet | None = None) -> list[wire.NumaQuantity]:
    """Count `cpus` on each NUMA node that has any of `among`, which defaults to `cpus`."""
    nodes = (node for node in machine.numa_nodes if node.cpus & (among or cpus))
    return [wire.NumaQuantity(value=len(node.cpus & cpus), node=node.id) for node in nodes]
