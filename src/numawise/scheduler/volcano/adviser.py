"""The answers to Volcano's two verbs, which are kept for each node until it changes."""

import logging
from collections import OrderedDict
from collections.abc import Hashable, Sequence

from msgspec import Struct, field

from numawise.cluster.view import NodeView
from numawise.model.errors import located, quoted
from numawise.model.job import Job
from numawise.model.pod import Pod
from numawise.placement.index.recent import recent
from numawise.placement.orders import TOO_MANY_ORDERS, with_pods
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.ledger.node import BOOKED, PLANNED, NodeLedger
from numawise.scheduler.ledger.plans import spoils
from numawise.scheduler.pacing import Pacer, within
from numawise.scheduler.refusals import Refusal
from numawise.scheduler.scores import node_scores
from numawise.scheduler.volcano.predicate import refusal_of, refusal_on
from numawise.scheduler.volcano.unbound import Unbound, unbound_on
from numawise.scheduler.volcano.wire import Node, Vacancy

log = logging.getLogger(__name__)

ANSWER_SECONDS = 0.5  # Volcano gives up after 1 s
_ANSWERS_A_NODE = 32
_TENTH = 10  # Volcano's own plugins score from 0 to 100
_NEW_NODE = Refusal("the node is not yet known to numawise", permanent=True)
_BOOKED = Refusal(f"{BOOKED}: not now: the room is held for a gang that numawise schedules")
_PLANNED = Refusal(f"{PLANNED}: not now: the room is held for a plan of numawise defrag")
_TOO_SLOW = Refusal(
    f"{TOO_MANY_ORDERS}: not now: the pods about to be bound here took too long to check",
    permanent=True,
)


class _Answer(Struct, frozen=True):
    refusal: Refusal | None


class _Memo(Struct):
    """What was worked out from one view of a node."""

    view: NodeView
    answers: OrderedDict[Hashable, _Answer] = field(default_factory=OrderedDict)
    indexed: Hashable = None
    """The key of the `Unbound` with which the index has this view."""


class Adviser:
    """It changes nothing in the ledger, so it needs no leadership."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._pacer = ledger, Pacer()
        self._memos: dict[str, _Memo] = {}
        self._index = ledger.index().empty_copy()
        """The nodes with the tasks that Volcano has placed, which the ledger's index lacks."""

    async def predicate(self, pod: Pod, node: Node, vacancy: Vacancy) -> Refusal | None:
        """Return why Volcano may not put the task on the node, or None."""
        if not ((entry := self._ledger.entry(node.name)) and (view := entry.view())):
            return _NEW_NODE
        if entry.running(pod.key):
            return None  # an earlier binding has landed, and the view counts it
        with located("node"):
            unbound = unbound_on(entry, view, node, pod, self._ledger.pods)
            tasks = (node.tasks or {}).values() if vacancy is Vacancy.AFTER_EVICTIONS else ()
            evictable = frozenset(task.key for task in tasks if task.job)
        answers = self._memo(view).answers
        key = pod.shape, pod.constraints, unbound.key, vacancy, evictable
        answer = answers.get(key) or await self._pacer.run(
            within(ANSWER_SECONDS, _answer(view, unbound, pod, vacancy, evictable))
        )
        if answer is None:
            return _TOO_SLOW
        refusal = recent(answers, key, lambda: answer, _ANSWERS_A_NODE).refusal
        if refusal or vacancy is Vacancy.AFTER_RELEASES:
            return refusal
        return self._blocked(entry, pod, [p for p in unbound.placed if not entry.knows(p.key)])

    def _blocked(self, entry: NodeLedger, pod: Pod, placed: list[Pod]) -> Refusal | None:
        """Return why a task that fits must still wait. This depends on more than its shape."""
        if blocked := entry.blocked_reason(pod, beside=placed):
            return refusal_of(blocked, permanent=False)
        if placed and (view := entry.view()):
            # A gang of ours must keep its room beside all the placed tasks, not only beside each.
            for booking in self._ledger.reservations.bookings(view.node.name):
                if pod.priority <= booking.priority and not entry.keeps(
                    booking, with_pods(view, [*placed, pod])
                ):
                    return _BOOKED
            if (agenda := entry.agenda_against(pod)) and spoils(
                agenda, with_pods(view, placed), pod
            ):
                return _PLANNED
        return None

    async def prioritize(self, pod: Pod, nodes: Sequence[Node]) -> dict[str, int]:
        """Score each node from 0 to 100. If that takes too long, every node gets 0."""
        scores = await self._pacer.run(within(ANSWER_SECONDS, self._scores(pod, nodes)))
        if scores is None:
            why = f"{len(nodes)} nodes took over {ANSWER_SECONDS} s"
            log.warning("the nodes were not scored", extra={"why": why})
        return dict.fromkeys((node.name for node in nodes), 0) | (scores or {})

    def _scores(self, pod: Pod, nodes: Sequence[Node]) -> Job[dict[str, int]]:
        """The work of a call that ran out of time is kept, so a later call gets further."""
        names = []
        self._index.expect(self._ledger.index().mix)
        for node in nodes:
            if (entry := self._ledger.entry(node.name)) and (view := entry.view()):
                with located(f"nodes[{quoted(node.name)}]"):
                    unbound = unbound_on(entry, view, node, pod, self._ledger.pods)
                if (memo := self._memo(view)).indexed != (key := unbound.key):
                    self._index.put(with_pods(view, unbound.arriving))
                    memo.indexed = key
                names.append(node.name)
            yield
        yield from self._index.confirm(pod, names)
        return node_scores(self._index, pod, self._index.fitting(pod, names), _TENTH)

    def _memo(self, view: NodeView) -> _Memo:
        memo = self._memos.get(view.node.name)
        if memo is None and len(self._memos) >= len(self._ledger.index()):
            for name in [name for name in self._memos if not self._ledger.entry(name)]:
                del self._memos[name]
                self._index.remove(name)
        if memo is None or memo.view is not view:
            memo = self._memos[view.node.name] = _Memo(view)
        return memo


def _answer(
    view: NodeView, unbound: Unbound, pod: Pod, vacancy: Vacancy, evictable: frozenset[str]
) -> Job[_Answer]:
    return _Answer((yield from refusal_on(view, unbound, pod, vacancy, evictable)))
