import codecs
import io
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from numawise.model.errors import InputError, located

Source = str | os.PathLike[str]
STDIN = "-"
MAX_FILE_BYTES = 1 << 30
MAX_NODE_FILE_BYTES = 64 << 20
"""The limit for files that describe one node: settings, devices and checkpoints."""
_CHUNK_BYTES = 1 << 20
OR_CP1252 = "numawise.cp1252"
"""The codec error handler for CSV, which Excel on Windows saves in cp1252."""


def _as_cp1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(OR_CP1252, _as_cp1252)


class Extracted(str):
    """A member of an archive, as a source: its name for messages, with its content."""

    data = b""


def source_name(source: Source) -> str:
    """Return the name that error messages use for the source."""
    name = os.fspath(source)
    return "standard input" if name == STDIN else name


def is_folder(source: Source) -> bool:
    return os.fspath(source) != STDIN and os.path.isdir(source)  # noqa: PTH112 - is_dir can raise


def read_bytes(source: Source, limit: int = MAX_FILE_BYTES) -> bytes:
    """Read a whole file, or standard input for `-`. Errors name the source."""
    if isinstance(source, Extracted):
        return source.data
    with opened(source) as stream, located(source_name(source)):
        return read_rest(stream, limit)


@contextmanager
def opened(source: Source) -> Iterator[BinaryIO]:
    """Open a file, or standard input for `-`. A failure to open or read it names the source."""
    try:
        if isinstance(source, Extracted):
            yield io.BytesIO(source.data)
        elif os.fspath(source) == STDIN:
            yield sys.stdin.buffer
        else:
            with Path(source).open("rb") as file:
                yield file
    except OSError as error:
        raise InputError(f"{source_name(source)}: {error.strerror or error}") from None
    except MemoryError:
        raise InputError(f"{source_name(source)}: too large for the memory at hand") from None


def read_rest(stream: BinaryIO, limit: int = MAX_FILE_BYTES, held: int = 0) -> bytes:
    """Read to the end. The `held` bytes that were read before count towards the limit."""
    size = 0
    with suppress(OSError):  # a pipe has no size
        size = max(os.fstat(stream.fileno()).st_size - stream.tell(), 0)
    chunks: list[bytes] = []
    # In one piece where the size is known, as joining chunks doubles the memory.
    while held + size <= limit:
        if not (chunk := stream.read(size or _CHUNK_BYTES)):
            return b"".join(chunks)
        chunks.append(chunk)
        held, size = held + len(chunk), 0
    raise InputError(f"past the limit of {limit >> 20} MiB")


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, UTF-16 or UTF-32 to text with no byte order mark and only LF between lines."""
    return TextDecoder(data, errors).decode(data, final=True)


class TextDecoder:
    """Decodes a file in pieces, by the encoding that its start shows."""

    def __init__(self, start: bytes, errors: str = "strict") -> None:
        characters = codecs.getincrementaldecoder(json.detect_encoding(start))(errors)
        self._decoder = io.IncrementalNewlineDecoder(characters, translate=True)

    def decode(self, data: bytes, *, final: bool, lines: Callable[[], int] = int) -> str:
        """Decode the next piece. For a message, `lines` counts those before it."""
        try:
            return self._decoder.decode(data, final)
        except UnicodeDecodeError as error:
            line = lines() + error.object.count(b"\n", 0, error.start) + 1
            raise InputError(f"line {line} is not valid UTF-8 or UTF-16 text") from None
