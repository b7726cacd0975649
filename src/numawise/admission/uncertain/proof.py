"""Admission by bounds alone: it proves that every state within them admits a pod, or nothing.

More room is not always better: a first container may land on a NUMA node that is too small for the
next. So each container is followed to every NUMA node that it may land on.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations, islice
from math import comb

from msgspec.structs import replace

from numawise.admission.budget import Budget
from numawise.admission.free import local_resources
from numawise.admission.kubelet.features import admits_as_one
from numawise.admission.kubelet.setup import empty_node
from numawise.admission.kubelet.versions import behaviour_of
from numawise.admission.pins import Pins, pins
from numawise.admission.providers.cpus import cpu_width, take_cpus
from numawise.admission.providers.devices import device_width, hinted_numa
from numawise.admission.providers.memory import memory_width
from numawise.admission.topology.masks import total_distance
from numawise.admission.topology.policy import distances_of
from numawise.admission.uncertain.bounds import (
    ANYWHERE,
    Amounts,
    Bounds,
    hull_of,
    is_regular,
    spanning,
)
from numawise.model.idset import IdSet, ids_of
from numawise.model.kubelet import STRICT_POLICIES, CpuOption, TopologyPolicy
from numawise.model.resources import CPU, Resources, is_memory
from numawise.model.shape import Container, ContainerKind, PodShape, peak
from numawise.model.state import NodeSetup

_MAX_MASKS = 256
_MAX_BRANCHES = 16
_MAX_PARTS = 8


def admitted(bounds: Bounds, shape: PodShape) -> Bounds | None:
    """Return the bounds after a pod that is surely admitted within them, or else None.

    The engine must have admitted the pod in one state, as that rules out what no room can mend.
    """
    found = admissions(bounds, shape)
    return hull_of(found) if found else None


def admissions(
    bounds: Bounds, shape: PodShape, *, leaving: bool = False, started: bool = False
) -> list[Bounds] | None:
    """Do as `admitted` does, but keep the bounds after each landing apart.

    `leaving` says that the pod may be released at any time, and `started` that its init memory is.
    """
    branches = [replace(bounds, landings=frozenset([0]), preferred=True)]
    for asks, unit in affinities(bounds.setup, shape):
        after = []
        for before in branches if asks != {} else ():
            if asks is None or not (found := _land(before, asks, unit, leaving)):
                return None
            after += found
        branches = ([hull_of(after)] if len(after) > _MAX_BRANCHES else after) or branches
    for number, one in enumerate(branches):
        branches[number] = one = one.copy()
        for (resource, mask), (_, most) in one.reusable.items():
            one.take(resource, mask, 0 if started and is_memory(resource) else most)
        one.reusable = {}
        if one.cpus is not None and (one.cpus != bounds.cpus or one.init_cpus):
            one.count_cpus(one.cpus - one.init_cpus)
    return branches


def kubelet_pins(setup: NodeSetup, shape: PodShape) -> Pins:
    """Return what the kubelet itself pins, which on a managed node is only devices."""
    return pins(_unmanaged(setup) if setup.managed else setup, shape)


@lru_cache(maxsize=8192)
def _unmanaged(setup: NodeSetup) -> NodeSetup:
    return replace(setup, managed=False)


def widths(setup: NodeSetup, asks: Amounts) -> dict[str, int]:
    """Return the preferred number of NUMA nodes for each resource that gives hints."""
    memory = {resource: size for resource, size in asks.items() if is_memory(resource)}
    found = dict.fromkeys(memory, memory_width(empty_node(setup).memory, memory) if memory else 0)
    for resource, amount in asks.items():
        if resource == CPU:
            found[CPU] = cpu_width(setup.machine, amount // 1000)
        elif resource not in memory and (width := device_width(setup, resource, amount)):
            found[resource] = width
    return found


def is_narrow(setup: NodeSetup, asks: Amounts | None) -> bool:
    return asks is not None and set(widths(setup, asks).values()) <= {1}


def after_any_decision(bounds: Bounds, shape: PodShape) -> list[Bounds]:
    """Return bounds that together hold a pod's refusal, and its admission anywhere."""
    setup, policy = bounds.setup, bounds.setup.config.topology_policy
    strict = policy is TopologyPolicy.SINGLE_NUMA_NODE or (
        policy is TopologyPolicy.RESTRICTED
        and behaviour_of(setup.config.version).guards_memory_groups
    )
    units, pinned = affinities(setup, shape), kubelet_pins(setup, shape)
    singly = strict and all(is_narrow(setup, asks) for asks, _ in units)
    total, masks = Resources.total(pinned.containers), [ANYWHERE]
    if (
        singly
        and len(units) == 1
        and all(is_memory(r) or r in local_resources(setup) for r in total)
    ):
        masks = [reach(setup, CPU, total.amount(CPU), mask) for mask in bounds.most[CPU]]
    found = [bounds.copy() for _ in masks]
    for after, mask in zip(found, masks, strict=True):
        after.may_take(total, mask, singly=singly)
    return found


