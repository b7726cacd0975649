"""What a distribution's file says to its kubelet, and how several such files add up."""

import re
from collections.abc import Iterable, Mapping, Sequence, Sized
from contextlib import nullcontext
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from numawise.formats.files.wire import Scalar, check_spelling, convert, text_of
from numawise.formats.kubelet.flags import SETTING_KEYS, parse_flags
from numawise.model.errors import InputError, first_few, located, quoted

Values = dict[str, Any]
MAX_LAYERS = 1000
VALUES, ARGUMENTS = "values", "arguments"
_CONFIGZ = "kubectl get --raw /api/v1/nodes/NODE/proxy/configz"
ASK_THE_KUBELET = f"give the output of {_CONFIGZ}, or of numawise collect NODE"
_NAME = re.compile(r"[A-Za-z][\w.-]*")


class Distribution(Struct, frozen=True):
    name: str
    defaults: Values = {}
    """What it sets where its user does not, as far as that bears on admission or start-up."""
    unseen: str = ""
    """What else it adds, which its file does not show."""
    whole: tuple[str, ...] = ()
    """The maps of `defaults` that a user's map replaces. The others merge."""
    rewritten: tuple[str, ...] = ()
    """The settings that it writes anew from the user's file, so a node's present ones go."""


class Layer(Struct, frozen=True):
    """What one document or command line adds to the settings."""

    distribution: Distribution
    values: Values = {}
    arguments: tuple[str, ...] = ()
    group: str = ""
    """The nodes that it is for, or "" for all."""
    drops: tuple[tuple[str, ...], ...] = ()
    """What it first takes out of the earlier layers, as paths from VALUES or ARGUMENTS."""
    defaults: Values = {}
    """Defaults that only this kind of file brings."""
    sized: str = ""
    """The reservation whose memory the distribution works out on the node."""
    notes: tuple[str, ...] = ()
    is_command: bool = False
    version: str = ""
    """The kubelet's version as the file gives it, which may be a word such as `latest`."""


