"""Whether pods are all admitted in order of creation, as a restarted kubelet sorts them.

Pods that were created in the same second may come in any order.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from math import gcd, inf, prod

from numawise.admission.budget import Budget, NoAnswer
from numawise.admission.cache import outcomes
from numawise.admission.free import local_resources
from numawise.admission.pins import Pins, pins
from numawise.admission.uncertain import managed
from numawise.admission.uncertain.bounds import ANYWHERE, Amounts, Bounds
from numawise.admission.uncertain.proof import admitted, affinities, kubelet_pins, reach, widths
from numawise.admission.uncertain.search import SEARCH_BUDGET
from numawise.admission.uncertain.states import Arrival, States
from numawise.admission.uncertain.verdict import surely_admitted
from numawise.model.kubelet import CpuOption, Scope, TopologyPolicy
from numawise.model.pod import Pod
from numawise.model.resources import CPU, Resources, is_memory
from numawise.model.shape import ContainerKind, PodShape, peak
from numawise.model.state import NodeSetup

_STEP = 4
"""What one pod in one order costs of the search's budget."""

_Second = Counter[Hashable]
"""How many pods of each kind were created in one second."""


def admitted_by_creation(states: States, pods: Sequence[Pod]) -> bool:
    """The pods are in bind order, in which all are admitted. `states` are those before them."""
    setup = states.first.setup
    pods = [pod for pod in pods if pins(setup, pod.shape).held]
    kinds = [_kind(setup, pod) for pod in pods]
    by_created: dict[str, _Second] = {}
    for pod, kind in zip(pods, kinds, strict=True):
        by_created.setdefault(pod.created, Counter())[kind] += 1
    seconds = [by_created[created] for created in sorted(by_created)]
    only_order = all(len(second) == 1 for second in seconds)
    if only_order and [kind for second in seconds for kind in second.elements()] == kinds:
        return True
    if _kubelet_admits_any_order(states.bounds, pods) and _agent_admits_any_order(states, pods):
        return True
    least_steps = sum(prod(count + 1 for count in second.values()) - 1 for second in seconds)
    if least_steps * _STEP > SEARCH_BUDGET:
        return False
    by_kind: dict[Hashable, list[Pod]] = {}
    for pod, kind in zip(pods, kinds, strict=True):
        by_kind.setdefault(kind, []).append(pod)
    try:
        return _each_order(states, seconds, by_kind, Budget(SEARCH_BUDGET), set())
    except NoAnswer:
        return False


def _kind(setup: NodeSetup, pod: Pod) -> Hashable:
    """Return a value that is equal for pods that are pinned alike, whatever else they ask for."""
    if setup.managed:
        return pod.shape, pod.prediction and pod.prediction.numa
    pinned = pins(setup, pod.shape)
    named = tuple((one.kind, pinned.devices & set(one.requests)) for one in pod.shape.containers)
    return pinned.containers, named


def _each_order(
    states: States,
    seconds: list[_Second],
    left: dict[Hashable, list[Pod]],
    budget: Budget,
    seen: set[Hashable],
) -> bool:
    if (key := (states.key, frozenset(seconds[0].items()), len(seconds))) in seen:
        return True
    seen.add(key)
    for kind in seconds[0]:
        budget.spend(_STEP)
        pod, *alike = left[kind]
        if not surely_admitted(states, pod, budget):
            return False
        rest = list(filter(None, [seconds[0] - Counter([kind]), *seconds[1:]]))
        if rest and not _each_order(states.with_pod(pod), rest, left | {kind: alike}, budget, seen):
            return False
    return True


def _agent_admits_any_order(states: States, pods: Sequence[Pod]) -> bool:
    """Tell whether each pod has room wherever the others go, or goes where its binding says."""
    first, setup = states.first, states.first.setup
    if not setup.managed:
        return True
    everyone = [*(step.pod for step in states.steps if isinstance(step, Arrival)), *pods]
    total = _total(setup, Counter(pod.shape for pod in pods))
    if all(
        managed.admits_unsteered(
            first,
            [other for other in everyone if other is not pod],
            _beside(states.bounds, total, pod.shape),
            pod.shape,
        )
        for pod in {managed.kind(setup, pod.shape): pod for pod in pods}.values()
    ):
        return True
    steps, state = list(states.steps), first
    for pod in pods:
        decision = outcomes(state, pod)[0]
        steps.append(step := Arrival.of(pod, decision))
        if managed.unsteered(first, [step]):
            return False
        state = step.applied(state, decision)
    return not managed.unsteered(state, steps)


