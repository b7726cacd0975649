"""A Windows machine, from GetLogicalProcessorInformationEx."""

import struct
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator

from numawise.formats.machines.hardware import assemble, cpu_groups
from numawise.model.errors import InputError
from numawise.model.idset import IdSet
from numawise.model.machine import Machine, NumaNode

_CORE, _NUMA_NODE, _CACHE, _PACKAGE, _NUMA_NODE_EX = 0, 1, 2, 3, 6
_ALL_RELATIONS = 0xFFFF
_HEADER = struct.Struct("<II")  # relationship, size
_AFFINITY = struct.Struct("<QH6x")  # mask, group
_GROUP_COUNT_AT = {_CORE: 22, _PACKAGE: 22, _NUMA_NODE: 22, _NUMA_NODE_EX: 22, _CACHE: 30}


def parse_processor_information(
    buffer: bytes, memory: int, memory_of: Callable[[int], int]
) -> Machine:
    """Parse the records that 64-bit Windows returns for RelationAll."""
    groups: defaultdict[int, list[IdSet]] = defaultdict(list)
    nodes: defaultdict[int, IdSet] = defaultdict(IdSet)
    try:
        for relation, body in _records(buffer):
            if relation in (_NUMA_NODE, _NUMA_NODE_EX):
                nodes[struct.unpack_from("<I", body)[0]] |= _cpus(relation, body)
            elif relation in _GROUP_COUNT_AT and (relation != _CACHE or body[:1] == b"\3"):
                groups[relation].append(_cpus(relation, body))
    except struct.error:
        raise InputError("the processor information is cut short") from None
    if stray := IdSet.union(groups[_CORE]) - IdSet.union(nodes.values()):
        raise InputError(f"Windows gives no NUMA node for CPUs {stray}")
    return assemble(
        [NumaNode(node, cpus, memory_of(node)) for node, cpus in nodes.items()],
        cpu_groups((None, cpus) for cpus in groups[_PACKAGE]),
        groups[_CORE],
        cpu_groups((None, cpus) for cpus in groups[_CACHE]),
        memory=memory,
    )


def _records(buffer: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(buffer):
        relation, size = _HEADER.unpack_from(buffer, at)
        if not _HEADER.size <= size <= len(buffer) - at:
            raise struct.error
        yield relation, buffer[at + _HEADER.size : at + size]
        at += size


def _cpus(relation: int, body: bytes) -> IdSet:
    at = _GROUP_COUNT_AT[relation]
    count = struct.unpack_from("<H", body, at)[0] or 1  # older Windows leaves it 0
    masks = (_AFFINITY.unpack_from(body, at + 2 + i * _AFFINITY.size) for i in range(count))
    return IdSet.union(IdSet(mask << 64 * group) for mask, group in masks)


if sys.platform == "win32":

    def read_windows_machine() -> Machine:
        """Read this machine. As for the kubelet, a NUMA node's memory is only its free memory."""
        import ctypes

        kernel = ctypes.WinDLL("kernel32", use_last_error=True)

        def check(succeeded: int, call: str) -> None:
            if not succeeded:
                raise InputError(f"{call} failed: {ctypes.WinError(ctypes.get_last_error())}")

        def memory_of(node: int) -> int:
            free = ctypes.c_uint64()
            done = kernel.GetNumaAvailableMemoryNodeEx(ctypes.c_uint16(node), ctypes.byref(free))
            return free.value if done else 0

        if struct.calcsize("P") != 8:
            raise InputError("a 32-bit Python cannot see every processor: use a 64-bit one")
        size = ctypes.c_uint32()
        kernel.GetLogicalProcessorInformationEx(_ALL_RELATIONS, None, ctypes.byref(size))
        records = ctypes.create_string_buffer(size.value)
        done = kernel.GetLogicalProcessorInformationEx(_ALL_RELATIONS, records, ctypes.byref(size))
        check(done, "GetLogicalProcessorInformationEx")
        status = ctypes.create_string_buffer(struct.pack("<I", 64), 64)  # a MEMORYSTATUSEX
        check(kernel.GlobalMemoryStatusEx(status), "GlobalMemoryStatusEx")
        (memory,) = struct.unpack_from("<Q", status.raw, 8)
        return parse_processor_information(records.raw[: size.value], memory, memory_of)
