"""The input of the rules of `audit --host`."""

from collections.abc import Iterable
from functools import cached_property

from numawise.audit.host.containers import holders, running_containers
from numawise.audit.host.locality import Locality, localities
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
    def localities(self) -> list[Locality]:
        return list(localities(self.host.machine, self.containers))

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
