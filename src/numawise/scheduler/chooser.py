"""Filtering and scoring of the nodes offered for a pod, apart from any protocol."""

import time
from collections.abc import Sequence

from msgspec import Struct

from numawise.admission.pins import may_need_alignment
from numawise.model.pod import Pod
from numawise.placement.constraints import is_discouraged
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.ledger.reservations import Reservation
from numawise.scheduler.preemptor import Preemptor
from numawise.scheduler.waiting import Waiting

SMALLEST_SAMPLE = 100
"""kube-scheduler offers fewer nodes than this only when it has looked at them all."""
EXPLAINED_NODES = 5  # an event is cut at 1,024 characters
_NO_ROOM = "had no room that their kubelet would admit the pod to"
_NO_HEADROOM = "had no headroom or room for the pod"


class Refusal(Struct, frozen=True):
    message: str
    permanent: bool = False
    """Whether the refusal would remain even if other pods left."""


class Choice(Struct, frozen=True):
    """The nodes that a pod may go to, the best first, and why others were refused."""

    nodes: list[str] = []
    refusals: dict[str, Refusal] = {}
    error: str = ""
    """Why no choice could be made; empty if one was."""


class Chooser:
    def __init__(self, ledger: Ledger, waiting: Waiting, preemptor: Preemptor) -> None:
        self._ledger, self._waiting, self._preemptor = ledger, waiting, preemptor
        self._asked_nominee = ""

    def answer(self, pod: Pod, offered: list[str]) -> Choice:
        """Filter for a pod that is not to be placed: nothing is reserved, queued or evicted."""
        if (node := self._ledger.node_of(pod.key)) and node in offered:
            return Choice([node])  # an earlier bind landed after kube-scheduler gave up on it
        return self._choice(pod, offered, list(self._ledger.fitting(pod, offered)))

    async def filter(self, pod: Pod, offered: list[str]) -> Choice:
        ledger = self._ledger
        if ledger.node_of(pod.key):
            return self.answer(pod, offered)
        earlier = ledger.reservations.of(pod.key)
        if earlier and earlier.preempting and earlier.node in offered and ledger.is_ready(earlier):
            # The room is its own, even if a later preemptor has reserved it too.
            self._waiting.remove(pod.key)
            ledger.reservations.reserve(pod, earlier.node, time.monotonic())
            return Choice([earlier.node])
        ledger.reservations.release(pod.key)
        if self._has_preferences(pod, offered):
            names = list(ledger.fitting(pod, offered))
        else:
            names = [candidate.view.node.name for candidate in ledger.best(pod, 1, offered)]
        if not names:
            return await self._refuse(pod, offered, earlier)
        self._waiting.remove(pod.key)
        choice = self._choice(pod, offered, names)
        if len(names) == 1:
            ledger.reservations.reserve(pod, names[0], time.monotonic())
        return choice

    def prioritize(self, pod: Pod, offered: list[str]) -> dict[str, int]:
        """Score the nodes. Beside kube-scheduler's scores, alignment weighs more than strategy."""
        with self._ledger.reservations.set_aside(pod.key):
            return self._scores(pod, offered)

    def _scores(self, pod: Pod, offered: list[str]) -> dict[str, int]:
        tiers = self._ledger.fitting(pod, offered)
        scores, index = dict.fromkeys(offered, 0), self._ledger.index(offered)
        costs, best = index.costs(pod, tiers), min(tiers.values(), default=0)
        for (name, tier), cost in zip(tiers.items(), costs, strict=True):
            base = 7 if tier == best else 0
            share = min(index.score(pod, cost, costs[0]), 100) / 100
            # kube-scheduler's scores are blind to headroom, so there ours has the whole range.
            batch = pod.shape.is_reclaimed and not may_need_alignment(pod.shape)
            scores[name] = round(10 * share) if batch else base + round(3 * share)
        return scores

    def _has_preferences(self, pod: Pod, offered: Sequence[str]) -> bool:
        """Tell whether kube-scheduler's own scores should have a say."""
        ordinary = not (may_need_alignment(pod.shape) or pod.shape.is_reclaimed)
        if pod.constraints.has_preferences or (pod.controller and ordinary):
            return True  # kube-scheduler spreads a controller's replicas by default
        tainted = self._ledger.softly_tainted
        entries = map(self._ledger.entry, tainted and tainted.intersection(offered))
        return any(e and e.node and is_discouraged(e.node, pod.constraints) for e in entries)

    async def _refuse(self, pod: Pod, offered: list[str], earlier: Reservation | None) -> Choice:
        choice = self._choice(pod, offered, [])
        # Nodes are offered only if the pod fits them by totals, headroom aside.
        otherwise = pod.constraints.invalid or pod.shape.uses_headroom
        self._waiting.add(pod, on_numa=bool(offered) and not otherwise)
        if earlier and earlier.preempting and not self._ledger.is_futile(earlier):
            self._ledger.reservations.restore(earlier)
            if self._ledger.is_ready(earlier):  # yet it was not offered
                self._waiting.bar(pod, earlier.node)
            return _with_note(choice, earlier.node)
        sampled = len(offered) >= SMALLEST_SAMPLE
        tried = not sampled or self._waiting.was_nominated(pod)
        if earlier and tried and earlier.node not in offered:
            self._waiting.bar(pod, earlier.node)
        if sampled and self._waiting.retry_if_room(pod):
            return choice
        if offered == [pod.nominated_node] and self._asked_nominee != pod.key:
            self._asked_nominee = pod.key
            return choice  # kube-scheduler asks again at once, about all nodes
        self._asked_nominee = ""
        if self._preemptor.may_evict_for(pod):
            # Room may have appeared that kube-scheduler has yet to hear of.
            if not pod.constraints.has_unevaluated_rules and self._waiting.retry_if_room(pod):
                return choice
            if plan := await self._preemptor.make_room(pod, self._open_to(pod, offered)):
                return _with_note(choice, plan.node)
        if pod.nominated_node and not self._ledger.reservations.of(pod.key):
            self._waiting.nominate(pod, None)
        return choice

    def _open_to(self, pod: Pod, offered: list[str]) -> list[str]:
        """Return the nodes that kube-scheduler would allow if they had room."""
        if pod.constraints.has_unevaluated_rules:
            return offered
        closed = set(self._waiting.barred(pod)).difference(offered)
        return [name for name in self._ledger.names() if name not in closed]

    def _choice(self, pod: Pod, offered: list[str], names: list[str]) -> Choice:
        """Add reasons if no node is left, when kube-scheduler shows them, or if nodes are few."""
        if names and len(offered) > EXPLAINED_NODES:
            return Choice(names)
        lack = _NO_HEADROOM if pod.shape.uses_headroom else _NO_ROOM
        refusals = dict.fromkeys((n for n in offered if n not in names), Refusal(f"node(s) {lack}"))
        for name in list(refusals)[:EXPLAINED_NODES]:
            if (found := self._ledger.why_not(pod, name)) is None:
                refusals[name] = Refusal("node(s) were not yet known to numawise")
            elif found.fits:
                del refusals[name]
            else:
                refusals[name] = Refusal(f"{found.reason}: {found.message}", found.permanent)
        return Choice(names, refusals)


def _with_note(choice: Choice, node: str) -> Choice:
    if (refusal := choice.refusals.get(node)) and not refusal.permanent:
        choice.refusals[node] = Refusal(f"{refusal.message}; room is being made for the pod")
    return choice
