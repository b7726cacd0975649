"""Rules about whether a report can be read, and is current."""

from collections.abc import Iterator
from itertools import combinations

from numawise.audit.node_data import NodeData, check_writer, holding_range
from numawise.cluster.fingerprint import pods_fingerprint
from numawise.cluster.unknown import Cause
from numawise.model.cluster import ReportKind
from numawise.model.finding import Finding, Severity
from numawise.model.pod import Pod
from numawise.model.raw_report import RawReport
from numawise.model.resources import may_be_device

MALFORMED_REPORT = "MalformedReport"
MALFORMED_OBJECT = "MalformedObject"
STALE_REPORT = "StaleReport"
STALE_FINGERPRINT = "StaleFingerprint"
_MOST_IN_FLUX = 6
"""The most starting or terminating pods to allow for, since every subset is tried."""


def malformed_report(node_data: NodeData) -> Iterator[Finding]:
    for report in node_data.reports:
        if parse_errors := report.parse_errors:
            why, remedy = node_data.unknown, check_writer(report)
            if why and why.cause is Cause.NEWER_REPORT and report.kind is ReportKind.NODE_TOPOLOGY:
                remedy = why.remedy  # its writer is not at fault
            yield node_data.finding(
                MALFORMED_REPORT,
                Severity.WARNING,
                expected=f"a complete {report.kind}",
                seen=parse_errors[0]
                + (f" (and {len(parse_errors) - 1} more)" if parse_errors[1:] else ""),
                remedy=remedy,
            )


def malformed_object(node_data: NodeData) -> Iterator[Finding]:
    for one in node_data.unreadable:
        yield node_data.finding(
            MALFORMED_OBJECT,
            Severity.WARNING,
            pods=[one.name] if one.kind == "Pod" else [],
            expected=f"a valid {one.kind}",
            seen=one.cause,
            remedy=f"correct the {one.kind}; until then, the checks that need it are left out",
        )


def stale_report(node_data: NodeData) -> Iterator[Finding]:
    for report in node_data.reports:
        outage = report.outage
        if report.kind is ReportKind.NODE_TOPOLOGY and node_data.agent_alive is False:
            outage = "the agent's Lease has run out or is missing"
        if node_data.node is None and node_data.nodes_given:
            yield node_data.finding(
                STALE_REPORT,
                Severity.INFO,
                expected="a Node of this name",
                seen=f"only its {report.kind}",
                remedy="if the node is gone, delete the report",
            )
        elif outage:
            yield node_data.finding(
                STALE_REPORT,
                Severity.WARNING,
                expected=f"a live writer for the {report.kind}",
                seen=outage,
                remedy=check_writer(report),
            )


def stale_fingerprint(node_data: NodeData) -> Iterator[Finding]:
    for report in node_data.reports if node_data.all_pods_known else ():
        if not report.fingerprint or fingerprinted(node_data, report) is not None:
            continue
        covered = _coverings(node_data, report)
        if all(len(_in_flux(node_data, pods)) <= _MOST_IN_FLUX for pods in covered):
            pods = [pod for pod in covered[0] if not pod.finished]
            yield node_data.finding(
                STALE_FINGERPRINT,
                Severity.WARNING,
                expected=f"{pods_fingerprint(pods)}, for the {len(pods)} pods that it should cover",
                seen=f"the {report.kind} has {report.fingerprint.digest}",
                remedy=check_writer(report),
            )


def fingerprinted(node_data: NodeData, report: RawReport) -> list[Pod] | None:
    """Return the pods that match the report's fingerprint, or None if no current set does."""
    if report.fingerprint is None:
        return None
    for pods in _coverings(node_data, report):
        flux = _in_flux(node_data, pods)[:_MOST_IN_FLUX]
        # Older kubelets go on listing finished pods in podresources.
        running = [pod for pod in pods if not pod.finished]
        for base in (running, pods) if len(running) < len(pods) else (running,):
            for size in range(len(flux) + 1):
                for absent in combinations(flux, size):
                    chosen = [pod for pod in base if pod.full_name not in absent]
                    if pods_fingerprint(chosen) == report.fingerprint.digest:
                        return chosen
    return None


def _in_flux(node_data: NodeData, pods: list[Pod]) -> list[str]:
    return [
        pod.full_name
        for pod in pods
        if not pod.finished and (pod.terminating or pod.full_name in node_data.starting)
    ]


def _coverings(node_data: NodeData, report: RawReport) -> list[list[Pod]]:
    """Return the sets of pods that an exporter may have fingerprinted, the likeliest first."""
    pods = list(node_data.pods or ())
    if not (report.fingerprint and report.fingerprint.exclusive_only):
        return [pods]
    holds = [bool(holding_range(report.pinning, pod.shape)[1]) for pod in pods]
    exclusive = [pod for pod, held in zip(pods, holds, strict=True) if held]
    with_any_device = [
        pod
        for pod, held in zip(pods, holds, strict=True)
        if held or any(map(may_be_device, pod.shape.container_requests))
    ]
    listed = [
        [pod for _, pod in held if pod]
        for other, held in node_data.listings
        if other.kind is ReportKind.NODE_TOPOLOGY
    ]
    return [exclusive, *listed, with_any_device, pods]
