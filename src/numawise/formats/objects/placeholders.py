"""Placeholder pods, which ask an autoscaler for a node, and their PriorityClass."""

from hashlib import sha256
from typing import Any

from msgspec import Struct, field

from numawise.formats.files.wire import Wire
from numawise.formats.objects.items import Item
from numawise.formats.objects.pod_constraints import REQUIRED
from numawise.formats.objects.pods import decode_pod
from numawise.model.cluster import HOSTNAME
from numawise.model.errors import first_few
from numawise.model.pod import DEFAULT_SCHEDULER, Pod
from numawise.model.resources import CPU, MEMORY, format_quantity
from numawise.placement.new_nodes import Placeholder

Json = dict[str, Any]

PLACEHOLDER = "numawise-placeholder"
"""The name of the PriorityClass, and how the pods' names begin."""
_LABELS = {"app.kubernetes.io/name": "numawise", "app.kubernetes.io/component": "placeholder"}
_FOR_NAMES, _FOR_UIDS = "numawise.io/placeholder-for", "numawise.io/placeholder-for-uids"
_LOWEST_HEEDED = -10  # Cluster Autoscaler adds no node for a lower priority


class StoredPlaceholder(Struct, frozen=True):
    pod: Pod
    serves: tuple[str, ...]
    """The UIDs of the waiting pods."""


class _Metadata(Wire):
    uid: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)


class _Object(Wire):
    metadata: _Metadata


def priority_class() -> Json:
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": PLACEHOLDER, "labels": dict(_LABELS)},
        "value": _LOWEST_HEEDED,
        "preemptionPolicy": "Never",
        "description": "Pods that ask an autoscaler for a node. Deleting this class deletes them.",
    }


def decode_placeholder(item: Item) -> StoredPlaceholder | None:
    """Return None for any other pod."""
    metadata = item.read(_Object).metadata
    if not (_LABELS.items() <= metadata.labels.items() and _FOR_UIDS in metadata.annotations):
        return None
    return StoredPlaceholder(decode_pod(item).pod, (*metadata.annotations[_FOR_UIDS].split(","),))


def placeholder_pod(wanted: Placeholder, image: str, stored_class: Item) -> Json:
    """Return the pod. Its PriorityClass owns it, so that it does not outlive the installation."""
    owner = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "name": PLACEHOLDER}
    metadata = {
        # A request that is sent again cannot make a second pod.
        "name": f"{PLACEHOLDER}-{sha256(wanted.pods[0].key.encode()).hexdigest()[:10]}",
        "labels": _LABELS,
        "annotations": {
            _FOR_NAMES: first_few([pod.full_name for pod in wanted.pods]),
            _FOR_UIDS: ",".join(pod.key for pod in wanted.pods),
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
        },
        "ownerReferences": [owner | {"uid": stored_class.read(_Object).metadata.uid}],
    }
    spec = {
        "schedulerName": DEFAULT_SCHEDULER,
        "priorityClassName": PLACEHOLDER,
        "nodeSelector": dict(wanted.constraints.node_selector),
        "affinity": _affinity(wanted),
        "tolerations": wanted.constraints.tolerations,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "containers": [_container(wanted, image)],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _affinity(wanted: Placeholder) -> Json:
    # An autoscaler would otherwise serve two placeholders with one node.
    apart = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": _LABELS}}
    affinity: Json = {"podAntiAffinity": {REQUIRED: [apart]}}
    if terms := [{"matchExpressions": t.labels} for t in wanted.constraints.node_affinity or ()]:
        affinity["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": terms}}
    return affinity


def _container(wanted: Placeholder, image: str) -> Json:
    """If it ever starts, it exits at once. With no limit on CPU or memory, neither is pinned."""
    requests = {name: format_quantity(name, amount) for name, amount in wanted.requests.items()}
    limits = {name: amount for name, amount in requests.items() if name not in (CPU, MEMORY)}
    return {
        "name": "placeholder",
        "image": image,
        "args": ["--version"],
        "resources": {"requests": requests, "limits": limits},
        "securityContext": {
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
