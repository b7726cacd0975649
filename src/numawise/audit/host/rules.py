"""Every rule for one node."""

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
