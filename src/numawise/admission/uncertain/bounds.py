"""The least and the most that can be free on each NUMA node, and admission by those alone.

It proves that a pod is admitted in every state within the bounds, or proves nothing. More room is
not always better: a first container may land on a NUMA node that is too small for the next. So each
container is followed to every NUMA node that it may land on.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from math import comb

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.free import allocatable_by_numa, free_by_numa, held_by_numa
from numawise.admission.kubelet.setup import empty_node
from numawise.admission.pins import Pins, pins
from numawise.admission.providers.cpu_selection import layout_of
from numawise.admission.providers.cpus import cpu_width
from numawise.admission.providers.devices import device_width
from numawise.admission.providers.memory import memory_width
from numawise.admission.topology.masks import total_distance
from numawise.admission.topology.policy import distances_of
from numawise.model.idset import ids_of
from numawise.model.kubelet import CpuOption, Scope, TopologyPolicy
from numawise.model.resources import CPU, Resources, is_memory
from numawise.model.shape import Container, ContainerKind, PodShape, peak
from numawise.model.state import ContainerAllocation, NodeSetup, NodeState, PodAllocation

ANYWHERE = -1
"""The mask of the whole node, with the devices that are on no NUMA node."""
_MAX_MASKS = 256
_MAX_BRANCHES = 16

Amounts = Mapping[str, int]


class Bounds(Struct):
    """Sets of NUMA nodes are bit masks. Methods that change it say so, and are for a `copy`."""

    setup: NodeSetup
    least: dict[str, dict[int, int]]
    """By resource and mask, what is surely free. It may be negative, as releases are added back."""
    most: dict[str, dict[int, int]]
    """By resource and the mask of one NUMA node, what may be free."""
    groups: dict[int, frozenset[int]]
    """The memory groups that each NUMA node may be in. ANYWHERE stands for any."""
    reusable: dict[tuple[str, int], tuple[int, int]] = {}
    """By resource and mask, the least and the most that the pod's init containers have left."""
    landings: frozenset[int] | None = frozenset([0])
    """The sets of NUMA nodes that the pod may end on, or None if they cannot be named."""
    preferred: bool = True
    """Whether every container surely got a preferred affinity."""

    @classmethod
    def of(cls, state: NodeState, releasable: Iterable[ContainerAllocation] = ()) -> "Bounds":
        most = {
            resource: {1 << numa: amount for numa, amount in free.items()}
            for resource, free in free_by_numa(state).items()
        }
        least = {resource: free | {ANYWHERE: sum(free.values())} for resource, free in most.items()}
        for resource in state.setup.devices_by_resource:
            least[resource][ANYWHERE] = len(state.free_devices(resource))
        groups = {1 << n.id: frozenset([n.group.bits] if n.blocks else ()) for n in state.memory}
        bounds = cls(state.setup, least, most, groups)
        bounds.may_release(releasable)
        return bounds

    def copy(self) -> "Bounds":
        least = {resource: by_mask.copy() for resource, by_mask in self.least.items()}
        most = {resource: by_mask.copy() for resource, by_mask in self.most.items()}
        groups, reusable = self.groups.copy(), self.reusable.copy()
        return replace(self, least=least, most=most, groups=groups, reusable=reusable)

    def may_release(self, containers: Iterable[ContainerAllocation]) -> None:
        """Raise the most by what these containers hold."""
        held = held_by_numa(self.setup.machine, PodAllocation("", containers=tuple(containers)))
        for (numa, resource), amount in held.items():
            if resource in self.most:
                self.most[resource][1 << numa] += amount

    def release(self, pod: PodAllocation) -> None:
        """Raise both bounds by what a pod held from the start."""
        self.may_release(pod.containers)
        setup, sizes = self.setup, allocatable_by_numa(self.setup)
        # A refund to a group of NUMA nodes can go to any of them.
        containers = (
            replace(one, memory=tuple(block for block in one.memory if len(block.numa) == 1))
            for one in pod.containers
        )
        if _is_regular(setup) and pod.devices <= set(setup.devices):
            held = held_by_numa(setup.machine, replace(pod, containers=tuple(containers)))
            for (numa, resource), amount in held.items():
                least = self.least[resource]
                amount = min(amount, sizes[resource][numa] - least[1 << numa])
                least[1 << numa] += amount
                least[ANYWHERE] += amount * (resource not in _spanning(setup))

    def surely_free(self, resource: str, mask: int) -> int:
        least = self.least[resource]
        if mask == ANYWHERE or not mask & mask - 1:
            return least[mask]
        each = [max(least[1 << numa], 0) for numa in ids_of(mask)]
        together = max(each) if resource in _spanning(self.setup) else sum(each)
        return max(together, least.get(mask, 0))

    def is_open(self, mask: int) -> bool:
        """Tell whether the memory groups surely allow a block on these NUMA nodes."""
        return all(self.groups[1 << numa] <= {mask} for numa in ids_of(mask))

    def take(self, resource: str, mask: int, amount: int) -> None:
        """Lower the least by an amount that comes from any of these NUMA nodes."""
        least = self.least[resource]
        if mask > 0 and mask not in least:
            least[mask] = self.surely_free(resource, mask)
        for other in least:
            if other & mask or other == ANYWHERE:
                least[other] -= amount

    def take_anywhere(self, amounts: Amounts, *, singly: bool = False) -> None:
        """Lower the least on every NUMA node. With `singly`, no memory spans several."""
        for resource, amount in amounts.items():
            self.take(resource, ANYWHERE, amount)
            for mask, groups in self.groups.items() if is_memory(resource) else ():
                self.groups[mask] = groups | {mask if singly else ANYWHERE}


