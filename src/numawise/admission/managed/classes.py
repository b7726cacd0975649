"""What each QoS class gives a container, wherever it lands."""

from functools import lru_cache

from numawise.model.kubelet import TopologyPolicy
from numawise.model.limits import PERIOD
from numawise.model.qos import (
    DEDICATED_POOL,
    RECLAIM_POOL,
    RESERVE_POOL,
    SHARE_POOL,
    Membership,
    QosClass,
)
from numawise.model.resources import CPU, RECLAIMED_MEMORY, RECLAIMED_MILLICPU, Resources
from numawise.model.shape import Container, ContainerKind, PodShape, peak

MIN_QUOTA, MAX_QUOTA = 1_000, 2**44 - 1
"""The kernel's range, in microseconds."""
MIN_MEMORY_LIMIT = 6 << 20  # runc cannot start a container in less
MAX_MEMORY_LIMIT = 2**63 - 4096


@lru_cache(maxsize=4096)
def exclusive_counts(shape: PodShape) -> tuple[int, ...]:
    """How many CPUs each container gets for itself.

    In a dedicated pod requests are rounded up, but a container that asks for less than one CPU
    runs on the CPUs of the others.
    """
    if shape.qos.level is None:
        return tuple(map(shape.exclusive_cpus, shape.containers))
    if shape.qos.level is not QosClass.DEDICATED:
        return (0,) * len(shape.containers)
    asks = [container.requests.amount(CPU) for container in shape.containers]
    counts = [-(-ask // 1000) if ask >= 1000 else 0 for ask in asks]
    lasting = [i for i, c in enumerate(shape.containers) if c.kind is not ContainerKind.INIT]
    if not any(counts[i] for i in lasting):
        main = max(lasting, key=asks.__getitem__)
        counts[main] = -(-max(asks[main], shape.pod_requests.amount(CPU)) // 1000)
    return tuple(counts)


def peak_count(shape: PodShape) -> int:
    counts = zip(shape.containers, exclusive_counts(shape), strict=True)
    return peak([(c.kind, Resources({CPU: count})) for c, count in counts]).amount(CPU)


def needs_pinning(shape: PodShape) -> bool:
    """Whether it takes something from other pods, and so must not start before it is placed."""
    qos = shape.qos
    return bool(
        qos.invalid
        or qos.level is QosClass.DEDICATED
        or (qos.level is not QosClass.SYSTEM and qos.numa_binding)
        or (qos.level in (None, QosClass.SHARED) and qos.pool != SHARE_POOL)
        or any(exclusive_counts(shape))
    )


def demands_alignment(shape: PodShape) -> bool:
    strict = (TopologyPolicy.RESTRICTED, TopologyPolicy.SINGLE_NUMA_NODE)
    return shape.qos.numa_binding or shape.qos.policy in strict


def quota_for(millicpu: int) -> int | None:
    return min(max(millicpu * PERIOD // 1000, MIN_QUOTA), MAX_QUOTA) if millicpu else None


def membership_of(shape: PodShape, container: Container, *, exclusive: bool) -> Membership:
    """Before any NUMA node is chosen. A container on exclusive CPUs has no quota."""
    level, limits = shape.qos.level, container.limits
    if exclusive or level is QosClass.DEDICATED:
        return Membership(DEDICATED_POOL, owns_numa=shape.qos.numa_exclusive)
    if level is QosClass.RECLAIMED:
        memory = limits.amount(RECLAIMED_MEMORY)
        return Membership(
            RECLAIM_POOL,
            quota=quota_for(limits.amount(RECLAIMED_MILLICPU) or limits.amount(CPU)),
            memory_limit=min(max(memory, MIN_MEMORY_LIMIT), MAX_MEMORY_LIMIT) if memory else None,
        )
    return Membership(
        RESERVE_POOL if level is QosClass.SYSTEM else shape.qos.pool,
        0 if container.kind is ContainerKind.INIT else container.requests.amount(CPU),
        quota=quota_for(limits.amount(CPU)),
    )
