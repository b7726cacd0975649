"""The table of the kinds of object that numawise reads or writes.

A row in `KINDS` is all that a kind needs to be read from files, listed, watched, granted and kept
in snapshots. Its decoded values arrive in `Cluster.others`, and in the ledger's `others`.
"""

from collections.abc import Callable, Mapping
from enum import Flag, auto
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from numawise.formats.files.wire import Wire, check_kind
from numawise.formats.objects.budgets import decode_budget
from numawise.formats.objects.controllers.blueprint import Blueprint, faulty, is_stored
from numawise.formats.objects.dra import claims, classes, slices
from numawise.formats.objects.dra.reading import GROUP, tolerant
from numawise.formats.objects.groups import KUEUE, group_reader
from numawise.formats.objects.items import Document, Item
from numawise.formats.objects.namespaces import decode_namespace
from numawise.formats.objects.nodes import decode_node
from numawise.formats.objects.notes import DeclaredGang, SilentAgent, UnreadKind
from numawise.formats.objects.pods import decode_pod
from numawise.formats.objects.volumes import decode_volume, decode_volume_claim
from numawise.formats.objects.workloads import CONTROLLERS, Controller, workload_kind
from numawise.formats.reports.custom_node_resource import (
    parse_custom_node_resource,
    raw_custom_node_resource,
)
from numawise.formats.reports.fields import Named
from numawise.formats.reports.node_resource_topology import (
    parse_node_resource_topology,
    raw_node_resource_topology,
)
from numawise.formats.reports.node_topology import decode_node_topology
from numawise.formats.reports.node_topology_raw import raw_node_topology
from numawise.formats.reports.numatopology import parse_numatopology, raw_numatopology
from numawise.formats.reports.predicted import with_prediction
from numawise.formats.snapshot import objects as kept
from numawise.formats.snapshot.reports import REPORTS
from numawise.formats.snapshot.rules import Keys
from numawise.model.cluster import Report, ReportKind
from numawise.model.errors import InputError
from numawise.model.gang import Marker
from numawise.model.raw_report import RawReport

AGENT_NAMESPACE = "numawise"
"""The default namespace of the agents' Leases, each named after its node."""
ELECTION_NAMESPACE = "kube-system"


class Purpose(Flag):
    """The reasons to read a kind from the API server. From files, every kind is read."""

    NONE = 0
    AUDIT = auto()
    PLACING = auto()
    MOVING = auto()
    """`defrag` and snapshots also need what decides who may be evicted."""
    SCHEDULER = auto()
    ALL = AUDIT | PLACING | MOVING | SCHEDULER


class Kind(Struct, frozen=True, eq=False):
    group: str
    version: str
    plural: str
    kind: str
    decode: Callable[[Item], object] = lambda _: None
    kept: Keys = {}
    """The only keys that a snapshot keeps."""
    purposes: Purpose = Purpose.NONE
    optional: bool = True
    """Whether a cluster may lack the kind, or forbid listing it."""
    decode_raw: Callable[[Item], RawReport] | None = None
    """The decoder that gives the audit a node report as it is written."""
    older: tuple[str, ...] = ()
    """Other versions that `decode` reads, newest first."""

    @property
    def name(self) -> str:
        """The kind with its group, as in `PodGroup.scheduling.volcano.sh`."""
        return f"{self.kind}.{self.group}" if self.group else self.kind

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        parts = ["/apis" if self.group else "/api", self.api_version]
        if namespace:
            parts += "namespaces", quote(namespace, safe="")
        parts += self.plural, quote(name, safe=""), subresource
        return "/".join(filter(None, parts))

    def reference(self, namespace: str, name: str, uid: str) -> dict[str, str]:
        """Return the ObjectReference by which an Event names an object of this kind."""
        where = {"namespace": namespace} if namespace else {}
        return {
            "apiVersion": self.api_version,
            "kind": self.kind,
            **where,
            "name": name,
            "uid": uid,
        }


class PriorityClass(Wire):
    metadata: Named
    value: int
    global_default: bool = False


def _report(
    where: tuple[str, str, str],
    kind: ReportKind,
    parse: Callable[[Document], Report],
    parse_raw: Callable[[Document], RawReport],
) -> Kind:
    """Make the row of `KINDS` for another project's node report."""
    return Kind(
        *where,
        str(kind),
        lambda item: with_prediction(parse(item.document), item.document),
        REPORTS[kind],
        Purpose.ALL,
        decode_raw=lambda item: parse_raw(item.document),
    )