_Unit = Sequence[tuple[Container, Resources]]
"""Containers that share one affinity, each with what is pinned for it."""


def affinities(setup: NodeSetup, shape: PodShape) -> list[tuple[Amounts | None, _Unit]]:
    """Return what each affinity is chosen for, and its containers. None is beyond these rules."""
    config, pinned = setup.config, kubelet_pins(setup, shape)
    pairs = list(zip(shape.containers, pinned.containers, strict=True))
    if (
        pinned.memory
        and not pinned.as_one
        and behaviour_of(config.version).pins_empty_memory
        and not all(any(map(is_memory, one)) for one in pinned.containers)
    ):
        return [(None, pairs)]
    units = [pairs] if admits_as_one(config) else ([pair] for pair in pairs)
    return [(_asks(pinned, unit), unit) for unit in units]


def _asks(pinned: Pins, unit: _Unit) -> Amounts | None:
    """Return what the hints are for. None is for hugepages that the kubelet would overlook."""
    # Asking for 0 devices still gives hints.
    named = {r: 0 for container, _ in unit for r in container.requests if r in pinned.devices}
    if len(unit) == 1:
        return named | dict(unit[0][1])
    asks = named | dict(peak((container.kind, amounts) for container, amounts in unit))
    apps = {r for container, one in unit if container.kind is ContainerKind.APP for r in one}
    return None if any(is_memory(r) and r not in apps for r in asks) else asks


def _land(bounds: Bounds, asks: Amounts, unit: _Unit, leaving: bool) -> list[Bounds] | None:
    """Return the bounds after each affinity that these containers may get."""
    policy = bounds.setup.config.topology_policy
    aligned = widths(bounds.setup, asks)
    if policy is TopologyPolicy.NONE:  # only the memory manager still looks for a hint
        aligned = {resource: width for resource, width in aligned.items() if is_memory(resource)}
    masks = _candidates(bounds, {r: asks[r] for r in aligned}, set(aligned.values()))
    if masks is None:
        if policy in STRICT_POLICIES or not _finds_memory_somehow(bounds, asks, len(unit)):
            return None
        masks, aligned = [0], {}
    after = []
    for mask in masks:
        after.append(one := bounds.copy())
        one.preferred &= bool(mask) and policy is not TopologyPolicy.NONE
        for container, amounts in unit:
            places = {r: mask if r in aligned else ANYWHERE for r in amounts}
            if not all(_give(one, container, r, n, places[r], leaving) for r, n in amounts.items()):
                return None
    return after


def _candidates(bounds: Bounds, asks: Amounts, needed: set[int]) -> list[int] | None:
    """Return the preferred masks that may win, up to the first that is sure to be a hint.

    None means that none is sure to be.
    """
    if not asks:
        return [0]
    if len(needed) > 1:
        return None
    may_tie = must_tie = 0
    for (resource, mask), (least, most) in bounds.reusable.items():
        if resource in asks and not is_memory(resource):
            may_tie |= mask if most else 0
            must_tie |= mask if least and not mask & mask - 1 else 0
    found, has_memory, hinted = [], any(map(is_memory, asks)), _hinted(bounds.setup, asks)
    for mask in _masks(bounds.setup, *needed):
        bits = [1 << numa for numa in ids_of(mask)]
        if mask & ~hinted or must_tie & ~mask:
            continue
        if any(sum(bounds.most[r][b] for b in bits) < asks[r] for r in asks):
            continue
        found.append(mask)
        if (
            not may_tie & ~mask
            and all(_surely_usable(bounds, r, mask) >= amount for r, amount in asks.items())
            and (not has_memory or bounds.is_open(mask))
        ):
            return found
    return None


