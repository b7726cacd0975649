"""Pods that make the kubelet panic. It gives no verdict on them, so neither does the engine."""

from collections.abc import Iterable

from numawise.admission.budget import NoAnswer
from numawise.model.kubelet import TopologyPolicy
from numawise.model.state import NodeSetup, NumaMemory

_HIGHEST_NUMA_ID = 63  # its masks are 64 bits wide


def _check_numa_id(highest: int) -> None:
    if highest > _HIGHEST_NUMA_ID:
        raise NoAnswer(
            f"the kubelet would crash: it cannot align on NUMA ids above {_HIGHEST_NUMA_ID}, "
            f"and this machine has node {highest}"
        )


def check_merge(setup: NodeSetup, *, has_hints: bool) -> None:
    nodes, config = setup.machine.numa_nodes, setup.config
    _check_numa_id(nodes[-1].id)
    if (
        has_hints
        and config.prefer_closest_numa_nodes
        and config.topology_policy is not TopologyPolicy.SINGLE_NUMA_NODE
        and nodes[-1].id >= len(nodes)
    ):
        raise NoAnswer(
            "the kubelet would crash: prefer-closest-numa-nodes needs NUMA ids without gaps, "
            f"and this machine has {setup.machine.numa_ids}"
        )


def check_memory(memory_state: tuple[NumaMemory, ...], resources: Iterable[str]) -> None:
    _check_numa_id(memory_state[-1].id)
    for resource in resources:
        if not any(resource in node.allocatable for node in memory_state):
            raise NoAnswer(
                f"the kubelet would crash: memory policy Static cannot take {resource}, "
                "a page size that this machine lacks"
            )
