import marshal
import sys
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from numawise.formats.files.wire import (
    Metadata,
    Scalar,
    Scalars,
    Wire,
    check_spelling,
    keys_of,
    parse_choice,
    parse_flag,
    part_of,
    text_of,
    text_pairs,
)
from numawise.formats.objects.items import Item, ListedPod
from numawise.formats.objects.layout import check_layout
from numawise.formats.objects.markers import GangAnnotations, Labels, affiliation_of
from numawise.formats.objects.owners import OwnedMetadata, Owner, family_of
from numawise.formats.objects.peer_keys import check_peer_keys
from numawise.formats.objects.pod_attachments import networks_in, volume_fault_in
from numawise.formats.objects.pod_checks import check_manifest, exceeded_limit
from numawise.formats.objects.pod_claims import (
    check_claims,
    claims_of,
    declines_slots,
)
from numawise.formats.objects.pod_constraints import (
    ConstraintSpec,
    constraints_of,
)
from numawise.formats.objects.pod_peers import RuleContext, label_keys, peer_rules_of
from numawise.formats.objects.pod_shapes import (
    WireContainer,
    pod_amounts,
    shape_of,
    units_mistake,
)
from numawise.formats.objects.pod_wire import (
    WireAnnotations,
    WirePod,
    WireSpec,
    WireStatus,
    WireVolume,
)
from numawise.formats.objects.prediction import (
    SCHEDULER_NAME,
    parse_prediction,
)
from numawise.formats.objects.qos import (
    VOLCANO_POLICY,
    qos_of,
)
from numawise.model.errors import InputError, quoted
from numawise.model.gang import Affiliation, Marker
from numawise.model.kubelet import TopologyPolicy
from numawise.model.peers import PEER_RULES, PORTS, SPREAD, PeerRules
from numawise.model.pod import GATES, Constraints, Pod
from numawise.model.prediction import Prediction
from numawise.model.qos import NO_QOS, Qos
from numawise.model.resources import CPU, MEMORY
from numawise.model.shape import PodShape

BUILT_IN_PRIORITIES = {
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}


_NONE_OF_OURS = WireAnnotations()
_NO_STATUS = WireStatus()


class _Template(Struct, dict=True):
    """What like pods have in common. It is decoded once for all of them."""

    metadata: OwnedMetadata
    annotations: WireAnnotations
    spec: WireSpec
    live: bool
    has_uid: bool

    @cached_property
    def pod(self) -> Pod:
        return _common(self)

    @cached_property
    def owners(self) -> tuple[Owner, ...]:
        return self.metadata.pod_owners


_NO_PREDICTION = dict.fromkeys(("numa_nodes", "container_numa_nodes", "report_version", "pod_uid"))
_LARGEST_KEPT = 8192


def _shelf() -> Callable[[Hashable], list[Any]]:
    """Make a place for what like pods share. The first of them to pass its checks fills it."""
    return lru_cache(maxsize=1024)(lambda _key: [])  # like pods come together, sorted by name


_stored_templates, _manifest_templates, _checked_keys = _shelf(), _shelf(), _shelf()


