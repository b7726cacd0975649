"""Passing gRPC calls on as they are, but for the unary methods that have a hook."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, closing, suppress
from urllib.parse import quote, unquote

from google.protobuf.message import Message
from grpclib.const import Status
from h2.errors import ErrorCodes

from numawise.formats.rpc.protobuf import M, decode
from numawise.host.endpoints import connect, listening
from numawise.host.grpc import RpcError
from numawise.host.http2 import Broken, Connection, Part, Stream
from numawise.model.errors import InputError

log = logging.getLogger(__name__)

Forward = Callable[[bytes], Awaitable[bytes | None]]
"""Sends a request on. Gives the reply, or None if the call failed; the caller gets either as is."""
Hook = Callable[[bytes, Forward], Awaitable[object]]
"""Gets a request, and forwards one or raises Failure."""

MAX_HOOKED_BYTES = 32 << 20  # twice what the kubelet sends or accepts
_CONTENT_TYPE = b"content-type", b"application/grpc"
_PREFIX = 5  # before each message: whether it is compressed, and its length
_STATUSES = {b"%d" % status.value: status for status in Status}


class Failure(RpcError):
    """A gRPC status other than OK."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message, status)


class Upstream:
    """A server. It is connected to at the first call, and again when the connection is lost."""

    def __init__(self, path: str, service: str) -> None:
        self.path, self._service = path, service
        self._connection: Connection | None = None
        self._connecting = asyncio.Lock()

    async def open(self, first: Part) -> Stream:
        async with self._connecting:
            if self._connection is None or self._connection.is_lost:
                try:
                    await connect(self.path, connection := Connection())
                except OSError as error:
                    cause = f"cannot connect to {self.path}: {error.strerror or error}"
                    raise Failure(Status.UNAVAILABLE, cause) from None
                self._connection = connection
        return await self._connection.open(first)

    async def exchange(self, first: Part, request: bytes) -> list[Part]:
        """A unary call's whole answer."""
        with closing(await self.open(first)) as stream:
            with suppress(Broken):  # it may have answered without reading
                data = len(request).to_bytes(_PREFIX) + request
                await stream.send(Part(data=data, ends=True))
            return await _rest(stream)

    async def call(self, method: str, request: Message, reply: type[M], timeout: float = 10) -> M:
        """A call of our own. Raises RpcError."""
        headers = [(b":method", b"POST"), (b":scheme", b"http"), (b":authority", b"localhost")]
        headers += [(b":path", f"/{self._service}/{method}".encode()), _CONTENT_TYPE]
        try:
            async with asyncio.timeout(timeout):
                first = Part([*headers, (b"te", b"trailers")])
                answer = await self.exchange(first, request.SerializeToString())
            return decode(_reply(answer), reply)
        except Failure as failure:
            raise RpcError(f"{method}: {failure}", failure.status) from None
        except (Broken, InputError, TimeoutError) as error:
            raise RpcError(f"{method}: {str(error) or 'no answer'}") from None

    def close(self) -> None:
        if self._connection:
            self._connection.close()


@asynccontextmanager
async def relaying(path: str, upstream: Upstream, hooks: Mapping[str, Hook]) -> AsyncIterator[None]:
    """Serves while inside. `hooks` are by `/service/method`, and looked up at each call."""
    calls: set[asyncio.Task[None]] = set()
    connections: set[Connection] = set()

    def accept(caller: Stream) -> None:
        calls.add(task := asyncio.create_task(_serve(caller, upstream, hooks)))
        caller.on_broken = task.cancel
        task.add_done_callback(calls.discard)
        task.add_done_callback(lambda _: caller.close(ErrorCodes.NO_ERROR))

    def connected() -> Connection:
        connections.difference_update([one for one in connections if one.is_lost])
        connections.add(connection := Connection(accept))
        return connection

    try:
        async with listening(path, connected):
            log.info("relaying", extra={"endpoint": path, "runtime": upstream.path})
            yield
    finally:
        for connection in connections:
            connection.close()
        await asyncio.gather(*calls, return_exceptions=True)
        upstream.close()


async def _serve(caller: Stream, upstream: Upstream, hooks: Mapping[str, Hook]) -> None:
    try:
        first = await caller.receive()
        method = dict(first.headers or ()).get(b":path", b"").decode(errors="replace")
        if (hook := hooks.get(method)) and not first.ends:
            await _intercept(caller, first, upstream, hook)
        else:
            await _pass(caller, first, upstream)
    except Failure as failure:
        await _fail(caller, failure.status, str(failure))
    except Broken as error:
        if error.code is None:
            await _fail(caller, Status.UNAVAILABLE, f"{upstream.path}: {error}")
        else:
            caller.close(error.code)
    except Exception as error:
        log.exception("a call failed")
        await _fail(caller, Status.INTERNAL, repr(error))


async def _pass(caller: Stream, first: Part, upstream: Upstream) -> None:
    async def upwards() -> None:
        with suppress(Broken):  # the other direction tells
            if not first.ends:
                await _pump(caller, callee)

    with closing(await upstream.open(first)) as callee:
        requests = asyncio.create_task(upwards())
        try:
            await _pump(callee, caller)
        finally:
            requests.cancel()


async def _pump(source: Stream, sink: Stream) -> None:
    while True:
        await sink.send(part := await source.receive())
        if part.ends:
            return


async def _intercept(caller: Stream, first: Part, upstream: Upstream, hook: Hook) -> None:
    """The answer is held back until the hook is done, as the caller's next call counts on it."""
    answer: list[Part] = []

    async def forward(request: bytes) -> bytes | None:
        answer[:] = await upstream.exchange(first, request)
        try:
            return _reply(answer)
        except Failure:
            return None

    await hook(_message(await _rest(caller)), forward)
    for part in answer:
        await caller.send(part)


async def _rest(stream: Stream) -> list[Part]:
    parts, size = [await stream.receive()], 0
    while not parts[-1].ends:
        if (size := size + len(parts[-1].data)) > MAX_HOOKED_BYTES:
            limit = f"a message is past the limit of {MAX_HOOKED_BYTES >> 20} MiB"
            raise Failure(Status.RESOURCE_EXHAUSTED, limit)
        parts.append(await stream.receive())
    return parts


def _message(parts: Iterable[Part]) -> bytes:
    data = b"".join(part.data for part in parts)
    if data[:1] == b"\1":
        raise Failure(Status.UNIMPLEMENTED, "numawise cannot read a compressed message")
    if int.from_bytes(data[:_PREFIX]) != len(data) - _PREFIX:
        raise Failure(Status.INTERNAL, "a unary call must have exactly one message")
    return data[_PREFIX:]


def _reply(answer: list[Part]) -> bytes:
    trailers = dict(answer[-1].headers or ())
    if (status := trailers.get(b"grpc-status", b"none")) != b"0":
        said = unquote(trailers.get(b"grpc-message", b"status " + status))
        raise Failure(_STATUSES.get(status, Status.UNKNOWN), said)
    return _message(answer)


async def _fail(caller: Stream, status: Status, message: str) -> None:
    start = [] if caller.has_sent else [(b":status", b"200"), _CONTENT_TYPE]
    text = quote(message, safe=" :/,", errors="replace").encode()
    trailers = [(b"grpc-status", b"%d" % status.value), (b"grpc-message", text)]
    with suppress(Broken):
        await caller.send(Part([*start, *trailers], ends=True))
