import os
import shutil
from contextlib import suppress
from pathlib import Path


def write_atomically(path: Path, data: bytes, temporary: Path) -> None:
    """Write `temporary` and rename it to `path`. After an OSError, `path` is as it was."""
    try:
        temporary.unlink(missing_ok=True)  # a crash may have left it
        with temporary.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(path, temporary)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()
