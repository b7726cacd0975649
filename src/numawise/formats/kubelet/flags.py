"""The kubelet's flags, as the settings of a KubeletConfiguration."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import Struct

from numawise.formats.files.wire import parse_flag
from numawise.model.errors import InputError, located, quoted

_IGNORE_EVICTION = "experimental-allocatable-ignore-eviction"
_NEAR_MISS = 0.87  # no real flag comes this close to another
_INTEGER = re.compile(r"\+?(0[xX][0-9a-fA-F]{1,7}|0[0-7]{0,9}|[1-9][0-9]{0,8})")
DASHES = "-\u2013\u2014"  # editors turn -- into the latter two


class Flags(Struct, frozen=True):
    values: dict[str, Any]
    config: str = ""
    config_dir: str = ""


def _last(texts: Sequence[str]) -> str:
    return texts[-1]


def _count(texts: Sequence[str]) -> int:
    """Parse the flag's last value as Go parses an integer, where 010 is octal."""
    if not (found := _INTEGER.fullmatch(texts[-1])):
        raise InputError(f"{quoted(texts[-1])} is not a whole number")
    return int(found[1], 16 if "x" in found[1].lower() else 8 if found[1][0] == "0" else 10)


def _max_pods(texts: Sequence[str]) -> int:
    if not (count := _count(texts)):
        raise InputError("0 admits no pod; only in a file does it stand for the default")
    return count


def _options(texts: Sequence[str], sign: str = "=") -> dict[str, str]:
    """Parse one NAME=VALUE pair from each use of the flag."""
    pairs = [text.partition(sign) for text in texts]
    if odd := [name for name, found, _ in pairs if not found]:
        raise InputError(f"{quoted(odd[0])} is not of the form NAME{sign}VALUE")
    return {name.strip(): value.strip() for name, _, value in pairs}


def _cpu_options(texts: Sequence[str]) -> dict[str, str]:
    if joined := [text for text in texts if "," in text]:
        raise InputError(f"the kubelet does not split {quoted(joined[0])}: repeat the flag")
    return _options(texts)


def _pairs(texts: Sequence[str], sign: str = "=") -> dict[str, str]:
    return _options([pair for text in texts for pair in text.split(",") if pair], sign)


def _reservations(texts: Sequence[str]) -> list[dict[str, Any]]:
    parts = [part.partition(":") for text in texts if text for part in text.split(";")]
    if odd := ["".join(part) for part in parts if not re.fullmatch("[0-9]{1,9}", part[0])]:
        raise InputError(f"{quoted(odd[0])} is not of the form 0:memory=1Gi")
    return [{"numaNode": int(node), "limits": _pairs([limits])} for node, _, limits in parts]


_SETTINGS: dict[str, tuple[str, Callable[[Sequence[str]], object]]] = {
    "topology-manager-policy": ("topologyManagerPolicy", _last),
    "topology-manager-scope": ("topologyManagerScope", _last),
    "topology-manager-policy-options": ("topologyManagerPolicyOptions", _pairs),
    "cpu-manager-policy": ("cpuManagerPolicy", _last),
    "cpu-manager-policy-options": ("cpuManagerPolicyOptions", _cpu_options),
    "reserved-cpus": ("reservedSystemCPUs", _last),
    "memory-manager-policy": ("memoryManagerPolicy", _last),
    "reserved-memory": ("reservedMemory", _reservations),
    "eviction-hard": ("evictionHard", lambda texts: _pairs(texts, "<")),
    "kube-reserved": ("kubeReserved", _pairs),
    "system-reserved": ("systemReserved", _pairs),
    "max-pods": ("maxPods", _max_pods),
    "pods-per-core": ("podsPerCore", _count),
    "feature-gates": ("featureGates", _pairs),
}
NAMES = (*_SETTINGS, "config", "config-dir", _IGNORE_EVICTION)


def parse_flags(arguments: Sequence[str]) -> Flags:
    given: dict[str, list[str]] = {}
    for name, text in _named(arguments):
        given.setdefault(name, []).append(text)
    values: dict[str, Any] = {}
    for name, (key, parse) in _SETTINGS.items():
        with located(f"--{name}"):
            values |= {key: parse(given[name])} if name in given else {}
    if parse_flag(f"--{_IGNORE_EVICTION}", given.get(_IGNORE_EVICTION, ["false"])[-1]):
        values["evictionHard"] = {}
    return Flags(values, given.get("config", [""])[-1], given.get("config-dir", [""])[-1])


def _named(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the name and value of each flag that affects admission, and skip the rest."""
    words = iter(arguments)
    for word in words:
        if not word.startswith(tuple(DASHES)):
            continue
        flag, has_value, value = word.partition("=")
        name = flag.replace("_", "-").removeprefix("--")
        if name not in NAMES:
            _check_spelling(flag, is_last=word is arguments[-1] and not has_value)
        elif has_value or name == _IGNORE_EVICTION:
            yield name, value if has_value else "true"
        elif (following := next(words, None)) is None or following.startswith("--"):
            raise InputError(f"{flag} has no value: is the line cut short?")
        else:
            yield name, following


def _check_spelling(flag: str, *, is_last: bool) -> None:
    from difflib import get_close_matches

    name = flag[:100].lstrip(DASHES).lower().replace("_", "-")
    by_key = {key.lower(): own for own, (key, _) in _SETTINGS.items()}
    close = get_close_matches(name, NAMES, 1, _NEAR_MISS)
    if meant := close[0] if close else by_key.get(name.replace("-", "")):
        raise InputError(f"unknown flag {quoted(flag)}: did you mean --{meant}?")
    if is_last and any(known.startswith(name) for known in NAMES):
        raise InputError(f"the line ends in {quoted(flag)}: is it cut short?")
