"""Nodes, Pods and reports for the audit. One that is malformed is evidence, not an error."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct

from numawise.audit.store import AuditStore
from numawise.formats.files.documents import collector_paused, files_of, objects_in
from numawise.formats.files.text import Source, read_bytes, source_name
from numawise.formats.files.wire import convert, decode_json, parse_resources, text_of, text_pairs
from numawise.formats.objects.nodes import WireNode
from numawise.formats.objects.pods import WirePod, parse_pod, pod_from_wire
from numawise.formats.reports.custom_node_resource import raw_custom_node_resource
from numawise.formats.reports.node_resource_topology import raw_node_resource_topology
from numawise.formats.reports.node_topology import decode_node_topology, parse_node_topology
from numawise.formats.reports.node_topology_raw import raw_node_topology
from numawise.formats.reports.numatopology import raw_numatopology
from numawise.formats.snapshot import envelope
from numawise.model.cluster import ReportKind
from numawise.model.errors import InputError
from numawise.model.raw_report import RawReport, StatedNode, Unreadable

SILENCE = "numawise.io/silence"
Document = Mapping[str, Any]
Given = Document | bytes
"""An object from a file that a person may have typed, or the JSON that a program wrote."""

_LARGE_FILE = 1 << 20
_STATEMENTS: dict[str, Callable[[Document], RawReport]] = {
    ReportKind.NODE_TOPOLOGY: lambda found: raw_node_topology(parse_node_topology(found)),
    ReportKind.NUMATOPOLOGY: raw_numatopology,
    ReportKind.CUSTOM_NODE_RESOURCE: raw_custom_node_resource,
    ReportKind.NODE_RESOURCE_TOPOLOGY: raw_node_resource_topology,
}


class _List(Struct):
    items: list[Raw]
    kind: str = "List"


class _Kind(Struct, gc=False):
    kind: str = ""


def read_evidence(sources: Iterable[Source], store: AuditStore) -> list[str]:
    """Enter the files' objects in the book. Returns warnings."""
    warnings, silent = [], set()
    with collector_paused():
        for source in sources:
            for file in files_of(source):
                for kind, given in _objects(file):
                    if kind == envelope.SILENT_AGENT:
                        silent.add(_text(_document(given), "metadata", "name"))
                    elif problem := enter(store, kind, given):
                        warnings.append(f"{source_name(file)}: {problem}")
    if silent:
        store.live_agents = set(store.reported()) - silent
    return warnings


def _objects(file: Source) -> Iterator[tuple[str, Given]]:
    """A large JSON list is decoded an item at a time, in a fifth of the memory."""
    data = read_bytes(file)
    if len(data) > _LARGE_FILE and (items := _items(data)) is not None:
        yield from ((kind, bytes(raw)) for kind, raw in items)
    else:
        yield from ((found.get("kind", ""), found) for _, found in objects_in(file, data))


def _items(data: bytes) -> list[tuple[str, Raw]] | None:
    kind_of = msgspec.json.Decoder(_Kind).decode
    try:
        whole = msgspec.json.decode(data, type=_List)
        if whole.kind == envelope.KIND:
            return None  # its version must be checked
        usual = whole.kind.removesuffix("List")
        items = [(kind_of(raw).kind or usual, raw) for raw in whole.items]
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return None if any(kind.endswith("List") for kind, _ in items) else items


def enter(store: AuditStore, kind: str, given: Given) -> str:
    """Put one object in the book. Returns why it is ignored, if it concerns no known node."""
    try:
        if kind == "Pod":
            _enter_pod(store, given)
        elif kind == "Node":
            _enter_node(store, _document(given))
        elif kind in _STATEMENTS:
            store.put_report(_statement(ReportKind(kind), given))
        elif not kind:
            return "an object has no kind, and is ignored"
    except InputError as error:
        return f"a {kind} is ignored: {error}"
    return ""


def _document(given: Given) -> Document:
    return decode_json(given, dict[str, Any]) if isinstance(given, bytes) else given


def _text(document: Document, *path: str) -> str:
    """What stands there in an object of any shape; empty unless it is a scalar."""
    found: Any = document
    for key in path:
        found = found.get(key) if isinstance(found, Mapping) else None
    return text_of(found) if isinstance(found, str | int | float) else ""


def _enter_pod(store: AuditStore, given: Given) -> None:
    try:
        if isinstance(given, bytes):
            wire = decode_json(given, WirePod)
            pod, phase = pod_from_wire(wire, live=True), wire.status and wire.status.phase
        else:
            pod, phase = parse_pod(given, live=True), _text(given, "status", "phase")
        if pod.unreadable:
            raise InputError(pod.constraints.invalid)
    except InputError as error:
        document = _document(given)
        namespace = _text(document, "metadata", "namespace") or "default"
        name = f"{namespace}/{_text(document, 'metadata', 'name')}"
        if not (node := _text(document, "spec", "nodeName")):
            raise InputError(f"{name}: {error}") from None
        store.put_unreadable(node, Unreadable("Pod", name, str(error)))
    else:
        store.put_pod(pod, starting=phase == "Pending")


def _enter_node(store: AuditStore, document: Document) -> None:
    if not (name := _text(document, "metadata", "name")):
        raise InputError("metadata.name is missing")
    silenced = re.findall(r"[^,\s]+", _text(document, "metadata", "annotations", SILENCE))
    bare = StatedNode(
        name=name, uid=_text(document, "metadata", "uid"), silenced=frozenset(silenced)
    )
    try:
        wire = convert(document, WireNode)
        status = wire.status
        allocatable = parse_resources("status.allocatable", status.allocatable if status else {})
        capacity = parse_resources("status.capacity", status.capacity if status else {})
    except InputError as error:
        store.put_node(bare)
        store.put_unreadable(name, Unreadable("Node", name, str(error)))
    else:
        labels = text_pairs(wire.metadata.labels)
        store.put_node(
            msgspec.structs.replace(bare, allocatable=allocatable, capacity=capacity, labels=labels)
        )


def _statement(kind: ReportKind, given: Given) -> RawReport:
    try:
        if kind is ReportKind.NODE_TOPOLOGY and isinstance(given, bytes):
            return raw_node_topology(decode_node_topology(given))
        return _STATEMENTS[kind](_document(given))
    except InputError as error:
        if not (name := _text(_document(given), "metadata", "name")):
            raise
        return RawReport(kind=kind, node_name=name, flaws=(str(error),))
