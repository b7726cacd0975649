"""The objects of a snapshot: as the cluster is, or as it would be after a placement."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from numawise.cluster.view import NodeView
from numawise.formats.objects.cluster import parse_traced
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import KINDS
from numawise.formats.objects.workloads import WORKLOAD_KINDS
from numawise.formats.reports.predicted import predicted_report
from numawise.formats.snapshot.envelope import LIVE
from numawise.formats.snapshot.rules import Rename, apply, kept, unchanged
from numawise.model.cluster import Cluster, ReportKind
from numawise.model.pod import Pod

Json = dict[str, Any]

_ALWAYS_KEPT = kept(f"apiVersion kind {LIVE}")


class Snapshot(Struct, frozen=True):
    cluster: Cluster
    pods: tuple[Json, ...]
    """One Pod for each of the cluster's, so a workload is kept as the replicas that it lacks."""
    others: tuple[Json, ...]

    @property
    def objects(self) -> tuple[Json, ...]:
        return self.others + self.pods


def pruned(document: Mapping[str, Any], rename: Rename = unchanged) -> Json:
    """Return what a snapshot keeps, which is nothing of a kind that no decision needs."""
    kind = KINDS.get(document.get("kind", ""))
    found: Json = apply({**_ALWAYS_KEPT, **kind.kept} if kind else {}, dict(document), rename)
    return found


def take_snapshot(items: Iterable[Item], *, keep_bad_reports: bool = False) -> Snapshot:
    """Validate the objects and then prune them, since pruning would hide a misspelt key."""
    documents: list[Json] = []

    def noted() -> Iterator[Item]:
        for item in items:
            lenient = keep_bad_reports and item.kind in list(ReportKind)
            yield replace(item, live=True) if lenient else item
            documents.append(pruned({**item.document, LIVE: True} if item.live else item.document))

    cluster, positions = parse_traced(noted())
    pods = (
        _pod_object(pod, documents[at]) for pod, at in zip(cluster.pods, positions, strict=True)
    )
    others = (one for one in documents if one and one["kind"] not in ("Pod", *WORKLOAD_KINDS))
    return Snapshot(cluster, tuple(pods), tuple(others))


def _pod_object(pod: Pod, source: Json) -> Json:
    if source["kind"] == "Pod":
        return source | {"metadata": source["metadata"] | {"name": pod.name}}
    template = source["spec"]["template"]
    own = template.get("metadata") if isinstance(template.get("metadata"), dict) else {}
    name = source["metadata"].get("name") or source["metadata"]["generateName"]
    metadata = {key: own[key] for key in ("labels", "annotations") if key in own} | {
        "name": pod.name,
        "namespace": pod.namespace,
        "ownerReferences": [{"kind": source["kind"], "name": name, "controller": True}],
    }
    spec = template["spec"]
    if source["spec"].get("volumeClaimTemplates"):
        spec = spec | {"volumes": [{"persistentVolumeClaim": {}}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def after_placing(
    snapshot: Snapshot, bindings: Mapping[str, str], views: Iterable[NodeView]
) -> list[Json]:
    """Return the objects after placement. `bindings` maps pod keys to nodes, in bind order."""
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
    return [
        *map(updated, snapshot.others),
        *(document for pod, document in pods if pod.key not in bindings),
        *(_bound(by_key[key], node) for key, node in bindings.items()),
    ]


def _bound(pod: Json, node: str) -> Json:
    """Bind the pod. Without a creation time, pods count as a node's newest, in file order."""
    metadata = {key: value for key, value in pod["metadata"].items() if key != "creationTimestamp"}
    return pod | {"metadata": metadata, "spec": pod["spec"] | {"nodeName": node}}