def patched(values: object, patch: Values) -> Values:
    """Apply a JSON merge patch: maps merge, null removes, and all else replaces."""
    result = dict(values) if isinstance(values, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = patched(result.get(key), value) if isinstance(value, dict) else value
    return result


def nested(path: Sequence[str], value: object) -> Any:
    for key in reversed(path):
        value = {key: value}
    return value


def peek(document: object, path: str) -> Any:
    """Return the value at a dotted path, or None, in a document that may be of any kind."""
    for key in path.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document


def text_at(document: object, path: str) -> str:
    """Return the string at a dotted path, or "" for anything else."""
    return value if isinstance(value := peek(document, path), str) else ""


def at(document: object, path: str, kind: Any = Any) -> Any:
    """Return the value at a dotted path, or None. It must be of this type, and typed rightly."""
    if (value := peek(document, path)) is None:
        _check_absent(document, path.split("."))
    with located(path):
        check_count(value if isinstance(value, list) else ())
        return None if value is None else convert(value, kind)


def check_count(listed: Sized) -> None:
    if len(listed) > MAX_LAYERS:
        raise InputError(f"past the limit of {MAX_LAYERS:,} node groups, patches or list entries")


def _check_absent(document: object, keys: list[str]) -> None:
    """Refuse a key on the way that is misspelt, or indented too little."""
    for depth, key in enumerate(keys):
        within = ".".join(keys[:depth])
        if document is None:
            return
        with located(within) if within else nullcontext():
            document = convert(document, Values)
        if key not in document:
            check_spelling(document, (key,), within)
        if stray := next((later for later in keys[depth + 1 :] if later in document), None):
            home = ".".join(keys[: keys.index(stray)])
            raise InputError(f"{within}{': ' * bool(within)}{stray} belongs under {home}")
        document = document.get(key)


def map_at(document: object, path: str) -> Values:
    return at(document, path, Values) or {}


def flag(name: str, value: str) -> str:
    """Join a flag as distributions do, whether or not its name was given with dashes."""
    if not _NAME.fullmatch(name := name.removeprefix("--")):
        raise InputError(f"{quoted(name)} is not the name of a flag")
    return f"--{name}={value}"


def flags_at(document: object, path: str) -> tuple[str, ...]:
    """Turn a map from names to values, or to lists of them, into flags."""
    given = at(document, path, dict[str, Scalar | list[Scalar]]) or {}
    with located(path):
        return tuple(
            flag(name, text_of(one))
            for name, value in given.items()
            for one in (value if isinstance(value, list) else [value])
        )


def added_up(layers: Sequence[Layer]) -> Layer:
    """Lay each over the earlier ones. Command lines come last, as they win over files."""
    if len(names := dict.fromkeys(one.distribution.name for one in layers)) > 1:
        raise InputError(f"it has settings for {' and for '.join(names)}: give those of one node")
    total = Layer(layers[0].distribution)
    for layer in sorted(layers, key=lambda one: one.is_command):
        kept = _without(total, layer.drops)
        is_lost = kept != total and any(len(path) == 1 for path in layer.drops)
        lost = f"as on {total.distribution.name}, a later file replaces all of an earlier one's"
        total = replace(
            total,
            values=patched(kept.values, layer.values),
            arguments=kept.arguments + layer.arguments,
            defaults=patched(total.defaults, layer.defaults),
            sized=layer.sized or total.sized,
            version=layer.version or total.version,
            notes=(*total.notes, *[f"{lost} settings"] * is_lost, *layer.notes),
        )
    return total


def _without(layer: Layer, paths: Iterable[tuple[str, ...]]) -> Layer:
    values, arguments = layer.values, layer.arguments
    for part, *rest in paths:
        if part == VALUES:
            values = _removed(values, rest) if rest else {}
        else:
            arguments = tuple(a for a in arguments if rest and not a.startswith(f"--{rest[0]}="))
    return replace(layer, values=values, arguments=arguments)


def _removed(values: Values, path: Sequence[str]) -> Values:
    if len(path) == 1:
        return patched(values, {path[0]: None})
    inner = values.get(path[0])
    return values | {path[0]: _removed(inner, path[1:])} if isinstance(inner, dict) else values


def of_one_node(layers: Sequence[Layer]) -> list[Layer]:
    """Keep the layers of one node group. The groups of a file must agree on admission."""
    groups = list(dict.fromkeys(one.group for one in layers if one.group))
    if len(groups) < 2:
        return list(layers)
    own = {group: [one for one in layers if one.group in ("", group)] for group in groups}
    totals = {group: added_up(some) for group, some in own.items()}
    first = _bearing(totals[groups[0]])
    for group in groups[1:]:
        other = _bearing(totals[group])
        if key := next((key for key in SETTING_KEYS if first.get(key) != other.get(key)), None):
            raise InputError(
                f"it is for {len(groups)} groups of nodes, and {quoted(groups[0])} and"
                f" {quoted(group)} differ in {key}: give a copy with only this node's group"
            )
    if all(total == totals[groups[0]] for total in totals.values()):
        return own[groups[0]]
    shown = [quoted(group) for group in groups]
    note = f"{first_few(shown)} agree on admission; other settings are those of {shown[0]}"
    return [*own[groups[0]], Layer(layers[0].distribution, notes=(note,))]


def _bearing(total: Layer) -> Mapping[str, object]:
    given = patched(defaults_under(total, total.values), total.values)
    return given | parse_flags(total.arguments).values


def defaults_under(total: Layer, given: Values) -> Values:
    """Return the distribution's defaults that these settings leave standing."""
    kept: Values = {}
    for key, default in patched(total.distribution.defaults, total.defaults).items():
        own = given.get(key)
        if own is None or (own == {} and isinstance(default, dict)):
            kept[key] = default
        elif isinstance(own, dict) and isinstance(default, dict):
            left = {name: value for name, value in default.items() if name not in own}
            kept |= {key: left} if left and key not in total.distribution.whole else {}
    return kept


def assumption(distribution: Distribution, defaults: Values) -> str:
    """Word what is taken for granted, and what stays unknown."""

    def shown(value: Any) -> str:
        if not isinstance(value, dict):
            return text_of(value)
        return ",".join(f"{name}={one}" for name, one in value.items()) or "empty"

    listed = ", ".join(f"{key} {shown(value)}" for key, value in defaults.items())
    adds = f"only {listed}" if listed else "nothing"
    return (
        f"assumed: {distribution.name} adds {adds}. But {distribution.unseen}; {_CONFIGZ} shows all"
    )
