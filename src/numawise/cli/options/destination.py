"""The file that `--save` names."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from numawise.host.atomic_write import write_atomically
from numawise.model.errors import InputError


def check_destination(file: str, sources: list[str] | None) -> None:
    """Refuse a file that is read as input, or would be the next time."""
    if not file or file == "-":
        raise InputError("--save needs the name of a file")
    target = Path(os.path.realpath(file))
    if os.path.isdir(target) or not os.path.isdir(target.parent):  # noqa: PTH112, never raises
        raise InputError(f"{file}: expected a file in a folder that exists")
    for source in sources or ():
        with suppress(OSError):  # one that is missing is no danger
            read = os.fstat(sys.stdin.fileno()) if source == "-" else Path(source).stat()
            if stat.S_ISDIR(read.st_mode) and _is_read_from(Path(source), target):
                raise InputError(f"{file} is in the input folder {source}: save it elsewhere")
            if os.path.samestat(read, target.stat()):
                raise InputError(f"{file} is also an input, and would be lost: name another file")


def _is_read_from(folder: Path, target: Path) -> bool:
    from numawise.formats.files.documents import SUFFIXES, files_of

    inside = target.is_relative_to(folder.resolve()) and target.name.lower().endswith(SUFFIXES)
    return inside or any(Path(file).resolve() == target for file in files_of(folder))


def write_whole(file: str, data: bytes) -> None:
    """Save the data, or raise InputError and leave the file as it was."""
    target = Path(os.path.realpath(file))
    try:
        if Path(file).exists() and not Path(file).is_file():  # a pipe or a device
            Path(file).write_bytes(data)
        else:
            write_atomically(target, data, target.with_name(f".numawise-{os.getpid()}.new"))
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
