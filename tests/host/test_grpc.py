"""How the client reports a server that is absent, hangs up or stays silent."""

import asyncio
import socket
from contextlib import closing

import pytest
from google.protobuf.empty_pb2 import Empty

from numawise.host.grpc import Client, RpcError
from tests.kube.fake_api import in_loop


async def call(path, timeout=10):
    with closing(Client(str(path), "v1.Lister")) as client:
        await client.call("List", Empty(), Empty, timeout)


@in_loop
async def test_a_missing_socket_is_named(tmp_path):
    with pytest.raises(RpcError, match=r"/s: List: .*No such file"):
        await call(tmp_path / "s")


@in_loop
async def test_a_server_that_dies_as_it_is_reached_is_a_failed_call(tmp_path):
    server = await asyncio.start_unix_server(lambda _, writer: writer.close(), tmp_path / "s")
    with closing(server), pytest.raises(RpcError, match="List: Connection lost"):
        await call(tmp_path / "s")


@in_loop
async def test_a_silent_server_times_out(tmp_path):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(tmp_path / "s"))
        server.listen()
        with pytest.raises(RpcError, match="List: no answer"):
            await call(tmp_path / "s", timeout=0.05)
