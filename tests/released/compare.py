"""What a later release may change in a recording: it may add, and it may accept more."""

import json


def breaks(released, now, rules, path=""):
    """Yield each way in which `now` fails a program that relies on `released`.

    Maps may gain keys, and all else must stay, unless `rules` has a comparison for its key.
    """
    if type(released) is not type(now) or not isinstance(released, dict | list):
        yield from same(released, now, rules, path)
    elif isinstance(released, dict):
        for key, value in released.items():
            if key in now:
                yield from rules.get(key, breaks)(value, now[key], rules, f"{path}/{key}")
            else:
                yield f"{path}/{key} is gone"
    elif len(released) != len(now):
        yield f"{path} had {len(released)} items, and has {len(now)}"
    else:
        for index, pair in enumerate(zip(released, now, strict=True)):
            yield from breaks(*pair, rules, f"{path}/{index}")


def same(released, now, rules, path):
    """Nothing may be added. As text, 1 differs from 1.0 and from true."""
    before, after = (json.dumps(value, sort_keys=True) for value in (released, now))
    if before != after:
        yield f"{path} was {before}, and is {after}"


def may_grow(released, now, rules, path):
    """A list may gain items in any place. Of a lost item, the nearest match is described."""
    if not (isinstance(released, list) and isinstance(now, list) and now):
        yield from breaks(released, now, rules, path)
        return
    for index, item in enumerate(released):
        yield from min((list(breaks(item, one, rules, f"{path}/{index}")) for one in now), key=len)


def may_shrink(released, now, rules, path):
    """A list of demands may lose items."""
    yield from (f"{path} has gained {item}" for item in now if item not in released)


def may_widen(released, now, rules, path):
    """A JSON schema must accept all that it did. A keyword that is not known here must stay."""
    for keyword, value in now.items():
        before, where = released.get(keyword), f"{path}/{keyword}"
        if isinstance(value, dict) and keyword in ("items", "additionalProperties"):
            if before is not False:
                yield from may_widen(before or {}, value, rules, where)
        elif before is None or not _WIDER.get(keyword, lambda a, b: a == b)(before, value):
            yield f"{where} was {json.dumps(before)}, and is {json.dumps(value)}"


def _types(named):
    names = {named} if isinstance(named, str) else set(named)
    return names | {"integer"} if "number" in names else names


_WIDER = {
    "type": lambda before, after: _types(before) <= _types(after),
    "enum": lambda before, after: all(value in after for value in before),
    "minimum": lambda before, after: after <= before,
    "maximum": lambda before, after: after >= before,
    "required": lambda before, after: set(after) <= set(before),
}
