"""Parses the items of a long YAML list by their indentation, and each repeated block only once.

The pods of a workload differ in a few lines, and libyaml's events cost a microsecond each. Lines
that are valid by themselves mean the same in their place, so a block is cut into its entries and
those are looked up by their text. Only `key: word` is read here, and libyaml reads all else.
The values are shared among items, so nothing may change them.

A block's text starts after its first line's indentation, and lacks the last line break.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from numawise.formats.files.yaml_values import MAX_DEPTH, bare_value, parse_excerpt

_MAX_INDENT = 40
_DEPTH = MAX_DEPTH // 2  # no block is deeper, as a column of indentation is at most one level
_REMEMBERED_CHARACTERS = 1 << 20  # each level of nesting holds them again
_START = "[A-Za-z0-9_./]"
_KEY = re.compile(rf"({_START}[!-~]{{0,500}}):(?= |\n|\Z)")
_ENTRY = re.compile(
    rf'({_START}[!-~]{{0,500}}):(?: "([ !#-\[\]-~]*)"\Z| ({_START}[!-~]*)(?<!:)\Z| ({{}})\Z'
    rf"|\n( *)(?:(- )|(?={_START})))"
)


class _NotAloneError(Exception):
    """The lines are not valid by themselves: only the whole document can say what they mean."""


class _Memo(dict[str, Any]):
    def __init__(self, parse: Callable[[str], Any]) -> None:
        self._parse = parse

    def __missing__(self, text: str) -> Any:
        value = self[text] = self._parse(text)
        return value


class Blocks:
    def __init__(self) -> None:
        indents = range(_MAX_INDENT + 3)
        self._entries = [_Memo(partial(self._entry, indent)) for indent in indents]
        self._elements = [_Memo(partial(self._element, indent)) for indent in indents]
        self._cut = [re.compile(f"\n{' ' * indent}(?={_START})").split for indent in indents]
        self._seen = 0

    def cut(self, dash: str, text: str, wanted: Callable[[Any], bool]) -> tuple[list[Any], int]:
        """Parse the items that the text starts with, and say where they end. The last may go on."""
        if self._seen > _REMEMBERED_CHARACTERS:
            self._seen = 0
            for memo in (*self._entries, *self._elements):
                memo.clear()
        items, end, indent = [], 0, dash.index("-") - 1
        with suppress(_NotAloneError):
            for one in text.split(dash)[1:-1]:
                if not wanted(item := self._element(indent, one)):
                    break
                items.append(item)
                end += len(dash) + len(one)
        self._seen += end
        return items, end

    def _element(self, indent: int, text: str) -> Any:
        if _KEY.match(text):
            try:
                return self._mapping(indent + 2, text)
            except _NotAloneError:
                pass
        return _only(list, indent, f"- {text}")[0]

    def _mapping(self, indent: int, text: str) -> dict[str, Any]:
        entries = self._cut[indent](text)
        mapping = dict(map(self._entries[indent].__getitem__, entries))
        if len(mapping) < len(entries):
            raise _NotAloneError
        return mapping

    def _entry(self, indent: int, text: str) -> tuple[str, Any]:
        if found := _ENTRY.match(text):
            key, quoted, bare, empty, spaces, dash = found.groups()
            if spaces is None:
                return key, bare_value(bare) if bare else {} if empty else quoted
            inner, body = len(spaces), text[found.end() :]
            if dash and indent <= inner <= _MAX_INDENT:
                elements = body.split(f"\n{spaces}- ")
                return key, list(map(self._elements[inner].__getitem__, elements))
            if not dash and indent < inner <= _MAX_INDENT:
                return key, self._mapping(inner, body)
        [entry] = _only(dict, indent, text).items()
        return entry  # type: ignore[no-any-return]


def _only(kind: type[list[Any] | dict[str, Any]], indent: int, text: str) -> Any:
    """Have libyaml parse a list of one element, or a mapping of one entry."""
    found = parse_excerpt(f"{' ' * indent}{text}\n", _DEPTH)
    if not isinstance(found, kind) or len(found) != 1:
        raise _NotAloneError
    return found