def _kubelet_admits_any_order(bounds: Bounds, pods: Sequence[Pod]) -> bool:
    counts = Counter(pod.shape for pod in pods if kubelet_pins(bounds.setup, pod.shape).held)
    total = _total(bounds.setup, counts)
    return _cannot_block(bounds, counts, total) or _fit_beside_all(bounds, list(counts), total)


def _total(setup: NodeSetup, counts: Counter[PodShape]) -> Resources:
    return Resources.total(c for s in counts.elements() for c in kubelet_pins(setup, s).containers)


def _beside(bounds: Bounds, total: Resources, shape: PodShape, *, singly: bool = False) -> Bounds:
    """Return the bounds if all other pods have taken from every NUMA node."""
    others = total - Resources.total(kubelet_pins(bounds.setup, shape).containers)
    (crowded := bounds.copy()).take_anywhere(others, singly=singly)
    return crowded


def _fit_beside_all(bounds: Bounds, shapes: list[PodShape], total: Resources) -> bool:
    setup = bounds.setup
    singly = all(
        asks is not None and _is_narrow(setup, asks)
        for shape in shapes
        for asks, _ in affinities(setup, shape)
    )
    for shape in shapes:
        after = admitted(_beside(bounds, total, shape, singly=singly), shape)
        # A pod that may spread its memory after all would break what was assumed for the others.
        if after is None or (singly and any(ANYWHERE in one for one in after.groups.values())):
            return False
    return True


def _is_narrow(setup: NodeSetup, asks: Amounts) -> bool:
    return set(widths(setup, asks).values()) <= {1}


def _cannot_block(bounds: Bounds, counts: Counter[PodShape], total: Resources) -> bool:
    """Tell whether all the pods together are too small to close every NUMA node to any of them."""
    setup, masks = bounds.setup, list(bounds.most[CPU])
    unaligned = setup.config.topology_policy is TopologyPolicy.NONE
    aligned = {name for name in widths(setup, total) if is_memory(name) or not unaligned}
    parts = [one for shape in counts.elements() for one in kubelet_pins(setup, shape).containers]
    units = [_units(setup, kubelet_pins(setup, shape)) for shape in counts]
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
    steps = {name: gcd(*(one.amount(name) for one in parts)) for name in aligned}

    def share(name: str, need: int, mask: int) -> float:
        """Return the part of the total that others must take here to leave too little."""
        slack = bounds.least[name][mask] - need
        if slack < 0 or (is_memory(name) and not bounds.is_open(mask)):
            return 0
        needed = (slack // steps[name] + 1) * steps[name]
        return needed / total[name] if needed <= total[name] - need else inf

    def weight(part: Resources, names: Iterable[str]) -> float:
        """Return the most that one container adds towards closing the NUMA node that it is on."""
        return max((part.amount(name) / total[name] for name in names), default=0)

    @cache
    def weight_of_all(names: frozenset[str]) -> float:
        return sum(weight(part, names) for part in parts)

    def has_room(first: Resources, unit: Resources) -> bool:
        asks = {name: need for name, need in unit.items() if name in aligned}
        shares = [{name: share(name, need, mask) for name, need in asks.items()} for mask in masks]
        # The first container chooses the NUMA node, so the rest must fit wherever it does.
        grown = [name for name, need in asks.items() if first.amount(name) < need]
        if any(one[name] < inf for one in shares for name in grown) or not _is_narrow(setup, asks):
            return False
        scarce = frozenset(name for one in shares for name in asks if 0 < one[name] < inf)
        to_close = sum(min(one.values(), default=inf) for one in shares)
        return to_close > weight_of_all(scarce) - weight(unit, scarce) + 1e-9

    return all(has_room(*unit) for unit in {unit for own in units for unit in own or ()})


def _units(setup: NodeSetup, pinned: Pins) -> list[tuple[Resources, Resources]] | None:
    """Return what must each be on one NUMA node: the part that chooses the node, and the whole."""
    found = [asks for asks, _ in affinities(setup, pinned.shape)]
    if None in found:
        return None
    units = [Resources((r, n) for r, n in asks.items() if n) for asks in found if asks]
    parts = [
        (c.kind, one)
        for c, one in zip(pinned.shape.containers, pinned.containers, strict=True)
        if one
    ]
    ties = [kind is ContainerKind.INIT and not all(map(is_memory, one)) for kind, one in parts]
    config = setup.config
    if not any(ties) or config.scope is Scope.POD or config.topology_policy is TopologyPolicy.NONE:
        return [(unit, unit) for unit in units]
    # Init containers that come first, and reuse each other's CPUs, tie the pod to one NUMA node.
    leading = all(CPU in one for _, one in parts[: sum(ties)]) and all(ties[: sum(ties)])
    return [(parts[0][1], peak(parts))] if leading else None
