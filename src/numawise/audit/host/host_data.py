"""The input of the rules of `audit --host`."""

from collections.abc import Iterable
from functools import cached_property

from numawise.audit.claim_store import ClaimStore
from numawise.audit.host.claimed import with_claimed
from numawise.audit.host.containers import holders, running_containers
from numawise.audit.host.locality import Locality, localities
from numawise.model.dra import Slice
from numawise.model.finding import Finding, Severity
from numawise.model.host import Host
from numawise.model.kubelet import CpuPolicy


class HostAudit:
    def __init__(self, host: Host) -> None:
        self.host, self.holders = host, holders(host)
        self.containers = running_containers(host, self.holders)
        self.pinned = [one for one in self.containers if one.record.cpus]
        self.kubelet_pins = host.checkpoints.cpu_policy == CpuPolicy.STATIC
        self.owner = "the agent" if host.managed else "the kubelet"

    @cached_property
    def claims(self) -> ClaimStore:
        store = ClaimStore()
        for one in self.host.dra:
            if isinstance(one, Slice):
                store.put_slice(one.name, one)
            else:
                store.put_claim((one.namespace, one.name), one)
        for pod in (self.host.pods or {}).values():
            store.put_pod(pod.full_name, pod)
        return store

    @cached_property
    def localities(self) -> list[Locality]:
        host, containers = self.host, self.containers
        if dra := self.claims.on(host.name, host.machine, (host.pods or {}).values()):
            containers = with_claimed(host, dra, containers)
        return list(localities(host.machine, containers))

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
