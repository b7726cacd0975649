"""The plain proxy between grpcio's client and server, which share no code with it."""

import asyncio
import socket
import stat
from contextlib import asynccontextmanager

import grpc
import pytest

from numawise.host.endpoints import listening, parse_endpoint
from numawise.host.grpc import Client
from numawise.host.relay import relaying
from numawise.model.errors import InputError
from tests.kube.fake_api import in_loop, until

LIMITS = [("grpc.max_receive_message_length", -1)]
METADATA = ("trace-bin", b"\0\xff"), ("twice", "a"), ("twice", "b")


class Echo(grpc.GenericRpcHandler):
    def __init__(self):
        self.contexts, self.ended = [], 0

    def service(self, details):
        async def echo(requests, context):
            self.contexts.append((details.method, context.invocation_metadata()))
            self.remaining = context.time_remaining()
            context.add_done_callback(lambda _: setattr(self, "ended", self.ended + 1))
            async for request in requests:
                if request == b"fail":
                    await context.abort(grpc.StatusCode.DATA_LOSS, "naïve 100%\nlost", METADATA)
                if request == b"hang":
                    await asyncio.Event().wait()
                yield request
            context.set_trailing_metadata(METADATA)

        return grpc.stream_stream_rpc_method_handler(echo)

    async def start(self, path):
        self.server = grpc.aio.server(handlers=[self], options=LIMITS)
        self.server.add_insecure_port(f"unix:{path}")
        await self.server.start()


@asynccontextmanager
async def relayed(folder, hooks=None):
    echo = Echo()
    await echo.start(folder / "runtime")
    try:
        async with (
            relaying(str(folder / "proxy"), Client(str(folder / "runtime"), ""), hooks or {}),
            grpc.aio.insecure_channel(f"unix:{folder}/proxy", LIMITS) as channel,
        ):
            yield echo, channel
    finally:
        await echo.server.stop(0)


async def failure(call):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await call
    return caught.value


@pytest.mark.parametrize("hooks", [{}, {"/any.Service/Any": lambda raw, forward: forward(raw)}])
@in_loop
async def test_messages_metadata_statuses_and_deadlines_pass(socket_folder, hooks):
    async with relayed(socket_folder, hooks) as (echo, channel):
        send, large = channel.unary_unary("/any.Service/Any"), bytes(range(256)) * 65536
        call = send(large, metadata=METADATA, timeout=100)
        assert await call == large
        assert tuple(await call.trailing_metadata()) == METADATA
        ((method, metadata),) = echo.contexts
        assert method == "/any.Service/Any" and set(METADATA) < set(map(tuple, metadata))
        assert 40 < echo.remaining < 102
        assert await send(b"") == b""
        error = await failure(send(b"fail"))
        assert (error.code(), error.details()) == (grpc.StatusCode.DATA_LOSS, "naïve 100%\nlost")
        assert tuple(error.trailing_metadata()) == METADATA
        call = send(b"hang")
        await until(lambda: len(echo.contexts) == 4)
        call.cancel()
        await until(lambda: echo.ended == 4)


@in_loop
async def test_streams_flow_both_ways_and_many_at_once(socket_folder):
    async with relayed(socket_folder) as (echo, channel):
        calls = [channel.stream_stream("/any.Service/Any")() for _ in range(120)]
        for word in (b"one", b"two"):
            await asyncio.gather(*(call.write(word) for call in calls))
            assert set(await asyncio.gather(*(call.read() for call in calls))) == {word}
        await calls[0].done_writing()
        assert await calls[0].code() is grpc.StatusCode.OK
        await channel.close()
        await until(lambda: echo.ended == len(calls))


@in_loop
async def test_a_runtime_that_restarts_is_unavailable_only_meanwhile(socket_folder):
    async with relayed(socket_folder) as (echo, channel):
        send, stream = channel.unary_unary("/a/B"), channel.stream_stream("/a/C")()
        await stream.write(b"open")
        assert await stream.read() == b"open"
        await echo.server.stop(0)
        assert await stream.code() is grpc.StatusCode.UNAVAILABLE
        error = await failure(send(b"anyone?"))
        assert error.code() is grpc.StatusCode.UNAVAILABLE and "runtime" in error.details()
        await echo.start(socket_folder / "runtime")
        assert await send(b"back") == b"back"


@in_loop
async def test_only_a_dead_socket_is_replaced(socket_folder):
    path, file = socket_folder / "proxy", socket_folder / "file"
    file.write_text("mine")
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))
    async with listening(str(path), asyncio.Protocol):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        for taken, cause in ((path, "another program"), (file, "not a socket")):
            with pytest.raises(InputError, match=cause):
                async with listening(str(taken), asyncio.Protocol):
                    pass
        assert path.is_socket() and file.read_text() == "mine"
    assert not path.exists()


def test_an_endpoint_is_a_socket_path_or_address():
    assert parse_endpoint("unix:///run/a.sock") == parse_endpoint("/run/a.sock") == "/run/a.sock"
    for text in ("", "tcp://localhost:1", "npipe:////./pipe/a", r"\\.\pipe\a"):
        with pytest.raises(InputError, match="not a Unix socket"):
            parse_endpoint(text)
