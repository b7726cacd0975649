"""The NUMA nodes that a binding records, and whether the node's report confirms them."""

from collections.abc import Iterable

from numawise.model.idset import IdSet
from numawise.model.kubelet import TopologyPolicy
from numawise.model.prediction import Prediction
from numawise.model.shape import ContainerKind
from numawise.model.state import ContainerAllocation, NodeSetup, PodAllocation
from numawise.placement.fit import Fit


def predict(found: Fit, report_version: str = "") -> Prediction | None:
    """Return the NUMA nodes to record on the binding, or None if the pod has nothing pinned."""
    if not found.outcomes:
        return None
    setup, first = found.outcomes[0].state.setup, found.outcomes[0].placement
    numa = tuple(dict.fromkeys(_numa(setup, one.placement.containers) for one in found.outcomes))
    each = [(c.name, nodes) for c in first.containers if (nodes := _numa(setup, [c]))]
    differ = len({nodes for _, nodes in each}) > 1
    return Prediction(numa, tuple(each) if differ else (), report_version) if any(numa) else None


def came_true(prediction: Prediction, setup: NodeSetup, held: PodAllocation) -> bool:
    return _numa(setup, held.containers) in prediction.numa


def _numa(setup: NodeSetup, containers: Iterable[ContainerAllocation]) -> IdSet:
    """Return the checkable NUMA nodes: init memory is freed, and unaligned devices are random."""
    aligns = setup.managed or setup.config.topology_policy is not TopologyPolicy.NONE
    sets = []
    for container in containers:
        sets.append(setup.machine.numa_of(container.cpus))
        sets += [container.mems] if container.kind is not ContainerKind.INIT else []
        sets += [device.numa for device in container.devices if aligns]
    return IdSet.union(sets)
