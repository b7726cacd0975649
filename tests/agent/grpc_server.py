"""A gRPC server that knows fields only by number, so that it shares no declaration with src."""

import asyncio
import sys

from grpclib.const import Cardinality, Handler
from grpclib.encoding.base import CodecBase
from grpclib.server import Server

from oracle.wire import Message, encode


class Raw(CodecBase):
    __content_subtype__ = "proto"

    def encode(self, message, message_type):
        return encode(message)

    def decode(self, data, message_type):
        return Message(data)


class Methods:
    """Serves functions from a Message to fields, by name."""

    def __init__(self, service, methods):
        self._service, self._methods = service, methods

    def __mapping__(self):
        def handler(method):
            async def answer(stream):
                await stream.send_message(method(await stream.recv_message()))

            return Handler(answer, Cardinality.UNARY_UNARY, None, None)

        return {f"/{self._service}/{name}": handler(one) for name, one in self._methods.items()}

    async def serve(self, path, stack):
        server = Server([self], codec=Raw())
        if sys.platform == "win32":
            loop = asyncio.get_running_loop()
            (server,) = await loop.start_serving_pipe(server._protocol_factory, path)
        else:
            await server.start(path=path)
        stack.callback(server.close)
