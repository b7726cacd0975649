"""Whether a node is open to a pod at all: cordons, taints, selectors, affinity and volumes."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from numawise.model.cluster import Node, Taint
from numawise.model.pod import Constraints, Toleration
from numawise.model.selector import SelectorTerm, labels_match
from numawise.model.volumes import ZONE_LABELS, Volume

CORDONED = "Cordoned"
UNTOLERATED_TAINT = "UntoleratedTaint"
NODE_SELECTOR = "NodeSelector"
NODE_AFFINITY = "NodeAffinity"
VOLUME_NODE_AFFINITY = "VolumeNodeAffinity"
VOLUME_UNAVAILABLE = "VolumeUnavailable"
CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_BARRING_EFFECTS = ("NoSchedule", "NoExecute")


class Unmet(Struct, frozen=True):
    reason: str
    message: str
    label: str = ""
    """For a rule on other pods, the key whose value closes this node and all that share it."""


def unmet_constraint(node: Node, constraints: Constraints) -> Unmet | None:
    return next(unmet_constraints(node, constraints), None)


def unmet_constraints(node: Node, constraints: Constraints) -> Iterator[Unmet]:
    if constraints.invalid:
        yield Unmet("InvalidPod", constraints.invalid)
    if node.cordoned and not tolerates_cordon(constraints):
        yield Unmet(CORDONED, "the node is cordoned")
    for taint in barring_taints(node.taints, constraints) if node.taints else ():
        yield Unmet(UNTOLERATED_TAINT, f"the pod does not tolerate {taint_text(taint)}")
    for key, value in constraints.node_selector:
        if (key, value) not in node.labels:
            yield Unmet(NODE_SELECTOR, f"the node lacks the label {key}={value}")
    terms = constraints.node_affinity
    if terms is not None and not any(selects(term, node) for term in terms):
        yield Unmet(NODE_AFFINITY, "the node matches no term of the required node affinity")
    if constraints.unusable_claim:
        yield Unmet(VOLUME_UNAVAILABLE, constraints.unusable_claim)
    for volume in constraints.volumes:
        if cause := _out_of_reach(volume, node):
            yield Unmet(VOLUME_NODE_AFFINITY, f"its volume {volume.name} {cause}")


def _out_of_reach(volume: Volume, node: Node) -> str:
    terms = volume.node_affinity
    if terms is not None and not any(selects(term, node) for term in terms):
        match terms:
            case [SelectorTerm(labels=[only])] if only.operator == "In":
                return f"needs {only.key}={' or '.join(only.values)}"
        return "has a node affinity that the node does not match"
    # A node with no zone or region at all passes, as in a cluster of one zone.
    if volume.zones and (labels := dict(node.labels)).keys() & ZONE_LABELS:
        for key, values in volume.zones:
            if labels.get(key, labels.get(ZONE_LABELS[key])) not in values:
                return f"needs {key}={' or '.join(values)}"
    return ""


def tolerates_cordon(constraints: Constraints) -> bool:
    return _tolerated(CORDON, constraints)


def is_down(node: Node) -> bool:
    """Tell whether the node is cordoned, or tainted by Kubernetes itself as when not ready."""
    return node.cordoned or any(
        taint.key.startswith("node.kubernetes.io/") for taint in node.taints
    )


def barring_taints(taints: Iterable[Taint], constraints: Constraints) -> list[Taint]:
    return [t for t in taints if t.effect in _BARRING_EFFECTS and not _tolerated(t, constraints)]


def taint_text(taint: Taint) -> str:
    value = f"={taint.value}" if taint.value else ""
    return f"{taint.key}{value}:{taint.effect}"


def is_discouraged(node: Node, constraints: Constraints) -> bool:
    """Tell whether the node has a PreferNoSchedule taint that the pod does not tolerate."""
    return any(
        t.effect == "PreferNoSchedule" and not _tolerated(t, constraints) for t in node.taints
    )


def _tolerated(taint: Taint, constraints: Constraints) -> bool:
    return any(_tolerates(toleration, taint) for toleration in constraints.tolerations)


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    return (
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or toleration.value == taint.value)
    )


def named_nodes(constraints: Constraints) -> set[str] | None:
    """Return the only nodes that the pod may use, if each term of its affinity lists some."""
    if constraints.node_affinity is None:
        return None
    names: set[str] = set()
    for term in constraints.node_affinity:
        if (field := next((one for one in term.fields if one.operator == "In"), None)) is None:
            return None
        names.update(field.values)
    return names


def selects(term: SelectorTerm, node: Node) -> bool:
    """Tell whether the term matches the node. An empty term matches none."""
    labels, fields = dict(node.labels), {"metadata.name": node.name}
    return (
        bool(term.labels or term.fields)
        and labels_match(term.labels, labels)
        and labels_match(term.fields, fields)
    )


def is_selected(node: Node, constraints: Constraints) -> bool:
    """Tell whether the pod's node selector and required node affinity allow the node."""
    terms = constraints.node_affinity
    has_labels = all(label in node.labels for label in constraints.node_selector)
    return has_labels and (terms is None or any(selects(term, node) for term in terms))
