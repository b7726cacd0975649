"""What each QoS class gives a container, wherever it lands."""

from numawise.model.kubelet import STRICT_POLICIES
from numawise.model.limits import PERIOD
from numawise.model.qos import DEDICATED_POOL, RECLAIM_POOL, RESERVE_POOL, Membership, QosClass
from numawise.model.resources import CPU, RECLAIMED_MEMORY, RECLAIMED_MILLICPU
from numawise.model.shape import Container, ContainerKind, PodShape

MIN_QUOTA, MAX_QUOTA = 1_000, 2**44 - 1
"""The kernel's range for a CFS quota, in microseconds."""
MIN_MEMORY_LIMIT = 6 << 20  # runc cannot start a container in less
MAX_MEMORY_LIMIT = 2**63 - 4096


def demands_alignment(shape: PodShape) -> bool:
    return shape.qos.numa_binding or shape.qos.policy in STRICT_POLICIES


def quota_for(millicpu: int) -> int | None:
    return min(max(millicpu * PERIOD // 1000, MIN_QUOTA), MAX_QUOTA) if millicpu else None


def membership_of(shape: PodShape, container: Container, *, exclusive: bool) -> Membership:
    """Return the pool and limits before NUMA nodes are chosen. Exclusive CPUs have no quota."""
    level, limits = shape.qos.level, container.limits
    if level is QosClass.DEDICATED:
        requested, owns_numa = max(container.requests.amount(CPU), 1), shape.qos.numa_exclusive
        may_have_more = owns_numa or requested % 1000
        return Membership(DEDICATED_POOL, requested if may_have_more else 0, owns_numa=owns_numa)
    if exclusive:
        return Membership(DEDICATED_POOL)
    if level is QosClass.RECLAIMED:
        memory = limits.amount(RECLAIMED_MEMORY)
        return Membership(
            RECLAIM_POOL,
            quota=quota_for(limits.amount(RECLAIMED_MILLICPU) or limits.amount(CPU)),
            memory_limit=min(max(memory, MIN_MEMORY_LIMIT), MAX_MEMORY_LIMIT) if memory else None,
        )
    counts = container.kind is not ContainerKind.INIT and CPU not in shape.overflowing
    return Membership(
        RESERVE_POOL if level is QosClass.SYSTEM else shape.qos.pool,
        container.requests.amount(CPU) if counts else 0,
        quota=quota_for(limits.amount(CPU)),
    )
