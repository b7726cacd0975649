"""A node as it would be if our agent managed it, from whatever is known of it."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.accounting import add_pod, assign
from numawise.admission.engine import allocate
from numawise.admission.kubelet.setup import empty_node, reserved_cpus
from numawise.admission.pins import pins
from numawise.cluster.described import Given, matching_machine
from numawise.cluster.view import best_report
from numawise.model.cluster import OPERATING_SYSTEM, WINDOWS, Node, Report
from numawise.model.decision import Admitted
from numawise.model.errors import InputError
from numawise.model.idset import IdSet
from numawise.model.kubelet import CpuPolicy, KubeletConfig, MemoryPolicy, Threshold
from numawise.model.machine import MAX_CPUS, CpuGroup, Machine, NumaNode
from numawise.model.pod import Pod
from numawise.model.qos import NO_QOS, QosClass
from numawise.model.resources import CPU, MEMORY, NO_RESOURCES, Resources, is_hugepages
from numawise.model.shape import PodShape
from numawise.model.state import NodeSetup, NodeState, PodAllocation

_FLAT = "the machine is one NUMA node without SMT, as no report or --machine describes it"
_SETTINGS = "the kubelet reserves what the Node's capacity has beyond its allocatable"
_NO_CAPACITY = "allocatable is the whole machine, as the Node gives no capacity"
_POLICIES_OFF = "the kubelet's CPU and memory policies are turned off, as managing requires"


class ManagedNode(Struct, frozen=True):
    state: NodeState
    pods: Sequence[Pod]
    refused: Sequence[Pod]
    """The pods that the agent could not place. They are not in `state`, and run on shared CPUs."""
    assumed: tuple[str, ...]


def once_managed(
    node: Node, reports: Sequence[Report], pods: Sequence[Pod], given: Given
) -> ManagedNode:
    """Place the running pods, given in bind order. Raise InputError if the node cannot be told."""
    if (OPERATING_SYSTEM, WINDOWS) in node.labels:
        raise InputError("the agent does not manage Windows")
    report = best_report([*reports, *(r for r in given.collected if r.node_name == node.name)])
    held = {}
    if report and report.is_exact:
        setup, assumed = report.state.setup, tuple[str, ...]()
        held = {one.key: one for one in report.state.pods}
    else:
        setup, assumed = _inferred(node, report, given)
    if setup.config != _unpinning(setup.config):
        assumed += (_POLICIES_OFF,)
    state, waiting, refused = empty_node(_managed(setup)), [], []
    for pod in pods:
        if setup.managed and pod.key in held:
            state = assign(state, replace(held[pod.key], requests=pod.shape.requests))
        else:
            waiting.append(pod)
    # Only a dedicated_cores pod can hold more than it requests, and so crowd out a plain one.
    is_plain = not any(pod.shape.qos.level is QosClass.DEDICATED for pod in pods)
    kubelet = KubeletConfig(version=setup.config.version, feature_gates=setup.config.feature_gates)
    for pod in waiting:
        containers = held[pod.key].containers if pod.key in held else ()
        if is_plain and not containers and (sharing := _sharing(kubelet, pod.shape)):
            state = add_pod(state, replace(sharing, key=pod.key))
            continue
        decision = allocate(state, pod, {one.name: one.devices for one in containers})
        if isinstance(decision, Admitted) and not pod.unreadable:
            state = decision.state
        else:
            refused.append(pod)
    return ManagedNode(state, pods, refused, assumed)


@lru_cache(maxsize=8192)
def _sharing(config: KubeletConfig, shape: PodShape) -> PodAllocation | None:
    """Return what a pod gets if that is the same on every node: a place in the shared pool."""
    setup = NodeSetup(_flat_machine(1), config, NO_RESOURCES, managed=True)
    if shape.qos != NO_QOS or not shape.containers or pins(setup, shape).bound:
        return None
    decision = allocate(empty_node(setup), Pod(name="", shape=shape), {})
    return decision.placement if isinstance(decision, Admitted) else None


@lru_cache(maxsize=1024)
def _unpinning(config: KubeletConfig) -> KubeletConfig:
    if config.cpu_policy is CpuPolicy.NONE and config.memory_policy is MemoryPolicy.NONE:
        return config
    off = replace(config, cpu_policy=CpuPolicy.NONE, memory_policy=MemoryPolicy.NONE)
    return replace(off, cpu_options=frozenset(), reserved_memory=())


@lru_cache(maxsize=1024)
def _managed(setup: NodeSetup) -> NodeSetup:
    if setup.managed:
        return setup
    config = _unpinning(setup.config)
    reserved = reserved_cpus(setup.machine, config)
    return replace(setup, config=config, reserved_cpus=reserved, managed=True)


def _inferred(node: Node, report: Report | None, given: Given) -> tuple[NodeSetup, tuple[str, ...]]:
    """Make a setup for a node without our report. The Node has the sizes, and others the layout."""
    capacity = node.capacity.at_least(node.allocatable)
    assumed = [] if node.capacity else [_NO_CAPACITY]
    try:
        machine = matching_machine(node, given)
    except InputError as error:
        machine = None
        assumed.append(f"{error}, so it is not used")
    count = -(-capacity.amount(CPU) // 1000)
    reported = report.state.setup if report else None
    if machine is None and reported and report:
        listed = len(reported.machine.cpus)
        if listed == count or (listed > count and not node.capacity):
            machine = reported.machine
            no_smt = f"the machine has no SMT, as a {report.kind} does not show cores"
            assumed += [no_smt] * (not report.has_cpu_ids)
        else:
            assumed.append(f"a {report.kind} with other CPUs than the Node has is out of date")
    if not (0 < count <= MAX_CPUS and capacity.amount(MEMORY)):
        raise InputError(f"its Node does not list memory and 1 to {MAX_CPUS} CPUs")
    if machine is None:
        machine = _flat_machine(count)
        assumed.append(_FLAT)
    if not (given.machine is machine and given.sized):
        pages = Resources(pair for pair in capacity.items() if is_hugepages(pair[0]))
        machine = _with_memory(machine, capacity[MEMORY], pages)
    if (config := given.config) is None:
        config = _reserving(machine, node.allocatable, reported)
        assumed.append(_SETTINGS)
    config = replace(config, version=node.kubelet_version)
    return NodeSetup(machine, config, node.allocatable), tuple(assumed)


def _reserving(
    machine: Machine, allocatable: Resources, reported: NodeSetup | None
) -> KubeletConfig:
    """Return settings that leave this much allocatable."""
    config = reported.config if reported else KubeletConfig()
    millicpu = max(len(machine.cpus) * 1000 - allocatable.amount(CPU), 0)
    memory = max(machine.memory - sum(machine.hugepages.values()) - allocatable.amount(MEMORY), 0)
    eviction = KubeletConfig().memory_eviction.amount
    listed = IdSet()
    if reported and reported.machine.cores == machine.cores:
        listed = reported.reserved_cpus
    return replace(
        config,
        reserved_cpus=listed if len(listed) == -(-millicpu // 1000) else IdSet(),
        kube_reserved=Resources({CPU: millicpu, MEMORY: max(memory - eviction, 0)}),
        system_reserved=Resources(),
        memory_eviction=Threshold(eviction),
    )


@lru_cache(maxsize=256)
def _flat_machine(count: int) -> Machine:
    cpus = IdSet.of(range(count))
    return Machine(
        (NumaNode(0, cpus),), (CpuGroup(0, cpus),), tuple(IdSet(1 << n) for n in cpus), 0
    )


@lru_cache(maxsize=1024)
def _with_memory(machine: Machine, memory: int, hugepages: Resources) -> Machine:
    """Divide the Node's memory as the layout does, or evenly if that gives no sizes."""
    weights = [node.memory if machine.memory else 1 for node in machine.numa_nodes]
    total = sum(weights) or 1
    nodes = tuple(
        replace(
            node,
            memory=memory * weight // total,
            hugepages=Resources((name, size * weight // total) for name, size in hugepages.items()),
        )
        for node, weight in zip(machine.numa_nodes, weights, strict=True)
    )
    return replace(machine, numa_nodes=nodes, memory=memory)
