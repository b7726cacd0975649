"""Room for gangs that do not fit: by preemption, or by keeping others out until pods end."""

import asyncio
import logging
import time
from collections.abc import Callable, Hashable, Iterator

from msgspec import Struct

from numawise.cluster.gangs import Gang, Key, gang_key
from numawise.cluster.view import NodeView
from numawise.model.job import Job
from numawise.model.pod import Pod
from numawise.placement.gang import Allowed
from numawise.placement.gang_exits import Clearance, clear_for
from numawise.placement.preemption import may_evict
from numawise.scheduler.gangs.line import Line, Turn
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.ledger.node import NodeLedger
from numawise.scheduler.ledger.plans import Order
from numawise.scheduler.ledger.reservations import PREEMPTOR_SECONDS
from numawise.scheduler.pacing import SLICE_SECONDS, Pacer
from numawise.scheduler.preemptor import Preemptor
from numawise.scheduler.waiting import Waiting

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 30.0
"""How long a gang waits before room is kept for it."""
_ROUND_SECONDS = 0.2
_REVIEW_SECONDS = 10.0  # between searches for a better place to wait
_STUBBORN_SECONDS = 600.0
_ENDLESS = ("ReplicaSet", "StatefulSet", "ReplicationController")


class _Hold(Struct):
    turn: Turn
    members: frozenset[str]
    clearance: Clearance
    evicting: bool
    since: float


