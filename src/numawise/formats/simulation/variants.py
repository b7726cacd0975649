"""A simulation's variants as people type them, such as `restricted,pod,nps=2`."""

import re
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from enum import StrEnum
from typing import Any

from msgspec.structs import replace

from numawise.model.errors import InputError, located, quoted
from numawise.model.idset import IdSet
from numawise.model.kubelet import CpuOption, CpuPolicy, Scope, TopologyPolicy
from numawise.placement.index.strategy import Strategy
from numawise.simulation.variant import MAX_NODES, NodeCount, Variant

AS_IS = "current"
BLIND = "blind"
_MAX_NUMA_NODES = 64


def _choice(kind: type[StrEnum]) -> Callable[[str], StrEnum]:
    def parse(text: str) -> StrEnum:
        if text not in list(kind):
            raise InputError(f"{quoted(text)} is not one of {', '.join(kind)}")
        return kind(text)

    return parse


def _count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,2}", text) or not 1 <= int(text) <= _MAX_NUMA_NODES:
        raise InputError(f"{quoted(text)} is not a whole number from 1 to {_MAX_NUMA_NODES}")
    return int(text)


def _reserved(text: str) -> IdSet | int:
    if not re.fullmatch("[0-9,-]+", text):
        raise InputError(f"{quoted(text)} is not a count such as 4, or a list such as 0-1,32-33")
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else IdSet.parse(text)


def _nodes(text: str) -> NodeCount:
    if not (match := re.fullmatch("([+-]?[0-9]{1,9})(%?)", text)):
        raise InputError(f"{quoted(text)} is not a number such as 200, +10, -10, 50% or +25%")
    if not match[2] and int(match[1]) > MAX_NODES:
        raise InputError(f"{text} is past the limit of {MAX_NODES:,}")
    return NodeCount(int(match[1]), percent=bool(match[2]), relative=text[0] in "+-")


_KEYS: dict[str, tuple[str, Callable[[str], object]]] = {
    "policy": ("policy", _choice(TopologyPolicy)),
    "scope": ("scope", _choice(Scope)),
    "strategy": ("strategy", _choice(Strategy)),
    "cpu-policy": ("cpu_policy", _choice(CpuPolicy)),
    "reserved": ("reserved", _reserved),
    "nps": ("numa_per_socket", _count),
    "max-numa-nodes": ("max_numa_nodes", _count),
    "nodes": ("nodes", _nodes),
}
_WORDS: dict[str, str] = {
    **dict.fromkeys(TopologyPolicy, "policy"),
    **dict.fromkeys(Scope, "scope"),
    **dict.fromkeys(Strategy, "strategy"),
    "static": "cpu-policy",
}
_SWITCHES = {"true": True, "false": False}


def parse_variant(text: str, common: Variant | None = None) -> Variant:
    """Parse a variant, whose settings override those of `common`."""
    items = list(_items(text))
    if not items:
        raise InputError("it is empty: give settings such as restricted,pod,nps=2")
    fields: dict[str, Any] = {}
    options: dict[CpuOption, bool] = {}
    for item in items:
        key, has_value, value = item.partition("=")
        if key in list(CpuOption):
            if has_value and value not in _SWITCHES:
                raise InputError(f"{key} is true or false, not {quoted(value)}")
            options[CpuOption(key)] = _SWITCHES.get(value, True)
        elif item == BLIND:
            fields["blind"] = True
        elif item != AS_IS:
            _set(fields, *((key, value) if has_value else (_key_of(item), item)))
    base = common or Variant()
    on = frozenset(option for option, wanted in options.items() if wanted)
    variant = replace(
        base,
        name=",".join(items),
        options_on=(base.options_on - options.keys()) | on,
        options_off=(base.options_off | options.keys()) - on,
        **fields,
    )
    if variant.blind and variant.strategy is Strategy.LEAST_FRAGMENTATION:
        raise InputError("least-fragmentation looks at NUMA nodes, which a blind scheduler cannot")
    return variant


def _items(text: str) -> Iterator[str]:
    """Split a variant into settings. A comma before a digit belongs to a list of CPUs."""
    tight = re.sub(r" ?([=,;]) ?", r"\1", " ".join(text.lower().replace("_", "-").split()))
    return filter(None, re.split(r"[; ]|,(?![0-9])", tight))


def _key_of(word: str) -> str:
    if word in _KEYS:
        raise InputError(f"{word} needs a value, as in {word}=...")
    if word not in _WORDS:
        raise _unknown(word)
    return _WORDS[word]


def _set(fields: dict[str, Any], key: str, value: str) -> None:
    if key not in _KEYS:
        raise _unknown(key)
    field, parse = _KEYS[key]
    if field in fields:
        raise InputError(f"{key} is set twice: give --variant once for each variant")
    with located(key):
        fields[field] = parse(value)


def _unknown(word: str) -> InputError:
    near = get_close_matches(word, [*_KEYS, *_WORDS, *CpuOption, AS_IS, BLIND], 1)
    advice = (
        f"did you mean {near[0]}?"
        if near
        else f"expected {BLIND}, a policy, scope, strategy or CPU option, or one of "
        + ", ".join(f"{key}=" for key in _KEYS)
    )
    return InputError(f"unknown setting {quoted(word)}: {advice}")


def parse_variants(texts: list[str], common: str | None, *, baselines: bool) -> list[Variant]:
    with located("--all"):
        base = None if common is None else parse_variant(common)
    found = {}
    if baselines:
        plain = parse_variant(AS_IS, base)
        found = {BLIND: replace(plain, name=BLIND, blind=True, strategy=None), AS_IS: plain}
    for text in texts:
        with located(f"--variant {quoted(text)}"):
            variant = parse_variant(text, base)
        found[variant.name] = variant
    if not found:
        raise InputError("--no-baselines leaves nothing to run: add a --variant")
    return list(found.values())
