"""Writes a change as the YAML or the command to paste. Users' text stays text in both."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from numawise.model.pod import Constraints, Pod, Toleration
from numawise.model.resources import MEMORY, Resources, format_quantity
from numawise.model.selector import Requirement, SelectorTerm
from numawise.model.shape import Container, ContainerKind, PodShape
from numawise.model.state import POD_LEVEL
from numawise.planning.remedies.remedy import Paste, Target
from numawise.planning.remedies.resizing import askers

# Kubernetes reads y, n and 1e3 as other things than strings, and PyYAML does not know that.
_PLAIN = re.compile(r"[A-Za-z][\w./-]+|[0-9]+([KMGTPE]i|m)", re.ASCII)


class _Dumper(yaml.SafeDumper):
    pass


def _string(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    style = None if _PLAIN.fullmatch(text) else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


class _Line(dict[str, object]):
    """A mapping that is written on one line."""


def _line(dumper: _Dumper, content: _Line) -> yaml.MappingNode:
    return dumper.represent_mapping("tag:yaml.org,2002:map", content, flow_style=True)


_Dumper.add_representer(str, _string)
_Dumper.add_representer(_Line, _line)


def _yaml(content: Mapping[str, object]) -> str:
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, width=10**6).rstrip("\n")


def kubelet_setting(name: str, value: str) -> Paste:
    return Paste(Target.KUBELET, _yaml({name: str(value)}))


def kubectl(*commands: tuple[Sequence[str], Sequence[str]]) -> Paste:
    """Write commands, each given as its first words and the names of its objects."""
    lines = (
        shlex.join(["kubectl", *words, *["--"] * any(n.startswith("-") for n in names), *names])
        for words, names in commands
    )
    return Paste(Target.SHELL, "\n".join(lines))


def pod_change(before: Pod, after: Pod) -> Paste | None:
    """Write what to merge into the pod's spec. Only `nodeSelector` replaces what is there."""
    spec = _resources(before.shape, after.shape) | dict(
        _constraints(before.constraints, after.constraints)
    )
    return Paste(Target.POD, _yaml({"spec": spec})) if spec else None


def _resources(before: PodShape, after: PodShape) -> dict[str, Any]:
    spec: dict[str, Any] = {}
    touched: set[str] = set()
    for old, new in zip(askers(before), askers(after), strict=True):
        touched |= (names := _changed(old, new))
        if names and new.name != POD_LEVEL:
            field = "containers" if new.kind is ContainerKind.APP else "initContainers"
            entry = {"name": new.name, "resources": _amounts(names, new.requests, new.limits)}
            spec.setdefault(field, []).append(entry)
    if before.has_pod_resources and not after.has_pod_resources:
        spec["resources"] = None
    # The pod's own requests may be defaults, which would follow those of its containers.
    elif own := _amounts(touched, after.pod_requests, after.pod_limits):
        spec["resources"] = own
    return spec


def _changed(old: Container, new: Container) -> set[str]:
    differing = (new.requests.items() - old.requests.items()) | (
        new.limits.items() - old.limits.items()
    )
    rounded = {MEMORY} if old.fractional_memory and not new.fractional_memory else set()
    return {name for name, _ in differing} | rounded


def _amounts(names: set[str], requests: Resources, limits: Resources) -> dict[str, Any]:
    return {
        field: _Line({name: format_quantity(name, amounts[name]) for name in listed})
        for field, amounts in (("requests", requests), ("limits", limits))
        if (listed := sorted(names.intersection(amounts)))
    }


def _constraints(before: Constraints, after: Constraints) -> Iterator[tuple[str, object]]:
    if added := after.tolerations[len(before.tolerations) :]:
        yield "tolerations", list(map(_toleration, added))
    if after.node_selector != before.node_selector:
        yield "nodeSelector", dict(after.node_selector)
    if terms := (after.node_affinity or ())[len(before.node_affinity or ()) :]:
        required = {"nodeSelectorTerms": list(map(_term, terms))}
        rule = {"requiredDuringSchedulingIgnoredDuringExecution": required}
        yield "affinity", {"nodeAffinity": rule}


def _toleration(one: Toleration) -> _Line:
    fields = {"key": one.key, "operator": one.operator, "value": one.value, "effect": one.effect}
    return _Line({name: text for name, text in fields.items() if text})


def _term(term: SelectorTerm) -> dict[str, object]:
    parts = {"matchExpressions": term.labels, "matchFields": term.fields}
    return {name: list(map(_requirement, some)) for name, some in parts.items() if some}


def _requirement(one: Requirement) -> _Line:
    values = {"values": list(one.values)} if one.values else {}
    return _Line(key=one.key, operator=one.operator, **values)
