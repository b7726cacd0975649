"""Which new pods of a labelled namespace get our scheduler's name, and which may get GPU slots.

Each rule is here twice: as a function for the webhook, and as CEL for the API server. They go by
which annotations are present, because CEL cannot parse the JSON in them.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from numawise.formats.files.wire import Scalar, Scalars, Wire, text_of
from numawise.formats.objects.markers import MARKER_ANNOTATIONS, MARKER_LABELS
from numawise.formats.objects.pod_claims import ClaimStatuses, claims_of, declines_slots
from numawise.formats.objects.pod_shapes import ShapeSpec, shape_of
from numawise.formats.objects.pod_wire import MIRROR
from numawise.formats.objects.prediction import SCHEDULER_NAME
from numawise.formats.objects.qos import QOS_ANNOTATIONS
from numawise.model.dra import GPU_SLOTS, SLOT
from numawise.model.pod import ALIGNMENT, DEFAULT_SCHEDULER, Pod
from numawise.model.qos import NO_QOS
from numawise.model.resources import (
    CPU,
    HUGEPAGES_PREFIX,
    MEMORY,
    is_extended,
    is_hugepages,
    nearest_quantity,
)

SCHEDULE = "numawise.io/schedule"
"""`true` on a namespace opts its pods in, and `false` on a pod opts it out."""

_SYSTEM_PREFIXES = ("kube-", "openshift-")
_ANNOTATIONS = (*QOS_ANNOTATIONS, ALIGNMENT, *MARKER_ANNOTATIONS)
_FIELD = "/spec/schedulerName"


class _Resources(Wire):
    requests: Scalars = None
    limits: Scalars = None


class _Container(Wire):
    resources: _Resources = msgspec.field(default_factory=_Resources)


class _Owner(Wire):
    kind: str = ""


class _Metadata(Wire):
    labels: Scalars = None
    annotations: Scalars = None
    owner_references: list[_Owner] | None = None


class _Spec(Wire):
    containers: list[_Container]
    init_containers: list[_Container] | None = None
    resources: _Resources | None = None
    resource_claims: list[Wire] | None = None
    scheduler_name: str | None = None
    node_name: str | None = None
    workload_ref: Any = None
    scheduling_group: Any = None


class NewPod(Wire):
    """A pod at admission, which the API server has yet to name and to validate."""

    spec: _Spec
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


def patch_for(
    pod: NewPod, namespace: str, *, own_namespace: str, all_pods: bool
) -> list[dict[str, str]]:
    """Return the JSON patch for a pod of a labelled namespace. It is empty to leave the pod."""
    is_system = _is_system(namespace, own_namespace)
    if is_system or not _is_unclaimed(pod) or not (all_pods or _needs_us(pod)):
        return []
    return [{"op": "add", "path": _FIELD, "value": SCHEDULER_NAME}]


def _is_system(namespace: str, own_namespace: str) -> bool:
    return namespace == own_namespace or namespace.startswith(_SYSTEM_PREFIXES)


class _ClaimingSpec(ShapeSpec):
    scheduler_name: str | None = None
    node_name: str | None = None


class ClaimingPod(Wire):
    """A pod at admission, as far as its slots depend on it."""

    spec: _ClaimingSpec
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


def slot_candidate(pod: ClaimingPod, namespace: str, *, own_namespace: str) -> Pod | None:
    """Return the pod if it may get slots. Opting in has already had its turn."""
    spec, annotation = pod.spec, (pod.metadata.annotations or {}).get(GPU_SLOTS)
    if (
        _is_system(namespace, own_namespace)
        or spec.scheduler_name != SCHEDULER_NAME
        or spec.node_name
        or not spec.resource_claims
        or declines_slots(annotation, spec.scheduler_name)
    ):
        return None
    claims = claims_of(spec, ClaimStatuses())
    return Pod(name="", namespace=namespace, shape=shape_of(spec, NO_QOS), claims=claims)


def slots_patch(pod: ClaimingPod, slots: Mapping[str, int]) -> list[dict[str, Any]]:
    """Return the JSON patch that gives each named container so many slots."""
    patch = []
    lists = {"initContainers": pod.spec.init_containers, "containers": pod.spec.containers}
    for field, containers in lists.items():
        for index, one in enumerate(containers or ()):
            if count := slots.get(one.name):
                own = one.resources or {}
                more = {k: (own.get(k) or {}) | {SLOT: str(count)} for k in ("limits", "requests")}
                path = f"/spec/{field}/{index}/resources"
                patch.append({"op": "add", "path": path, "value": own | more})
    return patch


def _is_unclaimed(pod: NewPod) -> bool:
    labels, annotations = pod.metadata.labels or {}, pod.metadata.annotations or {}
    return not (
        (pod.spec.scheduler_name or DEFAULT_SCHEDULER) != DEFAULT_SCHEDULER
        or pod.spec.node_name
        or any(text_of(one.get(SCHEDULE)).lower() == "false" for one in (labels, annotations))
        or MIRROR in annotations
        or any(owner.kind == "DaemonSet" for owner in pod.metadata.owner_references or ())
    )


def _needs_us(pod: NewPod) -> bool:
    """Tell whether some node may pin something for the pod, or it may belong to a gang."""
    spec = pod.spec
    asks = [one.resources for one in (*spec.containers, *(spec.init_containers or ()))]
    return bool(
        any(key in (pod.metadata.labels or ()) for key in MARKER_LABELS)
        or any(key in (pod.metadata.annotations or ()) for key in _ANNOTATIONS)
        or spec.workload_ref is not None
        or spec.scheduling_group is not None
        or spec.resource_claims
        or (spec.resources and (spec.resources.requests or spec.resources.limits))
        or any(_is_special(*limit) for one in asks for limit in (one.limits or {}).items())
        or all(_is_guaranteed(one, name) for one in asks for name in (CPU, MEMORY))
    )


def _is_special(resource: str, limit: Scalar) -> bool:
    """The API server accepts these resources only with a limit, so requests add nothing."""
    is_counted = is_hugepages(resource) or is_extended(resource)
    return is_counted and nearest_quantity(text_of(limit)) > 0


def _is_guaranteed(asks: _Resources, resource: str) -> bool:
    """Compare exactly, as CEL does. The model's amounts are rounded."""
    limit = (asks.limits or {}).get(resource, 0)
    request = (asks.requests or {}).get(resource, limit)
    return 0 < nearest_quantity(text_of(limit)) == nearest_quantity(text_of(request))


