"""What keeps a pod waiting, whatever room the nodes have."""

import shlex

from msgspec import Struct
from msgspec.structs import replace

from numawise.model.pod import GATES, Pod
from numawise.placement.constraints import VOLUME_UNAVAILABLE

SCHEDULING_GATED = "SchedulingGated"


class Hold(Struct, frozen=True):
    reason: str
    message: str
    fix: str


def hold_on(pod: Pod) -> Hold | None:
    if pod.node_name:
        return None
    if GATES in pod.constraints.unevaluated:
        return Hold(
            SCHEDULING_GATED,
            "no scheduler looks at the pod while it has scheduling gates",
            "have the controller that set spec.schedulingGates, such as Kueue, remove them",
        )
    if pod.volume_fault:
        return Hold(
            VOLUME_UNAVAILABLE,
            f"kube-scheduler says: {pod.volume_fault}",
            "create the claim, or find out why it is not bound:"
            f" kubectl describe pvc -n {shlex.quote(pod.namespace)}",
        )
    return None


def released(pod: Pod) -> Pod:
    """Return the pod as it will be once nothing holds it."""
    if not hold_on(pod):
        return pod
    rest = tuple(name for name in pod.constraints.unevaluated if name != GATES)
    return replace(pod, volume_fault="", constraints=replace(pod.constraints, unevaluated=rest))
