"""HTTP/2 streams, as client or server, over any asyncio transport.

The gRPC client and relay use it, since gRPC libraries rewrite headers and lack named pipes.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, cast

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError, TooManyStreamsError
from h2.settings import SettingCodes, Settings

_STREAM_WINDOW = 1 << 20  # what a stream may hold for a slow reader
_CONNECTION_WINDOW = 1 << 24
_HEADER_BYTES = 1 << 24  # a status message can carry a program's output

Headers = Sequence[tuple[bytes, bytes]]


class Part(NamedTuple):
    """A part of a stream holds headers, trailers or data."""

    headers: Headers | None = None
    data: bytes = b""
    ends: bool = False


class StreamError(Exception):
    """The other side reset the stream with `code`, or the connection is lost."""

    def __init__(self, code: int | None = None) -> None:
        super().__init__("Connection lost" if code is None else "the call was reset")
        self.code = code


class Stream:
    def __init__(self, connection: "Connection", number: int) -> None:
        self.on_broken: Callable[[], object] = lambda: None
        self.has_sent = False
        self._connection, self._number = connection, number
        self._parts: asyncio.Queue[tuple[Part, int] | StreamError] = asyncio.Queue()
        self._broken: StreamError | None = None

    async def receive(self) -> Part:
        """Return the next part. Raise StreamError only after all earlier parts were returned."""
        if isinstance(item := await self._parts.get(), StreamError):
            raise item
        part, size = item
        if size and not part.ends and not self._broken:
            with suppress(ProtocolError, KeyError):  # it has ended since
                self._connection.h2.increment_flow_control_window(size, self._number)
            self._connection.flush()
        return part

    async def send(self, part: Part) -> None:
        """Send a part, waiting for flow control, or raise StreamError."""
        h2, self.has_sent = self._connection.h2, True
        try:
            if part.headers is not None:
                self._check()
                h2.send_headers(self._number, part.headers, end_stream=part.ends)
            else:
                await self._send_data(part)
        except ProtocolError:
            raise self._broken or StreamError() from None
        self._connection.flush()

    def close(self, code: int = ErrorCodes.CANCEL) -> None:
        """Reset the stream, unless both sides have ended it."""
        if self._connection.streams.pop(self._number, None) and not self._broken:
            with suppress(ProtocolError):
                self._connection.h2.reset_stream(self._number, code)
        self._connection.flush()
        self._connection.wake()

    def deliver(self, part: Part, size: int = 0) -> None:
        self._parts.put_nowait((part, size))

    def fail(self, error: StreamError) -> None:
        self._broken = error
        self._parts.put_nowait(error)
        self.on_broken()

    async def _send_data(self, part: Part) -> None:
        connection, at = self._connection, 0
        h2 = connection.h2
        self._check()
        while at < len(part.data):
            room = min(h2.local_flow_control_window(self._number), h2.max_outbound_frame_size)
            if room > 0:
                piece, at = part.data[at : at + room], at + room
                h2.send_data(self._number, piece, end_stream=part.ends and at >= len(part.data))
            else:
                connection.flush()
                await connection.changed.wait()
                self._check()
        if part.ends and not part.data:
            h2.end_stream(self._number)

    def _check(self) -> None:
        if self._broken:
            raise self._broken


class Connection(asyncio.Protocol):
    def __init__(self, accept: Callable[[Stream], None] | None = None) -> None:
        """Act as a server that passes each new stream to `accept`, or as a client without it."""
        self.streams: dict[int, Stream] = {}
        self.changed = asyncio.Event()
        """An event that is set and replaced when there may be room for more data or streams."""
        self.is_lost = False
        self._accept = accept
        self._transport: asyncio.Transport | None = None
        self.h2 = _state_machine(is_client=accept is None)

    async def open(self, first: Part) -> Stream:
        """Start a stream with these headers, or raise StreamError."""
        assert first.headers is not None
        while not self.is_lost:
            try:
                number = self.h2.get_next_available_stream_id()
                self.h2.send_headers(number, first.headers, end_stream=first.ends)
            except TooManyStreamsError:
                await self.changed.wait()
            except ProtocolError:  # as when the stream numbers have run out
                self.close()
            else:
                self.streams[number] = Stream(self, number)
                self.flush()
                return self.streams[number]
        raise StreamError

    def flush(self) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.write(self.h2.data_to_send())

    def wake(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()

    def close(self) -> None:
        if self._transport:
            self._transport.close()
        self.connection_lost(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.flush()

    def connection_lost(self, exc: Exception | None) -> None:
        streams, self.streams, self.is_lost = self.streams, {}, True
        for stream in streams.values():
            stream.fail(StreamError())
        self.wake()

    def data_received(self, data: bytes) -> None:
        try:
            happened = self.h2.receive_data(data)
            for event in happened:
                self._dispatch(event)
            # Only streams push back, so that one slow reader holds up no other.
            sizes = (e.flow_controlled_length for e in happened if type(e) is events.DataReceived)
            if size := sum(sizes):
                self.h2.increment_flow_control_window(size)
        except ProtocolError:
            self.flush()
            self.close()
        self.flush()
        self.wake()

    def _dispatch(self, event: events.Event) -> None:
        if isinstance(event, events.ConnectionTerminated):
            self.close()
        elif isinstance(event, events.RequestReceived) and self._accept:
            self.streams[event.stream_id] = Stream(self, event.stream_id)
            self._accept(self.streams[event.stream_id])
        if (stream := self.streams.get(getattr(event, "stream_id", 0))) is None:
            return
        match event:
            case events.RequestReceived() | events.ResponseReceived() | events.TrailersReceived():
                stream.deliver(Part(event.headers, ends=event.stream_ended is not None))
            case events.DataReceived():
                part = Part(data=event.data, ends=event.stream_ended is not None)
                stream.deliver(part, event.flow_controlled_length)
            case events.StreamReset():
                stream.fail(StreamError(event.error_code))


def _state_machine(*, is_client: bool) -> H2Connection:
    config = H2Configuration(
        client_side=is_client,
        validate_inbound_headers=False,
        validate_outbound_headers=False,
        normalize_inbound_headers=False,
        normalize_outbound_headers=False,
    )
    h2 = H2Connection(config)
    settings = {
        SettingCodes.ENABLE_PUSH: 0,
        SettingCodes.INITIAL_WINDOW_SIZE: _STREAM_WINDOW,
        SettingCodes.MAX_HEADER_LIST_SIZE: _HEADER_BYTES,
    }
    h2.local_settings = Settings(is_client, settings)  # without h2's limit of 100 streams
    h2.decoder.max_header_list_size = _HEADER_BYTES
    h2.initiate_connection()
    h2.increment_flow_control_window(_CONNECTION_WINDOW)
    return h2
