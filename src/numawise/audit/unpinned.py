"""The rule that finds pods that look meant for pinning, but run in the shared pool."""

from collections.abc import Iterator

from numawise.admission.unpinned import Unpinned, why_unpinned
from numawise.audit.node_data import NodeData
from numawise.model.cluster import ReportKind
from numawise.model.finding import Finding, Severity
from numawise.model.resources import CPU

UNPINNED_POD = "UnpinnedPod"


def unpinned_pod(node_data: NodeData) -> Iterator[Finding]:
    """This is info, as the pod's author may have chosen the shared pool."""
    if not (view := node_data.view) or not view.states:
        return
    # Another project's agent may pin what the kubelet does not.
    pinned = {
        holder.name
        for report, held in node_data.listings
        if report.kind is not ReportKind.NODE_TOPOLOGY
        for holder, _ in held
        if any(name == CPU and amount for _, name, amount in holder.amounts)
    }
    names: dict[Unpinned, list[str]] = {}
    setup = view.state.setup
    for pod in node_data.settled:
        if (why := why_unpinned(setup, pod.shape)) and pod.full_name not in pinned:
            names.setdefault(why, []).append(pod.full_name)
    for why, pods in names.items():
        yield node_data.finding(
            UNPINNED_POD,
            Severity.INFO,
            pods=pods,
            expected="exclusive CPUs, as the pod looks meant for pinning",
            seen=why.cause,
            remedy=why.fix,
        )