def admitted(
    bounds: Bounds, shape: PodShape, *, leaving: bool = False, started: bool = False
) -> Bounds | None:
    """Return the bounds after a pod that is surely admitted within them, or else None.

    The engine must have admitted the pod in one state, as that rules out what no room can mend.
    `leaving` says that it may be released at any time, and `started` that its init memory is.
    """
    config, pinned = bounds.setup.config, pins(bounds.setup, shape)
    start = replace(bounds, landings=frozenset([0]), preferred=True)
    if pinned.memory and not all(any(map(is_memory, one)) for one in pinned.containers):
        return None
    pairs = list(zip(shape.containers, pinned.containers, strict=True))
    as_one = config.scope is Scope.POD and config.topology_policy is not TopologyPolicy.NONE
    branches = [start]
    for unit in [pairs] if as_one else ([pair] for pair in pairs):
        asks = _asks(pinned, unit)
        after = []
        for before in branches if asks != {} else ():
            if asks is None or not (found := _land(before, asks, unit, leaving)):
                return None
            after += found
        branches = ([_hull(after)] if len(after) > _MAX_BRANCHES else after) or branches
    for number, one in enumerate(branches):
        branches[number] = one = one.copy() if one.reusable else one
        for (resource, mask), (_, most) in one.reusable.items():
            one.take(resource, mask, 0 if started and is_memory(resource) else most)
        one.reusable = {}
    return _hull(branches)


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


_Unit = Sequence[tuple[Container, Resources]]
"""Containers that share one affinity, each with what is pinned for it."""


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
        lenient = policy in (TopologyPolicy.NONE, TopologyPolicy.BEST_EFFORT)
        if not lenient or not _finds_memory_somehow(bounds, asks, len(unit)):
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
    found, has_memory = [], any(map(is_memory, asks))
    for mask in _masks(bounds.setup, *needed):
        bits = [1 << numa for numa in ids_of(mask)]
        if must_tie & ~mask or any(sum(bounds.most[r][b] for b in bits) < asks[r] for r in asks):
            continue
        found.append(mask)
        if (
            not may_tie & ~mask
            and all(bounds.surely_free(r, mask) >= amount for r, amount in asks.items())
            and (not has_memory or bounds.is_open(mask))
        ):
            return found
    return None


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
        or machine.numa_of(machine.cpus) != machine.numa_ids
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
    if is_memory(resource):
        for numa in bounds.groups:
            if numa & mask:
                bounds.groups[numa] = frozenset([mask])
    elif bounds.least[resource][ANYWHERE] < amount and mask == ANYWHERE:
        return False
    elif mask != ANYWHERE:
        mask = _reach(setup, resource, amount, mask)
    is_single = not mask & mask - 1
    _note_landing(bounds, resource, mask, is_init)
    if is_memory(resource) and not is_single:
        # Reuse needs a hint for exactly this group, so the room must be there without it.
        enough = mask == ANYWHERE or bounds.surely_free(resource, mask) >= amount
        bounds.take(resource, mask, amount)
        return enough
    _reuse(bounds, resource, mask, amount, is_init)
    if not is_init:
        bounds.take(resource, mask, amount)
        if is_single and not leaving and (resource != CPU or _is_regular(setup)):
            bounds.most[resource][mask] -= amount
    return True


