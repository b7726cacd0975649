"""The audit's data on one node, and what its pods should have allocated."""

from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

from msgspec import Struct

from numawise.admission.pins import Pins, pins
from numawise.audit.claim_store import NodeClaims
from numawise.cluster.unknown import WhyUnknown
from numawise.cluster.view import NodeView
from numawise.model.cluster import Node
from numawise.model.finding import Finding, Severity
from numawise.model.pod import Pod
from numawise.model.qos import QosClass
from numawise.model.raw_report import Holder, RawReport, Unreadable
from numawise.model.resources import CPU, Resources, describe_amount, is_memory
from numawise.model.shape import PodShape
from numawise.model.state import NodeSetup

Held = tuple[Holder, Pod | None]


class Pool(Struct, frozen=True):
    label: str
    name: str
    settings: tuple[tuple[str, str], ...] = ()
    """The most common value of each setting in the pool."""


class NodeData(Struct, frozen=True, kw_only=True, dict=True):
    name: str
    reports: tuple[RawReport, ...] = ()
    """The node's reports, the most exact first."""
    node: Node | None = None
    nodes_given: bool = True
    pods: tuple[Pod, ...] | None = None
    """The pods bound to the node, finished or not. None if the input has no Pods."""
    starting: frozenset[str] = frozenset()
    """The names of Pending pods, which the kubelet may not have admitted yet."""
    unreadable: tuple[Unreadable, ...] = ()
    agent_alive: bool | None = None
    """Whether the agent's Lease is current, or None if Leases are unknown."""
    pool: Pool | None = None
    unknown: WhyUnknown | None = None
    view: NodeView | None = None
    """The node as the scheduler sees it."""
    dra: NodeClaims | None = None
    """None on a cluster without DRA."""

    @cached_property
    def all_pods_known(self) -> bool:
        return self.pods is not None and not any(one.kind == "Pod" for one in self.unreadable)

    @cached_property
    def running(self) -> list[Pod]:
        return [pod for pod in self.pods or () if not pod.finished]

    @cached_property
    def settled(self) -> list[Pod]:
        staying = [pod for pod in self.running if not pod.terminating]
        return (
            [p for p in staying if p.full_name not in self.starting] if self.starting else staying
        )

    @cached_property
    def by_name(self) -> dict[str, Pod]:
        return {pod.full_name: pod for pod in self.pods or ()}

    @cached_property
    def _by_uid(self) -> dict[str, Pod]:
        return {pod.uid: pod for pod in self.pods or () if pod.uid}

    def pod_of(self, holder: Holder) -> Pod | None:
        """Find the pod by UID, or by name if a UID is missing or the pod is a mirror pod."""
        if pod := self._by_uid.get(holder.uid):
            return pod
        pod = self.by_name.get(holder.name)
        return pod if pod and (pod.mirror or not pod.uid or not holder.uid) else None

    @cached_property
    def listings(self) -> list[tuple[RawReport, list[Held]]]:
        """Each report that lists pods, with its entries whose pods may still be running."""
        return [
            (one, list(self._living(one.holders)))
            for one in self.reports
            if one.holders is not None
        ]

    def _living(self, holders: Iterable[Holder]) -> Iterator[Held]:
        for holder in holders:
            pod = self.pod_of(holder)
            if not pod.finished if pod else self._may_live(holder):
                yield holder, pod

    def _may_live(self, holder: Holder) -> bool:
        # A static pod's UID is a hash without hyphens, and it runs with or without a mirror.
        static = holder.name.endswith(f"-{self.name}") and len(holder.uid) == 32
        return self.pods is None or static or any(u.name == holder.name for u in self.unreadable)

    def finding(
        self,
        rule: str,
        severity: Severity,
        *,
        expected: str,
        seen: str,
        remedy: str,
        zone: int | None = None,
        pods: Iterable[str] = (),
    ) -> Finding:
        return Finding(
            rule=rule,
            severity=severity,
            node=self.name,
            zone=zone,
            pods=tuple(sorted(set(pods))),
            expected=expected,
            seen=seen,
            remedy=remedy,
        )


def is_numa_binding(pod: Pod | None) -> bool:
    """Tell whether the pod is `numa_binding`. Batch and system pods may run beside any other."""
    if pod is None:
        return False
    qos = pod.shape.qos
    return qos.numa_binding and qos.level not in (QosClass.RECLAIMED, QosClass.SYSTEM)


def belongs_in(report: RawReport, pod: Pod) -> bool:
    """Tell whether a report that lists pods must list this one."""
    if report.unlisted_label and report.unlisted_label in dict(pod.labels):
        return False
    least, _ = holding_range(report.pinning, pod.shape)
    return bool(least) or (report.binding_only and is_numa_binding(pod))


def holding_range(setup: NodeSetup, shape: PodShape) -> tuple[Resources, Resources]:
    """Return the least and the most that a report may show for a running pod.

    podresources hides what init containers keep, and the kubelet may reuse none of it.
    """
    pinned = pins(setup, shape)
    return (pinned.held, pinned.held) if setup.managed else _kubelet_range(pinned)


@lru_cache(maxsize=8192)
def _kubelet_range(pinned: Pins) -> tuple[Resources, Resources]:
    most = Resources.total(pinned.containers)
    # The devices of a pod that is admitted as one come only as each container is created.
    least = pinned.pod_level if pinned.as_one else pinned.running
    return least, Resources((name, most[name]) for name in pinned.held)


def amount_text(resource: str, amount: int) -> str:
    """Return text such as `2 CPUs`, `1Gi of memory` or `3 example.com/gpu`."""
    number = describe_amount(resource, amount)
    if resource == CPU:
        return f"{number} CPU" + "s" * (amount != 1000)
    return f"{number} of {resource}" if is_memory(resource) else f"{number} {resource}"


def check_writer(report: RawReport) -> str:
    return f"read the log of the program that writes the {report.kind}, and restart it"
