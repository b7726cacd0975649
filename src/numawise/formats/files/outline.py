"""A large JSON or YAML file, whose long lists of `items` are read a few items at a time.

Each item that is valid by itself is parsed and cut out, and one small item marks the gap. What is
left is the outline. That is parsed as any small file is, so it alone judges pastes, anchors,
documents and faults. The first item that cannot be cut out stays in it, with the rest of its list.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

import msgspec
from msgspec import Struct

from numawise.formats.files.documents import parse_documents
from numawise.formats.files.text import TextDecoder, read_rest
from numawise.model.errors import InputError

_LARGE = 1 << 20
"""A smaller file is parsed whole."""
_MAX_HEAD = 1 << 20
"""How far ahead the next list is looked for."""
_PIECE = 1 << 17
_MAX_ITEM = 8 << 20
_MAX_LISTS = 20  # the outline is parsed again for each
_OPENING = re.compile(r'^items:(?=(\n {0,8}- ))|"items" ?: ?\[(?=\s*\{)', re.MULTILINE)
_COMMA = re.compile(r"[ \t\n]*,[ \t\n]*")
_ITEM_START = re.compile(r',(?:\n[ \t]*\{|\s*\{\s*"\w*")')

Wanted = Callable[[Any], bool]
Cut = Callable[[str, Wanted], tuple[list[Any], int]]
"""Parses the whole items that a text starts with, and returns them and where they end."""


class _List(Struct):
    head: str
    """The text before its first item, since the last list."""
    gap: str
    dash: str | None
    """What each item of a YAML list starts with."""
    lines: int = 0
    """How many were cut out."""

    @property
    def in_place(self) -> str:
        """The text, padded with blank lines so that line numbers match the file."""
        padding = self.lines - self.gap.count("\n")
        return self.head if padding < 0 else self.head + self.gap + "\n" * padding


class Outline:
    def __init__(self, stream: BinaryIO) -> None:
        start = stream.read(_LARGE + 1)
        self._stream, self._decoder = stream, TextDecoder(start)
        self._is_large = self._has_more = len(start) > _LARGE
        self._ahead = self._decoder.decode(start, final=not self._has_more)
        self._lists: list[_List] = []
        self._next = _List("", "", None)
        self._gap_key = os.urandom(16).hex()

    def is_gap(self, item: object) -> bool:
        return isinstance(item, dict) and self._gap_key in item

    def up_to_next_list(self) -> list[Any] | None:
        """Parse the outline as if the next list had only its gap and ended the file."""
        if not self._is_large or len(self._lists) == _MAX_LISTS:
            return None
        self._fill(_MAX_HEAD)
        if not (opening := _OPENING.search(self._ahead, 0, _MAX_HEAD)):
            return None
        head, dash = self._ahead[: opening.end()], opening[1]
        self._next = _List(head, (dash or "") + json.dumps({self._gap_key: None}), dash)
        text = "".join(one.head + one.gap for one in (*self._lists, self._next))
        try:
            return parse_documents(text if dash else text + "]}")
        except InputError:
            return None

    def take_items(self, wanted: Wanted, decode: Callable[[str], list[Any]]) -> Iterator[Any]:
        """Cut items out of that list, until one is not wanted or not valid by itself.

        `decode` reads a few items of a JSON list, as an array.
        """
        self._lists.append(listed := self._next)
        self._ahead = ("" if listed.dash else ",") + self._ahead[len(listed.head) :]
        cut: Cut = partial(_cut_json, decode)
        if listed.dash:
            from numawise.formats.files.yaml_blocks import Blocks

            cut = partial(Blocks().cut, listed.dash)
        size = _PIECE
        while size <= _MAX_ITEM:
            self._fill(size)
            items, end = cut(self._ahead[: 2 * size], wanted)
            listed.lines += _line_breaks(self._ahead[:end])
            self._ahead, size = self._ahead[end:], _PIECE if end else 4 * size
            yield from items

    def documents(self) -> list[Any]:
        """Parse the outline, with all that is left of the file."""
        if self._has_more:
            self._add(read_rest(self._stream, held=len(self._ahead)), final=True)
        if self._lists:
            with suppress(InputError):  # the message needs the right line
                return self._parse(one.head + one.gap for one in self._lists)
        return self._parse(one.in_place for one in self._lists)

    def _parse(self, heads: Iterator[str]) -> list[Any]:
        return parse_documents("".join((*heads, self._ahead)))

    def _fill(self, size: int) -> None:
        while self._has_more and len(self._ahead) < size:
            piece = self._stream.read(size)
            self._add(piece, final=not piece)

    def _add(self, piece: bytes, *, final: bool) -> None:
        self._ahead += self._decoder.decode(piece, final=final, lines=self._lines)
        self._has_more = not final

    def _lines(self) -> int:
        return sum(one.head.count("\n") + one.lines for one in self._lists) + self._ahead.count(
            "\n"
        )


def _line_breaks(text: str) -> int:
    """Count five times as fast as `str.count`, which would add a third to the time to parse."""
    import numpy as np

    return int(np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == ord("\n")))


def _cut_json(
    decode: Callable[[str], list[Any]], text: str, wanted: Wanted
) -> tuple[list[Any], int]:
    """Guess that the last item starts as the first does. If all before it parses, that is so."""
    if (start := _ITEM_START.match(text)) and (end := text.rfind(start[0])):
        with suppress(InputError, msgspec.DecodeError, RecursionError):
            if all(map(wanted, items := decode(f"[{text[1:end]}]"))):
                return items, end
    items, end = [], 0
    # Only the slower of the two parsers says where a value ends.
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        while comma := _COMMA.match(text, end):
            _, after = json.JSONDecoder().raw_decode(text, comma.end())
            if not wanted(item := msgspec.json.decode(text[comma.end() : after])):
                break
            items.append(item)
            end = after
    return items, end
