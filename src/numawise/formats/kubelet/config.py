"""A KubeletConfiguration, or the kubelet's /configz reply.

Each setting is checked on its own here; `node_setup` checks them together and with the machine.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import field

from numawise.formats.files.text import Source
from numawise.formats.files.wire import (
    Scalar,
    Scalars,
    Wire,
    check_choice,
    check_spelling,
    convert,
    keys_of,
    parse_choice,
    parse_flag,
    parse_resources,
    text_of,
    text_pairs,
)
from numawise.formats.kubelet.sources import CONFIGZ_KEY, KIND, Settings, merged_settings
from numawise.model.errors import InputError, located, quoted
from numawise.model.idset import IdSet
from numawise.model.kubelet import (
    DEFAULT_MAX_NUMA_NODES,
    MAX_NUMA_NODES_OPTION,
    PREFER_CLOSEST_OPTION,
    CpuOption,
    CpuPolicy,
    KubeletConfig,
    MemoryPolicy,
    Scope,
    Threshold,
    TopologyPolicy,
)
from numawise.model.resources import (
    CPU,
    EPHEMERAL_STORAGE,
    MEMORY,
    NO_RESOURCES,
    Resources,
    is_memory,
    parse_amount,
)

_DEFAULTS = KubeletConfig()
_ON = ("1", "t", "T", "TRUE", "true", "True")
_OFF = ("0", "f", "F", "FALSE", "false", "False")
_OPTION_GATES = [
    f"{manager}ManagerPolicy{stage}Options"
    for manager in ("CPU", "Topology")
    for stage in ("Alpha", "Beta")
]
_MEMORY_SIGNAL = "memory.available"
_SIGNALS = (
    _MEMORY_SIGNAL,
    "allocatableMemory.available",
    "pid.available",
    *(f"{fs}fs.{n}" for fs in ("node", "image", "container") for n in ("available", "inodesFree")),
)
_TEXTS = (
    "reservedSystemCPUs",
    "cpuManagerPolicyOptions",
    "topologyManagerPolicyOptions",
    "kubeReserved",
    "systemReserved",
    "evictionHard",
)
_PERCENTAGE = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)%")


class _Reservation(Wire, forbid_unknown_fields=True):
    numa_node: int = 0
    limits: Scalars = None


class _Settings(Wire):
    topology_manager_policy: str | None = None
    topology_manager_scope: str | None = None
    topology_manager_policy_options: Scalars = None
    cpu_manager_policy: str | None = None
    cpu_manager_policy_options: Scalars = None
    memory_manager_policy: str | None = None
    reserved_system_cpus: str | int | None = field(default=None, name="reservedSystemCPUs")
    kube_reserved: Scalars = None
    system_reserved: Scalars = None
    reserved_memory: list[_Reservation] | None = None
    eviction_hard: Scalars = None
    merge_default_eviction_settings: Scalar = None
    max_pods: int | None = None
    pods_per_core: int | None = None
    feature_gates: Scalars = None


def read_kubelet_config(source: Source) -> KubeletConfig:
    settings = read_settings([source])
    with located(settings.name):
        return parse_kubelet_config(settings.values)


def read_settings(sources: Sequence[Source]) -> Settings:
    """Merge files, drop-in folders and flags as the kubelet does."""
    return merged_settings(sources, _settings)


def proposed_config(settings: Mapping[str, Any]) -> tuple[KubeletConfig, dict[str, str]]:
    """Return the config without the settings that the kubelet refuses, and its reasons by key."""
    refused: dict[str, str] = {}
    for key in keys_of(_Settings):
        alone = {"kind": KIND, key: settings.get(key)}
        if key == "topologyManagerPolicyOptions" and "topologyManagerPolicy" not in refused:
            alone["topologyManagerPolicy"] = settings.get("topologyManagerPolicy")
        try:
            parse_kubelet_config(alone)
        except InputError as error:
            refused[key] = str(error)
        else:
            refused |= _unquoted(key, settings.get(key))
    kept = {key: value for key, value in settings.items() if key not in refused}
    return parse_kubelet_config(kept | {"kind": KIND}), refused


def _unquoted(key: str, value: object) -> dict[str, str]:
    """Report unquoted numbers and booleans, which we read as strings but the kubelet refuses."""
    values = value if isinstance(value, dict) else {"": value}
    bare = [
        f"{name}: {text_of(one)}".removeprefix(": ")
        for name, one in values.items()
        if isinstance(one, int | float)
    ]
    return {key: f"{key}: {', '.join(bare)} lacks quotes"} if bare and key in _TEXTS else {}


def parse_kubelet_config(document: object) -> KubeletConfig:
    wire = convert(_settings(document), _Settings)
    policy = parse_choice(
        "topologyManagerPolicy", wire.topology_manager_policy or "none", TopologyPolicy
    )
    # With no policy, the kubelet does not read its options.
    has_policy = policy is not TopologyPolicy.NONE
    topology_options = dict(
        text_pairs(wire.topology_manager_policy_options if has_policy else None)
    )
    prefer_closest, max_numa_nodes = _topology_options(topology_options)
    cpu_options = _cpu_options(wire.cpu_manager_policy_options)
    idle_options = {str(option) for option, on in cpu_options.items() if not on}
    in_effect = {
        PREFER_CLOSEST_OPTION: prefer_closest,
        MAX_NUMA_NODES_OPTION: max_numa_nodes > DEFAULT_MAX_NUMA_NODES,
    }
    named = wire.topology_manager_policy_options or ()
    idle_options |= {name for name, on in in_effect.items() if name in named and not on}
    memory_eviction, eviction_is_merged = _memory_eviction(wire)
    with located("reservedSystemCPUs"):
        reserved_cpus = IdSet.parse(text_of(wire.reserved_system_cpus))
    with located("reservedMemory"):
        reserved_memory = _reserved_memory(wire.reserved_memory or [])
    return KubeletConfig(
        topology_policy=policy,
        scope=parse_choice(
            "topologyManagerScope", wire.topology_manager_scope or "container", Scope
        ),
        prefer_closest_numa_nodes=prefer_closest,
        max_numa_nodes=max_numa_nodes,
        cpu_policy=parse_choice("cpuManagerPolicy", wire.cpu_manager_policy or "none", CpuPolicy),
        cpu_options=frozenset(option for option, on in cpu_options.items() if on),
        idle_options=frozenset(idle_options),
        memory_policy=parse_choice(
            "memoryManagerPolicy", wire.memory_manager_policy or "None", MemoryPolicy
        ),
        reserved_cpus=reserved_cpus,
        kube_reserved=_reserved("kubeReserved", wire.kube_reserved),
        system_reserved=_reserved("systemReserved", wire.system_reserved),
        reserved_memory=reserved_memory,
        memory_eviction=memory_eviction,
        eviction_is_merged=eviction_is_merged,
        max_pods=_count("maxPods", wire.max_pods) or _DEFAULTS.max_pods,
        pods_per_core=_count("podsPerCore", wire.pods_per_core),
        feature_gates=_feature_gates(wire.feature_gates),
    )


def _settings(document: object) -> dict[str, Any]:
    is_reply = isinstance(document, dict) and CONFIGZ_KEY in document
    settings = document[CONFIGZ_KEY] if isinstance(document, dict) and is_reply else document
    if not isinstance(settings, dict):
        raise InputError(f"expected a {KIND}, got {quoted(settings)}")
    if settings.get("kind", KIND) != KIND:
        raise InputError(f"expected a {KIND}, got the kind {quoted(settings['kind'])}")
    check_spelling(settings, keys_of(_Settings))
    for key in settings:
        if key.lower().replace("-", "") == "reservedcpus":  # the name of the flag
            raise InputError(f"unknown key {quoted(key)}: did you mean reservedSystemCPUs?")
    if settings and "kind" not in settings and settings.keys().isdisjoint(keys_of(_Settings)):
        raise InputError(f"expected a {KIND}, but found neither that kind nor its settings")
    if is_reply and "syncFrequency" in settings:
        # A whole reply has its defaults filled in, and leaves evictionHard out only when empty.
        return {"evictionHard": {}} | settings | {"mergeDefaultEvictionSettings": False}
    return settings


def _count(name: str, count: int | None) -> int:
    if count and count < 0:
        raise InputError(f"{name}: {count} is negative")
    return count or 0


def _option_is_on(field: str, value: str) -> bool:
    """Parse a policy option as the kubelet does with Go's ParseBool, which refuses `yes`."""
    if value not in (*_ON, *_OFF):
        raise InputError(f"{field}: {quoted(value)} is not true or false")
    return value in _ON