def _hinted(setup: NodeSetup, asks: Amounts) -> int:
    """Return the NUMA nodes that the hints of every device resource can name."""
    mask = setup.machine.numa_ids.bits
    for resource in asks.keys() & setup.devices_by_resource.keys():
        mask &= hinted_numa(setup, resource).bits or mask  # with none, it gives no hints
    return mask


def _surely_usable(bounds: Bounds, resource: str, mask: int) -> int:
    """An init container that got here, however little was sure to be free, leaves its part."""
    left, _ = (0, 0) if mask & mask - 1 else bounds.reusable.get((resource, mask), (0, 0))
    free = bounds.surely_free(resource, mask)
    return max(free, left) if left else free


@lru_cache(maxsize=4096)
def _masks(setup: NodeSetup, width: int) -> list[int]:
    """Return the masks of this width, in the order that the kubelet prefers them."""
    config, ids = setup.config, list(setup.machine.numa_ids)
    single = config.topology_policy is TopologyPolicy.SINGLE_NUMA_NODE
    if (single and width > 1) or comb(len(ids), width) > _MAX_MASKS:
        return []
    masks = sorted(sum(1 << numa for numa in some) for some in combinations(ids, width))
    merges = not single and config.topology_policy is not TopologyPolicy.NONE
    if config.prefer_closest_numa_nodes and merges:
        masks.sort(key=lambda mask: total_distance(mask, distances_of(setup.machine)))
    return masks


def _finds_memory_somehow(bounds: Bounds, asks: Amounts, containers: int) -> bool:
    """Tell whether a kubelet that needs no preferred hint surely finds room for the memory."""
    memory = {resource: size for resource, size in asks.items() if is_memory(resource)}
    if not memory:
        return True
    groups, machine = frozenset[int]().union(*bounds.groups.values()), bounds.setup.machine
    # Merged hints could name a part of a wide group, or no NUMA node that has the memory.
    if bounds.setup.config.topology_policy is TopologyPolicy.BEST_EFFORT and (
        containers > 1
        or any(group.bit_count() > 2 or group == ANYWHERE for group in groups)
        or machine.numa_of(machine.cpus).bits & _hinted(bounds.setup, asks) != machine.numa_ids.bits
    ):
        return False
    untouched = sum(mask for mask, own in bounds.groups.items() if not own)
    return any(
        bounds.is_open(mask) and all(bounds.surely_free(r, mask) >= n for r, n in memory.items())
        for mask in {untouched, *groups} - {0, ANYWHERE}
    )


