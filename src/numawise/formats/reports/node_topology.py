"""Our own NodeTopology: all that `admit` needs, with holders by pod UID."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw, Struct

from numawise.formats.crd import GROUP
from numawise.formats.files.wire import decode_json
from numawise.formats.reports.fields import Named
from numawise.formats.reports.node_topology_headroom import headroom_of, stored_headroom
from numawise.formats.reports.node_topology_schema import (
    KIND,
    VERSION,
    StoredBlock,
    StoredContainer,
    StoredMembership,
    StoredNumaMemory,
    StoredPod,
    StoredPodLevel,
    StoredStatus,
)
from numawise.formats.reports.node_topology_setup import (
    amount,
    amounts,
    decode_setup,
    devices,
    ids,
    quantities,
    quantity,
    stored_devices,
    stored_spec,
)
from numawise.model.cluster import Report, ReportKind
from numawise.model.errors import InputError, located
from numawise.model.idset import IdSet
from numawise.model.kubelet import CpuPolicy, MemoryPolicy
from numawise.model.qos import Membership
from numawise.model.state import (
    POD_LEVEL,
    ContainerAllocation,
    MemoryBlock,
    NodeSetup,
    NodeState,
    NumaMemory,
    PodAllocation,
)

SLOTS_CHANGING = "numawise.io/slots-changing"


class _Metadata(Named):
    annotations: dict[str, object] | None = None


class _Topology(Struct, gc=False):
    metadata: _Metadata
    spec: Raw
    status: StoredStatus


def node_topology(report: Report) -> dict[str, Any]:
    """Build the NodeTopology object. The report's `holders` must name every allocation."""
    state, names = report.state, dict(report.holders)
    pods = [_stored_pod(pod, names[pod.key]) for pod in state.pods]
    status = StoredStatus(
        taken_cpus=str(state.taken_cpus),
        memory=list(map(_stored_numa_memory, state.memory)),
        pods=pods,
        free_by_numa=_free_by_numa(state),
        holders=len(pods),
        headroom=stored_headroom(report.headroom) if report.headroom else None,
    )
    marked = {"annotations": {SLOTS_CHANGING: "true"}}
    document = {
        "apiVersion": f"{GROUP}/{VERSION}",
        "kind": KIND,
        "metadata": {"name": report.node_name, **(marked if report.slots_changing else {})},
        "spec": stored_spec(state.setup),
        "status": status,
    }
    return decode_json(msgspec.json.encode(document), dict[str, Any])


def decode_node_topology(content: Mapping[str, Any] | bytes) -> Report:
    try:
        raw = content if isinstance(content, bytes) else msgspec.json.encode(content)
    except (TypeError, UnicodeEncodeError) as error:
        raise InputError(f"it cannot be JSON: {error}") from None
    stored = decode_json(raw, _Topology)
    with located("spec"):
        setup = decode_setup(bytes(stored.spec))
    with located("status"):
        state = stored_state(setup, stored.status)
    holders = tuple((pod.uid, f"{pod.namespace}/{pod.name}") for pod in stored.status.pods)
    with located("status.headroom"):
        offered = stored.status.headroom
        headroom = headroom_of(offered, setup.machine) if offered else None
    return Report(
        ReportKind.NODE_TOPOLOGY,
        stored.metadata.name,
        state,
        holders=holders,
        headroom=headroom,
        slots_changing=SLOTS_CHANGING in (stored.metadata.annotations or ()),
    )


def _free_by_numa(state: NodeState) -> str:
    if state.setup.config.cpu_policy is CpuPolicy.NONE and not state.setup.managed:
        return "unpinned"
    free = state.free_cpus
    return "+".join(str(len(node.cpus & free)) for node in state.setup.machine.numa_nodes)


def _stored_numa_memory(numa_memory: NumaMemory) -> StoredNumaMemory:
    return StoredNumaMemory(
        numa=numa_memory.id,
        group=str(numa_memory.group),
        allocatable=quantities(numa_memory.allocatable),
        free=quantities(numa_memory.free),
        blocks=numa_memory.blocks,
    )


