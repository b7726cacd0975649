"""Conversion between a NodeTopology's `spec` and a NodeSetup."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import groupby
from typing import Literal, TypeVar

from numawise.admission.kubelet.features import has_pod_managers
from numawise.formats.files.wire import decode_json
from numawise.formats.reports.node_topology_schema import (
    REVISION,
    Quantities,
    StoredDevices,
    StoredGroup,
    StoredKubelet,
    StoredMachine,
    StoredNuma,
    StoredPci,
    StoredReservation,
    StoredSpec,
    Text,
)
from numawise.formats.reports.zones import MAX_ZONE_ID
from numawise.model.errors import InputError, located
from numawise.model.idset import IdSet
from numawise.model.kubelet import KubeletConfig, Threshold
from numawise.model.machine import CpuGroup, Device, Machine, NumaNode, PciDevice
from numawise.model.resources import CPU, MEMORY, Resources, format_quantity, parse_amount
from numawise.model.state import NodeSetup

T = TypeVar("T", NodeSetup, Machine, KubeletConfig)
_PCI_KINDS: dict[str, Literal["gpu", "nic"]] = {"gpu": "gpu", "nic": "nic"}


def stored_spec(setup: NodeSetup) -> StoredSpec:
    return StoredSpec(
        revision=_revision(setup),
        machine=_stored_machine(setup.machine),
        kubelet=_stored_kubelet(setup.config),
        allocatable=quantities(setup.allocatable),
        reserved_cpus=str(setup.reserved_cpus),
        devices=stored_devices(setup.devices),
        unhealthy_devices=stored_devices(setup.unhealthy_devices),
        managed=setup.managed,
    )


def _revision(setup: NodeSetup) -> int:
    """Return the lowest revision that will do, so that older readers lose no node needlessly."""
    if has_pod_managers(setup.config):
        return 3
    return 2 if setup.managed else 1


@lru_cache(maxsize=1024)
def decode_setup(raw: bytes) -> NodeSetup:
    """Decode a `spec`. It is cached, since similar nodes and successive reports repeat it."""
    spec = decode_json(raw, StoredSpec)
    if spec.revision > REVISION:
        raise InputError(f"revision {spec.revision} needs a newer numawise")
    with located("machine"):
        machine = _shared(_machine(spec.machine))
    with located("kubelet"):
        config = _shared(_config(spec.kubelet))
    healthy, unhealthy = devices(spec.devices), devices(spec.unhealthy_devices)
    if stray := IdSet.union(device.numa for device in healthy + unhealthy) - machine.numa_ids:
        raise InputError(f"devices: the machine has no NUMA node {stray}")
    allocatable, reserved = amounts(spec.allocatable), ids(spec.reserved_cpus)
    return _shared(
        NodeSetup(machine, config, allocatable, reserved, healthy, unhealthy, spec.managed)
    )


def _shared(value: T) -> T:
    first = _first_equal(value)
    assert isinstance(first, type(value))
    return first


@lru_cache(maxsize=16384)
def _first_equal(value: object) -> object:
    return value


@lru_cache(maxsize=16384)
def ids(text: Text) -> IdSet:
    return IdSet.parse(str(text))


def amount(resource: str, text: Text) -> int:
    """Parse an amount. Unlike a quantity, the kubelet's memory state can use all 64 bits."""
    text = str(text)
    if resource != CPU and len(text) <= 20 and text.isdecimal():
        return int(text)
    return parse_amount(resource, text)


def amounts(stored: Quantities) -> Resources:
    return _amounts(tuple(stored.items()))


@lru_cache(maxsize=4096)
def _amounts(stored: tuple[tuple[str, Text], ...]) -> Resources:
    return Resources((name, amount(name, text)) for name, text in stored)


def quantities(resources: Mapping[str, int]) -> Quantities:
    return {name: quantity(name, size) for name, size in sorted(resources.items())}


def quantity(resource: str, size: int) -> str:
    return str(size) if size >> 63 else format_quantity(resource, size)


def devices(stored: Iterable[StoredDevices]) -> tuple[Device, ...]:
    return tuple(Device(d.resource, str(name), ids(d.numa)) for d in stored for name in d.ids)


def stored_devices(listed: Iterable[Device]) -> list[StoredDevices]:
    runs = groupby(listed, lambda device: (device.resource, device.numa))
    return [
        StoredDevices(resource=resource, ids=[device.id for device in run], numa=str(numa))
        for (resource, numa), run in runs
    ]


