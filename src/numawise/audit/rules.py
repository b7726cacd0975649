"""Every rule about node reports and claims, by name."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from numawise.audit import (
    agreement,
    claim_locality,
    claims,
    freshness,
    ownership,
    pods,
    restarts,
    sums,
    unknown,
    unpinned,
)
from numawise.audit.node_data import NodeData
from numawise.model.finding import Finding, Severity

RULES: dict[str, Callable[[NodeData], Iterable[Finding]]] = {
    freshness.MALFORMED_REPORT: freshness.malformed_report,
    freshness.MALFORMED_OBJECT: freshness.malformed_object,
    sums.NUMA_EXCLUSIVE: sums.numa_exclusive,
    sums.ALLOCATABLE_SUM: sums.allocatable_sum,
    sums.POD_ALLOCATION_SUM: sums.pod_allocation_sum,
    ownership.DOUBLE_OWNERSHIP: ownership.double_ownership,
    ownership.RESERVED_CPU_ALLOCATED: ownership.reserved_cpu_allocated,
    pods.POD_MISSING: pods.pod_missing,
    pods.ORPHANED_ALLOCATION: pods.orphaned_allocation,
    freshness.STALE_REPORT: freshness.stale_report,
    freshness.STALE_FINGERPRINT: freshness.stale_fingerprint,
    agreement.REPORTS_DISAGREE: agreement.reports_disagree,
    agreement.POOL_DRIFT: agreement.pool_drift,
    ownership.MISALIGNED_POD: ownership.misaligned_pod,
    ownership.STRANDED_CPUS: ownership.stranded_cpus,
    unpinned.UNPINNED_POD: unpinned.unpinned_pod,
    restarts.RESTART_STOPS_PODS: restarts.restart_stops_pods,
    claim_locality.FAR_DEVICE: claim_locality.far_device,
    claim_locality.UNKNOWN_LOCALITY: claim_locality.unknown_locality,
    claims.DOUBLE_CLAIM: claims.double_claim,
    claims.RIVAL_SCHEDULERS: claims.rivals,
    claims.STRANDED_CLAIM: claims.stranded_claim,
    claims.CPU_DRIVER: claims.cpu_driver,
    unknown.UNKNOWN_NODE: unknown.unknown_node,
}
NEED_PODS = (
    sums.NUMA_EXCLUSIVE,
    f"{sums.POD_ALLOCATION_SUM} on Katalyst's reports",
    pods.POD_MISSING,
    pods.ORPHANED_ALLOCATION,
    freshness.STALE_FINGERPRINT,
)
NEED_CLAIMING_PODS = claim_locality.FAR_DEVICE, claims.RIVAL_SCHEDULERS, claims.STRANDED_CLAIM
NEED_NODES = sums.ALLOCATABLE_SUM, agreement.POOL_DRIFT


def findings_of(node_data: NodeData) -> list[Finding]:
    return [finding for rule in RULES.values() for finding in rule(node_data)]


class FindingKey(NamedTuple):
    node: str
    rule: str
    pod_or_zone: str | int | None


def finding_keys(finding: Finding) -> set[FindingKey]:
    """Return keys that identify a finding over time, while its figures and other pods change."""
    return {FindingKey(finding.node, finding.rule, one) for one in finding.pods or [finding.zone]}


def confirmed(first: Sequence[Finding], look_again: Callable[[], list[Finding]]) -> list[Finding]:
    """Keep the warnings and errors that a second audit confirms, as a report may only lag."""
    suspected = {
        key for one in first if one.severity is not Severity.INFO for key in finding_keys(one)
    }
    again = look_again() if suspected else first
    return [one for one in again if one.severity is Severity.INFO or finding_keys(one) & suspected]
