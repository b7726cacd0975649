"""What an operator should know about a node or a pod, though the kubelet accepts it."""

from collections.abc import Iterator

from numawise.admission.kubelet.features import (
    PodLevelRule,
    admits_as_one,
    has_pod_managers,
    pod_level_rule,
)
from numawise.admission.kubelet.gates import POD_RESOURCES_GATE, is_on
from numawise.admission.kubelet.setup import empty_node
from numawise.admission.kubelet.totals import is_unchecked
from numawise.admission.kubelet.versions import approximation, behaviour_of
from numawise.admission.providers.cpu_selection import layout_of
from numawise.admission.unpinned import why_unpinned
from numawise.model.kubelet import (
    DEFAULT_MAX_NUMA_NODES,
    CpuOption,
    CpuPolicy,
    KubeletConfig,
    MemoryPolicy,
    TopologyPolicy,
)
from numawise.model.pod import Pod
from numawise.model.qos import QosClass
from numawise.model.resources import CPU, MAX_AMOUNT, MEMORY, RECLAIMED, may_be_device
from numawise.model.shape import PodShape
from numawise.model.state import NodeSetup


def setup_warnings(setup: NodeSetup) -> tuple[str, ...]:
    machine, config = setup.machine, setup.config
    warnings = []
    if cause := approximation(config):
        warnings.append(f"the answers are approximate: {cause}")
    warnings += (not_recorded(config, subject) for subject in _unrecorded_settings(config))
    nodes = len(machine.numa_nodes)
    if config.topology_policy is not TopologyPolicy.NONE and nodes > DEFAULT_MAX_NUMA_NODES:
        warnings.append(
            f"the kubelet tries every subset of these {nodes} NUMA nodes, and can stall "
            "on a pod with devices or pinned memory"
        )
    warnings += [
        f"kubelet bug: reservedMemory is more than NUMA node {node.id} has, so it takes that "
        "node's memory for endless"
        for node in empty_node(setup).memory
        if node.allocatable.amount(MEMORY) > MAX_AMOUNT
    ]
    if config.cpu_policy is CpuPolicy.STATIC:
        usual = layout_of(machine).threads_per_core
        if any(len(core) > usual for core in machine.cores):
            warnings.append(
                "kubelet bug: cores differ in their online threads, so it can give one CPU to "
                "two containers, or hand out a reserved CPU"
            )
        split = machine.whole_cores(setup.reserved_cpus) - setup.reserved_cpus
        if split and CpuOption.FULL_PCPUS_ONLY in config.cpu_options:
            warnings.append(
                f"full-pcpus-only cannot pin CPU{'s' * (len(split) > 1)} {split} in whole cores, "
                "as the sibling threads are reserved"
            )
    return tuple(warnings)


def not_recorded(config: KubeletConfig, subject: str) -> str:
    return (
        f"not recorded: kubelet {behaviour_of(config.version)} changes {subject}, and the answer"
        " follows its source alone"
    )


def _unrecorded_settings(config: KubeletConfig) -> Iterator[str]:
    """Yield what the version changes under these settings, if no real kubelet confirmed it."""
    if behaviour_of(config.version).recorded:
        return
    if CpuOption.DISTRIBUTE_ACROSS_NUMA in config.cpu_options:
        yield f"how {CpuOption.DISTRIBUTE_ACROSS_NUMA} picks CPUs"
    pins_memory = config.memory_policy is MemoryPolicy.STATIC
    if pins_memory and has_pod_managers(config) and not admits_as_one(config):
        yield "the memory of containers that share pod-level resources"


def pod_warnings(setup: NodeSetup, shape: PodShape) -> tuple[str, ...]:
    warnings = [
        f"{name} is not checked: the node lists none"
        for name, amount in shape.requests.items()
        if amount and name not in RECLAIMED and is_unchecked(name, setup.allocatable)
    ]
    if not setup.managed and (shape.qos.numa_binding or shape.qos.level is QosClass.DEDICATED):
        warnings.append("the kubelet ignores its QoS annotations: they need a managing agent")
    if shape.has_claims and setup.managed:
        warnings.append("the agent will pin it beside its DRA devices, which are not known here")
    elif shape.has_claims:
        warnings.append("the kubelet does not align DRA devices, so their NUMA nodes are unknown")
    if shape.has_pod_resources:
        warnings += _pod_resources_warnings(setup, shape)
    return tuple(warnings)


def uncounted_networks(pod: Pod) -> str:
    """Warn of a manifest with more Multus networks than requests that could be their VFs."""
    if not pod.networks:
        return ""
    requests = pod.shape.container_requests.items()
    asked = sum(n for name, n in requests if may_be_device(name) and "gpu" not in name.lower())
    if asked >= len(pod.networks):
        return ""
    return (
        f"the VFs of its Multus networks ({', '.join(pod.networks)}) are not counted; if they are"
        " SR-IOV, add each one's resourceName to the limits, or give the pod from"
        " `kubectl get pod -o yaml`"
    )


def _pod_resources_warnings(setup: NodeSetup, shape: PodShape) -> list[str]:
    config = setup.config
    rule = pod_level_rule(config, shape)
    if rule is PodLevelRule.IGNORED:
        return [not_recorded(config, "the QoS class of a pod whose own resources are empty")]
    if not is_on(config, POD_RESOURCES_GATE):
        return [
            "this kubelet takes only the QoS class from pod-level resources; an API server "
            f"without the gate {POD_RESOURCES_GATE} drops them, so leave them out for one"
        ]
    if config.cpu_policy is not CpuPolicy.STATIC:
        return []
    is_said = why_unpinned(setup, shape) is not None
    if rule is PodLevelRule.UNPINNED:
        return [] if is_said else ["pod-level resources turn off CPU and memory pinning"]
    if behaviour_of(config.version).completes_pod_limits and _lacks_limits(shape):
        return [
            "an API server of this version fills in missing pod-level limits from the containers,"
            " which can make the pod Guaranteed; write them out to see how it is pinned"
        ]
    if rule is PodLevelRule.AS_ONE and shape.pod_requests.amount(CPU) % 1000 and not is_said:
        return ["no CPUs are pinned, as the pod-level CPU request is not a whole number"]
    return []


def _lacks_limits(shape: PodShape) -> bool:
    """Tell whether the pod lacks a limit that every one of its containers has."""
    return any(
        name not in shape.pod_limits and all(name in one.limits for one in shape.containers)
        for name in (CPU, MEMORY)
    )
