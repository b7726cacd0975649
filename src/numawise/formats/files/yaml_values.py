"""A YAML parser that builds plain values straight from libyaml's events.

PyYAML's own constructor is several times slower, recurses without a limit, lets a repeated key
win in silence, and applies YAML 1.1, where `1:30` is 90 and `no` is false. Here a bare word becomes
a number only if that number prints as the same word, so no spelling is lost.
"""

import re
from collections.abc import Callable
from typing import Any

import yaml

from numawise.model.errors import InputError, quoted

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000
_CHARACTERS_PER_VALUE = 64  # a long text counts as many
_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(r"-?[0-9]{1,20}(\.[0-9]{1,20})?")
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_MERGE_KEY = "<<"
_NOT_IN_EXCERPTS = re.compile(r"\n(?:---|\.\.\.|%)|[\x85\u2028\u2029\ufeff]")
"""The ends of a document, and what else libyaml takes for a line break or skips after one."""


def bare_value(word: str) -> Any:
    """Return the value of an unquoted scalar."""
    if match := _NUMBER.fullmatch(word):
        number = float(word) if match[1] else int(word)
        return number if str(number) == word else word
    return _WORDS.get(word, word)


class _BareWords(dict[str, Any]):
    def __missing__(self, word: str) -> Any:
        return self.setdefault(word, bare_value(word))


def _problem(event: Any, message: str) -> InputError:
    return InputError(f"line {event.start_mark.line + 1}: {message}")


def _size(value: Any, limit: int) -> int:
    """Count the values inside `value` with aliases expanded, stopping past `limit`."""
    size, level = 1, [value]
    for _ in range(MAX_DEPTH):
        below: list[Any] = []
        for one in level:
            if isinstance(one, dict | list):
                if (size := size + len(one)) > limit:
                    return size
                below += (*one, *one.values()) if isinstance(one, dict) else one
            elif isinstance(one, str):
                size += len(one) // _CHARACTERS_PER_VALUE
        if not (level := below):
            return size
    raise InputError(f"aliases nest deeper than the limit of {MAX_DEPTH} levels")


class _Builder:
    def __init__(self, text: str) -> None:
        self._next: Callable[[], Any] = getattr(yaml, "CBaseLoader", yaml.BaseLoader)(
            text
        ).get_event
        self._words = _BareWords()
        self._anchors: dict[str, Any] = {}
        self._aliased = 0
        self.stands_alone = True
        """Whether it had no anchor and no merge, which reach beyond their own lines."""

    def documents(self, depth: int = 0) -> list[Any]:
        documents = []
        while (event := self._next()) is not None:
            if type(event) is yaml.DocumentStartEvent:
                self._anchors.clear()
                documents.append(self._value(self._next(), depth))
        return documents

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            is_text = event.style or event.tag in _TEXT_TAGS
            value = event.value if is_text else self._words[event.value]
        elif kind is yaml.AliasEvent:
            return self._alias(event)
        elif depth >= MAX_DEPTH:
            raise _problem(event, f"nested deeper than the limit of {MAX_DEPTH} levels")
        elif kind is yaml.MappingStartEvent:
            value = self._mapping(event, depth + 1)
        else:
            value = []
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                value.append(self._value(item, depth + 1))
        if event.anchor is not None:
            self._anchors[event.anchor] = value
            self.stands_alone = False
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _problem(event, f"the alias {quoted(event.anchor)} follows no finished anchor")
        value = self._anchors[event.anchor]
        self._aliased += _size(value, MAX_ALIASED_VALUES - self._aliased)
        if self._aliased > MAX_ALIASED_VALUES:
            raise _problem(event, f"aliases expand past the limit of {MAX_ALIASED_VALUES:,} values")
        return value

    def _mapping(self, start: Any, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        next_event, value_of = self._next, self._value
        while type(event := next_event()) is not yaml.MappingEndEvent:
            if type(event) is yaml.ScalarEvent and event.anchor is None:
                key = event.value
            elif isinstance(key := value_of(event, depth), dict | list):
                raise _problem(event, "a key must be text; is this a template not yet rendered?")
            else:
                key = str(key)
            if key in mapping:
                raise _problem(event, f"the key {quoted(key)} is repeated; is a --- missing?")
            mapping[key] = value_of(next_event(), depth)
        if _MERGE_KEY not in mapping:
            return mapping
        self.stands_alone = False
        return _merged(start, mapping)


def _merged(start: Any, mapping: dict[str, Any]) -> dict[str, Any]:
    bases = mapping.pop(_MERGE_KEY)
    merged: dict[str, Any] = {}
    for base in reversed(bases) if isinstance(bases, list) else [bases]:
        if not isinstance(base, dict):
            raise _problem(start, "<< can merge only mappings")
        merged |= base
    return merged | mapping


def parse_excerpt(text: str, depth: int) -> Any:
    """Parse lines from this deep in a document. Return None unless they are valid by themselves."""
    if _NOT_IN_EXCERPTS.search(text):
        return None
    try:
        documents = (builder := _Builder(text)).documents(depth)
    except (yaml.YAMLError, InputError):
        return None
    return documents[0] if len(documents) == 1 and builder.stands_alone else None


def parse_yaml(text: str) -> list[Any]:
    """Parse every document, giving None for an empty one. Keys are always strings."""
    try:
        return _Builder(text).documents()
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        # Quoting the line shows up a tab or a no-break space.
        line = "".join(text.split("\n", number + 1)[number : number + 1])
        where = f" in {quoted(line)}" if line else ""
        raise InputError(f"line {number + 1}: not valid YAML: {error.problem}{where}") from None
    except yaml.YAMLError as error:
        raise InputError(f"not valid YAML: {str(error).splitlines()[0]}") from None
