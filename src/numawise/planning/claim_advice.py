"""What to do about a pod's DRA claims. Unlike a remedy, it cannot be checked with the engine."""

from numawise.cluster.view import NodeView
from numawise.model.dra import SLOT
from numawise.model.fit import Fit
from numawise.model.pod import Pod
from numawise.placement.claims import CLAIMS_UNMET
from numawise.placement.fit import NOT_ALIGNED, fit_resources

_STEER = (
    "the kubelet picks CPUs without regard to claimed devices: set the chart value"
    " dra.chooseDevices, whose slots steer it to the GPUs, or let numawise manage the node's CPUs"
)


def claim_advice(view: NodeView, pod: Pod, found: Fit) -> str:
    """Return advice if claims are why the pod is refused on the node, or is not aligned there."""
    needs = pod.constraints.claims
    if found.reason == CLAIMS_UNMET:
        if missing := next((need.missing for need in needs if need.missing), None):
            return f"create {missing.partition(',')[0]}, or give it among the files"
        if any(need.allocation and need.allocation.node != view.node.name for need in needs):
            return "the pod can run only where its claim is allocated, until its last user exits"
        if view.dra is None:
            return "give the nodes' ResourceSlices, or check the driver: kubectl get resourceslices"
        if found.permanent:
            return "ask for fewer devices, or loosen the claim's selectors or constraints"
        return "wait for devices, or see which claims hold them: kubectl get resourceclaims -A"
    if not (needs and view.states) or view.state.setup.managed or pod.shape.requests.amount(SLOT):
        return ""
    if found.reason == NOT_ALIGNED or found.aligned is False:
        alone = fit_resources(view, pod)
        is_sure = all(need.ours and not need.unknown for need in needs)
        if is_sure and alone.fits and len(alone.numa) == 1 and alone.aligned is not False:
            return _STEER
    return ""
