"""What a node offers to reclaimed pods."""

from msgspec import Struct

from numawise.model.resources import Resources

CAPACITY = "capacity"


class Term(Struct, frozen=True, order=True, gc=False):
    """Part of the sum for one NUMA node and resource. All others are taken off `capacity`."""

    numa: int
    resource: str
    name: str
    amount: int


class Headroom(Struct, frozen=True):
    """Under the reclaimed names, and before any reclaimed pod's request is taken off."""

    total: Resources
    by_numa: tuple[tuple[int, Resources], ...] = ()
    stale: bool = False
    """The usage behind it is too old, so nothing is offered."""
    terms: tuple[Term, ...] = ()
    """Only our own report has them."""
    holders: tuple[tuple[str, int], ...] = ()
    """`namespace/name` and NUMA node of the reclaimed pods that Katalyst has bound."""
