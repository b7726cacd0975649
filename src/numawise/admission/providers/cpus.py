"""The CPU manager's static policy, as a hint provider."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from msgspec.structs import replace

from numawise.admission.budget import Budget
from numawise.admission.kubelet.versions import behaviour_of
from numawise.admission.pins import Pins
from numawise.admission.providers.cpu_distribution import Sharing, take_distributed
from numawise.admission.providers.cpu_selection import layout_of, take_packed
from numawise.admission.providers.pod_level import divide, starved
from numawise.admission.topology.hints import Hints, Need, SocketRule
from numawise.admission.topology.masks import preferred_width
from numawise.admission.topology.policy import Affinity
from numawise.admission.topology.provider import Attempt
from numawise.model.decision import (
    SMT_ALIGNMENT_ERROR,
    UNEXPECTED_ADMISSION_ERROR,
    Rejection,
    Shortfall,
)
from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import CpuOption, KubeletConfig
from numawise.model.machine import Machine
from numawise.model.resources import CPU
from numawise.model.shape import Container, ContainerKind
from numawise.model.state import ContainerAllocation, NodeSetup

_MISCOUNTS = "has enough CPUs free, but the kubelet miscounts them as it picks (a kubelet bug)"


class CpuProvider:
    def hints(self, attempt: Attempt, container: Container | None) -> Mapping[str, Hints]:
        setup, shape, pinned = attempt.state.setup, attempt.pod.shape, attempt.pins
        count = pinned.cpus_of(container) if container else pinned.peak_cpus
        if setup.managed or not count:
            return {}
        if pinned.as_one and (rejection := _starved(pinned)):
            return {CPU: Hints(remark=f"it {rejection.cause}")}
        held = EMPTY
        for one in [container] if container else shape.containers:
            if (earlier := attempt.held(one)) and earlier.cpus:
                if len(earlier.cpus) != pinned.cpus_of(one):
                    return {CPU: Hints(remark=f"{one.name} already holds CPUs {earlier.cpus}")}
                held |= earlier.cpus
        if len(held) == count:
            return {CPU: cpu_hints(setup, count, held)}
        reusable = reusable_cpus(attempt.containers)
        hints = cpu_hints(setup, count, attempt.state.free_cpus, reusable | held)
        return {CPU: replace(hints, remark=_reuse_remark(attempt, reusable)) if reusable else hints}

    def allocate(
        self, attempt: Attempt, container: Container, affinity: Affinity
    ) -> Iterator[Attempt | Rejection]:
        setup, pinned = attempt.state.setup, attempt.pins
        count = pinned.cpus_of(container)
        if CPU in pinned.pod_level:
            yield _from_pod_level(attempt, container, affinity)
        elif setup.managed:
            yield attempt
        elif (earlier := attempt.held(container)) and earlier.cpus:
            rechecks = count and behaviour_of(setup.config.version).rechecks_whole_cores
            yield (rechecks and _split_cores(attempt, count)) or attempt.give_cpus(earlier.cpus)
        elif not count:
            yield attempt
        elif isinstance(cpus := _take(attempt, count, affinity), Rejection):
            yield cpus
        else:
            yield _warned(attempt, f"container {container.name}", cpus, count).give_cpus(cpus)


def _starved(pinned: Pins) -> Rejection | None:
    def own(container: Container) -> dict[str, int]:
        return {CPU: count} if (count := pinned.cpus_of(container)) else {}

    return starved(pinned.shape, {CPU: pinned.peak_cpus}, own)


def _from_pod_level(
    attempt: Attempt, container: Container, affinity: Affinity
) -> Attempt | Rejection:
    """Give a container its part. The first takes the pod's CPUs, anew even after a restart."""
    state, pinned = attempt.state, attempt.pins
    if not (whole := attempt.pod_level.cpus if attempt.pod_level else EMPTY):
        found = _starved(pinned) or _take(attempt, pinned.peak_cpus, affinity)
        if isinstance(found, Rejection):
            return found
        whole, state = found, replace(state, taken_cpus=state.taken_cpus | found)
        attempt = _warned(attempt, "the pod", whole, pinned.peak_cpus)
        attempt = attempt.with_pod_level(state, cpus=whole)
    if (parts := _divided(state.setup, pinned, whole)) is None:
        return Rejection(UNEXPECTED_ADMISSION_ERROR, _MISCOUNTS)
    return attempt.cut(cpus=parts[container.name])


