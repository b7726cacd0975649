"""Misspelt keys in the rules of a pod from a file. To ignore one would change the answer."""

from collections.abc import Iterator, Mapping
from typing import Any

from numawise.formats.files.wire import Wire, check_spelling, keys_of, part_of
from numawise.formats.objects.pod_constraints import (
    REQUIRED,
    WirePodAffinity,
    WirePodTerm,
    WireSelector,
)
from numawise.formats.objects.pod_peers import WireSpread
from numawise.formats.objects.pod_shapes import WirePort
from numawise.model.errors import InputError, quoted
from numawise.model.peers import AFFINITY, ANTI_AFFINITY, SPREAD


def check_peer_keys(spec: Mapping[str, Any], *, stored: bool) -> None:
    """Check a spec that has been decoded. A newer API server may store keys that we lack."""
    for field, document, wire in _parts(spec):
        if unknown := document.keys() - (keys := keys_of(wire)):
            check_spelling(document, keys, field)
            if wire is WireSelector or not (stored or wire is WirePort):
                raise InputError(
                    f"{field}: unknown key {quoted(min(unknown))}: expected {', '.join(keys)}"
                )


def _parts(spec: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any], type[Wire]]]:
    lists: list[tuple[str, Any, type[Wire]]] = [
        (f"spec.{SPREAD}", part_of(spec, SPREAD, ()), WireSpread)
    ]
    for name in (AFFINITY, ANTI_AFFINITY):
        if rules := part_of(part_of(spec, "affinity", {}), name, {}):
            yield f"spec.affinity.{name}", rules, WirePodAffinity
            lists.append(
                (f"spec.affinity.{name}.{REQUIRED}", part_of(rules, REQUIRED, ()), WirePodTerm)
            )
    for field, listed, wire in lists:
        for at, one in enumerate(listed):
            yield f"{field}[{at}]", one, wire
            for key in ("labelSelector", "namespaceSelector"):
                if isinstance(selector := one.get(key), dict):
                    yield f"{field}[{at}].{key}", selector, WireSelector
    for container in (*part_of(spec, "initContainers", ()), *part_of(spec, "containers", ())):
        for port in part_of(container, "ports", ()):
            yield f"container {container['name']}: ports", port, WirePort