def _node_topology(item: Item) -> Report:
    return decode_node_topology(item.content if isinstance(item.content, bytes) else item.document)


def _versions(group: str, versions: str, kind: str, decode: Callable[[Item], object]) -> list[Kind]:
    return [Kind(group, version, f"{kind.lower()}s", kind, decode) for version in versions.split()]


def _dra(
    plural: str, kind: str, decode: Callable[[Item], object], older: str = "v1beta2 v1beta1"
) -> Kind:
    """Make the row of a DRA kind. What a snapshot keeps of it is in `snapshot/dra.py`."""
    is_audited = kind not in ("ResourceClaimTemplate", "DeviceTaintRule")
    purposes = Purpose.ALL if is_audited else ~Purpose.AUDIT
    return Kind(GROUP, "v1", plural, kind, decode, {}, purposes, older=tuple(older.split()))


def _workload(controller: Controller) -> list[Kind]:
    """Make the rows of a workload. It is listed only for its gangs, or when asked for by name."""

    def decode(item: Item) -> Blueprint:
        try:
            return controller.read(item)
        except InputError as error:
            if controller.marker is None or not is_stored(item):
                raise
            return faulty(controller.marker, item, error)

    return _versions(controller.group, controller.versions, controller.kind, decode)


_WORKLOADS = {kind: _workload(controller) for kind, controller in CONTROLLERS.items()}
_POD_GROUPS = {
    marker: _versions(group, versions, kind, group_reader(marker))
    for marker, group, versions, kind in (
        (Marker.KUBERNETES_WORKLOAD, "scheduling.k8s.io", "v1alpha1", "Workload"),
        (Marker.KUBERNETES, "scheduling.k8s.io", "v1beta1 v1alpha3 v1alpha2", "PodGroup"),
        (Marker.COSCHEDULING, "scheduling.x-k8s.io", "v1alpha1", "PodGroup"),
        (Marker.VOLCANO, "scheduling.volcano.sh", "v1beta1", "PodGroup"),
        (Marker.KAI, "scheduling.run.ai", "v2alpha2", "PodGroup"),
        (Marker.KUEUE, KUEUE, "v1beta2 v1beta1", "Workload"),
    )
}
_BY_GROUP = {(rows[0].kind, rows[0].group): rows[0] for rows in _POD_GROUPS.values()}
GROUP_KINDS: Mapping[Marker, tuple[Kind, ...]] = {
    marker: (
        *_POD_GROUPS.get(marker, ()),
        *(row for k, one in CONTROLLERS.items() if one.marker is marker for row in _WORKLOADS[k]),
    )
    for marker in Marker
}
"""The kinds that declare each marker's gangs. They are listed only once a pod has the marker.

Rows of the same `name` are versions of one kind, newest first. Each shows the same objects.
"""

