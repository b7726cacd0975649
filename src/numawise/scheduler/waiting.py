"""Pods that we found no node for, and how they are retried when there is room.

kube-scheduler retries a pod when its annotations change, and tries a nominated node before its
sample of nodes. One patch does both, and the room is reserved meanwhile.
"""

import asyncio
import logging
import time
from collections.abc import Collection, Hashable, Iterable, Iterator
from heapq import heappop, heappush

from msgspec import Struct

from numawise.formats.objects.kinds import PODS
from numawise.kube.client import Api, ApiError
from numawise.model.job import Job
from numawise.model.pod import Pod
from numawise.scheduler.ledger.backlog import RETURN_SECONDS
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.ledger.reservations import Reservation

log = logging.getLogger(__name__)

RETRY = "numawise.io/retry"
SMALLEST_SAMPLE = 100
"""kube-scheduler offers fewer nodes than this only when it has looked at them all."""
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 300.0
_TIMED_MISSES = 3  # enough for kube-scheduler's cache to catch up with ours
_PATCH_PAUSES = 0.5, 5.0
_CLEAR_AGAIN_SECONDS = 30.0  # as long as a patch may take
_AFTER_REPLY = 0.1  # kube-scheduler may clear the nomination of a pod that it has just failed
_EVERY_NODE = ""


class _Waiter(Struct):
    pod: Pod
    on_numa: bool = False
    """Whether some node has room for the pod by totals."""
    allowed: frozenset[str] | None = None
    """All that kube-scheduler offers, if that is known and rests on rules that we cannot check."""
    called: str = ""
    """The timestamp of the pod's retry; empty once a filter request has followed it."""
    called_at: float = 0
    awaited_until: float = 0
    clearing_until: float = 0
    """When to clear its stray nomination again, should the watch still show it."""
    barred: dict[str, float] = {}
    """Nodes that kube-scheduler passed over for reasons of its own, and when to try them again."""
    misses: int = 0
    """The number of retries that did not bring the reserved node."""
    with_gang: bool = False
    """Whether the pod is retried only when its whole gang has room."""
    sampled: bool = False
    """Whether a member was last offered a sample, which does not show where it may not go."""
    proposed: frozenset[str] = frozenset()
    """The nodes on which kube-scheduler last proposed victims for a member."""

    def is_queued(self, now: float) -> bool:
        """Tell whether kube-scheduler may still be about to bring the pod for its retry."""
        return bool(self.called) and now < self.awaited_until


