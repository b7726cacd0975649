"""Whether a pod's claimed devices are beside the rest of it, and the words for that."""

from collections.abc import Sequence

from msgspec.structs import replace

from numawise.cluster.view import NodeView
from numawise.model.dra import Claimed, Need
from numawise.model.fit import Fit
from numawise.model.idset import IdSet
from numawise.placement.allocator import NotModelledError, asks_of
from numawise.placement.claim_choice import Claims, near
from numawise.placement.claims import devices_of


def with_alignment(
    view: NodeView, found: Fit, claims: Claims, new: tuple[Claimed, ...], why: str
) -> Fit:
    """Add the claims to the verdict. `why` is a cause for which alignment is unknown."""
    by_name = {one.name: one for one in (*claims.fixed, *new)}
    guessed = _left_to_kube_scheduler(claims.needs) & by_name.keys()
    by_name |= {name: replace(by_name[name], is_guess=True) for name in guessed}
    ours = [
        (need, own)
        for need in claims.needs
        if need.ours and (own := by_name.get(need.name)) and not own.is_guess
    ]
    devices = devices_of([claimed for _, claimed in ours])
    numa = IdSet.of(device.numa for device in devices if device.numa is not None)
    if not why and (lost := next((d for d in devices if d.numa is None), None)):
        why = f"the NUMA node of {lost.id} is not known"
    if not why and (len(found.landings) > 1 or (found.numa and not found.landings)):
        why = "the pod may land on several NUMA nodes"
    aligned: bool | None
    if not found.numa:  # nothing is pinned, so the devices need only be beside each other
        emptied = Claims(claims.needs, (), replace(claims.dra, held=frozenset()))
        aligned = len(numa) <= 1 or len(numa) <= _least_width(emptied)
    else:
        apart = any(
            device.numa is not None and device.numa not in near(view, found, need)
            for need, claimed in ours
            for _, device in claimed.devices
        )
        aligned = not apart
    if view.states and len(view.state.setup.machine.numa_nodes) == 1:
        aligned, why = True, ""
    elif why and (aligned or len(found.landings) > 1):
        aligned = None
    return replace(
        found,
        message=_message(found, numa, aligned, why),
        aligned=_both(found.aligned, aligned),
        pins_aligned=_both(found.pins_aligned, aligned),
        claims=tuple(by_name.values()),
    )


def _message(found: Fit, numa: IdSet, aligned: bool | None, why: str) -> str:
    where = f"claimed devices on NUMA {numa}" if numa else ""
    if aligned:
        return "; ".join(filter(None, (found.message, where)))
    if aligned is None:
        rest = f"; the rest is on NUMA {found.numa}" if found.numa else ""
        return f"alignment unknown: {why}{rest}"
    rest = f"the rest on NUMA {found.numa}" if found.numa else found.message
    return f"admitted, not aligned: {where}, and {rest}"


def _left_to_kube_scheduler(needs: Sequence[Need]) -> set[str]:
    """Our scheduler allocates all of a pod's open claims, or none."""
    if all(need.ours and not need.unknown for need in needs if not need.allocation):
        return {need.name for need in needs if need.unknown}
    return {need.name for need in needs if need.unknown or not need.allocation}


def _least_width(emptied: Claims) -> int:
    try:
        asks = asks_of(emptied.needs, emptied.dra.offer)
        return len(next(replace(emptied, asks=asks).narrowest())[0]) if asks else 1
    except NotModelledError:
        return 1


def _both(first: bool | None, second: bool | None) -> bool | None:
    return False if first is False or second is False else first and second
