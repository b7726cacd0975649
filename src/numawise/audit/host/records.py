"""Rules that compare a node's checkpoints, podresources and reports with each other."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from numawise.audit.host.containers import Holder
from numawise.audit.host.host_data import HostAudit
from numawise.model.cluster import Report, ReportKind
from numawise.model.finding import Finding, Severity
from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import MemoryPolicy
from numawise.model.records import ListedPod
from numawise.model.shape import ContainerKind
from numawise.model.state import NOTHING_HELD, ContainerAllocation


def unreadable(audit: HostAudit) -> Iterator[Finding]:
    for one in audit.host.damage:
        expected = f"{one.file} can be read and trusted"
        remedy = "run as root, or copy it again; `numawise preflight` judges a checkpoint"
        yield audit.finding("SourceUnreadable", (), expected, one.cause, remedy)


def two_owners(audit: HostAudit) -> Iterator[Finding]:
    pins_memory = audit.host.checkpoints.memory_policy == MemoryPolicy.STATIC
    if audit.host.managed and (audit.kubelet_pins or pins_memory):
        seen = "the kubelet's checkpoints say that it pins, and the agent has a checkpoint too"
        remedy = "switch the kubelet's policies off, or remove the agent's allocations.json"
        yield audit.finding("TwoOwners", (), "one owner of cpusets", seen, remedy, Severity.ERROR)


def _differences(
    ours: Iterable[ContainerAllocation], theirs: Iterable[ContainerAllocation]
) -> Iterator[tuple[str, str, str]]:
    """Yield a label for each difference between containers, with our value and theirs."""
    mine, other = ({one.name: one for one in side} for side in (ours, theirs))
    for name in sorted(mine.keys() | other.keys()):
        a, b = (_parts(side.get(name, NOTHING_HELD)) for side in (mine, other))
        for part in a:
            if a[part] != b[part]:
                yield f"container {name} has {part}", a[part] or "none", b[part] or "none"


def _parts(one: ContainerAllocation) -> dict[str, str]:
    devices = ", ".join(sorted(device.id for device in one.devices))
    return {"CPUs": str(one.cpus), "memory nodes": str(one.mems), "devices": devices}


def _as_listed(recorded: list[ContainerAllocation], pod: ListedPod) -> list[ContainerAllocation]:
    """Leave out what a container shares with the rest of its pod, as podresources does."""
    shown = {one.name: one for one in pod.containers}
    return [
        replace(one, cpus=own.cpus and one.cpus, memory=own.memory and one.memory)
        for one in recorded
        for own in [shown.get(one.name, one)]
    ]


def pod_resources(audit: HostAudit) -> Iterator[Finding]:
    host, listed = audit.host, {one.full_name: one.containers for one in audit.host.listed or ()}
    if host.listed is None or host.checkpoints.cpu_policy is None:
        return
    in_files = {pod.key: pod.containers for pod in host.checkpoints.pods}
    recorded = {}
    for holder in audit.holders:
        inits = {one.name for one in holder.held.containers if one.kind is ContainerKind.INIT}
        recorded[holder.name] = [c for c in in_files.get(holder.uid, ()) if c.name not in inits]
    for one in host.listed:
        if one.pod_level and one.full_name in recorded:
            recorded[one.full_name] = _as_listed(recorded[one.full_name], one)
    unread = {
        "memory nodes": host.checkpoints.memory_policy,
        "devices": host.checkpoints.registered,
    }
    for pod in sorted(recorded.keys() | listed.keys()):
        # Some kubelets list the shared pool as a container's CPUs.
        shared = host.checkpoints.shared_cpus
        shown = [replace(c, cpus=EMPTY) if c.cpus == shared else c for c in listed.get(pod, ())]
        for what, ours, theirs in _differences(recorded.get(pod, ()), shown):
            if not any(what.endswith(part) and file is None for part, file in unread.items()):
                yield audit.finding(
                    "PodResourcesMismatch",
                    [pod],
                    f"{what} {ours}, as in the kubelet's checkpoints",
                    f"podresources lists {theirs}",
                    "audit again; if it stays, distrust reports that are made from podresources",
                )


def reports(audit: HostAudit) -> Iterator[Finding]:
    if not (audit.kubelet_pins or audit.host.managed):
        return
    for report in audit.host.reports:
        if report.is_exact:
            yield from _report_pods(audit, report)
        if report.has_zones:
            yield from _report_zones(audit, report)


def _mismatch(
    audit: HostAudit,
    report: Report,
    pods: Iterable[str],
    expected: str,
    seen: str,
    zone: int | None = None,
) -> Finding:
    texts = f"{expected}, as {audit.owner} records", f"the {report.kind} has {seen}"
    remedy = f"audit again; if it stays, restart what writes the {report.kind} of this node"
    return audit.finding("ReportMismatch", pods, *texts, remedy, Severity.ERROR, zone)


def _report_pods(audit: HostAudit, report: Report) -> Iterator[Finding]:
    ours = {holder.name: holder.held.containers for holder in audit.holders}
    names = dict(report.holders) | {holder.held.key: holder.name for holder in audit.holders}
    theirs = {names.get(pod.key, pod.key): pod.containers for pod in report.state.pods}
    for pod in sorted(ours.keys() | theirs.keys()):
        for what, a, b in _differences(ours.get(pod, ()), theirs.get(pod, ())):
            yield _mismatch(audit, report, [pod], f"{what} {a}", b)


def _report_zones(audit: HostAudit, report: Report) -> Iterator[Finding]:
    """Compare exclusive CPUs in each zone: by id if the report has ids, or else by count."""
    has_ids = report.kind in (ReportKind.NODE_TOPOLOGY, ReportKind.NUMATOPOLOGY)
    for node in audit.host.machine.numa_nodes:
        there: list[Holder] = [one for one in audit.holders if one.held.cpus & node.cpus]
        ours = IdSet.union(one.held.cpus for one in there) & node.cpus
        zone = report.state.setup.machine.cpus_of(IdSet.of([node.id]))
        theirs = report.state.taken_cpus & zone
        if ours != theirs if has_ids else len(ours) != len(theirs):
            gap = len(ours) - len(theirs)
            seen = f"{len(theirs)} taken" + f" ({theirs})" * (has_ids and bool(theirs))
            seen += f": {abs(gap)} {'missing' if gap > 0 else 'too many'}" * bool(gap)
            expected = f"{len(ours)} exclusive CPUs" + f" ({ours})" * bool(ours)
            yield _mismatch(audit, report, (one.name for one in there), expected, seen, node.id)
