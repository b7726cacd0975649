"""Helpers for building the audit's raw reports."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from msgspec.structs import replace

from numawise.model.idset import IdSet
from numawise.model.kubelet import CpuPolicy, KubeletConfig, MemoryPolicy
from numawise.model.machine import Device, Machine
from numawise.model.raw_report import PINS_NOTHING, Holder
from numawise.model.resources import CPU, MEMORY, Resources, may_be_device
from numawise.model.shape import ContainerKind
from numawise.model.state import ContainerAllocation, NodeSetup


@lru_cache(maxsize=256)
def pinning_of(resources: frozenset[str]) -> NodeSetup:
    config = KubeletConfig(
        cpu_policy=CpuPolicy.STATIC if CPU in resources else CpuPolicy.NONE,
        memory_policy=MemoryPolicy.STATIC if MEMORY in resources else MemoryPolicy.NONE,
    )
    devices = tuple(Device(name, "") for name in sorted(resources) if may_be_device(name))
    return replace(PINS_NOTHING, config=config, devices=devices)


def holder_of(
    uid: str, name: str, containers: tuple[ContainerAllocation, ...], machine: Machine
) -> Holder:
    amounts: list[tuple[int, str, int]] = []
    devices: dict[Device, None] = {}
    cpus = zones = 0
    for container in containers:
        cpus |= container.cpus.bits
        devices.update(dict.fromkeys(container.devices))
        if container.membership:
            zones |= container.membership.numa.bits
        if container.kind is not ContainerKind.INIT:
            for block in container.memory:
                zones |= block.numa.bits
                amounts += _on_one(block.numa, block.resource, block.size)
    for node in machine.numa_nodes:
        if count := (node.cpus.bits & cpus).bit_count():
            zones |= 1 << node.id
            amounts.append((node.id, CPU, count * 1000))
    for device in devices:
        amounts += _on_one(device.numa, device.resource, 1)
    return Holder(uid, name, IdSet(zones), tuple(amounts), containers, tuple(devices))


def _on_one(numa: IdSet, resource: str, amount: int) -> list[tuple[int, str, int]]:
    return [(numa.bits.bit_length() - 1, resource, amount)] if len(numa) == 1 else []


def used_in(zone: int, holders: Iterable[Holder]) -> Resources:
    used: Counter[str] = Counter()
    for holder in holders:
        for number, resource, amount in holder.amounts:
            if number == zone:
                used[resource] += amount
    return Resources(used)
