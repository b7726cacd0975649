"""The colocation settings that an operator may tune."""

from msgspec import Struct


class Thresholds(Struct, frozen=True, kw_only=True):
    cpu_margin: int = 25
    """Percent added to the services' measured CPU demand."""
    memory_reserve: int = 10
    """Percent of each NUMA node's memory that is never offered."""
    rise_seconds: int = 30
    """How long capacity must stay spare before it is offered."""
    overcommit: int = 150
    """Percent of the offer that reclaimed pods may request for longer than `evict_seconds`."""
    evict_seconds: int = 90
