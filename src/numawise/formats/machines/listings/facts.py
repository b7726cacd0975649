"""What one listing says about a machine. None stands for what it leaves out."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from numawise.model.errors import InputError
from numawise.model.idset import IdSet
from numawise.model.machine import CpuGroup, Machine, PciDevice
from numawise.model.resources import Resources, describe_bytes

CUT_SHORT = "is the paste cut short?"
_MEMORY_TOLERANCE = 0.01  # a node's size varies a little from boot to boot


class Pages(Struct, frozen=True):
    """One pasted figure about hugepages."""

    node: int | None = None
    """None stands for the whole machine."""
    size: int | None = None
    """None stands for the default size beside a count, and for all sizes beside an amount."""
    count: int | None = None
    amount: int | None = None
    """In bytes."""
    is_default: bool = False
    listed: int = 0
    """If `node` is only a place in the output of `cat node*/...`, how many places that has."""
    is_unread: bool = False
    """Whether it stands for counts whose nodes and sizes the paste does not tell."""


class Facts(Struct, frozen=True, kw_only=True):
    source: str = ""
    cpus: IdSet | None = None
    offline: IdSet | None = None
    numa: Mapping[int, IdSet] | None = None
    """The CPUs of each NUMA node that has any. A kernel without NUMA has no entry."""
    numa_ids: IdSet | None = None
    sockets: tuple[CpuGroup, ...] | None = None
    cores: tuple[IdSet, ...] | None = None
    l3_caches: tuple[CpuGroup, ...] | None = None
    socket_count: int | None = None
    core_count: int | None = None
    l3_count: int | None = None
    threads: int | None = None
    adjacent_siblings: bool | None = None
    """Whether this kind of machine usually numbers a core's threads in a row."""
    guessed_cores: tuple[IdSet, ...] | None = None
    """The cores that an earlier reading assumed."""
    memory: int | None = None
    numa_memory: Mapping[int, int] | None = None
    hugepages: Mapping[int, Resources] | None = None
    pages: tuple[Pages, ...] = ()
    distances: Mapping[int, tuple[int, ...]] | None = None
    pci_devices: tuple[PciDevice, ...] | None = None
    is_open_ended: bool = False
    """Whether nothing in it would show that its last CPUs are missing."""


def facts_of(machine: Machine) -> Facts:
    nodes = machine.numa_nodes
    return Facts(
        cpus=machine.cpus,
        numa={node.id: node.cpus for node in nodes if node.cpus},
        numa_ids=machine.numa_ids,
        sockets=machine.sockets,
        cores=machine.cores,
        l3_caches=machine.l3_caches or None,
        memory=machine.memory or None,
        numa_memory={node.id: node.memory for node in nodes} if machine.memory else None,
        hugepages={node.id: node.hugepages for node in nodes},
        distances={node.id: node.distances for node in nodes if node.distances} or None,
        pci_devices=machine.pci_devices or None,
    )


def combined(listings: Sequence[Facts]) -> Facts:
    """Take each fact from the fullest listing that has it. The listings must agree."""
    ranked = sorted(listings, key=lambda facts: facts.hugepages is None)
    said: dict[str, tuple[str, str | int]] = {}
    for facts in listings:
        for subject, value in _claims(facts):
            source, earlier = said.setdefault(subject, (facts.source, value))
            if not _agree(earlier, value):
                raise InputError(
                    f"{source} and {facts.source} disagree on {subject}:"
                    f" {_shown(earlier)} against {_shown(value)}. Are they of one machine?"
                )
    values: dict[str, Any] = {
        name: next((v for facts in ranked if (v := getattr(facts, name)) is not None), None)
        for name in Facts.__struct_fields__
    }
    # The most exact size of each node comes last: numactl and numastat round to the MiB.
    sizes = [pair for facts in ranked[::-1] for pair in (facts.numa_memory or {}).items()]
    return replace(
        Facts(**values),
        numa_memory=dict(sorted(sizes, key=lambda pair: bool(pair[1] % (1 << 20)))) or None,
        pages=tuple(one for facts in listings for one in facts.pages),
        is_open_ended=all(facts.is_open_ended for facts in listings if facts.cpus),
    )


def _agree(one: str | int, other: str | int) -> bool:
    if isinstance(one, int) and isinstance(other, int):
        return abs(one - other) <= max(one, other) * _MEMORY_TOLERANCE + (1 << 20)
    return one == other


def _shown(value: str | int) -> str:
    return describe_bytes(value) if isinstance(value, int) else value[:80] or "none"


def _claims(facts: Facts) -> Iterable[tuple[str, str | int]]:
    """Yield the facts to compare, by subject. Socket and cache ids are omitted: lscpu renumbers."""
    if facts.cpus is not None:
        yield "the online CPUs", str(facts.cpus)
    if facts.numa_ids is not None:
        yield "the NUMA nodes", str(facts.numa_ids)
    if facts.numa:
        yield "the NUMA nodes with CPUs", str(IdSet.of(facts.numa))
        yield from ((f"the CPUs of NUMA node {n}", str(cpus)) for n, cpus in facts.numa.items())
    if count := len(facts.sockets or ()) or facts.socket_count:
        yield "the number of sockets", str(count)
    if threads := max(map(len, facts.cores or ()), default=facts.threads):
        yield "the threads per core", str(threads)
    groups = {
        "socket": [socket.cpus for socket in facts.sockets or ()],
        "core": facts.cores or (),
        "L3 cache": [cache.cpus for cache in facts.l3_caches or ()],
    }
    for name, sets in groups.items():
        yield from ((f"the {name} of CPU {min(cpus)}", str(cpus)) for cpus in sets if cpus)
    for node, size in (facts.numa_memory or {}).items():
        yield f"the memory of NUMA node {node}", size
    for node, row in (facts.distances or {}).items():
        yield f"the distances of NUMA node {node}", " ".join(map(str, row))
