"""JSON and YAML files, and the Kubernetes objects in them."""

import gc
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from numawise.formats.files.paste import Output, outputs_of
from numawise.formats.files.text import STDIN, Source, decode_text, read_bytes, source_name
from numawise.formats.files.wire import TOO_DEEP
from numawise.formats.snapshot import envelope
from numawise.model.errors import InputError, located, quoted

SUFFIXES = (".json", ".jsonl", ".ndjson", ".yaml", ".yml")
MAX_OBJECTS = 1_000_000
# Looking for repeated keys triples the cost, and no one types a larger file.
_MAX_TYPED_JSON = 1 << 18
_JSON_START = re.compile(r"\s*[\[{]")
_SPACE = re.compile(r"\s*")


def read_documents(source: Source) -> list[Any]:
    """The documents of a JSON or YAML file, without the empty ones. Its errors name the source."""
    return _documents_in(source, read_bytes(source))


def _documents_in(source: Source, data: bytes) -> list[Any]:
    with located(source_name(source)):
        return parse_documents(decode_text(data))


def parse_documents(text: str) -> list[Any]:
    return [document for output in outputs_of(text) for document in documents_of(output)]


def documents_of(output: Output) -> list[Any]:
    try:
        return _parse(output.text)
    except InputError:
        if output.line > 1:
            _parse(output.in_place)  # for the right line in the message
        raise


def _parse(text: str) -> list[Any]:
    try:
        with collector_paused():
            documents = _parse_json(text) if _JSON_START.match(text) else _parse_yaml(text)
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    return [document for document in documents if document is not None]


@contextmanager
def collector_paused() -> Iterator[None]:
    """Decoding makes no cycles, and looking for them would double its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _parse_yaml(text: str) -> list[Any]:
    from numawise.formats.files.yaml_values import parse_yaml

    return parse_yaml(text)


def _parse_json(text: str) -> list[Any]:
    try:
        documents: list[Any] = msgspec.json.Decoder().decode_lines(text)
    except msgspec.DecodeError as error:
        if "truncated" in str(error):
            raise InputError("the JSON ends too soon: is it cut short?") from None
        try:
            return _parse_yaml(text)  # flow style, comments, or --- between documents
        except InputError:
            _check_json(text)
            raise InputError(f"not valid JSON: {error}") from None
    if len(text) <= _MAX_TYPED_JSON:
        _check_json(text)
    return documents


def _check_json(text: str) -> None:
    """Refuse repeated keys, and give a syntax error its line. msgspec does neither."""
    decoder = json.JSONDecoder(object_pairs_hook=_check_keys, parse_int=str)
    end = 0
    try:
        while (space := _SPACE.match(text, end)) and space.end() < len(text):
            _, end = decoder.raw_decode(text, space.end())
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno}: not valid JSON: {error.msg}") from None


def _check_keys(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"the key {quoted(key)} is repeated")


def read_objects(sources: Iterable[Source]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object in these files and folders, after a place such as `a.yaml: Pod web/db`.

    Lists and snapshots are flattened. A watch event is an object like any other.
    """
    for source in sources:
        for file in files_of(source):
            yield from objects_in(file, read_bytes(file))


def objects_in(file: Source, data: bytes) -> Iterator[tuple[str, dict[str, Any]]]:
    name, documents = source_name(file), _documents_in(file, data)
    del data  # it can be most of a GiB
    for number, found in enumerate(_flatten(documents, name), 1):
        if not isinstance(found, dict):
            raise InputError(f"{name}: expected a Kubernetes object, got {quoted(found)}")
        if not isinstance(found.get("kind", ""), str):
            raise InputError(f"{name}: object {number}: kind: expected text")
        yield f"{name}: {_title(found) or f'object {number}'}", found


def files_of(source: Source, suffixes: tuple[str, ...] = SUFFIXES) -> list[Source]:
    if os.fspath(source) in (STDIN, "") or not os.path.isdir(source):  # noqa: PTH112, never raises
        return [source]
    files: list[Path] = []
    for folder, folders, names in os.walk(source, onerror=_unreadable):
        folders[:] = [name for name in folders if not name.startswith(".")]
        wanted = (name for name in names if name.lower().endswith(suffixes))
        files += (Path(folder, name) for name in wanted if not name.startswith("."))
    if not files:
        raise InputError(f"{source_name(source)}: holds no file ending in {', '.join(suffixes)}")
    for file in files:
        if file.exists() and not file.is_file():  # nobody may ever write to a pipe found by chance
            raise InputError(f"{file}: not a regular file")
    return [*sorted(files)]


def _unreadable(error: OSError) -> NoReturn:
    raise InputError(f"{error.filename}: {error.strerror}")


def _flatten(documents: list[Any], name: str) -> Iterator[Any]:
    pending, taken = documents[::-1], 0
    while pending:
        if (taken := taken + 1) + len(pending) > MAX_OBJECTS + 2:  # with their list
            raise InputError(f"{name}: past the limit of {MAX_OBJECTS:,} objects")
        document = pending.pop()
        if isinstance(document, list):
            pending += reversed(document)
        elif isinstance(document, dict) and document.get("kind") == envelope.KIND:
            with located(name):
                pending += reversed(envelope.snapshot_items(document))
        elif isinstance(document, dict) and (items := _items(document)) is not None:
            pending += reversed(items)
        elif document is not None:
            yield document


def _items(document: dict[str, Any]) -> list[Any] | None:
    """None unless it is a list. The API server leaves the kind out of a PodList's items."""
    kind = document.get("kind", "List")
    if "items" not in document or not isinstance(kind, str) or not kind.endswith("List"):
        return None
    if not isinstance(items := document["items"] or [], list):
        return None
    if item_kind := kind.removesuffix("List"):
        for item in items:
            if isinstance(item, dict) and not item.get("kind"):
                item["kind"] = item_kind
                item.setdefault("apiVersion", document.get("apiVersion", ""))
    return items


def _title(found: dict[str, Any]) -> str:
    if isinstance(watched := found.get("object"), dict):
        found = watched
    metadata = found.get("metadata")
    if not isinstance(metadata, dict) or not isinstance(name := metadata.get("name"), str):
        return ""
    namespace = metadata.get("namespace")
    full_name = f"{namespace}/{name}" if namespace else name
    return f"{found.get('kind') or 'object'} {full_name}"[:320]
