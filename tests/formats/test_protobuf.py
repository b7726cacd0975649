from typing import Annotated

import pytest
from hypothesis import given, settings, strategies
from msgspec import Struct

from numawise.formats.rpc.protobuf import Unsigned, decode, encode
from numawise.model.errors import InputError


class Inner(Struct):
    number: Annotated[int, 1] = 0


class Message(Struct):
    text: Annotated[str, 2] = ""
    inner: Annotated[Inner | None, 3] = None
    numbers: Annotated[tuple[int, ...], 4] = ()
    size: Annotated[Unsigned, 5] = 0
    share: Annotated[float, 6] = 0.0
    flag: Annotated[bool | None, 300] = None


def test_the_wire_format():
    assert encode(Inner(150)) == bytes.fromhex("089601")
    assert encode(Inner(-2)) == bytes.fromhex("08feffffffffffffffff01")
    assert encode(Message("hi", Inner())) == bytes.fromhex("12026869 1a00")
    packed_then_single_then_unknown = bytes.fromhex("2203038e02 2007 3d01020304 4201ff")
    assert decode(packed_then_single_then_unknown, Message) == Message(numbers=(3, 270, 7))


def test_round_trip():
    message = Message("é", Inner(-(2**63)), (0, -1, 2**40), 2**64 - 1, 1.5, False)
    assert decode(encode(message), Message) == message


@pytest.mark.parametrize("data", ["1205", "1201ff", "28ff", "1001", "0b"])
def test_damage_is_refused(data):
    with pytest.raises(InputError, match="not a protobuf message"):
        decode(bytes.fromhex(data), Message)


@settings(max_examples=100)
@given(strategies.binary(max_size=20))
def test_whatever_decodes_encodes_to_the_same(data):
    try:
        once = encode(decode(data, Message))
    except InputError:
        return
    assert encode(decode(once, Message)) == once
