"""The NUMA nodes that a container is pinned beside: those of its devices, from plugins or DRA."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from msgspec.structs import replace

from numawise.model.dra import SLOT, Claimed
from numawise.model.idset import EMPTY, IdSet
from numawise.model.machine import Machine
from numawise.model.pod import Pod
from numawise.model.prediction import Prediction
from numawise.model.resources import may_be_device
from numawise.model.shape import PodShape, without_resources
from numawise.model.state import ContainerAllocation, NodeSetup

APART = "cannot run beside its devices"
"""A part of the warning on a container that the agent pins elsewhere."""


def device_numa(shape: PodShape, containers: Iterable[ContainerAllocation]) -> dict[str, IdSet]:
    """Return them by container. A slot only stands for a claimed device, and may be elsewhere."""
    claimed = dict(shape.claimed_numa)
    return {
        one.name: claimed.get(one.name, EMPTY)
        | IdSet.union(device.numa for device in one.devices if device.resource != SLOT)
        for one in containers
    }


def beside_claims(pod: Pod, claims: Iterable[Claimed], machine: Machine) -> Pod:
    """Return the pod as our agent places it once it has these devices."""
    near = dict.fromkeys((one.name for one in pod.shape.containers), EMPTY)
    for claim in claims:
        for request, device in claim.devices:
            if device.numa is not None and device.numa in machine.numa_ids:
                for name in _users(pod, claim.name, request):
                    near[name] |= IdSet.of([device.numa])
    return with_claimed_numa(pod, near)


def without_served(pod: Pod, setup: NodeSetup) -> Pod:
    """Drop the extended resources that the pod's claim serves, as the kubelet does."""
    if not any(claim.extended for claim in pod.claims):
        return pod
    served = tuple(
        name
        for name in pod.shape.container_requests
        if may_be_device(name) and not setup.allocatable.amount(name)
    )
    return replace(pod, shape=without_resources(pod.shape, served))


def beside_prediction(pod: Pod, machine: Machine) -> Pod:
    """Return the pod with its devices where its binding has it, for while they are not known."""
    recorded = pod.prediction or Prediction(())
    names = (name for claim in pod.claims for name in _users(pod, claim.name))
    return with_claimed_numa(
        pod, {name: recorded.numa_of(name) & machine.numa_ids for name in names}
    )


def with_claimed_numa(pod: Pod, near: Mapping[str, IdSet]) -> Pod:
    claimed = tuple((name, numa) for name, numa in near.items() if numa)
    return replace(pod, shape=_beside(pod.shape, claimed))


@lru_cache(maxsize=4096)
def _beside(shape: PodShape, claimed: tuple[tuple[str, IdSet], ...]) -> PodShape:
    """Like pods share the result, and so what it has worked out."""
    return replace(shape, has_claims=False, claimed_numa=claimed)


def _users(pod: Pod, claim: str, request: str = "") -> list[str]:
    """Return the containers that use a request of a claim, or an extended resource of that name.

    A claim that no container names, as is usual for a NIC, is the whole pod's.
    """
    containers = pod.shape.containers
    own = next((one for one in pod.claims if one.name == claim), None)
    if own is None or not own.containers:
        asking = [one.name for one in containers if own is None and one.requests.amount(claim)]
        return asking or [one.name for one in containers]
    choosy, parent = dict(own.parts), request.partition("/")[0]  # it may be a subrequest
    return [
        name
        for name in (one.name for one in containers)
        if name in own.containers
        and (not parent or name not in choosy or (name, parent) in own.parts)
    ]
