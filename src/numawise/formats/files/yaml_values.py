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


class _BareWords(dict[str, Any]):
    """A cache of the values of unquoted scalars."""

    def __missing__(self, word: str) -> Any:
        value: Any = word
        if match := _NUMBER.fullmatch(word):
            number = float(word) if match[1] else int(word)
            value = number if str(number) == word else word
        self[word] = value
        return value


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
    def __init__(self, next_event: Callable[[], Any]) -> None:
        self._next = next_event
        self._words = _BareWords(_WORDS)
        self._anchors: dict[str, Any] = {}
        self._aliased = 0

    def documents(self) -> list[Any]:
        documents = []
        while (event := self._next()) is not None:
            if type(event) is yaml.DocumentStartEvent:
                self._anchors.clear()
                documents.append(self._value(self._next(), 0))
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
        return _merged(start, mapping) if _MERGE_KEY in mapping else mapping


def _merged(start: Any, mapping: dict[str, Any]) -> dict[str, Any]:
    bases = mapping.pop(_MERGE_KEY)
    merged: dict[str, Any] = {}
    for base in reversed(bases) if isinstance(bases, list) else [bases]:
        if not isinstance(base, dict):
            raise _problem(start, "<< can merge only mappings")
        merged |= base
    return merged | mapping


def parse_yaml(text: str) -> list[Any]:
    """Parse every document, giving None for an empty one. Keys are always strings."""
    try:
        loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)(text)
        return _Builder(loader.get_event).documents()
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        # Quoting the line shows up a tab or a no-break space.
        line = "".join(text.split("\n", number + 1)[number : number + 1])
        where = f" in {quoted(line)}" if line else ""
        raise InputError(f"line {number + 1}: not valid YAML: {error.problem}{where}") from None
    except yaml.YAMLError as error:
        raise InputError(f"not valid YAML: {str(error).splitlines()[0]}") from None
