"""A pod with DRA claims on one node: which devices it gets, and whether they are by its CPUs."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations, islice

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.uncertain.verdict import landing
from numawise.cluster.view import NodeView
from numawise.model.decision import Admitted
from numawise.model.dra import EXTENDED, SLOT, Claimed, Need, NodeDevice, NodeDevices, Offer
from numawise.model.fit import Fit
from numawise.model.idset import EMPTY, IdSet
from numawise.model.pod import Pod
from numawise.model.shape import PodShape, without_resources
from numawise.placement.allocator import Ask, NotModelledError, allocate, asks_of
from numawise.placement.beside import fit_beside
from numawise.placement.sharing import allocations, following

CLAIMS_UNMET = "CannotAllocateClaims"
_NO_DEVICES = NodeDevices(Offer(()))
_NUMA_SETS = 64
_MAX_DEVICES = 32
_UNCOUNTED = "; its devices were not counted"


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
        if allocate(asks, dra.taken) is None:
            return _short(asks, dra)
        found, new = _best(view, plain, _Claims(needs, asks, dra), check)
        if not found.fits:
            return found
    except NotModelledError as error:
        why, new = f"its devices are left to kube-scheduler, as {error}{_UNCOUNTED}", ()
        if not (found := check(view, plain)).fits:
            return found
    if not why and any(need.requests and not need.ours for need in needs):
        why = "kube-scheduler picks its devices"
    return _judged(view, found, _Claims(needs, (), dra), new, why)


class _Claims(Struct, frozen=True):
    needs: Sequence[Need]
    asks: Sequence[Ask]
    dra: NodeDevices

    @property
    def fixed(self) -> tuple[Claimed, ...]:
        offered = self.dra.offer.by_id
        return tuple(
            Claimed(
                need.name, tuple((r, offered[d]) for r, d in own.devices if d in offered), False
            )
            for need in self.needs
            if (own := need.allocation)
        )

    def on(self, numa: IdSet) -> tuple[Claimed, ...] | None:
        """Allocate within these NUMA nodes. A device of no known one may come too, if it must."""
        if any(d.numa is not None and d.numa not in numa for d in _devices(self.fixed)):
            return None
        found = allocate(
            self.asks, self.dra.taken, lambda _, d: d.numa is not None and d.numa in numa
        )
        if found is None and any(d.numa is None for d in self.dra.offer.devices):
            return allocate(
                self.asks, self.dra.taken, lambda _, d: d.numa is None or d.numa in numa
            )
        return found

    def narrowest(self) -> Iterator[tuple[IdSet, tuple[Claimed, ...]]]:
        """Yield the allocations on the fewest NUMA nodes, those with the fewest free first."""
        free = Counter(d.numa for d in self.dra.offer.devices if d.id not in self.dra.taken)
        known = {device.numa for device in self.dra.offer.devices if device.numa is not None}
        ids = sorted(known, key=lambda numa: (free[numa], numa))
        for width in range(1, len(ids) + 1):
            sets = map(IdSet.of, islice(combinations(ids, width), _NUMA_SETS))
            if fitting := [(numa, own) for numa in sets if (own := self.on(numa)) is not None]:
                yield from fitting
                return
        yield EMPTY, allocate(self.asks, self.dra.taken) or ()


def _best(
    view: NodeView, pod: Pod, claims: _Claims, check: Callable[[NodeView, Pod], Fit]
) -> tuple[Fit, tuple[Claimed, ...]]:
    """Return the verdict and the new allocation. Our own agent pins beside the devices."""
    if view.dra and view.states and view.state.setup.managed:
        narrowest = (new for _, new in claims.narrowest())
        return fit_beside(view, pod, claims.fixed, claims.asks, narrowest, check)
    if not (found := check(view, pod)).fits:
        return found, ()
    if not found.numa:
        return found, next(claims.narrowest())[1]
    near = {need.name: _near(view, found, need) for need in claims.needs}

    def is_near(need: Need, device: NodeDevice) -> bool:
        return device.numa is not None and device.numa in near[need.name]

    beside = allocate(claims.asks, claims.dra.taken, is_near, _slots(found))
    if beside is None:
        beside = claims.on(found.numa)
    return found, next(claims.narrowest())[1] if beside is None else beside


def _near(view: NodeView, found: Fit, need: Need) -> IdSet:
    """Return the NUMA nodes of the containers that use the claim, or else those of the pod."""
    decision = found.decision
    parts = decision.placement.containers if isinstance(decision, Admitted) else ()
    own = landing(view.state.setup, (one for one in parts if one.name in need.containers))
    return own or found.numa


def _slots(found: Fit) -> Counter[int | None]:
    decision = found.decision
    held = decision.placement.devices if isinstance(decision, Admitted) else ()
    return Counter(min(one.numa) for one in held if one.resource == SLOT and one.numa)


def _judged(view: NodeView, found: Fit, claims: _Claims, new: tuple[Claimed, ...], why: str) -> Fit:
    by_name = {one.name: one for one in (*claims.fixed, *new)}
    guessed = _left_to_kube_scheduler(claims.needs) & by_name.keys()
    by_name |= {name: replace(by_name[name], is_guess=True) for name in guessed}
    ours = [
        (need, own)
        for need in claims.needs
        if need.ours and (own := by_name.get(need.name)) and not own.is_guess
    ]
    devices = _devices([claimed for _, claimed in ours])
    numa = IdSet.of(device.numa for device in devices if device.numa is not None)
    if not why and (lost := next((d for d in devices if d.numa is None), None)):
        why = f"the NUMA node of {lost.id} is not known"
    if not why and (len(found.landings) > 1 or (found.numa and not found.landings)):
        why = "the pod may land on several NUMA nodes"
    aligned: bool | None
    if not found.numa:  # nothing is pinned, so the devices need only be beside each other
        emptied = _Claims(claims.needs, (), replace(claims.dra, held=frozenset()))
        aligned = len(numa) <= 1 or len(numa) <= _least_width(emptied)
    else:
        apart = any(
            device.numa is not None and device.numa not in _near(view, found, need)
            for need, claimed in ours
            for _, device in claimed.devices
        )
        aligned = not apart
    if view.states and len(view.state.setup.machine.numa_nodes) == 1:
        aligned, why = True, ""
    elif why and (aligned or len(found.landings) > 1):
        aligned = None
    where = f"claimed devices on NUMA {numa}" if numa else ""
    if aligned is False:
        rest = f"the rest on NUMA {found.numa}" if found.numa else found.message
        message = f"admitted, not aligned: {where}, and {rest}"
    elif aligned is None:
        message = f"alignment unknown: {why}" + f"; the rest is on NUMA {found.numa}" * bool(
            found.numa
        )
    else:
        message = "; ".join(filter(None, (found.message, where)))
    return replace(
        found,
        message=message,
        aligned=_both(found.aligned, aligned),
        pins_aligned=_both(found.pins_aligned, aligned),
        claims=tuple(by_name.values()),
    )


def _left_to_kube_scheduler(needs: Sequence[Need]) -> set[str]:
    """Our scheduler allocates all of a pod's open claims, or none."""
    if all(need.ours and not need.unknown for need in needs if not need.allocation):
        return {need.name for need in needs if need.unknown}
    return {need.name for need in needs if need.unknown or not need.allocation}


def _least_width(emptied: _Claims) -> int:
    try:
        asks = asks_of(emptied.needs, emptied.dra.offer)
        return len(next(replace(emptied, asks=asks).narrowest())[0]) if asks else 1
    except NotModelledError:
        return 1


def _both(first: bool | None, second: bool | None) -> bool | None:
    return False if first is False or second is False else first and second


def _devices(claims: Sequence[Claimed]) -> list[NodeDevice]:
    return [device for claimed in claims for _, device in claimed.devices]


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


def _short(asks: Sequence[Ask], dra: NodeDevices) -> Fit:
    never = allocate(asks, ()) is None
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


@lru_cache(maxsize=4096)
def without_claims(shape: PodShape, served: tuple[str, ...]) -> PodShape:
    return replace(without_resources(shape, served), has_claims=False)


def _unmet(message: str, permanent: bool) -> Fit:
    return Fit(fits=False, reason=CLAIMS_UNMET, message=message, permanent=permanent)


def is_beside(found: Fit) -> bool:
    """Tell whether the pod's devices are where the rest of it is likeliest to land."""
    known = (device.numa for device in _devices(found.claims) if device.numa is not None)
    return not found.numa or all(numa in found.numa for numa in known)
