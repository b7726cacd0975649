"""A parsed CEL expression as a tree that can be read and changed."""

from typing import Any

from google.protobuf import any_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto

Expr = Any
"""A `cel.expr.Expr` message."""

# The library has no classes for its own messages. Fields that are left out here are kept unread.
_FIELDS = {
    "Parsed": "2 expr Expr",
    "Expr": "2 id int64, 3 constant Constant, 4 ident Ident, 5 select Select, 6 call Call,"
    " 7 list List, 8 map Map, 9 loop Loop",
    "Constant": "4 uint uint64, 6 text string, 7 data bytes",
    "Ident": "1 name string",
    "Select": "1 operand Expr, 2 field string, 3 test_only bool",
    "Call": "1 target Expr, 2 function string, 3 args Expr*",
    "List": "1 elements Expr*",
    "Map": "1 message string, 2 entries Entry*",
    "Entry": "3 key Expr, 4 value Expr",
    "Loop": "1 variable string, 2 range Expr, 3 total string, 4 start Expr, 5 condition Expr,"
    " 6 step Expr, 7 result Expr",
}


def _classes() -> list[Any]:
    file = FileDescriptorProto(name="cel.proto")
    for name, fields in _FIELDS.items():
        message = file.message_type.add(name=name)
        for number, field, kind in map(str.split, fields.split(",")):
            label = Field.LABEL_REPEATED if kind.endswith("*") else Field.LABEL_OPTIONAL
            added = message.field.add(name=field, number=int(number), label=label)
            if kind.islower():
                added.type = getattr(Field, f"TYPE_{kind.upper()}")
            else:
                added.type, added.type_name = Field.TYPE_MESSAGE, "." + kind.rstrip("*")
    types = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return [
        message_factory.GetMessageClass(types.message_types_by_name[n]) for n in ("Parsed", "Expr")
    ]


_Parsed, _Expr = _classes()


class Tree:
    def __init__(self, serialized: bytes) -> None:
        self._envelope = any_pb2.Any.FromString(serialized)
        self._parsed = _Parsed.FromString(self._envelope.value)
        self.root: Expr = self._parsed.expr

    def serialized(self) -> bytes:
        self._envelope.value = self._parsed.SerializeToString()
        return self._envelope.SerializeToString()


def kind_of(expr: Expr) -> str:
    return str(expr.ListFields()[-1][0].name)


def text_of(expr: Expr) -> str | None:
    """Return the value of a string literal."""
    return expr.constant.text if expr.constant.HasField("text") else None


def literal(text: str) -> Expr:
    return _Expr(constant={"text": text})


def empty_map() -> Expr:
    return _Expr(map={})


def call(function: str, *args: Expr, target: Expr = None) -> Expr:
    return _Expr(call={"function": function, "args": args, "target": target})
