"""Whether an admitted pod is aligned, and the words for a pod that cannot be."""

from collections.abc import Mapping

from numawise.admission.pins import pinnable
from numawise.admission.providers.cpus import cpu_width
from numawise.admission.providers.devices import device_width
from numawise.admission.providers.memory import memory_width
from numawise.admission.topology.hints import Hints
from numawise.admission.topology.policy import merge_hints
from numawise.admission.topology.provider import Attempt
from numawise.model.decision import TOPOLOGY_AFFINITY_ERROR, Rejection
from numawise.model.idset import IdSet
from numawise.model.kubelet import STRICT_POLICIES, CpuPolicy, TopologyPolicy
from numawise.model.shape import ContainerKind, PodShape
from numawise.model.state import ContainerAllocation, NodeSetup, NodeState


def is_aligned(attempt: Attempt) -> bool | None:
    """Tell whether each container has all it pins on one set of NUMA nodes, as few as can be."""
    setup, shape = attempt.state.setup, attempt.pod.shape
    if len(setup.machine.numa_nodes) == 1:
        return True
    if floats(setup, shape):
        return False
    if setup.managed or setup.config.topology_policy is not TopologyPolicy.NONE:
        aligned = attempt.preferred
    elif attempt.guessed:
        return None
    else:
        running = (c for c in attempt.containers if c.kind is not ContainerKind.INIT)
        aligned = all(_landed_aligned(attempt.state, container) for container in running)
    return None if aligned and shape.has_claims else aligned


def may_misalign(setup: NodeSetup) -> bool:
    """Tell whether what else runs on the node can decide if a pod that it admits is aligned."""
    lenient = setup.config.topology_policy not in STRICT_POLICIES
    return len(setup.machine.numa_nodes) > 1 and (lenient or setup.managed)


def floats(setup: NodeSetup, shape: PodShape) -> bool:
    """Tell whether the pod asks for whole CPUs of a node that pins none, so runs anywhere."""
    unpinned = setup.config.cpu_policy is CpuPolicy.NONE and not setup.managed
    return (
        unpinned
        and len(setup.machine.numa_nodes) > 1
        and pinnable(setup.config, shape).peak_cpus > 0
    )


def _landed_aligned(state: NodeState, container: ContainerAllocation) -> bool:
    machine = state.setup.machine
    spans: set[tuple[IdSet, int]] = set()
    if container.cpus:
        spans.add((machine.numa_of(container.cpus), cpu_width(machine, len(container.cpus))))
    if container.memory:
        sizes = {block.resource: block.size for block in container.memory}
        spans.add((container.mems, memory_width(state.memory, sizes)))
    for resource in {device.resource for device in container.devices}:
        devices = [d for d in container.devices if d.resource == resource]
        if numa := IdSet.union(device.numa for device in devices):
            spans.add((numa, device_width(state.setup, resource, len(devices)) or 0))
    return len(spans) <= 1 and all(len(numa) == width for numa, width in spans)


def misaligned(attempt: Attempt, hints: Mapping[str, Hints]) -> Rejection:
    """Blame the resources that fail alone; if none does, it is their combination."""
    setup = attempt.state.setup
    policy = setup.config.topology_policy
    blamed = {
        name: one
        for name, one in hints.items()
        if merge_hints([one], policy, setup.machine, budget=attempt.budget) is None
    }
    widths = {name: one.preferred_width for name, one in (blamed or hints).items()}
    *others, last = widths
    names = f"{', '.join(others)} and {last}" if others else last
    if policy is TopologyPolicy.SINGLE_NUMA_NODE or set(widths.values()) <= {0, 1}:
        cause = f"needs its {names} on one NUMA node"
    elif len(set(widths.values())) == 1:
        cause = f"needs its {names} on {max(widths.values())} NUMA nodes"
    else:
        each = ", ".join(f"{width} for {name}" for name, width in widths.items())
        cause = f"needs different numbers of NUMA nodes ({each}), which is refused"
    involved = (blamed or hints).values()
    remarks = dict.fromkeys(one.remark for one in involved if one.remark)
    return Rejection(
        TOPOLOGY_AFFINITY_ERROR,
        "; ".join([f"{cause} under {policy}", *remarks]),
        tuple(one.shortfall for one in involved if one.shortfall),
    )
