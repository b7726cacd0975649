"""Whether a pod with DRA claims fits one node."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from numawise.cluster.view import NodeView
from numawise.model.dra import Need, NodeDevices, Offer
from numawise.model.fit import Fit
from numawise.model.pod import Pod
from numawise.placement.allocator import NotModelledError, asks_of, can_allocate
from numawise.placement.claim_alignment import with_alignment
from numawise.placement.claim_choice import Claims, choose
from numawise.placement.claims import lacking, unmet_claim, without_claims

_NO_DEVICES = NodeDevices(Offer(()))
_UNCOUNTED = "; its devices were not counted"


def fit_claims(
    view: NodeView, pod: Pod, needs: Sequence[Need], check: Callable[[NodeView, Pod], Fit]
) -> Fit:
    """`check` gives the verdict apart from the claims."""
    dra, unknown = view.dra or _NO_DEVICES, next((n for n in needs if n.unknown), None)
    if unmet := unmet_claim(view, needs):
        return unmet
    for own in (need.allocation for need in needs if need.allocation):
        # The exit of the claim's last user frees nothing that this pod goes on to use.
        if kept := {(d, "") for _, d in own.devices if d not in own.shared and d not in dra.taken}:
            dra = replace(dra, held=dra.held | kept)
    for name in view.served:  # their holders' claims may be missing from the input
        free = view.allocatable.amount(name) - view.requested.amount(name)
        if pod.shape.requests.amount(name) > free:
            return check(view, pod)
    why = f"claim {unknown.name} is left to kube-scheduler, as {unknown.unknown}" if unknown else ""
    why += _UNCOUNTED * any(n.unknown and not (n.requests or n.allocation) for n in needs)
    plain = replace(pod, shape=without_claims(pod.shape, view.served))
    try:
        asks = asks_of(needs, dra.offer)
        if not can_allocate(asks, dra.taken):
            return lacking(asks, dra)
        found, new = choose(view, plain, Claims(needs, asks, dra), check)
        if not found.fits:
            return found
    except NotModelledError as error:
        why, new = f"its devices are left to kube-scheduler, as {error}{_UNCOUNTED}", ()
        if not (found := check(view, plain)).fits:
            return found
    if not why and any(need.requests and not need.ours for need in needs):
        why = "kube-scheduler picks its devices"
    return with_alignment(view, found, Claims(needs, (), dra), new, why)
