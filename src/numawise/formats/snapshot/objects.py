"""What a snapshot keeps of Kubernetes' own objects. Whatever is not listed is dropped."""

from typing import Any

import msgspec

from numawise.formats.files.wire import text_of
from numawise.formats.objects import markers, prediction, qos
from numawise.formats.objects.nodes import OPENSHIFT_LABEL, SILENCE
from numawise.formats.objects.owners import VOLCANO_BATCH
from numawise.formats.objects.pod_attachments import MULTUS_NETWORKS, networks_in, volume_fault_in
from numawise.formats.objects.pod_constraints import PREFERRED, REQUIRED
from numawise.formats.objects.pod_wire import DO_NOT_MOVE, MIRROR
from numawise.formats.objects.pods import BUILT_IN_PRIORITIES
from numawise.formats.reports.koordinator import QOS_CLASS
from numawise.formats.snapshot.reports import POOL
from numawise.formats.snapshot.rules import (
    AMOUNTS,
    CONTAINER,
    MALFORMED,
    NAMESPACE,
    NODE,
    POD,
    Keys,
    Rename,
    Rule,
    apply,
    chosen,
    each,
    keep,
    kept,
    named,
    only,
    parts,
    uid,
    unchanged,
)
from numawise.model.cluster import (
    AILING_TAINTS,
    CLOSING_TAINTS,
    HOSTNAME,
    JOB_UID,
    OPERATING_SYSTEM,
    POOL_LABELS,
    WINDOWS,
)
from numawise.model.dra import GPU_SLOTS
from numawise.model.errors import InputError
from numawise.model.peers import NAME_LABEL
from numawise.model.pod import ALIGNMENT, DEFAULT_SCHEDULER
from numawise.model.volumes import ZONE_LABELS, ZONE_SEPARATOR

_MEANINGFUL = frozenset((HOSTNAME, OPERATING_SYSTEM, JOB_UID, OPENSHIFT_LABEL, QOS_CLASS)).union(
    CLOSING_TAINTS, POOL_LABELS, ZONE_LABELS, markers.GANG_LABELS
)


def _key(value: Any, rename: Rename) -> str:
    """Rename the key of a label or taint, apart from as much of it as has a meaning."""
    if (key := text_of(keep(value, rename))) in _MEANINGFUL:
        return key
    start = next(filter(key.startswith, AILING_TAINTS), "")
    return start + (rename("key", rest) if (rest := key.removeprefix(start)) else "")


_VALUE, _OWNER, _VOLUME = named("value", but=(WINDOWS,)), named("owner"), named("volume")
_PRIORITY_CLASS = named("priority-class", but=BUILT_IN_PRIORITIES)
CLAIM, TEMPLATE, REQUEST = named("claim"), named("template"), parts("/", named("request"))
"""An allocation names an alternative of a request as `request/alternative`."""
_LABELS = each(_VALUE, _key)
_EXPRESSIONS: Rule = [{"key": _key, "operator": keep, "values": [_VALUE]}]
_PRESENCE: Rule = [{}]
"""The rule for a list whose items' content does not matter."""

_ENHANCEMENTS: Rule = {**dict.fromkeys(qos.ENHANCEMENT_KEYS, keep), "cpuset_pool": POOL}


def _enhancement(value: Any, rename: Rename) -> Any:
    """Prune the JSON inside an enhancement annotation. An invalid one stays invalid."""
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    if all(qos.qos_of("", *pair, "", "").invalid for pair in ((text, ""), ("", text))):
        return text if rename is unchanged else MALFORMED
    found = apply(_ENHANCEMENTS, msgspec.json.decode(text or "{}"), rename)
    return text if rename is unchanged else msgspec.json.encode(found).decode()


def _networks(value: Any, rename: Rename) -> str:
    return ",".join(rename("network", name) for name in networks_in(value))


def _volume_fault(message: Any, rename: Rename) -> str:
    """Keep only what the message says of a volume claim. The names in it are between quotes."""
    pieces = enumerate(volume_fault_in(message).split('"'))
    return '"'.join(rename("volume", piece) if i % 2 else piece for i, piece in pieces)


def _matters(condition: dict[str, Any]) -> object:
    return condition.get("type") == "PodResizePending" or volume_fault_in(condition.get("message"))


def _size(value: Any, rename: Rename) -> Any:
    """Keep a gang's size. An invalid one, which could say anything, stays invalid."""
    try:
        return str(markers.parse_size("", value))
    except InputError:
        return keep(value, rename) if rename is unchanged else MALFORMED


def _owner(reference: dict[str, Any]) -> Rule:
    is_volcano = reference.get("apiVersion") == f"{VOLCANO_BATCH}/v1alpha1"
    return {"name": _OWNER, **kept("kind controller" + " apiVersion" * is_volcano)}


