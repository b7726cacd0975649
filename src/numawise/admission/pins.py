"""What a node pins for a pod. The engine allocates by this answer, and all else asks for it."""

from collections.abc import Hashable, Iterable
from functools import cached_property, lru_cache

from msgspec import Struct

from numawise.admission.kubelet.features import PodLevelRule, pod_level_rule
from numawise.model.kubelet import CpuPolicy, KubeletConfig, MemoryPolicy
from numawise.model.qos import SHARE_POOL, QosClass
from numawise.model.resources import (
    CPU,
    MAX_AMOUNT,
    NO_RESOURCES,
    Resources,
    is_hugepages,
    is_memory,
    may_be_device,
)
from numawise.model.shape import Container, ContainerKind, PodShape, is_guaranteed, peak
from numawise.model.state import NodeSetup


class Pins(Struct, frozen=True, dict=True, cache_hash=True):
    """The exclusive CPUs, the memory and the devices that one node ties to NUMA nodes for a pod."""

    shape: PodShape
    cpus: tuple[int, ...]
    """The number of exclusive CPUs of each container, in start order."""
    memory: bool
    """Whether the memory manager pins the pod's memory and hugepages."""
    devices: frozenset[str]
    """The pod's resources that a device plugin serves."""
    bound: bool = False
    """Whether our agent ties the pod to NUMA nodes, or to CPUs that others lose."""
    rule: PodLevelRule = PodLevelRule.IGNORED
    pod_level: Resources = NO_RESOURCES
    """The CPUs and memory that the pod takes in one piece. `cpus` are then a part of these."""

    @cached_property
    def as_one(self) -> bool:
        """Whether admission takes only `pod_level`, and each container's devices come later."""
        return self.rule is PodLevelRule.AS_ONE

    def memory_of(self, container: Container) -> dict[str, int]:
        """Return the memory and hugepages that are the container's own, even amounts of 0."""
        return self._memory_by_name[container.name]

    @cached_property
    def _memory_by_name(self) -> dict[str, dict[str, int]]:
        return {
            one.name: {r: n for r, n in sorted(one.requests.items()) if own and is_memory(r)}
            for one in self.shape.containers
            for own in [_has_its_own(self.rule, one)]
        }

    def cpus_of(self, container: Container) -> int:
        return self._cpus_by_name[container.name]

    @cached_property
    def _cpus_by_name(self) -> dict[str, int]:
        return {c.name: count for c, count in zip(self.shape.containers, self.cpus, strict=True)}

    @cached_property
    def containers(self) -> tuple[Resources, ...]:
        """What each container takes from the node, in start order. The last has `pod_level`."""

        def of(container: Container, cpus: int) -> Resources:
            amounts = {r: n for r, n in container.requests.items() if r in self.devices}
            if not self.as_one:
                amounts |= {CPU: cpus * 1000} | (self.memory_of(container) if self.memory else {})
            elif container is self.shape.containers[-1]:
                amounts |= self.pod_level
            return Resources((r, n) for r, n in sorted(amounts.items()) if 0 < n < MAX_AMOUNT)

        return tuple(map(of, self.shape.containers, self.cpus))

    @cached_property
    def demand(self) -> Hashable:
        """A value that is equal for pods that are pinned alike, whatever else they ask for."""
        containers = self.shape.containers
        named = tuple((one.kind, self.devices.intersection(one.requests)) for one in containers)
        own = tuple(Resources(self.memory_of(one)) for one in containers) if self.as_one else ()
        return self.containers, named, self.rule, self.cpus, own

    @cached_property
    def running(self) -> Resources:
        """The sum over the containers that run once the init containers have exited."""
        return Resources.total(one for kind, one in self._parts if kind is not ContainerKind.INIT)

    @cached_property
    def peak_cpus(self) -> int:
        return peak(self._parts).amount(CPU) // 1000

    @cached_property
    def held(self) -> Resources:
        """What the running pod holds. Its init containers keep all but their memory."""
        if not (any(self.cpus) or self.memory or self.devices or self.bound or self.pod_level):
            return NO_RESOURCES  # as for most pods
        amounts = {r: n for r, n in peak(self._parts).items() if not is_memory(r)}
        if self.bound and CPU not in amounts:
            amounts[CPU] = max(self.shape.requests.amount(CPU), 1)
        return Resources(amounts | {r: n for r, n in self.running.items() if is_memory(r)})

    @cached_property
    def needs_alignment(self) -> bool:
        """Whether the pod asks for exclusive CPUs, binding, pinned hugepages or a device."""
        qos = self.shape.qos
        return (
            (qos.numa_binding and not self.shape.is_reclaimed)
            or qos.level is QosClass.DEDICATED
            or any(is_hugepages(r) or not is_memory(r) for one in self.containers for r in one)
        )

    @property
    def _parts(self) -> Iterable[tuple[ContainerKind, Resources]]:
        return zip((c.kind for c in self.shape.containers), self.containers, strict=True)


