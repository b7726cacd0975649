"""The snapshot file: a version, and a list of objects."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from numawise.formats.files.wire import convert
from numawise.model.errors import InputError, located

KIND = "NumawiseSnapshot"
VERSION = 1

LIVE = "live"
"""The key that marks an object from the API server, which exists even if it is malformed."""


def encode_snapshot(objects: Iterable[Mapping[str, Any]], *, anonymised: bool = False) -> bytes:
    """Encode a snapshot as JSON with one object on each line, for grep and diff."""
    head = msgspec.json.encode({"kind": KIND, "version": VERSION, "anonymised": anonymised})
    return head[:-1] + b',"items":[\n' + b",\n".join(map(msgspec.json.encode, objects)) + b"\n]}\n"


def snapshot_items(document: Mapping[str, Any]) -> list[Any]:
    with located("the snapshot's version"):
        version = convert(document.get("version"), int)
    if version > VERSION:
        raise InputError(
            f"the snapshot has version {version}, and this numawise reads up to {VERSION}:"
            " upgrade numawise"
        )
    if not isinstance(items := document.get("items"), list):
        raise InputError("items: a snapshot needs a list of objects")
    return items
