"""Rules about who holds DRA devices, and who hands them out. They need no node report."""

import shlex
from collections import Counter
from collections.abc import Iterator

from numawise.audit.claim_store import UsedClaim
from numawise.audit.node_data import NodeData
from numawise.cluster.dra.rivals import competes, rival_schedulers, scheduler_of
from numawise.model.errors import counted
from numawise.model.finding import Finding, Severity

DOUBLE_CLAIM = "DeviceClaimedTwice"
RIVAL_SCHEDULERS = "RivalSchedulers"
STRANDED_CLAIM = "StrandedClaim"
CPU_DRIVER = "CpuDriverConflict"
_CPU_DRIVERS = ("dra.cpu",)
_ONE_SCHEDULER = "give all of a node's DRA pods the same schedulerName"


def double_claim(node_data: NodeData) -> Iterator[Finding]:
    if (dra := node_data.dra) is None:
        return
    for device, claims in sorted(dra.doubles.items()):
        yield node_data.finding(
            DOUBLE_CLAIM,
            Severity.ERROR,
            zone=dra.numa_of(device),
            pods=(pod.full_name for one in claims for pod in one.pods),
            expected=f"one claim on {device}",
            seen=f"{len(claims)} claims hold it: {' and '.join(map(_with_pods, claims))}",
            remedy="keep the claim whose pod runs, and delete the pods of the others, or the claim"
            f" if it has none; then {_ONE_SCHEDULER}",
        )


def _with_pods(used: UsedClaim) -> str:
    pods = "; ".join(f"pod {pod.full_name}, scheduler {scheduler_of(pod)}" for pod in used.pods)
    return f"{used.name} ({pods or 'no pod'})"


def rivals(node_data: NodeData) -> Iterator[Finding]:
    if node_data.dra and (names := rival_schedulers(node_data.dra.pods)):
        pods = list(filter(competes, node_data.dra.pods))
        counts = Counter(map(scheduler_of, pods))
        yield node_data.finding(
            RIVAL_SCHEDULERS,
            Severity.WARNING,
            pods=(pod.full_name for pod in pods),
            expected="one scheduler for the node's DRA pods, as each allocates without seeing what"
            " another is about to take, so two can give out the same device",
            seen=f"{len(pods)} DRA pods: {', '.join(f'{counts[n]} of {n}' for n in names)}",
            remedy=f"{_ONE_SCHEDULER}, or keep each scheduler's on nodes of their own",
        )


def stranded_claim(node_data: NodeData) -> Iterator[Finding]:
    for used in node_data.dra.own if node_data.dra and node_data.all_pods_known else ():
        claim = used.claim
        if not (claim.allocation and claim.allocated_for) or claim.reserved_for:
            continue
        # A pod from a file may have no UID, and may then be the one.
        if any(pod.uid in (claim.allocated_for, "") for pod in used.pods):
            continue
        devices = [str(device) for _, device in claim.allocation.devices]
        patch = '{"status":{"allocation":null}}'
        command = ["kubectl", "patch", "resourceclaim", "-n", claim.namespace, claim.name]
        command += "--subresource=status", "--type=merge", "-p", patch
        yield node_data.finding(
            STRANDED_CLAIM,
            Severity.WARNING,
            expected=f"no devices for claim {used.name}, which no pod reserves",
            seen=f"it holds {len(devices)} ({', '.join(devices)}) that numawise allocated for the"
            f" pod with UID {claim.allocated_for}, which has finished or is gone",
            remedy=f"check that numawise's scheduler runs, or free them: {shlex.join(command)}",
        )


def cpu_driver(node_data: NodeData) -> Iterator[Finding]:
    devices = node_data.dra.devices if node_data.dra else ()
    for driver, count in Counter(d.driver for d in devices if d.driver in _CPU_DRIVERS).items():
        yield node_data.finding(
            CPU_DRIVER,
            Severity.WARNING,
            expected="CPUs pinned only by the kubelet or the agent, which numawise can predict",
            seen=f"{driver} publishes {counted(count, 'CPU device')} here, and pins"
            " containers itself in place of the kubelet's CPU manager",
            remedy=f"remove {driver} from this node, or keep numawise's agent and pods off it",
        )
