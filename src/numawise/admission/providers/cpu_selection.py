"""Which CPUs the static policy takes: the largest whole units first, from the fullest places.

Must agree with the kubelet's cpumanager/cpu_assignment.go, its mistakes on uneven machines
included. CPU sets are plain bit masks here, for speed.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from msgspec import Struct

from numawise.model.idset import ids_of
from numawise.model.machine import Machine


class Layout(Struct, frozen=True, eq=False):
    """A machine as the CPU manager sees it. Every list is in the order of the kubelet's ids."""

    cpus: int
    numa_nodes: tuple[int, ...]
    """The CPU masks of the NUMA nodes that have CPUs."""
    sockets: tuple[int, ...]
    uncores: tuple[int, ...]
    cores_in: dict[int, tuple[int, ...]]
    """The cores of each NUMA node, socket and uncore cache."""
    core_count: int
    nested: dict[int, tuple[int, ...]]
    """The sockets that each NUMA node touches if `numa_first`, and else the reverse."""

    @property
    def numa_first(self) -> bool:
        return len(self.sockets) >= len(self.numa_nodes)

    @property
    def threads_per_core(self) -> int:
        """The mean number of threads, rounded down: one offline thread turns 2 into 1."""
        return self.cpus.bit_count() // self.core_count


def layout_of(machine: Machine) -> Layout:
    return _layout_of(machine.cpus_only)


@lru_cache(maxsize=1024)
def _layout_of(machine: Machine) -> Layout:
    numa_nodes = tuple(node.cpus.bits for node in machine.numa_nodes if node.cpus)
    sockets = tuple(socket.cpus.bits for socket in machine.sockets)
    uncores = _uncores(machine)
    cores = [core.bits for core in machine.cores]
    cores_in = {
        group: tuple(core for core in cores if core & group)
        for group in {*numa_nodes, *sockets, *uncores}
    }
    outer, inner = sorted((numa_nodes, sockets), key=len)
    nested = {parent: tuple(group for group in inner if group & parent) for parent in outer}
    return Layout(machine.cpus.bits, numa_nodes, sockets, uncores, cores_in, len(cores), nested)


def _uncores(machine: Machine) -> tuple[int, ...]:
    """Return the L3 caches. cAdvisor hides one as large as its NUMA node; the socket stands in."""
    by_id: dict[int, int] = {}
    for node in machine.numa_nodes:
        cores = [core for core in machine.cores if core & node.cpus]
        for core in cores:
            cache = next((c for c in machine.l3_caches if c.cpus.bits & core.bits), None)
            if cache is None or len(cache.cpus) == len(cores) * len(core):
                cache = next(socket for socket in machine.sockets if socket.cpus.bits & core.bits)
            by_id[cache.id] = by_id.get(cache.id, 0) | core.bits
    return tuple(cpus for _, cpus in sorted(by_id.items()))


def _fullest_first(groups: Iterable[int], free: int, inside: int = -1) -> list[int]:
    """Sort the groups with a free CPU `inside` by all their free CPUs; ties keep their order."""
    found = [group for group in groups if group & free & inside]
    if len(found) > 1:
        found.sort(key=lambda group: (group & free).bit_count())
    return found


def _levels(layout: Layout, free: int) -> tuple[list[int], list[int]]:
    """Return the outer groups in order, and the inner ones in the order of the outer."""
    ordered, nested = _fullest_first(layout.nested, free), layout.nested
    return ordered, [one for top in ordered for one in _fullest_first(nested[top], free, top)]


def numa_order(layout: Layout, free: int) -> list[int]:
    return _levels(layout, free)[not layout.numa_first]


def _socket_order(layout: Layout, free: int) -> list[int]:
    return _levels(layout, free)[layout.numa_first]


class _Selection:
    __slots__ = ("free", "layout", "missing", "taken")

    def __init__(self, layout: Layout, free: int, count: int) -> None:
        self.layout, self.free, self.missing, self.taken = layout, free, count, 0

    def take(self, cpus: int) -> None:
        self.taken |= cpus
        self.free &= ~cpus
        self.missing -= cpus.bit_count()

    def take_whole(self, groups: Iterable[int], usual_size: int | None = None) -> None:
        """Take groups that look unused while they fit.

        The kubelet holds a socket or core unused if it has the usual number of CPUs free, so it
        takes all of a larger one, CPUs in use included.
        """
        free = self.free
        for group in groups:
            size = group.bit_count()
            if size <= self.missing and (group & free).bit_count() == (usual_size or size):
                self.take(group)
                if not self.missing:
                    return

    def take_numa_nodes(self) -> None:
        self.take_whole(numa_order(self.layout, self.free))

    def take_sockets(self) -> None:
        usual = self.layout.cpus.bit_count() // len(self.layout.sockets)
        self.take_whole(_socket_order(self.layout, self.free), usual)

    def take_cores(self) -> None:
        layout = self.layout
        for zone in _levels(layout, self.free)[1]:
            if self.missing:
                self.take_whole(layout.cores_in[zone], layout.threads_per_core)

    def _uncore_order(self) -> list[int]:
        nodes = numa_order(self.layout, self.free)
        return [u for node in nodes for u in _fullest_first(self.layout.uncores, self.free, node)]

    def take_uncores(self, split_cores: bool) -> None:
        usual = self.layout.cpus.bit_count() // len(self.layout.uncores)
        for uncore in self._uncore_order():
            if self.missing >= usual:
                self.take_whole(self._uncore_order())
            if self.missing:
                self._take_rest_from(uncore, split_cores)
            if not self.missing:
                return

    def _take_rest_from(self, uncore: int, split_cores: bool) -> None:
        """Take the missing CPUs, but only if the uncore's first cores have exactly that many."""
        threads = self.layout.threads_per_core
        cores = [core & self.free for core in self.layout.cores_in[uncore] if core & self.free]
        count = -(-self.missing // threads) if split_cores else self.missing // threads
        cpus = sum(cores[:count])
        if split_cores and self.missing % 2 and threads > 1 and cpus.bit_count() > self.missing:
            cpus ^= 1 << cpus.bit_length() - 1
        if cpus.bit_count() == self.missing:
            self.take(cpus)

    def take_threads(self, spread: bool) -> None:
        for cpu in self._thread_order(self.free, spread):
            if not self.missing:
                return
            self.take(1 << cpu)

    def _thread_order(self, free: int, spread: bool) -> Iterator[int]:
        if spread:
            for socket in _socket_order(self.layout, free):
                yield from ids_of(socket & free)
            return
        for zone in _levels(self.layout, free)[1]:
            for core in _fullest_first(self.layout.cores_in[zone], free):
                yield from ids_of(core & free)


@lru_cache(maxsize=1024)
def take_packed(
    layout: Layout,
    free: int,
    count: int,
    *,
    spread: bool = False,
    by_uncore: bool = False,
    split_cores: bool = True,
) -> int | None:
    """Take `count` of the free CPUs, or return None if there are too few.

    `split_cores` lets an uncore cache serve a count that is not a number of whole cores.
    """
    if count > free.bit_count():
        return None
    selection = _Selection(layout, free, count)
    steps: list[Callable[[], None]] = [selection.take_numa_nodes, selection.take_sockets]
    if not layout.numa_first:
        steps.reverse()
    if by_uncore:
        steps.append(lambda: selection.take_uncores(split_cores))
    if not spread:
        steps.append(selection.take_cores)
    for step in steps:
        if selection.missing:
            step()
    if selection.missing:
        selection.take_threads(spread)
    return None if selection.missing else selection.taken