EVENTS = Kind("", "v1", "events", "Event")
LEASES = Kind("coordination.k8s.io", "v1", "leases", "Lease")
NODES = Kind("", "v1", "nodes", "Node", decode_node, kept.NODES, Purpose.ALL, optional=False)
PODS = Kind("", "v1", "pods", "Pod", decode_pod, kept.PODS, Purpose.ALL, optional=False)
NODE_TOPOLOGIES = Kind(
    *("numawise.io", "v1alpha1", "nodetopologies", "NodeTopology"),
    _node_topology,
    REPORTS[ReportKind.NODE_TOPOLOGY],
    Purpose.ALL,
    decode_raw=lambda item: raw_node_topology(item.decoded(_node_topology)),
)
NUMATOPOLOGIES = _report(
    ("nodeinfo.volcano.sh", "v1alpha1", "numatopologies"),
    ReportKind.NUMATOPOLOGY,
    parse_numatopology,
    raw_numatopology,
)
CUSTOM_NODE_RESOURCES = _report(
    ("node.katalyst.kubewharf.io", "v1alpha1", "customnoderesources"),
    ReportKind.CUSTOM_NODE_RESOURCE,
    parse_custom_node_resource,
    raw_custom_node_resource,
)
NODE_RESOURCE_TOPOLOGIES = _report(
    ("topology.node.k8s.io", "v1alpha2", "noderesourcetopologies"),
    ReportKind.NODE_RESOURCE_TOPOLOGY,
    parse_node_resource_topology,
    raw_node_resource_topology,
)
REPORT_KINDS = NODE_TOPOLOGIES, NUMATOPOLOGIES, CUSTOM_NODE_RESOURCES, NODE_RESOURCE_TOPOLOGIES
DISRUPTION_BUDGETS = Kind(
    *("policy", "v1", "poddisruptionbudgets", "PodDisruptionBudget"),
    decode_budget,
    kept.BUDGETS,
    Purpose.MOVING | Purpose.SCHEDULER,
)
PRIORITY_CLASSES = Kind(
    *("scheduling.k8s.io", "v1", "priorityclasses", "PriorityClass"),
    lambda item: item.read(PriorityClass),
    kept.PRIORITY_CLASSES,
    Purpose.MOVING,
)
NAMESPACES = Kind("", "v1", "namespaces", "Namespace", decode_namespace, kept.NAMESPACES)
VOLUME_CLAIMS = Kind(
    *("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim"),
    *(decode_volume_claim, kept.VOLUME_CLAIMS),
)
VOLUMES = Kind("", "v1", "persistentvolumes", "PersistentVolume", decode_volume, kept.VOLUMES)
RULE_KINDS = NAMESPACES, VOLUME_CLAIMS, VOLUMES
"""What pods' rules refer to. Commands list them once a pod does, and no service watches them."""
DEVICE_CLASSES = _dra(
    "deviceclasses", "DeviceClass", tolerant(classes.decode_class, classes.unreadable_class)
)
SLICES = _dra(
    "resourceslices", "ResourceSlice", tolerant(slices.decode_slice, slices.unreadable_slice)
)
CLAIMS = _dra(
    "resourceclaims", "ResourceClaim", tolerant(claims.decode_claim, claims.unreadable_claim)
)
CLAIM_TEMPLATES = _dra(
    *("resourceclaimtemplates", "ResourceClaimTemplate"),
    tolerant(claims.decode_template, claims.unreadable_template),
)
TAINT_RULES = _dra(
    *("devicetaintrules", "DeviceTaintRule"),
    tolerant(slices.decode_taint_rule, slices.unreadable_taint_rule),
    older="v1beta2 v1alpha3",
)
DRA_KINDS = DEVICE_CLASSES, SLICES, CLAIMS, CLAIM_TEMPLATES, TAINT_RULES
SILENT_AGENTS = Kind("", "", "", "SilentAgent", lambda i: i.read(SilentAgent), kept.SILENT_AGENTS)
UNREAD_KINDS = Kind("", "", "", "UnreadKind", lambda i: i.read(UnreadKind), kept.UNREAD_KINDS)
DECLARED_GANGS = Kind(
    *("", "", "", "DeclaredGang"), lambda i: i.read(DeclaredGang).group, kept.DECLARED_GANGS
)

# They are listed in this order: reports before pods, so that a pod bound meanwhile is counted.
KINDS = {
    row.kind: row
    for row in (
        *(NODES, *REPORT_KINDS, PODS, DISRUPTION_BUDGETS, PRIORITY_CLASSES),
        *DRA_KINDS,
        *RULE_KINDS,
        *(SILENT_AGENTS, UNREAD_KINDS, DECLARED_GANGS),
    )
} | {kind: rows[0] for kind, rows in _WORKLOADS.items()}


def kinds_for(purpose: Purpose) -> list[Kind]:
    return [kind for kind in KINDS.values() if kind.purposes & purpose]


def versions_of(kind: Kind) -> list[Kind]:
    """Return the rows under which a kind may be served, newest first."""
    own = [kind, *(replace(kind, version=version) for version in kind.older)]
    return next((rows for rows in _WORKLOADS.values() if kind in rows), own)


def kind_of(item: Item) -> Kind | None:
    """Return the object's row. Several projects have a Job, a PodGroup or a Workload."""
    if item.kind in CONTROLLERS:
        return KINDS.get(workload_kind(item))
    kind = KINDS.get(item.kind) or _BY_GROUP.get((item.kind, item.group))
    is_ambiguous = kind and (kind.older or kind is NAMESPACES)
    return None if kind and is_ambiguous and not _is_served_as(kind, item) else kind


def _is_served_as(kind: Kind, item: Item) -> bool:
    """Other projects have kinds of these names too, and DRA's alpha had other fields."""
    group, _, version = (item.api_version or item.text("apiVersion")).rpartition("/")
    return not version or (group == kind.group and version in (kind.version, *kind.older))


def decode(item: Item) -> object:
    """Return the object's value, or None for a kind that no decision needs."""
    if kind := kind_of(item):
        return item.decoded(kind.decode)
    check_kind(item.kind, KINDS)
    return None
