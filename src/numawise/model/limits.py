"""What a cgroup is set to."""

from msgspec import Struct

from numawise.model.idset import EMPTY, IdSet

UNLIMITED = -1
PERIOD = 100_000
"""Microseconds. Every quota in the model is per this period."""


class Limits(Struct, frozen=True, gc=False):
    """An empty set or None says nothing: that setting is unknown, or is to be left alone."""

    cpus: IdSet = EMPTY
    mems: IdSet = EMPTY
    quota: int | None = None
    memory: int | None = None
    idle: bool | None = None

    def __bool__(self) -> bool:
        return self != NO_LIMITS

    def __or__(self, other: "Limits") -> "Limits":
        """These, once the others have been written over them."""
        return Limits(
            other.cpus or self.cpus,
            other.mems or self.mems,
            self.quota if other.quota is None else other.quota,
            self.memory if other.memory is None else other.memory,
            self.idle if other.idle is None else other.idle,
        )

    def __sub__(self, other: "Limits") -> "Limits":
        """Those of these that the others do not match."""
        return Limits(
            EMPTY if self.cpus == other.cpus else self.cpus,
            EMPTY if self.mems == other.mems else self.mems,
            None if self.quota == other.quota else self.quota,
            None if self.memory == other.memory else self.memory,
            None if self.idle == other.idle else self.idle,
        )

    def __str__(self) -> str:
        values = ((name, getattr(self, name)) for name in self.__struct_fields__)
        return " ".join(f"{name}={value}" for name, value in values if value not in (None, EMPTY))


NO_LIMITS = Limits()


class Denied(Exception):
    """A container must not be created, started or resized. The pod's status shows the message."""
