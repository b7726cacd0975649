"""Rules that compare one node's records with each other and with its kernel."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace

from numawise.audit.host_containers import Holder, Running, holders, running_containers
from numawise.audit.host_locality import LOCAL_SHARE, Locality, localities
from numawise.audit.ownership import MISALIGNED_POD
from numawise.model.cluster import Report, ReportKind
from numawise.model.finding import Finding, Severity
from numawise.model.host import Host
from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import CpuPolicy, MemoryPolicy
from numawise.model.resources import MEMORY, describe_amount
from numawise.model.shape import ContainerKind
from numawise.model.state import ContainerAllocation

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
_SHOWN = 6
_NOTHING = ContainerAllocation("")
_ONE_WRITER = "find what else writes cpusets, such as an NRI plugin or a node agent, and stop it"


class HostAudit:
    def __init__(self, host: Host) -> None:
        self.host, self.holders = host, holders(host)
        self.containers = running_containers(host, self.holders)
        self.pinned = [one for one in self.containers if one.record.cpus]
        """The latency-critical ones."""
        self.kubelet_pins = host.checkpoints.cpu_policy == CpuPolicy.STATIC
        self.owner = "the agent" if host.managed else "the kubelet"

    @cached_property
    def localities(self) -> list[Locality]:
        return list(localities(self.host.machine, self.containers))

    def findings(self) -> list[Finding]:
        return [finding for rule in _RULES for finding in rule(self)]

    def finding(
        self,
        rule: str,
        pods: Iterable[str],
        expected: str,
        seen: str,
        remedy: str,
        severity: Severity = Severity.WARNING,
        zone: int | None = None,
    ) -> Finding:
        return Finding(
            rule=rule,
            severity=severity,
            node=self.host.name,
            zone=zone,
            pods=tuple(dict.fromkeys(pods)),
            expected=expected,
            seen=seen,
            remedy=remedy,
        )


def _some(texts: Sequence[str]) -> str:
    rest = len(texts) - _SHOWN
    return ", ".join(texts[:_SHOWN]) + f" and {rest} more" * (rest > 0)


def _unreadable(audit: HostAudit) -> Iterator[Finding]:
    for one in audit.host.damage:
        expected = f"{one.file} can be read and trusted"
        remedy = "run as root, or copy it again; `numawise preflight` judges a checkpoint"
        yield audit.finding("SourceUnreadable", (), expected, one.cause, remedy)


def _two_owners(audit: HostAudit) -> Iterator[Finding]:
    pins_memory = audit.host.checkpoints.memory_policy == MemoryPolicy.STATIC
    if audit.host.managed and (audit.kubelet_pins or pins_memory):
        seen = "the kubelet's checkpoints say that it pins, and the agent has a checkpoint too"
        remedy = "switch the kubelet's policies off, or remove the agent's allocations.json"
        yield audit.finding("TwoOwners", (), "one owner of cpusets", seen, remedy, Severity.ERROR)


def _drift(audit: HostAudit) -> Iterator[Finding]:
    shared = audit.host.checkpoints.shared_cpus if audit.kubelet_pins else EMPTY
    for one in audit.containers:
        if not (cgroup := one.cgroup):
            continue
        # A cgroup with no name and no record may be a sandbox, which nobody confines.
        pool = shared if cgroup.name else EMPTY
        for what, recorded, seen, severe in (
            ("CPUs", one.record.cpus or pool, cgroup.cpus, bool(one.record.cpus)),
            ("memory nodes", one.mems, cgroup.mems, True),
        ):
            if recorded and seen and recorded != seen:
                doubt = "" if one.certain else ", unless it is an init container that has exited"
                yield audit.finding(
                    "CgroupDrift",
                    [one.pod],
                    f"container {one.name} on {what} {recorded}, as {audit.owner} records",
                    f"its cgroup has {seen}{doubt}",
                    _ONE_WRITER,
                    Severity.ERROR if severe and one.certain else Severity.WARNING,
                )


def _neighbours(audit: HostAudit, one: Running, cpus: IdSet) -> list[Running]:
    """Containers of other pods on these CPUs, without what may be their sandboxes."""
    everything = audit.host.machine.cpus
    return [
        other
        for other in audit.containers
        if other.uid != one.uid
        and other.cpus & cpus
        and not (
            other.cgroup
            and not (other.cgroup.name or other.record.name)
            and other.cpus == everything
        )
    ]


def _company(others: Sequence[Running], cpus: IdSet) -> str:
    return _some([f"{other.pod} ({other.name}) on {other.cpus & cpus}" for other in others])


def _exclusivity(audit: HostAudit) -> Iterator[Finding]:
    for one in audit.pinned:
        if others := _neighbours(audit, one, one.record.cpus):
            yield audit.finding(
                "ExclusiveCPUsShared",
                [one.pod, *(other.pod for other in others)],
                f"container {one.name} alone on CPUs {one.record.cpus}",
                f"also there: {_company(others, one.record.cpus)}",
                f"if it lasts over 10 s, {_ONE_WRITER}",
                Severity.ERROR,
            )


def _differences(
    ours: Iterable[ContainerAllocation], theirs: Iterable[ContainerAllocation], *, all_parts: bool
) -> Iterator[tuple[str, str, str]]:
    """Each container and part that differs, with our value and theirs."""
    mine, other = ({one.name: one for one in side} for side in (ours, theirs))
    for name in sorted(mine.keys() | other.keys()):
        a, b = (_parts(side.get(name, _NOTHING)) for side in (mine, other))
        for part in a if all_parts else ["CPUs"]:
            if a[part] != b[part]:
                yield f"container {name} has {part}", a[part] or "none", b[part] or "none"


def _parts(one: ContainerAllocation) -> dict[str, str]:
    devices = ", ".join(sorted(device.id for device in one.devices))
    return {"CPUs": str(one.cpus), "memory nodes": str(one.mems), "devices": devices}


def _pod_resources(audit: HostAudit) -> Iterator[Finding]:
    host, listed = audit.host, {one.full_name: one.containers for one in audit.host.listed or ()}
    if host.listed is None or host.checkpoints.cpu_policy is None:
        return
    in_files = {pod.key: pod.containers for pod in host.checkpoints.pods}
    recorded = {}
    for holder in audit.holders:
        inits = {one.name for one in holder.held.containers if one.kind is ContainerKind.INIT}
        recorded[holder.name] = [c for c in in_files.get(holder.uid, ()) if c.name not in inits]
    unread = {
        "memory nodes": host.checkpoints.memory_policy,
        "devices": host.checkpoints.registered,
    }
    for pod in sorted(recorded.keys() | listed.keys()):
        # Some kubelets list the shared pool as a container's CPUs.
        shared = host.checkpoints.shared_cpus
        shown = [replace(c, cpus=EMPTY) if c.cpus == shared else c for c in listed.get(pod, ())]
        for what, ours, theirs in _differences(recorded.get(pod, ()), shown, all_parts=True):
            if not any(what.endswith(part) and file is None for part, file in unread.items()):
                yield audit.finding(
                    "PodResourcesMismatch",
                    [pod],
                    f"{what} {ours}, as in the kubelet's checkpoints",
                    f"podresources lists {theirs}",
                    "audit again; if it stays, distrust reports that are made from podresources",
                )


def _reports(audit: HostAudit) -> Iterator[Finding]:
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
        for what, a, b in _differences(ours.get(pod, ()), theirs.get(pod, ()), all_parts=True):
            yield _mismatch(audit, report, [pod], f"{what} {a}", b)


def _report_zones(audit: HostAudit, report: Report) -> Iterator[Finding]:
    """Only two kinds of report have the CPUs' ids."""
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


