"""Feeds the allocator with the node's pods, the kubelet's devices and the running containers."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from numawise.admission.kubelet.restore import is_checkpointed
from numawise.admission.managed.devices import without_served
from numawise.admission.pins import pins
from numawise.agent.manage.adoption import Cpusets
from numawise.agent.manage.allocator import Allocator
from numawise.agent.manage.claims import NodeClaims
from numawise.agent.manage.holdings import Holdings, PodRequest, Problem
from numawise.agent.manage.limits import CgroupPlan, RuntimeContainer
from numawise.agent.obstacles import Blocked, Obstacle
from numawise.agent.pods import NodePods
from numawise.agent.snapshots import SeenPod
from numawise.colocation.cores import Allowance
from numawise.host.kubelet import Kubelet, Stamp
from numawise.model.errors import InputError
from numawise.model.headroom import Headroom
from numawise.model.pod import Pod
from numawise.model.records import Checkpoints
from numawise.model.resources import CPU, may_be_device
from numawise.model.shape import PodShape
from numawise.model.state import NodeSetup, PodAllocation

log = logging.getLogger(__name__)


class KubeletPins(Blocked):
    """The kubelet pins too. Two writers of a cpuset would undo each other, so we write nothing."""


def check_owner(source: str, cpu_policy: str | None, memory_policy: str | None) -> None:
    for name, policy in (("cpuManagerPolicy", cpu_policy), ("memoryManagerPolicy", memory_policy)):
        if (policy or "none").lower() != "none":
            raise KubeletPins(
                Obstacle.KUBELET_PINS,
                f"{source}: {name} is {policy}, so the kubelet owns the cpusets and numawise will"
                " not write them: turn that policy off, or run the agent only to observe",
            )


class Manager:
    def __init__(self, allocator: Allocator, kubelet: Kubelet) -> None:
        self.allocator, self.kubelet, self.pods = allocator, kubelet, NodePods()
        self.pods_listed = asyncio.Event()
        self.changed = asyncio.Event()
        """The event that wakes the enforcer when an input changes."""
        self.claims = NodeClaims(kubelet)
        self.claims.slices.subscribe(self.mark_changed)
        self.on_problem: Callable[[Pod, Problem], None] = lambda pod, problem: None
        self.running: frozenset[str] | None = None
        """The UIDs of pods with a container, or None until the runtime has listed them."""
        self.cpusets: Mapping[str, Cpusets] = {}
        """Running cpusets that the checkpoint lacks. They are adopted before any allocation."""
        self.checkpoints = Checkpoints()
        self.stamps: tuple[Stamp, ...] = ()
        self.headroom: Headroom | None = None
        self._allowance: Allowance | None = None
        self.plan: CgroupPlan | None = None
        """What `reconcile` last returned."""
        self._resized: dict[str, PodShape] = {}
        self._inputs: tuple[object, ...] = ()
        self.read_kubelet()

    def set_running(self, uids: Iterable[str]) -> None:
        self.running = frozenset(uids)

    def queue_adoption(self, cpusets: Mapping[str, Cpusets]) -> None:
        self.cpusets = cpusets
        self.mark_changed()

    def mark_changed(self) -> None:
        self.changed.set()

    def confine(self, allowance: Allowance | None) -> None:
        """Keep reclaimed pods and services apart, or with None let them share again."""
        self._allowance = allowance
        self.mark_changed()

    def read_kubelet(self) -> None:
        """Reread changed checkpoints, or raise KubeletPins. No change costs a few `stat` calls."""
        self.claims.read_kubelet()
        if (stamps := self.kubelet.stamps()) == self.stamps:
            return
        try:
            found = self.kubelet.checkpoints(stamps)
        except InputError as error:
            log.warning("cannot read the kubelet's checkpoints", extra={"error": str(error)})
            found = self.checkpoints
        if found:
            check_owner("the kubelet's checkpoints", found.cpu_policy, found.memory_policy)
            self.checkpoints, self.stamps = found, stamps

    def note_resize(self, container: RuntimeContainer) -> bool:
        """Note a resize, which the kubelet applies before the pod's status shows it as granted.

        Return False if the size differs from the pod's spec as last watched.
        """
        seen = self.pods.seen.get(container.pod.uid)
        if seen is None or seen.pod is None:
            return False
        sizes = ((one.name, one.requests.amount(CPU)) for one in seen.pod.shape.containers)
        if (container.name, container.millicpu) not in sizes:
            return False
        if seen.awaits_resize:
            self._resized[container.pod.uid], self._inputs = seen.pod.shape, ()
        return True

    def reconcile(self) -> CgroupPlan:
        """Allocate for changed inputs, which may fsync the checkpoint, and return the plan.

        The same object is returned for as long as nothing changes.
        """
        self.read_kubelet()
        holdings = self.allocator.holdings
        assert holdings, "the node's setup comes first"
        is_due = self.cpusets or self.allocator.failure or self._inputs_of(holdings) != self._inputs
        if is_due and self.running is not None and self.pods_listed.is_set():
            holdings = self._allocate(holdings, self.running)
            self._inputs = self._inputs_of(holdings)
        plan = self.plan
        if not plan or plan.state is not holdings.state or plan.allowance != self._allowance:
            plan = self.plan = CgroupPlan(holdings.state, self._allowance)
        return plan

    def refusal(self, uid: str) -> Problem | None:
        return self.allocator.holdings.refusals.get(uid) if self.allocator.holdings else None

    def awaited(self, container: RuntimeContainer) -> str:
        """Return what a container of an unplaced pod must wait for, or "" if it can start."""
        seen, state = self.pods.seen.get(container.pod.uid), self.allocator.state
        assert state, "the node's setup comes first"
        if seen is None or seen.pod is None or not self.pods_listed.is_set():
            needs = container.seems_to_need_pinning
            return "the API server has not told of the pod yet" if needs else ""
        if not pins(state.setup, seen.pod.shape).bound:
            return ""
        if seen.pod.finished:
            return "the pod has ended"
        if container.pod.uid in self.claims.prepared and self.claims.awaits_slices:
            return "the API server has not listed the node's ResourceSlices yet"
        return "the kubelet lists no devices for it"

    def is_worth_a_wait(self, container: RuntimeContainer) -> bool:
        """Tell whether a container that can start would start better in a moment."""
        uid = container.pod.uid
        has_claims = uid in self.claims.prepared
        if uid in self.pods.seen:
            return has_claims and self.claims.awaits_slices
        # Only the pod's object has the limits of batch work, and says who uses which claim.
        return container.may_be_reclaimed or has_claims

    def _inputs_of(self, holdings: Holdings) -> tuple[object, ...]:
        """Return what allocation depends on, which omits placed pods' container restarts."""
        seen, running = self.pods.seen, self.running or frozenset()
        unplaced = running.difference(seen), running.difference(holdings.shapes)
        setup = holdings.state.setup
        return seen, self.checkpoints, unplaced, setup, self.claims.inputs(setup.machine)

    def _allocate(self, before: Holdings, running: frozenset[str]) -> Holdings:
        seen, setup = self.pods.seen, before.state.setup
        held = {pod.key: pod for pod in self.checkpoints.pods}
        requests = [
            self._request(uid, one, one.pod, setup, held.get(uid), uid in running)
            for uid, one in sorted(seen.items(), key=lambda pair: pair[1].bind_order)
            if one.pod and not one.pod.finished
        ]
        living = {request.pod.key for request in requests}
        # A static pod outlives its mirror, so a pod that is merely unknown is kept while it runs.
        kept = living | (running - seen.keys())
        ended = [pod.key for pod in before.state.pods if pod.key not in kept]
        after = self.allocator.update(requests, ended, self.cpusets)
        self.cpusets = {}
        self._resized = {uid: shape for uid, shape in self._resized.items() if uid in living}
        self._log_changes(before, after)
        return after

    def _request(
        self,
        uid: str,
        seen: SeenPod,
        pod: Pod,
        setup: NodeSetup,
        held: PodAllocation | None,
        runs: bool,
    ) -> PodRequest:
        found = self.claims.locate(uid, without_served(pod, setup), setup.machine)
        admitted, shape = seen.decided or runs, found.pod.shape
        devices = {c.name: c.devices for c in held.containers} if held else {}
        wanted = {name for name in shape.container_requests if may_be_device(name)}
        # Whether a resource that no plugin is known to offer is a device shows only at admission.
        is_known = admitted or wanted <= setup.devices_by_resource.keys()
        is_picked = not wanted or (is_known and is_checkpointed(setup, shape, held))
        # By the time that the runtime is asked for a container, the kubelet has said all it will.
        awaits_claims = bool(found.doubt) and (not runs or self.claims.awaits_slices)
        return PodRequest(
            found.pod if pod.uid == uid else replace(found.pod, uid=uid),
            devices if is_picked else None,
            admitted,
            seen.awaits_resize and self._resized.get(uid) != pod.shape,
            awaits_claims,
            found.doubt if len(setup.machine.numa_nodes) > 1 else "",
        )

    def _log_changes(self, before: Holdings, after: Holdings) -> None:
        if after.state is not before.state:
            for held in set(after.holders()) - set(before.holders()):
                numa = held.numa(after.state.setup.machine)
                fields = {"pod": after.names[held.key], "cpus": str(held.cpus), "numa": str(numa)}
                log.info("placed", extra=fields)
            for key in before.names.keys() - after.names.keys():
                log.info("released", extra={"pod": before.names[key]})
        for old, new in ((before.refusals, after.refusals), (before.warnings, after.warnings)):
            for uid, problem in new.items():
                seen = self.pods.seen.get(uid)
                if seen and seen.pod and (uid not in old or old[uid].reason != problem.reason):
                    fields = {"pod": seen.pod.full_name, "cause": problem.message}
                    log.warning(problem.reason, extra=fields)
                    self.on_problem(seen.pod, problem)
