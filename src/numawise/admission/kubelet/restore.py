"""A node's state from its kubelet's records and its pods."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from numawise.admission.accounting import unassign
from numawise.admission.free import held_amounts
from numawise.admission.kubelet.features import PodLevelRule, pod_level_rule
from numawise.admission.kubelet.setup import node_setup
from numawise.admission.pins import pins
from numawise.model.cluster import Report, ReportKind
from numawise.model.errors import InputError, quoted
from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import CpuPolicy, KubeletConfig, MemoryPolicy
from numawise.model.machine import Device, Machine
from numawise.model.pod import Pod
from numawise.model.records import Checkpoints, ListedPod, Offer, stand_in_name
from numawise.model.resources import CPU, Resources, is_memory
from numawise.model.shape import ContainerKind, PodShape
from numawise.model.state import (
    NOTHING_HELD,
    ContainerAllocation,
    NodeSetup,
    NodeState,
    PodAllocation,
)


def restored_setup(
    machine: Machine,
    config: KubeletConfig,
    checkpoints: Checkpoints,
    offer: Offer,
    allocatable: Resources | None = None,
    withdrawn: Iterable[Device] = (),
) -> NodeSetup:
    """Build the setup, or raise InputError if sources disagree. `withdrawn` devices are gone."""
    _check_policies(config, checkpoints, offer)
    _check_machine(machine, config, checkpoints, offer)
    setup = node_setup(
        machine, config, _sorted(offer.devices), allocatable=allocatable, is_running=True
    )
    held = [device for pod in checkpoints.pods for device in pod.devices]
    known = {(d.resource, d.id): d for d in (*(checkpoints.registered or ()), *held, *withdrawn)}
    for device in offer.devices:
        known.pop((device.resource, device.id), None)
    pins = config.cpu_policy is CpuPolicy.STATIC and offer.cpus
    reserved = machine.cpus - offer.cpus if pins else setup.reserved_cpus
    return replace(setup, reserved_cpus=reserved, unhealthy_devices=_sorted(known.values()))


def restore(
    node_name: str,
    setup: NodeSetup,
    checkpoints: Checkpoints,
    pods: Mapping[str, Pod] | None,
    listed: Sequence[ListedPod] | None,
) -> Report:
    """Return the state that the kubelet's next admission sees, once stale entries are swept out.

    `pods` are the node's, by the kubelet's UID for them. Either source may be unknown.
    """
    names = {pod.full_name for pod in (pods or {}).values()}
    nameless = [one for one in listed or () if one.full_name not in names]
    devices = {(d.resource, d.id): d for d in setup.devices + setup.unhealthy_devices}
    state = NodeState(setup, checkpoints.memory, taken_cpus=_taken_cpus(setup, checkpoints))
    kept: list[PodAllocation] = []
    holders: list[tuple[str, str]] = []
    for held in checkpoints.pods:
        uid = held.key
        key, name, kinds = uid, None, {}
        if pod := (pods or {}).get(uid):
            if _still_holds(setup, pod, held, checkpoints):
                key, name = pod.key, pod.full_name
                kinds = {container.name: container.kind for container in pod.shape.containers}
        elif match := next((one for one in nameless if is_listed_as(held, one)), None):
            nameless.remove(match)
            name, running = match.full_name, {container.name for container in match.containers}
            kinds = {c.name: ContainerKind.INIT for c in held.containers if c.name not in running}
        elif listed is None and (pods is None or "-" not in uid):  # a static pod's is a bare hash
            name = stand_in_name(uid)
        if name is None:
            state = unassign(state, held)
        else:
            kept.append(replace(held, key=key, containers=_containers(held, kinds, devices)))
            holders.append((key, name))
    state = replace(
        state,
        pods=tuple(kept),
        taken_devices=frozenset(device for pod in kept for device in pod.devices),
    )
    return Report(ReportKind.NODE_TOPOLOGY, node_name, state, holders=tuple(holders))


def is_checkpointed(setup: NodeSetup, shape: PodShape, held: PodAllocation | None) -> bool:
    """Tell whether the checkpoints have all that such a pod gets, which may be nothing."""
    pinned = pins(setup, shape)
    if pinned.pod_level:  # each container's devices come only as it is created
        whole = held_amounts([held.pod_level] if held and held.pod_level else [])
        named = {container.name for container in held.containers} if held else set()
        return pinned.pod_level.keys() <= whole.keys() and shape.containers[-1].name in named
    pairs = list(zip(shape.containers, pinned.containers, strict=True))
    if setup.managed and pod_level_rule(setup.config, shape) is PodLevelRule.AS_ONE:
        pairs = pairs[:1]  # the others' devices may come only after the first has run
    by_name = {container.name: container for container in held.containers} if held else {}
    for container, wanted in pairs:
        has = held_amounts([by_name.get(container.name, NOTHING_HELD)])
        missing = wanted.keys() - has.keys() - ({CPU} if setup.managed else set())
        # An init container gives its memory back when it exits.
        if any(container.kind is not ContainerKind.INIT or not is_memory(r) for r in missing):
            return False
    return True


def imbalance(setup: NodeSetup, checkpoints: Checkpoints) -> tuple[int, ...]:
    """Return by how much the totals differ from their entries, or () if they agree.

    The kubelet writes totals and entries in turn. Its memory state can also drift for good.
    """
    cpus = _taken_cpus(setup, checkpoints) - IdSet.union(pod.cpus for pod in checkpoints.pods)
    blocks = [b for pod in checkpoints.pods for one in pod.parts for b in one.memory]
    counts = Counter(node for block in blocks for node in block.numa)
    used = sum(sum((node.allocatable - node.free).values()) for node in checkpoints.memory)
    gaps = (
        len(cpus),
        used - sum(block.size for block in blocks),
        *(node.blocks - counts[node.id] for node in checkpoints.memory),
    )
    return gaps if any(gaps) else ()


def _taken_cpus(setup: NodeSetup, checkpoints: Checkpoints) -> IdSet:
    if setup.config.cpu_policy is CpuPolicy.NONE:
        return EMPTY
    held = IdSet.union(pod.cpus for pod in checkpoints.pods)
    return setup.machine.cpus - checkpoints.shared_cpus - (setup.reserved_cpus - held)


def _still_holds(setup: NodeSetup, pod: Pod, held: PodAllocation, checkpoints: Checkpoints) -> bool:
    """Tell whether a pod has all its parts. Managers sweep separately; one lost means released."""
    if pod.finished or not is_checkpointed(setup, pod.shape, held):
        return False
    # Shared CPUs prove nothing: on uneven cores the kubelet gives one to two living pods.
    others = (other for other in checkpoints.pods if other is not held)
    return not pod.terminating or not any(other.devices & held.devices for other in others)


def is_listed_as(held: PodAllocation, listed: ListedPod) -> bool:
    def marks(container: ContainerAllocation) -> set[object]:
        devices = ((device.resource, device.id) for device in container.devices)
        return {*container.cpus, *container.memory, *devices}

    if listed.pod_level:
        return bool(held.pod_level and marks(held.pod_level) == marks(listed.pod_level))
    recorded = {container.name: marks(container) for container in held.containers}
    shown = {c.name: found for c in listed.containers if (found := marks(c))}
    return bool(shown) and all(recorded.get(name) == found for name, found in shown.items())


def _containers(
    held: PodAllocation,
    kinds: Mapping[str, ContainerKind],
    devices: Mapping[tuple[str, str], Device],
) -> tuple[ContainerAllocation, ...]:
    """Return the containers in start order, with each device as the setup has it."""
    order = {name: place for place, name in enumerate(kinds)}
    return tuple(
        replace(
            container,
            kind=kinds.get(container.name, ContainerKind.APP),
            devices=_sorted(devices.get((d.resource, d.id), d) for d in container.devices),
        )
        for container in sorted(held.containers, key=lambda c: order.get(c.name, len(order)))
    )


def _sorted(devices: Iterable[Device]) -> tuple[Device, ...]:
    return tuple(sorted(devices, key=lambda device: (device.resource, device.numa.bits, device.id)))


def _check_policies(config: KubeletConfig, checkpoints: Checkpoints, offer: Offer) -> None:
    for file, setting, recorded in (
        ("cpu_manager_state", config.cpu_policy, checkpoints.cpu_policy),
        ("memory_manager_state", config.memory_policy, checkpoints.memory_policy),
    ):
        if recorded is None and setting.lower() != "none":
            raise InputError(f"{file} is missing, but the kubelet's policy is {setting}")
        if recorded not in (None, setting):
            raise InputError(
                f"{file} has the policy {quoted(recorded)}, but the settings say {setting}"
            )
    if offer.devices and checkpoints.registered is None:
        raise InputError("kubelet_internal_checkpoint is missing, but there are devices")


def _check_machine(
    machine: Machine, config: KubeletConfig, checkpoints: Checkpoints, offer: Offer
) -> None:
    cpus = IdSet.union([checkpoints.shared_cpus, *(pod.cpus for pod in checkpoints.pods)])
    if config.cpu_policy is CpuPolicy.STATIC and (cpus | offer.cpus) - machine.cpus:
        raise InputError(f"cpu_manager_state has CPUs {cpus}, but the machine has {machine.cpus}")
    numa = IdSet.of(node.id for node in checkpoints.memory)
    if config.memory_policy is MemoryPolicy.STATIC and numa != machine.numa_ids:
        raise InputError(
            f"memory_manager_state has NUMA nodes {numa}, but the machine has {machine.numa_ids}"
        )
