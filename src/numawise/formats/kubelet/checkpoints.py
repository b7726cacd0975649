"""The checkpoints of the kubelet's CPU, memory and device managers."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from numawise.formats.files.paste import pasted_json
from numawise.formats.files.text import decode_text
from numawise.formats.files.wire import Wire, decode_json
from numawise.formats.kubelet.checkpoint_files import Block, CpuFile, Envelope, MemoryFile
from numawise.formats.kubelet.checksums import check_cpu_sum, check_memory_sum
from numawise.model.errors import InputError, located
from numawise.model.idset import EMPTY, IdSet
from numawise.model.machine import Device
from numawise.model.records import Checkpoints, MemorySize, UnreadableFile
from numawise.model.resources import Resources
from numawise.model.state import (
    POD_LEVEL,
    ContainerAllocation,
    MemoryBlock,
    NumaMemory,
    PodAllocation,
)

CPU_FILE = "cpu_manager_state"
MEMORY_FILE = "memory_manager_state"
DEVICE_FILE = "device-plugins/kubelet_internal_checkpoint"
CHECKPOINT_FILES = (CPU_FILE, MEMORY_FILE, DEVICE_FILE)
"""The checkpoints' paths, relative to the kubelet's directory."""
NOT_ONE_CHECKPOINT = "it is a paste, and does not hold just one checkpoint"

F = TypeVar("F", bound=Wire)


class _DeviceEntry(Struct, rename="pascal"):
    container_name: str
    resource_name: str
    uid: str = field(name="PodUID")
    by_numa: dict[int, list[str]] | None = field(default=None, name="DeviceIDs")


class _DeviceData(Struct, rename="pascal"):
    pod_device_entries: list[_DeviceEntry] | None = None
    registered_devices: dict[str, list[str] | None] | None = None


class _DeviceFile(Struct, rename="pascal"):
    data: _DeviceData


class _Entries:
    """The three files' entries, joined by pod and container."""

    def __init__(self) -> None:
        self._pods: defaultdict[str, dict[str, ContainerAllocation]] = defaultdict(dict)

    def get(self, uid: str, name: str) -> ContainerAllocation:
        return self._pods[uid].get(name) or ContainerAllocation(name)

    def add(self, uid: str, name: str, **held: Any) -> None:
        if any(held.values()):
            self._pods[uid][name] = replace(self.get(uid, name), **held)

    def pods(self) -> tuple[PodAllocation, ...]:
        return tuple(
            PodAllocation(
                uid,
                containers=tuple(held[name] for name in sorted(held) if name != POD_LEVEL),
                pod_level=held.get(POD_LEVEL),
            )
            for uid, held in sorted(self._pods.items())
            if held
        )


def parse_checkpoints(files: Mapping[str, bytes]) -> Checkpoints:
    """Parse the checkpoints. `files` has the content of each of CHECKPOINT_FILES that exists."""
    found, entries = Checkpoints(), _Entries()
    pasted: list[str] = []
    for name, add in ((CPU_FILE, _cpus), (MEMORY_FILE, _memory), (DEVICE_FILE, _devices)):
        if name in files:
            with located(name.rpartition("/")[2]):
                data, is_pasted = _content(name, files[name])
                found = add(found, entries, data)
                pasted += [name.rpartition("/")[2]] * is_pasted
    return replace(found, pods=entries.pods(), pasted=tuple(pasted))


def _content(name: str, data: bytes) -> tuple[bytes, bool]:
    """Return the checkpoint, and whether it had to be taken out of a paste."""
    text = decode_text(data)
    if (printed := pasted_json(text)) is None:
        return text.encode(), False
    named = {found for command, found in printed if name.rpartition("/")[2] in command}
    if len(own := named or {found for _, found in printed}) != 1:
        raise InputError(
            f"{NOT_ONE_CHECKPOINT}: copy the file itself, or run numawise collect NODE"
        )
    if not (found := own.pop()):
        raise InputError("it is empty")
    return found.encode(), True


