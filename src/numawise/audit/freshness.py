"""Rules about whether a report can be read, and is current."""

from collections.abc import Iterator
from itertools import combinations

from numawise.audit.evidence import Evidence, check_writer, holding_range
from numawise.model.cluster import ReportKind
from numawise.model.finding import Finding, Severity
from numawise.model.pod import Pod
from numawise.model.resources import may_be_device
from numawise.model.statement import Statement
from numawise.placement.fingerprint import pods_fingerprint

MALFORMED_REPORT = "MalformedReport"
MALFORMED_OBJECT = "MalformedObject"
STALE_REPORT = "StaleReport"
STALE_FINGERPRINT = "StaleFingerprint"
_MOST_IN_FLUX = 6
"""Each subset of the pods that are starting or ending is tried."""


def malformed_report(evidence: Evidence) -> Iterator[Finding]:
    for statement in evidence.statements:
        if flaws := statement.flaws:
            yield evidence.finding(
                MALFORMED_REPORT,
                Severity.WARNING,
                expected=f"a complete {statement.kind}",
                seen=flaws[0] + (f" (and {len(flaws) - 1} more)" if flaws[1:] else ""),
                remedy=check_writer(statement),
            )


def malformed_object(evidence: Evidence) -> Iterator[Finding]:
    for one in evidence.unreadable:
        yield evidence.finding(
            MALFORMED_OBJECT,
            Severity.WARNING,
            pods=[one.name] if one.kind == "Pod" else [],
            expected=f"a valid {one.kind}",
            seen=one.cause,
            remedy=f"correct the {one.kind}; until then, the checks that need it are left out",
        )


def stale_report(evidence: Evidence) -> Iterator[Finding]:
    for statement in evidence.statements:
        outage = statement.outage
        if statement.kind is ReportKind.NODE_TOPOLOGY and evidence.agent_alive is False:
            outage = "the agent's Lease has run out or is missing"
        if evidence.node is None and evidence.nodes_given:
            yield evidence.finding(
                STALE_REPORT,
                Severity.INFO,
                expected="a Node of this name",
                seen=f"only its {statement.kind}",
                remedy="if the node is gone, delete the report",
            )
        elif outage:
            yield evidence.finding(
                STALE_REPORT,
                Severity.WARNING,
                expected=f"a live writer for the {statement.kind}",
                seen=outage,
                remedy=check_writer(statement),
            )


def stale_fingerprint(evidence: Evidence) -> Iterator[Finding]:
    for statement in evidence.statements if evidence.all_pods_known else ():
        if not statement.fingerprint or fingerprinted(evidence, statement) is not None:
            continue
        covered = _coverings(evidence, statement)
        if all(len(_in_flux(evidence, pods)) <= _MOST_IN_FLUX for pods in covered):
            pods = [pod for pod in covered[0] if not pod.finished]
            yield evidence.finding(
                STALE_FINGERPRINT,
                Severity.WARNING,
                expected=f"{pods_fingerprint(pods)}, for the {len(pods)} pods that it should cover",
                seen=f"the {statement.kind} has {statement.fingerprint.digest}",
                remedy=check_writer(statement),
            )


def fingerprinted(evidence: Evidence, statement: Statement) -> list[Pod] | None:
    """The pods that its fingerprint stands for; None if no current set of pods gives it."""
    if statement.fingerprint is None:
        return None
    for pods in _coverings(evidence, statement):
        flux = _in_flux(evidence, pods)[:_MOST_IN_FLUX]
        # Older kubelets go on listing finished pods in podresources.
        running = [pod for pod in pods if not pod.finished]
        for base in (running, pods) if len(running) < len(pods) else (running,):
            for size in range(len(flux) + 1):
                for absent in combinations(flux, size):
                    chosen = [pod for pod in base if pod.full_name not in absent]
                    if pods_fingerprint(chosen) == statement.fingerprint.digest:
                        return chosen
    return None


def _in_flux(evidence: Evidence, pods: list[Pod]) -> list[str]:
    return [
        pod.full_name
        for pod in pods
        if not pod.finished and (pod.terminating or pod.full_name in evidence.starting)
    ]


def _coverings(evidence: Evidence, statement: Statement) -> list[list[Pod]]:
    """The sets of pods that exporters fingerprint, the likeliest first."""
    pods = list(evidence.pods or ())
    if not (statement.fingerprint and statement.fingerprint.exclusive_only):
        return [pods]
    holds = [bool(holding_range(statement.pinning, pod.shape)[1]) for pod in pods]
    exclusive = [pod for pod, held in zip(pods, holds, strict=True) if held]
    with_any_device = [
        pod
        for pod, held in zip(pods, holds, strict=True)
        if held or any(map(may_be_device, pod.shape.container_requests))
    ]
    listed = [
        [pod for _, pod in held if pod]
        for other, held in evidence.listings
        if other.kind is ReportKind.NODE_TOPOLOGY
    ]
    return [exclusive, *listed, with_any_device, pods]
