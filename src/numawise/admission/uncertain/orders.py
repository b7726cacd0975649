"""Whether pods are all admitted in order of creation, as a restarted kubelet sorts them.

Pods that were created in the same second may come in any order.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import groupby
from math import gcd, inf

from msgspec.structs import replace

from numawise.admission.budget import Budget, NoAnswer
from numawise.admission.free import local_resources
from numawise.admission.pins import pins
from numawise.admission.uncertain.bounds import ANYWHERE, Bounds, admitted, widths
from numawise.admission.uncertain.states import States
from numawise.model.kubelet import CpuOption, Scope, TopologyPolicy
from numawise.model.pod import Pod
from numawise.model.resources import CPU, Resources, is_memory
from numawise.model.shape import ContainerKind, PodShape
from numawise.model.state import NodeSetup

_BUDGET = 48


def admitted_by_creation(states: States, pods: Sequence[Pod]) -> bool:
    """The pods are in bind order, in which all are admitted. `states` are those before them."""
    if states.first.setup.managed:  # our agent follows the bindings, so only devices are at stake
        setup = replace(states.first.setup, managed=False)
        states = States(replace(states.first, setup=setup, memory=()), states.leaving)
    setup = states.first.setup
    pods = [pod for pod in pods if pins(setup, pod.shape).held]
    kinds = [_kind(setup, pod.shape) for pod in pods]
    shapes = dict(zip(kinds, (pod.shape for pod in pods), strict=True))
    by_second = [
        Counter(kind for _, kind in group)
        for _, group in groupby(
            sorted(
                zip((pod.created for pod in pods), kinds, strict=True), key=lambda pair: pair[0]
            ),
            lambda pair: pair[0],
        )
    ]
    only_order = all(len(second) == 1 for second in by_second)
    if only_order and [kind for second in by_second for kind in second.elements()] == kinds:
        return True
    counts = Counter(shapes[kind] for kind in kinds)
    if _cannot_block(states.bounds, counts) or _fit_beside_all(states.bounds, counts):
        return True
    try:
        return _each_order(states.bounds, by_second, shapes, Budget(_BUDGET))
    except NoAnswer:
        return False


def _kind(setup: NodeSetup, shape: PodShape) -> Hashable:
    """Return a value that is equal for pods that are pinned alike, whatever else they ask for."""
    pinned = pins(setup, shape)
    return pinned.containers, pinned.devices, tuple(one.kind for one in shape.containers)


def _total(setup: NodeSetup, counts: Counter[PodShape]) -> Resources:
    return Resources.total(one for s in counts.elements() for one in pins(setup, s).containers)


def _is_narrow(setup: NodeSetup, asks: Resources) -> bool:
    return set(widths(setup, asks).values()) <= {1}


def _units(setup: NodeSetup, shape: PodShape) -> list[Resources]:
    """Return what must each find one affinity."""
    containers = [one for one in pins(setup, shape).containers if one]
    return [Resources.total(containers)] if setup.config.scope is Scope.POD else containers


def _cannot_block(bounds: Bounds, counts: Counter[PodShape]) -> bool:
    """Tell whether all the pods together are too small to close every NUMA node to any of them."""
    setup, total = bounds.setup, _total(bounds.setup, counts)
    units = {unit for shape in counts for unit in _units(setup, shape)}
    ties = any(
        container.kind is ContainerKind.INIT and not all(map(is_memory, amounts))
        for shape in counts
        for container, amounts in zip(shape.containers, pins(setup, shape).containers, strict=True)
    )
    if (
        setup.config.topology_policy is TopologyPolicy.NONE
        or setup.config.cpu_options - {CpuOption.STRICT_RESERVATION, CpuOption.FULL_PCPUS_ONLY}
        or not all(is_memory(name) or name in local_resources(setup) for name in total)
        or (ties and setup.config.scope is Scope.CONTAINER)
        or not all(_is_narrow(setup, unit) for unit in units)
    ):
        return False
    parts = [one for shape in counts for one in pins(setup, shape).containers]
    steps = {name: gcd(*(one.amount(name) for one in parts)) for name in total}

    def share(unit: Resources, name: str, mask: int) -> float:
        """Return the part of the others' requests that it takes to leave too little here."""
        slack, others = bounds.least[name][mask] - unit[name], total[name] - unit[name]
        if slack < 0 or (is_memory(name) and not bounds.is_open(mask)):
            return 0
        needed = (slack // steps[name] + 1) * steps[name]
        return needed / others if needed <= others else inf

    for unit in units:
        shares = [{name: share(unit, name, mask) for name in unit} for mask in bounds.most[CPU]]
        useful = {name for by_name in shares for name in unit if 0 < by_name[name] < inf}
        if sum(min(by_name.values()) for by_name in shares) <= len(useful) + 1e-9:
            return False
    return _has_whole_cores(bounds, total)


def _has_whole_cores(bounds: Bounds, total: Resources) -> bool:
    setup = bounds.setup
    if CpuOption.FULL_PCPUS_ONLY not in setup.config.cpu_options:
        return True
    split = setup.machine.whole_cores(setup.reserved_cpus) - setup.reserved_cpus
    return bounds.least[CPU][ANYWHERE] - len(split) * 1000 >= total.amount(CPU)


def _fit_beside_all(bounds: Bounds, counts: Counter[PodShape]) -> bool:
    """Tell whether each pod is admitted even if all others have taken from every NUMA node."""
    setup, total = bounds.setup, _total(bounds.setup, counts)
    singly = all(_is_narrow(setup, unit) for shape in counts for unit in _units(setup, shape))
    for shape in counts:
        others = total - Resources.total(pins(setup, shape).containers)
        (crowded := bounds.copy()).take_anywhere(others, singly=singly)
        after = admitted(crowded, shape)
        # A pod that may spread its memory after all would break what was assumed for the others.
        if after is None or (singly and any(ANYWHERE in one for one in after.groups.values())):
            return False
    return True


def _each_order(
    bounds: Bounds,
    seconds: list[Counter[Hashable]],
    shapes: dict[Hashable, PodShape],
    budget: Budget,
) -> bool:
    if not seconds:
        return True
    for kind in seconds[0]:
        budget.spend()
        rest = list(filter(None, [seconds[0] - Counter([kind]), *seconds[1:]]))
        after = admitted(bounds, shapes[kind])
        if after is None or not _each_order(after, rest, shapes, budget):
            return False
    return True
