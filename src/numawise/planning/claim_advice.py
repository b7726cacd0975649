"""What to do about a pod's DRA claims. Unlike a remedy, it cannot be checked with the engine."""

from msgspec.structs import replace

from numawise.cluster.view import NodeView
from numawise.model.dra import SLOT
from numawise.model.fit import Fit
from numawise.model.pod import Pod
from numawise.placement.claims import CLAIMS_UNMET
from numawise.placement.fit import NOT_ALIGNED, fit

_NEAR_MISS = 0.8
_NO_SLOTS = "set the chart value dra.chooseDevices, whose slots steer it to the GPUs"
_ALLOCATED = "give the pod a new claim, with the chart value dra.chooseDevices set"
_SLOTS_SERVED = f"create the pod with one {SLOT} for each GPU, as our webhook does"


def claim_advice(view: NodeView, pod: Pod, found: Fit) -> str:
    """Return advice if claims are why the pod is refused on the node, or is not aligned there."""
    needs = pod.constraints.claims
    if found.reason == CLAIMS_UNMET:
        if missing := next((need.missing for need in needs if need.missing), None):
            return _supply(view, missing.partition(",")[0])
        if any(need.allocation and need.allocation.node != view.node.name for need in needs):
            return "the pod can run only where its claim is allocated, until its last user exits"
        if view.dra is None:
            return "give the nodes' ResourceSlices, or check the driver: kubectl get resourceslices"
        if found.permanent:
            return "ask for fewer devices, or loosen the claim's selectors or constraints"
        return "wait for devices, or see which claims hold them: kubectl get resourceclaims -A"
    if not (needs and view.states) or view.state.setup.managed or pod.shape.requests.amount(SLOT):
        return ""
    if found.reason == NOT_ALIGNED:
        found = fit(
            view, replace(pod, constraints=replace(pod.constraints, requires_alignment=False))
        )
    devices = {device.numa for claim in found.claims for _, device in claim.devices}
    # Steering helps only if the devices are together, and the CPUs could be too.
    if found.aligned is False and len(devices) == len(found.numa) == 1 and devices != {*found.numa}:
        way = _SLOTS_SERVED if view.allocatable.amount(SLOT) else _NO_SLOTS
        if not all(claim.is_new for claim in found.claims):  # our webhook gives those no slots
            way = _ALLOCATED
        return (
            f"the kubelet picks CPUs without regard to claimed devices: {way},"
            " or let numawise manage the node's CPUs"
        )
    return ""


def _supply(view: NodeView, missing: str) -> str:
    """`missing` is a kind and a name. A class that is nearly one of the node's is misspelt."""
    from difflib import get_close_matches

    served = view.dra.offer.extended if view.dra else ()
    kind, _, name = missing.partition(" ")
    classes = {request.device_class for _, request in served} if kind == "DeviceClass" else ()
    if close := get_close_matches(name, classes, 1, _NEAR_MISS):
        return f"correct {name} to {close[0]} if that was meant, or else create {missing}"
    return f"create {missing}, or give it among the files"
