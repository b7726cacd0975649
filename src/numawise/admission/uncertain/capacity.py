"""A proof by counting, that a set of pods is admitted in any order.

To be refused, a container must find every NUMA node too full. If filling them all takes more than
the other pods ask for, that cannot happen.
"""

from collections import Counter
from collections.abc import Iterable
from math import gcd, inf

from numawise.admission.free import local_resources
from numawise.admission.uncertain.bounds import ANYWHERE, Amounts, Bounds
from numawise.admission.uncertain.proof import affinities, is_narrow, kubelet_pins, reach, widths
from numawise.model.kubelet import CpuOption, Scope, TopologyPolicy
from numawise.model.resources import CPU, Resources, is_memory
from numawise.model.shape import ContainerKind, PodShape, peak
from numawise.model.state import NodeSetup


def cannot_block(bounds: Bounds, counts: Counter[PodShape], total: Resources) -> bool:
    """Tell whether these pods, which ask for `total`, leave a NUMA node for each of them."""
    setup, masks = bounds.setup, list(bounds.most[CPU])
    unaligned = setup.config.topology_policy is TopologyPolicy.NONE
    aligned = {name for name in widths(setup, total) if is_memory(name) or not unaligned}
    parts = [one for shape in counts.elements() for one in kubelet_pins(setup, shape).containers]
    units = [_units(setup, shape) for shape in counts]
    most_cpus = max((one.amount(CPU) for one in parts), default=0)
    if (
        None in units
        or not all(is_memory(name) or name in local_resources(setup) for name in aligned)
        or any(bounds.least[name][ANYWHERE] < total[name] for name in total.keys() - aligned)
        or not bounds.has_whole_cores(total.amount(CPU))
        or (unaligned and CpuOption.DISTRIBUTE_ACROSS_NUMA in setup.config.cpu_options)
        or (CPU in aligned and any(reach(setup, CPU, most_cpus, mask) != mask for mask in masks))
    ):
        return False
    burst = _Burst(bounds, parts, {name: total[name] for name in aligned})
    return all(burst.has_room(*unit) for unit in {unit for own in units for unit in own or ()})


class _Burst:
    """Containers that each take all their aligned resources from one NUMA node."""

    def __init__(self, bounds: Bounds, parts: list[Resources], total: Amounts) -> None:
        self._bounds, self._parts, self._total = bounds, parts, total
        self._masks = list(bounds.most[CPU])
        self._steps = {name: gcd(*(one.amount(name) for one in parts)) for name in total}
        room = {name: max(1, *(bounds.least[name][m] for m in self._masks)) for name in total}
        # Any way to weigh resources against each other gives a proof. These two find the most.
        self._scales = Resources(room), Resources(total)
        self._weights: dict[tuple[Resources, frozenset[str]], float] = {}

    def has_room(self, first: Resources, unit: Resources) -> bool:
        """Tell whether a NUMA node is left for `unit`, if the choice is made for `first`."""
        asks = {name: need for name, need in unit.items() if name in self._total}
        closing = [{r: self._to_close(r, n, mask) for r, n in asks.items()} for mask in self._masks]
        grown = [name for name, need in asks.items() if first.amount(name) < need]
        if any(one[name] < inf for one in closing for name in grown):
            return False
        scarce = frozenset(name for one in closing for name in asks if 0 < one[name] < inf)
        return is_narrow(self._bounds.setup, asks) and any(
            sum(min((n / scale[r] for r, n in one.items()), default=inf) for one in closing)
            > self._weight_of_all(scale, scarce) - _weight(unit, scale, scarce) + 1e-9
            for scale in self._scales
        )

    def _to_close(self, resource: str, need: int, mask: int) -> float:
        """Return what the others must take here to leave too little; inf if they ask for less."""
        slack, step = self._bounds.least[resource][mask] - need, self._steps[resource]
        if slack < 0 or (is_memory(resource) and not self._bounds.is_open(mask)):
            return 0
        amount = (slack // step + 1) * step
        return amount if amount <= self._total[resource] - need else inf

    def _weight_of_all(self, scale: Resources, names: frozenset[str]) -> float:
        if (scale, names) not in self._weights:
            self._weights[scale, names] = sum(_weight(one, scale, names) for one in self._parts)
        return self._weights[scale, names]


def _weight(part: Resources, scale: Resources, names: Iterable[str]) -> float:
    """Return the most that one container adds towards filling the NUMA node that it is on."""
    return max((part.amount(name) / scale[name] for name in names), default=0)


def _units(setup: NodeSetup, shape: PodShape) -> list[tuple[Resources, Resources]] | None:
    """Return what must each be on one NUMA node: the part that chooses the node, and the whole."""
    config, found = setup.config, [asks for asks, _ in affinities(setup, shape)]
    if None in found:
        return None
    pairs = zip(shape.containers, kubelet_pins(setup, shape).containers, strict=True)
    parts = [(container.kind, one) for container, one in pairs if one]
    ties = [kind is ContainerKind.INIT and not all(map(is_memory, one)) for kind, one in parts]
    if not any(ties) or config.scope is Scope.POD or config.topology_policy is TopologyPolicy.NONE:
        units = [Resources((r, n) for r, n in asks.items() if n) for asks in found if asks]
        return [(unit, unit) for unit in units]
    # Init containers that come first, and reuse each other's CPUs, tie the pod to one NUMA node.
    leading = all(ties[at] and CPU in parts[at][1] for at in range(sum(ties)))
    return [(parts[0][1], peak(parts))] if leading else None
