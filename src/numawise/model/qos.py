"""A pod's QoS class and what goes with it. Only a node that numawise manages acts on these."""

from enum import StrEnum

from msgspec import Struct

from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import TopologyPolicy

DEDICATED_POOL = "dedicated"
SHARE_POOL = "share"
RECLAIM_POOL = "reclaim"
RESERVE_POOL = "reserve"
BUILT_IN_POOLS = (DEDICATED_POOL, SHARE_POOL, RECLAIM_POOL, RESERVE_POOL)


class QosClass(StrEnum):
    DEDICATED = "dedicated_cores"
    SHARED = "shared_cores"
    RECLAIMED = "reclaimed_cores"
    SYSTEM = "system_cores"


class Qos(Struct, frozen=True, kw_only=True, cache_hash=True):
    level: QosClass | None = None
    """The QoS class, or None if it has none. Reclaimed resources imply `reclaimed_cores`."""
    numa_binding: bool = False
    numa_exclusive: bool = False
    numa_count: int = 0
    numa_ids: IdSet = EMPTY
    whole_cores: bool = False
    pool: str = SHARE_POOL
    policy: TopologyPolicy | None = None
    """The pod's own topology policy, in place of the node's."""
    invalid: str = ""
    """What is wrong with the annotations, which fails only this pod."""


NO_QOS = Qos()


class Membership(Struct, frozen=True):
    """How a container on a managed node runs. Pools are worked out from these."""

    pool: str
    millicpu: int = 0
    """The CPU that it requests of a shared pool, or of exclusive CPUs that may be more."""
    numa: IdSet = EMPTY
    """The NUMA nodes that its memory and its part of a pool are confined to; empty for any."""
    owns_numa: bool = False
    quota: int | None = None
    """The CFS quota, in microseconds per 100 ms."""
    memory_limit: int | None = None
    """The memory limit, only where numawise sets it and the kubelet does not."""
