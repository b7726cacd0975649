"""Rules that compare a report with the node's pods."""

from collections.abc import Iterator

from numawise.audit.node_data import (
    Held,
    NodeData,
    amount_text,
    belongs_in,
    check_writer,
    holding_range,
)
from numawise.audit.ownership import zones_of
from numawise.model.finding import Finding, Severity
from numawise.model.idset import IdSet, only
from numawise.model.kubelet import TopologyPolicy
from numawise.model.pod import Pod
from numawise.model.raw_report import TOPOLOGY_POLICY, Holder, RawReport
from numawise.model.resources import CPU, NO_RESOURCES, Resources, describe_amount, is_memory

ORPHANED_ALLOCATION = "OrphanedAllocation"
POD_MISSING = "PodMissingFromReport"


def orphaned_allocation(node_data: NodeData) -> Iterator[Finding]:
    for report, held in node_data.listings:
        living = {id(holder) for holder, _ in held}
        for holder in report.holders or ():
            if id(holder) not in living:
                zones = holder.zones or IdSet.of(zone for zone, _, _ in holder.amounts)
                seen = f"lists {_held_text(holder)} for it, but {_orphan_cause(node_data, holder)}"
                yield _orphan(node_data, report, seen, only(zones), [holder.name])
        if report.shared_cpus is not None:
            named = IdSet.union(c.cpus for one in report.holders or () for c in one.containers)
            kept = named | report.shared_cpus | report.reserved_cpus
            cpus = IdSet.union(zone.cpus for zone in report.zones) - kept
            # Under strict-cpu-reservation the reserved CPUs are out of the shared pool too.
            if len(cpus) not in (0, report.reserved_count):
                seen = f"has CPU {cpus} taken by no pod"
                yield _orphan(node_data, report, seen, only(zones_of(report, cpus)), [])
    for report in node_data.reports:
        if report.holders is None and node_data.all_pods_known:
            yield from _unexplained_use(node_data, report)


def _orphan_cause(node_data: NodeData, holder: Holder) -> str:
    if node_data.pod_of(holder):
        return "the pod has finished"
    if namesake := node_data.by_name.get(holder.name):
        return f"its UID is {holder.uid}, and the pod of that name has {namesake.uid}"
    return "no such pod is bound to this node"


def _held_text(holder: Holder) -> str:
    held = sum((Resources({name: amount}) for _, name, amount in holder.amounts), NO_RESOURCES)
    return _amounts_text(held) or "an allocation"


def _amounts_text(amounts: Resources) -> str:
    return ", ".join(amount_text(name, amounts[name]) for name in sorted(amounts))


def _orphan(
    node_data: NodeData, report: RawReport, seen: str, zone: int | None, pods: list[str]
) -> Finding:
    return node_data.finding(
        ORPHANED_ALLOCATION,
        Severity.WARNING,
        zone=zone,
        pods=pods,
        expected="only running pods to hold resources",
        seen=f"the {report.kind} {seen}",
        remedy=check_writer(report),
    )


def _used(report: RawReport) -> Resources:
    return sum((zone.used or NO_RESOURCES for zone in report.zones), NO_RESOURCES)


def _free(report: RawReport) -> dict[int, Resources]:
    return {z.id: z.allocatable - z.used for z in report.zones if z.used is not None}


def _is_counted(report: RawReport, resource: str) -> bool:
    return resource in report.totals or (resource == CPU and report.shared_cpus is not None)


def _unexplained_use(node_data: NodeData, report: RawReport) -> Iterator[Finding]:
    ranges = [holding_range(report.pinning, pod.shape) for pod in node_data.running]
    for resource, used in _used(report).items():
        most = sum(high.amount(resource) for _, high in ranges)
        # Exporters count a block of memory once on each of its NUMA nodes.
        if is_memory(resource) or not _is_counted(report, resource) or used <= most:
            continue
        if resource == CPU and used - most == report.reserved_count * 1000:
            continue
        zones = IdSet.of(zone.id for zone in report.zones if zone.used and zone.used.get(resource))
        ended = [
            pod.full_name
            for pod in node_data.pods or ()
            if pod.finished and resource in holding_range(report.pinning, pod.shape)[1]
        ]
        seen = (
            f"has {amount_text(resource, used)} in use, {describe_amount(resource, used - most)}"
            " more than the running pods can hold"
        )
        yield _orphan(node_data, report, seen, only(zones), ended)


def pod_missing(node_data: NodeData) -> Iterator[Finding]:
    for report, held in node_data.listings:
        if not report.parse_errors:  # the entry that could not be read may be the pod's
            yield from _unlisted(node_data, report, held)
    for report in node_data.reports:
        if report.holders is None and report.zones:
            yield from _uncounted(node_data, report)


