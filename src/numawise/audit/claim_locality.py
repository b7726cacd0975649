"""Rules about where claimed devices are, against the CPUs of the pods that use them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from numawise.admission.pins import may_need_alignment
from numawise.audit.claim_store import UsedClaim
from numawise.audit.node_data import NodeData, holding_range
from numawise.audit.ownership import zones_of
from numawise.cluster.dra.numa import NUMA_NODE
from numawise.model.dra import DeviceId, PodClaim
from numawise.model.errors import first_few
from numawise.model.finding import Finding, Severity
from numawise.model.idset import IdSet, only
from numawise.model.pod import Pod
from numawise.model.raw_report import Holder, RawReport
from numawise.model.resources import CPU
from numawise.model.shape import ContainerKind
from numawise.model.state import POD_LEVEL

FAR_DEVICE = "FarClaimedDevice"
UNKNOWN_LOCALITY = "ClaimLocalityUnknown"
ALIGN_CLAIMS = (
    "the kubelet ignores claims when it pins, so have numawise choose the devices (chart value"
    " dra.chooseDevices) or manage the node, and recreate the pod"
)
_PIN_ANEW = (
    "the agent pins a pod beside its devices only when it starts, so recreate the pod once their"
    " NUMA node has room; the chart value dra.chooseDevices picks devices where there is"
)


class Use(NamedTuple):
    """The devices of one claim that run with one set of pinned CPUs."""

    pod: Pod
    container: str
    """Empty if the CPUs are those of the whole pod."""
    cpus: IdSet
    """The NUMA nodes of the CPUs."""
    claim: str
    devices: dict[DeviceId, int | None]
    """Each with its NUMA node."""

    @property
    def far(self) -> list[DeviceId]:
        return [d for d, numa in self.devices.items() if numa is not None and numa not in self.cpus]


def uses(node_data: NodeData) -> Iterator[Use]:
    """A pod that no report lists yet has none, so a report that lags raises nothing."""
    if (dra := node_data.dra) is None:
        return
    for pod in node_data.settled:
        if not (pod.claims and (pinned := _pinned(node_data, pod))):
            continue
        for own in pod.claims:
            if used := dra.claims.get((pod.namespace, own.claim)):
                for container, cpus in _users(own, pinned).items():
                    numa = {d: dra.numa_of(d) for d in devices_of(pod, own, used, container)}
                    yield Use(pod, container, cpus, used.name, numa)


def _listed(node_data: NodeData, pod: Pod) -> Iterator[tuple[RawReport, Holder]]:
    for report, held in node_data.listings:
        yield from ((report, holder) for holder, owner in held if owner is pod)


def _pinned(node_data: NodeData, pod: Pod) -> dict[str, IdSet]:
    """Return the NUMA nodes of each container's own CPUs, or under "" those of the pod's."""
    lasting = [c.name for c in pod.shape.containers if c.kind is not ContainerKind.INIT]
    for report, holder in _listed(node_data, pod):
        found = {
            "" if c.name == POD_LEVEL else c.name: zones_of(report, c.cpus)
            for c in holder.containers
            if c.cpus and c.name in (*lasting, POD_LEVEL, "")
        }
        if not holder.containers and (not report.binding_only or may_need_alignment(pod.shape)):
            zones = IdSet.of(z for z, name, amount in holder.amounts if name == CPU and amount)
            found = {lasting[0] if len(lasting) == 1 else "": zones} if zones else {}
        if found:
            return found
    return {}


def _users(own: PodClaim, pinned: dict[str, IdSet]) -> dict[str, IdSet]:
    if "" in pinned or not own.containers:  # a NIC is the whole pod's, and no container names it
        return {"": IdSet.union(pinned.values())}
    return {name: pinned[name] for name in own.containers if name in pinned}


def devices_of(pod: Pod, own: PodClaim, used: UsedClaim, container: str) -> list[DeviceId]:
    """Return the claim's devices that the container works on, or with no name, the pod."""
    allocation = used.claim.allocation
    assert allocation is not None
    # A node's own monitor has every device, and does no work on them.
    watched = allocation.shared if pod.belongs_to_node else frozenset()
    part = {request for user, request in own.parts if user == container}
    return [
        device
        for request, device in allocation.devices
        # A subrequest is written as `request/subrequest`.
        if device not in watched and (not part or part & {request, request.partition("/")[0]})
    ]


def far_device(node_data: NodeData) -> Iterator[Finding]:
    is_managed = any(report.pinning.managed for report in node_data.reports)
    for use in uses(node_data):
        if far := use.far:
            numa = IdSet.of(n for d, n in use.devices.items() if n is not None and d in far)
            who = f"container {use.container}" if use.container else "the pod"
            yield node_data.finding(
                FAR_DEVICE,
                Severity.WARNING,
                zone=only(use.cpus),
                pods=[use.pod.full_name],
                expected=f"the devices of claim {use.claim} on NUMA {use.cpus}, with the CPUs of"
                f" {who}",
                seen=f"{len(far)} of {len(use.devices)} on NUMA {numa}: {', '.join(map(str, far))}",
                remedy=_PIN_ANEW if is_managed else ALIGN_CLAIMS,
            )


def unknown_locality(node_data: NodeData) -> Iterator[Finding]:
    """This is info, as nothing may be wrong."""
    if (dra := node_data.dra) is None:
        return
    unknown: defaultdict[tuple[str, bool], dict[DeviceId, set[str]]] = defaultdict(dict)
    for use in uses(node_data):
        for device in (device for device, numa in use.devices.items() if numa is None):
            found = unknown[device.driver, device in dra.devices]
            found.setdefault(device, set()).add(use.pod.full_name)
    for (driver, is_published), found in unknown.items():
        names = first_few(sorted(map(str, found)))
        seen = f"the NUMA node is unknown for {names}"
        remedy = (
            f"have {driver} publish {NUMA_NODE}; a PCI address will do where the agent runs, and"
            " so will a PCIe root shared with a device whose NUMA node is known"
        )
        if not is_published:
            seen += ", as no complete pool of ResourceSlices has them"
            remedy = f"let numawise read the ResourceSlices, and check that {driver} runs here"
        yield _unknown(node_data, (pod for pods in found.values() for pod in pods), seen, remedy)
    if node_data.reports and not node_data.listings:
        report = node_data.reports[0]
        claiming = (pod for pod in node_data.settled if pod.claims)
        if pods := [p for p in claiming if CPU in holding_range(report.pinning, p.shape)[0]]:
            seen = f"the {report.kind} does not say which pod has which CPUs"
            yield _unknown(node_data, (p.full_name for p in pods), seen, "run the agent here")


def _unknown(node_data: NodeData, pods: Iterable[str], seen: str, remedy: str) -> Finding:
    return node_data.finding(
        UNKNOWN_LOCALITY,
        Severity.INFO,
        pods=pods,
        expected="known NUMA nodes for the CPUs and the claimed devices of a pinned pod",
        seen=seen,
        remedy=remedy,
    )
