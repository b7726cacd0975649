"""The settings of a cgroup."""

from msgspec import Struct

from numawise.model.idset import EMPTY, IdSet

UNLIMITED = -1
PERIOD = 100_000
"""The CFS period in microseconds, to which every quota in the model refers."""
LEAST_SHARES = 2
_SHARES_PER_CPU = 1024


def millicpu_of(shares: int) -> int:
    """Return the CPU request behind these shares, which the kubelet has rounded down."""
    return -(-shares * 1000 // _SHARES_PER_CPU)


class Limits(Struct, frozen=True, gc=False):
    """A cgroup's settings. One that is empty or None is unknown, or is to be left alone."""

    cpus: IdSet = EMPTY
    mems: IdSet = EMPTY
    quota: int | None = None
    memory: int | None = None
    idle: bool | None = None
    shares: int | None = None
    """CPU shares. On cgroup v2 they stand for a weight, and 0 for a weight of 0."""

    def __bool__(self) -> bool:
        return self != NO_LIMITS

    def __or__(self, other: "Limits") -> "Limits":
        """Return these limits with the other's written over them."""
        return Limits(
            other.cpus if other.cpus.bits else self.cpus,
            other.mems if other.mems.bits else self.mems,
            self.quota if other.quota is None else other.quota,
            self.memory if other.memory is None else other.memory,
            self.idle if other.idle is None else other.idle,
            self.shares if other.shares is None else other.shares,
        )

    def __sub__(self, other: "Limits") -> "Limits":
        """Return the settings in which these limits differ from the other's."""
        return Limits(
            EMPTY if self.cpus == other.cpus else self.cpus,
            EMPTY if self.mems == other.mems else self.mems,
            None if self.quota == other.quota else self.quota,
            None if self.memory == other.memory else self.memory,
            None if self.idle == other.idle else self.idle,
            None if self.shares == other.shares else self.shares,
        )

    def __str__(self) -> str:
        values = ((name, getattr(self, name)) for name in self.__struct_fields__)
        return " ".join(f"{name}={value}" for name, value in values if value not in (None, EMPTY))


NO_LIMITS = Limits()


class Denied(Exception):
    """A refusal to create, start or resize a container. The pod's status shows the message."""
