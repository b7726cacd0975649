"""Rules that hold a report against the node's pods."""

from collections.abc import Iterator

from numawise.audit.evidence import (
    Evidence,
    Held,
    amount_text,
    belongs_in,
    check_writer,
    holding_range,
)
from numawise.audit.ownership import only, zones_of
from numawise.model.finding import Finding, Severity
from numawise.model.idset import IdSet
from numawise.model.kubelet import TopologyPolicy
from numawise.model.pod import Pod
from numawise.model.resources import CPU, NO_RESOURCES, Resources, describe_amount, is_memory
from numawise.model.statement import TOPOLOGY_POLICY, Holder, Statement

ORPHANED_ALLOCATION = "OrphanedAllocation"
POD_MISSING = "PodMissingFromReport"


def orphaned_allocation(evidence: Evidence) -> Iterator[Finding]:
    for statement, held in evidence.listings:
        living = {id(holder) for holder, _ in held}
        for holder in statement.holders or ():
            if id(holder) not in living:
                zones = holder.zones or IdSet.of(zone for zone, _, _ in holder.amounts)
                seen = f"lists {_held_text(holder)} for it, but {_fate(evidence, holder)}"
                yield _orphan(evidence, statement, seen, only(zones), [holder.name])
        if statement.shared_cpus is not None:
            named = IdSet.union(c.cpus for one in statement.holders or () for c in one.containers)
            kept = named | statement.shared_cpus | statement.reserved_cpus
            cpus = IdSet.union(zone.cpus for zone in statement.zones) - kept
            # Under strict-cpu-reservation the reserved CPUs are out of the shared pool too.
            if len(cpus) not in (0, statement.reserved_count):
                seen = f"has CPU {cpus} taken by no pod"
                yield _orphan(evidence, statement, seen, only(zones_of(statement, cpus)), [])
    for statement in evidence.statements:
        if statement.holders is None and evidence.all_pods_known:
            yield from _unexplained_use(evidence, statement)


def _fate(evidence: Evidence, holder: Holder) -> str:
    if evidence.pod_of(holder):
        return "the pod has finished"
    if namesake := evidence.by_name.get(holder.name):
        return f"its UID is {holder.uid}, and the pod of that name has {namesake.uid}"
    return "no such pod is bound to this node"


def _held(holder: Holder) -> Resources:
    return sum((Resources({name: amount}) for _, name, amount in holder.amounts), NO_RESOURCES)


def _held_text(holder: Holder) -> str:
    return _amounts_text(_held(holder)) or "an allocation"


def _amounts_text(amounts: Resources) -> str:
    return ", ".join(amount_text(name, amounts[name]) for name in sorted(amounts))


def _orphan(
    evidence: Evidence, statement: Statement, seen: str, zone: int | None, pods: list[str]
) -> Finding:
    return evidence.finding(
        ORPHANED_ALLOCATION,
        Severity.WARNING,
        zone=zone,
        pods=pods,
        expected="only running pods to hold resources",
        seen=f"the {statement.kind} {seen}",
        remedy=check_writer(statement),
    )


def _used(statement: Statement) -> Resources:
    return sum((zone.used or NO_RESOURCES for zone in statement.zones), NO_RESOURCES)


def _free(statement: Statement) -> dict[int, Resources]:
    return {z.id: z.allocatable - z.used for z in statement.zones if z.used is not None}


def _is_counted(statement: Statement, resource: str) -> bool:
    return resource in statement.totals or (resource == CPU and statement.shared_cpus is not None)


def _unexplained_use(evidence: Evidence, statement: Statement) -> Iterator[Finding]:
    ranges = [holding_range(statement.pinning, pod.shape) for pod in evidence.running]
    for resource, used in _used(statement).items():
        most = sum(high.amount(resource) for _, high in ranges)
        # Exporters count a block of memory once on each of its NUMA nodes.
        if is_memory(resource) or not _is_counted(statement, resource) or used <= most:
            continue
        if resource == CPU and used - most == statement.reserved_count * 1000:
            continue
        zones = IdSet.of(
            zone.id for zone in statement.zones if zone.used and zone.used.get(resource)
        )
        ended = [
            pod.full_name
            for pod in evidence.pods or ()
            if pod.finished and resource in holding_range(statement.pinning, pod.shape)[1]
        ]
        seen = (
            f"has {amount_text(resource, used)} in use, {describe_amount(resource, used - most)}"
            " more than the running pods can hold"
        )
        yield _orphan(evidence, statement, seen, only(zones), ended)


def pod_missing(evidence: Evidence) -> Iterator[Finding]:
    for statement, held in evidence.listings:
        if not statement.flaws:  # the entry that could not be read may be the pod's
            yield from _unlisted(evidence, statement, held)
    for statement in evidence.statements:
        if statement.holders is None and statement.zones:
            yield from _uncounted(evidence, statement)


