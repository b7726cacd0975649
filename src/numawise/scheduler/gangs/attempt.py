"""One try at binding a gang. Its room is kept while kube-scheduler brings each member."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Iterable

from numawise.cluster.gangs import Key
from numawise.model.pod import Pod
from numawise.placement.gang import Seat
from numawise.scheduler.binder import Binder, BindRequest
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.ledger.node import UNACKNOWLEDGED
from numawise.scheduler.ledger.reservations import Reservation
from numawise.service.waiting import wait_at_most

ARRIVAL_SECONDS = 20.0  # twice as long as kube-scheduler backs off
_ACKNOWLEDGE_SECONDS, _POLL_SECONDS = 30.0, 0.1
_LOOK_SECONDS = 5.0  # between looks at the backlog
_MOST_TRIES = 8  # a member that keeps failing must not hold the room forever
_NODES_AT_ONCE = 32


class Attempt:
    def __init__(self, key: Key, seats: Iterable[Seat], ledger: Ledger, binder: Binder) -> None:
        self.key, self._ledger, self._binder = key, ledger, binder
        self.pods: dict[str, Pod] = {}
        self.nodes: dict[str, str] = {}
        """By pod key, in the order to bind them."""
        self.absent: set[str] = set()
        """The keys of the members that kube-scheduler has yet to ask us to bind."""
        self.binding = self.timed_out = False
        self.failure = ""
        self._progress, self._ended = asyncio.Event(), asyncio.Event()
        for seat in seats:
            self._reserve(seat.pod, seat.node)
        self._book()
        self._priority = min((pod.priority for pod in self.pods.values()), default=0)
        self._queued_at = self._advanced_at = time.monotonic()
        self._tries: Counter[str] = Counter()

    def note_try(self, key: str) -> None:
        """A member that is refused, as when its devices are chosen, queues again."""
        self._tries[key] += 1
        if self._tries[key] <= _MOST_TRIES:
            self._queued_at = time.monotonic()

    def move(self, pod: Pod, node: str) -> None:
        self._reserve(self.pods[pod.key], node)
        self._book()

    def _reserve(self, pod: Pod, node: str) -> None:
        self.nodes.pop(pod.key, None)
        self.pods[pod.key], self.nodes[pod.key] = pod, node
        self.absent.add(pod.key)
        self._ledger.reservations.restore(Reservation(pod, node, math.inf))

    def _book(self) -> None:
        self._ledger.reservations.book(self.key, self._by_node())

    def _by_node(self) -> dict[str, list[Pod]]:
        seats: dict[str, list[Pod]] = {}
        for key, node in self.nodes.items():
            seats.setdefault(node, []).append(self.pods[key])
        return seats

    async def arrive(self, key: str) -> str:
        """Wait for the others. Return "" once this member is bound, or else why it is not."""
        if key in self.absent:
            self.absent.remove(key)
            self._advanced_at = time.monotonic()
            self._progress.set()
        await self._ended.wait()
        return "" if self._ledger.node_of(key) == self.nodes[key] else self.failure

    def give_up(self, why: str) -> None:
        """End the attempt, unless it has begun to bind."""
        if not (self.binding or self.failure):
            self.failure = why
            self._progress.set()

    async def run(self, earlier: Iterable["Attempt"]) -> None:
        """`earlier` attempts were planned first, so on a node that they share they bind first."""
        try:
            await self._gather()
            for other in earlier:
                if not (self.failure or set(self.nodes.values()).isdisjoint(other.nodes.values())):
                    await other._ended.wait()
            if not self.failure and (node := self._lost_node()):
                self.give_up(f"its room on {node} was taken meanwhile")
            if not self.failure:
                self.binding, turns = True, asyncio.Semaphore(_NODES_AT_ONCE)
                binds = (self._bind(*seats, turns) for seats in self._by_node().items())
                self.failure = next(filter(None, await asyncio.gather(*binds)), "")
        except BaseException:
            self.failure = self.failure or "the attempt was cut off"
            raise
        finally:
            for key in self.nodes:
                if (own := self._ledger.reservations.of(key)) and own.is_seat:
                    self._ledger.reservations.release(key)
            self._ledger.reservations.book(self.key, {})
            self._ended.set()

    async def _gather(self) -> None:
        while self.absent and not self.failure:
            self._progress.clear()
            now = time.monotonic()
            if self._ledger.backlog.holds_up(self._priority, self._queued_at, now):
                self._advanced_at = now
            if (left := self._advanced_at + ARRIVAL_SECONDS - now) > 0:
                await wait_at_most(self._progress, min(left, _LOOK_SECONDS))
                continue
            self.timed_out = True
            key = next(key for key in self.nodes if key in self.absent)
            self.give_up(
                f"kube-scheduler did not bring pod {self.pods[key].name} to {self.nodes[key]};"
                " its events say why"
            )

    def _lost_node(self) -> str:
        for node in dict.fromkeys(self.nodes.values()):
            entry, bookings = self._ledger.entry(node), self._ledger.reservations.bookings(node)
            own = [one for one in bookings if one.gang == self.key]
            if not (entry and any(map(entry.may_bind, own))):
                return node
        return ""

    async def _bind(self, node: str, pods: list[Pod], turns: asyncio.Semaphore) -> str:
        async with turns:
            for pod in pods:
                await self._await_acknowledgement(pod, node)
                request = BindRequest(pod.name, pod.namespace, pod.uid, node)
                if error := await self._binder.bind(request):
                    return f"pod {pod.name} was not bound: {error}"
        return ""

    async def _await_acknowledgement(self, pod: Pod, node: str) -> None:
        """Members that fit only in the planned order wait until the kubelet has seen the last."""
        deadline = time.monotonic() + _ACKNOWLEDGE_SECONDS
        while (entry := self._ledger.entry(node)) and time.monotonic() < deadline:
            if (found := entry.check(pod)) is None or found.reason != UNACKNOWLEDGED:
                return
            await asyncio.sleep(_POLL_SECONDS)
