"""OpenShift's KubeletConfig, and the one that its operator derives from a PerformanceProfile."""

import re

from msgspec.structs import replace

from numawise.formats.files.wire import Scalar, Scalars, decode_json, text_of
from numawise.formats.kubelet.distributions.layers import (
    ASK_THE_KUBELET,
    VALUES,
    Distribution,
    Layer,
    Values,
    at,
    map_at,
    patched,
)
from numawise.model.errors import InputError, located, quoted
from numawise.model.idset import IdSet
from numawise.model.resources import MEMORY, format_quantity, parse_amount

OPENSHIFT = Distribution(
    "OpenShift",
    {
        "maxPods": 250,
        "systemReserved": {"cpu": "500m", "memory": "1Gi", "ephemeral-storage": "1Gi"},
    },
    "it has feature gates of its own, and may size systemReserved to the node",
    rewritten=(
        *("cpuManagerPolicy", "cpuManagerPolicyOptions", "reservedSystemCPUs"),
        *("memoryManagerPolicy", "reservedMemory", "kubeReserved"),
        *("topologyManagerPolicy", "topologyManagerScope", "topologyManagerPolicyOptions"),
    ),
)
_SNIPPET = "kubeletconfig.experimental"
_DRA = re.compile(r"performance\.openshift\.io/.*\bdra\b.*")
_RESERVATIONS = {
    "kubeReserved": {"memory": "500Mi"},
    "systemReserved": {"memory": "500Mi"},
    "evictionHard": {
        "memory.available": "100Mi",
        "nodefs.available": "10%",
        "nodefs.inodesFree": "5%",
        "imagefs.available": "15%",
    },
}


def kubelet_config(document: Values) -> list[Layer]:
    values = map_at(document, "spec.kubeletConfig")
    is_sized = at(document, "spec.autoSizingReserved", bool) and not values.get("systemReserved")
    return [replace(_layer(document, values), sized="systemReserved" if is_sized else "")]


def performance_profile(document: Values) -> list[Layer]:
    annotations = at(document, "metadata.annotations", Scalars) or {}
    with located(f"metadata.annotations: {_SNIPPET}"):
        snippet = decode_json(text_of(annotations.get(_SNIPPET, "{}")).encode(), Values)
    if key := next(filter(_DRA.fullmatch, annotations), None):
        raise InputError(f"{quoted(key)} may switch the managers off: {ASK_THE_KUBELET}")
    values = _derived(document, snippet)
    notes = [
        f"the profile overrides {key} in its {_SNIPPET} annotation"
        for key, value in snippet.items()
        if isinstance(value, str) and values.get(key) != value
    ]
    notes += [
        f"the profile's {path} is not applied to the machine, which is taken as given"
        for path in ("spec.hugepages", "spec.cpu.offlined")
        if at(document, path)
    ]
    return [_layer(document, values, notes)]


def _layer(document: Values, values: Values, notes: list[str] | None = None) -> Layer:
    """Each object becomes a whole file on the node, so it replaces any other."""
    gates = ["OpenShift ignores featureGates here, and takes them from its FeatureGate object"]
    return Layer(
        OPENSHIFT,
        {key: value for key, value in values.items() if key != "featureGates"},
        group=text_of(at(document, "metadata.name", Scalar)) or document["kind"],
        drops=((VALUES,),),
        notes=(*(notes or ()), *(gates if values.get("featureGates") else ())),
    )


def _derived(profile: Values, snippet: Values) -> Values:
    policy = at(profile, "spec.numa.topologyPolicy", str) or "best-effort"
    values = patched(_RESERVATIONS, patched({}, snippet))
    values |= {"cpuManagerPolicy": "static", "topologyManagerPolicy": policy}
    if at(profile, "spec.cpu.reserved") is not None:
        is_mixed = at(profile, "spec.workloadHints.mixedCpus", bool)
        sets = ("reserved", "ovsDpdk", *(["shared"] if is_mixed else []))
        values["reservedSystemCPUs"] = str(IdSet.union(_cpus(profile, name) for name in sets))
    if policy in ("restricted", "single-numa-node"):
        values["memoryManagerPolicy"] = "Static"
        held_back = format_quantity(MEMORY, sum(_memory(values, key) for key in _RESERVATIONS))
        values.setdefault("reservedMemory", [{"numaNode": 0, "limits": {MEMORY: held_back}}])
    if policy == "single-numa-node":
        values = patched({"cpuManagerPolicyOptions": {"full-pcpus-only": "true"}}, values)
    return values


def _cpus(profile: Values, name: str) -> IdSet:
    text = text_of(at(profile, f"spec.cpu.{name}", Scalar))
    with located(f"spec.cpu.{name}"):
        return IdSet.parse(text)


def _memory(values: Values, key: str) -> int:
    if "reservedMemory" in values:  # nothing is summed then, so a percentage may stand
        return 0
    name = "memory.available" if key == "evictionHard" else MEMORY
    with located(_SNIPPET):
        quantities = at(values, key, Scalars)
        with located(f"{key}: {name}"):
            return parse_amount(MEMORY, text_of(quantities[name]))
