"""The engine's answers as messages."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, TypeVar, cast

from msgspec.structs import asdict

from numawise.admission.managed.per_container import held_hint
from numawise.admission.topology.hints import Hint, Hints
from numawise.formats.rpc import qrm as wire
from numawise.formats.rpc.protobuf import Unsigned
from numawise.model.idset import IdSet
from numawise.model.machine import Machine
from numawise.model.resources import CPU
from numawise.model.state import NodeSetup, NodeState

M = TypeVar("M", bound=wire.Message)

MAX_HINTS = 4096
"""Every subset of 12 NUMA nodes."""


def echo(request: wire.Message, reply: type[M], **answer: Any) -> M:
    """A reply repeats the fields that it shares with its request."""
    shared = {k: v for k, v in asdict(request).items() if k in reply.__struct_fields__}
    return reply(**shared | {"resource_name": CPU}, **answer)


def hint_entries(hints: Hints | None) -> tuple[wire.HintsEntry, ...]:
    """No entry means no preference. An entry with no hints means that there is no room."""
    return () if hints is None else (wire.HintsEntry(CPU, _hint_list(islice(hints, MAX_HINTS))),)


def allocation(state: NodeState, exclusive: IdSet) -> wire.Allocation:
    """Those CPUs, or with none the shared pool as it is now."""
    machine = state.setup.machine
    cpus = exclusive or machine.cpus - state.taken_cpus
    info = wire.AllocationInfo(
        oci_property_name="CpusetCpus",
        is_scalar_resource=True,
        allocated_quantity=len(cpus),
        allocation_result=str(cpus),
        # The caller admits the container with these after it restarts.
        resource_hints=_hint_list([held_hint(state, cpus)]) if exclusive else None,
        topology_assignments=tuple(
            wire.AssignmentEntry(one.node, int(one.value)) for one in _by_numa(machine, exclusive)
        ),
    )
    return wire.Allocation((wire.AllocationEntry(CPU, info),))


def usage(machine: Machine, exclusive: IdSet) -> tuple[wire.UsageEntry, ...]:
    count, by_numa = len(exclusive), _by_numa(machine, exclusive)
    used = wire.Usage(True, count, count, by_numa, by_numa)
    return (wire.UsageEntry(CPU, used),) if exclusive else ()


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
    return wire.AllocatableReply((wire.AllocatableEntry(CPU, totals),))


def _hint_list(hints: Iterable[Hint]) -> wire.HintList:
    return wire.HintList(
        tuple(
            wire.TopologyHint(cast(tuple[Unsigned, ...], tuple(hint.numa)), hint.preferred)
            for hint in hints
        )
    )


def _by_numa(
    machine: Machine, cpus: IdSet, among: IdSet | None = None
) -> tuple[wire.NumaQuantity, ...]:
    """A count for each NUMA node that has any of `among`, by default of `cpus`."""
    nodes = (node for node in machine.numa_nodes if node.cpus & (among or cpus))
    return tuple(wire.NumaQuantity(len(node.cpus & cpus), node.id) for node in nodes)
