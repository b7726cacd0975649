"""The rules that make up a snapshot's allow-list. One walk both prunes and renames."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import msgspec

from numawise.formats.files.wire import is_null, text_of

Rename = Callable[[str, str], str]
"""A function from a role, such as `node`, and a name to the name's replacement."""
Leaf = Callable[[Any, Rename], Any]
Rule: TypeAlias = "Mapping[str, Rule] | list[Rule] | Leaf"
"""The keys to keep of an object, the rule for each item of a list, or a function of the value."""

Keys: TypeAlias = "Mapping[str, Rule]"

MALFORMED = "malformed"
"""The placeholder for a value of the wrong type, which could contain anything."""


def unchanged(_: str, name: str) -> str:
    return name


def apply(rule: Rule, value: Any, rename: Rename) -> Any:
    if not value and not isinstance(value, int | float):  # what is empty stays so, of any type
        return value
    if callable(rule):
        return rule(value, rename)
    if isinstance(rule, list):
        return (
            [apply(rule[0], v, rename) for v in value] if isinstance(value, list) else _odd(value)
        )
    if not isinstance(value, dict):
        return _odd(value)
    return {k: apply(rule[k], v, rename) for k, v in value.items() if k in rule and v is not None}


def _odd(value: Any) -> str | None:
    """Stand in for what is no list or map."""
    return None if is_null(value) else MALFORMED


def keep(value: Any, _: Rename) -> Any:
    """Keep a scalar that contains no name."""
    return MALFORMED if isinstance(value, dict | list) else value


def kept(keys: str) -> dict[str, Rule]:
    return dict.fromkeys(keys.split(), keep)


def named(role: str, *, but: Collection[str] = ()) -> Leaf:
    """Return the rule for a name. Names in `but` have a built-in meaning, and are not replaced."""

    def leaf(value: Any, rename: Rename) -> Any:
        text = text_of(keep(value, rename))
        return rename(role, text) if text and text not in but else text

    return leaf


def each(value_rule: Rule, key_rule: Leaf = keep) -> Leaf:
    """Return the rule for a map with arbitrary keys."""

    def leaf(value: Any, rename: Rename) -> Any:
        if not isinstance(value, dict):
            return _odd(value)
        return {key_rule(k, rename): apply(value_rule, v, rename) for k, v in value.items()}

    return leaf


def chosen(choose: Callable[[dict[str, Any]], Rule]) -> Leaf:
    """Return a rule that `choose` picks from the object's content."""
    return lambda value, rename: apply(
        choose(value) if isinstance(value, dict) else {}, value, rename
    )


def only(wanted: Callable[[dict[str, Any]], object], rule: Rule) -> Leaf:
    """Return the rule for a list, which drops the objects that are not `wanted`."""

    def leaf(value: Any, rename: Rename) -> Any:
        if isinstance(value, list):
            value = [one for one in value if not isinstance(one, dict) or wanted(one)]
        return apply([rule], value, rename)

    return leaf


def in_json(rule: Rule) -> Leaf:
    """Return the rule for a string that holds JSON, as an annotation may."""

    def leaf(value: Any, rename: Rename) -> Any:
        if not (text := text_of(keep(value, rename))).strip():
            return text
        try:
            return msgspec.json.encode(apply(rule, msgspec.json.decode(text), rename)).decode()
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return MALFORMED

    return leaf


def parts(separator: str, *rules: Leaf) -> Leaf:
    """Return the rule for names joined in one string. The last rule covers any further parts."""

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
    """Rename a pod's UID, which is `namespace/name` for a pod that has none."""
    return (_FULL_NAME if "/" in str(value) else _UID)(value, rename)
