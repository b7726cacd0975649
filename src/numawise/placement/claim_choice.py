"""Which of a node's free devices a pod's claims get: those beside its CPUs, if they can."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, islice

from msgspec import Struct

from numawise.admission.uncertain.verdict import landing
from numawise.cluster.view import NodeView
from numawise.model.decision import Admitted
from numawise.model.dra import SLOT, Claimed, Need, NodeDevice, NodeDevices
from numawise.model.fit import Fit
from numawise.model.idset import EMPTY, IdSet
from numawise.model.pod import Pod
from numawise.placement.allocator import Ask, allocate
from numawise.placement.beside import fit_beside
from numawise.placement.claims import devices_of

_NUMA_SETS = 64


class Claims(Struct, frozen=True):
    """A pod's claims on one node. `asks` are the requests that have no devices yet."""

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
        ids, taken = set(numa), self.dra.taken
        if any(d.numa is not None and d.numa not in ids for d in devices_of(self.fixed)):
            return None
        found = allocate(self.asks, taken, lambda _, d: d.numa in ids)
        if found is None and any(d.numa is None for d in self.dra.offer.devices):
            return allocate(self.asks, taken, lambda _, d: d.numa is None or d.numa in ids)
        return found

    def narrowest(self) -> Iterator[tuple[IdSet, tuple[Claimed, ...]]]:
        """Yield the allocations on the fewest NUMA nodes, those with the fewest free first."""
        by_numa, taken = self.dra.offer.by_numa, self.dra.taken
        ids = sorted(by_numa, key=lambda numa: len(by_numa[numa] - taken))
        for width in range(1, len(ids) + 1):
            sets = map(IdSet.of, islice(combinations(ids, width), _NUMA_SETS))
            fitting = ((numa, own) for numa in sets if (own := self.on(numa)) is not None)
            if first := next(fitting, None):
                yield first
                yield from fitting
                return
        yield EMPTY, allocate(self.asks, self.dra.taken) or ()


def choose(
    view: NodeView, pod: Pod, claims: Claims, check: Callable[[NodeView, Pod], Fit]
) -> tuple[Fit, tuple[Claimed, ...]]:
    """Return the verdict and the new allocation. Our own agent pins beside the devices."""
    if view.dra and view.states and view.state.setup.managed:
        narrowest = (new for _, new in claims.narrowest())
        return fit_beside(view, pod, claims.fixed, claims.asks, narrowest, check)
    if not (found := check(view, pod)).fits:
        return found, ()
    if not found.numa:
        return found, next(claims.narrowest())[1]
    places = {need.name: near(view, found, need) for need in claims.needs}

    def is_near(need: Need, device: NodeDevice) -> bool:
        return device.numa is not None and device.numa in places[need.name]

    beside = allocate(claims.asks, claims.dra.taken, is_near, _slots(found))
    if beside is None:
        beside = claims.on(found.numa)
    return found, next(claims.narrowest())[1] if beside is None else beside


def near(view: NodeView, found: Fit, need: Need) -> IdSet:
    """Return the NUMA nodes of the containers that use the claim, or else those of the pod."""
    decision = found.decision
    parts = decision.placement.containers if isinstance(decision, Admitted) else ()
    own = landing(view.state.setup, tuple(one for one in parts if one.name in need.containers))
    return own or found.numa


def _slots(found: Fit) -> Counter[int | None]:
    decision = found.decision
    held = decision.placement.devices if isinstance(decision, Admitted) else ()
    return Counter(min(one.numa) for one in held if one.resource == SLOT and one.numa)
