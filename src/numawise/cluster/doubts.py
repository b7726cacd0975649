"""CPUs and devices that may be taken, although the report shows them as free.

Each doubt is held as by a terminating pod, so a pod fits only if it does with and without it.
"""

from collections.abc import Collection, Iterable
from itertools import islice

from msgspec.structs import replace

from numawise.admission.uncertain.states import Release, States
from numawise.model.cluster import Doubt
from numawise.model.idset import IdSet
from numawise.model.kubelet import STRICT_POLICIES
from numawise.model.resources import CPU
from numawise.model.state import ContainerAllocation, NodeSetup, NodeState, PodAllocation

_PREFIX = "in doubt "


def place_matters(setup: NodeSetup) -> bool:
    """Tell whether a verdict can depend on which NUMA nodes the free CPUs and devices are on."""
    return setup.config.topology_policy in STRICT_POLICIES and len(setup.machine.numa_nodes) > 1


def among(setup: NodeSetup, zones: IdSet, doubt: Doubt) -> list[Doubt]:
    """Return the doubts for units that may be on any of these NUMA nodes."""
    if not place_matters(setup):
        return [doubt]
    return [replace(doubt, numa=IdSet.of([zone])) for zone in zones]


def with_doubts(states: States, doubts: Iterable[Doubt]) -> States:
    for doubt in doubts:
        left, size = doubt.count, 1
        # Parts of 1, 2, 4... can be released in any total, with few combinations.
        while left > 0 and (part := _part(states.first, doubt, min(size, left))):
            key = f"{_PREFIX}{len(states.leaving)} {doubt.owner}".strip()
            states = states.holding(PodAllocation(key, containers=(part,)))
            states = replace(states, leaving=states.leaving | {key})
            left, size = left - size, size * 2
    return states


def _part(state: NodeState, doubt: Doubt, count: int) -> ContainerAllocation | None:
    machine = state.setup.machine
    numa = doubt.numa or machine.numa_ids
    if doubt.resource == CPU:
        cpus = IdSet.of(islice((doubt.cpus or machine.cpus_of(numa)) & state.free_cpus, count))
        return ContainerAllocation("", cpus=cpus) if cpus else None
    devices = [one for one in state.free_devices(doubt.resource) if one.numa & numa]
    return ContainerAllocation("", devices=tuple(devices[:count])) if devices else None


def doubts_in(states: States, owners: Collection[str] | None = None) -> list[Release]:
    """Return the releases that end all doubts, or those about the pods with these keys."""
    keys = sorted(key for key in states.leaving if key.startswith(_PREFIX))
    return [
        Release(key)
        for key in keys
        if owners is None or key.removeprefix(_PREFIX).partition(" ")[2] in owners
    ]
