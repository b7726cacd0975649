"""The functions that Kubernetes adds to CEL, and those that stand in where the library differs.

The library cannot hold a value of our own type. So a version or a quantity is its text as bytes,
after a letter for its kind, and `analysis` keeps those bytes from every other function.
"""

import math
import operator
import re
from collections.abc import Callable
from typing import Any

from numawise.model.errors import InputError, quoted
from numawise.model.resources import MAX_AMOUNT, parse_quantity

VERSION, QUANTITY, LIST = b"v", b"q", b"l"
_SUM = b"s"
"""A quantity from `add` or `sub`. Kubernetes fails if one is on the right of `==`."""
PLAIN, EQUAL, TO_INT, TO_STRING = "_plain", "_equal", "_int", "_string"

_NUMBER = "0|[1-9][0-9]*"
_LABEL = f"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SEMVER = re.compile(
    rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_LABEL}(?:\.{_LABEL})*))?"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)
_LOOSE_SEMVER = re.compile(r"v?([0-9]+)(?:\.([0-9]+)(?:\.([0-9]+)(.*))?)?")
_WHOLE = re.compile("[+-]?[0-9]{1,12}(?:[KMG]i|[kMG])?")


class SelectorError(Exception):
    """A selector has no verdict here. The text says why, with the selector as "it"."""


def _parts(text: str, normalize: bool = False) -> re.Match[str] | None:
    if re.search("[0-9]{19}", text) or (normalize and re.search(r"\.[+-]", text)):
        raise SelectorError(f"numawise cannot read the version {quoted(text)}")
    if normalize and (loose := _LOOSE_SEMVER.fullmatch(text)):
        text = ".".join(str(int(one or 0)) for one in loose.groups()[:3]) + (loose[4] or "")
    return _SEMVER.fullmatch(text)


def _semver(text: str, normalize: bool = False) -> bytes:
    if not (parts := _parts(text, normalize)):
        raise SelectorError(f"{quoted(text)} is not a version such as 1.2.0")
    return VERSION + parts[0].encode()


def _precedence(value: bytes) -> tuple[Any, ...]:
    if value[:1] != VERSION or not (parts := _parts(value[1:].decode())):
        raise SelectorError("it takes for a version what is not one")
    labels = parts[4].split(".") if parts[4] else ()
    early = [(0, int(one)) if one.isdigit() else (1, one) for one in labels]
    return int(parts[1]), int(parts[2]), int(parts[3]), not early, early


def _is_quantity(text: str) -> bool:
    if not re.fullmatch("[-+.0-9einumkKMGTPE]+", text):
        return False
    try:
        if abs(parse_quantity(text)) <= MAX_AMOUNT:
            return True
    except InputError:
        pass  # Kubernetes takes some of these, such as a suffix alone
    raise SelectorError(f"numawise cannot read the quantity {quoted(text)}")


def _quantity(text: str) -> bytes:
    if not _is_quantity(text):
        raise SelectorError(f"{quoted(text)} is not a quantity such as 80Gi")
    return QUANTITY + text.encode()


def _nanos(value: bytes) -> int:
    """Kubernetes rounds away from zero."""
    if value[:1] not in (QUANTITY, _SUM) or not _is_quantity(text := value[1:].decode()):
        raise SelectorError("it takes for a quantity what is not one")
    exact = parse_quantity(text) * 10**9
    return math.ceil(exact) if exact > 0 else math.floor(exact)


def _is_whole(value: bytes) -> bool:
    """For any other quantity, Kubernetes' answer depends on how it happens to store the number."""
    return abs(_nanos(value)) < 10**21 and bool(_WHOLE.fullmatch(value[1:].decode()))


def _as_integer(value: bytes) -> int:
    if not _is_whole(value):
        raise SelectorError(f"numawise cannot tell if {quoted(value[1:].decode())} is an integer")
    return _nanos(value) // 10**9


