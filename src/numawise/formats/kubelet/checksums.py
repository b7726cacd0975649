"""The checksums of the CPU and memory checkpoints: FNV-1a of the way Go prints their structs."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import msgspec

from numawise.formats.files.wire import decode_json, keys_of
from numawise.formats.kubelet.checkpoint_files import (
    Block,
    CpuFile,
    Envelope,
    MemoryFile,
    NumaState,
    PodCpus,
    PodMemory,
    Table,
)
from numawise.model.errors import InputError
from numawise.model.idset import IdSet
from numawise.model.records import Layout

K = TypeVar("K", int, str)
V = TypeVar("V")


def check_cpu_sum(data: bytes) -> Layout | None:
    """Raise InputError if no kubelet accepts the file. Return its layout if only some do."""
    return _check(data, CpuFile)


def check_memory_sum(data: bytes) -> Layout | None:
    return _check(data, MemoryFile)


def _check(data: bytes, kind: type[CpuFile | MemoryFile]) -> Layout | None:
    envelope = decode_json(data, Envelope)
    if not envelope.data and not envelope.data_checksum:
        return _check_fields(data, kind)
    if (digest := _digest(f"(string){envelope.data}")) != envelope.data_checksum:
        raise InputError(
            f"its dataChecksum is {envelope.data_checksum}, but its data gives {digest}"
        )
    try:
        layout = _check_fields(data, kind)
    except InputError:
        return Layout.ONLY_DATA
    copy, own = (_printed(decode_json(one, kind))[0] for one in (data, envelope.data.encode()))
    return layout if copy == own else Layout.ONLY_DATA


def _check_fields(data: bytes, kind: type[CpuFile | MemoryFile]) -> Layout | None:
    file = decode_json(data, kind)
    if not file.checksum:
        return Layout.NO_CHECKSUM
    (fields, pods), end = _printed(file), " Checksum:(checksum.Checksum)0}"
    digests = _digest(fields + end), _digest(fields + pods + end)
    if file.checksum in digests:
        return None if file.checksum == digests[0] else Layout.POD_ENTRIES
    if decode_json(data, dict[str, msgspec.Raw]).keys() - {*keys_of(kind), *keys_of(Envelope)}:
        return Layout.LATER
    digest = digests[bool(file.pod_entries)]
    raise InputError(f"its checksum is {file.checksum}, but its content gives {digest}")


def _printed(file: CpuFile | MemoryFile) -> tuple[str, str]:
    """Return the fields that every kubelet sums, and the one that pod-level managers add."""
    if isinstance(file, CpuFile):
        entries = _map(file.entries, lambda containers: _map(containers, str))
        return (
            f"(*state.CPUManagerCheckpoint){{PolicyName:(string){file.policy_name}"
            f" DefaultCPUSet:(string){file.default_cpu_set}"
            f" Entries:(map[string]map[string]string){entries}",
            f" PodEntries:(state.PodCPUAssignments){_map(file.pod_entries, _pod_cpus)}",
        )
    entries = _map(file.entries, lambda containers: _map(containers, _blocks))
    return (
        f"(*state.MemoryManagerCheckpoint){{PolicyName:(string){file.policy_name}"
        f" MachineState:(state.NUMANodeMap){_map(file.machine_state, _numa)}"
        f" Entries:(state.ContainerMemoryAssignments){entries}",
        f" PodEntries:(state.PodMemoryAssignments){_map(file.pod_entries, _pod_memory)}",
    )


def _digest(text: str) -> int:
    digest = 0x811C9DC5
    for byte in text.encode():
        digest = (digest ^ byte) * 0x01000193 & 0xFFFFFFFF
    return digest


def _pod_cpus(pod: PodCpus) -> str:
    cpus = " ".join(f"{cpu}:{{}}" for cpu in IdSet.parse(pod.cpu_set))
    return f"{{CPUSet:(cpuset.CPUSet){{elems:(map[int]struct {{}})map[{cpus}]}}}}"


def _pod_memory(pod: PodMemory) -> str:
    return f"{{MemoryBlocks:([]state.Block){_blocks(pod.memory_blocks)}}}"


def _map(items: Mapping[K, V] | None, text: Callable[[V], str]) -> str:
    pairs = sorted((items or {}).items(), key=lambda pair: pair[0])
    return f"map[{' '.join(f'{key}:{text(value)}' for key, value in pairs)}]"


def _ints(numbers: list[int]) -> str:
    return f"([]int)[{' '.join(map(str, numbers))}]"


def _numa(node: NumaState) -> str:
    return (
        f"<*>{{NumberOfAssignments:(int){node.number_of_assignments}"
        f" MemoryMap:(map[v1.ResourceName]*state.MemoryTable){_map(node.memory_map, _table)}"
        f" Cells:{_ints(node.cells)}}}"
    )


def _table(table: Table) -> str:
    names = "TotalMemSize", "SystemReserved", "Allocatable", "Reserved", "Free"
    values = table.total, table.system_reserved, table.allocatable, table.reserved, table.free
    return f"<*>{{{' '.join(f'{n}:(uint64){v}' for n, v in zip(names, values, strict=True))}}}"


def _blocks(blocks: list[Block] | None) -> str:
    texts = (
        f"{{NUMAAffinity:{_ints(block.numa_affinity)} Type:(v1.ResourceName){block.type}"
        f" Size:(uint64){block.size}}}"
        for block in blocks or ()
    )
    return "<nil>" if blocks is None else f"[{' '.join(texts)}]"