def _finds_cpus(bounds: Bounds, amount: int, mask: int) -> bool:
    """Check what the CPU policy's options demand beyond a hint."""
    setup = bounds.setup
    options = setup.config.cpu_options
    if (
        CpuOption.DISTRIBUTE_ACROSS_NUMA in options
        and _reach(setup, CPU, amount, mask).bit_count() > 1
    ):
        return False  # it can fail, or hang
    if CpuOption.FULL_PCPUS_ONLY not in options:
        return True
    split = len(setup.machine.whole_cores(setup.reserved_cpus) - setup.reserved_cpus) * 1000
    reusable = sum(most for (name, _), (_, most) in bounds.reusable.items() if name == CPU)
    return bounds.least[CPU][ANYWHERE] - reusable - split >= amount


def _reach(setup: NodeSetup, resource: str, amount: int, mask: int) -> int:
    """Return the NUMA nodes that lose some of the resource under this affinity."""
    machine = setup.machine
    if mask == ANYWHERE or resource in _spanning(setup):
        return machine.numa_ids.bits
    if resource != CPU:
        return mask
    # A socket that looks unused is taken whole, wherever it reaches.
    whole = not _is_regular(setup) and amount // 1000 >= len(machine.cpus) // len(machine.sockets)
    if whole or CpuOption.ALIGN_BY_SOCKET in setup.config.cpu_options:
        sockets = (machine.numa_of(socket.cpus).bits for socket in machine.sockets)
        for socket in [one for one in sockets if one & mask]:
            mask |= socket
    return mask


def _note_landing(bounds: Bounds, resource: str, mask: int, is_init: bool) -> None:
    """Count what a prediction names: not init memory, nor devices that nothing aligns."""
    setup = bounds.setup
    unaligned = setup.config.topology_policy is TopologyPolicy.NONE
    if is_init if is_memory(resource) else resource != CPU and unaligned:
        return
    exact = mask != ANYWHERE and (is_memory(resource) or not mask & mask - 1)
    if bounds.landings is not None:
        nodes = ids_of(setup.machine.numa_ids.bits & mask)
        if exact or len(nodes) <= 3:
            parts = [mask] if exact else _subsets(nodes, resource == CPU or is_memory(resource))
            bounds.landings = frozenset(old | new for old in bounds.landings for new in parts)
        else:
            bounds.landings = None


def _subsets(nodes: list[int], non_empty: bool) -> list[int]:
    sizes = range(non_empty, len(nodes) + 1)
    return [sum(1 << numa for numa in some) for n in sizes for some in combinations(nodes, n)]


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
            used = amount if other == mask and resource != CPU else 0
            bounds.reusable[name, other] = max(least - amount, 0), max(most - used, 0)


def _hull(all_bounds: list[Bounds]) -> Bounds:
    """Return the narrowest bounds that hold all of these."""
    if len(all_bounds) == 1:
        return all_bounds[0]
    hull = all_bounds[0].copy()
    for resource, least in hull.least.items():
        for mask in {mask for one in all_bounds for mask in one.least[resource]}:
            least[mask] = min(one.surely_free(resource, mask) for one in all_bounds)
        for mask in hull.most[resource]:
            hull.most[resource][mask] = max(one.most[resource][mask] for one in all_bounds)
    for mask in hull.groups:
        hull.groups[mask] = frozenset[int]().union(*(one.groups[mask] for one in all_bounds))
    for key in {key for one in all_bounds for key in one.reusable}:
        lows, highs = zip(*(one.reusable.get(key, (0, 0)) for one in all_bounds), strict=True)
        hull.reusable[key] = min(lows), max(highs)
    landings = [one.landings for one in all_bounds if one.landings is not None]
    hull.landings = frozenset[int]().union(*landings) if len(landings) == len(all_bounds) else None
    hull.preferred = all(one.preferred for one in all_bounds)
    return hull


@lru_cache(maxsize=8192)
def _spanning(setup: NodeSetup) -> frozenset[str]:
    """Return the resources that have a device on several NUMA nodes."""
    return frozenset(device.resource for device in setup.devices if len(device.numa) > 1)


@lru_cache(maxsize=8192)
def _is_regular(setup: NodeSetup) -> bool:
    """Tell whether the kubelet takes exactly the free CPUs that it means to."""
    machine, layout = setup.machine, layout_of(setup.machine)
    inner = [group for groups in layout.nested.values() for group in groups]
    return (
        len({len(core) for core in machine.cores}) == 1
        and len({len(socket.cpus) for socket in machine.sockets}) == 1
        and len(inner) == len(set(inner))
    )
