"""How kubelet versions differ in admission. No other module compares versions."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from numawise.model.kubelet import KubeletConfig

Stage = Literal[
    "Alpha", "Alpha-on", "Beta", "Beta-off", "GA", "GA-off", "locked", "locked-off", "removed"
]
"""A feature's stage, and its default if that is unusual. A GA gate can be switched until locked."""


class Behaviour(Struct, frozen=True):
    """What one minor version does. The defaults are those of 1.34."""

    minor: int
    knows_pod_resources: bool = True
    """Whether pod-level resources turn pinning off, or with their gate off get the pod refused."""
    splits_uncore_cores: bool = True
    """Whether an odd number of CPUs can come from one uncore cache."""
    merges_eviction_defaults: bool = True
    """Whether the kubelet has `mergeDefaultEvictionSettings`."""
    guards_memory_groups: bool = True
    """Whether an affinity that mixes NUMA nodes of different memory groups is refused."""
    sums_memory_groups: bool = True
    """Whether start-up checks free memory over each group of NUMA nodes, not on each node."""
    ignores_missing_in_init: bool = True
    """Whether an extended resource that the node lacks is ignored in init containers too."""
    narrows_device_hints: bool = False
    """Whether a device resource's hints leave out the NUMA nodes that have no such device."""
    has_pod_managers: bool = False
    """Whether a gate lets pod-level resources be pinned. Without it, they never are."""
    pins_empty_memory: bool = True
    """Whether a container with no memory of its own to pin still needs NUMA nodes for it."""
    counts_empty_pod_resources: bool = True
    """Whether empty pod-level `resources` make the pod BestEffort."""
    completes_pod_limits: bool = False
    """Whether an API server that is as new fills in pod-level limits from the containers."""
    rechecks_whole_cores: bool = True
    """Whether `full-pcpus-only` also checks a container that has its CPUs already."""
    lowers_shares: bool = False
    """Whether `distribute-cpus-across-numa` adapts to poor NUMA nodes, and to `align-by-socket`."""
    enforces_compressible: bool = True
    """Whether `enforceNodeAllocatable` takes the two `-compressible` words."""
    checks_each_enforcement: bool = True
    """Whether a word may stand there only once, and `none` goes without `cgroupsPerQOS`."""
    loses_empty_enforcement: bool = True
    """Whether merging drop-ins turns an empty `enforceNodeAllocatable` into the default."""
    fails_cgroup_v1: bool | None = False
    """The default of `failCgroupV1`, or None if the kubelet lacks that setting."""
    has_single_process_oom_kill: bool = True
    has_memory_reservation_policy: bool = False
    throttling_needs_gate: bool = False
    """Whether a `memoryThrottlingFactor` of one's own needs the gate `MemoryQoS`."""
    needs_memory_checksum: bool = True
    """Whether a memory checkpoint with the checksum 0 is refused."""
    reads_checkpoint_data: bool = False
    """Whether a checkpoint's `data` counts, and every earlier layout is read whatever the gates."""
    reports_pod_weight: bool = False
    """Whether, by default, a pod's status has the CPU request that its cgroup's weight implies."""
    recorded: bool = True
    """Whether a real kubelet confirmed all this. If not, it follows the source alone."""

    def __str__(self) -> str:
        return f"1.{self.minor}"

    def has_reached(self, minor: int) -> bool:
        return self.minor >= minor

    def stage(self, history: Mapping[int, Stage]) -> Stage | None:
        reached = [minor for minor in history if minor <= self.minor]
        return history[max(reached)] if reached else None


_V34 = Behaviour(34)
_V33 = replace(_V34, minor=33, knows_pod_resources=False, splits_uncore_cores=False)
_V32 = replace(_V33, minor=32, merges_eviction_defaults=False)
_V31 = replace(
    _V32,
    minor=31,
    guards_memory_groups=False,
    sums_memory_groups=False,
    enforces_compressible=False,
    loses_empty_enforcement=False,
    has_single_process_oom_kill=False,
)
_V30 = replace(
    _V31,
    minor=30,
    ignores_missing_in_init=False,
    fails_cgroup_v1=None,
    checks_each_enforcement=False,
)
_V35 = replace(_V34, minor=35, fails_cgroup_v1=True)
_V36 = replace(
    _V35,
    minor=36,
    narrows_device_hints=True,
    has_pod_managers=True,
    has_memory_reservation_policy=True,
    needs_memory_checksum=False,
    reports_pod_weight=True,
)
_V37 = replace(
    _V36,
    minor=37,
    pins_empty_memory=False,
    counts_empty_pod_resources=False,
    completes_pod_limits=True,
    rechecks_whole_cores=False,
    lowers_shares=True,
    throttling_needs_gate=True,
    reads_checkpoint_data=True,
    recorded=False,
)
_OPENSHIFT_V35 = replace(_V35, narrows_device_hints=True)
OPENSHIFT = "+openshift"
"""Ends a version to say that the kubelet is OpenShift's, whose own version does not show it."""
_MODELLED = {(1, one.minor): one for one in (_V30, _V31, _V32, _V33, _V34, _V35, _V36, _V37)}
DEFAULT = (1, 34)
OLDEST, NEWEST = min(_MODELLED), max(_MODELLED)

_VERSION = re.compile(r"v?([0-9]{1,4})\.([0-9]{1,4})(\.[0-9]+)?([-+][0-9A-Za-z.+_~-]*)?")


def parse_version(text: str) -> tuple[int, int] | None:
    """Return the major and minor of `1.31` or `v1.31.4-eks-abc`, or None if it is no version."""
    match = _VERSION.fullmatch(text)
    return (int(match[1]), int(match[2])) if match else None


@lru_cache(maxsize=256)
def behaviour_of(version: str) -> Behaviour:
    """Return the nearest modelled version's behaviour, or the default's if the text is invalid."""
    found = _MODELLED[min(max(parse_version(version) or DEFAULT, OLDEST), NEWEST)]
    return _OPENSHIFT_V35 if found is _V35 and version.endswith(OPENSHIFT) else found


def on_openshift(version: str) -> str:
    """Mark the version as OpenShift's, if its kubelet differs from Kubernetes' own."""
    marked = version + OPENSHIFT
    return version if behaviour_of(marked) is behaviour_of(version) else marked


def other_versions() -> list[str]:
    """Return the modelled versions but the default."""
    return [str(one) for version, one in _MODELLED.items() if version != DEFAULT]


def is_modelled(version: str) -> bool:
    return not version or parse_version(version) in _MODELLED


@lru_cache(maxsize=256)
def approximation(config: KubeletConfig) -> str:
    """Return why the answers for this kubelet are approximate, or "" if they are exact."""
    causes = [f"the setting {name} is not modelled" for name in config.unknown_options]
    if not is_modelled(config.version):
        nearest = behaviour_of(config.version)
        causes.append(f"kubelet {config.version} is not modelled, and is taken as {nearest}")
    return "; ".join(sorted(causes))


def lookalikes(version: str) -> tuple[str, ...]:
    """Return the versions that this kubelet may really have, and that can decide differently."""
    if not version:
        return "1.36", "1.37"
    return (marked,) if (marked := on_openshift(version)) != version else ()