_GANG_NAMES = markers.VOLCANO_GROUP, markers.KAI_GROUP, markers.KUEUE_GROUP
_ANNOTATIONS: Keys = {
    **dict.fromkeys(_GANG_NAMES, parts("/", _VALUE)),
    markers.VOLCANO_TASK: _VALUE,
    **dict.fromkeys((markers.GANG_SIZE, markers.KUEUE_SIZE), _size),
    **dict.fromkeys((markers.KUEUE_SERVING, markers.KUEUE_FAST), named("value", but=("true",))),
    MULTUS_NETWORKS: _networks,
    **kept(f"{qos.QOS_LEVEL} {qos.TOPOLOGY_POLICY} {qos.VOLCANO_POLICY} {DO_NOT_MOVE}"),
    **kept(GPU_SLOTS),
    **kept(f"{prediction.NUMA_NODES} {prediction.REPORT_VERSION}"),
    ALIGNMENT: keep,
    qos.MEMORY_ENHANCEMENT: _enhancement,
    qos.CPU_ENHANCEMENT: _enhancement,
    prediction.CONTAINER_NUMA_NODES: parts(";", parts("=", CONTAINER, keep)),
    prediction.POD_UID: uid,
    MIRROR: uid,
}
_METADATA: dict[str, Rule] = {
    "name": POD,
    "namespace": NAMESPACE,
    "uid": uid,
    **kept("creationTimestamp deletionTimestamp"),
    "labels": _LABELS,
    "annotations": _ANNOTATIONS,
    "ownerReferences": [chosen(_owner)],
}
_WORKER_METADATA: Rule = _METADATA | {"annotations": {**_ANNOTATIONS, markers.LWS_SIZE: _size}}


def _pod_metadata(metadata: dict[str, Any]) -> Rule:
    """A leader's size is not read. It is dropped, as renaming hides which pod is the leader."""
    labels = metadata.get("labels")
    return _METADATA if isinstance(labels, dict) and markers.is_leader(labels) else _WORKER_METADATA


_RESOURCES: Rule = {
    "requests": AMOUNTS,
    "limits": AMOUNTS,
    "claims": [{"name": CLAIM, "request": REQUEST}],
}
_POD_CLAIM: Rule = {
    "name": CLAIM,
    "resourceClaimName": CLAIM,
    "resourceClaimTemplateName": TEMPLATE,
    "source": {},
}
_PORT: Rule = {
    **kept("hostPort containerPort protocol"),
    "hostIP": named("address", but=("0.0.0.0",)),
}
_CONTAINERS: Rule = [
    {"name": CONTAINER, "resources": _RESOURCES, "restartPolicy": keep, "ports": [_PORT]}
]
_NODE_TERM: Rule = {
    "matchExpressions": _EXPRESSIONS,
    "matchFields": [{**kept("key operator"), "values": [NODE]}],
}
_SELECTOR: Rule = {"matchLabels": _LABELS, "matchExpressions": _EXPRESSIONS}


def _namespace_labels(labels: dict[str, Any]) -> Rule:
    """One label has the namespace's name as its value, and is renamed as the namespace is."""
    rest = {key: value for key, value in labels.items() if key != NAME_LABEL}
    own = {key: value for key, value in labels.items() if key == NAME_LABEL}
    return lambda _, rename: _LABELS(rest, rename) | each(NAMESPACE)(own, rename)


def _namespace_expression(expression: dict[str, Any]) -> Rule:
    key, value = (keep, NAMESPACE) if expression.get("key") == NAME_LABEL else (_key, _VALUE)
    return {"key": key, "operator": keep, "values": [value]}


