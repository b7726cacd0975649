"""Takes idle priority back where it would close the node.

Before Linux 6.12, cgroup v2 shows an idle cgroup's weight as 0. A kubelet that copies weights into
pods' statuses subtracts 1 from it, unsigned, and kube-scheduler then finds the node's CPU used up.
"""

import logging
from collections.abc import Iterable

from numawise.agent.manage.limits import LEAST_WEIGHT, CgroupPlan, RuntimePod
from numawise.host.cgroups import Cgroups

log = logging.getLogger(__name__)


class IdlePods:
    """The pods whose cgroups may be idle. They stay so while their containers wait to restart."""

    def __init__(self, cgroups: Cgroups | None) -> None:
        self.are_weightless = False
        """True once an idle pod had to be given a weight."""
        self._cgroups = cgroups
        self._pods: dict[str, RuntimePod] = {}

    def add(self, pods: Iterable[RuntimePod]) -> None:
        self._pods |= {pod.uid: pod for pod in pods}

    def listed(self) -> list[RuntimePod]:
        return list(self._pods.values())

    def check(self, plan: CgroupPlan, pod: RuntimePod) -> None:
        try:
            self.weigh(plan, pod)
        except (OSError, ValueError) as error:
            fields = {"pod": pod.full_name, "error": str(error)}
            log.warning("cannot check the weight of an idle pod", extra=fields)

    def weigh(self, plan: CgroupPlan, pod: RuntimePod) -> None:
        """Give the pod the least weight if it has none and needs one, or else go on watching it."""
        self._pods[pod.uid] = pod
        cgroup = self._cgroups.find(pod.cgroup) if self._cgroups else None
        try:
            now = cgroup.read(LEAST_WEIGHT) if cgroup else LEAST_WEIGHT
            if cgroup and now.shares == 0 and plan.needs_weights:
                cgroup.write(now := LEAST_WEIGHT)
                self.are_weightless = True
                log.info("set the least weight in place of cpu.idle", extra={"pod": pod.full_name})
        except FileNotFoundError:
            now = LEAST_WEIGHT
        if not now.idle:
            del self._pods[pod.uid]