@lru_cache(maxsize=1024)
def _divided(setup: NodeSetup, pinned: Pins, whole: IdSet) -> dict[str, IdSet] | None:
    budget, failed = Budget(), []

    def cut(container: Container, left: IdSet) -> IdSet:
        cpus = take_cpus(setup.machine, setup.config, left, pinned.cpus_of(container), budget)
        failed.append(cpus is None)
        return cpus or EMPTY

    parts = divide(pinned.shape, whole, cut)
    return None if any(failed) else parts


@lru_cache(maxsize=1024)
def cpu_hints(setup: NodeSetup, count: int, free: IdSet, reusable: IdSet = EMPTY) -> Hints:
    """Return the hints for `count` CPUs. Each must include all the reusable ones."""
    machine = setup.machine
    within = machine.numa_of(machine.cpus)
    supply = _supply(machine, free, reusable)
    needs: tuple[Need, ...] = (Need(count, supply),)
    if reusable:
        needs += (Need.touching({1 << node for node in machine.numa_of(reusable)}),)
    width = cpu_width(machine, count)
    return Hints(
        within=within,
        needs=needs,
        preferred_width=width,
        socket_rule=_socket_rule(setup, width),
        shortfall=_shortfall(count, supply),
    )


@lru_cache(maxsize=1024)
def cpu_width(machine: Machine, count: int) -> int:
    """Return the preferred number of NUMA nodes. The kubelet counts reserved CPUs as usable."""
    supply = _supply(machine, machine.cpus)
    return preferred_width(sum(mask for mask, _ in supply), (Need(count, supply),))


def take_cpus(
    machine: Machine, config: KubeletConfig, free: IdSet, count: int, budget: Budget
) -> IdSet | None:
    layout, options = layout_of(machine), config.cpu_options
    spread = CpuOption.DISTRIBUTE_ACROSS_CORES in options
    if CpuOption.DISTRIBUTE_ACROSS_NUMA in options:
        unit = layout.threads_per_core if CpuOption.FULL_PCPUS_ONLY in options else 1
        lowered = behaviour_of(config.version).lowers_shares
        rules = Sharing(unit, spread, lowered, lowered and CpuOption.ALIGN_BY_SOCKET in options)
        bits = take_distributed(layout, free.bits, count, rules, budget)
    else:
        by_uncore = CpuOption.ALIGN_BY_UNCORE_CACHE in options
        split = behaviour_of(config.version).splits_uncore_cores
        bits = take_packed(
            layout, free.bits, count, spread=spread, by_uncore=by_uncore, split_cores=split
        )
    return None if bits is None else IdSet(bits)


def _supply(machine: Machine, free: IdSet, reusable: IdSet = EMPTY) -> tuple[tuple[int, int], ...]:
    return tuple(
        (1 << node.id, (cpus & free.bits).bit_count() + (cpus & reusable.bits).bit_count())
        for node in machine.numa_nodes
        if (cpus := node.cpus.bits)
    )


def _shortfall(count: int, supply: tuple[tuple[int, int], ...]) -> Shortfall:
    by_numa = tuple((mask.bit_length() - 1, cpus * 1000) for mask, cpus in supply)
    return Shortfall(CPU, count * 1000, sum(free for _, free in by_numa), by_numa)


