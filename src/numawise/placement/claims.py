"""What a pod's DRA claims need of a node, and the refusal if it lacks that."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from numawise.cluster.view import NodeView
from numawise.model.dra import EXTENDED, Claimed, Need, NodeDevice, NodeDevices
from numawise.model.fit import Fit
from numawise.model.pod import Pod
from numawise.model.shape import PodShape, without_resources
from numawise.placement.allocator import Ask, can_allocate
from numawise.placement.sharing import allocations, following

CLAIMS_UNMET = "CannotAllocateClaims"
_MAX_DEVICES = 32


def needs_on(view: NodeView, pod: Pod) -> tuple[Need, ...]:
    """Return the pod's claims, and one for each extended resource that DRA serves on the node."""
    if view.dra and view.dra.shared:
        pod = following(pod, allocations([view]))
    if any(need.name == EXTENDED for need in pod.constraints.claims):
        return pod.constraints.claims
    served = (
        Need(name=name, requests=(replace(request, count=count),), ours=False)
        for name, request in (view.dra.offer.extended if view.dra else ())
        if (count := pod.shape.container_requests.amount(name)) and name in view.served
    )
    return *pod.constraints.claims, *served


@lru_cache(maxsize=4096)
def without_claims(shape: PodShape, served: tuple[str, ...]) -> PodShape:
    return replace(without_resources(shape, served), has_claims=False)


def unmet_claim(view: NodeView, needs: Sequence[Need]) -> Fit | None:
    """Return the refusal if a claim rules the node out, whatever is free there."""
    return next(filter(None, (_elsewhere(view, need) for need in needs)), None)


def _elsewhere(view: NodeView, need: Need) -> Fit | None:
    if need.missing:
        return _unmet(f"{need.missing} is not found, and claim {need.name} needs it", True)
    if (own := need.allocation) and own.node not in ("", view.node.name):
        return _unmet(f"claim {need.name} is allocated on {own.node}", True)
    if (count := sum(one.count for one in need.requests)) > _MAX_DEVICES:
        limit = f"and Kubernetes gives one claim at most {_MAX_DEVICES}"
        return _unmet(f"claim {need.name} asks for {count} devices, {limit}", True)
    if need.unknown and not (view.dra or need.allocation):
        return _unmet(f"no driver offers devices on the node, for claim {need.name}", True)
    return None


def lacking(asks: Sequence[Ask], dra: NodeDevices) -> Fit:
    """Return the refusal for requests that the free devices cannot meet."""
    never = not can_allocate(asks, ())
    figures = []
    for ask in asks:
        free = Counter(d.numa for d in ask.devices if never or d.id not in dra.taken)
        places = ", ".join(
            str(count) if numa is None else f"{count} on NUMA {numa}"
            for numa, count in sorted(free.items(), key=lambda pair: (pair[0] is None, pair[0]))
        )
        what = ask.need.name + f"/{ask.request.name}" * (ask.request.name != ask.need.name)
        figures.append(
            f"{what}: need {ask.request.count}, {'matching' if never else 'free'} {places or 0}"
        )
    shared = dict.fromkeys(match.attribute for ask in asks for match in ask.need.matches)
    alike = f" with the same {' and '.join(shared)}" * bool(shared)
    when = "never on this machine" if never else "not now"
    return _unmet(
        f"{when}: the node lacks the claimed devices{alike} ({'; '.join(figures)})", never
    )


def _unmet(message: str, permanent: bool) -> Fit:
    return Fit(fits=False, reason=CLAIMS_UNMET, message=message, permanent=permanent)


def is_beside(found: Fit) -> bool:
    """Tell whether the pod's devices are where the rest of it is likeliest to land."""
    known = (device.numa for device in devices_of(found.claims) if device.numa is not None)
    return not found.numa or all(numa in found.numa for numa in known)


def devices_of(claims: Sequence[Claimed]) -> list[NodeDevice]:
    return [device for claimed in claims for _, device in claimed.devices]
