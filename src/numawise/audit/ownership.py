"""Rules about which CPUs and devices pods hold."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from numawise.admission.managed.classes import demands_alignment
from numawise.admission.pins import may_need_alignment, pins
from numawise.audit.node_data import Held, NodeData, amount_text, check_writer
from numawise.model.cluster import ReportKind
from numawise.model.finding import Finding, Severity
from numawise.model.idset import EMPTY, IdSet, only
from numawise.model.kubelet import STRICT_POLICIES, CpuPolicy, Scope
from numawise.model.pod import Pod
from numawise.model.raw_report import SCOPE, TOPOLOGY_POLICY, Holder, RawReport
from numawise.model.resources import CPU, is_memory
from numawise.model.shape import ContainerKind
from numawise.model.state import POD_LEVEL, ContainerAllocation

DOUBLE_OWNERSHIP = "DoubleOwnership"
RESERVED_CPU_ALLOCATED = "ReservedCpuAllocated"
MISALIGNED_POD = "MisalignedPod"
STRANDED_CPUS = "StrandedInitCpus"


def cpus_of(holder: Holder) -> IdSet:
    return IdSet.union(container.cpus for container in holder.containers)


def zones_of(report: RawReport, cpus: IdSet) -> IdSet:
    return IdSet(sum(1 << zone.id for zone in report.zones if zone.cpus.bits & cpus.bits))


def _non_init(holder: Holder, pod: Pod | None) -> list[ContainerAllocation]:
    """Drop the init containers, using the Pod since a Numatopology does not mark them."""
    inits = [c.name for c in pod.shape.containers if c.kind is ContainerKind.INIT] if pod else []
    return [
        c for c in holder.containers if c.kind is not ContainerKind.INIT and c.name not in inits
    ]


def stranded(holder: Holder, pod: Pod | None) -> IdSet:
    if len(holder.containers) < 2 and not (pod and len(pod.shape.containers) > 1):
        return EMPTY
    return cpus_of(holder) - IdSet.union(container.cpus for container in _non_init(holder, pod))


def double_ownership(node_data: NodeData) -> Iterator[Finding]:
    for report, held in node_data.listings:
        for what, zones, pods, owners in (*_shared_cpus(report, held), *_shared_devices(held)):
            yield node_data.finding(
                DOUBLE_OWNERSHIP,
                Severity.ERROR,
                zone=only(zones),
                pods=pods,
                expected=f"one owner for {what}",
                seen=f"the {report.kind} has {owners}",
                remedy="confirm it with `numawise audit --host` on the node, then delete the pod"
                " that came later",
            )


_Clash = tuple[str, IdSet, list[str], str]


def _shared_cpus(report: RawReport, held: list[Held]) -> Iterator[_Clash]:
    def clash(cpus: IdSet, pods: list[str], owners: str) -> _Clash:
        return f"CPU {cpus}", zones_of(report, cpus), pods, owners

    once = twice = EMPTY
    for holder, pod in held:
        if not (cpus := cpus_of(holder)):
            continue
        once, twice = once | cpus, twice | (once & cpus)
        if loose := cpus & (report.shared_cpus or EMPTY):
            yield clash(loose, [holder.name], f"{holder.name} and the shared pool")
        # A dedicated pod's small containers run on its CPUs; Volcano does not mark inits.
        has_kinds = pod is not None or report.kind is ReportKind.NODE_TOPOLOGY
        if len(holder.containers) > 1 and has_kinds and not report.pinning.managed:
            for first, second in combinations(_non_init(holder, pod), 2):
                if both := first.cpus & second.cpus:
                    yield clash(both, [holder.name], f"containers {first.name} and {second.name}")
    if twice:
        names = [holder.name for holder, _ in held if cpus_of(holder) & twice]
        yield clash(twice, names, " and ".join(names))


def _shared_devices(held: list[Held]) -> Iterator[_Clash]:
    owners: defaultdict[tuple[str, str, IdSet], list[str]] = defaultdict(list)
    for holder, _ in held:
        for device in holder.devices:
            owners[device.resource, device.id, device.numa].append(holder.name)
    for (resource, name, zones), names in owners.items():
        if len(names) > 1:
            yield f"{resource} {name}", zones, names, " and ".join(names)


def reserved_cpu_allocated(node_data: NodeData) -> Iterator[Finding]:
    remedy = "drain the node, and check its settings with `numawise preflight`"
    for report, held in node_data.listings:
        taken = IdSet.union(c.cpus for holder, _ in held for c in holder.containers)
        if cpus := taken & report.reserved_cpus:
            yield node_data.finding(
                RESERVED_CPU_ALLOCATED,
                Severity.ERROR,
                zone=only(zones_of(report, cpus)),
                pods=(holder.name for holder, _ in held if cpus_of(holder) & cpus),
                expected=f"no pod on the reserved CPUs {report.reserved_cpus}",
                seen=f"the {report.kind} gives CPU {cpus} to a pod",
                remedy=remedy,
            )
        left = sum(len(zone.cpus - taken) for zone in report.zones)
        if left < report.reserved_count:
            yield node_data.finding(
                RESERVED_CPU_ALLOCATED,
                Severity.ERROR,
                pods=(holder.name for holder, _ in held if cpus_of(holder)),
                expected=f"{amount_text(CPU, report.reserved_count * 1000)} kept from pods",
                seen=f"pods in the {report.kind} leave {left}",
                remedy=f"{remedy}; if they are right, {check_writer(report)}",
            )


def misaligned_pod(node_data: NodeData) -> Iterator[Finding]:
    """Find unaligned pods. Warn if alignment was promised and two resources share no NUMA node."""
    emitted: set[tuple[str, Severity]] = set()
    for report, held in node_data.listings:
        for holder, pod in held:
            for who, places in _places(report, holder, pod):
                pairs = list(combinations(places.values(), 2))
                if all(a == b for a, b in pairs):
                    continue
                broken = any(not a & b for a, b in pairs) and _promised(report, holder, pod)
                severity = Severity.WARNING if broken else Severity.INFO
                if (holder.name, severity) in emitted:
                    continue
                emitted.add((holder.name, severity))
                where = ", ".join(f"{name} on NUMA {zones}" for name, zones in places.items())
                yield node_data.finding(
                    MISALIGNED_POD,
                    severity,
                    pods=[holder.name],
                    expected="CPUs, memory and devices on the same NUMA nodes",
                    seen=f"in the {report.kind}, {who} has {where}",
                    remedy="delete the pod, so that it is admitted again"
                    if broken
                    else "if it needs alignment, run it under restricted or single-numa-node",
                )


def _places(
    report: RawReport, holder: Holder, pod: Pod | None
) -> Iterator[tuple[str, dict[str, IdSet]]]:
    """Yield the NUMA nodes of each resource, by container if the report has containers."""
    if not holder.containers:
        found: dict[str, IdSet] = {}
        counts = not report.binding_only or (pod and may_need_alignment(pod.shape))
        for zone, resource, amount in holder.amounts if counts else ():
            if amount:
                name = "memory" if is_memory(resource) else resource
                found[name] = found.get(name, EMPTY) | IdSet(1 << zone)
        yield "the pod", found
    for container in holder.containers:
        if container.kind is not ContainerKind.INIT and (container.devices or container.mems):
            found = {CPU: zones_of(report, container.cpus), "memory": container.mems}
            near = found[CPU] or found["memory"]
            for device in container.devices:
                # A device on several NUMA nodes is local to each.
                zones = device.numa & near or device.numa
                found[device.resource] = found.get(device.resource, EMPTY) | zones
            who = "the pod" if container.name == POD_LEVEL else f"container {container.name}"
            yield who, {k: v for k, v in found.items() if v}


def _promised(report: RawReport, holder: Holder, pod: Pod | None) -> bool:
    if report.pinning.config.cpu_policy is CpuPolicy.NONE and pod:
        if demands_alignment(pod.shape):
            return True
        if not report.binding_only and any(r == CPU for _, r, _ in holder.amounts):
            return False  # our agent placed it, whatever the kubelet's policy
    settings = dict(report.settings)
    # Under container scope, a pod's totals say nothing of any one container.
    one_unit = holder.containers or settings.get(SCOPE) == Scope.POD
    alone = pod is not None and len(pod.shape.containers) == 1
    by_kubelet = settings.get(TOPOLOGY_POLICY) in STRICT_POLICIES and not report.pinning.managed
    return by_kubelet and bool(one_unit or alone)


def stranded_cpus(node_data: NodeData) -> Iterator[Finding]:
    for name, zone, seen in _stranded(node_data):
        yield node_data.finding(
            STRANDED_CPUS,
            Severity.INFO,
            zone=zone,
            pods=[name],
            expected="the CPUs of init containers to pass to the pod's other containers",
            seen=f"{seen} idle until the pod ends",
            remedy="give the init containers no more CPUs than the others, or a fraction of a CPU",
        )


def _stranded(node_data: NodeData) -> Iterator[tuple[str, int | None, str]]:
    """Find idle CPUs from the most exact report that has CPU ids, or else from pod specs."""
    for report, held in node_data.listings:
        if report.shared_cpus is not None:
            for holder, pod in held:
                if holder.name not in node_data.starting and (cpus := stranded(holder, pod)):
                    seen = f"{amount_text(CPU, len(cpus) * 1000)} ({cpus})"
                    yield holder.name, only(zones_of(report, cpus)), seen
            return
    for report in node_data.reports:
        if report.pinning.config.cpu_policy is CpuPolicy.STATIC:
            for pod in node_data.settled:
                pinned = pins(report.pinning, pod.shape)
                if idle := pinned.peak_cpus * 1000 - pinned.running.amount(CPU):
                    yield pod.full_name, None, f"at least {amount_text(CPU, idle)}"
            return