_SELECTING: Keys = {"topologyKey": _key, "labelSelector": _SELECTOR, "matchLabelKeys": [_key]}
_POD_TERM: Rule = {
    **_SELECTING,
    "mismatchLabelKeys": [_key],
    "namespaces": [NAMESPACE],
    "namespaceSelector": {
        "matchLabels": chosen(_namespace_labels),
        "matchExpressions": [chosen(_namespace_expression)],
    },
}
_POD_AFFINITY: Rule = {REQUIRED: [_POD_TERM], PREFERRED: _PRESENCE}
_SPREAD: Rule = {
    **_SELECTING,
    **kept("maxSkew whenUnsatisfiable minDomains nodeAffinityPolicy nodeTaintsPolicy"),
}
_CLAIMS: dict[str, Rule] = {"persistentVolumeClaim": {"claimName": _VOLUME}, "ephemeral": {}}
_POD_SPEC: Rule = {
    "nodeName": NODE,
    "containers": _CONTAINERS,
    "initContainers": _CONTAINERS,
    "overhead": AMOUNTS,
    "resources": _RESOURCES,
    **kept("priority preemptionPolicy hostNetwork"),
    "priorityClassName": _PRIORITY_CLASS,
    "schedulerName": named("scheduler", but=(DEFAULT_SCHEDULER, prediction.SCHEDULER_NAME)),
    "runtimeClassName": named("runtime-class"),
    "nodeSelector": _LABELS,
    "affinity": {
        "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [_NODE_TERM]}, PREFERRED: _PRESENCE},
        "podAffinity": _POD_AFFINITY,
        "podAntiAffinity": _POD_AFFINITY,
    },
    "tolerations": [{"key": _key, "value": _VALUE, **kept("operator effect")}],
    "topologySpreadConstraints": [_SPREAD],
    "schedulingGates": _PRESENCE,
    "resourceClaims": [_POD_CLAIM],
    "workloadRef": dict.fromkeys(("name", "podGroup", "podGroupReplicaKey"), _VALUE),
    "schedulingGroup": {"podGroupName": _VALUE},
    "volumes": only(lambda volume: volume.keys() & _CLAIMS, _CLAIMS),
}
CONTAINER_STATUS: dict[str, Rule] = {
    "name": CONTAINER,
    "resources": _RESOURCES,
    "state": {"terminated": kept("finishedAt")},
}
POD_STATUS: dict[str, Rule] = {
    **kept("phase reason startTime"),
    "nominatedNodeName": NODE,
    "resourceClaimStatuses": [_POD_CLAIM],
    "extendedResourceClaimStatus": {
        "resourceClaimName": CLAIM,
        "requestMappings": [{"containerName": CONTAINER, "requestName": REQUEST}],
    },
    "conditions": only(_matters, {**kept("type status reason"), "message": _volume_fault}),
    "containerStatuses": [CONTAINER_STATUS],
    "initContainerStatuses": [CONTAINER_STATUS],
}


def pod_status(rule: Keys) -> Rule:
    """A QoS class with no PodScheduled condition shows that a pod's prediction is not ours."""
    never_bound = {**rule, "qosClass": keep}

    def choose(status: dict[str, Any]) -> Rule:
        listed = status.get("conditions")
        conditions = listed if isinstance(listed, list) else ()
        types = (one.get("type") for one in conditions if isinstance(one, dict))
        return rule if "PodScheduled" in types else never_bound

    return chosen(choose)


PODS: Keys = {
    "metadata": chosen(_pod_metadata),
    "spec": _POD_SPEC,
    "status": pod_status(POD_STATUS),
}
NODES: Keys = {
    "metadata": {"name": NODE, "uid": uid, "labels": _LABELS, "annotations": kept(SILENCE)},
    "spec": {"taints": [{"key": _key, "value": _VALUE, "effect": keep}], "unschedulable": keep},
    "status": {
        "allocatable": AMOUNTS,
        "capacity": AMOUNTS,
        "conditions": only(lambda c: c.get("type") == "Ready", kept("type status")),
        "nodeInfo": kept("kubeletVersion"),
    },
}
PRIORITY_CLASSES: Keys = {"metadata": {"name": _PRIORITY_CLASS}, **kept("value globalDefault")}
BUDGETS: Keys = {
    "metadata": {"name": named("budget"), "namespace": NAMESPACE},
    "spec": {"selector": _SELECTOR},
    "status": kept("disruptionsAllowed expectedPods desiredHealthy"),
}
NAMESPACES: Keys = {"metadata": {"name": NAMESPACE, "labels": chosen(_namespace_labels)}}
VOLUME_CLAIMS: Keys = {
    "metadata": {
        "name": _VOLUME,
        "namespace": NAMESPACE,
        "deletionTimestamp": keep,
        "ownerReferences": only(
            lambda owner: owner.get("kind") == "Pod", {"uid": uid, **kept("kind controller")}
        ),
    },
    "spec": {"volumeName": _VOLUME, "accessModes": [keep]},
    "status": kept("phase"),
}
VOLUMES: Keys = {
    "metadata": {
        "name": _VOLUME,
        "labels": dict.fromkeys(ZONE_LABELS, parts(ZONE_SEPARATOR, _VALUE)),
    },
    "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [_NODE_TERM]}}},
}
SILENT_AGENTS: Keys = {"metadata": {"name": NODE, "namespace": NAMESPACE}}
UNREAD_KINDS: Keys = {"metadata": kept("name")}
DECLARED_GANGS: Keys = {
    # The name of a group in Kubernetes' Workload has two parts.
    "metadata": {"name": parts("/", _VALUE), "namespace": NAMESPACE},
    **kept("marker minimum"),
    "roles": each(keep, _VALUE),
    "invalid": lambda cause, rename: keep(cause, rename) if rename is unchanged else MALFORMED,
}