def _add(value: bytes, other: bytes | int, sign: int = 1) -> bytes:
    other = QUANTITY + b"%d" % other if isinstance(other, int) else other
    total = _nanos(value) + sign * _nanos(other)
    is_whole = _is_whole(value) and _is_whole(other)
    return _SUM + (b"%d" % (total // 10**9) if is_whole else b"%dn" % total)


def _compare(left: bytes, right: bytes) -> int:
    key: Callable[[bytes], Any] = _precedence if left[:1] == VERSION else _nanos
    first, second = key(left), key(right)
    return int(first > second) - int(first < second)


def _equal(left: bytes, right: bytes) -> bool:
    if right[:1] == _SUM:
        raise SelectorError("it has a sum of quantities on the right of ==")
    return _compare(left, right) == 0


def _int(value: str | float) -> int:
    is_number = not isinstance(value, str) or re.fullmatch("[+-]?[0-9]{1,19}", value)
    if not is_number or not abs(float(value)) < 2**62:
        raise SelectorError(f"it cannot make an int of {quoted(str(value))}")
    return int(value)


def _ints(values: list[Any]) -> list[int]:
    if any(type(one) is not int or abs(one) > 2**40 for one in values):
        raise SelectorError("numawise adds up and orders only lists of small integers")
    return values


def _set(values: list[Any]) -> set[tuple[bool, object]]:
    if any(type(one) not in (bool, int, str) for one in values):
        raise SelectorError("numawise compares only sets of integers, strings and booleans")
    return {(type(one) is bool, one) for one in values}


OVERLOADS: dict[str, Callable[..., object]] = {
    # A dot comes before the name of a method, whose first parameter is its receiver.
    "semver string: bytes": _semver,
    "semver string bool: bytes": _semver,
    "isSemver string: bool": lambda text: bool(_parts(text)),
    "isSemver string bool: bool": lambda text, normalize: bool(_parts(text, normalize)),
    ".major bytes: int": lambda value: _precedence(value)[0],
    ".minor bytes: int": lambda value: _precedence(value)[1],
    ".patch bytes: int": lambda value: _precedence(value)[2],
    "quantity string: bytes": _quantity,
    "isQuantity string: bool": _is_quantity,
    "sign bytes: int": lambda value: -_compare(QUANTITY + b"0", value),
    ".isInteger bytes: bool": lambda value: _as_integer(value) is not None,
    ".asInteger bytes: int": _as_integer,
    ".asApproximateFloat bytes: double": lambda value: float(_as_integer(value)),
    ".add bytes bytes: bytes": _add,
    ".add bytes int: bytes": _add,
    ".sub bytes bytes: bytes": lambda value, other: _add(value, other, -1),
    ".sub bytes int: bytes": lambda value, other: _add(value, other, -1),
    ".compareTo bytes bytes: int": _compare,
    ".isLessThan bytes bytes: bool": lambda left, right: _compare(left, right) < 0,
    ".isGreaterThan bytes bytes: bool": lambda left, right: _compare(left, right) > 0,
    "sets.contains list list: bool": lambda left, right: _set(left) >= _set(right),
    "sets.equivalent list list: bool": lambda left, right: _set(left) == _set(right),
    "sets.intersects list list: bool": lambda left, right: bool(_set(left) & _set(right)),
    ".isSorted list: bool": lambda values: sorted(_ints(values)) == values,
    ".sum list: int": lambda values: sum(_ints(values)),
    ".min list: int": lambda values: min(_ints(values)),
    ".max list: int": lambda values: max(_ints(values)),
}
STAND_INS: dict[str, Callable[..., object]] = {
    **{f"{PLAIN} {kind}: {kind}": lambda v: v for kind in ("bool", "int", "double", "string")},
    **{f"{EQUAL} {kind} {kind}: bool": operator.eq for kind in ("bool", "int", "string")},
    f"{EQUAL} bytes bytes: bool": _equal,
    **{f"{TO_INT} {kind}: int": _int for kind in ("int", "double", "string")},
    f"{TO_STRING} bool: string": lambda value: str(value).lower(),
    **{f"{TO_STRING} {kind}: string": str for kind in ("int", "string")},
}
"""What `analysis` calls in place of the library's own. A selector cannot name these."""
