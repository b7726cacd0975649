"""Volcano's Numatopology: real CPU ids, and nothing about memory or devices."""

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.accounting import assign
from numawise.admission.kubelet.setup import empty_node, node_setup
from numawise.formats.files.wire import (
    Scalar,
    Scalars,
    Wire,
    convert,
    parse_choice,
    parse_resources,
    text_of,
)
from numawise.formats.reports.fields import Named
from numawise.formats.reports.raw import holder_of, pinning_of
from numawise.formats.reports.zones import MAX_ZONE_ID, UNREPORTED_MEMORY
from numawise.model.cluster import Report, ReportKind
from numawise.model.errors import InputError, located
from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import DEFAULT_MAX_NUMA_NODES, CpuPolicy, KubeletConfig, TopologyPolicy
from numawise.model.machine import MAX_CPUS, CpuGroup, Machine, NumaNode
from numawise.model.raw_report import CPU_POLICY, TOPOLOGY_POLICY, RawReport, RawZone
from numawise.model.resources import CPU, MEMORY, NO_RESOURCES, Resources
from numawise.model.state import NOBODY, ContainerAllocation, NodeSetup, NodeState, PodAllocation


class _Cpu(Struct, frozen=True):
    numa: int = 0
    socket: int = 0
    core: int = 0


class _Free(Wire):
    allocatable: Scalar = None


class _Container(Wire):
    name: str = ""
    allocations: Scalars = None


class _Pod(Wire):
    uid: Scalar = None
    name: str = ""
    namespace: str = "default"
    container_allocations: list[_Container] | None = None


class _Spec(Wire):
    cpu_detail: dict[int, _Cpu]
    numares: dict[str, _Free]
    policies: Scalars = None
    res_reserved: Scalars = None
    pod_allocations: list[_Pod] | None = None


class _Numatopology(Wire):
    metadata: Named
    spec: _Spec


def parse_numatopology(document: Mapping[str, Any]) -> Report:
    wire = convert(document, _Numatopology)
    spec = wire.spec
    state = _empty_state(tuple(sorted(spec.cpu_detail.items())), _config(spec))
    holders: dict[str, str] = {}
    if state.setup.config.cpu_policy is CpuPolicy.STATIC:
        free = _free_cpus(spec, state)
        for pod in spec.pod_allocations or ():
            name = f"{pod.namespace}/{pod.name}"
            key = text_of(pod.uid) or name
            with located(f"spec.podAllocations: {name}"):
                if key in holders:
                    raise InputError("the pod is listed twice")
                state = assign(state, PodAllocation(key, containers=_containers(pod, state)))
            holders[key] = name
        if unnamed := state.free_cpus - free:
            taken = ContainerAllocation("", cpus=unnamed)
            state = assign(state, PodAllocation(NOBODY, containers=(taken,)))
    kind = ReportKind.NUMATOPOLOGY
    return Report(kind, wire.metadata.name, state, holders=tuple(holders.items()))


def raw_numatopology(document: Mapping[str, Any]) -> RawReport:
    wire = convert(document, _Numatopology)
    spec, config = wire.spec, _config(wire.spec)
    state = _empty_state(tuple(sorted(spec.cpu_detail.items())), config)
    machine, stated = state.setup.machine, spec.policies or {}
    settings = {
        TOPOLOGY_POLICY: text_of(stated.get("TopologyManagerPolicy")),
        CPU_POLICY: text_of(stated.get("CPUManagerPolicy")),
    }
    bare = RawReport(
        kind=ReportKind.NUMATOPOLOGY,
        node_name=wire.metadata.name,
        settings=tuple(pair for pair in settings.items() if pair[1]),
    )
    if config.cpu_policy is CpuPolicy.NONE:
        return bare
    free, reserved = _free_cpus(spec, state), len(state.setup.reserved_cpus)
    holders = []
    for pod in spec.pod_allocations or ():
        name = f"{pod.namespace}/{pod.name}"
        with located(f"spec.podAllocations: {name}"):
            holders.append(holder_of(text_of(pod.uid), name, _containers(pod, state), machine))
    return replace(
        bare,
        zones=tuple(
            RawZone(node.id, _amount(node.cpus), _amount(node.cpus - free), node.cpus)
            for node in machine.numa_nodes
        ),
        totals=_amount(state.free_cpus) if reserved else NO_RESOURCES,
        holders=tuple(holders) or None,
        pinning=pinning_of(frozenset([CPU])),
        shared_cpus=free,
        reserved_count=reserved,
    )


