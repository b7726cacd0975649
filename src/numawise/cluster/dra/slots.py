"""What counts as a GPU, and how many slots a new pod gets for those that it claims."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from numawise.cluster.dra.selectors import matches
from numawise.model.dra import SLOT, DeviceClass, Need, PublishedDevice
from numawise.model.pod import Pod
from numawise.model.resources import CPU
from numawise.model.shape import Container, ContainerKind, PodShape, is_guaranteed
from numawise.model.state import NodeSetup

_PREFIX = "gpu."
_NOT_WHOLE = "mig", "vfio"
"""The `type` of a part of a GPU, and of a second entry for a GPU that is listed already."""


def is_gpu_class(one: DeviceClass) -> bool:
    return one.name.startswith(_PREFIX) if one.gpu_slots is None else one.gpu_slots


def is_gpu(device: PublishedDevice, classes: Mapping[str, DeviceClass]) -> bool:
    """Only a class that is labelled in has its selectors evaluated."""
    driver = device.id.driver
    own = classes.get(driver) or DeviceClass(driver)
    by_name = own.gpu_slots is None and is_gpu_class(own)
    if by_name and device.values.get(f"{driver}/type") not in _NOT_WHOLE:
        return True
    return any(one.gpu_slots and matches(one.selectors, device) is True for one in classes.values())


def has_slot(device: PublishedDevice, classes: Mapping[str, DeviceClass]) -> bool:
    """A GPU that overlaps others, is shared or is tainted cannot be counted as one free unit."""
    return not device.unmodelled and is_gpu(device, classes)


class SlotNode(Struct, frozen=True):
    """A node that serves slots."""

    widest: int
    """The most slots that one of its NUMA nodes has."""
    devices: Sequence[PublishedDevice]


@lru_cache(maxsize=1024)
def widest(setup: NodeSetup) -> int:
    every = setup.devices + setup.unhealthy_devices
    return max(Counter(one.numa for one in every if one.resource == SLOT).values(), default=0)


def slots_for(
    pod: Pod, classes: Mapping[str, DeviceClass], nodes: Sequence[SlotNode]
) -> dict[str, int]:
    """Return the slots to add, by container, to a pod whose claims have been looked up."""
    needs, containers = pod.constraints.claims, pod.shape.containers
    has_own = any(SLOT in one.requests for one in containers)
    if pod.declines_slots or has_own or any(need.missing for need in needs):
        return {}
    slots: Counter[str] = Counter()
    used = set()
    for need in needs:
        for request in () if need.unknown or need.allocation else need.requests:
            if is_gpu_class(own := classes[request.device_class]):
                users = _users(pod, need, request.name)
                slots[_holder(users, containers).name] += request.count
                used.add(own)
    # Slots must not bar a pod that could run without: a strict kubelet refuses one that they
    # spread over several NUMA nodes, and a class may select only devices that have none.
    roomy = (node for node in nodes if node.widest >= slots.total())
    can_run = used and any(all(_offers(node, one, classes) for one in used) for node in roomy)
    return dict(slots) if can_run else {}


def _offers(node: SlotNode, wanted: DeviceClass, classes: Mapping[str, DeviceClass]) -> bool:
    gpus = (device for device in node.devices if has_slot(device, classes))
    return any(matches(wanted.selectors, device) is True for device in gpus)


def _users(pod: Pod, need: Need, request: str) -> set[str]:
    parts = [part for own in pod.claims if own.name == need.name for part in own.parts]
    whole = set(need.containers) - {container for container, _ in parts}
    return whole | {container for container, used in parts if used == request}


def _holder(users: set[str], containers: Iterable[Container]) -> Container:
    """Prefer a user of the GPU, and the most pinned CPUs. A claim outlasts an init container."""

    def rank(one: Container) -> tuple[bool, int, bool]:
        cpus = one.requests.amount(CPU)
        pinned = cpus if is_guaranteed(one.requests, one.limits) and not cpus % 1000 else 0
        return one.name in users, pinned, one.kind is ContainerKind.APP

    return max((one for one in containers if one.kind is not ContainerKind.INIT), key=rank)


def with_slots(shape: PodShape, slots: Mapping[str, int]) -> PodShape:
    def given(one: Container) -> Container:
        more = {SLOT: slots[one.name]} if one.name in slots else {}
        return replace(one, requests=one.requests | more, limits=one.limits | more)

    return replace(shape, containers=tuple(map(given, shape.containers)))
