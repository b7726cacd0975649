"""What a node offers to reclaimed pods."""

from msgspec import Struct

from numawise.model.resources import Resources

CAPACITY = "capacity"


class Term(Struct, frozen=True, order=True, gc=False):
    """A term of one NUMA node's headroom in one resource: `capacity`, or a deduction from it."""

    numa: int
    resource: str
    name: str
    amount: int


class Headroom(Struct, frozen=True):
    """The reclaimed resources on offer, before any reclaimed pod's request is subtracted."""

    total: Resources
    by_numa: tuple[tuple[int, Resources], ...] = ()
    stale: bool = False
    """Whether the usage data is too old, so that nothing is offered."""
    terms: tuple[Term, ...] = ()
    """The terms that the headroom is computed from. Only our own report has them."""
    holders: tuple[tuple[str, int], ...] = ()
    """`namespace/name` and NUMA node of the reclaimed pods that Katalyst has bound."""
