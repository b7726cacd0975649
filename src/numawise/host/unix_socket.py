"""A listening Unix socket, which replaces a stale socket file but never a live one."""

import asyncio
import socket
from contextlib import suppress
from pathlib import Path

from numawise.model.errors import InputError

_POLL_SECONDS = 0.5


class OwnSocket:
    """Only our user may connect to this socket, since its callers decide where containers run."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._inode: int | None = None
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            _remove_stale_socket(path)
            self._socket.bind(str(path))
            self._inode = path.stat().st_ino
            path.chmod(0o600)
            self._socket.listen()
        except OSError as error:
            self.close()
            raise InputError(f"cannot listen on {path}: {error.strerror or error}") from None

    def for_server(self) -> socket.socket:
        """Return a duplicate for a server to close. Ours stays open so its inode is not reused."""
        return self._socket.dup()

    async def lost(self) -> None:
        """Wait until something removes or replaces the socket file."""
        while self._is_there():
            await asyncio.sleep(_POLL_SECONDS)

    def close(self) -> None:
        if self._is_there():
            with suppress(OSError):
                self._path.unlink()
        self._socket.close()

    def _is_there(self) -> bool:
        try:
            return self._path.stat().st_ino == self._inode
        except OSError:
            return False


def _remove_stale_socket(path: Path) -> None:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                with suppress(BlockingIOError):  # alive, with a full backlog
                    probe.connect(str(path))
            except ConnectionRefusedError:
                path.unlink()
                return
        raise OSError("another program is listening there")
    if path.exists():
        raise OSError("it exists and is not a socket")
    path.parent.mkdir(parents=True, exist_ok=True)