def salvage_checkpoints(
    files: Mapping[str, bytes],
) -> tuple[Checkpoints, tuple[UnreadableFile, ...]]:
    """Parse the readable checkpoints, and list those that are corrupt or fail their checksum."""
    readable, damage, layouts = {}, [], []
    for name, data in files.items():
        short = name.rpartition("/")[2]
        try:
            parse_checkpoints({name: data})
            readable[name] = data
            check = {CPU_FILE: check_cpu_sum, MEMORY_FILE: check_memory_sum}.get(name)
            if check and (layout := check(_content(name, data)[0])):
                layouts.append((name, layout))
        except InputError as error:
            cause = str(error).removeprefix(f"{short}: ") if data.strip() else "it is empty"
            damage.append(UnreadableFile(short, cause))
    return replace(parse_checkpoints(readable), layouts=tuple(layouts)), tuple(damage)


def _state(data: bytes, layout: type[F]) -> F:
    if inner := decode_json(data, Envelope).data:
        with located("data"):
            return decode_json(inner.encode(), layout)
    return decode_json(data, layout)


def _cpus(found: Checkpoints, entries: _Entries, data: bytes) -> Checkpoints:
    file = _state(data, CpuFile)
    for uid, whole in (file.pod_entries or {}).items():
        entries.add(uid, POD_LEVEL, cpus=IdSet.parse(whole.cpu_set))
    for uid, containers in (file.entries or {}).items():
        for name, cpus in containers.items():
            entries.add(uid, name, cpus=IdSet.parse(cpus))
    shared = IdSet.parse(file.default_cpu_set)
    return replace(found, cpu_policy=file.policy_name, shared_cpus=shared)


def _blocks(listed: list[Block] | None) -> tuple[MemoryBlock, ...]:
    blocks = (MemoryBlock(b.type, IdSet.of(b.numa_affinity), b.size) for b in listed or ())
    return tuple(sorted(blocks, key=lambda block: block.resource))


def _memory(found: Checkpoints, entries: _Entries, data: bytes) -> Checkpoints:
    file = _state(data, MemoryFile)
    for uid, whole in (file.pod_entries or {}).items():
        entries.add(uid, POD_LEVEL, memory=_blocks(whole.memory_blocks))
    for uid, containers in (file.entries or {}).items():
        for name, listed in containers.items():
            entries.add(uid, name, memory=_blocks(listed))
    memory_state = tuple(
        NumaMemory(
            number,
            Resources((name, table.allocatable) for name, table in node.memory_map.items()),
            Resources((name, table.free) for name, table in node.memory_map.items()),
            IdSet.of(node.cells),
            node.number_of_assignments,
        )
        for number, node in sorted((file.machine_state or {}).items())
    )
    sizes = tuple(
        MemorySize(number, name, table.total, table.system_reserved)
        for number, node in (file.machine_state or {}).items()
        for name, table in node.memory_map.items()
    )
    return replace(found, memory_policy=file.policy_name, memory=memory_state, memory_sizes=sizes)


def _devices(found: Checkpoints, entries: _Entries, data: bytes) -> Checkpoints:
    file = decode_json(data, _DeviceFile).data
    for entry in sorted(file.pod_device_entries or (), key=lambda entry: entry.resource_name):
        places: dict[str, IdSet] = {}
        for node, names in (entry.by_numa or {}).items():
            numa = EMPTY if node < 0 else IdSet.of([node])
            places |= {name: places.get(name, EMPTY) | numa for name in names}
        earlier = entries.get(entry.uid, entry.container_name).devices
        devices = (Device(entry.resource_name, name, places[name]) for name in sorted(places))
        entries.add(entry.uid, entry.container_name, devices=(*earlier, *devices))
    registered = tuple(
        Device(resource, name)
        for resource, names in sorted((file.registered_devices or {}).items())
        for name in sorted(set(names or ()))
    )
    return replace(found, registered=registered)
