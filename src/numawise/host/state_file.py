"""A state file that one process owns, and that no reader sees half written."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from numawise.host.atomic_write import write_atomically
from numawise.model.errors import InputError


class StateFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock: int | None = None

    def lock(self) -> None:
        """Lock the folder until `close` or exit. Raise InputError if another process holds it."""
        folder = self.path.parent
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if sys.platform != "win32":
                import fcntl

                self._lock = os.open(folder, os.O_RDONLY)  # the folder, as a full disk has that
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self.close()
            busy = isinstance(error, BlockingIOError)
            cause = "another numawise is using it; stop that first" if busy else error.strerror
            raise InputError(f"{folder}: {cause}") from None

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
        self._lock = None

    def write(self, data: bytes) -> None:
        """Replace the file durably. After an OSError, the file is as it was."""
        write_atomically(self.path, data, self.path.with_suffix(".new"))
        if self._lock is not None:
            with suppress(OSError):  # not every file system can
                os.fsync(self._lock)

    def move_aside(self) -> Path:
        """Rename a corrupt file to an unused name, and return its new path."""
        number = 1
        while (aside := self.path.with_suffix(f".corrupt-{number}")).exists():
            number += 1
        return self.path.replace(aside)
