"""What a node offers to reclaimed pods."""

from msgspec import Struct

from numawise.model.resources import Resources


class Headroom(Struct, frozen=True):
    """Under the reclaimed names, and before any reclaimed pod's request is taken off."""

    total: Resources
    by_numa: tuple[tuple[int, Resources], ...] = ()
    stale: bool = False
    """The usage behind it is too old, so nothing is offered."""