def _socket_rule(setup: NodeSetup, width: int) -> SocketRule | None:
    if CpuOption.ALIGN_BY_SOCKET not in setup.config.cpu_options:
        return None
    machine = setup.machine
    per_socket = len(layout_of(machine).numa_nodes) // len(machine.sockets)
    sockets = tuple(machine.numa_of(socket.cpus).bits for socket in machine.sockets)
    return SocketRule(sockets, -(-width // per_socket)) if per_socket else None


def reusable_cpus(containers: Iterable[ContainerAllocation]) -> IdSet:
    """Return the CPUs of the pod's init containers that no later container has claimed."""
    reusable = 0
    for earlier in containers:
        if earlier.kind is ContainerKind.INIT:
            reusable |= earlier.cpus.bits
        else:
            reusable &= ~earlier.cpus.bits
    return IdSet(reusable)


def _reuse_remark(attempt: Attempt, reusable: IdSet) -> str:
    inits = [c.name for c in attempt.containers if c.cpus & reusable]
    numa = attempt.state.setup.machine.numa_of(reusable)
    return f"it must be able to reuse the CPUs of init container {', '.join(inits)} on NUMA {numa}"


def _split_cores(attempt: Attempt, count: int) -> Rejection | None:
    setup = attempt.state.setup
    if CpuOption.FULL_PCPUS_ONLY not in setup.config.cpu_options:
        return None
    threads = layout_of(setup.machine).threads_per_core
    # The kubelet only counts here, and leaves reusable CPUs out of the count.
    usable = attempt.state.free_cpus - setup.machine.whole_cores(setup.reserved_cpus)
    if count % threads:
        cause = f"needs a multiple of {threads} CPUs under full-pcpus-only"
    elif count > len(usable):
        cause = "needs more CPUs than are free on cores without a reserved thread"
    else:
        return None
    shortfall = _shortfall(count, _supply(setup.machine, usable))
    return Rejection(SMT_ALIGNMENT_ERROR, cause, (shortfall,))


def _take(attempt: Attempt, count: int, affinity: Affinity) -> IdSet | Rejection:
    if rejection := _split_cores(attempt, count):
        return rejection
    machine, config = attempt.state.setup.machine, attempt.state.setup.config
    usable = _usable(attempt)
    near = usable & _near(machine, config, affinity)
    cpus = take_cpus(machine, config, near, min(count, len(near)), attempt.budget)
    if cpus is not None and len(cpus) < count:
        rest = take_cpus(machine, config, usable - cpus, count - len(cpus), attempt.budget)
        cpus = None if rest is None else cpus | rest
    if cpus is None:
        cause = "needs more exclusive CPUs than are free" if count > len(usable) else _MISCOUNTS
        shortfall = _shortfall(count, _supply(machine, usable))
        return Rejection(UNEXPECTED_ADMISSION_ERROR, cause, (shortfall,))
    return cpus


def _usable(attempt: Attempt) -> IdSet:
    return attempt.state.free_cpus | reusable_cpus(attempt.containers)


def _warned(attempt: Attempt, who: str, cpus: IdSet, count: int) -> Attempt:
    """Add a warning if the CPUs that are about to be taken are not as many free ones as asked."""
    if stolen := cpus - _usable(attempt):
        fault = f"also gets CPU {stolen}, which is reserved or in use, as cores or sockets differ"
    elif len(cpus) != count:
        fault = f"gets {len(cpus)} CPUs instead of {count}"
    else:
        return attempt
    return replace(attempt, warnings=(*attempt.warnings, f"kubelet bug: {who} {fault}"))


def _near(machine: Machine, config: KubeletConfig, affinity: Affinity) -> IdSet:
    if affinity.numa is None:
        return EMPTY
    cpus = machine.cpus_of(affinity.numa)
    if CpuOption.ALIGN_BY_SOCKET in config.cpu_options:
        return IdSet.union(socket.cpus for socket in machine.sockets if socket.cpus & cpus)
    return cpus