def cel_rules(own_namespace: str) -> dict[str, Any]:
    """Return `patch_for` in the parts from which the chart makes its policy or its webhook."""
    labels, annotations = "object.metadata.?labels", "object.metadata.?annotations"
    containers = "(object.spec.containers + object.spec.?initContainers.orValue([]))"
    limit = "c.?resources.?limits[?r].orValue('0')"
    is_positive = f"quantity({limit}).isGreaterThan(quantity('0'))"
    is_claimed = _either(
        f"object.spec.schedulerName != '{DEFAULT_SCHEDULER}'",
        "object.spec.?nodeName.orValue('') != ''",
        *(
            f"{one}[?'{SCHEDULE}'].orValue('').lowerAscii() == 'false'"
            for one in (labels, annotations)
        ),
        f"{annotations}[?'{MIRROR}'].hasValue()",
        "object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'DaemonSet')",
    )
    needs_us = _either(
        _has_any(labels, MARKER_LABELS),
        _has_any(annotations, _ANNOTATIONS),
        "has(object.spec.workloadRef)",
        "has(object.spec.schedulingGroup)",
        "object.spec.?resourceClaims.orValue([]).size() > 0",
        *(f"object.spec.?resources.?{k}.orValue({{}}).size() > 0" for k in ("requests", "limits")),
        f"{containers}.exists(c, c.?resources.?limits.orValue({{}}).exists(r,"
        f" (r.startsWith('{HUGEPAGES_PREFIX}') || r.contains('/') && !r.contains('kubernetes.io/'))"
        f" && {is_positive}))",
        f"{containers}.all(c, ['{CPU}', '{MEMORY}'].all(r, {is_positive} &&"
        f" quantity(c.?resources.?requests[?r].orValue({limit})) == quantity({limit})))",
    )
    return {
        "namespaceSelector": {"matchLabels": {SCHEDULE: "true"}},
        "mayTake": [
            _not_system(own_namespace),
            {"name": "unclaimed", "expression": f"!({is_claimed})"},
        ],
        "needsUs": {"name": "pins-or-is-in-a-gang", "expression": needs_us},
        "patch": f"[JSONPatch{{op: 'add', path: '{_FIELD}', value: '{SCHEDULER_NAME}'}}]",
    }


def slot_conditions(own_namespace: str) -> list[dict[str, str]]:
    """Return the match conditions with which only a `slot_candidate` waits for the webhook."""
    claims = "object.spec.?resourceClaims.orValue([]).size() > 0"
    return [
        _not_system(own_namespace),
        {"name": "ours", "expression": f"object.spec.schedulerName == '{SCHEDULER_NAME}'"},
        {"name": "has-claims", "expression": claims},
    ]


def _not_system(own_namespace: str) -> dict[str, str]:
    is_system = _either(
        f"request.namespace == '{own_namespace}'",
        *(f"request.namespace.startsWith('{prefix}')" for prefix in _SYSTEM_PREFIXES),
    )
    return {"name": "not-a-system-namespace", "expression": f"!({is_system})"}


def _either(*conditions: str) -> str:
    return " ||\n".join(conditions)


def _has_any(optional_map: str, keys: Iterable[str]) -> str:
    return f"{list(keys)}.exists(key, {optional_map}[?key].hasValue())"
