"""Misspelt and mis-indented keys in a manifest. To ignore one would change the answer in silence.

A wire type declares only the keys that we read, so most unknown keys are Kubernetes' own. One is
refused only if it is spelt like a key that we read, is one of a neighbouring level, or cannot be
the name of a field.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import pairwise
from typing import Any, get_args, get_type_hints

from numawise.formats.files.wire import Metadata, Wire, check_spelling, keys_of
from numawise.formats.objects.pod_constraints import WireSelector
from numawise.model.errors import InputError, quoted

_METADATA_KEYS = (
    *keys_of(Metadata),
    *("labels", "annotations", "ownerReferences", "finalizers", "managedFields", "generation"),
    *("resourceVersion", "deletionGracePeriodSeconds", "selfLink", "clusterName"),
)
_OF_A_POD = (
    *("containers", "initContainers", "nodeName", "nodeSelector", "affinity", "tolerations"),
    "topologySpreadConstraints",
)
_UNTYPED = {
    "claims": "under resources",
    "podGroupName": "under schedulingGroup",
    "podGroupReplicaKey": "under workloadRef",
}
"""The keys inside values that a wire type takes as they come."""
_WORDS_OF_A_POD = "hostname", "os", "subdomain"
"""The keys of a pod's spec that we do not read, and that could be taken for a label."""
_AT_SEVERAL_LEVELS = ("restartPolicy",)
_FIELD_NAME = re.compile(r"[a-z$][A-Za-z0-9$]*")


class Template(Wire):
    """A pod template, whose spec is checked once it is decoded as a Pod's."""

    metadata: Metadata | None = None
    spec: Any = None
    # A whole Pod may be pasted in as a template.
    kind: Any = None
    api_version: Any = None
    status: Any = None


def check_layout(document: object, wire_type: type[Wire], field: str = "") -> None:
    """Check a document against the type that reads it. A status is left alone, as none is typed."""
    if not isinstance(document, Mapping):
        return  # its decoder says what is wrong
    parts = _parts(wire_type)
    if not document.keys() <= parts.keys():
        _check_unknown(document, wire_type, field)
    for key, value in document.items():
        if value and (part := parts.get(key)) and key != "status":
            inner = f"{field}.{key}" if field else key
            if isinstance(value, list):
                for at, one in enumerate(value):
                    check_layout(one, part, f"{inner}[{at}]")
            else:
                check_layout(value, part, inner)


def _check_unknown(document: Mapping[str, Any], wire_type: type[Wire], field: str) -> None:
    known, homes = tuple(_parts(wire_type)), _homes(wire_type)
    where = f"{field}: " if field else ""
    unknown = [key for key in document if key not in known]
    for key in unknown:
        if key in homes:
            raise InputError(f"{where}{key} belongs {homes[key]}")
    check_spelling(document, known, field)
    for before, key in pairwise(document):
        is_word = key not in known and key.islower() and key not in _WORDS_OF_A_POD
        if is_word and before == "nodeSelector" and document[before] is None:
            raise InputError(f"{where}{quoted(key)} belongs under nodeSelector, which is empty")
    # Beside a whole object there may be anything, such as a place for YAML anchors.
    is_closed = issubclass(wire_type, Metadata | WireSelector | Template)
    for key in unknown if field else ():
        if is_closed or not _FIELD_NAME.fullmatch(key):
            raise InputError(f"{where}unknown key {quoted(key)}: is it indented too little?")


@cache
def _parts(wire_type: type[Wire]) -> Mapping[str, type[Wire] | None]:
    """Return the type's keys, each with the type of its value or its items if that has keys."""
    if issubclass(wire_type, Metadata):
        return dict.fromkeys(_METADATA_KEYS)
    hints = get_type_hints(wire_type)
    names = zip(keys_of(wire_type), wire_type.__struct_fields__, strict=True)
    return {key: next(_wire_types(hints[name]), None) for key, name in names}


def _wire_types(hint: Any) -> Iterator[type[Wire]]:
    if isinstance(hint, type) and issubclass(hint, Wire) and keys_of(hint):
        yield hint
    for inner in get_args(hint):
        yield from _wire_types(inner)


@cache
def _homes(wire_type: type[Wire]) -> Mapping[str, str]:
    """Return where each key belongs that may have slipped to this level."""
    parts = _parts(wire_type)
    homes = dict.fromkeys(_OF_A_POD, "in the pod's spec") | _UNTYPED
    homes |= {"metadata": "under template"} if "template" in parts else {}
    for key, part in reversed(list(parts.items())):
        homes |= dict.fromkeys(_parts(part) if part else (), f"under {key}")
    return {key: home for key, home in homes.items() if key not in _AT_SEVERAL_LEVELS}
