"""Small text files under one root: a folder, or a tar archive that is never unpacked to disk."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from numawise.formats.files.archive import MAX_FILE_BYTES, MAX_MEMBERS, Member
from numawise.model.errors import InputError, quoted

_MAX_LINKS = 40  # as Linux
_PIECE = 1 << 16


class FileTree(Protocol):
    """A read-only tree of files. Paths are relative and use `/`. Symbolic links are followed."""

    def read(self, path: str) -> str | None:
        """Return a file's text, stripped and without NUL bytes, or None if it is missing."""

    def names(self, path: str) -> list[str]:
        """Return a folder's sorted entries, or an empty list if it is missing."""


def _text(path: str, data: bytes, limit: int = MAX_FILE_BYTES) -> str:
    if len(data) > limit:
        raise InputError(f"{path}: larger than the limit of {limit >> 20} MiB")
    return data.replace(b"\0", b"").decode("utf-8-sig", "replace").strip()


class FolderTree:
    def __init__(self, root: Path, limit: int = MAX_FILE_BYTES) -> None:
        self._root, self._limit = root, limit

    def read(self, path: str) -> str | None:
        file = self._root / path
        try:
            if not file.is_file():
                return None
            with file.open("rb") as stream:
                data = bytearray()  # in pieces: /proc/sys refuses a read of many MiB
                while len(data) <= self._limit and (piece := stream.read(_PIECE)):
                    data += piece
            return _text(path, bytes(data), self._limit)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None

    def names(self, path: str) -> list[str]:
        try:
            with os.scandir(self._root / path) as entries:
                return sorted(entry.name for entry in entries)
        except OSError:
            return []


_Folder = dict[str, "_Folder | bytes | str"]
"""A folder's entries by name. Each is a folder, a file's content or a link's target."""


class ArchiveTree:
    """A tar archive in memory. Its links lead only to other members, never to local files."""

    def __init__(self, members: Iterable[Member]) -> None:
        self._root: _Folder = {}
        self._folders = {"": self._root}
        self._folder_count = 0
        for path, content in members:
            parent, _, name = path.rpartition("/")
            (self._folders.get(parent) or self._make_folder(parent))[name] = content

    def _make_folder(self, path: str) -> _Folder:
        folder = self._root
        for name in path.split("/"):
            if name not in ("", "."):
                inner = folder.get(name)
                if not isinstance(inner, dict):
                    inner = folder[name] = {}
                    self._folder_count += 1
                folder = inner
        if self._folder_count > MAX_MEMBERS:
            raise InputError(f"has more than the limit of {MAX_MEMBERS:,} folders")
        self._folders[path] = folder
        return folder

    def _find(self, path: str) -> _Folder | bytes | None:
        trail, ahead, links = [self._root], path.split("/")[::-1], 0
        while ahead:
            name = ahead.pop()
            if name == "..":
                trail = trail[:-1] or trail
            elif name not in ("", "."):
                entry = trail[-1].get(name)
                if isinstance(entry, dict):
                    trail.append(entry)
                elif not isinstance(entry, str):
                    return None if ahead else entry
                elif (links := links + 1) > _MAX_LINKS:
                    raise InputError(f"{quoted(path, 120)}: its symbolic links form a loop")
                else:
                    trail = trail[:1] if entry.startswith("/") else trail
                    ahead += entry.split("/")[::-1]
        return trail[-1]

    def read(self, path: str) -> str | None:
        found = self._find(path)
        return _text(path, found) if isinstance(found, bytes) else None

    def names(self, path: str) -> list[str]:
        found = self._find(path)
        return sorted(found) if isinstance(found, dict) else []
