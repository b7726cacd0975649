"""The audit's reader of a cluster's objects. A malformed one is a finding or a warning."""

from collections.abc import Iterable

from msgspec.structs import replace

from numawise.audit.store import AuditStore
from numawise.cluster.unknown import WhyUnknown
from numawise.formats.files.documents import collector_paused
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import (
    CLAIM_TEMPLATES,
    CLAIMS,
    DEVICE_CLASSES,
    KINDS,
    NODES,
    PODS,
    SILENT_AGENTS,
    SLICES,
    TAINT_RULES,
    UNREAD_KINDS,
    Purpose,
    kind_of,
    kinds_for,
)
from numawise.formats.objects.nodes import SILENCE, silenced_rules
from numawise.formats.objects.notes import UnreadKind
from numawise.formats.objects.pods import PodObject
from numawise.formats.objects.skipped import Skipped
from numawise.formats.reports.ignored import why_ignored
from numawise.model.cluster import Node, Report, ReportKind
from numawise.model.dra import Claim, Slice
from numawise.model.errors import InputError
from numawise.model.pod import Pod
from numawise.model.raw_report import RawReport, Unreadable
from numawise.model.resources import NO_RESOURCES

DRA_KINDS = {one.kind for one in (SLICES, CLAIMS, CLAIM_TEMPLATES, DEVICE_CLASSES, TAINT_RULES)}
_AUDITED = {kind.kind: kind for kind in kinds_for(Purpose.AUDIT)}


class AuditReader:
    """A reader that fills the store from the objects of a whole cluster."""

    def __init__(self, store: AuditStore) -> None:
        self.warnings: list[str] = []
        self._store, self._silent = store, set[str]()
        self._skipped, self._unread_dra = Skipped(), list[str]()

    def add(self, item: Item) -> None:
        if item.kind == SILENT_AGENTS.kind:
            self._silent.add(item.text("metadata", "name"))
        elif item.kind == UNREAD_KINDS.kind:
            with item.located():
                unread = item.read(UnreadKind)
            is_dra = unread.metadata.name in DRA_KINDS
            (self._unread_dra if is_dra else self.warnings).append(unread.warning)
        elif item.kind and kind_of(item) is None:
            self._skipped.add(item)
        elif problem := add_object(self._store, item):
            self.warnings.append(f"{item.file}: {problem}" if item.file else problem)

    def finish(self) -> None:
        self.warnings += self._skipped.warnings()
        if self._store.claims.is_used:
            self.warnings += self._unread_dra
        if self._silent:
            self._store.live_agents = set(self._store.reported()) - self._silent


def add_objects(store: AuditStore, items: Iterable[Item]) -> list[str]:
    """Put these objects in the store, and return warnings."""
    reader = AuditReader(store)
    with collector_paused():
        for item in items:
            reader.add(item)
    reader.finish()
    return reader.warnings


def add_object(store: AuditStore, item: Item) -> str:
    """Put one object in the store. Return why it is ignored, if it concerns no known node."""
    if (kind := _AUDITED.get(item.kind)) is None:
        return "" if item.kind else "an object has no kind, and is ignored"
    item = item if item.live else replace(item, live=True)
    try:
        match found := kind.decode_raw(item) if kind.decode_raw else item.decoded(kind.decode):
            case PodObject() if found.pod.unreadable:
                return _enter_malformed(store, item, found.pod.constraints.invalid, found.pod)
            case PodObject():
                store.put_pod(found.pod, starting=found.is_pending)
            case Node():
                store.put_node(found)
            case RawReport():
                store.put_report(found, _decoded(item))
            case Slice() | Claim() if found.fault:
                return _enter_malformed(store, item, found.fault)
            case Slice():
                store.put_slice(found.name, found)
            case Claim():
                store.put_claim(found.namespace, found.name, found)
    except InputError as error:
        return _enter_malformed(store, item, str(error))
    return ""


def drop_object(store: AuditStore, kind: str, key: str) -> None:
    """Take an object out of the store. `key` is `namespace/name` or `name`."""
    if kind == PODS.kind:
        store.drop_pod(key)
    elif kind == NODES.kind:
        store.drop_node(key)
    elif kind == SLICES.kind:
        store.put_slice(key, None)
    elif kind == CLAIMS.kind:
        namespace, _, name = key.partition("/")
        store.put_claim(namespace, name, None)
    elif kind in list(ReportKind):
        store.drop_report(ReportKind(kind), key)


def _decoded(report: Item) -> Report | WhyUnknown:
    """Read a report as the scheduler does, which accepts other faults than the audit."""
    try:
        found = report.decoded(KINDS[report.kind].decode)
    except InputError as error:
        return why_ignored(report, error)
    assert isinstance(found, Report)
    return found


def _enter_malformed(store: AuditStore, item: Item, cause: str, pod: Pod | None = None) -> str:
    try:
        name = node = item.text("metadata", "name")
    except InputError:
        return f"a {item.kind} is ignored: {cause}"
    if item.kind in (PODS.kind, CLAIMS.kind):
        name = f"{item.text('metadata', 'namespace') or 'default'}/{name}"
    if item.kind in DRA_KINDS:
        drop_object(store, item.kind, name)  # what it said before no longer holds
        node = ""
    if item.kind == PODS.kind:
        node = item.text("spec", "nodeName")
    if not node:
        return f"a {item.kind} is ignored: {f'{name}: ' * bool(name)}{cause}"
    if item.kind in list(ReportKind):
        raw = RawReport(kind=ReportKind(item.kind), node_name=node, parse_errors=(cause,))
        store.put_report(raw, _decoded(item))
        return ""
    if item.kind == NODES.kind:
        silenced = silenced_rules(item.text("metadata", "annotations", SILENCE))
        uid = item.text("metadata", "uid")
        store.put_node(Node(name=node, allocatable=NO_RESOURCES, uid=uid, silenced=silenced))
    store.put_unreadable(node, Unreadable(item.kind, name, cause), pod)
    return ""