class PodObject(Struct, frozen=True):
    """A pod and its object's other fields, which few callers need and so are decoded lazily."""

    pod: Pod
    _wire: WirePod
    _template: _Template

    @property
    def kubelet_uid(self) -> str:
        """The UID that the kubelet uses, which for a mirror pod is that of its static pod."""
        return text_of((self._wire.metadata.annotations or _NONE_OF_OURS).mirror) or self.pod.key

    @property
    def is_named(self) -> bool:
        return bool(self._wire.metadata.name)

    @property
    def version(self) -> int | None:
        text = text_of(self._wire.metadata.resource_version)
        return int(text) if text.isdecimal() else None

    @property
    def owners(self) -> tuple[Owner, ...]:
        metadata = self._wire.metadata
        in_family = metadata.labels and family_of("", metadata.labels)
        return metadata.pod_owners if in_family else self._template.owners

    def labelled(self, replica: Pod, more: Mapping[str, str]) -> Pod:
        """Give a copy of this pod more labels, which may change its gang and whom it selects."""
        labels = dict(replica.labels) | dict(more)
        gang = _gang(replica.name, labels, self._wire.metadata.annotations, self._wire.spec)
        rules = replica.peer_rules
        if rules and not self.label_keys.isdisjoint(more):
            found = _peer_rules(self._template, labels, stored=self._template.has_uid)
            rules = replace(found, unevaluated=rules.unevaluated)
        return replace(replica, labels=tuple(sorted(labels.items())), gang=gang, peer_rules=rules)

    @property
    def label_keys(self) -> set[str]:
        """The keys in its rules' matchLabelKeys and mismatchLabelKeys."""
        return label_keys(self._wire.spec)

    @property
    def priority_class(self) -> str | None:
        """The priority class: None if the pod sets a priority, and "" for the default class."""
        spec = self._wire.spec
        return None if spec.priority is not None else spec.priority_class_name or ""

    @property
    def is_pending(self) -> bool:
        return self._status.phase == "Pending"

    @property
    def why_unscheduled(self) -> str:
        """What kube-scheduler said after its last try."""
        return _why_unscheduled(self._status)

    @property
    def is_decided(self) -> bool:
        """Whether the kubelet has admitted or refused the pod, which is when it writes a status."""
        return bool(self._status.start_time)

    @property
    def container_names(self) -> dict[str, str]:
        """The containers' names, by the runtime's container id."""
        return {text_of(c.container_id).rpartition("/")[2]: c.name for c in self._status.containers}

    @property
    def awaits_resize(self) -> bool:
        """Tell whether its spec asks for CPU or memory that the kubelet has not granted."""
        granted = {
            one.name: pod_amounts("allocatedResources", one.allocated_resources)
            for one in self._status.containers
            if one.allocated_resources
        }
        return any(
            granted.get(one.name, one.requests).amount(name) != one.requests.amount(name)
            for one in self.pod.shape.containers
            for name in (CPU, MEMORY)
        )

    @property
    def _status(self) -> WireStatus:
        return self._wire.status or _NO_STATUS


def parse_pod(document: Mapping[str, Any], *, live: bool = False) -> Pod:
    """Return the pod as the API server would store it, or raise InputError if it would refuse it.

    Reclaimed resources in the wrong units are refused too, unless the pod is bound. A pod that is
    `live` or has a UID is not checked, as the API server has accepted it.
    """
    return decode_pod(Item("Pod", document, live)).pod


def decode_pod(item: Item) -> PodObject:
    listed = item.content.wire if isinstance(item.content, ListedPod) else None
    wire = listed or item.read(WirePod)
    if not (item.live or wire.metadata.uid):
        return _decode_manifest(wire, item.document)
    if not (item.live or listed):
        _check_keys(item.document["spec"], stored=True)
    template = _template_of(wire, live=item.live)
    if not (known := _stored_templates(msgspec.json.encode(template))):
        known.append(template)
    return PodObject(_pod(wire, known[0].pod), wire, known[0])


def _decode_manifest(wire: WirePod, manifest: Mapping[str, Any]) -> PodObject:
    known = _manifest_templates(nameless) if (nameless := _nameless(manifest)) else []
    if not known:
        _check_keys(manifest["spec"], stored=False)
    template = known[0] if known else _template_of(wire, live=False)
    pod = _pod(wire, template.pod)
    if not known:
        check_claims(wire.spec, manifest["spec"])
        check_layout(manifest, WirePod)
        known.append(template)
    if pod.shape.qos.invalid and not pod.node_name and (mistake := units_mistake(wire.spec)):
        raise InputError(mistake)
    return PodObject(pod, wire, template)


def _nameless(manifest: Mapping[str, Any]) -> bytes | None:
    """Return a key that is equal for small manifests that differ only in their names."""
    with suppress(ValueError):  # it has a date, say
        metadata = {**(manifest.get("metadata") or {}), "name": None}
        key = marshal.dumps({**manifest, "metadata": metadata}, 2)  # later versions vary
        return key if len(key) <= _LARGEST_KEPT else None
    return None


