"""Helpers for reading Kubernetes documents: typed fields, scalars and spelling checks."""

import re
from collections.abc import Iterable, Mapping
from enum import StrEnum
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from numawise.model.errors import InputError, quoted
from numawise.model.resources import NO_RESOURCES, Resources

T = TypeVar("T")
Choice = TypeVar("Choice", bound=StrEnum)

Scalar = str | int | float | bool | None
"""A value that Kubernetes wants as a string, but people leave unquoted."""
Scalars = dict[str, Scalar] | None

TOO_DEEP = "nested deeper than the limit of about 1,000 levels"
_NEAR_MISS = 0.85  # no real key of a pod or a kubelet comes this close to another
_OCTAL = re.compile(r"0+(?:[1-7][0-7]+)")
_TRUE = frozenset(("true", "t", "1", "yes", "y", "on"))
_FALSE = frozenset(("false", "f", "0", "no", "n", "off"))


class Wire(Struct, rename="camel", gc=False):
    """The base of structs that declare only the fields we need of a Kubernetes type."""


class Sparse(Wire, omit_defaults=True):
    """A wire type that is encoded only as a cache key, which is shorter without its defaults."""


class Metadata(Wire):
    name: str | None = None
    generate_name: str | None = None
    namespace: str | None = None
    uid: Scalar = None
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None


def convert(document: object, wire_type: type[T]) -> T:
    """Convert the document to this type, or raise an InputError that names the field."""
    try:
        return msgspec.convert(document, wire_type, strict=False)
    except msgspec.ValidationError as error:
        raise _field_error(error) from None
    except RecursionError:
        raise InputError(TOO_DEEP) from None


def decode_json(raw: str | bytes | msgspec.Raw, wire_type: type[T]) -> T:
    """Decode machine-written JSON as this type, or raise an InputError that names the field."""
    try:
        return msgspec.json.decode(raw, type=wire_type, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise _field_error(error) from None
    except RecursionError:
        raise InputError(TOO_DEEP) from None


def _field_error(error: Exception) -> InputError:
    cause, _, path = str(error).replace("`", "").partition(" - at $")
    cause = cause if cause.startswith("JSON") else cause[0].lower() + cause[1:]
    cause = cause[:200].replace(" | null", "")
    return InputError(f"{path.lstrip('.')}: {cause}" if path else cause)


def is_null(value: object) -> bool:
    """Tell whether `convert` takes the value for none, as it does the word null in quotes."""
    return value is None or (isinstance(value, str) and value.lower() == "null")


def part_of(document: Mapping[str, Any], key: str, empty: Any) -> Any:
    """Return a list or a map from a document that `convert` has accepted, or else `empty`."""
    return empty if is_null(value := document.get(key)) else value


def text_of(value: Scalar) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return "" if value is None else str(value)


def text_pairs(scalars: Scalars) -> tuple[tuple[str, str], ...]:
    """Return labels or a selector as pairs of strings, sorted by key."""
    return tuple(
        sorted(zip(scalars, map(text_of, scalars.values()), strict=True) if scalars else ())
    )


def parse_flag(field: str, value: Scalar) -> bool:
    word = text_of(value).lower()
    if word not in _TRUE and word not in _FALSE:
        raise InputError(f"{field}: {quoted(text_of(value))} is not true or false")
    return word in _TRUE


def parse_choice(field: str, value: str, choices: type[Choice]) -> Choice:
    check_choice(field, value, choices)
    return choices(value)


def check_choice(field: str, value: str, choices: Iterable[str]) -> None:
    if value not in (names := list(choices)):
        raise InputError(f"{field}: {quoted(value)} is not one of {', '.join(names)}")


def parse_resources(field: str, quantities: Mapping[str, Scalar] | None) -> Resources:
    if not quantities:
        return NO_RESOURCES
    texts = {name: text_of(quantities[name]) for name in sorted(quantities)}
    for name, text in texts.items():
        if _OCTAL.fullmatch(text):
            raise InputError(
                f"{field}: {name}: {quoted(text)} is ambiguous, as Kubernetes reads it as octal"
                " unless it is quoted: drop the leading zero"
            )
    try:
        return Resources.parse(texts)
    except InputError as error:
        raise InputError(f"{field}: {error}") from None


def keys_of(wire_type: type[Struct]) -> tuple[str, ...]:
    return wire_type.__struct_encode_fields__


def check_spelling(document: Mapping[str, Any], keys: tuple[str, ...], within: str = "") -> None:
    """Refuse a near miss of a known key, since ignoring it would silently change the answer."""
    if miss := _near_miss(tuple(document), keys):
        where = f"{within}: " if within else ""
        raise InputError(f"{where}unknown key {quoted(miss[0])}: did you mean {miss[1]}?")


def check_kind(kind: str, kinds: Iterable[str]) -> None:
    """Refuse a known kind spelt as a kubectl argument, such as `pods`. Other kinds pass."""
    for known in kinds:
        if kind != known and kind.strip().lower() in (known.lower(), f"{known.lower()}s"):
            raise InputError(f"unknown kind {quoted(kind)}: did you mean {known}?")


@lru_cache(maxsize=1024)
def _near_miss(given: tuple[str, ...], keys: tuple[str, ...]) -> tuple[str, str] | None:
    from difflib import get_close_matches

    by_lower = {key.lower(): key for key in keys}
    for key in given:
        if key not in keys:
            plain = re.sub(r"[-_\s]", "", key[:100]).lower()
            for match in get_close_matches(plain, by_lower, 1, _NEAR_MISS):
                return key, by_lower[match]
    return None
