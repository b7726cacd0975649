"""Sets of CPU ids or NUMA node ids."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from msgspec import Struct

from numawise.model.errors import InputError, quoted

MAX_ID = 65_535  # Linux stops at 8,192 CPUs
_SPAN = re.compile(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?")


def ids_of(bits: int) -> list[int]:
    """Return the positions of the set bits, ascending."""
    ids = []
    while bits:
        lowest = bits & -bits
        ids.append(lowest.bit_length() - 1)
        bits ^= lowest
    return ids


@lru_cache(maxsize=1024)
def _listed(bits: int) -> str:
    spans = zip(ids_of(bits & ~(bits << 1)), ids_of(bits & ~(bits >> 1)), strict=True)
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in spans)


class IdSet(Struct, frozen=True, gc=False):
    """An immutable set of small integers. `str` gives the kernel's list form, such as `0-3,8`."""

    bits: int = 0

    @classmethod
    def of(cls, ids: Iterable[int]) -> "IdSet":
        bits = 0
        for number in ids:
            if not 0 <= number <= MAX_ID:
                raise InputError(f"id {number} is outside 0-{MAX_ID}")
            bits |= 1 << number
        return cls(bits)

    @classmethod
    def parse(cls, text: str) -> "IdSet":
        bits = 0
        for part in text.split(",") if text.strip() else ():
            if not (match := _SPAN.fullmatch(part)):
                raise InputError(f"{quoted(text)} is not a list of ids such as 0-3,8")
            first, last = int(match[1]), int(match[2] or match[1])
            if first > last:
                raise InputError(f"the range {first}-{last} runs backwards")
            if last > MAX_ID:
                raise InputError(f"id {last} is outside 0-{MAX_ID}")
            bits |= (2 << last) - (1 << first)
        return cls(bits)

    @classmethod
    def union(cls, sets: Iterable["IdSet"]) -> "IdSet":
        bits = 0
        for one in sets:
            bits |= one.bits
        return cls(bits)

    def __str__(self) -> str:
        return _listed(self.bits)

    def __repr__(self) -> str:
        return f"IdSet.parse({str(self)!r})"

    def __iter__(self) -> Iterator[int]:
        return iter(ids_of(self.bits))

    def __len__(self) -> int:
        return self.bits.bit_count()

    def __bool__(self) -> bool:
        return self.bits != 0

    def __contains__(self, number: int) -> bool:
        return number >= 0 and bool(self.bits >> number & 1)

    def __or__(self, other: "IdSet") -> "IdSet":
        return IdSet(self.bits | other.bits)

    def __and__(self, other: "IdSet") -> "IdSet":
        return IdSet(self.bits & other.bits)

    def __sub__(self, other: "IdSet") -> "IdSet":
        return IdSet(self.bits & ~other.bits)

    def __le__(self, other: "IdSet") -> bool:
        return not self.bits & ~other.bits


EMPTY = IdSet()


def only(ids: IdSet | set[int]) -> int | None:
    """Return the id if there is exactly one."""
    return min(ids) if len(ids) == 1 else None
