"""The checksums of the CPU and memory checkpoints: FNV-1a of the way Go prints their structs.

A file with fields that kubelets up to 1.34 lack has another struct, and is not checked.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec

from numawise.formats.files.wire import Wire, decode_json
from numawise.model.errors import InputError

K = TypeVar("K", int, str)
V = TypeVar("V")
F = TypeVar("F", bound=Wire)


class _CpuFile(Wire, forbid_unknown_fields=True):
    policy_name: str
    default_cpu_set: str
    entries: dict[str, dict[str, str]] | None = None
    checksum: int = 0


class _Table(Wire, forbid_unknown_fields=True):
    total: int = 0
    system_reserved: int = 0
    allocatable: int = 0
    reserved: int = 0
    free: int = 0


class _Numa(Wire, forbid_unknown_fields=True):
    number_of_assignments: int
    memory_map: dict[str, _Table]
    cells: list[int]


class _Block(Wire, forbid_unknown_fields=True):
    numa_affinity: list[int]
    type: str
    size: int


class _MemoryFile(Wire, forbid_unknown_fields=True):
    policy_name: str
    machine_state: dict[int, _Numa] | None = None
    entries: dict[str, dict[str, list[_Block] | None]] | None = None
    checksum: int = 0


def check_cpu_sum(data: bytes) -> None:
    if (file := _known(data, _CpuFile)) and file.checksum:  # the kubelet accepts 0
        entries = _map(file.entries, lambda containers: _map(containers, str))
        fields = (
            f"PolicyName:(string){file.policy_name} DefaultCPUSet:(string){file.default_cpu_set}"
            f" Entries:(map[string]map[string]string){entries}"
        )
        _compare(file.checksum, "CPUManagerCheckpoint", fields)


def check_memory_sum(data: bytes) -> None:
    if file := _known(data, _MemoryFile):
        entries = _map(file.entries, lambda containers: _map(containers, _blocks))
        fields = (
            f"PolicyName:(string){file.policy_name}"
            f" MachineState:(state.NUMANodeMap){_map(file.machine_state, _numa)}"
            f" Entries:(state.ContainerMemoryAssignments){entries}"
        )
        _compare(file.checksum, "MemoryManagerCheckpoint", fields)


def _known(data: bytes, layout: type[F]) -> F | None:
    try:
        return decode_json(data, layout)
    except InputError:
        return None


def _compare(written: int, struct: str, fields: str) -> None:
    digest = 0x811C9DC5
    for byte in f"(*state.{struct}){{{fields} Checksum:(checksum.Checksum)0}}".encode():
        digest = (digest ^ byte) * 0x01000193 & 0xFFFFFFFF
    if digest != written:
        raise InputError(f"its checksum is {written}, but its content gives {digest}")


def _map(items: Mapping[K, V] | None, text: Callable[[V], str]) -> str:
    pairs = sorted((items or {}).items(), key=lambda pair: pair[0])
    return f"map[{' '.join(f'{key}:{text(value)}' for key, value in pairs)}]"


def _ints(numbers: list[int]) -> str:
    return f"([]int)[{' '.join(map(str, numbers))}]"


def _numa(node: _Numa) -> str:
    return (
        f"<*>{{NumberOfAssignments:(int){node.number_of_assignments}"
        f" MemoryMap:(map[v1.ResourceName]*state.MemoryTable){_map(node.memory_map, _table)}"
        f" Cells:{_ints(node.cells)}}}"
    )


def _table(table: _Table) -> str:
    names = "TotalMemSize", "SystemReserved", "Allocatable", "Reserved", "Free"
    values: tuple[Any, ...] = msgspec.structs.astuple(table)
    return f"<*>{{{' '.join(f'{n}:(uint64){v}' for n, v in zip(names, values, strict=True))}}}"


def _blocks(blocks: list[_Block] | None) -> str:
    texts = (
        f"{{NUMAAffinity:{_ints(block.numa_affinity)} Type:(v1.ResourceName){block.type}"
        f" Size:(uint64){block.size}}}"
        for block in blocks or ()
    )
    return "<nil>" if blocks is None else f"[{' '.join(texts)}]"
