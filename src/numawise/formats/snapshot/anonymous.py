"""Anonymised snapshots: every name is replaced, and names that matched still do."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator

from msgspec.structs import replace

from numawise.audit.freshness import fingerprinted
from numawise.audit.store import AuditStore
from numawise.cluster.fingerprint import pods_fingerprint
from numawise.cluster.reconcile import covered_pods
from numawise.cluster.view import node_views
from numawise.formats.objects.audit import add_object
from numawise.formats.objects.items import Item
from numawise.formats.snapshot.contents import Json, Snapshot, pruned
from numawise.formats.snapshot.dra import dra_documents
from numawise.formats.snapshot.opaque_selectors import opaque
from numawise.formats.snapshot.rules import NAMESPACE, POD, Rename
from numawise.model.cluster import ReportKind
from numawise.model.dra import CLASS_RESOURCE, DeviceId, Slice
from numawise.model.pod import Pod


def anonymised(snapshot: Snapshot) -> list[Json]:
    """Replace every name. Aliases are numbered in name order, so sorted lists keep their order."""
    found: defaultdict[str, set[str]] = defaultdict(set)

    def note(role: str, name: str) -> str:
        found[role].add(name)
        return name

    dra = opaque(snapshot.dra, _numa_nodes(snapshot)) if snapshot.dra else []

    def documents(rename: Rename) -> Iterator[Json]:
        yield from (pruned(document, rename) for document in snapshot.others + snapshot.pods)
        yield from dra_documents(dra, rename)

    deque(documents(note), maxlen=0)
    aliases = {role: _aliases(role, names) for role, names in found.items()}

    if "class" in aliases:
        aliases["class"] |= {name: name for name in _public_classes(snapshot)}

    def rename(role: str, name: str) -> str:
        return aliases[role][name]

    for pods in _fingerprinted_sets(snapshot) if "fingerprint" in aliases else ():
        renamed = (
            replace(pod, name=POD(pod.name, rename), namespace=NAMESPACE(pod.namespace, rename))
            for pod in pods
        )
        aliases["fingerprint"][pods_fingerprint(pods)] = pods_fingerprint(renamed)
    return list(documents(rename))


def _numa_nodes(snapshot: Snapshot) -> dict[DeviceId, int | None]:
    offers = (view.dra.offer for view in node_views(snapshot.cluster) if view.dra)
    return {device.id: device.numa for offer in offers for device in offer.devices}


def _public_classes(snapshot: Snapshot) -> set[str]:
    """Drivers and resources keep their names, and so does a class that is named in one."""
    shapes = {pod.shape for pod in snapshot.cluster.pods}
    asked = {name for shape in shapes for name in shape.container_requests}
    return {one.driver for one in snapshot.dra if isinstance(one, Slice)} | {
        name.removeprefix(CLASS_RESOURCE) for name in asked if name.startswith(CLASS_RESOURCE)
    }


def _aliases(role: str, names: set[str]) -> dict[str, str]:
    width = len(str(len(names)))
    # With an x, as nodes are often really called node-1.
    aliases = {name: f"{role}-x{n:0{width}}" for n, name in enumerate(sorted(names), 1)}
    return aliases | _ranks(names) if role == "value" else aliases


def _ranks(values: set[str]) -> dict[str, str]:
    """Replace numbers with their ranks, as Gt and Lt compare labels. 7 and 07 stay distinct."""
    numbers = {text: number for text in sorted(values) if (number := _number(text)) is not None}
    ranks = {number: rank for rank, number in enumerate(sorted(set(numbers.values())), 1)}
    spellings: Counter[int] = Counter()
    aliases = {}
    for text, number in numbers.items():
        aliases[text] = "0" * spellings[number] + str(ranks[number])
        spellings[number] += 1
    return aliases


def _number(text: str) -> int | None:
    try:
        return int(text)
    except ValueError:
        return None


def _fingerprinted_sets(snapshot: Snapshot) -> Iterator[list[Pod]]:
    """Yield each set of pods that a fingerprint may cover, in placement or in the audit."""
    running: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in snapshot.cluster.pods:
        if not pod.finished:
            running[pod.node_name].append(pod)
    for report in snapshot.cluster.reports:
        if report.fingerprint:
            yield covered_pods(report, running[report.node_name])
    store = AuditStore()
    for document in snapshot.others + snapshot.pods:
        add_object(store, Item(document["kind"], document))
    for node_data in map(store.node_data, store.reported()):
        for raw in node_data.reports:
            if raw.kind is ReportKind.NODE_RESOURCE_TOPOLOGY:
                yield fingerprinted(node_data, raw) or []