def _unlisted(evidence: Evidence, statement: Statement, held: list[Held]) -> Iterator[Finding]:
    holders = {pod.full_name: holder for holder, pod in held if pod}
    exact = not (statement.binding_only or statement.pinning.managed)
    for pod in evidence.settled:
        least, _ = holding_range(statement.pinning, pod.shape)
        if holder := holders.get(pod.full_name):
            if not (exact and CPU in least):
                continue
            listed = sum(amount for _, name, amount in holder.amounts if name == CPU)
            if listed >= least[CPU]:
                continue
            lacking = amount_text(CPU, least[CPU] - listed)
            seen = f"lists {amount_text(CPU, listed)}: {lacking} missing"
            zone = only(holder.zones)
        elif belongs_in(statement, pod) and not _may_be_unzoned(evidence, statement, pod):
            zone, how = _zone_of(evidence, statement, pod)
            seen = f"does not list it{how}"
        else:
            continue
        yield evidence.finding(
            POD_MISSING,
            Severity.ERROR,
            zone=zone,
            pods=[pod.full_name],
            expected=f"{_amounts_text(least) or 'an allocation'} for this running pod",
            seen=f"the {statement.kind} {seen}",
            remedy=check_writer(statement),
        )


def _is_partly_unzoned(evidence: Evidence, statement: Statement, resource: str) -> bool:
    """Devices without NUMA affinity are on the Node, and in no zone."""
    offered = evidence.node.allocatable.amount(resource) if evidence.node else 0
    is_device = resource in statement.pinning.devices_by_resource
    return is_device and offered > statement.totals.amount(resource)


def _may_be_unzoned(evidence: Evidence, statement: Statement, pod: Pod) -> bool:
    least, _ = holding_range(statement.pinning, pod.shape)
    by_zone_only = statement.shared_cpus is None
    return (
        by_zone_only
        and bool(least)
        and all(_is_partly_unzoned(evidence, statement, name) for name in least)
    )


def _uncounted(evidence: Evidence, statement: Statement) -> Iterator[Finding]:
    """A report of counts alone shows less in use than the pods hold."""
    holdings = [(pod, holding_range(statement.pinning, pod.shape)[0]) for pod in evidence.settled]
    used = _used(statement)
    for resource in sorted({name for _, least in holdings for name in least}):
        shares = [(pod, least[resource]) for pod, least in holdings if resource in least]
        total = sum(amount for _, amount in shares)
        missing = total - used.amount(resource)
        if missing <= 0 or not _is_counted(statement, resource):
            continue
        if _is_partly_unzoned(evidence, statement, resource):
            continue
        suspects = [pod for pod, amount in shares if amount == missing]
        suspects = suspects or [pod for pod, amount in shares if amount < missing]
        suspects = suspects or [pod for pod, _ in shares]
        places = {_zone_of(evidence, statement, pod) for pod in suspects}
        zone, how = places.pop() if len(places) == 1 else (None, "")
        free = ", ".join(
            f"{describe_amount(resource, left.amount(resource))} on NUMA {number}"
            for number, left in _free(statement).items()
        )
        yield evidence.finding(
            POD_MISSING,
            Severity.ERROR,
            zone=zone,
            pods=(pod.full_name for pod in suspects),
            expected=f"{amount_text(resource, total)} in use, as the running pods hold",
            seen=f"the {statement.kind} has {describe_amount(resource, used.amount(resource))} in"
            f" use (available: {free}): {amount_text(resource, missing)} missing{how}",
            remedy=check_writer(statement),
        )


def _zone_of(evidence: Evidence, statement: Statement, pod: Pod) -> tuple[int | None, str]:
    """Where a pod that the report omits is, and a remark if that is only inferred."""
    for other, held in evidence.listings:
        for holder, owner in held if other is not statement else ():
            if owner is pod and holder.zones:
                return only(holder.zones), ""
    if pod.prediction and pod.prediction.numa:
        return only(IdSet.union(pod.prediction.numa)), ""
    least, _ = holding_range(statement.pinning, pod.shape)
    free = _free(statement)
    wanted = Resources(item for item in least.items() if _is_counted(statement, item[0]))
    roomy = sorted(zone for zone in free if wanted and not wanted - free[zone])
    if dict(statement.settings).get(TOPOLOGY_POLICY, TopologyPolicy.NONE) == TopologyPolicy.NONE:
        roomy.sort(key=lambda zone: free[zone].amount(CPU))  # the CPU manager packs
    if not roomy:
        return None, ""
    return roomy[0], f"; NUMA {roomy[0]} is where the kubelet would put the pod"
