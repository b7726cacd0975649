"""One NRI plugin's connection to the runtime.

The plugin only ever answers. It never calls UpdateContainers, which can deadlock a runtime built
on an older NRI: that call and the runtime's own events take two locks in opposite orders.
"""

import asyncio
import logging
import math
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NoReturn, Protocol

from google.protobuf.message import Message

from numawise.formats.rpc.protobuf import decode
from numawise.host.nri import frames, messages
from numawise.host.nri.frames import Channel, Frame, Request, Response, Status
from numawise.host.nri.messages import Container, ContainerRequest, Event, Sandbox, Update
from numawise.model.errors import InputError
from numawise.model.limits import Denied

log = logging.getLogger(__name__)

NAME, INDEX = "numawise", "40"
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 1.0
_EVENT_METHODS = {
    "StartContainer": Event.START,
    "StopContainer": Event.STOP,
    "RemoveContainer": Event.REMOVE,
}


class Plugin(Protocol):
    def synchronize(
        self, sandboxes: Sequence[Sandbox], containers: Sequence[Container]
    ) -> Sequence[Update]: ...

    async def create(self, request: ContainerRequest, timeout: float) -> messages.CreateReply: ...

    def update(self, request: ContainerRequest) -> Sequence[Update]: ...

    def on_event(self, event: Event, container_id: str) -> None: ...


class Connection:
    def __init__(self, socket: Path, plugin: Plugin) -> None:
        self.synchronized = asyncio.Event()
        """An event that is set from the reply to Synchronize until the connection is lost."""
        self._socket, self._plugin = socket, plugin
        self._parts: list[messages.SynchronizeRequest] = []
        self._was_synchronized = False

    async def keep(self) -> NoReturn:
        """Serve, and connect again whenever the runtime goes away."""
        pause, last_error = FIRST_PAUSE, ""
        while True:
            try:
                await self.serve()
            except (OSError, InputError) as error:
                if self._was_synchronized:
                    pause, last_error = FIRST_PAUSE, ""
                if str(error) != last_error:
                    fields = {"socket": str(self._socket), "error": str(error)}
                    log.warning("cannot reach the runtime: containers start unpinned", extra=fields)
                last_error = str(error)
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)

    async def serve(self) -> NoReturn:
        """Serve until an OSError, or an InputError if the peer refuses us or is not NRI."""
        self._parts, self._was_synchronized = [], False
        reader, writer = await asyncio.open_unix_connection(str(self._socket))
        registration = messages.Registration(name=NAME, index=INDEX).SerializeToString()
        hello = Request(
            service=messages.RUNTIME_SERVICE, method="RegisterPlugin", payload=registration
        ).SerializeToString()
        incoming = frames.FrameReader()
        try:
            with closing(writer):
                writer.write(frames.encode_frame(Frame(Channel.RUNTIME, 1, frames.REQUEST, hello)))
                while not writer.is_closing() and (data := await reader.read(1 << 18)):
                    for frame in incoming.feed(data):
                        await self._receive(frame, writer)
        finally:
            self.synchronized.clear()
        raise ConnectionError("the runtime closed the connection")

    async def _receive(self, frame: Frame, writer: asyncio.StreamWriter) -> None:
        if frame.channel is Channel.RUNTIME:
            if (status := decode(frame.body, Response).status).code:
                raise InputError(f"the runtime refuses the plugin: {status.message}")
        elif frame.kind == frames.REQUEST:
            body = (await self._answer(decode(frame.body, Request))).SerializeToString()
            if not writer.is_closing():
                reply = Frame(Channel.PLUGIN, frame.stream, frames.RESPONSE, body)
                writer.write(frames.encode_frame(reply))
                await writer.drain()

    async def _answer(self, request: Request) -> Response:
        """Answer a call. An unexpected error ends the connection, so it blocks no container."""
        try:
            reply = await self._call(request)
        except Denied as denial:
            return Response(status=Status(code=frames.UNKNOWN, message=f"{NAME}: {denial}"))
        except NotImplementedError:
            cause = f"{NAME} has no {request.method}"
            return Response(status=Status(code=frames.UNIMPLEMENTED, message=cause))
        return Response(payload=reply.SerializeToString() if reply else b"")

    async def _call(self, request: Request) -> Message | None:
        plugin, method, payload = self._plugin, request.method, request.payload
        if method == "CreateContainer":
            # The time-out is a setting of the runtime, which drops a late plugin and fails open.
            timeout = request.timeout_nanoseconds / 1e9 / 2 or math.inf
            return await plugin.create(decode(payload, ContainerRequest), timeout)
        if method == "UpdateContainer":
            return messages.UpdatesReply(updates=plugin.update(decode(payload, ContainerRequest)))
        if method == "Synchronize":
            return self._synchronize(decode(payload, messages.SynchronizeRequest))
        if method == "Configure":
            peer = decode(payload, messages.ConfigureRequest)
            log.info("connected", extra={"runtime": peer.runtime, "version": peer.version})
            return messages.ConfigureReply(events=sum(1 << event - 1 for event in Event))
        if method == "StateChange":  # how older runtimes send most events
            change = decode(payload, messages.StateChange)
            if change.event in _EVENT_METHODS.values():
                plugin.on_event(Event(change.event), change.container.id)
        elif method in _EVENT_METHODS:
            plugin.on_event(
                _EVENT_METHODS[method], decode(payload, messages.ContainerEvent).container.id
            )
        elif method != "Shutdown":
            raise NotImplementedError
        return None

    def _synchronize(self, part: messages.SynchronizeRequest) -> messages.UpdatesReply:
        if part.more:
            self._parts.append(part)
            return messages.UpdatesReply(more=True)
        parts, self._parts = [*self._parts, part], []
        updates = self._plugin.synchronize(
            [sandbox for one in parts for sandbox in one.sandboxes],
            [container for one in parts for container in one.containers],
        )
        self.synchronized.set()
        self._was_synchronized = True
        return messages.UpdatesReply(updates=updates)
