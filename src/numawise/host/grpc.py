"""gRPC over a Unix socket, with messages as `formats.protobuf` defines them."""

from pathlib import Path

from google.protobuf.message import DecodeError, Message
from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.const import Status
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError

from numawise.formats.rpc.protobuf import M


class RpcError(Exception):
    """The call failed or got no answer."""

    def __init__(self, message: str, status: Status = Status.UNKNOWN) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Connects at the first call, and again after one that got no answer."""

    def __init__(self, socket: Path, service: str) -> None:
        self._socket, self._service = socket, service
        self._channel: Channel | None = None

    async def call(self, method: str, request: Message, reply: type[M], timeout: float = 3) -> M:
        self._channel = self._channel or Channel(path=str(self._socket))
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
        except (OSError, DecodeError, ProtocolError, StreamTerminatedError) as error:
            self.close()
            raise RpcError(f"{self._socket}: {method}: {str(error) or 'no answer'}") from None

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = None