def _give(
    bounds: Bounds, container: Container, resource: str, amount: int, mask: int, leaving: bool
) -> bool:
    """Change the bounds for one resource of one container. Tell whether it is sure to get it."""
    setup, is_init = bounds.setup, container.kind is ContainerKind.INIT
    if resource == CPU and not _finds_cpus(bounds, amount, mask):
        return False
    if resource in setup.devices_by_resource and _ignores_affinity(setup, resource):
        mask = ANYWHERE
    if is_memory(resource):
        bounds.pin(resource, mask, amount)
    elif bounds.least[resource][ANYWHERE] < amount and mask == ANYWHERE:
        return False
    elif mask != ANYWHERE:
        mask = reach(setup, resource, amount, mask)
    if resource == CPU:
        _pick_cpus(bounds, amount // 1000, mask, is_init, leaving)
    is_single = not mask & mask - 1
    _note_landing(bounds, resource, amount, mask, is_init)
    if is_memory(resource) and not is_single:
        # Reuse needs a hint for exactly this group, so the room must be there without it.
        enough = mask == ANYWHERE or bounds.surely_free(resource, mask) >= amount
        bounds.take(resource, mask, amount)
        return enough
    _reuse(bounds, resource, mask, amount, is_init)
    if not is_init:
        bounds.take(resource, mask, amount)
        if is_single and not leaving and (resource != CPU or is_regular(setup)):
            bounds.most[resource][mask] -= amount
    return True


def _ignores_affinity(setup: NodeSetup, resource: str) -> bool:
    """On one NUMA node this policy gives no affinity, so devices that are on none compete too."""
    return (
        len(setup.machine.numa_nodes) == 1
        and setup.config.topology_policy is TopologyPolicy.SINGLE_NUMA_NODE
        and resource not in local_resources(setup)
    )


def _pick_cpus(bounds: Bounds, count: int, mask: int, is_init: bool, leaving: bool) -> None:
    """Follow the CPU manager's own choice while the free CPUs and the affinity are both known."""
    setup, free, picked = bounds.setup, bounds.cpus, None
    known = setup.config.topology_policy is TopologyPolicy.NONE or not mask & mask - 1
    if free is not None and known and not leaving:
        near = free & setup.machine.cpus_of(IdSet(mask & setup.machine.numa_ids.bits))
        picked = take_cpus(setup.machine, setup.config, near, count, Budget())
    if free is None or picked is None:
        bounds.cpus = None
    elif is_init and picked <= free:
        bounds.init_cpus |= picked
    else:  # a kubelet that miscounts uneven cores takes CPUs that are in use
        bounds.cpus = free - picked if picked <= free else None


def _finds_cpus(bounds: Bounds, amount: int, mask: int) -> bool:
    """Check what the CPU policy's options demand beyond a hint."""
    setup = bounds.setup
    options = setup.config.cpu_options
    if (
        CpuOption.DISTRIBUTE_ACROSS_NUMA in options
        and reach(setup, CPU, amount, mask).bit_count() > 1
    ):
        return False  # it can fail, or hang
    reusable = sum(most for (name, _), (_, most) in bounds.reusable.items() if name == CPU)
    return bounds.has_whole_cores(amount + reusable)


def reach(setup: NodeSetup, resource: str, amount: int, mask: int) -> int:
    """Return the NUMA nodes that lose some of the resource under this affinity."""
    machine = setup.machine
    if mask == ANYWHERE or resource in spanning(setup):
        return machine.numa_ids.bits
    if resource != CPU:
        return mask
    # A socket that looks unused is taken whole, wherever it reaches.
    whole = not is_regular(setup) and amount // 1000 >= len(machine.cpus) // len(machine.sockets)
    if whole or CpuOption.ALIGN_BY_SOCKET in setup.config.cpu_options:
        sockets = (machine.numa_of(socket.cpus).bits for socket in machine.sockets)
        for socket in [one for one in sockets if one & mask]:
            mask |= socket
    return mask


def _note_landing(bounds: Bounds, resource: str, amount: int, mask: int, is_init: bool) -> None:
    """Count what `landing` does: not init memory, nor devices that nothing aligns."""
    setup, is_device = bounds.setup, resource != CPU and not is_memory(resource)
    unaligned = setup.config.topology_policy is TopologyPolicy.NONE and not setup.managed
    if bounds.landings is None or (is_device and unaligned) or (is_memory(resource) and is_init):
        return
    parts = [mask]
    if mask == ANYWHERE or (mask & mask - 1 and not is_memory(resource)):
        nodes = [1 << numa for numa in ids_of(setup.machine.numa_ids.bits & mask)]
        sizes = range(1, len(nodes) + 1)
        if is_device:
            nodes = [numa for numa in nodes if bounds.most[resource][numa]]
            widest = len(nodes) if resource in spanning(setup) else min(amount, len(nodes))
            sizes = range(resource in local_resources(setup), widest + 1)
        subsets = (sum(some) for size in sizes for some in combinations(nodes, size))
        parts = list(islice(subsets, _MAX_PARTS + 1))
    landings = frozenset(old | new for old in bounds.landings for new in parts)
    bounds.landings = landings if len(parts) <= _MAX_PARTS else None


def _reuse(bounds: Bounds, resource: str, mask: int, amount: int, is_init: bool) -> None:
    """Follow what init containers leave. It counts as free until the pod is through."""
    least, most = bounds.reusable.get((resource, mask), (0, 0))
    # Devices and memory are reused first, but the CPU manager may pick fresh CPUs instead.
    if is_init:
        most = most + amount if resource == CPU else max(most, amount)
        bounds.reusable[resource, mask] = max(least, amount), most
        return
    for (name, other), (least, most) in bounds.reusable.items():
        if name == resource:
            # Asked for as many from the same CPUs, it picks the same again.
            same = least == most == amount and not mask & mask - 1
            used = amount if other == mask and (resource != CPU or same) else 0
            bounds.reusable[name, other] = max(least - amount, 0), max(most - used, 0)
