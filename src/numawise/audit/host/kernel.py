"""Rules on what the kernel shows: cgroups, pages, threads and interrupts."""

from collections.abc import Iterator, Sequence

from numawise.audit.claim_locality import ALIGN_CLAIMS
from numawise.audit.host.containers import Running
from numawise.audit.host.host_data import HostAudit
from numawise.audit.host.locality import LOCAL_SHARE
from numawise.audit.ownership import MISALIGNED_POD
from numawise.model.errors import first_few
from numawise.model.finding import Finding, Severity
from numawise.model.idset import EMPTY, IdSet
from numawise.model.resources import describe_bytes

_SHOWN = 6
_PIN_MEMORY = "pin memory too (memoryManagerPolicy Static, or numa_binding), and recreate it"
_ONE_WRITER = "find what else writes cpusets, such as an NRI plugin or a node agent, and stop it"


def drift(audit: HostAudit) -> Iterator[Finding]:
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
                caveat = "" if one.certain else ", unless it is an init container that has exited"
                yield audit.finding(
                    "CgroupDrift",
                    [one.pod],
                    f"container {one.name} on {what} {recorded}, as {audit.owner} records",
                    f"its cgroup has {seen}{caveat}",
                    _ONE_WRITER,
                    Severity.ERROR if severe and one.certain else Severity.WARNING,
                )


def _neighbours(audit: HostAudit, one: Running, cpus: IdSet) -> list[Running]:
    """Return other pods' containers on these CPUs, except for likely sandboxes."""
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


def _describe(others: Sequence[Running], cpus: IdSet) -> str:
    return first_few(
        [f"{other.pod} ({other.name}) on {other.cpus & cpus}" for other in others], _SHOWN
    )


def exclusivity(audit: HostAudit) -> Iterator[Finding]:
    for one in audit.pinned:
        if others := _neighbours(audit, one, one.record.cpus):
            yield audit.finding(
                "ExclusiveCPUsShared",
                [one.pod, *(other.pod for other in others)],
                f"container {one.name} alone on CPUs {one.record.cpus}",
                f"also there: {_describe(others, one.record.cpus)}",
                f"if it lasts over 10 s, {_ONE_WRITER}",
                Severity.ERROR,
            )


def locality(audit: HostAudit) -> Iterator[Finding]:
    for place in audit.localities:
        one, numa = place.container, place.numa
        near = f"on NUMA {numa}, with the CPUs {one.cpus} of container {one.name}"
        align = "recreate the pod under topologyManagerPolicy restricted or single-numa-node"
        if place.confined and place.has_remote_memory and one.cgroup:
            sizes = sorted((one.cgroup.memory or {}).items())
            split = first_few([f"{describe_bytes(n)} on NUMA {at}" for at, n in sizes if n], _SHOWN)
            expected = f"at least {LOCAL_SHARE:.0%} of its memory {near}"
            if not one.mems:
                remedy = _PIN_MEMORY
            elif one.mems <= numa:
                remedy = "recreate it, as these pages were placed outside its pinned memory nodes"
            else:
                remedy = f"its memory is pinned to NUMA {one.mems}: {align}"
            seen = f"{place.share:.0%} there: {split}"
            yield audit.finding("RemoteMemory", [one.pod], expected, seen, remedy)
        if place.remote_devices:
            seen = first_few(
                [f"{d.resource} {d.id} on NUMA {d.numa}" for d in place.remote_devices], _SHOWN
            )
            # A plugin's resource has a slash, and a DRA driver's name has none.
            remedy = align if all("/" in d.resource for d in place.remote_devices) else ALIGN_CLAIMS
            yield audit.finding(MISALIGNED_POD, [one.pod], f"its devices {near}", seen, remedy)
        if place.is_spread and one.record.cpus and one.cpus == one.record.cpus:
            expected = f"the {len(one.cpus)} CPUs of container {one.name} on {place.fewest} of the"
            seen = f"CPUs {one.cpus} are on NUMA {numa}"
            yield audit.finding("CPUsSpread", [one.pod], f"{expected} NUMA nodes", seen, align)


def siblings(audit: HostAudit) -> Iterator[Finding]:
    for one in audit.pinned:
        threads = audit.host.machine.whole_cores(one.cpus) - one.cpus
        if others := _neighbours(audit, one, threads):
            yield audit.finding(
                "SiblingThreadsShared",
                [one.pod, *(other.pod for other in others)],
                f"no other pod on the cores of container {one.name} (CPUs {one.cpus})",
                f"on their other threads: {_describe(others, threads)}",
                "ask for whole cores, and set the CPU policy option full-pcpus-only",
            )


def interrupts(audit: HostAudit) -> Iterator[Finding]:
    for one in audit.pinned:
        cpus = one.record.cpus
        if routed := [irq for irq in audit.host.interrupts or () if irq.cpus & cpus]:
            texts = [f"{f'{i.number} {i.name}'.strip()} to CPU {i.cpus & cpus}" for i in routed]
            yield audit.finding(
                "InterruptsOnPinnedCPUs",
                [one.pod],
                f"no interrupt routed to the CPUs {cpus} of container {one.name}",
                f"IRQ {first_few(texts, _SHOWN)}",
                f"add {cpus} to IRQBALANCE_BANNED_CPULIST or leave them out of irqaffinity=;"
                " queues that the kernel manages need isolcpus=managed_irq",
            )


def isolation(audit: HostAudit) -> Iterator[Finding]:
    if not (settings := audit.host.isolation):
        return
    for setting, cpus in (("isolcpus", settings.isolcpus), ("nohz_full", settings.nohz_full)):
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
    if there := [one for one in pool if one.cpus & settings.isolcpus]:
        yield audit.finding(
            "IsolationMismatch",
            (one.pod for one in there),
            f"only pinned containers on isolcpus {settings.isolcpus}",
            f"not pinned, and not balanced there: {_describe(there, settings.isolcpus)}",
            "use isolcpus=managed_irq,... without domain, or keep shared pods off this node",
        )
