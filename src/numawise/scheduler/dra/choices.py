"""Choosing a pod's devices once its node is chosen.

kube-scheduler reads a claim before it asks us, so we write the allocation and refuse every node.
The claim's change wakes the pod, and on that try its node is passed.
"""

import logging
import time

from msgspec import Struct

from numawise.formats.objects.kinds import PODS
from numawise.kube.client import ApiError
from numawise.kube.events import Recorder
from numawise.model.dra import DeviceId
from numawise.model.fit import Fit
from numawise.model.pod import Pod
from numawise.placement.claims import needs_on
from numawise.placement.constraints import is_discouraged
from numawise.placement.fit import fit
from numawise.scheduler.chooser import Choice
from numawise.scheduler.dra.writer import Writer, until
from numawise.scheduler.ledger.backlog import RETURN_SECONDS
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.refusals import Refusal
from numawise.scheduler.waiting import Waiting

log = logging.getLogger(__name__)

_PATIENCE = 1.0  # how long kube-scheduler, and so every other pod, waits for a watch
_SKEW_SECONDS = 0.5  # how far kube-scheduler's watch may be behind ours
_PASSED_SECONDS = 15.0  # how long it may take to store an allocation of its own
_WRITTEN = "numawise has chosen the pod's devices, and binds it on the next try"
_BUSY = "the pod's devices are chosen once the node's other claims are stored"


class _Awaited(Struct):
    since: float
    is_told: bool = False
    """Whether the pod's status says yet that its devices are chosen."""


