"""gRPC over a Unix socket, with messages as `formats.protobuf` defines them."""

from pathlib import Path
from typing import Any, TypeVar

from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.const import Status
from grpclib.encoding.base import CodecBase
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError
from msgspec import Struct

from numawise.formats.rpc import protobuf
from numawise.model.errors import InputError

M = TypeVar("M", bound=Struct)


class RpcError(Exception):
    """The call failed or got no answer."""

    def __init__(self, message: str, status: Status = Status.UNKNOWN) -> None:
        super().__init__(message)
        self.status = status


class StructCodec(CodecBase):
    """For grpclib's clients and servers."""

    __content_subtype__ = "proto"

    def encode(self, message: Any, message_type: Any) -> bytes:
        return protobuf.encode(message)

    def decode(self, data: bytes, message_type: Any) -> Any:
        return protobuf.decode(data, message_type)


class Client:
    """Connects at the first call, and again after one that got no answer."""

    def __init__(self, socket: Path, service: str) -> None:
        self._socket, self._service = socket, service
        self._channel: Channel | None = None

    async def call(self, method: str, request: Struct, reply: type[M], timeout: float = 3) -> M:
        self._channel = self._channel or Channel(path=str(self._socket), codec=StructCodec())
        send = UnaryUnaryMethod(self._channel, f"/{self._service}/{method}", type(request), reply)
        try:
            return await send(request, timeout=timeout)
        except AttributeError as error:
            if error.name != "_transport":
                raise
            self.close()  # grpclib trips over a connection that was lost as soon as it was made
            raise RpcError(f"{self._socket}: {method}: Connection lost") from None
        except GRPCError as error:
            cause = f"{error.status.name}: {error.message or 'no cause given'}"
            raise RpcError(f"{self._socket}: {method}: {cause}", error.status) from None
        except (OSError, InputError, ProtocolError, StreamTerminatedError) as error:
            self.close()
            raise RpcError(f"{self._socket}: {method}: {str(error) or 'no answer'}") from None

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = None
