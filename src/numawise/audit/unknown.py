"""The rule that shows each node for which the scheduler and the commands have no answer."""

from collections.abc import Iterator

from numawise.audit.node_data import NodeData
from numawise.model.finding import Finding, Severity

UNKNOWN_NODE = "UnknownNode"


def unknown_node(node_data: NodeData) -> Iterator[Finding]:
    """This is info, as a cluster may have nodes that are not meant to report."""
    if why := node_data.unknown:
        yield node_data.finding(
            UNKNOWN_NODE,
            Severity.INFO,
            expected="a known node, as an unknown one gets no pod that needs alignment",
            seen=f"{why.cause}: {why}",
            remedy=why.remedy,
        )