class _MarkedMetadata(Wire):
    labels: Scalars = None
    annotations: GangAnnotations | None = None


class _MarkedSpec(Wire):
    workload_ref: Any = None
    scheduling_group: Any = None


class _Marked(Wire):
    metadata: _MarkedMetadata
    spec: _MarkedSpec


def marker_of(item: Item) -> Marker | None:
    """Return the marker of a Pod's gang, without the cost of decoding the rest."""
    try:
        wire = item.read(_Marked)
    except InputError:
        return None  # whoever decodes the pod says why
    found = _gang("", wire.metadata.labels, wire.metadata.annotations, wire.spec)
    return found.marker if found else None


def _gang(
    pod: str, labels: Labels | None, notes: GangAnnotations | None, spec: WireSpec | _MarkedSpec
) -> Affiliation | None:
    fields = spec.workload_ref, spec.scheduling_group
    return affiliation_of(pod, labels or {}, notes or _NONE_OF_OURS, *fields)


def _check_keys(spec: Mapping[str, Any], *, stored: bool) -> None:
    containers = (*part_of(spec, "initContainers", ()), *part_of(spec, "containers", ()))
    ports = [tuple(port) for one in containers for port in part_of(one, "ports", ())]
    passed = _checked_keys((tuple(spec), tuple(map(tuple, containers)), *ports))
    if passed and "affinity" not in spec and SPREAD not in spec:
        return
    check_spelling(spec, keys_of(WireSpec), "spec")
    for container in containers:
        check_spelling(container, keys_of(WireContainer), f"container {container['name']}")
        if "limits" in container or "requests" in container:
            raise InputError(
                f"container {container['name']}: requests and limits belong under resources"
            )
    check_peer_keys(spec, stored=stored)
    passed[:] = [True]


def _template_of(wire: WirePod, *, live: bool) -> _Template:
    metadata, notes = wire.metadata, wire.metadata.annotations or _NONE_OF_OURS
    if notes.numa_nodes is not None:
        notes = replace(notes, **_NO_PREDICTION)
    common = OwnedMetadata(
        namespace=metadata.namespace,
        owner_references=metadata.owner_references,
        # Like pods often differ in a label, which matters here only to rules that select pods.
        labels=metadata.labels
        if wire.spec.affinity or wire.spec.topology_spread_constraints
        else None,
    )
    spec = replace(_in_effect(wire.spec, wire.status or _NO_STATUS), node_name=None)
    return _Template(common, notes, spec, live, bool(metadata.uid))


def _pod(wire: WirePod, common: Pod) -> Pod:
    """Set in steps what few pods have, since each field that `replace` is given costs time."""
    metadata, spec, status = wire.metadata, wire.spec, wire.status or _NO_STATUS
    annotations, name = metadata.annotations or _NONE_OF_OURS, name_of(metadata)
    labels = metadata.labels
    pod = replace(
        common,
        name=name,
        uid=text_of(metadata.uid),
        labels=_label_pairs(*labels, *labels.values()) if labels else (),
        node_name=spec.node_name or "",
        terminating=bool(metadata.deletion_timestamp),
        created=in_utc(metadata.creation_timestamp) if metadata.creation_timestamp else "",
        started=_status_time(status.start_time),
    )
    if annotations.numa_nodes not in (None, "") and _is_bound_by_us(wire):
        pod = replace(pod, prediction=_prediction(annotations))
    gang, claims = _gang(name, labels, annotations, spec), claims_of(spec, status)
    if gang or claims:
        pod = replace(pod, gang=gang, claims=claims)
    if status.phase == "Running" and spec.node_name and metadata.uid:
        return pod
    pod = replace(
        pod,
        initializing=status.phase in (None, "Pending") and common.shape.has_init_containers,
        networks=() if metadata.uid and status.phase else networks_in(annotations.networks),
        volume_fault="" if spec.node_name else volume_fault_in(_why_unscheduled(status)),
        nominated_node="" if spec.node_name else status.nominated_node_name or "",
    )
    if status.phase not in ("Succeeded", "Failed"):
        return pod
    pod = replace(pod, finished=True, ended=_last_exit(status))
    if status.phase == "Succeeded":
        return replace(pod, succeeded=True)
    return replace(pod, failure=status.reason or "", failure_message=text_of(status.message))


