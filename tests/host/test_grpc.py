import asyncio
import socket

import pytest
from google.protobuf.empty_pb2 import Empty
from grpclib.protocol import H2Protocol

from numawise.host.grpc import Client, RpcError


def test_a_server_that_dies_as_it_is_reached_is_a_failed_call(tmp_path, monkeypatch):
    made = H2Protocol.connection_made

    def made_and_lost(protocol, transport):
        made(protocol, transport)
        protocol.connection_lost(None)

    monkeypatch.setattr(H2Protocol, "connection_made", made_and_lost)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(tmp_path / "s"))
        server.listen()
        with pytest.raises(RpcError, match="List: Connection lost"):
            asyncio.run(Client(tmp_path / "s", "v1.Lister").call("List", Empty(), Empty))
