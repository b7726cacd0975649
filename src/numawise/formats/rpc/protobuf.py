"""Protocol buffers to and from msgspec Structs, so that messages are typed and need no protoc.

    class Pod(Struct):
        name: Annotated[str, 1] = ""
        cpu_ids: Annotated[tuple[int, ...], 3] = ()

The annotation is the field's number, and every field has a default. Types: `int` (int32, int64,
enums), `Unsigned` (uint32, uint64), `bool`, `float` (double), `str`, `bytes`, a Struct, each of
them `| None`, and `tuple[X, ...]`. A map is a tuple of Structs with the fields 1 and 2.
"""

import struct
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, NewType, TypeVar, Union, get_args, get_origin, get_type_hints

from msgspec import Struct

from numawise.model.errors import InputError

Unsigned = NewType("Unsigned", int)
M = TypeVar("M", bound=Struct)

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_WIRE_TYPES = {int: _VARINT, Unsigned: _VARINT, bool: _VARINT, float: _FIXED64}
_WIDTHS = {_FIXED64: 8, _FIXED32: 4}
_SHARED_BYTES = 256
_UINT64 = (1 << 64) - 1


class _Field(NamedTuple):
    name: str
    kind: Any
    wire_type: int
    repeated: bool
    optional: bool


@cache
def _fields(message: type) -> dict[int, _Field]:
    fields = {}
    for name, hint in get_type_hints(message, include_extras=True).items():
        kind, number = get_args(hint)
        repeated, optional = get_origin(kind) is tuple, get_origin(kind) in (Union, UnionType)
        if repeated or optional:
            kind = next(one for one in get_args(kind) if one is not NoneType)
        fields[number] = _Field(name, kind, _WIRE_TYPES.get(kind, _SIZED), repeated, optional)
    return fields


def decode(data: bytes, message: type[M]) -> M:
    """Fields that the Struct does not name are skipped."""
    try:
        return _decode(data, message)
    except (IndexError, ValueError, struct.error) as error:
        raise InputError(f"not a protobuf message of type {message.__name__}: {error}") from None


def encode(message: Struct) -> bytes:
    parts: list[bytes] = []
    for number, field in _fields(type(message)).items():
        value = getattr(message, field.name)
        if value is None or not (field.optional or value):
            continue
        for one in value if field.repeated else (value,):
            parts += _varint(number << 3 | field.wire_type), _payload(field, one)
    return b"".join(parts)


def edited(data: bytes, path: Sequence[int], changes: Struct) -> bytes:
    """With the fields that `changes` has set, in the message that the numbers of `path` lead to.

    All other fields keep their bytes. `data` must be known to decode.
    """
    added = b"" if path else encode(changes)
    dropped = set(path[:1]) | {number for number, _, _ in _split(added)}
    fields = list(_split(data))
    if path:
        # A message that is given several times counts as one.
        inner = b"".join(raw for number, raw, _ in fields if number == path[0])
        inner = edited(inner, path[1:], changes)
        added = _varint(path[0] << 3 | _SIZED) + _varint(len(inner)) + inner
    return b"".join(whole for number, _, whole in fields if number not in dropped) + added


def _split(data: bytes) -> Iterator[tuple[int, Any, bytes]]:
    """Each field's number, its value, and all its bytes."""
    at = 0
    while at < len(data):
        tag, after = _read_varint(data, at)
        raw, end = _read(data, after, tag & 7)
        yield tag >> 3, raw, data[at:end]
        at = end


def _decode(data: bytes, message: type[M]) -> M:
    fields, at = _fields(message), 0
    values: dict[str, Any] = {}
    lists: dict[str, list[Any]] = {}
    split: dict[int, _Field] = {}
    end = len(data)
    while at < end:
        tag = data[at]
        # Most fields are short strings or messages, and three calls for each would double the time.
        if tag & 0x87 == _SIZED and (size := data[at + 1]) < 0x80 and at + 2 + size <= end:
            raw, at = data[at + 2 : at + 2 + size], at + 2 + size
        else:
            tag, at = _read_varint(data, at)
            raw, at = _read(data, at, tag & 7)
        if (field := fields.get(tag >> 3)) is None:
            continue
        if tag & 7 == field.wire_type and field.repeated:
            lists.setdefault(field.name, []).append(_value(field.kind, raw))
        elif tag & 7 == field.wire_type:
            if field.name in values and isinstance(values[field.name], Struct):
                split[tag >> 3] = field
            values[field.name] = _value(field.kind, raw)
        elif tag & 7 == _SIZED and field.repeated:
            lists.setdefault(field.name, []).extend(_unpacked(field, raw))
        else:
            raise ValueError(f"{field.name} has the wire type {tag & 7}")
    for number, field in split.items():  # a message that is given several times counts as one
        parts = (raw for found, raw, _ in _split(data) if found == number)
        values[field.name] = _decode(b"".join(parts), field.kind)
    return message(**values, **{name: tuple(items) for name, items in lists.items()})


def _unpacked(field: _Field, data: bytes) -> Iterator[Any]:
    at = 0
    while at < len(data):
        raw, at = _read(data, at, field.wire_type)
        yield _value(field.kind, raw)


def _read(data: bytes, at: int, wire_type: int) -> tuple[Any, int]:
    if wire_type == _VARINT:
        return _read_varint(data, at)
    if wire_type == _SIZED:
        size, at = _read_varint(data, at)
    elif not (size := _WIDTHS.get(wire_type, 0)):
        raise ValueError(f"there is no wire type {wire_type}")
    if at + size > len(data):
        raise ValueError("it is cut short")
    return data[at : at + size], at + size


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    if data[at] < 0x80:
        return data[at], at + 1
    number = 0
    for count, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number & _UINT64, at + count + 1
    raise ValueError("a number does not end")


def _value(kind: Any, raw: Any) -> Any:
    if kind is str:
        return raw.decode()
    if kind is int:
        return raw - (raw >> 63 << 64)
    if kind is Unsigned or kind is bytes:
        return raw
    if kind is bool:
        return bool(raw)
    if kind is float:
        return struct.unpack("<d", raw)[0]
    is_shared = len(raw) <= _SHARED_BYTES and kind.__struct_config__.frozen
    return _decode_shared(raw, kind) if is_shared else _decode(raw, kind)


@lru_cache(maxsize=1024)
def _decode_shared(data: bytes, message: type[M]) -> M:
    """A node's containers repeat the same annotations and resources."""
    return _decode(data, message)


def _payload(field: _Field, value: Any) -> bytes:
    if field.wire_type == _VARINT:
        return _varint(value & _UINT64)
    if field.wire_type == _FIXED64:
        return struct.pack("<d", value)
    if field.kind is str:
        value = value.encode()
    body: bytes = value if isinstance(value, bytes) else encode(value)
    return _varint(len(body)) + body


def _varint(number: int) -> bytes:
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return bytes(out)