def _common(template: _Template) -> Pod:
    """Return a pod with no name, labels or status."""
    metadata, annotations, spec = template.metadata, template.annotations, template.spec
    live, stored = template.live, template.live or template.has_uid
    priority = spec.priority
    if priority is None:
        priority = BUILT_IN_PRIORITIES.get(spec.priority_class_name or "")
    try:
        policy, unevaluated = _volcano_policy(annotations), _unevaluated(spec, priority)
        rules = spec.node_selector, spec.affinity, spec.tolerations, policy, unevaluated
        constraints = constraints_of(ConstraintSpec(*rules, annotations.alignment))
        has_rules = not PEER_RULES.isdisjoint(constraints.unevaluated)
        peer_rules = _peer_rules(template, metadata.labels, stored=stored) if has_rules else None
    except InputError as error:
        if not stored:
            raise
        constraints, peer_rules = Constraints(invalid=str(error)), None
        with suppress(InputError):  # if it is bound, they still keep other pods away
            peer_rules = _peer_rules(template, metadata.labels, stored=True)
    try:
        shape = shape_of(spec, _qos(annotations))
        if not stored:
            check_manifest(spec, shape)
        elif cause := exceeded_limit(shape):
            constraints = Constraints(invalid=cause)
    except InputError as error:
        if not live:
            raise
        shape, constraints = PodShape(()), Constraints(invalid=str(error))
    controller = next((one for one in metadata.owner_references or () if one.controller), None)
    return Pod(
        name="",
        namespace=metadata.namespace or "default",
        shape=shape,
        constraints=constraints,
        priority=priority or 0,
        controller=sys.intern(controller.kind) if controller else "",
        controller_uid=sys.intern(text_of(controller.uid)) if controller else "",
        mirror=annotations.mirror is not None,
        opted_out=annotations.do_not_move not in (None, False, "false", "False"),
        scheduler_name=sys.intern(spec.scheduler_name or ""),
        may_preempt=spec.preemption_policy != "Never",
        peer_rules=peer_rules,
        volume_claims=_claim_names(spec.volumes) if spec.volumes else (),
        ephemeral_volumes=sum(v.ephemeral is not None for v in spec.volumes) if spec.volumes else 0,
        declines_slots=bool(spec.resource_claims)
        and declines_slots(annotations.gpu_slots, spec.scheduler_name),
    )


def _peer_rules(template: _Template, labels: Labels | None, *, stored: bool) -> PeerRules:
    own = {key: text_of(value) for key, value in (labels or {}).items()}
    namespace, spec = template.metadata.namespace or "default", template.spec
    host_network = is_on("hostNetwork", spec.host_network)
    return peer_rules_of(spec, RuleContext(namespace, own, host_network, stored, template.has_uid))


def _claim_names(volumes: list[WireVolume]) -> tuple[str, ...]:
    return tuple(text_of(claim.claim_name) for v in volumes if (claim := v.persistent_volume_claim))


def _why_unscheduled(status: WireStatus) -> str:
    said = (one.message for one in status.conditions or () if one.type == "PodScheduled")
    return message if isinstance(message := next(said, None), str) else ""


def _in_effect(spec: WireSpec, status: WireStatus) -> WireSpec:
    """Undo an infeasible resize, which stays in the spec. Any resize of a pinned pod is one."""
    if "Infeasible" not in [
        c.reason for c in status.conditions or () if c.type == "PodResizePending"
    ]:
        return spec
    kept = {one.name: one.resources for one in status.containers if one.resources}
    containers, inits = (
        [replace(one, resources=kept.get(one.name, one.resources)) for one in listed or ()]
        for listed in (spec.containers, spec.init_containers)
    )
    return replace(spec, containers=containers, init_containers=inits)


