"""Clients and listeners for Unix sockets, or named pipes on Windows."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from pathlib import Path

from numawise.host.unix_socket import OwnSocket
from numawise.model.errors import InputError, quoted

_PIPES = "\\\\.\\pipe\\"
Factory = Callable[[], asyncio.Protocol]


def parse_endpoint(text: str) -> str:
    """Return the path of a socket or pipe, given as a path, `unix://` or `npipe://` address."""
    text = text.strip()
    if sys.platform == "win32":
        path = "\\\\" + text.removeprefix("npipe:").replace("/", "\\").lstrip("\\")
        if not path.lower().startswith(_PIPES) or path.lower() == _PIPES:
            raise InputError(f"{quoted(text)} is not a named pipe such as npipe:////./pipe/NAME")
    else:
        path = text.removeprefix("unix://").removeprefix("unix:")
        if not path or ":/" in path or path.startswith("\\\\"):
            raise InputError(f"{quoted(text)} is not a Unix socket such as unix:///run/NAME.sock")
        path = os.path.abspath(path)  # noqa: PTH100 - links stay, as they may be replaced
    return path


async def connect(path: str, protocol: asyncio.Protocol) -> asyncio.BaseTransport:
    """Connect the protocol to a socket or named pipe, or raise OSError."""
    loop = asyncio.get_running_loop()
    if sys.platform == "win32":
        transport, _ = await loop.create_pipe_connection(lambda: protocol, path)
    else:
        transport, _ = await loop.create_unix_connection(lambda: protocol, path)
    return transport


@asynccontextmanager
async def listening(path: str, factory: Factory) -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()
    with ExitStack() as stack:
        if sys.platform == "win32":
            try:
                with suppress(FileNotFoundError):
                    (await connect(path, asyncio.Protocol())).close()
                    raise OSError("another program is listening there")
                (server,) = await loop.start_serving_pipe(factory, path)
            except OSError as error:
                raise InputError(f"cannot listen on {path}: {error.strerror or error}") from None
        else:
            own = stack.enter_context(closing(OwnSocket(Path(path))))
            server = await loop.create_unix_server(factory, sock=own.for_server())
        stack.callback(server.close)
        yield