class Room:
    def __init__(
        self,
        ledger: Ledger,
        line: Line,
        waiting: Waiting,
        preemptor: Preemptor,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._ledger, self._line, self._waiting = ledger, line, waiting
        self._preemptor, self._tasks = preemptor, tasks
        self._holds: dict[Key, _Hold] = {}
        self._searched: dict[Key, dict[str, tuple[Hashable, float]]] = {}
        """By gang and kind of search, what the last one saw and when."""
        self._stubborn: dict[str, float] = {}
        """The pods that a gang has waited for in vain, and when it gave up on them."""

    def note(self, key: Key) -> str:
        """Say what is being done for the gang."""
        if (hold := self._holds.get(key)) is None:
            return ""
        return "; room is being made for it" if hold.evicting else "; room is kept as pods end"

    def order_for(self, gang: Gang) -> Order | None:
        """Return the order of the gang's first member in a plan, which makes its room instead."""
        reservations = self._ledger.reservations
        members = gang.waiting if reservations.has_plans else ()
        orders = filter(None, map(reservations.order_for, members))
        return min(orders, key=lambda order: order.step, default=None)

    def is_evicting(self, key: Key) -> bool:
        return key in self._holds and self._holds[key].evicting

    def drop(self, key: Key) -> None:
        self._searched.pop(key, None)
        if self._holds.pop(key, None):
            self._ledger.reservations.book(key, {})

    async def run(self) -> None:
        pacer = Pacer(SLICE_SECONDS)
        while True:
            start = time.monotonic()
            try:
                await pacer.run(self._round())
            except Exception:
                log.exception("a search for a gang's room failed")
            await asyncio.sleep(max(time.monotonic() - start, _ROUND_SECONDS))

    def _round(self) -> Job[None]:
        for key, hold in list(self._holds.items()):
            if self._holds.get(key) is hold and not self._is_sound(hold):
                self.drop(key)
            yield
        is_first = True
        for turn in self._line.complete():
            key = turn.gang.key
            if not turn.short or self.order_for(turn.gang):
                continue
            if not ((own := self._holds.get(key)) and own.evicting):
                yield from self._preempt(turn)
            if is_first and (turn.gang.is_partly_bound or turn.waited >= PATIENCE_SECONDS):
                yield from self._wait(turn)
            elif is_first and self._ledger.terminating and key not in self._holds:
                yield from self._await_terminating(turn)
            # Room is kept for one gang only, or many could keep the whole cluster idle.
            if (own := self._holds.get(key)) and not own.evicting:
                if not is_first:
                    self.drop(key)
                is_first = False
            yield

    def _is_sound(self, hold: _Hold) -> bool:
        gang = hold.turn.gang
        if not self._line.is_due(hold.turn) or hold.members != _members(gang):
            return False
        if self.order_for(gang):
            return False
        if hold.evicting and time.monotonic() > hold.since + PREEMPTOR_SECONDS:
            return False
        for node in hold.clearance.seats:
            if (entry := self._ledger.entry(node)) is None or _is_planned(entry, gang):
                return False
            # Another project's report may still count what victims held after they are gone.
            lags = hold.evicting and entry.report and not entry.report.is_exact
            own = (one for one in self._ledger.reservations.bookings(node) if one.gang == gang.key)
            if not (lags or all(map(entry.keeps, own))):
                return False
        return True

    def _preempt(self, turn: Turn) -> Job[None]:
        gang, ledger, spared = turn.gang, self._ledger, self._preemptor.spared
        rivals = set(self._rivals(turn))
        if turn.in_doubt or not all(pod.may_preempt for pod in gang.waiting):
            return
        if not (rivals or ledger.lowest_priority < gang.priority):
            return
        more = self._preemptor.reconsidered, self._waiting.proposals, frozenset(rivals)
        if not self._is_news(turn, "victims", more, max(turn.victims_pause, _ROUND_SECONDS)):
            return
        start = time.monotonic()

        def cost(pod: Pod) -> int | None:
            lost = ledger.roster.lost_with([pod])
            limit = gang.priority + (gang_key(pod) in rivals)
            return max(p.priority for p in lost) if may_evict(lost, limit, spared) else None

        views, costs = yield from self._views(turn, cost)
        # kube-scheduler proposes no victims of equal priority, as rivals may be.
        nodes_for = self._waiting.open_to if rivals else self._waiting.worth_clearing
        allowed = {p.key: nodes for p in gang.waiting if (nodes := nodes_for(p)) is not None}
        lost = ledger.roster.lost_with
        found = yield from clear_for(gang, views, allowed, costs, lost, list(ledger.budgets))
        # A busy cluster always has news, and a gang that cannot be helped would search for ever.
        turn.victims_pause = 0 if found else min(5 * (time.monotonic() - start), _REVIEW_SECONDS)
        if found and (hold := self._hold(turn, gang, found, evicting=True)) and found.leaving:
            self._tasks.create_task(self._evict(hold))

    def _rivals(self, turn: Turn) -> Iterator[Key]:
        """Yield the later gangs that are stuck partly bound like this one. They give way."""
        if turn.gang.is_partly_bound and turn.waited >= PATIENCE_SECONDS:
            for other in self._line.complete():
                stuck = other.gang.is_partly_bound and other.waited >= PATIENCE_SECONDS
                if stuck and other.rank > turn.rank:
                    yield other.gang.key

    async def _evict(self, hold: _Hold) -> None:
        gang = hold.turn.gang
        what, fields = f"a gang of priority {gang.priority}", {"gang": gang.name}

        def is_wanted(_: Pod) -> bool:
            return self._holds.get(gang.key) is hold

        done = await self._preemptor.evict(hold.clearance.leaving, what, is_wanted, {**fields})
        if not done and self._holds.get(gang.key) is hold:
            self.drop(gang.key)

    def _await_terminating(self, turn: Turn) -> Job[None]:
        """A job's pods stop one by one, and later pods would take each place as it came free."""
        if self._is_news(turn, "terminating", (), _ROUND_SECONDS):
            gang = turn.gang
            allowed = yield from self._allowed_once_free(turn)
            views, costs = yield from self._views(turn, lambda _: None)
            if found := (yield from clear_for(gang, views, allowed, costs)):
                self._hold(turn, gang, found, evicting=False)

    def _wait(self, turn: Turn) -> Job[None]:
        """Keep the room that the fewest pods stand in, and prefer pods that are meant to end."""
        gang, now = turn.gang, time.monotonic()
        if (own := self._holds.get(gang.key)) and own.evicting:
            return
        staying = [p for p in own.clearance.leaving if p.key in self._ledger.pods] if own else []
        if overdue := bool(own and now > own.since + _STUBBORN_SECONDS):
            self._stubborn = {k: at for k, at in self._stubborn.items() if k in self._ledger.pods}
            self._stubborn |= dict.fromkeys((pod.key for pod in staying), now)
        elif not self._is_news(turn, "ending", (), _REVIEW_SECONDS):
            return

        def cost(pod: Pod) -> int | None:
            other = self._ledger.roster.of(pod)
            if pod.belongs_to_node or (other and other.is_partly_bound):
                return None
            # Those that were given up on longest ago are tried again first.
            return int(self._stubborn.get(pod.key, 0)) + (pod.controller in _ENDLESS)

        views, costs = yield from self._views(turn, cost)
        allowed = yield from self._allowed_once_free(turn)
        found = yield from clear_for(gang, views, allowed, costs)

        def harm(pods: list[Pod] | tuple[Pod, ...]) -> tuple[int, int]:
            return max((costs.get(pod.key, 0) for pod in pods), default=0), len(pods)

        if found and (not own or overdue or harm(found.leaving) < harm(staying)):
            self._hold(turn, gang, found, evicting=False)
        elif own and overdue:
            self.drop(gang.key)

    def _allowed_once_free(self, turn: Turn) -> Job[Allowed]:
        """Add the nodes that are full by totals, as kube-scheduler never offers those."""
        pods, allowed = turn.gang.waiting, turn.allowed(self._waiting)
        full = {pod.shape: set[str]() for pod in pods if pod.key in allowed}
        for name in self._ledger.names() if full else ():
            if view := (entry := self._ledger.entry(name)) and entry.view():
                for shape, names in full.items():
                    if not view.has_totals_for(shape):
                        names.add(name)
            yield
        return {pod.key: allowed[pod.key] | full[pod.shape] for pod in pods if pod.key in allowed}

    def _is_news(self, turn: Turn, search: str, more: Hashable, pause: float) -> bool:
        """Tell whether a search could end otherwise than the last, and note that one is made."""
        searched, now = self._searched.setdefault(turn.gang.key, {}), time.monotonic()
        state = self._ledger.clock, turn.planned_at, _members(turn.gang), more
        seen, at = searched.get(search, (None, -pause))
        if is_news := state != seen and now >= at + pause:
            searched[search] = state, now
        return is_news

    def _views(
        self, turn: Turn, cost: Callable[[Pod], int | None]
    ) -> Job[tuple[list[NodeView], dict[str, int]]]:
        views, costs = [], dict[str, int]()
        gang = turn.gang
        earlier = {key for key, hold in self._holds.items() if hold.turn.rank < turn.rank}
        for name in self._ledger.names():
            entry = self._ledger.entry(name)
            if entry and not (self._is_taken(name, gang, earlier) or _is_planned(entry, gang)):
                for view in filter(None, [entry.future_view(gang.priority)]):
                    views.append(view)
                    others = (pod for pod in view.pods if gang_key(pod) != gang.key)
                    costs |= {pod.key: n for pod in others if (n := cost(pod)) is not None}
            yield
        return views, costs

    def _is_taken(self, node: str, gang: Gang, earlier: set[Key]) -> bool:
        """A gang that only waits gives way to one whose turn comes first."""
        return any(
            (hold := self._holds.get(booking.gang)) is None
            or ((hold.evicting or booking.gang in earlier) and booking.priority >= gang.priority)
            for booking in self._ledger.reservations.bookings(node)
            if booking.gang != gang.key
        )

    def _hold(self, turn: Turn, gang: Gang, found: Clearance, *, evicting: bool) -> _Hold | None:
        """Book the room, if the events during the search have left it to be had."""
        if not (self._line.is_due(turn) and turn.short):
            return None
        hold = _Hold(turn, _members(gang), found, evicting, time.monotonic())
        self._holds[gang.key] = hold
        awaited = frozenset(pod.key for pod in found.leaving)
        self._ledger.reservations.book(gang.key, found.seats, gang.priority, awaited)
        if not self._is_sound(hold):
            self.drop(gang.key)
            return None
        for node in found.seats if evicting else ():
            for booking in list(self._ledger.reservations.bookings(node)):
                if booking.gang != gang.key:
                    self.drop(booking.gang)
        return hold


def _is_planned(entry: NodeLedger, gang: Gang) -> bool:
    return any(map(entry.agenda_against, gang.waiting))


def _members(gang: Gang) -> frozenset[str]:
    return frozenset(pod.key for pod in gang.waiting)
