"""What a pod asks for. Pods of one shape get the same answer, so shapes are cache keys."""

from collections.abc import Iterable
from enum import StrEnum
from functools import cached_property, lru_cache

from msgspec import Struct
from msgspec.structs import replace

from numawise.model.idset import IdSet
from numawise.model.qos import NO_QOS, Qos, QosClass
from numawise.model.resources import (
    CPU,
    EPHEMERAL_STORAGE,
    MAX_AMOUNT,
    MEMORY,
    NO_RESOURCES,
    PODS,
    RECLAIMED,
    Resources,
)


class ContainerKind(StrEnum):
    INIT = "init"
    SIDECAR = "sidecar"
    APP = "app"


class Container(Struct, frozen=True, cache_hash=True):
    """A container. As in the API server, a limit with no request is copied to `requests`."""

    name: str
    requests: Resources = NO_RESOURCES
    limits: Resources = NO_RESOURCES
    kind: ContainerKind = ContainerKind.APP
    fractional_memory: bool = False
    """Whether its memory request, such as `1.1Gi`, is not a whole number of bytes."""


def is_guaranteed(requests: Resources, limits: Resources) -> bool:
    return all(0 < limits.amount(name) == requests.amount(name) for name in (CPU, MEMORY))


def peak(asks: Iterable[tuple[ContainerKind, Resources]]) -> Resources:
    """Return the most that containers, given in start order, hold at once."""
    running: dict[str, int] = {}
    starting: dict[str, int] = {}
    for kind, ask in asks:
        for name, amount in ask.items():
            total = running.get(name, 0) + amount
            if kind is ContainerKind.INIT:
                starting[name] = max(starting.get(name, 0), total)
            else:
                running[name] = total
    return Resources(running).at_least(Resources(starting))


class PodShape(Struct, frozen=True, dict=True, cache_hash=True):
    containers: tuple[Container, ...]
    """The containers in start order: init containers and sidecars as listed, then the rest."""
    overhead: Resources = NO_RESOURCES
    pod_requests: Resources = NO_RESOURCES
    """Pod-level `resources`, with the API server's defaults filled in."""
    pod_limits: Resources = NO_RESOURCES
    has_claims: bool = False
    """Whether the pod uses DRA, whose devices the kubelet does not align."""
    has_pod_resources: bool = False
    """Whether the pod has `resources` at all: even an empty one can turn pinning off."""
    qos: Qos = NO_QOS
    fractional_memory: bool = False
    """Whether the pod-level memory request is not a whole number of bytes."""
    claimed_numa: tuple[tuple[str, IdSet], ...] = ()
    """By container, the NUMA nodes of its DRA devices. Only our agent heeds them."""

    @cached_property
    def container_requests(self) -> Resources:
        return peak([(container.kind, container.requests) for container in self.containers])

    @cached_property
    def requests(self) -> Resources:
        """What counts against the node's allocatable, the pod itself included."""
        return self._asked | dict.fromkeys(self.overflowing, 0) | {PODS: 1}

    @cached_property
    def overflowing(self) -> tuple[str, ...]:
        """The resources of which the pod requests more than 64 bits can count.

        Kubernetes' own sums overflow, so a kubelet may run the pod. It does not fill the node.
        """
        return tuple(name for name, amount in self._asked.items() if amount >= MAX_AMOUNT)

    @property
    def _asked(self) -> Resources:
        return (self.container_requests | self.pod_requests) + self.overhead

    @property
    def has_pod_amounts(self) -> bool:
        return bool(self.pod_requests or self.pod_limits)

    @cached_property
    def is_ordinary(self) -> bool:
        """Whether, like most pods, it is not Guaranteed and asks only for what every node has."""
        return not (
            self.has_pod_resources
            or set(self.container_requests) - {CPU, MEMORY, EPHEMERAL_STORAGE}
            or all(is_guaranteed(one.requests, one.limits) for one in self.containers)
        )

    @cached_property
    def has_init_containers(self) -> bool:
        return any(one.kind is ContainerKind.INIT for one in self.containers)

    @property
    def is_reclaimed(self) -> bool:
        return self.qos.level is QosClass.RECLAIMED

    @cached_property
    def uses_headroom(self) -> bool:
        """Whether the pod is of the reclaimed class, or requests reclaimed resources anyway."""
        return self.is_reclaimed or any(map(self.requests.amount, RECLAIMED))


@lru_cache(maxsize=4096)
def without_resources(shape: PodShape, names: tuple[str, ...]) -> PodShape:
    def rest(amounts: Resources) -> Resources:
        return Resources(pair for pair in amounts.items() if pair[0] not in names)

    containers = (
        replace(one, requests=rest(one.requests), limits=rest(one.limits))
        for one in shape.containers
    )
    return replace(shape, containers=tuple(containers))
