"""Node objects."""

from collections.abc import Mapping
from typing import Any

from numawise.formats.files.wire import (
    Scalar,
    Scalars,
    Wire,
    check_choice,
    check_spelling,
    convert,
    keys_of,
    parse_flag,
    parse_resources,
    text_of,
    text_pairs,
)
from numawise.formats.objects.pod_constraints import TAINT_EFFECTS
from numawise.model.cluster import Node, Taint


class _NodeMetadata(Wire):
    name: str
    labels: Scalars = None


class _Taint(Wire):
    key: str
    effect: str
    value: Scalar = None


class _NodeSpec(Wire):
    taints: list[_Taint] | None = None
    unschedulable: Scalar = None


class _NodeInfo(Wire):
    kubelet_version: Scalar = None


class _NodeStatus(Wire):
    allocatable: Scalars = None
    capacity: Scalars = None
    node_info: _NodeInfo | None = None


class WireNode(Wire):
    """Decode the API server's bytes into this, and pass it to `node_from_wire`."""

    metadata: _NodeMetadata
    spec: _NodeSpec | None = None
    status: _NodeStatus | None = None


def parse_node(document: Mapping[str, Any]) -> Node:
    """Allocatable falls back to capacity, and is empty for a node with no status."""
    wire = convert(document, WireNode)
    check_spelling(document.get("spec") or {}, keys_of(_NodeSpec), "spec")
    check_spelling(document.get("status") or {}, keys_of(_NodeStatus), "status")
    return node_from_wire(wire)


def node_from_wire(wire: WireNode) -> Node:
    spec, status = wire.spec or _NodeSpec(), wire.status or _NodeStatus()
    field = "status.allocatable" if status.allocatable else "status.capacity"
    return Node(
        name=wire.metadata.name,
        allocatable=parse_resources(field, status.allocatable or status.capacity),
        labels=text_pairs(wire.metadata.labels),
        taints=tuple(map(_taint, spec.taints or ())),
        cordoned=parse_flag("spec.unschedulable", spec.unschedulable or False),
        kubelet_version=text_of(status.node_info.kubelet_version) if status.node_info else "",
    )


def _taint(wire: _Taint) -> Taint:
    check_choice(f"spec.taints: {wire.key}: effect", wire.effect, TAINT_EFFECTS)
    return Taint(wire.key, wire.effect, text_of(wire.value))
