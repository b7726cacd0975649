"""The device manager, as a hint provider. Plugins are taken to have no preferred allocation."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from msgspec.structs import replace

from numawise.admission.kubelet.versions import behaviour_of
from numawise.admission.topology.hints import Hints, Need
from numawise.admission.topology.masks import preferred_width
from numawise.admission.topology.policy import Affinity
from numawise.admission.topology.provider import Attempt
from numawise.model.decision import UNEXPECTED_ADMISSION_ERROR, Rejection, Shortfall
from numawise.model.idset import IdSet
from numawise.model.kubelet import TopologyPolicy
from numawise.model.machine import Device
from numawise.model.shape import Container, ContainerKind
from numawise.model.state import NodeSetup


class DeviceProvider:
    def hints(self, attempt: Attempt, container: Container | None) -> Mapping[str, Hints]:
        setup, shape = attempt.state.setup, attempt.pod.shape
        requests = container.requests if container else shape.container_requests
        hints = {}
        for resource in setup.devices_by_resource:
            if resource in requests and (
                width := device_width(setup, resource, requests[resource])
            ):
                held = _held(attempt, [container] if container else shape.containers, resource)
                hints[resource] = _hints(attempt, resource, requests[resource], width, held)
        return hints

    def allocate(
        self, attempt: Attempt, container: Container, affinity: Affinity
    ) -> Iterator[Attempt | Rejection]:
        offered = attempt.state.setup.devices_by_resource
        wanted = [resource for resource in offered if container.requests.amount(resource)]
        return _allocate(attempt, container, affinity, wanted)


@lru_cache(maxsize=1024)
def device_width(setup: NodeSetup, resource: str, count: int) -> int | None:
    """Return the preferred number of NUMA nodes, or None if no such device has an affinity."""
    unhealthy = (device for device in setup.unhealthy_devices if device.resource == resource)
    supply = _supply([*setup.devices_by_resource[resource], *unhealthy])
    return preferred_width(setup.machine.numa_ids.bits, (Need(count, supply),)) if supply else None


@lru_cache(maxsize=8192)
def hinted_numa(setup: NodeSetup, resource: str) -> IdSet:
    """Return the NUMA nodes that this resource's hints are made of."""
    if not behaviour_of(setup.config.version).narrows_device_hints:
        return setup.machine.numa_ids
    every = setup.devices + setup.unhealthy_devices
    return IdSet.union(device.numa for device in every if device.resource == resource)


def _supply(devices: Iterable[Device]) -> tuple[tuple[int, int], ...]:
    counts: dict[int, int] = {}
    for device in devices:
        if mask := device.numa.bits:
            counts[mask] = counts.get(mask, 0) + 1
    return tuple(counts.items())


def _held(attempt: Attempt, containers: Iterable[Container], resource: str) -> list[Device]:
    earlier = filter(None, map(attempt.held, containers))
    return list(dict.fromkeys(d for c in earlier for d in c.devices if d.resource == resource))


def _reusable(attempt: Attempt, resource: str) -> list[Device]:
    """Return the devices of the pod's init containers that no later container has claimed."""
    reusable: list[Device] = []
    for earlier in attempt.containers:
        reusable = [device for device in reusable if device not in earlier.devices]
        if earlier.kind is ContainerKind.INIT:
            reusable += [device for device in earlier.devices if device.resource == resource]
    return reusable


def _hints(attempt: Attempt, resource: str, count: int, width: int, held: list[Device]) -> Hints:
    if held and len(held) != count:
        return Hints(remark=f"it already holds {len(held)} of {resource}")
    setup = attempt.state.setup
    reusable = [] if held else _reusable(attempt, resource)
    usable = held or attempt.state.free_devices(resource) + reusable
    needs: tuple[Need, ...] = (Need(count, _supply(usable)),)
    remark = ""
    if tied := {device.numa.bits for device in reusable if device.numa}:
        needs += (Need.touching(tied),)
        numa = IdSet.union(map(IdSet, tied))
        remark = f"it must be able to reuse an init container's {resource} on NUMA {numa}"
    return Hints(
        within=hinted_numa(setup, resource),
        needs=needs,
        preferred_width=width,
        shortfall=_shortfall(setup, resource, count, usable),
        remark=remark,
    )


def _shortfall(setup: NodeSetup, resource: str, count: int, usable: list[Device]) -> Shortfall:
    offered = IdSet.union(device.numa for device in setup.devices_by_resource[resource])
    free = Need(count, _supply(usable)).by_node()
    return Shortfall(resource, count, len(usable), tuple((n, free.get(n, 0)) for n in offered))


def _allocate(
    attempt: Attempt, container: Container, affinity: Affinity, resources: list[str]
) -> Iterator[Attempt | Rejection]:
    if not resources:
        yield attempt
        return
    for outcome in _allocate_one(attempt, container, affinity, resources[0]):
        if isinstance(outcome, Rejection):
            yield outcome
        else:
            yield from _allocate(outcome, container, affinity, resources[1:])


def _allocate_one(
    attempt: Attempt, container: Container, affinity: Affinity, resource: str
) -> Iterator[Attempt | Rejection]:
    setup, count = attempt.state.setup, container.requests[resource]
    held = _held(attempt, [container], resource)
    reusable, free = _reusable(attempt, resource), attempt.state.free_devices(resource)
    if held and len(held) != count:
        yield Rejection(UNEXPECTED_ADMISSION_ERROR, f"already holds {len(held)} of {resource}")
        return
    if not held and count > len(reusable) + len(free):
        shortfall = _shortfall(setup, resource, count, reusable + free)
        cause = "needs more devices than are free"
        if attempt.pins.as_one:
            yield replace(attempt, stalled=f"container {container.name} {cause} ({shortfall})")
        else:
            yield Rejection(UNEXPECTED_ADMISSION_ERROR, cause, (shortfall,))
        return
    sure: list[Device] = []
    for pool in (held, reusable, *_by_nearness(free, affinity)):
        if len(sure) + len(pool) >= count:
            break
        sure += pool
    kinds = _by_numa(pool)
    if len(kinds) > 1 and len(sure) + len(pool) > count:
        reach = IdSet.union(device.numa for device in sure + pool)
        picks = (*attempt.random_picks, (resource, reach))
        attempt = replace(attempt, guessed=True, random_picks=picks)
    for picked in _picks(kinds, count - len(sure)):
        yield attempt.give_devices(sure + picked)
        if setup.config.topology_policy is TopologyPolicy.NONE and not setup.managed:
            return  # where the devices are changes no later verdict


def _by_nearness(free: list[Device], affinity: Affinity) -> list[list[Device]]:
    """Split devices into the pools that the kubelet empties in turn, the last at random."""
    if affinity.numa is None:
        return [free]
    near = affinity.numa.bits
    return [
        [device for device in free if device.numa.bits & near],
        [device for device in free if device.numa and not device.numa.bits & near],
        [device for device in free if not device.numa],
    ]


def _by_numa(devices: list[Device]) -> list[list[Device]]:
    masks = sorted({device.numa.bits for device in devices})
    return [[device for device in devices if device.numa.bits == mask] for mask in masks]


def _picks(kinds: list[list[Device]], count: int) -> Iterator[list[Device]]:
    """Yield each way to split `count` among kinds of devices, the lowest NUMA nodes first."""
    if len(kinds) == 1 or not count:
        yield kinds[0][:count]
        return
    later = sum(map(len, kinds[1:]))
    for here in range(min(count, len(kinds[0])), max(0, count - later) - 1, -1):
        for rest in _picks(kinds[1:], count - here):
            yield kinds[0][:here] + rest
