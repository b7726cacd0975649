"""NRI's framing, without I/O: ttrpc messages inside two multiplexed byte streams."""

import struct
from enum import IntEnum
from typing import Annotated, NamedTuple

from google.protobuf.message import Message

from numawise.formats.rpc.protobuf import UNSET, message
from numawise.model.errors import InputError

MAX_MESSAGE = 4 << 20
_CHUNK = struct.Struct(">II")  # channel, length
_MESSAGE = struct.Struct(">IIBx")  # length, stream, type, and flags that unary calls leave at 0
_MAX_CHUNK = _MESSAGE.size + MAX_MESSAGE
REQUEST, RESPONSE = 1, 2
UNKNOWN, UNIMPLEMENTED = 2, 12  # gRPC's status codes


class Channel(IntEnum):
    """Each channel is named after the side that answers on it."""

    PLUGIN = 1
    RUNTIME = 2


class Frame(NamedTuple):
    channel: Channel
    stream: int
    kind: int
    body: bytes


@message
class Request(Message):
    service: Annotated[str, 1] = ""
    method: Annotated[str, 2] = ""
    payload: Annotated[bytes, 3] = b""
    timeout_nanoseconds: Annotated[int, 4] = 0


@message
class Status(Message):
    code: Annotated[int, 1] = 0
    message: Annotated[str, 2] = ""


@message
class Response(Message):
    status: Annotated[Status, 1] = UNSET
    payload: Annotated[bytes, 2] = b""


def encode_frame(frame: Frame) -> bytes:
    _check_size(len(frame.body), MAX_MESSAGE)
    message = _MESSAGE.pack(len(frame.body), frame.stream, frame.kind) + frame.body
    return _CHUNK.pack(frame.channel, len(message)) + message


class FrameReader:
    """The reader turns bytes into whole frames. After an InputError, drop the connection."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._streams = {channel: bytearray() for channel in Channel}

    def feed(self, data: bytes) -> list[Frame]:
        pending, frames = self._pending, []
        pending += data
        while len(pending) >= _CHUNK.size:
            channel, size = _CHUNK.unpack_from(pending)
            _check_size(size, _MAX_CHUNK)
            if channel not in self._streams:
                raise InputError(f"NRI has no channel {channel}")
            if len(pending) < (end := _CHUNK.size + size):
                break
            self._streams[channel] += pending[_CHUNK.size : end]
            del pending[:end]
            frames += self._messages(Channel(channel))
        return frames

    def _messages(self, channel: Channel) -> list[Frame]:
        pending, frames = self._streams[channel], []
        while len(pending) >= _MESSAGE.size:
            size, stream, kind = _MESSAGE.unpack_from(pending)
            _check_size(size, MAX_MESSAGE)
            if len(pending) < (end := _MESSAGE.size + size):
                break
            frames.append(Frame(channel, stream, kind, bytes(pending[_MESSAGE.size : end])))
            del pending[:end]
        return frames


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"a frame of {size} bytes is past NRI's limit of {MAX_MESSAGE >> 20} MiB")
