"""What an audit or a preflight check finds. Tables, JSON, events and metrics are views of these."""

from enum import StrEnum

from msgspec import Struct


class Severity(StrEnum):
    """A finding's severity, in ascending order."""

    INFO = "info"
    WARNING = "warning"
    ERROR = "error"

    def reaches(self, other: "Severity") -> bool:
        order = list(Severity)
        return order.index(self) >= order.index(other)


class Finding(Struct, frozen=True, kw_only=True):
    rule: str
    severity: Severity
    node: str
    zone: int | None = None
    """The id of the NUMA node concerned."""
    pods: tuple[str, ...] = ()
    """The pods concerned, each as `namespace/name`."""
    expected: str
    seen: str
    remedy: str
