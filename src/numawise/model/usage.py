"""What a node and its pods were measured to use. None is always "not measured", never zero."""

from collections.abc import Mapping

from msgspec import Struct

MAX_MOMENTS = 11_000  # as in one query to Prometheus


class PodUsage(Struct, frozen=True):
    millicpu: int | None = None
    stalled: float | None = None
    """The share of the time in which some of its tasks waited for a CPU."""
    memory: Mapping[int, int] | None = None
    """Its working set, by NUMA node."""


class NumaUsage(Struct, frozen=True):
    total: int
    available: int
    """Free memory, and page cache that is not in use."""
    min_watermark: int = 0
    """The free memory below which an allocation must first reclaim."""
    high_watermark: int = 0
    """What the kernel tries to keep free."""


class Usage(Struct, frozen=True):
    pods: Mapping[str, PodUsage]
    """Each pod's usage, by UID."""
    system_millicpu: int
    """The CPU usage of everything outside pods."""
    numa: Mapping[int, NumaUsage]
    memory_stalled: float | None = None
    """The share of the time in which some task on the machine waited for memory."""


UNMEASURED = PodUsage()


class Reading(Struct, frozen=True, gc=False):
    """What a monitoring system says that one container, or a whole node, used."""

    name: str
    nanocores: int | None
    memory: int | None
    """The working set in bytes."""


class Sample(Struct, frozen=True, gc=False):
    at: str
    """When it was measured, written as `Pod.created` is; empty if unknown."""
    containers: tuple[Reading, ...]


class Moment(Struct, frozen=True):
    """A cluster's usage at about one time."""

    at: str
    pods: Mapping[str, Sample]
    """By `namespace/name`."""
    nodes: Mapping[str, Reading] = {}