class Choices:
    def __init__(self, ledger: Ledger, waiting: Waiting, writer: Writer, events: Recorder) -> None:
        self._ledger, self._waiting, self._writer, self._events = ledger, waiting, writer, events
        self._passed: dict[str, tuple[frozenset[str], float]] = {}
        """By pod, the nodes on which kube-scheduler may be allocating for it, and since when."""
        self._clashed: dict[str, dict[str, DeviceId]] = {}
        """By pod and node, a device that it was given although another claim had it."""
        self._awaited: dict[str, _Awaited] = {}
        """The pods to come back for their devices."""
        self._lacking: set[str] = set()
        """The pods refused for an object that kube-scheduler has seen and we have not."""
        self._preferred: dict[str, str] = {}
        """By pod, the node that kube-scheduler scored best, or "" while it is being asked."""
        self._asked_nominee = self._written = ""

    def stored(self, key: str) -> bool:
        """Call this once our watch shows the pod's claims. Tell if kube-scheduler allocated."""
        return self._passed.pop(key, None) is not None

    def forget(self, key: str) -> None:
        self.stored(key)
        self._give_up(key)
        self._lacking.discard(key)
        self._clashed.pop(key, None)
        self._preferred.pop(key, None)

    def on_verdict(self, key: str, message: str) -> None:
        """Notice a try that one of kube-scheduler's own filters ended, as we are not asked."""
        if (awaited := self._awaited.get(key)) and _WRITTEN in message:
            awaited.is_told = True
        elif awaited and awaited.is_told:
            self._give_up(key)

    def review(self, now: float) -> None:
        """Act on objects that have gone or come, for which kube-scheduler tries no pod.

        Also keep the room of the pods that are still on their way back through its queue.
        """
        claims = self._ledger.claims
        for key in self._awaited.keys() | self._lacking:
            if (pod := claims.waiting.get(key)) and claims.is_lacking(pod):
                self._give_up(key)
            elif pod and key in self._lacking:
                self._lacking.remove(key)
                self._waiting.call(pod, None, with_gang=False)
            elif pod and self._ledger.backlog.holds_up(pod.priority, self._awaited[key].since, now):
                self._ledger.reservations.prolong(key, now + RETURN_SECONDS)

    def _give_up(self, key: str) -> None:
        """Stop keeping the pod's room, so that its claims are cleared. A gang keeps its own."""
        own = self._ledger.reservations.of(key)
        if self._awaited.pop(key, None) and own and not own.is_seat:
            self._ledger.reservations.release(key)

    def take_scored(self, key: str, node: str) -> bool:
        """Note kube-scheduler's node, and tell whether it allocated only so as to name one."""
        if was_asked := self._preferred.get(key) == "":
            self._preferred[key] = node
        return was_asked

    def recall(self, pod: Pod, node: str) -> None:
        """Have the pod retried, with this node among those offered."""
        self._waiting.call(pod, node, with_gang=False)

    def clash(self, pod: Pod, node: str) -> str:
        """Say which device the pod has, or would get again, that another claim has too.

        Once one of two such claims is cleared, kube-scheduler takes the device for free.
        """
        claims, earlier = self._ledger.claims, self._clashed.get(pod.key, {}).get(node)
        if device := claims.given_twice(pod, node):
            self._clashed.setdefault(pod.key, {})[node] = device
        elif earlier and self._to_allocate(pod, [node]) and not self._chosen(pod, node):
            device = earlier if earlier in claims.held_by_others(pod, node) else None
        rule = "all DRA pods of a node must use one scheduler"
        return f"the pod was given {device}, which another claim has: {rule}" if device else ""

    def open_to(self, pod: Pod, offered: list[str]) -> list[str]:
        clashed = self._clashed.get(pod.key, ())
        return [node for node in offered if not (node in clashed and self.clash(pod, node))]

    async def resume(self, pod: Pod, offered: list[str], with_gang: bool) -> Choice | None:
        """Answer for a pod whose devices we chose. Return None if its node is yet to be chosen."""
        ledger, key = self._ledger, pod.key
        self.stored(key)
        # After a refusal of the nominated node it asks again, without reading the claims anew.
        is_repeat, self._asked_nominee = self._asked_nominee == key, ""
        if is_repeat and self._written == key:
            return self._refused(offered, _WRITTEN)
        self._written = ""
        self._awaited.pop(key, None)
        self._lacking.discard(key)
        if offered == [pod.nominated_node] and not is_repeat:
            self._asked_nominee = key
        named = sum(not own.extended for own in pod.claims)
        await until(
            lambda: len(ledger.claims.of(pod)) >= named and self._is_settled(pod), _PATIENCE
        )
        if offered and (clash := self.clash(pod, offered[0])) and not self.open_to(pod, offered):
            ledger.reservations.release(key)
            return self._refused(offered, clash)  # kube-scheduler clears it, to try elsewhere
        own, claims = ledger.reservations.of(key), ledger.claims.of(pod).values()
        if not (own and any(one.allocation and one.allocated_for == pod.uid for one in claims)):
            return None
        # Choosing again would put it behind the pods whose devices were chosen after its own.
        return Choice([own.node]) if own.node in offered and not with_gang else None

    async def complete(
        self, pod: Pod, offered: list[str], choice: Choice, with_gang: bool
    ) -> Choice:
        """Return the choice if the pod may go on. Or else see to its devices, and refuse."""
        if not (choice.nodes or with_gang) and self._ledger.claims.is_lacking(pod):
            self._lacking.add(pod.key)
        if not choice.nodes or not (open_nodes := self._to_allocate(pod, choice.nodes)):
            return self._passing(choice)
        preferred = self._preferred.get(pod.key)
        node = preferred if preferred and preferred in choice.nodes else choice.nodes[0]
        is_ours = self._chosen(pod, node) is not None
        if is_ours and not preferred and self._needs_scores(pod, choice.nodes):
            self._preferred[pod.key] = ""
            await until(lambda: self._quiet(choice.nodes) == choice.nodes, _PATIENCE)
        elif is_ours:
            self._reserve(pod, node)
            try:
                written = await self._allocate(pod, node)
                return self._refused(offered, _WRITTEN if written else self._later(pod, with_gang))
            except ApiError as error:
                fields = {"pod": pod.full_name, "why": str(error)}
                if error.status in (0, 404, 409, 429) or error.status >= 500:
                    log.info("a claim was not allocated", extra=fields)
                    return self._refused(offered, self._later(pod, with_gang))
                log.warning("cannot allocate a claim; kube-scheduler will", extra=fields)
                message = f"kube-scheduler picks the devices, as numawise may not: {error}"
                involved = PODS.reference(pod.namespace, pod.name, pod.uid)
                self._events.record(involved, "DevicesNotChosen", message, warning=True)
                choice, open_nodes = Choice([node]), [node]

        # kube-scheduler allocates. It must know of all that we have allocated on the node.
        if not await until(lambda: self._quiet(choice.nodes), _PATIENCE):
            self._reserve(pod, node)  # so that nobody is evicted for it elsewhere
            return self._refused(offered, self._later(pod, with_gang))
        quiet = self._quiet(choice.nodes)
        self._passed[pod.key] = frozenset(open_nodes).intersection(quiet), time.monotonic()
        return self._passing(Choice(quiet, choice.refusals))

    def _quiet(self, nodes: list[str]) -> list[str]:
        return [node for node in nodes if self._writer.quiet_for(node) > _SKEW_SECONDS]

    def _reserve(self, pod: Pod, node: str) -> None:
        reservations = self._ledger.reservations
        if not ((own := reservations.of(pod.key)) and own.node == node):
            reservations.reserve(pod, node, time.monotonic())

    def _needs_scores(self, pod: Pod, nodes: list[str]) -> bool:
        """Tell whether the pod has wishes that only kube-scheduler weighs, once it has nodes."""
        entry = self._ledger.entry(nodes[0])
        is_tainted = bool(entry and entry.node and is_discouraged(entry.node, pod.constraints))
        return len(nodes) > 1 and (pod.constraints.has_preferences or is_tainted)

    def _passing(self, choice: Choice) -> Choice:
        if choice.nodes:
            self._asked_nominee = ""
        return choice

    async def _allocate(self, pod: Pod, node: str) -> bool:
        """Write the pod's claims, or return False if that must wait."""
        ledger = self._ledger
        await until(lambda: self._is_calm(node), _PATIENCE)
        found, claims = self._chosen(pod, node), ledger.claims.of(pod)
        if not (found and self._is_calm(node) and self._is_settled(pod)):
            return False
        if not all(one.name in claims for one in found.claims):
            return False
        chosen, self._written = [one for one in found.claims if one.is_new], pod.key
        for one in chosen:
            await self._writer.allocate(claims[one.name], one, pod, node)
        self._awaited[pod.key] = _Awaited(now := time.monotonic())
        ledger.reservations.prolong(pod.key, now + RETURN_SECONDS)
        await until(lambda: self._is_settled(pod), _PATIENCE)  # then kube-scheduler has it too
        return True

    def _to_allocate(self, pod: Pod, nodes: list[str]) -> list[str]:
        """Return the nodes on which some claim of the pod has yet to be allocated."""
        ledger = self._ledger
        pod = ledger.claims.resolved(pod)
        views = filter(None, (entry.view() for entry in filter(None, map(ledger.entry, nodes))))
        return [v.node.name for v in views if any(not n.allocation for n in needs_on(v, pod))]

    def _chosen(self, pod: Pod, node: str) -> Fit | None:
        """Return the verdict with devices for all open claims, or None if one is not ours."""
        entry, pod = self._ledger.entry(node), self._ledger.claims.resolved(pod)
        if entry is None or (view := entry.view_for(pod.key)) is None:
            return None
        needs = [need for need in needs_on(view, pod) if not need.allocation]
        wanted = {need.name for need in needs if need.requests}  # kube-scheduler does the empty
        if not wanted or any(need.unknown or not need.ours for need in needs):
            return None
        found = fit(view, pod)
        return found if {one.name for one in found.claims if one.is_new} == wanted else None

    def _is_settled(self, pod: Pod) -> bool:
        return not self._writer.is_unsettled(self._ledger.claims.of(pod).values())

    def _is_calm(self, node: str) -> bool:
        """Tell whether our watch shows every allocation on the node that is or will be stored."""
        earliest = time.monotonic() - _PASSED_SECONDS
        self._passed = {key: one for key, one in self._passed.items() if one[1] > earliest}
        passed = any(node in nodes for nodes, _ in self._passed.values())
        return not passed and self._writer.quiet_for(node) > 0

    def _later(self, pod: Pod, with_gang: bool) -> str:
        self._waiting.call(pod, None, with_gang=with_gang)
        return _BUSY

    def _refused(self, offered: list[str], message: str) -> Choice:
        return Choice([], dict.fromkeys(offered, Refusal(message, permanent=True)))
