"""Every way to change one field of a document: to an odd value, or as people slip in typing."""

from typing import Any, NamedTuple

_GONE = object()
_OF_ANY_TYPE = (
    _GONE,
    None,
    [],
    {},
    "",
    True,
    0,
    -1,
    1.5,
    "x",
    "null",
    [None],
    [[]],
    [{}],
    {"a": None},
)
_NUMBERS = 1, 3, 2**31, 2**63, -(2**70), 10**30, 1e300, "50%", "1e9", "NaN"
_TEXTS = " ", "a/b/c", "\x1b[2J\n'\"%s{0}", "\u00b2", "9" * 5000, "1e999", "0-9999"
_FREE_KEYS = {
    *("labels", "annotations", "matchLabels", "nodeSelector", "limits", "attributes", "capacity"),
    *(
        "minTaskMember",
        "roles",
        "pytorchReplicaSpecs",
        "mpiReplicaSpecs",
        "extraArgs",
        "extra_args",
    ),
}
"""The maps whose keys are the user's own words, so that no spelling is wrong."""
_NOT_TYPED = {"status", "ownerReferences"}


class Change(NamedTuple):
    what: str
    document: Any


def _fields(value, path=()):
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if inner is not None:
                yield (*path, key), inner
                yield from _fields(inner, (*path, key))


def _with(document, path, value):
    if not path:
        return value
    copy, key = document.copy(), path[0]
    if value is _GONE and len(path) == 1:
        del copy[key]
    else:
        copy[key] = _with(copy[key], path[1:], value) if path[1:] else value
    return copy


def _name(path):
    return ".".join(map(str, path))


def odd_values(document):
    """Yield the document with each field gone, of another type, out of range, or repeated."""
    for path, old in _fields(document):
        values = [*_OF_ANY_TYPE, *(_NUMBERS if str(old).isdecimal() else ())]
        values += (*_TEXTS, old.upper(), old[:-1]) if isinstance(old, str) else ()
        values += [old * 2] if isinstance(old, list) else []
        for value in values:
            said = "is gone" if value is _GONE else f"is {value!r:.40}"
            yield Change(f"{_name(path)} {said}", _with(document, path, value))


def slips(document):
    """Yield the document with each key misspelt or indented too little, or each value quoted."""
    known = dict(_fields(document)) | {(): document}
    for path, value in _fields(document):
        *within, key = path
        if isinstance(value, int):
            yield Change(f"{_name(path)} is quoted", _with(document, path, str(value).lower()))
        if isinstance(key, int) or not _NOT_TYPED.isdisjoint(within):
            continue
        moved = []
        if not (within and within[-1] in _FREE_KEYS):
            plural = key[:-1] if key.endswith("s") else f"{key}s"
            moved += ((*within, typed) for typed in (key.lower(), key.capitalize(), plural))
        above = within[:-2] if within and isinstance(within[-1], int) else within[:-1]
        moved += [(*above, key)] if within and isinstance(known[tuple(above)], dict) else []
        for to in dict.fromkeys(moved):
            if to not in known:
                is_emptied = len(to) < len(path) and len(known[tuple(within)]) == 1
                rest = _with(document, *((within, None) if is_emptied else (path, _GONE)))
                slipped = _with(rest, to, value)
                yield Change(f"{_name(path)} is typed as {_name(to)}", slipped)
