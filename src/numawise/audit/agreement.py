"""Rules that compare a node's reports with each other, and with its pool."""

from collections.abc import Iterable, Iterator
from itertools import combinations

from numawise.audit.node_data import NodeData, amount_text, holding_range
from numawise.audit.ownership import stranded
from numawise.model.cluster import INSTANCE_TYPE, ReportKind
from numawise.model.finding import Finding, Severity
from numawise.model.idset import IdSet, only
from numawise.model.raw_report import RawReport, RawZone
from numawise.model.resources import CPU, is_memory

REPORTS_DISAGREE = "ReportsDisagree"
POOL_DRIFT = "PoolSettingsDiffer"

_Difference = tuple[int | None, list[str], str, str]
"""The NUMA node, the pods, and what each of two reports says."""


def settings_of(reports: Iterable[RawReport]) -> dict[str, str]:
    """Return each setting from the most exact report that has it."""
    return {name: value for one in reversed(list(reports)) for name, value in one.settings}


def pool_drift(node_data: NodeData) -> Iterator[Finding]:
    if not (pool := node_data.pool):
        return
    own = settings_of(node_data.reports)
    for name, usual in pool.settings:
        if own.get(name, usual) != usual:
            yield node_data.finding(
                POOL_DRIFT,
                # Machines of one type may well have different purposes.
                Severity.INFO if pool.label == INSTANCE_TYPE else Severity.WARNING,
                expected=f"{name}: {usual}, as is usual where {pool.label}={pool.name}",
                seen=f"{name}: {own[name]}",
                remedy="try the pool's settings with `numawise preflight`, then apply them",
            )


def reports_disagree(node_data: NodeData) -> Iterator[Finding]:
    for first, second in combinations(node_data.reports, 2):
        for zone, pods, one, other in _differences(node_data, first, second):
            yield node_data.finding(
                REPORTS_DISAGREE,
                Severity.WARNING,
                zone=zone,
                pods=pods,
                expected=f"{one}, as in the {first.kind}",
                seen=f"{other} in the {second.kind}",
                remedy="find which is right with `numawise audit --host` on the node, and restart"
                " the writer of the other",
            )


def _differences(node_data: NodeData, first: RawReport, second: RawReport) -> Iterator[_Difference]:
    theirs = dict(second.settings)
    for name, value in first.settings:
        if theirs.get(name, value) != value:
            yield None, [], f"{name}: {value}", f"{name}: {theirs[name]}"
    if first.parse_errors or second.parse_errors:
        return
    ours, others = ({z.id: z for z in one.zones} for one in (first, second))
    # Some reports leave out NUMA nodes without CPUs.
    here, there = (
        IdSet.of(z.id for z in zones.values() if z.allocatable.amount(CPU) or z.id in rest)
        for zones, rest in ((ours, others), (others, ours))
    )
    if _pins(first, CPU) and _pins(second, CPU) and here != there:
        yield None, [], f"NUMA nodes {here}", f"NUMA nodes {there}"
        return
    for number in sorted(ours.keys() & others.keys()):
        yield from _zone_differences(node_data, (first, second), ours[number], others[number])
    zones = {holder.uid or holder.name: holder.zones for holder in second.holders or ()}
    for holder in first.holders or ():
        other = zones.get(holder.uid or holder.name)
        if holder.zones and other and not holder.zones & other:
            where = f"the pod on NUMA {holder.zones}", f"the pod on NUMA {other}"
            yield only(holder.zones), [holder.name], *where


def _pins(report: RawReport, resource: str) -> bool:
    return resource in report.totals or (
        resource == CPU and report.kind is ReportKind.NUMATOPOLOGY and bool(report.zones)
    )


def _zone_differences(
    node_data: NodeData, pair: tuple[RawReport, RawReport], one: RawZone, other: RawZone
) -> Iterator[_Difference]:
    if one.cpus and other.cpus and one.cpus != other.cpus:
        yield one.id, [], f"CPUs {one.cpus}", f"CPUs {other.cpus}"
    if all(_pins(s, CPU) and s.kind is not ReportKind.NUMATOPOLOGY for s in pair):
        a, b = one.allocatable.amount(CPU), other.allocatable.amount(CPU)
        # Katalyst spreads the reserved CPUs over the zones in its own way.
        spread = any(s.binding_only for s in pair)
        if a != b and not spread:
            yield one.id, [], *_both(CPU, a, b, "allocatable")
    if one.used is None or other.used is None:
        return
    for resource in sorted({*one.used, *other.used}):
        if is_memory(resource) or not all(_pins(s, resource) for s in pair):
            continue
        a, b = one.used.amount(resource), other.used.amount(resource)
        if a != b and abs(a - b) > _slack(node_data, pair[0], resource):
            pods = [
                holder.name
                for holder in pair[0].holders or ()
                if any(entry[:2] == (one.id, resource) for entry in holder.amounts)
            ]
            yield one.id, pods, *_both(resource, a, b, "in use")


def _both(resource: str, one: int, other: int, state: str) -> tuple[str, str]:
    return f"{amount_text(resource, one)} {state}", f"{amount_text(resource, other)} {state}"


def _slack(node_data: NodeData, report: RawReport, resource: str) -> int:
    """Return how far correct reports can differ: podresources hides what init containers keep."""
    if resource == CPU and report.holders and report.shared_cpus is not None:
        return sum(len(stranded(h, node_data.pod_of(h))) for h in report.holders) * 1000
    ranges = (holding_range(report.pinning, pod.shape) for pod in node_data.running)
    unplaced = sum(
        device.resource == resource and len(device.numa) > 1
        for holder in report.holders or ()
        for device in holder.devices
    )
    return unplaced + sum(high.amount(resource) - low.amount(resource) for low, high in ranges)
