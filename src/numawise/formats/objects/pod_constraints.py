"""A pod's scheduling constraints, other than resources."""

import re
from functools import lru_cache

import msgspec

from numawise.formats.files.wire import (
    Scalar,
    Scalars,
    Sparse,
    Wire,
    check_choice,
    text_of,
    text_pairs,
)
from numawise.model.errors import InputError, located
from numawise.model.kubelet import TopologyPolicy
from numawise.model.peers import AFFINITY, ANTI_AFFINITY
from numawise.model.pod import ALIGNMENT, Constraints, Toleration
from numawise.model.selector import Requirement, SelectorTerm

TAINT_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class WireToleration(Sparse):
    key: str | None = None
    operator: str | None = None
    value: Scalar = None
    effect: str | None = None


class WireRequirement(Wire, forbid_unknown_fields=True):
    key: str
    operator: str
    values: list[Scalar] | None = None


class _Term(Wire, forbid_unknown_fields=True):
    match_expressions: list[WireRequirement] | None = None
    match_fields: list[WireRequirement] | None = None


class WireNodeSelector(Wire):
    node_selector_terms: list[_Term]


class _NodeAffinity(Wire, forbid_unknown_fields=True):
    required: WireNodeSelector | None = msgspec.field(default=None, name=REQUIRED)
    preferred: list[Wire] | None = msgspec.field(default=None, name=PREFERRED)


class WireSelector(Wire):
    match_labels: Scalars = None
    match_expressions: list[WireRequirement] | None = None


class WirePodTerm(Wire):
    topology_key: str | None = None
    label_selector: WireSelector | None = None
    namespaces: list[str] | None = None
    namespace_selector: WireSelector | None = None
    match_label_keys: list[str] | None = None
    mismatch_label_keys: list[str] | None = None


class WirePodAffinity(Wire):
    required: list[WirePodTerm] | None = msgspec.field(default=None, name=REQUIRED)
    preferred: list[Wire] | None = msgspec.field(default=None, name=PREFERRED)


class WireAffinity(Wire, forbid_unknown_fields=True):
    node_affinity: _NodeAffinity | None = None
    pod_affinity: WirePodAffinity | None = None
    pod_anti_affinity: WirePodAffinity | None = None


class ConstraintSpec(Wire):
    """The parts of a pod that decide its constraints."""

    node_selector: Scalars
    affinity: WireAffinity | None
    tolerations: list[WireToleration] | None
    topology_policy: TopologyPolicy | None
    unevaluated: list[str]
    """The names of constraints that we do not evaluate, other than those in `affinity`."""
    alignment: Scalar = None


def constraints_of(spec: ConstraintSpec) -> Constraints:
    """Return the constraints. Pods with equal specs share one object."""
    return _decode_constraints(msgspec.json.encode(spec))


@lru_cache(maxsize=8192)
def _decode_constraints(encoded: bytes) -> Constraints:
    spec = msgspec.json.decode(encoded, type=ConstraintSpec)
    affinity = spec.affinity or WireAffinity()
    with located("spec.affinity.nodeAffinity"):
        terms = terms_of(affinity.node_affinity.required if affinity.node_affinity else None)
    with located("spec.tolerations"):
        tolerations = tuple(map(_toleration, spec.tolerations or ()))
    return Constraints(
        node_selector=text_pairs(spec.node_selector),
        node_affinity=terms,
        tolerations=tolerations,
        topology_policy=spec.topology_policy,
        requires_alignment=_requires_alignment(spec.alignment),
        unevaluated=(*_unevaluated_affinity(affinity), *spec.unevaluated),
    )


def _requires_alignment(value: Scalar) -> bool:
    if value is None:
        return False
    # YAML reads an unquoted `off` as false.
    check_choice(ALIGNMENT, text_of(value), ("required", "none", "off", "false"))
    return value == "required"


def _unevaluated_affinity(affinity: WireAffinity) -> list[str]:
    of_pods = {AFFINITY: affinity.pod_affinity, ANTI_AFFINITY: affinity.pod_anti_affinity}
    of_all = {"nodeAffinity": affinity.node_affinity, **of_pods}
    required = [name for name, rules in of_pods.items() if rules and rules.required]
    return required + [f"preferred {name}" for name, r in of_all.items() if r and r.preferred]


def terms_of(required: WireNodeSelector | None) -> tuple[SelectorTerm, ...] | None:
    if required is None:
        return None
    if not required.node_selector_terms:
        raise InputError("nodeSelectorTerms: needs at least one term")
    return tuple(map(_term, required.node_selector_terms))


def only_node(name: str) -> dict[str, object]:
    """Write the node selector that ties a pod or an allocation to one node."""
    field = {"key": "metadata.name", "operator": "In", "values": [name]}
    return {"nodeSelectorTerms": [{"matchFields": [field]}]}


def _term(wire: _Term) -> SelectorTerm:
    for field in wire.match_fields or ():
        check_choice("matchFields: key", field.key, ["metadata.name"])
    return SelectorTerm(
        labels=tuple(map(requirement_of, wire.match_expressions or ())),
        fields=tuple(map(requirement_of, wire.match_fields or ())),
    )


def requirements_of(selector: WireSelector) -> tuple[Requirement, ...]:
    equal = (Requirement(key, "In", (value,)) for key, value in text_pairs(selector.match_labels))
    return (*equal, *map(requirement_of, selector.match_expressions or ()))


def requirement_of(wire: WireRequirement) -> Requirement:
    check_choice(f"{wire.key}: operator", wire.operator, _OPERATORS)
    values = tuple(map(text_of, wire.values or ()))
    if wire.operator in ("Gt", "Lt"):
        wanted, valid = "one whole number", len(values) == 1 and bool(_INTEGER.fullmatch(values[0]))
    elif wire.operator in ("In", "NotIn"):
        wanted, valid = "at least one value", bool(values)
    else:
        wanted, valid = "no values", not values
    if not valid:
        raise InputError(f"{wire.key}: {wire.operator} takes {wanted}")
    return Requirement(wire.key, wire.operator, values)


def _toleration(wire: WireToleration) -> Toleration:
    operator, value = wire.operator or "Equal", text_of(wire.value)
    check_choice("operator", operator, ("Equal", "Exists"))
    if wire.effect:
        check_choice("effect", wire.effect, TAINT_EFFECTS)
    if operator == "Equal" and not wire.key:
        raise InputError("a toleration with no key needs the operator Exists")
    if operator == "Exists" and value:
        raise InputError("a toleration with the operator Exists takes no value")
    return Toleration(wire.key or "", operator, value, wire.effect or "")
