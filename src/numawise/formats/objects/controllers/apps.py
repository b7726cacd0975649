"""Kubernetes' own long-running workloads: Deployment, ReplicaSet, StatefulSet and DaemonSet."""

from numawise.cluster.volumes import TEMPLATED
from numawise.formats.files.wire import Metadata, Scalar, Wire, convert
from numawise.formats.objects.controllers.blueprint import (
    REVISION_LABELS,
    Blueprint,
    Json,
    Object,
    PodSet,
    is_set,
    numbered,
    pod_count,
    read,
)
from numawise.formats.objects.items import Item
from numawise.formats.objects.owners import Match
from numawise.model.errors import InputError, located

_TEMPLATE_HASH, _REVISION_HASH = REVISION_LABELS


class _Ordinals(Wire):
    start: int = 0


class _ClaimTemplate(Wire):
    metadata: Metadata | None = None


class _Spec(Wire):
    template: Json
    replicas: int | None = None
    ordinals: _Ordinals | None = None
    volume_claim_templates: list[_ClaimTemplate] | None = None


class _Replicated(Object):
    spec: _Spec


def read_replicated(item: Item) -> Blueprint:
    wire = read(item, _Replicated)
    spec, first = wire.spec, wire.spec.ordinals.start if wire.spec.ordinals else 0
    if abs(first) >> 31:
        raise InputError("spec.ordinals.start: past the limit of 2^31 - 1")
    claims = [(one.metadata or Metadata()).name or "" for one in spec.volume_claim_templates or ()]

    def labels(n: int) -> dict[str, str]:
        if item.kind == "Deployment":
            return {_TEMPLATE_HASH: f"new-{wire.name}"}
        return {
            _REVISION_HASH: f"new-{wire.name}",
            "statefulset.kubernetes.io/pod-name": f"{wire.name}-{first + n}",
            "apps.kubernetes.io/pod-index": str(first + n),
        }

    pods = PodSet(
        *("spec.template", _without_volumes(spec.template, claims)),
        pod_count("spec.replicas", spec.replicas),
        numbered(wire.name, first),
        unevaluated=(TEMPLATED,) * bool(claims),
        claim_templates=tuple(claims),
        rule_labels=labels if item.kind != "ReplicaSet" else None,
    )
    return Blueprint(sets=(pods,), match=Match.NAME if item.kind == "StatefulSet" else Match.COUNT)


def _without_volumes(template: Json, names: list[str]) -> Json:
    """A claim template takes the place of the pod template's volume of its name."""
    spec = template.get("spec")
    if not (names and isinstance(spec, dict) and isinstance(volumes := spec.get("volumes"), list)):
        return template
    rest = [one for one in volumes if not (isinstance(one, dict) and one.get("name") in names)]
    return template | {"spec": spec | {"volumes": rest}}


class _Tolerant(Wire):
    tolerations: list[Json] | None = None
    host_network: Scalar = None


def read_daemon_set(item: Item) -> Blueprint:
    """Return one pod, with the tolerations that the controller adds. A cluster copies it."""
    wire = read(item, _Replicated)
    template = wire.spec.template
    with located("spec.template.spec"):
        own = convert(template.get("spec"), _Tolerant)
    barring = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"]
    barring += ["network-unavailable"] * is_set("spec.template.spec.hostNetwork", own.host_network)
    added = [
        {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": effect}
        for effect, keys in (("NoExecute", ("not-ready", "unreachable")), ("NoSchedule", barring))
        for key in keys
    ]
    spec = template["spec"] | {"tolerations": (own.tolerations or []) + added}
    pods = PodSet("spec.template", template | {"spec": spec}, 1, numbered(wire.name))
    return Blueprint(sets=(pods,), match=Match.NODE)
