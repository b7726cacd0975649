"""A pod's claims on a managed node, where our agent pins beside whichever devices they get."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice, product

from msgspec.structs import replace

from numawise.admission.managed.devices import APART, beside_claims
from numawise.admission.pins import pins
from numawise.admission.providers.cpus import cpu_width
from numawise.cluster.view import NodeView
from numawise.model.decision import Admitted
from numawise.model.dra import Claimed, NodeDevices
from numawise.model.fit import Fit
from numawise.model.pod import Pod
from numawise.placement.allocator import Ask, allocate

Choice = tuple[Claimed, ...]
_MOST_SPLITS = 64


def fit_beside(
    view: NodeView,
    pod: Pod,
    fixed: Choice,
    asks: Sequence[Ask],
    narrowest: Iterable[Choice],
    check: Callable[[NodeView, Pod], Fit],
) -> tuple[Fit, Choice]:
    """Return the verdict and the devices for `asks`, which must be there to be had.

    `fixed` is what the pod's claims have already, and `narrowest` the choices to try first.
    """
    assert view.dra
    dra, tried = view.dra, dict[Choice, Fit]()

    def judge(new: Choice) -> Fit:
        if new not in tried:
            tried[new] = _with_devices(view, dra, pod, (*fixed, *new), check)
        return tried[new]

    if not asks:
        return judge(()), ()
    if not (all_ours := all(ask.need.ours for ask in asks)):
        narrowest = list(narrowest)  # they are gone through twice
    if any(ask.need.ours for ask in asks):
        choices = chain(narrowest, _claim_by_claim(asks, dra))
        best = next((one for one in choices if judge(one).pins_aligned), None)
        best = best or max(tried, key=lambda one: _merit(tried[one]))
    else:
        best = _first_free(asks, dra)
    if not (found := judge(best)).fits:
        # Other devices may come free.
        return replace(found, permanent=found.permanent and check(view, pod).permanent), best
    if all_ours:
        return found, best
    others = [judge(one) for one in narrowest]
    if refusal := next((one for one in others if not one.fits), None):
        message = f"it depends on which devices kube-scheduler picks; with some, {refusal.message}"
        return replace(refusal, message=message, permanent=False, certain=False), best
    landings = dict.fromkeys(numa for one in (found, *others) for numa in one.landings)
    return replace(found, landings=tuple(landings) if found.landings else ()), best


def _merit(found: Fit) -> tuple[bool, bool]:
    return found.fits, found.pins_aligned is not False


def _with_devices(
    view: NodeView,
    dra: NodeDevices,
    pod: Pod,
    claims: Choice,
    check: Callable[[NodeView, Pod], Fit],
) -> Fit:
    setup = view.state.setup
    pod = beside_claims(pod, claims, setup.machine)
    if not (found := check(view, pod)).fits:
        return found
    warnings = found.decision.warnings if isinstance(found.decision, Admitted) else ()
    causes = [one for one in warnings if APART in one]
    cpus = dict(
        zip((c.name for c in pod.shape.containers), pins(setup, pod.shape).cpus, strict=True)
    )
    for name, numa in pod.shape.claimed_numa:
        needed = cpu_width(setup.machine, cpus[name]) if cpus[name] else 1
        if len(numa) > needed and len(numa) > _least_width(dra, claims):
            causes.append(f"container {name} has its devices spread over NUMA {numa}")
    if not causes:
        return found
    message = f"admitted, not aligned: {'; '.join(causes)}"
    return replace(found, message=message, aligned=False, pins_aligned=False)


def _least_width(dra: NodeDevices, claims: Choice) -> int:
    """Return the fewest NUMA nodes that have so many devices of each driver."""
    devices = {device for claim in claims for _, device in claim.devices}
    widths = []
    for driver, count in Counter(device.id.driver for device in devices).items():
        sizes = Counter(one.numa for one in dra.offer.devices if one.id.driver == driver)
        totals = accumulate(sorted(sizes.values(), reverse=True))
        widths.append(1 + sum(total < count for total in totals))
    return max(widths)


def _claim_by_claim(asks: Sequence[Ask], dra: NodeDevices) -> Iterator[Choice]:
    """Yield the choices that give each group of containers a NUMA node, perhaps not the same."""
    groups = list(dict.fromkeys(ask.need.containers for ask in asks))
    known = sorted({one.numa for one in dra.offer.devices if one.numa is not None})
    for places in islice(product(known, repeat=len(groups)), _MOST_SPLITS * (len(groups) > 1)):
        numa = dict(zip(groups, places, strict=True))
        near = [
            replace(
                ask, devices=tuple(d for d in ask.devices if d.numa == numa[ask.need.containers])
            )
            for ask in asks
        ]
        if found := allocate(near, dra.taken):
            yield found


def _first_free(asks: Sequence[Ask], dra: NodeDevices) -> Choice:
    """Return what kube-scheduler most likely picks, as it tries devices in the listed order."""
    free = [tuple(one for one in ask.devices if one.id not in dra.taken) for ask in asks]
    pairs = list(zip(asks, free, strict=True))
    tries = (
        allocate([replace(ask, devices=own[: ask.request.count + spare]) for ask, own in pairs], ())
        for spare in range(max(map(len, free)))
    )
    return next(filter(None, tries), ())