def _unlisted(node_data: NodeData, report: RawReport, held: list[Held]) -> Iterator[Finding]:
    holders = {pod.full_name: holder for holder, pod in held if pod}
    exact = not (report.binding_only or report.pinning.managed)
    for pod in node_data.settled:
        if exact and pod.shape.is_ordinary:
            continue
        least, _ = holding_range(report.pinning, pod.shape)
        if holder := holders.get(pod.full_name):
            if not (exact and CPU in least):
                continue
            listed = sum(amount for _, name, amount in holder.amounts if name == CPU)
            if listed >= least[CPU]:
                continue
            lacking = amount_text(CPU, least[CPU] - listed)
            seen = f"lists {amount_text(CPU, listed)}: {lacking} missing"
            zone = only(holder.zones)
        elif belongs_in(report, pod) and not _may_be_unzoned(node_data, report, pod):
            zone, how = _zone_of(node_data, report, pod)
            seen = f"does not list it{how}"
        else:
            continue
        yield node_data.finding(
            POD_MISSING,
            Severity.ERROR,
            zone=zone,
            pods=[pod.full_name],
            expected=f"{_amounts_text(least) or 'an allocation'} for this running pod",
            seen=f"the {report.kind} {seen}",
            remedy=check_writer(report),
        )


def _is_partly_unzoned(node_data: NodeData, report: RawReport, resource: str) -> bool:
    """Tell whether some devices have no NUMA affinity, and so are on the Node but in no zone."""
    offered = node_data.node.allocatable.amount(resource) if node_data.node else 0
    is_device = resource in report.pinning.devices_by_resource
    return is_device and offered > report.totals.amount(resource)


def _may_be_unzoned(node_data: NodeData, report: RawReport, pod: Pod) -> bool:
    least, _ = holding_range(report.pinning, pod.shape)
    by_zone_only = report.shared_cpus is None
    return (
        by_zone_only
        and bool(least)
        and all(_is_partly_unzoned(node_data, report, name) for name in least)
    )


def _uncounted(node_data: NodeData, report: RawReport) -> Iterator[Finding]:
    """Find resources of which a counts-only report shows less in use than the pods have."""
    holdings = [(pod, holding_range(report.pinning, pod.shape)[0]) for pod in node_data.settled]
    used = _used(report)
    for resource in sorted({name for _, least in holdings for name in least}):
        shares = [(pod, least[resource]) for pod, least in holdings if resource in least]
        total = sum(amount for _, amount in shares)
        missing = total - used.amount(resource)
        if missing <= 0 or not _is_counted(report, resource):
            continue
        if _is_partly_unzoned(node_data, report, resource):
            continue
        suspects = [pod for pod, amount in shares if amount == missing]
        suspects = suspects or [pod for pod, amount in shares if amount < missing]
        suspects = suspects or [pod for pod, _ in shares]
        places = {_zone_of(node_data, report, pod) for pod in suspects}
        zone, how = places.pop() if len(places) == 1 else (None, "")
        free = ", ".join(
            f"{describe_amount(resource, left.amount(resource))} on NUMA {number}"
            for number, left in _free(report).items()
        )
        yield node_data.finding(
            POD_MISSING,
            Severity.ERROR,
            zone=zone,
            pods=(pod.full_name for pod in suspects),
            expected=f"{amount_text(resource, total)} in use, as the running pods hold",
            seen=f"the {report.kind} has {describe_amount(resource, used.amount(resource))} in"
            f" use (available: {free}): {amount_text(resource, missing)} missing{how}",
            remedy=check_writer(report),
        )


def _zone_of(node_data: NodeData, report: RawReport, pod: Pod) -> tuple[int | None, str]:
    """Return the NUMA node of a pod that the report omits, and a note if it is only inferred."""
    for other, held in node_data.listings:
        for holder, owner in held if other is not report else ():
            if owner is pod and holder.zones:
                return only(holder.zones), ""
    if pod.prediction and pod.prediction.numa:
        return only(IdSet.union(pod.prediction.numa)), ""
    least, _ = holding_range(report.pinning, pod.shape)
    free = _free(report)
    wanted = Resources(item for item in least.items() if _is_counted(report, item[0]))
    roomy = sorted(zone for zone in free if wanted and not wanted - free[zone])
    if dict(report.settings).get(TOPOLOGY_POLICY, TopologyPolicy.NONE) == TopologyPolicy.NONE:
        roomy.sort(key=lambda zone: free[zone].amount(CPU))  # the CPU manager packs
    if not roomy:
        return None, ""
    return roomy[0], f"; NUMA {roomy[0]} is where the kubelet would put the pod"
