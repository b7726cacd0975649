"""PersistentVolumes and their claims."""

from collections.abc import Iterator

from numawise.formats.files.wire import (
    Metadata,
    Scalars,
    Wire,
    text_of,
    text_pairs,
)
from numawise.formats.objects.items import Item
from numawise.formats.objects.layout import check_layout
from numawise.formats.objects.pod_constraints import WireNodeSelector, terms_of
from numawise.formats.objects.pods import name_of
from numawise.model.errors import located
from numawise.model.selector import SelectorTerm
from numawise.model.volumes import ZONE_LABELS, ZONE_SEPARATOR, Volume, VolumeClaim


class _Owner(Wire):
    kind: str = ""
    uid: str = ""
    controller: bool | None = None


class _Metadata(Metadata):
    labels: Scalars = None
    owner_references: list[_Owner] | None = None


class _NodeAffinity(Wire, forbid_unknown_fields=True):
    required: WireNodeSelector | None = None


class _VolumeSpec(Wire):
    node_affinity: _NodeAffinity | None = None


class _Volume(Wire):
    metadata: _Metadata
    spec: _VolumeSpec | None = None


class _ClaimSpec(Wire):
    volume_name: str | None = None
    volume_mode: str | None = None
    """Not used, but it must not be taken for a misspelt volumeName."""
    access_modes: list[str] | None = None


class _ClaimStatus(Wire):
    phase: str | None = None


class _Claim(Wire):
    metadata: _Metadata
    spec: _ClaimSpec | None = None
    status: _ClaimStatus | None = None


def decode_volume(item: Item) -> Volume:
    wire = item.read(_Volume)
    _check(item, wire.metadata, _Volume)
    affinity = wire.spec.node_affinity if wire.spec else None
    with located("spec.nodeAffinity.required"):
        terms = terms_of(affinity.required if affinity else None)
    # kube-scheduler matches a volume against a node's labels alone, so any field passes.
    if terms is not None:
        is_open = any(term.fields and not term.labels for term in terms)
        terms = None if is_open else tuple(SelectorTerm(term.labels) for term in terms)
    return Volume(wire.metadata.name or "", terms, tuple(_zones(wire.metadata.labels)))


def _zones(labels: Scalars) -> Iterator[tuple[str, tuple[str, ...]]]:
    for key, value in text_pairs(labels):
        # kube-scheduler ignores a label with an empty part.
        if key in ZONE_LABELS and all(zones := value.split(ZONE_SEPARATOR)):
            yield key, tuple(zones)


def decode_volume_claim(item: Item) -> VolumeClaim:
    wire = item.read(_Claim)
    _check(item, metadata := wire.metadata, _Claim)
    spec, phase = wire.spec or _ClaimSpec(), wire.status.phase if wire.status else None
    fault = "is being deleted" if metadata.deletion_timestamp else ""
    owners = (o.uid for o in metadata.owner_references or () if o.controller and o.kind == "Pod")
    return VolumeClaim(
        metadata.namespace or "default",
        metadata.name or "",
        volume="" if phase == "Pending" else text_of(spec.volume_name),
        fault="has lost its volume" if phase == "Lost" else fault,
        single_pod="ReadWriteOncePod" in (spec.access_modes or ()),
        owner=next(owners, ""),
    )


def _check(item: Item, metadata: Metadata, wire_type: type[Wire]) -> None:
    if not (item.live or metadata.uid):
        check_layout(item.document, wire_type)
    name_of(metadata)
