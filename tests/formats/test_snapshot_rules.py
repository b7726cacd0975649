"""A snapshot keeps whatever a decoder reads, apart from the fields that are named here."""

from unittest.mock import ANY

import msgspec
import pytest
from msgspec import inspect
from msgspec.structs import replace

from numawise.cluster.volumes import CLAIMED, TEMPLATED
from numawise.formats.objects.cluster import parse_cluster
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import KINDS, NODE_TOPOLOGIES
from numawise.formats.reports.node_topology_schema import custom_resource_definition
from numawise.formats.snapshot.contents import pruned
from numawise.formats.snapshot.reports import REPORTS
from tests.cluster_files import from_snapshot, node
from tests.fuzz.samples import OBJECTS
from tests.workload_files import template, workload

_METADATA = {"generateName", "namespace", "uid", "creationTimestamp", "deletionTimestamp"}
"""Most kinds share one wire type for these, and use few of them."""
UNUSED = {
    "Pod": {
        "metadata.generateName",  # the name is written out
        "metadata.ownerReferences.apiVersion",  # kept for Volcano's Job
        "status.qosClass",  # kept where it counts
        "status.message",  # it is only shown, and could say anything
        "status.extendedResourceClaimStatus.name",
        "status.extendedResourceClaimStatus.resourceClaimTemplateName",
        # These are for the services, `defrag --apply` and `audit --host`.
        "metadata.resourceVersion",
        "metadata.ownerReferences.uid",
        "status.containerStatuses.allocatedResources",
        "status.containerStatuses.containerID",
        "status.initContainerStatuses.allocatedResources",
        "status.initContainerStatuses.containerID",
    },
    "PersistentVolumeClaim": {"metadata.labels", "spec.volumeMode"},
    "PersistentVolume": {"metadata.ownerReferences"},
    "UnreadKind": {"cause"},  # it names the user
}
"""What is decoded, but changes no answer from files."""


def filled(wire, above=(), key=""):
    """Return a document with every field. Rules choose by some, which here equal anything."""
    match wire:
        case inspect.UnionType():
            return filled(wire.types[0], above, key)
        case inspect.StructType() if above.count(wire.cls) < 2:
            inner = *above, wire.cls
            return {f.encode_name: filled(f.type, inner, f.encode_name) for f in wire.fields}
        case inspect.CollectionType():
            return [filled(wire.item_type, above)]
        case inspect.StructType() | inspect.DictType():
            return {}
    return ANY if key in ("type", "kind", "name") else "1"


def dropped(given, kept, path=""):
    if isinstance(given, list):
        yield from dropped(given[0], kept[0] if kept else {}, path)
    for key, value in given.items() if isinstance(given, dict) else ():
        yield from dropped(value, kept[key], f"{path}{key}.") if key in kept else [path + key]


def wire_type(kind, monkeypatch):
    """Return the type that the kind's decoder first converts an object to."""

    def tell(_, wire, **__):
        raise LookupError(wire)

    with monkeypatch.context() as patch, pytest.raises(LookupError) as told:
        patch.setattr(msgspec, "convert", tell)
        kind.decode(Item(kind.kind, {}))
    return told.value.args[0]


@pytest.mark.parametrize(
    "kind", [k for k, row in KINDS.items() if row.kept and row is not NODE_TOPOLOGIES]
)
def test_every_field_that_is_decoded_is_kept(kind, monkeypatch):
    document = filled(inspect.type_info(wire_type(KINDS[kind], monkeypatch))) | {"kind": kind}
    shared = {f"metadata.{key}" for key in _METADATA if kind != "Pod"}
    assert set(dropped(document, pruned(document))) - shared == UNUSED.get(kind, set())


def test_every_field_of_our_report_is_kept():
    def missing(schema, rule):
        schema, rule = schema.get("items", schema), rule[0] if isinstance(rule, list) else rule
        for key, inner in schema.get("properties", {}).items():
            yield from missing(inner, rule[key]) if key in rule else [key]

    (version,) = custom_resource_definition()["spec"]["versions"]
    found = missing(version["schema"]["openAPIV3Schema"], REPORTS[NODE_TOPOLOGIES.kind])
    assert set(found) == {"freeByNuma", "holders"}  # these are only for kubectl's columns


def values(cluster):
    """A StatefulSet's replicas are saved as Pods, whose claims have the other name in warnings."""
    pods = [repr(replace(p, controller_uid="")).replace(TEMPLATED, CLAIMED) for p in cluster.pods]
    return cluster.nodes, pods, cluster.reports, sorted(map(repr, cluster.others))


def test_a_sample_of_each_kind_reads_back_the_same():
    for name, sample in OBJECTS.items():
        given = *sample.beside, sample.subject
        source = parse_cluster(Item(one["kind"], one) for one in given)
        assert values(from_snapshot(*given)) == values(source), name


def test_the_replicas_of_a_stored_workload_are_not_checked_as_manifests():
    odd = template(metadata={"annotations": {"numawise.io/alignment": "yes"}})
    stored = workload("apps/v1", "Deployment", {"template": odd}, {"uid": "web"})
    [pod] = from_snapshot(node(), stored).pods
    assert "'yes' is not one of" in pod.constraints.invalid