def _amount(cpus: IdSet) -> Resources:
    return Resources({CPU: len(cpus) * 1000})


def _free_cpus(spec: _Spec, state: NodeState) -> IdSet:
    with located("spec.numares.cpu"):
        if CPU not in spec.numares:
            raise InputError("it is missing")
        return _cpus(spec.numares[CPU].allocatable, state)


def _containers(pod: _Pod, state: NodeState) -> tuple[ContainerAllocation, ...]:
    return tuple(
        ContainerAllocation(one.name, cpus=_cpus((one.allocations or {}).get(CPU), state))
        for one in pod.container_allocations or ()
    )


def _cpus(text: Scalar, state: NodeState) -> IdSet:
    cpus = IdSet.parse(text_of(text))
    if absent := cpus - state.setup.machine.cpus:
        raise InputError(f"CPUs {absent} are not in spec.cpuDetail")
    return cpus


def _config(spec: _Spec) -> KubeletConfig:
    stated = spec.policies or {}
    topology = text_of(stated.get("TopologyManagerPolicy")) or TopologyPolicy.NONE
    cpu = text_of(stated.get("CPUManagerPolicy")) or CpuPolicy.STATIC
    reserved = parse_resources("spec.resReserved", spec.res_reserved).amount(CPU)
    with located("spec.policies"):
        return KubeletConfig(
            topology_policy=parse_choice("TopologyManagerPolicy", topology, TopologyPolicy),
            cpu_policy=parse_choice("CPUManagerPolicy", cpu, CpuPolicy),
            kube_reserved=Resources({CPU: reserved}),
            max_numa_nodes=max(
                DEFAULT_MAX_NUMA_NODES, len({cpu.numa for cpu in spec.cpu_detail.values()})
            ),
        )


@lru_cache(maxsize=256)
def _empty_state(cpus: tuple[tuple[int, _Cpu], ...], config: KubeletConfig) -> NodeState:
    """Build the empty node. The report only counts reserved CPUs, so pick as the kubelet does."""
    with located("spec.cpuDetail"):
        machine = _machine(cpus)
    reserved = config.kube_reserved.amount(CPU)
    allocatable = Resources({CPU: len(cpus) * 1000 - reserved, MEMORY: UNREPORTED_MEMORY})
    if not reserved:
        return empty_node(NodeSetup(machine, config, allocatable, EMPTY))
    with located("spec.resReserved"):
        return empty_node(node_setup(machine, config, allocatable=allocatable))


def _machine(cpus: tuple[tuple[int, _Cpu], ...]) -> Machine:
    if not 0 < len(cpus) <= MAX_CPUS:
        raise InputError(f"it lists {len(cpus)} CPUs, outside the limits of 1 to {MAX_CPUS}")
    zones: defaultdict[int, IdSet] = defaultdict(IdSet)
    sockets: defaultdict[int, IdSet] = defaultdict(IdSet)
    cores: defaultdict[_Cpu, IdSet] = defaultdict(IdSet)
    for number, place in cpus:
        if not 0 <= place.numa <= MAX_ZONE_ID:
            raise InputError(f"{number}: NUMA node {place.numa} is outside 0-{MAX_ZONE_ID}")
        cpu = IdSet.of([number])
        zones[place.numa] |= cpu
        sockets[place.socket] |= cpu
        cores[place] |= cpu
    return Machine(
        tuple(NumaNode(zone, zones[zone], UNREPORTED_MEMORY) for zone in sorted(zones)),
        tuple(CpuGroup(socket, sockets[socket]) for socket in sorted(sockets)),
        tuple(cores.values()),
        UNREPORTED_MEMORY * len(zones),
    )
