"""The relay passes gRPC calls on unchanged, except for unary methods that have a hook."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, closing, suppress
from urllib.parse import quote

from grpclib.const import Status
from h2.errors import ErrorCodes

from numawise.host.endpoints import listening
from numawise.host.grpc import CONTENT_TYPE, Client, StatusError, message_in, read_parts, reply_in
from numawise.host.http2 import Connection, Part, Stream, StreamError

log = logging.getLogger(__name__)

Forward = Callable[[bytes], Awaitable[bytes | None]]
"""A function that sends a request upstream and returns the reply, or None if the call failed."""
Hook = Callable[[bytes, Forward], Awaitable[object]]
"""A hook gets a request, and either forwards a request or raises StatusError."""


@asynccontextmanager
async def relaying(path: str, upstream: Client, hooks: Mapping[str, Hook]) -> AsyncIterator[None]:
    """Relay calls until the block ends. Each call looks up its hook by `/service/method`."""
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


async def _serve(caller: Stream, upstream: Client, hooks: Mapping[str, Hook]) -> None:
    try:
        first = await caller.receive()
        method = dict(first.headers or ()).get(b":path", b"").decode(errors="replace")
        if (hook := hooks.get(method)) and not first.ends:
            await _intercept(caller, first, upstream, hook)
        else:
            await _pass(caller, first, upstream)
    except StatusError as failure:
        await _fail(caller, failure.status, str(failure))
    except StreamError as error:
        if error.code is None:
            await _fail(caller, Status.UNAVAILABLE, f"{upstream.path}: {error}")
        else:
            caller.close(error.code)
    except Exception as error:
        log.exception("a call failed")
        await _fail(caller, Status.INTERNAL, repr(error))


async def _pass(caller: Stream, first: Part, upstream: Client) -> None:
    async def upwards() -> None:
        with suppress(StreamError):  # the other direction tells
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


async def _intercept(caller: Stream, first: Part, upstream: Client, hook: Hook) -> None:
    """Run the hook and only then reply, since the caller's next call relies on the hook's work."""
    answer: list[Part] = []

    async def forward(request: bytes) -> bytes | None:
        answer[:] = await upstream.exchange(first, request)
        try:
            return reply_in(answer)
        except StatusError:
            return None

    await hook(message_in(await read_parts(caller)), forward)
    for part in answer:
        await caller.send(part)


async def _fail(caller: Stream, status: Status, message: str) -> None:
    start = [] if caller.has_sent else [(b":status", b"200"), CONTENT_TYPE]
    text = quote(message, safe=" :/,", errors="replace").encode()
    trailers = [(b"grpc-status", b"%d" % status.value), (b"grpc-message", text)]
    with suppress(StreamError):
        await caller.send(Part([*start, *trailers], ends=True))
