"""Checks that each container's CPUs, memory and devices are on the same NUMA nodes."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from msgspec import Struct

from numawise.audit.host.containers import Running
from numawise.model.idset import IdSet
from numawise.model.machine import Device, Machine

LOCAL_SHARE = 0.9
SMALL_BYTES = 1 << 20
"""Remote memory up to this is ignored: a process has some pages from before it was pinned."""


class Locality(Struct, frozen=True):
    container: Running
    numa: IdSet
    """The NUMA nodes of the container's CPUs."""
    confined: bool
    """False for a member of a pool that spans the machine."""
    fewest: int
    """The fewest NUMA nodes that could supply that many CPUs."""
    remote_bytes: int | None
    share: float | None
    """The fraction of the container's memory that is on `numa`."""
    remote_devices: tuple[Device, ...]

    @property
    def is_spread(self) -> bool:
        return len(self.numa) > self.fewest

    @property
    def has_remote_memory(self) -> bool:
        return (self.remote_bytes or 0) > SMALL_BYTES and (self.share or 0) < LOCAL_SHARE

    @property
    def is_local(self) -> bool | None:
        """The verdict, or None if kernel data on the CPUs or the memory is missing."""
        if not self.numa:
            return None
        if not self.confined or self.is_spread or self.has_remote_memory or self.remote_devices:
            return False
        cgroup = self.container.cgroup
        return True if cgroup and cgroup.cpus and self.remote_bytes is not None else None


def localities(machine: Machine, containers: Sequence[Running]) -> Iterator[Locality]:
    """Yield the locality of each container with pins, devices or a subset of the NUMA nodes."""
    everywhere = machine.numa_of(machine.cpus)
    sizes = list(accumulate(sorted((len(n.cpus) for n in machine.numa_nodes), reverse=True)))
    for one in containers:
        numa, record = machine.numa_of(one.cpus), one.record
        narrow = bool(numa) and numa != everywhere
        if not (narrow or record.cpus or one.mems or record.devices):
            continue
        memory = one.cgroup.memory if one.cgroup and numa else None
        total = sum((memory or {}).values())
        remote = sum(size for node, size in (memory or {}).items() if node not in numa)
        yield Locality(
            one,
            numa,
            confined=narrow or bool(record.cpus) or len(everywhere) == 1,
            fewest=1 + sum(size < len(one.cpus & machine.cpus) for size in sizes),
            remote_bytes=None if memory is None else remote,
            share=1 - remote / total if total else None,
            remote_devices=tuple(
                d for d in record.devices if numa and d.numa and not d.numa & numa
            ),
        )
