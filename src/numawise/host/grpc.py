"""A gRPC client for Unix sockets and Windows named pipes."""

import asyncio
from collections.abc import Iterable
from contextlib import closing, suppress
from urllib.parse import unquote

from google.protobuf.message import Message
from grpclib.const import Status

from numawise.formats.rpc.protobuf import M, decode
from numawise.host.endpoints import connect
from numawise.host.http2 import Connection, Part, Stream, StreamError
from numawise.model.errors import InputError

MAX_MESSAGE_BYTES = 32 << 20  # twice what the kubelet sends or accepts
CONTENT_TYPE = b"content-type", b"application/grpc"
_PREFIX = 5  # before each message: whether it is compressed, and its length
_STATUSES = {b"%d" % status.value: status for status in Status}


class RpcError(Exception):
    """The call failed or got no answer."""

    def __init__(self, message: str, status: Status = Status.UNKNOWN) -> None:
        super().__init__(message)
        self.status = status


class StatusError(RpcError):
    """A call ends with this gRPC status, which is not OK."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message, status)


class Client:
    """The client connects at its first call, and again after the connection is lost."""

    def __init__(self, path: str, service: str) -> None:
        self.path, self._service = path, service
        self._connection: Connection | None = None
        self._connecting = asyncio.Lock()

    async def open(self, first: Part) -> Stream:
        try:
            return await (await self._connect()).open(first)
        except OSError as error:
            cause = f"cannot connect to {self.path}: {error.strerror or error}"
            raise StatusError(Status.UNAVAILABLE, cause) from None

    async def exchange(self, first: Part, request: bytes) -> list[Part]:
        """Send one serialized request, and return the reply's headers, data and trailers."""
        with closing(await self.open(first)) as stream:
            with suppress(StreamError):  # it may have answered without reading
                data = len(request).to_bytes(_PREFIX) + request
                await stream.send(Part(data=data, ends=True))
            return await read_parts(stream)

    async def call(self, method: str, request: Message, reply: type[M], timeout: float = 10) -> M:
        """Make a unary call and return its reply, or raise RpcError."""
        headers = [(b":method", b"POST"), (b":scheme", b"http"), (b":authority", b"localhost")]
        headers += [(b":path", f"/{self._service}/{method}".encode()), CONTENT_TYPE]
        try:
            async with asyncio.timeout(timeout):
                await self._connect()
                first = Part([*headers, (b"te", b"trailers")])
                answer = await self.exchange(first, request.SerializeToString())
            return decode(reply_in(answer), reply)
        except StatusError as failure:
            cause = f"{failure.status.name}: {failure}"
            raise RpcError(f"{self.path}: {method}: {cause}", failure.status) from None
        except (StreamError, InputError, OSError) as error:
            raise RpcError(f"{self.path}: {method}: {str(error) or 'no answer'}") from None

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    async def _connect(self) -> Connection:
        async with self._connecting:
            if self._connection is None or self._connection.is_lost:
                await connect(self.path, connection := Connection())
                self._connection = connection
            return self._connection


async def read_parts(stream: Stream) -> list[Part]:
    parts, size = [await stream.receive()], 0
    while not parts[-1].ends:
        if (size := size + len(parts[-1].data)) > MAX_MESSAGE_BYTES:
            limit = f"a message is past the limit of {MAX_MESSAGE_BYTES >> 20} MiB"
            raise StatusError(Status.RESOURCE_EXHAUSTED, limit)
        parts.append(await stream.receive())
    return parts


def message_in(parts: Iterable[Part]) -> bytes:
    data = b"".join(part.data for part in parts)
    if data[:1] == b"\1":
        raise StatusError(Status.UNIMPLEMENTED, "numawise cannot read a compressed message")
    if int.from_bytes(data[:_PREFIX]) != len(data) - _PREFIX:
        raise StatusError(Status.INTERNAL, "a unary call must have exactly one message")
    return data[_PREFIX:]


def reply_in(answer: list[Part]) -> bytes:
    trailers = dict(answer[-1].headers or ())
    if (status := trailers.get(b"grpc-status", b"none")) != b"0":
        said = unquote(trailers.get(b"grpc-message", b"status " + status))
        raise StatusError(_STATUSES.get(status, Status.UNKNOWN), said)
    return message_in(answer)
