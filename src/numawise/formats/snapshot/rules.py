"""The terms that the allow-list is written in. One walk both prunes and renames."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from numawise.formats.files.wire import text_of

Rename = Callable[[str, str], str]
"""From the kind of name, such as `node`, and the name."""
Leaf = Callable[[Any, Rename], Any]
Rule: TypeAlias = "Mapping[str, Rule] | list[Rule] | Leaf"
"""The keys to keep of an object, the rule for each item of a list, or a function of the value."""

Keys: TypeAlias = "Mapping[str, Rule]"

MALFORMED = "malformed"
"""Stands for a value of the wrong type, which could hold anything."""


def unchanged(_: str, name: str) -> str:
    return name


def apply(rule: Rule, value: Any, rename: Rename) -> Any:
    if value is None:
        return None
    if callable(rule):
        return rule(value, rename)
    if isinstance(rule, list):
        return [apply(rule[0], v, rename) for v in value] if isinstance(value, list) else MALFORMED
    if not isinstance(value, dict):
        return MALFORMED
    return {k: apply(rule[k], v, rename) for k, v in value.items() if k in rule and v is not None}


def keep(value: Any, _: Rename) -> Any:
    """A scalar that names nothing."""
    return MALFORMED if isinstance(value, dict | list) else value


def kept(keys: str) -> dict[str, Rule]:
    return dict.fromkeys(keys.split(), keep)


def named(role: str, *, but: Collection[str] = ()) -> Leaf:
    """A name. Those in `but` have a meaning of their own, and stay."""

    def leaf(value: Any, rename: Rename) -> Any:
        text = text_of(keep(value, rename))
        return rename(role, text) if text and text not in but else text

    return leaf


def each(value_rule: Rule, key_rule: Leaf = keep) -> Leaf:
    """An object with keys of any name."""

    def leaf(value: Any, rename: Rename) -> Any:
        if not isinstance(value, dict):
            return MALFORMED
        return {key_rule(k, rename): apply(value_rule, v, rename) for k, v in value.items()}

    return leaf


def chosen(choose: Callable[[dict[str, Any]], Rule]) -> Leaf:
    """An object whose rule depends on its content."""
    return lambda value, rename: apply(
        choose(value) if isinstance(value, dict) else {}, value, rename
    )


def only(wanted: Callable[[dict[str, Any]], object], rule: Rule) -> Leaf:
    """A list without the objects that are not wanted."""

    def leaf(value: Any, rename: Rename) -> Any:
        if isinstance(value, list):
            value = [one for one in value if not isinstance(one, dict) or wanted(one)]
        return apply([rule], value, rename)

    return leaf


def parts(separator: str, *rules: Leaf) -> Leaf:
    """Names joined in one text. The last rule serves all further parts."""

    def leaf(value: Any, rename: Rename) -> Any:
        found = enumerate(text_of(keep(value, rename)).split(separator))
        return separator.join(rules[min(i, len(rules) - 1)](part, rename) for i, part in found)

    return leaf


NODE, POD, CONTAINER, DEVICE = named("node"), named("pod"), named("container"), named("device")
NAMESPACE = named("namespace", but=("default",))
AMOUNTS = each(keep)
_UID = named("uid")
_FULL_NAME = parts("/", NAMESPACE, POD)


def uid(value: Any, rename: Rename) -> Any:
    """A pod without one is filed under `namespace/name`."""
    return (_FULL_NAME if "/" in str(value) else _UID)(value, rename)
