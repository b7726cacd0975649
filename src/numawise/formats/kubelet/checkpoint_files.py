"""The fields of the CPU and memory managers' checkpoints, as the kubelet writes them."""

from typing import Annotated

from msgspec import Meta

from numawise.formats.files.wire import Wire

_Count = Annotated[int, Meta(ge=0)]


class Envelope(Wire):
    data: str = ""
    """From kubelet 1.37 on, the whole state as JSON. The fields beside it are only a copy."""
    data_checksum: int = 0


class PodCpus(Wire):
    cpu_set: str = ""


class CpuFile(Wire):
    policy_name: str
    default_cpu_set: str
    entries: dict[str, dict[str, str]] | None = None
    pod_entries: dict[str, PodCpus] | None = None
    checksum: int = 0


class Table(Wire):
    allocatable: _Count
    free: _Count
    total: _Count = 0
    system_reserved: _Count = 0
    reserved: int = 0


class NumaState(Wire):
    number_of_assignments: _Count
    memory_map: dict[str, Table]
    cells: list[int]


class Block(Wire):
    numa_affinity: list[int]
    type: str
    size: _Count


class PodMemory(Wire):
    memory_blocks: list[Block] | None = None


class MemoryFile(Wire):
    policy_name: str
    machine_state: dict[int, NumaState] | None = None
    entries: dict[str, dict[str, list[Block] | None]] | None = None
    pod_entries: dict[str, PodMemory] | None = None
    checksum: int = 0
