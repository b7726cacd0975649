"""A request's selectors, run once for all the devices that they cannot tell apart."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any

from numawise.cluster.dra.cel.analysis import MAX_TEXT, MAX_VALUES, Reads
from numawise.cluster.dra.cel.functions import LIST, QUANTITY, VERSION
from numawise.cluster.dra.cel.program import Program, compiled
from numawise.model.dra import PublishedDevice, Value, Version

BUDGET = 600_000
"""The steps that one request's selectors may take in all, which also bounds the verdicts kept."""
_RUN, _VALUE, _NODE = 100, 10, 300
"""The steps to start a program, to hand it one value, and to compile one of its terms."""
_OTHER = "?" * (MAX_TEXT + 1)
"""Stands for every string that equals none of the literals that it is compared with."""
_UNREAD: frozenset[str] = frozenset()
_Seen = tuple[tuple[str, str, type, Value], ...]
"""The field, full name, type and value of all that is read. The type tells 1 from true."""


class Judge:
    def __init__(self, selectors: Iterable[str]) -> None:
        self._left = BUDGET
        self._programs: list[Program | str] = []
        for selector in selectors:
            too_long = "the request's selectors are too long in all"
            self._programs.append(one := compiled(selector) if self._left > 0 else too_long)
            if isinstance(one, str):
                break
            self._left -= _NODE * (3 + one.nodes) + 5 * len(selector)
        reads = [one.reads for one in self._programs if isinstance(one, Program)]
        fields = {path[0] for own in reads for path in own}
        self._fields = [
            (field, lru_cache(maxsize=256)(partial(_literals, reads, field)))
            for field in ("attributes", "capacity")
            if field in fields
        ]
        self._verdicts: dict[tuple[str, bool, _Seen], bool | str] = {}

    def verdict(self, device: PublishedDevice) -> bool | str:
        if len(device.attributes) + len(device.capacity) > MAX_VALUES:
            return f"a device has more than {MAX_VALUES} attributes and capacities"
        seen = []
        for field, literals_of in self._fields:
            for name, value in getattr(device, field):
                if (literals := literals_of(name)) is _UNREAD:
                    continue
                is_other = literals is not None and type(value) is str and value not in literals
                seen.append((field, name, type(value), _OTHER if is_other else value))
        key = device.id.driver, device.allows_multiple, tuple(seen)
        if (known := self._verdicts.get(key)) is None:
            if self._left <= 0 and self._verdicts:
                return "it takes too long to evaluate for so many unlike devices"
            known = self._verdicts[key] = self._run(*key)
        return known

    def _run(self, driver: str, allows_multiple: bool, seen: _Seen) -> bool | str:
        self._left -= _RUN
        if not _is_valid(driver) or not all(
            all(map(_is_valid, (*name.split("/", 1), value))) for _, name, _, value in seen
        ):
            return "a device has a name or a value that is too long, or is not plain text"
        device: dict[str, Any] = {"driver": driver, "allowMultipleAllocations": allows_multiple}
        maps: dict[str, Any] = {"attributes": defaultdict(dict), "capacity": defaultdict(dict)}
        for field, name, _, value in seen:
            domain, _, short = name.partition("/")
            maps[field][domain][short] = _converted(field, value)
        device |= {field: dict(domains) for field, domains in maps.items()}
        for one in self._programs:
            if isinstance(one, str):
                return one
            self._left -= _RUN + _VALUE * len(seen) + one.steps
            if (verdict := one.run(device)) is not True:
                return verdict
            if self._left < -BUDGET // 2:
                return "the request's selectors take too long in all"
        return True


def _literals(reads: list[Reads], field: str, name: str) -> frozenset[str] | set[str] | None:
    """Return what the value is compared with, None if more is done with it, or else `_UNREAD`."""
    domain, _, short = name.partition("/")
    paths = [(field, first, second) for first in (domain, None) for second in (short, None)]
    uses = [own[path] for own in reads for path in paths if path in own]
    if not uses:
        return _UNREAD
    return None if None in uses else {text for use in uses for text in use or ()}


def _is_valid(value: Value) -> bool:
    text = value.text if isinstance(value, Version) else value
    if isinstance(text, str) and text is not _OTHER:
        encoded = text.encode(errors="replace")
        return len(encoded) <= MAX_TEXT and encoded.decode() == text and "\0" not in text
    return not isinstance(value, int) or -(2**63) <= value < 2**63


def _converted(field: str, value: Value) -> object:
    if field == "capacity":
        return QUANTITY + str(value).encode()
    if isinstance(value, Version):
        return VERSION + value.text.encode()
    return LIST if isinstance(value, tuple) else value
