"""Filtering and scoring of the nodes offered for a pod, apart from any protocol."""

import time
from collections.abc import Sequence

from msgspec import Struct

from numawise.admission.pins import may_need_alignment
from numawise.model.job import Job
from numawise.model.pod import Pod
from numawise.placement.constraints import is_discouraged
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.ledger.reservations import Reservation
from numawise.scheduler.pacing import Pacer, within
from numawise.scheduler.preemptor import Preemptor
from numawise.scheduler.refusals import EXPLAINED_NODES, Refusal, Refusals
from numawise.scheduler.scores import node_scores
from numawise.scheduler.waiting import Waiting

# kube-scheduler gives up after 5 s. If finding every node takes long, it chooses among a few.
_ALL_SECONDS, _FEW_NODES = 1.0, 10


class Choice(Struct, frozen=True):
    """The nodes that a pod may go to, the best first, and why others were refused."""

    nodes: list[str] = []
    refusals: dict[str, Refusal] = {}
    error: str = ""
    """Why no choice could be made; empty if one was."""


class Chooser:
    def __init__(self, ledger: Ledger, waiting: Waiting, preemptor: Preemptor) -> None:
        self._ledger, self._waiting, self._preemptor = ledger, waiting, preemptor
        self._refusals, self._pacer = Refusals(ledger), Pacer()
        self._asked_nominee = ""

    def forget(self, key: str) -> None:
        self._waiting.remove(key)
        self._refusals.forget(key)

    async def answer(self, pod: Pod, offered: list[str]) -> Choice:
        """Filter for a pod that is not to be placed: nothing is reserved, queued or evicted."""
        if (node := self._ledger.node_of(pod.key)) and node in offered:
            return Choice([node])  # an earlier bind landed after kube-scheduler gave up on it
        fitting = await self._pacer.run(self._ledger.fitting(pod, offered))
        return self._choice(pod, offered, list(fitting))

    async def filter(self, pod: Pod, offered: list[str]) -> Choice:
        ledger = self._ledger
        if ledger.node_of(pod.key):
            return await self.answer(pod, offered)
        earlier = ledger.reservations.of(pod.key)
        if earlier and earlier.preempting and earlier.node in offered and ledger.is_ready(earlier):
            # The room is its own, even if a later preemptor has reserved it too.
            self.forget(pod.key)
            ledger.reservations.reserve(pod, earlier.node, time.monotonic())
            return Choice([earlier.node])
        if earlier and earlier.preempting and not ledger.is_futile(earlier):
            return await self._pacer.run(self._while_victims_leave(pod, offered, earlier))
        choice, preempt = await self._pacer.run(self._choose(pod, offered, earlier))
        if preempt:
            await self._preemptor.make_room(pod, self._open_to(pod, offered))
        reservation = ledger.reservations.of(pod.key)
        if reservation and reservation.preempting:
            return _with_note(choice, reservation.node)
        return choice

    async def prioritize(self, pod: Pod, offered: list[str]) -> dict[str, int]:
        with self._ledger.reservations.set_aside(pod.key):
            tiers = await self._pacer.run(self._ledger.fitting(pod, offered))
            return dict.fromkeys(offered, 0) | node_scores(self._ledger.index(), pod, tiers)

    def _accept(self, pod: Pod, offered: list[str]) -> Job[Choice | None]:
        """Find the nodes to answer with, and reserve the room if there is only one."""
        ledger = self._ledger
        if not self._has_preferences(pod, offered):
            names = yield from ledger.best(pod, 1, offered)
        elif (tiers := (yield from within(_ALL_SECONDS, ledger.fitting(pod, offered)))) is None:
            names = yield from ledger.best(pod, _FEW_NODES, offered)
        else:
            names = list(tiers)
        if not names:
            return None
        self.forget(pod.key)
        ledger.reservations.release(pod.key)
        choice = self._choice(pod, offered, names)
        if len(names) == 1:
            ledger.reservations.reserve(pod, names[0], time.monotonic())
        return choice

    def _while_victims_leave(self, pod: Pod, offered: list[str], own: Reservation) -> Job[Choice]:
        """Take room elsewhere if there is any. The reservation stays, lest others take its room."""
        if choice := (yield from self._accept(pod, [n for n in offered if n != own.node])):
            return choice
        with self._ledger.reservations.set_aside(pod.key):
            choice = self._refuse(pod, offered)
        if self._ledger.is_ready(own):  # yet it was not offered
            self._note_miss(pod, offered, own.node)
        return _with_note(choice, own.node)

    def _choose(
        self, pod: Pod, offered: list[str], earlier: Reservation | None
    ) -> Job[tuple[Choice, bool]]:
        """Return the choice, and whether to look for victims."""
        ledger, asked_before = self._ledger, self._asked_nominee == pod.key
        ledger.reservations.release(pod.key)
        self._asked_nominee, clock = "", ledger.clock
        if choice := (yield from self._accept(pod, offered)):
            return choice, False
        ledger.reservations.release(pod.key)  # `wake` may have made one during a pause
        choice = self._refuse(pod, offered)
        if offered == [pod.nominated_node] and not asked_before:
            self._asked_nominee = pod.key
            return choice, False  # kube-scheduler asks again at once, about all nodes
        if earlier and earlier.node not in offered:
            self._note_miss(pod, offered, earlier.node)
        preempt = ledger.may_evict_for(pod)
        # Room may lie outside the sample, be news to kube-scheduler, or have come during a pause.
        if preempt or self._waiting.is_sample(offered) or ledger.clock != clock:
            preempt &= not (yield from self._waiting.retry_if_room(pod))
        return choice, preempt

    def _has_preferences(self, pod: Pod, offered: Sequence[str]) -> bool:
        """Tell whether kube-scheduler's own scores should have a say."""
        ordinary = not (may_need_alignment(pod.shape) or pod.shape.is_reclaimed)
        if pod.constraints.has_preferences or (pod.controller and ordinary):
            return True  # kube-scheduler spreads a controller's replicas by default
        tainted = self._ledger.softly_tainted
        entries = map(self._ledger.entry, tainted and tainted.intersection(offered))
        return any(e and e.node and is_discouraged(e.node, pod.constraints) for e in entries)

    def _refuse(self, pod: Pod, offered: list[str]) -> Choice:
        # Nodes are offered only if the pod fits them by totals, headroom aside.
        on_numa = bool(offered) and not (pod.constraints.invalid or pod.shape.uses_headroom)
        sampled = self._waiting.is_sample(offered)
        closed = pod.constraints.has_unevaluated_rules and not sampled
        self._waiting.add(pod, on_numa=on_numa, allowed=offered if closed else None)
        return Choice([], self._refusals.waiting(pod, offered, sampled=sampled))

    def _note_miss(self, pod: Pod, offered: list[str], node: str) -> None:
        """A sample can lack the node just because kube-scheduler cleared the nomination."""
        looked = pod.nominated_node == node or not self._waiting.is_sample(offered)
        self._waiting.missed(pod, node, passed_over=looked)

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
        return Choice(names, self._refusals.among(pod, [n for n in offered if n not in names]))


def _with_note(choice: Choice, node: str) -> Choice:
    if refusal := choice.refusals.get(node):
        message = f"{refusal.message}; room is being made for the pod"
        choice.refusals[node] = Refusal(message, refusal.permanent)
    return choice