def _stored_pod(pod: PodAllocation, full_name: str) -> StoredPod:
    namespace, _, name = full_name.rpartition("/")
    containers = [
        StoredContainer(
            name=container.name,
            kind=container.kind,
            cpus=str(container.cpus),
            memory=_stored_blocks(container.memory),
            devices=stored_devices(container.devices),
            membership=_stored_membership(container.membership) if container.membership else None,
        )
        for container in pod.containers
    ]
    whole = None
    if piece := pod.pod_level:
        whole = StoredPodLevel(cpus=str(piece.cpus), memory=_stored_blocks(piece.memory))
    return StoredPod(
        uid=pod.key, namespace=namespace, name=name, containers=containers, pod_level=whole
    )


def _stored_blocks(blocks: tuple[MemoryBlock, ...]) -> tuple[StoredBlock, ...]:
    return tuple(StoredBlock(b.resource, str(b.numa), quantity(b.resource, b.size)) for b in blocks)


def _stored_membership(member: Membership) -> StoredMembership:
    return StoredMembership(
        pool=member.pool,
        millicpu=member.millicpu,
        numa=str(member.numa),
        owns_numa=member.owns_numa,
        quota=member.quota,
        memory_limit=member.memory_limit,
    )


def stored_state(setup: NodeSetup, status: StoredStatus) -> NodeState:
    machine = setup.machine
    memory_state = tuple(
        NumaMemory(
            one.numa, amounts(one.allocatable), amounts(one.free), ids(one.group), one.blocks
        )
        for one in status.memory
    )
    pins_memory = setup.managed or setup.config.memory_policy is MemoryPolicy.STATIC
    pinned = machine.numa_nodes if pins_memory else ()
    if [one.id for one in memory_state] != [node.id for node in pinned]:
        raise InputError("memory: it does not match the NUMA nodes and the memory policy")
    pods = tuple(map(_pod, status.pods))
    if len({pod.key for pod in pods if pod.key}) < len(pods):
        raise InputError("pods: a uid is empty or listed twice")
    containers = [container for pod in pods for container in pod.containers]
    containers += [pod.pod_level for pod in pods if pod.pod_level]
    taken_cpus = ids(status.taken_cpus)
    taken_devices = frozenset([device for one in containers for device in one.devices])
    if stray := IdSet.union([taken_cpus, *[one.cpus for one in containers]]) - machine.cpus:
        raise InputError(f"the machine has no CPU {stray}")
    numa = [block.numa for one in containers for block in one.memory]
    numa += [one.membership.numa for one in containers if one.membership]
    numa += [one.group for one in memory_state] + [device.numa for device in taken_devices]
    if stray := IdSet.union(numa) - machine.numa_ids:
        raise InputError(f"the machine has no NUMA node {stray}")
    return NodeState(setup, memory_state, pods, taken_cpus=taken_cpus, taken_devices=taken_devices)


def _pod(stored: StoredPod) -> PodAllocation:
    whole, containers = None, tuple(map(_container, stored.containers))
    if piece := stored.pod_level:
        whole = ContainerAllocation(POD_LEVEL, cpus=ids(piece.cpus), memory=_blocks(piece.memory))
    return PodAllocation(stored.uid, containers=containers, pod_level=whole)


def _container(stored: StoredContainer) -> ContainerAllocation:
    held = devices(stored.devices) if stored.devices else ()
    member = _membership(stored.membership) if stored.membership else None
    return ContainerAllocation(
        stored.name, stored.kind, ids(stored.cpus), _blocks(stored.memory), held, member
    )


def _membership(stored: StoredMembership) -> Membership:
    return Membership(
        stored.pool,
        stored.millicpu,
        ids(stored.numa),
        stored.owns_numa,
        stored.quota,
        stored.memory_limit,
    )


@lru_cache(maxsize=4096)
def _blocks(stored: tuple[StoredBlock, ...]) -> tuple[MemoryBlock, ...]:
    return tuple(MemoryBlock(b.resource, ids(b.numa), amount(b.resource, b.size)) for b in stored)
