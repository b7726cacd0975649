"""Compressed data and tar archives, as streams with limits.

A sysfs archive has thousands of tiny members, and `tarfile` spends several times as long on their
headers as `admit` may take to start. So this reads just the name, type and size of each.
"""

import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numawise.model.errors import InputError

MAX_UNPACKED_BYTES = 512 << 20
MAX_MEMBERS = 250_000
MAX_FILE_BYTES = 1 << 20
_MAX_PATH = 4096
_MAX_DEPTH = 100
_MAX_PAX_RECORDS = 64
_PAX_RECORD = re.compile(rb"([1-9][0-9]{0,8}) ([^=]{1,255})=")
_BLOCK = 512
_BUFFER = 1 << 16
_NOT_READ = {b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd"}

Member = tuple[str, bytes | str]
"""An archive member: its path, and the file's content or the link's target."""


@contextmanager
def decompressed(data: bytes) -> Iterator[io.BufferedReader]:
    """Open the data as a stream, decompressing gzip, bzip2 or xz by its magic number."""
    packed = io.BytesIO(data)
    stream: Any = packed
    damage: tuple[type[Exception], ...] = (OSError, EOFError, zlib.error)
    if data.startswith(b"\x1f\x8b"):
        import gzip

        stream = gzip.GzipFile(fileobj=packed)
    elif data.startswith(b"BZh"):
        import bz2

        stream = bz2.BZ2File(packed)
    elif data.startswith(b"\xfd7zXZ\0"):
        import lzma

        stream = lzma.LZMAFile(packed)  # noqa: SIM115 - closed with the reader
        damage += (lzma.LZMAError,)
    elif kind := _NOT_READ.get(data[:4]):
        raise InputError(f"{kind} is not read: unpack it, or use tar with gzip, bzip2 or xz")
    try:
        with io.BufferedReader(stream, _BUFFER) as reader:
            yield reader
    except damage as error:
        raise InputError(f"the compressed data is damaged or cut short ({error})") from None


def is_tar(stream: io.BufferedReader) -> bool:
    return stream.peek(_BLOCK)[257:262] == b"ustar"


def _take(stream: io.BufferedReader, size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise InputError("the archive is cut short")
    return data


def _size(header: bytes) -> int:
    try:
        size = int(header[124:136].strip(b"\0 ") or b"0", 8)
    except ValueError:  # sizes from 8 GiB up are binary
        size = MAX_UNPACKED_BYTES if header[124] == 0x80 else -1
    if size < 0 or header[257:262] != b"ustar":
        raise InputError("the archive has a damaged header")
    return size


def _entries(stream: io.BufferedReader) -> Iterator[tuple[bytes, bytes]]:
    """Yield each header and its data. Data is cut off one byte past the size limit."""
    unpacked = 0
    for _ in range(MAX_MEMBERS + 1):
        header = _take(stream, _BLOCK)
        if not header[0] and not any(header):
            stream.read(MAX_FILE_BYTES)  # the checksum comes after the padding
            return
        size = _size(header)
        stored = size + -size % _BLOCK
        unpacked += _BLOCK + stored
        if unpacked > MAX_UNPACKED_BYTES:
            raise InputError(f"unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} MiB")
        if size <= MAX_FILE_BYTES:
            yield header, _take(stream, stored)[:size].rstrip(b"\0")
        else:
            yield header, _take(stream, MAX_FILE_BYTES + 1)
            for left in range(stored - MAX_FILE_BYTES - 1, 0, -_BUFFER):
                _take(stream, min(left, _BUFFER))
    raise InputError(f"has more than the limit of {MAX_MEMBERS:,} members")


def _pax_fields(data: bytes) -> dict[bytes, bytes]:
    """Parse pax records such as `12 path=a/b`, which start with their length and end a line."""
    fields, at = {}, 0
    for _ in range(_MAX_PAX_RECORDS):
        if not (record := _PAX_RECORD.match(data, at)):
            break
        at += int(record[1])
        fields[record[2]] = data[record.end() : at - 1]
    return fields


def _path(raw: bytes) -> str:
    path = raw.partition(b"\0")[0]
    if len(path) > _MAX_PATH:
        raise InputError(f"a member's path is longer than the limit of {_MAX_PATH} bytes")
    if path.count(b"/") > _MAX_DEPTH:
        raise InputError(f"a member's path is deeper than the limit of {_MAX_DEPTH} folders")
    return path.decode("utf-8", "replace")


def tar_members(stream: io.BufferedReader) -> Iterator[Member]:
    """Yield the files and links of a ustar, pax or GNU archive. Their paths imply the folders."""
    long: dict[bytes, bytes] = {}
    for header, data in _entries(stream):
        kind = header[156:157]
        if kind == b"x":
            long = _pax_fields(data)
        elif kind in b"LK":
            long[b"path" if kind == b"L" else b"linkpath"] = data
        else:
            path = _path(long.get(b"path") or header[:100])
            if header[345] and not header[262] and b"path" not in long:  # GNU has no prefix
                path = f"{_path(header[345:500])}/{path}"
            if kind in b"0\0":
                yield path, data
            elif kind in b"12":  # a hard link's target is from the archive's root
                target = _path(long.get(b"linkpath") or header[157:257])
                yield path, target if kind == b"2" else f"/{target}"
            long = {}