def _topology_options(options: dict[str, str]) -> tuple[bool, int]:
    within = "topologyManagerPolicyOptions"
    for name in options:
        check_choice(within, name, (PREFER_CLOSEST_OPTION, MAX_NUMA_NODES_OPTION))
    most = options.get(MAX_NUMA_NODES_OPTION, str(DEFAULT_MAX_NUMA_NODES))
    if not re.fullmatch(r"[0-9]{1,18}", most) or int(most) < DEFAULT_MAX_NUMA_NODES:
        raise InputError(
            f"{within}: {MAX_NUMA_NODES_OPTION}: {quoted(most)} is not a whole number"
            f" of at least {DEFAULT_MAX_NUMA_NODES}"
        )
    closest = options.get(PREFER_CLOSEST_OPTION, "false")
    return _option_is_on(f"{within}: {PREFER_CLOSEST_OPTION}", closest), int(most)


def _cpu_options(options: Scalars) -> dict[CpuOption, bool]:
    within = "cpuManagerPolicyOptions"
    return {
        parse_choice(within, name, CpuOption): _option_is_on(f"{within}: {name}", value)
        for name, value in text_pairs(options)
    }


def _feature_gates(gates: Scalars) -> frozenset[tuple[str, bool]]:
    given = dict(text_pairs(gates))
    by_lower = {name.lower(): name for name in _OPTION_GATES}
    for name in given:
        if (right := by_lower.get(name.lower(), name)) != name:
            raise InputError(f"featureGates: unknown gate {quoted(name)}: did you mean {right}?")
    return frozenset((name, parse_flag(f"featureGates: {name}", given[name])) for name in given)