@lru_cache(maxsize=8192, typed=True)  # or `1` would pass for `true`
def _label_pairs(*keys_then_values: Any) -> tuple[tuple[str, str], ...]:
    """Pods with equal labels share the answer."""
    count = len(keys_then_values) // 2
    return text_pairs(dict(zip(keys_then_values[:count], keys_then_values[count:], strict=True)))


def _qos(found: WireAnnotations) -> Qos:
    if found == _NONE_OF_OURS:
        return NO_QOS
    memory, cpu = (
        msgspec.json.encode(value).decode() if isinstance(value, dict | list) else text_of(value)
        for value in (found.memory_enhancement, found.cpu_enhancement)
    )
    policies = text_of(found.topology_policy), text_of(found.volcano_policy)
    return qos_of(text_of(found.qos_level), memory, cpu, *policies)


def _is_bound_by_us(wire: WirePod) -> bool:
    """Tell whether our scheduler bound the pod, as far as its object shows."""
    spec, status = wire.spec, wire.status or _NO_STATUS
    # The API server always fills the name in, so only a file written by hand has none.
    if not spec.node_name or spec.scheduler_name not in (SCHEDULER_NAME, None):
        return False
    # A pod that was created on its node has a QoS class at once, but no condition from a binding.
    if status.qos_class and not any(c.type == "PodScheduled" for c in status.conditions or ()):
        return False
    # The first release recorded no UID. A copy of a pod has another.
    return (wire.metadata.annotations or _NONE_OF_OURS).pod_uid in (None, wire.metadata.uid)


def _prediction(found: WireAnnotations) -> Prediction | None:
    texts = map(text_of, (found.numa_nodes, found.container_numa_nodes, found.report_version))
    return parse_prediction(*texts)


def name_of(metadata: Metadata) -> str:
    if name := metadata.name or (metadata.generate_name or "").rstrip("-"):
        return name
    raise InputError("metadata.name is missing")


def _volcano_policy(annotations: WireAnnotations) -> TopologyPolicy | None:
    if not annotations.volcano_policy:
        return None
    return parse_choice(VOLCANO_POLICY, annotations.volcano_policy, TopologyPolicy)


def _unevaluated(spec: WireSpec, priority: int | None) -> list[str]:
    containers = (spec.containers or []) + (spec.init_containers or [])
    ports = [port.host_port for container in containers for port in container.ports or ()]
    present = {
        SPREAD: spec.topology_spread_constraints,
        PORTS: ports and (any(ports) or is_on("hostNetwork", spec.host_network)),
        "persistentVolumeClaim": spec.volumes and any(one.is_claim for one in spec.volumes),
        GATES: spec.scheduling_gates,
        "resourceClaims": spec.resource_claims,
        # The API server fills in the overhead and the priority from these classes.
        "runtimeClassName": spec.runtime_class_name and not spec.overhead,
        "priorityClassName": spec.priority_class_name and priority is None,
    }
    return [name for name, value in present.items() if value]


def is_on(field: str, value: Scalar) -> bool:
    return value is not None and parse_flag(f"spec.{field}", value)


def _last_exit(status: WireStatus) -> str:
    exits = (one.state.terminated for one in status.containers if one.state)
    return max((_status_time(one.finished_at) for one in exits if one), default="")


def _status_time(timestamp: Scalar) -> str:
    """Return "" for what is no time: these only order pods, and must not make one unreadable."""
    try:
        return in_utc(text_of(timestamp)) if timestamp else ""
    except InputError:
        return ""


def in_utc(timestamp: str, field: str = "metadata.creationTimestamp") -> str:
    try:
        moment = datetime.fromisoformat(timestamp)
        if timestamp[4::3] == "--T::Z" and len(timestamp) == 20:  # as the API server writes it
            return timestamp
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise InputError(
            f"{field}: {quoted(timestamp)} is not a time such as 2025-01-31T12:00:00Z"
        ) from None
    return moment.isoformat()[:19] + "Z"
