"""Plans for the waiting gangs, and the answers that kube-scheduler gets for their members."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from numawise.cluster.gangs import Gang, Key, gang_key, roles_of
from numawise.formats.objects.kinds import PODS
from numawise.kube.client import Api
from numawise.kube.events import SCHEDULER_COMPONENT, Recorder
from numawise.model.job import Job
from numawise.model.pod import Pod
from numawise.placement.gang import Allowed, Seating, seat_gang
from numawise.placement.preemption import awaits_report
from numawise.scheduler.binder import Binder
from numawise.scheduler.chooser import Choice
from numawise.scheduler.gangs.attempt import Attempt
from numawise.scheduler.gangs.line import Line, Turn
from numawise.scheduler.gangs.room import Room
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.ledger.node import BLOCKS
from numawise.scheduler.lookup import Lookup
from numawise.scheduler.metrics import Metrics
from numawise.scheduler.pacing import Pacer
from numawise.scheduler.preemptor import Preemptor
from numawise.scheduler.refusals import Refusal
from numawise.scheduler.waiting import Waiting

log = logging.getLogger(__name__)

_PLAN_SECONDS = 2.0  # how long kube-scheduler waits for a gang's first plan
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 300.0
_BARRED_SECONDS = 2.0  # between plans while kube-scheduler passes nodes over
_STEADY_SECONDS = 10.0  # each new message costs a write for every member


class Gangs:
    def __init__(
        self,
        api: Api,
        ledger: Ledger,
        lookup: Lookup,
        waiting: Waiting,
        preemptor: Preemptor,
        binder: Binder,
        metrics: Metrics,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._ledger, self._waiting, self._binder = ledger, waiting, binder
        self._lookup, self._metrics, self._tasks = lookup, metrics, tasks
        self._preemptor, self._events = preemptor, Recorder(api, SCHEDULER_COMPONENT)
        self._line = Line()
        self.room = Room(ledger, self._line, waiting, preemptor, tasks)
        self._pacer, self._planning = Pacer(), asyncio.Lock()
        self._told: dict[Key, tuple[float, str]] = {}
        metrics.gangs_waiting.set_function(lambda: len(self._line))

    def short(self) -> Iterator[Pod]:
        """Yield the members that keep a complete gang waiting, as they have no room."""
        turns = (turn for turn in self._line.complete() if not self.room.is_evicting(turn.gang.key))
        return (pod for turn in turns for pod in turn.short)

    def reset(self, leading: bool) -> None:
        for key, turn in list(self._line.items()):
            if turn.attempt:
                turn.attempt.give_up("numawise no longer leads")
            self._leave(key)
        for key in self._ledger.roster.take_changed(everything=True) if leading else ():
            self._update(key)

    def stand_by(self) -> None:
        self._ledger.roster.take_changed()

    async def plan(self, only: Key | None = None) -> None:
        """Give each gang its turn, or those up to this one. One is planned at a time."""
        async with self._planning:
            await self._pacer.run(self._round(only))

    async def finish_partly_bound(self) -> None:
        """Reserve the rest of what an earlier leader began, before any other pod is placed."""
        if keys := [turn.gang.key for turn in self._line.complete() if turn.gang.is_partly_bound]:
            await self.plan(keys[-1])

    def holds_back(self, pod: Pod) -> bool:
        """Tell whether the pod may be placed only with its gang."""
        return self._turn_of(pod) is not None

    async def filter(self, pod: Pod, offered: list[str]) -> Choice | None:
        """Answer for a member of a gang that waits. Return None for any other pod."""
        if (turn := self._turn_of(pod)) is None:
            return None
        before, sampled = self._waiting.open_to(pod), self._waiting.is_sample(offered)
        whole = not sampled and offered != [pod.nominated_node]
        known = offered if whole and pod.constraints.has_unevaluated_rules else None
        on_numa = bool(offered and turn.short)
        self._waiting.add(pod, on_numa=on_numa, allowed=known, with_gang=True, sampled=sampled)
        if self._waiting.open_to(pod) != before:
            turn.planned_at = None
        if self._line.is_due(turn) and not turn.why:
            planning = self._tasks.create_task(self._plan_safely(turn.gang.key))
            await asyncio.wait([planning], timeout=_PLAN_SECONDS)
            self._waiting.add(
                pod, on_numa=bool(turn.short), allowed=known, with_gang=True, sampled=sampled
            )
        if (attempt := turn.attempt) and pod.key in attempt.nodes and not attempt.failure:
            attempt.note_try(pod.key)
            if node := await self._pacer.run(self._seat(attempt, pod, offered)):
                return Choice([node])
        # Like other refusals, this must not vary with kube-scheduler's sample.
        names = [*self._ledger.names(), *offered] if sampled else offered
        return Choice([], dict.fromkeys(names, Refusal(self._message(turn), permanent=True)))

    async def bind(self, pod: Pod, node: str) -> str | None:
        """Bind a member with its gang and return "", or return why not. None for any other pod."""
        if (turn := self._turn_of(pod)) is None:
            return None
        if turn.attempt is None or turn.attempt.nodes.get(pod.key) != node:
            return self._message(turn)
        error = await turn.attempt.arrive(pod.key)
        return error and f"gang {turn.gang.name} waits: {error}"

    def give_up(self, member: Pod, why: str) -> None:
        """End the attempt that waits for this pod, if there is one."""
        if (turn := self._turn_of(member)) and turn.attempt and member.key in turn.attempt.nodes:
            turn.attempt.give_up(f"pod {member.name} cannot be bound: {why}")

    async def _plan_safely(self, key: Key) -> None:
        try:
            await self.plan(key)
        except Exception:
            log.exception("a gang's plan failed")

    def _message(self, turn: Turn) -> str:
        if turn.attempt:
            return f"gang {turn.gang.name} waits: its first members are being bound"
        if (order := self.room.order_for(turn.gang)) and not order.is_due:
            return f"gang {turn.gang.name} waits: the plan {order.plan} is making room for it"
        if not (turn.why or turn.gang.fault):
            return f"gang {turn.gang.name} waits: it is being planned"
        return turn.message + self.room.note(turn.gang.key)

    def _turn_of(self, pod: Pod) -> Turn | None:
        if (key := gang_key(pod)) is None or self._ledger.node_of(pod.key):
            return None
        if (turn := self._line.get(key)) and turn.attempt and pod.key in turn.attempt.nodes:
            return turn
        if pod.key not in self._ledger.pods and self._lookup.is_waiting(pod.key):
            self._ledger.roster.put_pod(pod)  # our watch is behind
        self._update(key)
        return self._line.get(key)

    def _update(self, key: Key) -> None:
        gang, turn = self._ledger.roster.get(key), self._line.get(key)
        if turn and turn.gang is gang:
            return
        if turn and turn.attempt:
            seated, waiting = turn.attempt.pods, {pod.key for pod in gang.waiting} if gang else ()
            if not (gang and all(one in waiting for one in seated)):
                turn.attempt.give_up("one of its pods has changed or gone")
            elif gang.fault or gang.needed.less(roles_of(seated.values())):
                turn.attempt.give_up(gang.fault or "its minimum has changed")
        elif gang is None or gang.is_open or not gang.waiting:
            for pod in {*turn.gang.waiting, *(gang.waiting if gang else ())} if turn else ():
                if pod.key in self._waiting and not self._ledger.node_of(pod.key):
                    self._waiting.call(pod, None, with_gang=False)
            self._leave(key)
        elif turn is None or (turn.gang.fault and not gang.fault):
            self._leave(key)
            self._line[key] = Turn(gang, time.monotonic())
        else:
            turn.gang, turn.planned_at = gang, None

    def _leave(self, key: Key) -> None:
        self._line.pop(key, None)
        self._told.pop(key, None)
        self.room.drop(key)

    def _round(self, only: Key | None) -> Job[None]:
        for key in self._ledger.roster.take_changed():
            self._update(key)
            yield
        failed: dict[Hashable, Seating] = {}
        woken_above = None
        for turn in self._line.complete():
            gang, allowed = turn.gang, turn.allowed(self._waiting)
            if self._has_news(turn):
                if gang.priority != woken_above and not gang.is_partly_bound:
                    yield from self._waiting.wake(woken_above := gang.priority)
                clock, kind = self._ledger.clock, _kind(gang, allowed)
                like = failed.get(kind)
                try:
                    seating = like or (yield from self._seating(gang, allowed))
                except Exception:  # it would recur, and must not hold up the others
                    log.exception("a gang's plan failed", extra={"gang": gang.name})
                    turn.why, turn.planned_at = "its plan failed; see the scheduler's log", clock
                    continue
                if self._line.is_due(turn) and turn.gang is gang:
                    self._take(turn, seating, clock)
                is_usual = not (self.room.order_for(gang) or any(map(self.room.note, self._line)))
                if seating.lacking and is_usual:
                    failed[kind] = seating
            if gang.key == only:
                return
            yield
        for turn in list(self._line.values()):
            self._tell(turn)
            yield

    def _has_news(self, turn: Turn) -> bool:
        if time.monotonic() < turn.not_before:
            return False
        if (order := self.room.order_for(turn.gang)) != turn.order:
            turn.order, turn.planned_at = order, None
        if turn.planned_at is None:
            return True
        freed, clock = self._ledger.freed_since(turn.planned_at), self._ledger.clock
        if freed and turn.in_doubt:  # a report that shows no room is news too, as it may preempt
            return True
        index = self._ledger.index(freed)
        kinds = {pod.likeness: pod for pod in turn.gang.waiting if freed}
        if any(not set(freed).isdisjoint(index.possible(pod)) for pod in kinds.values()):
            return True
        turn.planned_at = clock
        return False

    def _seating(self, gang: Gang, allowed: Allowed) -> Job[Seating]:
        """Plan on a copy of the best nodes: as many for each kind of pod as there are pods."""
        ledger, count = self._ledger, gang.needed.count
        index = ledger.index().empty_copy()
        kinds = {(p.shape, p.constraints, allowed.get(p.key)): p for p in gang.waiting}
        free = self._unbooked(gang.waiting)
        for (*_, only), pod in kinds.items():
            among = free if only is None else free & only
            names = yield from ledger.best(pod, count, among)
            if len(names) < count:  # the others show what is short, or take it after another pod
                others = ledger.index().possible(pod) if len(kinds) > 1 else []
                others += ledger.index().nearest(pod, 1, among)
                names += [
                    name for name in others if name in among and not self._is_blocked(pod, name)
                ]
            for name in names:
                if index.get(name) is None and (view := ledger.index([name]).get(name)):
                    index.put(view)
                yield
        return (yield from seat_gang(index, gang.waiting, gang.needed, allowed, started=False))

    def _unbooked(self, members: Sequence[Pod]) -> set[str]:
        ledger, member = self._ledger, min(members, key=lambda pod: pod.priority)
        booked = (ledger.entry(name) for name in ledger.reservations.booked_nodes)
        closed = (e.node.name for e in booked if e and e.node and e.is_booked_against(member))
        return set(ledger.names()).difference(closed)

    def _is_blocked(self, pod: Pod, node: str) -> bool:
        """Tell whether the pod has room on the node, and still may not go there."""
        found = self._ledger.why_not(pod, node)
        return found is None or found.reason in BLOCKS

    def _take(self, turn: Turn, seating: Seating, clock: int) -> None:
        gang = turn.gang
        turn.planned_at = clock
        if seating.lacking:
            turn.short, turn.why = _like(seating.left, gang), seating.why(gang.needed)
            turn.in_doubt = bool((miss := seating.miss) and awaits_report(miss.view, miss.fit))
            if kept := len(self._ledger.names()) - len(self._unbooked(gang.waiting)):
                turn.why += f"; {kept:,} node(s) are kept for another gang"
            if any(self._waiting.barred(pod) for pod in gang.waiting):
                turn.planned_at, turn.not_before = None, time.monotonic() + _BARRED_SECONDS
            return
        self.room.drop(gang.key)
        turn.short = ()
        earlier = [other.attempt for other in self._line.values() if other.attempt]
        order_for = self._ledger.reservations.order_for
        seats = sorted(seating.seats, key=lambda s: own.step if (own := order_for(s.pod)) else 0)
        turn.attempt = attempt = Attempt(gang.key, seats, self._ledger, self._binder)
        for seat in seating.seats:
            self._waiting.call(seat.pod, seat.node, with_gang=True)
        self._tasks.create_task(self._follow(turn, attempt, earlier))

    def _seat(self, attempt: Attempt, pod: Pod, offered: list[str]) -> Job[str]:
        """Return the member's node. If kube-scheduler rules that out, find it another."""
        node = attempt.nodes[pod.key]
        if node in offered:
            return node
        if attempt.binding or offered == [pod.nominated_node]:
            return ""  # kube-scheduler asks again at once, about all nodes
        if self._waiting.is_sample(offered) and pod.nominated_node != node:
            self._waiting.call(pod, node, with_gang=True)
            return ""
        others = yield from self._ledger.best(pod, 1, self._unbooked([pod]).intersection(offered))
        if attempt.binding or attempt.failure:
            return ""
        if others:
            attempt.move(pod, others[0])
            return others[0]
        self._waiting.missed(pod, node, passed_over=True)
        attempt.give_up(f"kube-scheduler rules out {node} for pod {pod.name}")
        return ""

    async def _follow(self, turn: Turn, attempt: Attempt, earlier: list[Attempt]) -> None:
        key = attempt.key
        try:
            await attempt.run(earlier)
        except Exception:
            log.exception("binding a gang failed")
        turn.attempt, turn.planned_at, turn.why = None, None, attempt.failure
        self._preemptor.search_above(turn.gang.priority)  # they had to leave its seats alone
        self._metrics.gangs.labels("released" if attempt.failure else "bound").inc()
        fields = {"gang": turn.gang.name, "pods": len(attempt.pods), "why": attempt.failure}
        log.info("a gang was released" if attempt.failure else "a gang was bound", extra=fields)
        if self._line.get(key) is not turn:
            return
        if attempt.failure:
            pause = min(_FIRST_PAUSE * 2 ** min(turn.failures, 16), _LONGEST_PAUSE)
            if attempt.binding:  # it is partly bound, so its room is kept during any pause
                turn.short = tuple(
                    p for p in attempt.pods.values() if not self._ledger.node_of(p.key)
                )
                pause *= bool(turn.failures)
            turn.failures, turn.not_before = turn.failures + 1, time.monotonic() + pause
            for pod in attempt.pods.values():
                if pod.key in self._waiting:
                    if attempt.timed_out and pod.key in attempt.absent:
                        self._waiting.missed(pod, attempt.nodes[pod.key], passed_over=True)
                    if (stored := self._ledger.pods.get(pod.key)) and stored.nominated_node:
                        self._waiting.nominate(pod, None)  # or kube-scheduler keeps the room
        self._update(key)

    def _tell(self, turn: Turn) -> None:
        """Say why the gang waits. kube-scheduler does not ask us about a pod that fits no total."""
        key, now, message = turn.gang.key, time.monotonic(), self._message(turn)
        until, said = self._told.get(key, (turn.since + 1, ""))
        if turn.attempt or message == said or now < until or not (turn.why or turn.gang.fault):
            return
        self._told[key] = now + _STEADY_SECONDS, message
        first = turn.gang.waiting[0]
        involved = PODS.reference(first.namespace, first.name, first.uid)
        self._events.record(involved, "GangWaits", message, warning=True)
        if not said:  # the members that came first still say that the gang is incomplete
            for pod in turn.gang.waiting:
                if pod.key in self._waiting:
                    self._waiting.call(pod, None, with_gang=True)


def _like(pods: tuple[Pod, ...], gang: Gang) -> tuple[Pod, ...]:
    """Return as many such members of this gang, as the plan may be that of a like one."""
    wanted, own = Counter(pod.likeness for pod in pods), []
    for pod in gang.waiting:
        if wanted[pod.likeness]:
            wanted[pod.likeness] -= 1
            own.append(pod)
    return tuple(own)


def _kind(gang: Gang, allowed: Allowed) -> Hashable:
    """Return what is equal for gangs that get the same plan."""
    pods = Counter(
        (pod.shape, pod.constraints, pod.gang and pod.gang.role, allowed.get(pod.key))
        for pod in gang.waiting
    )
    return gang.needed, gang.priority, frozenset(pods.items())