def _locality(audit: HostAudit) -> Iterator[Finding]:
    for place in audit.localities:
        one, numa = place.container, place.numa
        near = f"on NUMA {numa}, with the CPUs {one.cpus} of container {one.name}"
        align = "recreate the pod under topologyManagerPolicy restricted or single-numa-node"
        if place.confined and place.has_remote_memory and one.cgroup:
            sizes = sorted((one.cgroup.memory or {}).items())
            split = _some([f"{describe_amount(MEMORY, n)} on NUMA {at}" for at, n in sizes if n])
            expected = f"at least {LOCAL_SHARE:.0%} of its memory {near}"
            remedy = "pin memory too (memoryManagerPolicy Static, or numa_binding), and recreate it"
            seen = f"{place.share:.0%} there: {split}"
            yield audit.finding("RemoteMemory", [one.pod], expected, seen, remedy)
        if place.remote_devices:
            seen = _some([f"{d.resource} {d.id} on NUMA {d.numa}" for d in place.remote_devices])
            yield audit.finding(MISALIGNED_POD, [one.pod], f"its devices {near}", seen, align)
        if place.is_spread and one.record.cpus and one.cpus == one.record.cpus:
            expected = f"the {len(one.cpus)} CPUs of container {one.name} on {place.fewest} of the"
            seen = f"CPUs {one.cpus} are on NUMA {numa}"
            yield audit.finding("CPUsSpread", [one.pod], f"{expected} NUMA nodes", seen, align)