def pins(setup: NodeSetup, shape: PodShape) -> Pins:
    """Return what this node's kubelet, or the agent that manages the node, pins for the pod."""
    if shape.is_ordinary and not setup.managed:  # no kubelet pins it, so all share one answer
        return _pins(shape, PodLevelRule.IGNORED)
    config = setup.config
    return _pins(
        shape,
        pod_level_rule(config, shape),
        config.cpu_policy is CpuPolicy.STATIC,
        config.memory_policy is MemoryPolicy.STATIC,
        tuple(setup.devices_by_resource),
        setup.managed,
    )


def pinnable(config: KubeletConfig, shape: PodShape) -> Pins:
    """Return what this kubelet would pin under both static policies, with every device plugin."""
    return _pins(shape, pod_level_rule(config, shape))


def pinnable_anywhere(shape: PodShape) -> tuple[Pins, ...]:
    """Return each answer that `pinnable` can give, whatever the kubelet. The least comes first."""
    return tuple(_pins(shape, rule) for rule in _possible_rules(shape))


def _possible_rules(shape: PodShape) -> tuple[PodLevelRule, ...]:
    rule = PodLevelRule
    if shape.has_pod_amounts:
        return rule.UNPINNED, rule.BY_CLASS, rule.BY_CONTAINER, rule.AS_ONE
    return (rule.UNPINNED, rule.IGNORED) if shape.has_pod_resources else (rule.IGNORED,)


def may_need_alignment(shape: PodShape) -> bool:
    return any(one.needs_alignment for one in pinnable_anywhere(shape))


def may_be_bound(shape: PodShape) -> bool:
    """Tell whether our agent may bind the pod, for when the node's setup is not known yet."""
    return any(_pins(shape, rule, managed=True).bound for rule in _possible_rules(shape))


@lru_cache(maxsize=8192)
def _pins(
    shape: PodShape,
    rule: PodLevelRule,
    static_cpus: bool = True,
    static_memory: bool = True,
    plugins: tuple[str, ...] | None = None,
    managed: bool = False,
) -> Pins:
    """Work out the pins. The cache key is not the setup, so unequal nodes share an answer."""
    if rule is PodLevelRule.IGNORED:
        guaranteed = all(is_guaranteed(one.requests, one.limits) for one in shape.containers)
    else:
        by_class = rule is not PodLevelRule.UNPINNED
        guaranteed = by_class and is_guaranteed(shape.pod_requests, shape.pod_limits)
    exclusive, memory = guaranteed and (static_cpus or managed), guaranteed and static_memory
    pod_level = NO_RESOURCES
    if rule is PodLevelRule.AS_ONE and not managed:
        exclusive &= not shape.pod_requests.amount(CPU) % 1000
        memory &= not shape.fractional_memory
        asked = sorted(shape.pod_requests.items())
        pod_level = Resources((r, n) for r, n in asked if n and (exclusive if r == CPU else memory))
    asks = [one.requests.amount(CPU) for one in shape.containers]
    cpus = tuple(
        ask // 1000 if exclusive and not ask % 1000 and _has_its_own(rule, one) else 0
        for one, ask in zip(shape.containers, asks, strict=True)
    )
    served = may_be_device if plugins is None else plugins.__contains__
    devices = frozenset(filter(served, shape.container_requests))
    if not managed:
        return Pins(shape, cpus, memory, devices, False, rule, pod_level)
    if shape.qos.level is not None:
        cpus = (
            _dedicated(shape, asks) if shape.qos.level is QosClass.DEDICATED else (0,) * len(asks)
        )
    # Our agent pins containers, not pods.
    rule = PodLevelRule.BY_CONTAINER if rule is PodLevelRule.AS_ONE else rule
    bound = any(cpus) or _is_confined(shape) or bool(shape.claimed_numa)
    return Pins(shape, cpus, False, devices, bound, rule)


def _has_its_own(rule: PodLevelRule, container: Container) -> bool:
    """Tell whether a container of a Guaranteed pod can get CPUs and memory to itself."""
    choosy = rule in (PodLevelRule.BY_CONTAINER, PodLevelRule.AS_ONE)
    return not choosy or is_guaranteed(container.requests, container.limits)


def _dedicated(shape: PodShape, asks: list[int]) -> tuple[int, ...]:
    """Round requests up. A container that asks for less than one CPU runs on the others' CPUs."""
    counts = [-(-ask // 1000) if ask >= 1000 else 0 for ask in asks]
    running = [i for i, c in enumerate(shape.containers) if c.kind is not ContainerKind.INIT]
    if running and not any(counts[i] for i in running):
        main = max(running, key=asks.__getitem__)
        counts[main] = -(-max(asks[main], shape.pod_requests.amount(CPU)) // 1000)
    return tuple(counts)


def _is_confined(shape: PodShape) -> bool:
    qos = shape.qos
    return bool(
        qos.invalid
        or qos.level is QosClass.DEDICATED
        or (qos.level is not QosClass.SYSTEM and qos.numa_binding)
        or (qos.level in (None, QosClass.SHARED) and qos.pool != SHARE_POOL)
    )
