"""Whether several schedulers allocate the devices of one node, which can give a device twice."""

from collections.abc import Iterable

from numawise.model.dra import Need
from numawise.model.pod import DEFAULT_SCHEDULER, Pod


def rival_schedulers(pods: Iterable[Pod]) -> tuple[str, ...]:
    """Return the schedulers of a node's DRA pods if there are several, and else none."""
    names = {scheduler_of(pod) for pod in pods if competes(pod)}
    return tuple(sorted(names)) if len(names) > 1 else ()


def scheduler_of(pod: Pod) -> str:
    return pod.scheduler_name or DEFAULT_SCHEDULER


def competes(pod: Pod) -> bool:
    """Tell whether the pod's scheduler may take a device that another is about to take.

    A DaemonSet's pod is excused only once `Inventory.resolved` has looked its claims up.
    """
    if not pod.claims or not pod.node_name or pod.finished:
        return False
    needs = pod.constraints.claims
    only_shares = len(needs) == len(pod.claims) and all(map(_only_shares, needs))
    return not (pod.belongs_to_node and only_shares)


def _only_shares(need: Need) -> bool:
    own = need.allocation
    return own is not None and all(device in own.shared for _, device in own.devices)