def _siblings(audit: HostAudit) -> Iterator[Finding]:
    for one in audit.pinned:
        siblings = audit.host.machine.whole_cores(one.cpus) - one.cpus
        if others := _neighbours(audit, one, siblings):
            yield audit.finding(
                "SiblingThreadsShared",
                [one.pod, *(other.pod for other in others)],
                f"no other pod on the cores of container {one.name} (CPUs {one.cpus})",
                f"on their other threads: {_company(others, siblings)}",
                "ask for whole cores, and set the CPU policy option full-pcpus-only",
            )


def _interrupts(audit: HostAudit) -> Iterator[Finding]:
    for one in audit.pinned:
        cpus = one.record.cpus
        if routed := [irq for irq in audit.host.interrupts or () if irq.cpus & cpus]:
            texts = [f"{f'{i.number} {i.name}'.strip()} to CPU {i.cpus & cpus}" for i in routed]
            yield audit.finding(
                "InterruptsOnPinnedCPUs",
                [one.pod],
                f"no interrupt routed to the CPUs {cpus} of container {one.name}",
                f"IRQ {_some(texts)}",
                f"add {cpus} to IRQBALANCE_BANNED_CPULIST or leave them out of irqaffinity=;"
                " queues that the kernel manages need isolcpus=managed_irq",
            )


def _isolation(audit: HostAudit) -> Iterator[Finding]:
    if not (isolation := audit.host.isolation):
        return
    for setting, cpus in (("isolcpus", isolation.isolcpus), ("nohz_full", isolation.nohz_full)):
        for one in audit.pinned if cpus else ():
            if outside := one.record.cpus - cpus:
                yield audit.finding(
                    "IsolationMismatch",
                    [one.pod],
                    f"the CPUs {one.record.cpus} of container {one.name} within {setting}",
                    f"{setting} is {cpus}, without {outside}",
                    f"make {setting} and the reserved CPUs together cover the machine",
                )
    # The kernel moves no task to or from an isolated CPU, so a pool cannot use one.
    pool = [c for c in audit.containers if not c.record.cpus and c.cgroup and c.cgroup.name]
    if there := [one for one in pool if one.cpus & isolation.isolcpus]:
        yield audit.finding(
            "IsolationMismatch",
            (one.pod for one in there),
            f"only pinned containers on isolcpus {isolation.isolcpus}",
            f"not pinned, and not balanced there: {_company(there, isolation.isolcpus)}",
            "use isolcpus=managed_irq,... without domain, or keep shared pods off this node",
        )


_RULES: tuple[Callable[[HostAudit], Iterator[Finding]], ...] = (
    _unreadable,
    _two_owners,
    _drift,
    _exclusivity,
    _pod_resources,
    _reports,
    _locality,
    _siblings,
    _interrupts,
    _isolation,
)
