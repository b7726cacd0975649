"""The objects of a snapshot: as the cluster is, or as it would be after a placement."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from numawise.cluster.dra.inventory import DraObject
from numawise.cluster.view import NodeView
from numawise.formats.objects.cluster import Origin, parse_traced
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import DECLARED_GANGS, KINDS, RULE_KINDS, decode, kind_of
from numawise.formats.objects.notes import gang_record
from numawise.formats.objects.pod_constraints import REQUIRED, only_node
from numawise.formats.objects.replicas import tied_node
from numawise.formats.reports.predicted import predicted_report
from numawise.formats.snapshot.dra import after_claiming, dra_documents
from numawise.formats.snapshot.envelope import LIVE
from numawise.formats.snapshot.rules import Rename, apply, kept, unchanged
from numawise.model.cluster import Cluster, ReportKind
from numawise.model.dra import Claimed
from numawise.model.errors import InputError
from numawise.model.gang import Group
from numawise.model.peers import AFFINITY
from numawise.model.pod import Pod

Json = dict[str, Any]


def _api_version(value: Any, _: Rename) -> Any:
    """One that is no scalar is read as none, and must not become a word."""
    return None if isinstance(value, dict | list) else value


_ALWAYS_KEPT = kept(f"kind {LIVE}") | {"apiVersion": _api_version}


class Snapshot(Struct, frozen=True):
    cluster: Cluster
    pods: tuple[Json, ...]
    """One Pod for each of the cluster's, so a workload is kept as the replicas that it lacks."""
    others: tuple[Json, ...]
    dra: tuple[DraObject, ...] = ()

    @property
    def objects(self) -> tuple[Json, ...]:
        return *self.others, *self.pods, *dra_documents(self.dra)


def pruned(document: Mapping[str, Any], rename: Rename = unchanged) -> Json:
    """Return what a snapshot keeps, which is nothing of a workload or an unknown kind."""
    kind = KINDS.get(document.get("kind", ""))
    rule = {**_ALWAYS_KEPT, **kind.kept} if kind and kind.kept else {}
    found: Json = apply(rule, dict(document), rename)
    return found


def take_snapshot(items: Iterable[Item], *, keep_bad_reports: bool = False) -> Snapshot:
    """Validate the objects and then prune them, since pruning would hide a misspelt key."""
    documents: list[Json] = []
    parts: dict[bytes, object] = {}

    def noted() -> Iterator[Item]:
        for item in items:
            lenient = keep_bad_reports and item.kind in list(ReportKind)
            yield replace(item, live=True) if lenient else item
            document = pruned({**item.document, LIVE: True} if item.live else item.document)
            document = {} if _is_ignored(item) else document
            documents.append(_sharing(parts, document) if item.kind == "Pod" else document)

    cluster, origins, dra = parse_traced(noted())
    templates: dict[int, Json] = {}

    def pod_object(pod: Pod, origin: Origin) -> Json:
        if isinstance(origin, int):
            source = documents[origin]
            return source | {"metadata": source["metadata"] | {"name": pod.name}}
        if id(origin) not in templates:
            templates[id(origin)] = pruned(origin.document)
        return _replica(pod, templates[id(origin)])

    pods = tuple(map(pod_object, cluster.pods, origins))
    others = [one for one in documents if one and one["kind"] not in ("Pod", DECLARED_GANGS.kind)]
    others += map(gang_record, cluster.all(Group))
    return Snapshot(cluster, pods, tuple(others), tuple(dra))


def _is_ignored(item: Item) -> bool:
    """A live volume or namespace that cannot be read is left out, as pruning might mend it."""
    if item.live and kind_of(item) in RULE_KINDS:
        try:
            decode(item)
        except InputError:
            return True
    return False


def _sharing(parts: dict[bytes, object], pod: Json) -> Json:
    """Have a pruned pod share its containers, labels and so on with like pods, to save memory."""
    for section in pod.values():
        for key, value in section.items() if isinstance(section, dict) else ():
            if isinstance(value, dict | list):
                section[key] = parts.setdefault(msgspec.json.encode(value), value)
    return pod


def _replica(pod: Pod, template: Json) -> Json:
    """Write a workload's replica as a Pod, with what its controller would add to the template."""
    metadata = {key: value for key, value in template["metadata"].items() if key != "uid"}
    metadata |= {"name": pod.name, "namespace": pod.namespace}
    metadata |= {"labels": dict(pod.labels)} if pod.labels else {}
    spec, unknown = dict(template["spec"]), pod.peer_rules.unevaluated if pod.peer_rules else ()
    affinity = dict(spec.get("affinity") or {})
    if pod.volume_claims:
        claims = [{"persistentVolumeClaim": {"claimName": name}} for name in pod.volume_claims]
        spec["volumes"] = [*claims, *[{"ephemeral": {}}] * pod.ephemeral_volumes]
    if AFFINITY in unknown:
        affinity[AFFINITY] = affinity.get(AFFINITY, {}) | {REQUIRED: [{}]}
    if pod.controller == "DaemonSet" and (node := tied_node(pod)):
        affinity["nodeAffinity"] = affinity.get("nodeAffinity", {}) | {REQUIRED: only_node(node)}
    spec |= {"affinity": affinity} if affinity else {}
    # Without the UID, the replica of a stored workload would be checked as a manifest.
    stored = {LIVE: True} if template["metadata"].get("uid") else {}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, **stored}


def after_placing(
    snapshot: Snapshot,
    bindings: Mapping[str, str],
    views: Iterable[NodeView],
    claimed: Mapping[str, Sequence[Claimed]],
) -> list[Json]:
    """Return the objects after placement. `bindings` maps pod keys to nodes, in bind order.

    `claimed` has the DRA devices that those pods get.
    """
    nodes = set(bindings.values())
    changed = {(v.source, v.node.name): v for v in views if v.node.name in nodes and v.states}
    reports = {(report.kind, report.node_name): report for report in snapshot.cluster.reports}

    def updated(document: Json) -> Json:
        metadata = document.get("metadata")
        key: Any = document["kind"], metadata.get("name") if isinstance(metadata, dict) else None
        if key not in changed:
            return document
        return pruned(predicted_report(document, reports[key], changed[key]))

    pods = list(zip(snapshot.cluster.pods, snapshot.pods, strict=True))
    by_key = {pod.key: document for pod, document in pods}
    placed = ((p, bindings[p.key], claimed.get(p.key, ())) for p, _ in pods if p.key in bindings)
    dra, statuses = after_claiming(snapshot.dra, placed)
    for key, more in statuses.items():
        by_key[key] = by_key[key] | {"status": (by_key[key].get("status") or {}) | more}
    return [
        *map(updated, snapshot.others),
        *(document for pod, document in pods if pod.key not in bindings),
        *(_bound(by_key[key], node) for key, node in bindings.items()),
        *dra_documents(dra),
    ]


def _bound(pod: Json, node: str) -> Json:
    """Bind the pod. Without a creation time, pods count as a node's newest, in file order."""
    metadata = {key: value for key, value in pod["metadata"].items() if key != "creationTimestamp"}
    return pod | {"metadata": metadata, "spec": pod["spec"] | {"nodeName": node}}