def _stored_machine(machine: Machine) -> StoredMachine:
    return StoredMachine(
        numa_nodes=[
            StoredNuma(
                id=node.id,
                cpus=str(node.cpus),
                memory=quantity(MEMORY, node.memory),
                hugepages=quantities(node.hugepages),
                distances=node.distances,
            )
            for node in machine.numa_nodes
        ],
        sockets=[StoredGroup(id=group.id, cpus=str(group.cpus)) for group in machine.sockets],
        cores=" ".join(map(str, machine.cores)),
        memory=quantity(MEMORY, machine.memory),
        l3_caches=[StoredGroup(id=group.id, cpus=str(group.cpus)) for group in machine.l3_caches],
        pci_devices=[
            StoredPci(
                kind=d.kind,
                address=d.address,
                numa=str(d.numa),
                name=d.name,
                interfaces=d.interfaces,
            )
            for d in machine.pci_devices
        ],
    )


@lru_cache(maxsize=256)
def _cores(text: str) -> tuple[IdSet, ...]:
    return tuple(map(ids, text.split()))


def _machine(stored: StoredMachine) -> Machine:
    numbers = [node.id for node in stored.numa_nodes]
    if numbers != sorted(set(numbers)) or not all(0 <= n <= MAX_ZONE_ID for n in numbers):
        raise InputError(f"numaNodes: the ids must ascend, from 0 to at most {MAX_ZONE_ID}")
    if {len(node.distances) for node in stored.numa_nodes} - {0, len(numbers)}:
        raise InputError("numaNodes: there must be one distance to each NUMA node, or none")
    machine = Machine(
        tuple(
            NumaNode(n.id, ids(n.cpus), amount(MEMORY, n.memory), amounts(n.hugepages), n.distances)
            for n in stored.numa_nodes
        ),
        tuple(CpuGroup(group.id, ids(group.cpus)) for group in stored.sockets),
        _cores(str(stored.cores)),
        amount(MEMORY, stored.memory),
        tuple(CpuGroup(group.id, ids(group.cpus)) for group in stored.l3_caches),
        tuple(
            PciDevice(_PCI_KINDS[d.kind], d.address, ids(d.numa), d.name, d.interfaces)
            for d in stored.pci_devices
            if d.kind in _PCI_KINDS
        ),
    )
    for name, parts in (("sockets", [s.cpus for s in machine.sockets]), ("cores", machine.cores)):
        if not parts or not all(parts) or IdSet.union(parts) != machine.cpus:
            raise InputError(f"{name}: they do not make up the CPUs of the NUMA nodes")
    return machine


def _stored_kubelet(config: KubeletConfig) -> StoredKubelet:
    return StoredKubelet(
        version=config.version,
        topology_policy=config.topology_policy,
        scope=config.scope,
        cpu_policy=config.cpu_policy,
        memory_policy=config.memory_policy,
        max_pods=config.max_pods,
        prefer_closest_numa_nodes=config.prefer_closest_numa_nodes,
        max_numa_nodes=config.max_numa_nodes,
        cpu_options=sorted(config.cpu_options),
        idle_options=sorted(config.idle_options),
        unknown_options=sorted(config.unknown_options),
        reserved_system_cpus=str(config.reserved_cpus),
        kube_reserved=quantities(config.kube_reserved),
        system_reserved=quantities(config.system_reserved),
        reserved_memory=[
            StoredReservation(numa=numa, limits=quantities(limits))
            for numa, limits in config.reserved_memory
        ],
        eviction_memory=quantity(MEMORY, config.memory_eviction.amount),
        eviction_percent=config.memory_eviction.percent,
        pods_per_core=config.pods_per_core,
        feature_gates=dict(sorted(config.feature_gates)),
    )


def _config(stored: StoredKubelet) -> KubeletConfig:
    return KubeletConfig(
        version=stored.version,
        topology_policy=stored.topology_policy,
        scope=stored.scope,
        cpu_policy=stored.cpu_policy,
        memory_policy=stored.memory_policy,
        max_pods=stored.max_pods,
        prefer_closest_numa_nodes=stored.prefer_closest_numa_nodes,
        max_numa_nodes=stored.max_numa_nodes,
        cpu_options=frozenset(stored.cpu_options),
        idle_options=frozenset(stored.idle_options),
        unknown_options=frozenset(stored.unknown_options),
        reserved_cpus=ids(stored.reserved_system_cpus),
        kube_reserved=amounts(stored.kube_reserved),
        system_reserved=amounts(stored.system_reserved),
        reserved_memory=tuple((one.numa, amounts(one.limits)) for one in stored.reserved_memory),
        memory_eviction=Threshold(amount(MEMORY, stored.eviction_memory), stored.eviction_percent),
        pods_per_core=stored.pods_per_core,
        feature_gates=frozenset(stored.feature_gates.items()),
    )