class Waiting:
    def __init__(self, api: Api, ledger: Ledger, tasks: asyncio.TaskGroup) -> None:
        self._api, self._ledger, self._tasks = api, ledger, tasks
        self._waiters: dict[str, _Waiter] = {}
        self._rechecks: list[tuple[float, str]] = []
        """A heap of nodes to look at again when their bars end."""
        self._woken_at = 0
        self.proposals = 0
        """A count of the changes to where kube-scheduler would preempt for members."""
        self._patching = asyncio.Semaphore(16)  # leaves connections for bindings

    def __contains__(self, key: str) -> bool:
        return key in self._waiters

    def __iter__(self) -> Iterator[str]:
        return iter(self._waiters)

    @property
    def on_numa(self) -> int:
        return sum(waiter.on_numa for waiter in self._waiters.values())

    def without_room(self, members: Iterable[Pod] = ()) -> list[Pod]:
        """Return the pods that fit by totals, and for which no room is found or being made.

        Of the members of gangs, only those given count.
        """
        short = {pod.key for pod in members}
        planned = self._ledger.reservations.order_for
        waiters = (one for one in self._waiters.values() if one.on_numa and not planned(one.pod))
        return [one.pod for one in waiters if self._is_idle(one) or one.pod.key in short]

    def add(
        self,
        pod: Pod,
        *,
        on_numa: bool,
        allowed: Collection[str] | None = None,
        with_gang: bool = False,
        sampled: bool = False,
    ) -> None:
        waiter = self._waiters.setdefault(pod.key, _Waiter(pod))
        waiter.pod, waiter.on_numa, waiter.called = pod, on_numa, ""
        waiter.allowed = None if allowed is None else frozenset(allowed)
        self.proposals += sampled != waiter.sampled
        waiter.with_gang, waiter.sampled = with_gang, sampled

    def propose(self, pod: Pod, nodes: Collection[str]) -> None:
        """Record the nodes that kube-scheduler would allow for a member after evictions."""
        waiter = self._waiters.setdefault(pod.key, _Waiter(pod, with_gang=True))
        self.proposals += waiter.sampled or waiter.proposed != set(nodes)
        waiter.proposed, waiter.sampled = frozenset(nodes), False

    def worth_clearing(self, pod: Pod) -> frozenset[str] | None:
        """As `open_to`, after evictions. Rules that we cannot check need kube-scheduler's word."""
        waiter = self._waiters.get(pod.key) or _Waiter(pod)
        if waiter.sampled or not pod.constraints.has_unevaluated_rules:
            return self.open_to(pod)
        return waiter.proposed.union(waiter.allowed or ()).difference(self.barred(pod))

    def call(self, pod: Pod, node: str | None, *, with_gang: bool) -> None:
        """Add the pod, and have it retried. Only a sampled cluster needs the nomination."""
        waiter = self._waiters.setdefault(pod.key, _Waiter(pod))
        waiter.with_gang = with_gang
        sampled = len(self._ledger.index()) > SMALLEST_SAMPLE
        self._retry(waiter, node if sampled else None, _AFTER_REPLY)

    def open_to(self, pod: Pod) -> frozenset[str] | None:
        """Return the only nodes that kube-scheduler may allow for the pod; None for any."""
        if order := self._ledger.reservations.order_for(pod):
            return frozenset([order.node] if order.is_due else [])
        waiter, barred = self._waiters.get(pod.key), self.barred(pod)
        allowed = waiter.allowed if waiter else None
        if barred:
            return frozenset(self._ledger.names() if allowed is None else allowed).difference(
                barred
            )
        return allowed

    def is_sample(self, offered: Collection[str]) -> bool:
        return SMALLEST_SAMPLE <= len(offered) < len(self._ledger.index())

    def remove(self, key: str) -> None:
        self._waiters.pop(key, None)

    def clear(self) -> None:
        self._waiters.clear()

    def missed(self, pod: Pod, node: str, *, passed_over: bool) -> None:
        """Record that a retry did not bring the node, and whether kube-scheduler looked at it."""
        waiter = self._waiters[pod.key]
        until = time.monotonic() + min(_FIRST_PAUSE * 2 ** min(waiter.misses, 16), _LONGEST_PAUSE)
        waiter.misses += 1
        if passed_over:
            waiter.barred[node] = until
            if waiter.misses <= _TIMED_MISSES:
                heappush(self._rechecks, (until, node))
        # Each retry also brings another sample, and this many cover the cluster twice.
        if waiter.misses > _TIMED_MISSES + 2 * len(self._ledger.index()) / SMALLEST_SAMPLE:
            waiter.barred[_EVERY_NODE] = until

    def barred(self, pod: Pod) -> Collection[str]:
        if (waiter := self._waiters.get(pod.key)) and waiter.barred:
            now = time.monotonic()
            waiter.barred = {node: end for node, end in waiter.barred.items() if end > now}
        return waiter.barred if waiter else ()

    def retry_if_room(self, pod: Pod, freed: Collection[str] | None = None) -> Job[bool]:
        """If a node has room for a waiting pod, reserve it and have the pod retried.

        A nomination overrules the pod's preferences, so `wake` makes none if there is a choice.
        """
        waiter, barred, among = self._waiters.get(pod.key), self.barred(pod), freed
        if waiter is None:
            return False
        if order := self._ledger.reservations.order_for(pod):
            among = {order.node} if order.is_due and order.node not in barred else set()
        elif barred:
            among = set(self._ledger.names() if freed is None else freed).difference(barred)
        if waiter.allowed is not None:
            among = waiter.allowed if among is None else waiter.allowed.intersection(among)
        elif _EVERY_NODE in barred and pod.constraints.has_unevaluated_rules:
            return False
        wanted = 2 if freed is not None and pod.constraints.has_preferences else 1
        nodes = yield from self._ledger.best(pod, wanted, among)
        if nodes and self._waiters.get(pod.key) is waiter and self._is_idle(waiter):
            self._ledger.reservations.reserve(pod, nodes[0], time.monotonic())
            delay = _AFTER_REPLY * min(waiter.misses + 1, 20) if freed is None else 0
            self._retry(waiter, nodes[0] if len(nodes) == 1 else None, delay)
        return bool(nodes)

    def wake(self, above: int | None = None) -> Job[None]:
        """Retry the pods for which room has appeared, the highest priority first.

        With `above`, only the pods that outrank it get a turn, and the rest keep theirs.
        """
        ledger = self._ledger
        freed = set(ledger.freed_since(self._woken_at))
        if above is None:
            self._woken_at = ledger.clock
            while self._rechecks and self._rechecks[0][0] <= time.monotonic():
                freed.add(heappop(self._rechecks)[1])
        hopeless: set[Hashable] = set()
        waiters = [
            one
            for one in (self._waiters.values() if freed else ())
            if not one.with_gang and (above is None or one.pod.priority > above)
        ]
        for waiter in sorted(waiters, key=lambda w: (-w.pod.priority, w.pod.created)):
            pod = waiter.pod
            if waiter.called or self._waiters.get(pod.key) is not waiter:
                continue
            barred, order = frozenset(self.barred(pod)), ledger.reservations.order_for(pod)
            kind = pod.shape, pod.constraints, barred, waiter.allowed, order
            if reservation := ledger.reservations.of(pod.key):
                if reservation.node in freed:
                    self._follow(waiter, reservation)
            elif kind not in hopeless and not (yield from self.retry_if_room(pod, freed)):
                hopeless.add(kind)
            yield

    def _follow(self, waiter: _Waiter, reservation: Reservation) -> None:
        """Retry a pod once its reserved room is there, or once it is clear that it will not be."""
        if self._ledger.is_ready(reservation):
            if reservation.node not in waiter.barred:
                self._retry(waiter, reservation.node)
        elif self._ledger.is_futile(reservation):
            self._ledger.reservations.release(waiter.pod.key)
            self._retry(waiter, None)

    def _is_idle(self, waiter: _Waiter) -> bool:
        return not (
            waiter.called or waiter.with_gang or self._ledger.reservations.of(waiter.pod.key)
        )

    def retry_all(self) -> None:
        """Retry every pod, since only a filter request shows why it waits."""
        for waiter in self._waiters.values():
            reservation = self._ledger.reservations.of(waiter.pod.key)
            self._retry(waiter, reservation.node if reservation else None)

    def preemptors(self, above: float) -> list[Pod]:
        """Return the pods above this priority that may preempt, with no room or retry to come."""
        waiters = (one for one in self._waiters.values() if one.pod.priority > above)
        return [one.pod for one in waiters if self._may_preempt(one)]

    def retry_preemptors(self, keys: Collection[str]) -> None:
        for waiter in filter(None, map(self._waiters.get, keys)):
            if self._may_preempt(waiter):
                self._retry(waiter, None)

    def _may_preempt(self, waiter: _Waiter) -> bool:
        return self._is_idle(waiter) and self._ledger.may_evict_for(waiter.pod)

    def expire(self, now: float) -> None:
        """End the reservations that are due, unless their nominee is still in the queue."""
        backlog = self._ledger.backlog
        for key, waiter in self._waiters.items():
            is_awaited = waiter.is_queued(now) and self._ledger.reservations.of(key)
            if is_awaited and backlog.holds_up(waiter.pod.priority, waiter.called_at, now):
                waiter.awaited_until = now + RETURN_SECONDS

        def is_queued(own: Reservation) -> bool:
            waiter, stored = self._waiters.get(own.pod.key), self._ledger.pods.get(own.pod.key)
            is_nominee = stored and stored.nominated_node == own.node
            return bool(is_nominee and waiter and waiter.is_queued(now))

        expired = self._ledger.reservations.expire(now, unless=is_queued)
        self.retry_preemptors([one.pod.key for one in expired if one.preempting])

    def clear_stray_nominations(self, now: float) -> None:
        """Clear those for which we keep no room, however their reservations came to end.

        kube-scheduler keeps room for a nominee, so two on one node would turn each other away.
        """
        pods, reservations = self._ledger.pods, self._ledger.reservations
        for key, waiter in self._waiters.items():
            if not ((pod := pods.get(key)) and pod.nominated_node):
                waiter.clearing_until = 0
                continue
            is_kept = reservations.of(key) or (
                (order := reservations.order_for(pod)) and order.is_due
            )
            if not (is_kept or waiter.is_queued(now)) and now >= waiter.clearing_until:
                waiter.clearing_until = now + _CLEAR_AGAIN_SECONDS
                self.nominate(pod, None)

    def nominate(self, pod: Pod, node: str | None) -> None:
        """Set or clear the nomination, which by itself does not make kube-scheduler retry."""
        self._tasks.create_task(self._nominate(pod, node))

    async def _nominate(self, pod: Pod, node: str | None) -> None:
        await asyncio.sleep(_AFTER_REPLY)
        reservation = self._ledger.reservations.of(pod.key)
        if (reservation and reservation.node) == node:
            await self._patch(pod, node, {})

    def _retry(self, waiter: _Waiter, node: str | None, delay: float = 0) -> None:
        waiter.called, waiter.on_numa = str(time.time_ns()), False
        waiter.called_at = time.monotonic()
        waiter.awaited_until = waiter.called_at + RETURN_SECONDS
        self._tasks.create_task(self._call(waiter, node, waiter.called, delay))

    async def _call(self, waiter: _Waiter, node: str | None, stamp: str, delay: float) -> None:
        """Patch the pod until that succeeds or is not needed, as nothing else will wake it."""
        pause, longest = _PATCH_PAUSES
        await asyncio.sleep(delay)
        while self._waiters.get(waiter.pod.key) is waiter and waiter.called == stamp:
            if await self._patch(waiter.pod, node, {"annotations": {RETRY: stamp}}):
                return
            await asyncio.sleep(pause)
            pause = min(2 * pause, longest)

    async def _patch(self, pod: Pod, node: str | None, metadata: dict[str, object]) -> bool:
        """Patch the pod's status, and return False if that is worth trying again."""
        body = {"metadata": {"uid": pod.uid, **metadata}, "status": {"nominatedNodeName": node}}
        try:
            async with self._patching:
                await self._api.merge_patch(PODS.path(pod.namespace, pod.name, "status"), body)
        except ApiError as error:
            if error.status not in (404, 409, 422):  # else it is gone, replaced or bound
                log.warning("cannot patch a pod", extra={"pod": pod.full_name, "why": str(error)})
                return False
        return True
