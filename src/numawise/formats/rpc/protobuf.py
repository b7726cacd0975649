"""Protobuf classes made at import from typed declarations, so that nothing needs protoc.

    @message
    class Pod(Message):
        name: Annotated[str, 1] = ""
        cpu_ids: Annotated[Sequence[int], 3] = ()
        size: Annotated[int, 4, "uint64"] = 0
        labels: Annotated[Mapping[str, str], 5] = UNSET

The annotation gives the field's number, and its protobuf type if `_SCALARS` would be wrong.
Defaults are only for mypy. An absent message reads as an empty one, so test it with `HasField`.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, TypeVar, cast, dataclass_transform, get_args, get_origin, get_type_hints

from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from numawise.model.errors import InputError

M = TypeVar("M", bound=Message)

UNSET: Any = None
_SCALARS = {int: "int64", bool: "bool", float: "double", str: "string", bytes: "bytes"}
_POOL = DescriptorPool()


@dataclass_transform(kw_only_default=True)
def message(declaration: type[M]) -> type[M]:
    """Replace a declaration with the protobuf class that has its fields."""
    return cast(type[M], message_class(cast(type, declaration)))


def decode(data: bytes, kind: type[M]) -> M:
    """Parse a message. Undeclared fields are kept, and written again when it is serialized."""
    try:
        return kind.FromString(data)
    except (DecodeError, UnicodeDecodeError):  # the latter from the pure Python runtime
        raise InputError(f"not a protobuf message of type {kind.__name__}") from None


@cache
def message_class(declaration: type) -> type[Message]:
    """Return the protobuf class for any class with numbered fields, such as a msgspec Struct."""
    package, name = declaration.__module__, declaration.__name__
    file = FileDescriptorProto(name=f"{package}.{name}", package=package, syntax="proto3")
    described = file.message_type.add(name=name)
    for field, hint in get_type_hints(declaration, include_extras=True).items():
        _add_field(file, described, field, *get_args(hint))
    _POOL.Add(file)
    return GetMessageClass(_POOL.FindMessageTypeByName(file.name))


def _add_field(
    file: FileDescriptorProto,
    owner: DescriptorProto,
    name: str,
    kind: Any,
    number: int,
    scalar: str = "",
) -> None:
    origin, arguments = get_origin(kind), get_args(kind)
    label = Field.LABEL_REPEATED if origin in (Mapping, Sequence, tuple) else Field.LABEL_OPTIONAL
    field = owner.field.add(name=name, number=number, label=label, type=Field.TYPE_MESSAGE)
    kind = arguments[0] if arguments else kind  # from a sequence, or from `X | None`
    if origin is Mapping:
        entry = owner.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
        entry.options.map_entry = True
        field.type_name = f".{file.name}.{entry.name}"
        _add_field(file, entry, "key", arguments[0], 1)
        _add_field(file, entry, "value", arguments[1], 2)
    elif kind in _SCALARS:
        field.type = getattr(Field, f"TYPE_{scalar or _SCALARS[kind]}".upper())
    else:
        inner = (kind if issubclass(kind, Message) else message_class(kind)).DESCRIPTOR
        field.type_name = f".{inner.full_name}"
        if inner.file.name not in file.dependency:
            file.dependency.append(inner.file.name)
