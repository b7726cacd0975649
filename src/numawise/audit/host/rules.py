"""The list of rules for `audit --host`."""

from collections.abc import Callable, Iterator

from numawise.audit.host import kernel, records
from numawise.audit.host.host_data import HostAudit
from numawise.audit.ownership import MISALIGNED_POD
from numawise.model.finding import Finding

RULE_NAMES = (
    "SourceUnreadable",
    "TwoOwners",
    "CgroupDrift",
    "ExclusiveCPUsShared",
    "PodResourcesMismatch",
    "ReportMismatch",
    "RemoteMemory",
    MISALIGNED_POD,
    "CPUsSpread",
    "SiblingThreadsShared",
    "InterruptsOnPinnedCPUs",
    "IsolationMismatch",
)
_RULES: tuple[Callable[[HostAudit], Iterator[Finding]], ...] = (
    records.unreadable,
    records.two_owners,
    kernel.drift,
    kernel.exclusivity,
    records.pod_resources,
    records.reports,
    kernel.locality,
    kernel.siblings,
    kernel.interrupts,
    kernel.isolation,
)


def host_findings(audit: HostAudit) -> list[Finding]:
    return [finding for rule in _RULES for finding in rule(audit)]


def missing_sources(audit: HostAudit) -> Iterator[str]:
    """Name what could not be compared, because the node's files lack it."""
    host, saved = audit.host, audit.host.checkpoints
    sources = {
        "cpu_manager_state": saved.cpu_policy,
        "memory_manager_state": saved.memory_policy,
        "kubelet_internal_checkpoint": saved.registered,
        "podresources": host.listed,
        "cgroups": host.cgroups,
        "Pods": host.pods,
        "a node report": host.reports or None,
        "interrupts": host.interrupts,
        "isolcpus and nohz_full": host.isolation,
    }
    yield from (name for name, found in sources.items() if found is None)
    yield from (f"ResourceClaim {name}" for name in audit.claims.missing())
    if host.reports and not (audit.kubelet_pins or host.managed):
        yield "a record of pinned CPUs to hold the report against"
    if host.cgroups is None:
        return
    if host.cgroups and not any(one.name for one in host.cgroups):
        yield "containers' names, from Pods or var/log/containers"
    for one in (place.container for place in audit.localities):
        if not (one.cgroup and one.cgroup.cpus):
            yield f"the cgroup of {one.pod} ({one.name})"
        elif one.cgroup.memory is None:
            yield f"numa_maps of {one.pod} ({one.name})"
