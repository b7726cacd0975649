"""A machine from whatever describes one. The content decides how it is read, never the name."""

import os
import sys
from pathlib import Path

from numawise.formats.archive import decompressed, is_tar, tar_members
from numawise.formats.filetree import ArchiveTree
from numawise.formats.sysfs import read_sysfs, read_sysfs_folder
from numawise.formats.text import STDIN, decode_text, read_bytes, source_name
from numawise.model.errors import InputError, located
from numawise.model.machine import Machine

MAX_TEXT_BYTES = 16 << 20
_KINDS = "a machine is a sysfs folder, a tar archive of one, or hwloc XML"


def read_machine(source: str | os.PathLike[str] | None = None) -> Machine:
    """Read a sysfs folder or tar archive, or hwloc XML. `-` is standard input; None, this host."""
    if source is None:
        return _running_machine()
    name = os.fspath(source)
    if name not in (STDIN, "") and os.path.isdir(name):  # noqa: PTH112 - Path.is_dir can raise
        with located(name):
            return read_sysfs_folder(Path(name))
    data = read_bytes(source)
    with located(source_name(source)):
        return _from_bytes(data)


def _running_machine() -> Machine:
    if sys.platform not in ("linux", "win32"):
        raise InputError("the running machine can be read only on Linux and Windows: give a file")
    with located("this machine"):
        if sys.platform == "win32":
            from numawise.formats.windows import read_windows_machine

            return read_windows_machine()
        return read_sysfs_folder(Path("/"))


def _from_bytes(data: bytes) -> Machine:
    with decompressed(data) as stream:
        if is_tar(stream):
            return read_sysfs(ArchiveTree(tar_members(stream)))
        data = stream.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"it is no tar archive, and past the {MAX_TEXT_BYTES >> 20} MiB for text")
    try:
        text = decode_text(data)
    except InputError as error:
        raise InputError(f"{_KINDS}; this is none of them ({error})") from None
    return _from_text(text)


def _from_text(text: str) -> Machine:
    if text.lstrip().startswith("<"):
        from numawise.formats.hwloc import read_hwloc

        return read_hwloc(text)
    found = "this is none of them" if text.strip() else "this is empty"
    raise InputError(f"{_KINDS}; {found}")