def _reserved(within: str, quantities: Scalars) -> Resources:
    for name in quantities or ():
        check_choice(within, name, (CPU, MEMORY, EPHEMERAL_STORAGE, "pid"))
    return parse_resources(within, quantities)


def _reserved_memory(reservations: list[_Reservation]) -> tuple[tuple[int, Resources], ...]:
    by_node: dict[int, Resources] = {}
    for reservation in reservations:
        node = _count("numaNode", reservation.numa_node)
        limits = parse_resources(f"NUMA node {node}", reservation.limits)
        earlier = by_node.get(node, NO_RESOURCES)
        for name, amount in limits.items():
            if not is_memory(name):
                raise InputError(f"{quoted(name)} is not memory or hugepages-SIZE")
            if not amount:
                raise InputError(f"{name} on NUMA node {node} must not be zero")
            if name in earlier:
                raise InputError(f"{name} on NUMA node {node} is given twice")
        by_node[node] = earlier | limits
    return tuple(sorted(by_node.items()))


def _memory_eviction(wire: _Settings) -> tuple[Threshold, bool]:
    """Return the memory eviction threshold, and whether it is a merged-in default."""
    merge = parse_flag("mergeDefaultEvictionSettings", wire.merge_default_eviction_settings or 0)
    thresholds = {}
    for signal, text in text_pairs(wire.eviction_hard):
        check_choice("evictionHard", signal, _SIGNALS)
        with located(f"evictionHard: {signal}"):
            thresholds[signal] = _threshold(text)
    if _MEMORY_SIGNAL in thresholds or wire.eviction_hard is None:
        return thresholds.get(_MEMORY_SIGNAL, _DEFAULTS.memory_eviction), False
    # Naming any threshold drops the defaults of all the others.
    return _DEFAULTS.memory_eviction if merge else Threshold(), merge


def _threshold(text: str) -> Threshold:
    if text in ("0%", "100%"):
        return Threshold()
    if text.endswith("%"):
        if not (match := _PERCENTAGE.fullmatch(text)) or float(match[1]) > 100:
            raise InputError(f"{quoted(text)} is not a percentage from 0% to 100%")
        return Threshold(percent=float(match[1]))
    if not (amount := parse_amount(MEMORY, text)):
        raise InputError("must be above zero; 0% switches it off")
    return Threshold(amount)
