"""Evicting pods for a more important one, which kube-scheduler does not do for an extender."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence

from numawise.cluster.gangs import gang_key
from numawise.formats.objects.kinds import PODS
from numawise.kube.client import Api, ApiError
from numawise.kube.events import SCHEDULER_COMPONENT, Recorder
from numawise.kube.eviction import evict
from numawise.model.job import Job
from numawise.model.pod import Pod
from numawise.placement.preemption import Preemption, within_budgets
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.metrics import Metrics
from numawise.scheduler.pacing import SLICE_SECONDS, Pacer
from numawise.scheduler.victims import Victims
from numawise.scheduler.waiting import Waiting

log = logging.getLogger(__name__)

_PATIENCE = 0.2  # how long kube-scheduler, and so every other pod, waits for a search
_PAUSE_AFTER_FAILURE = 2.0
_SPARED_SECONDS = 30.0


class Preemptor:
    def __init__(
        self, api: Api, ledger: Ledger, waiting: Waiting, metrics: Metrics, tasks: asyncio.TaskGroup
    ) -> None:
        self._api, self._ledger, self._waiting = api, ledger, waiting
        self._metrics, self._tasks = metrics, tasks
        self._events = Recorder(api, SCHEDULER_COMPONENT)
        self._victims, self._pacer = Victims(ledger), Pacer(SLICE_SECONDS)
        self._searches: set[str] = set()
        """The keys of the pods for which a search is under way."""
        self._reconsidering = asyncio.Event()
        self._above = math.inf
        """The next round of searches is for the pods of a priority above this."""
        self.reconsidered = 0
        """A count of the events after which pods may be evicted that could not be before."""
        self._put_off: set[str] = set()
        """The keys of pods whose review was declined because our own search was under way."""

    def reconsider(self, spared: Collection[Pod] | None = None) -> None:
        """Search again for the waiting pods, as pods may be evicted that could not be before."""
        self._victims.reconsider(spared)
        self.reconsidered += 1
        self.search_above(-math.inf)

    def search_above(self, priority: float) -> None:
        """Search for the waiting pods that outrank this, on the nodes that have changed."""
        self._above = min(self._above, priority)
        self._reconsidering.set()

    async def run(self) -> None:
        while True:
            await self._reconsidering.wait()
            self._reconsidering.clear()
            above, self._above = self._above, math.inf
            try:
                await self._pacer.run(self._retry_hopeful(above))
            except Exception:
                log.exception("a search for victims failed")

    def _retry_hopeful(self, above: float) -> Job[None]:
        """A retry costs writes, so only the pods for which there are victims get one."""
        for pod in self._waiting.preemptors(above):
            if (yield from self._victims.search(pod, self._ledger.names())):
                self._waiting.retry_preemptors([pod.key])
            yield

    async def make_room(self, pod: Pod, names: Collection[str]) -> None:
        """Choose victims on one of these nodes, reserve their room, and start evicting them.

        A search that takes long goes on after this returns.
        """
        if pod.key not in self._searches:
            self._searches.add(pod.key)
            task = self._tasks.create_task(self._preempt(pod, names))
            await asyncio.wait([task], timeout=_PATIENCE / len(self._searches) ** 2)

    async def review(self, pod: Pod, proposed: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        ledger = self._ledger
        if pod.key in self._searches:
            self._put_off.add(pod.key)
            return {}
        if own := ledger.reservations.of(pod.key):
            left = [key for key in own.victims if own.delegated and key in ledger.pods]
            return {own.node: left} if left and own.node in proposed else {}
        helpful = await Pacer().run(self._victims.review(pod, proposed))
        # kube-scheduler evicts on one node only, so the victims with a gang are left to us.
        plain = {node: uids for node, uids in helpful.items() if not self._breaks_gang(node, uids)}
        if not ((stored := ledger.pods.get(pod.key)) and stored.is_waiting):
            return plain
        if ledger.reservations.of(pod.key):
            return {}  # room came during the search
        has_seats = any(one.is_seat for node in proposed for one in ledger.reservations.on(node))
        if (helpful or has_seats) and pod.key not in self._waiting:
            self._waiting.add(pod, on_numa=False)
        if plain:
            return self._delegate(pod, plain)
        if helpful:
            await self.make_room(pod, helpful)
        if pod.nominated_node:
            # kube-scheduler keeps the nomination after a veto, and with it room that others need.
            self._waiting.nominate(pod, None)
        return {}

    def _delegate(self, pod: Pod, options: Mapping[str, list[str]]) -> dict[str, list[str]]:
        """Leave kube-scheduler one node, and reserve it before the victims' exit wakes others."""
        pods, budgets = self._ledger.pods, self._ledger.budgets
        plans = (
            Preemption(node, tuple(pods[uid] for uid in uids if uid in pods))
            for node, uids in options.items()
        )
        best = min(plans, key=lambda one: (not within_budgets(one.victims, budgets), one.harm))
        self._ledger.reservations.reserve_for_preemptor(
            pod, best.node, time.monotonic(), best.victims, delegated=True
        )
        return {best.node: options[best.node]}

    def _breaks_gang(self, node: str, uids: Collection[str]) -> bool:
        ledger = self._ledger
        lost = ledger.roster.lost_with(ledger.pods[uid] for uid in uids if uid in ledger.pods)
        return any(p.gang and (p.uid not in uids or ledger.node_of(p.key) != node) for p in lost)

    async def _preempt(self, pod: Pod, names: Collection[str]) -> None:
        try:
            await self._pacer.run(self._reserve(pod, names))
        except Exception:  # a fault on one node must not end the task group
            log.exception("a search for victims failed", extra={"pod": pod.full_name})
        self._searches.remove(pod.key)
        if pod.key in self._put_off:
            self._put_off.remove(pod.key)
            self._waiting.retry_preemptors([pod.key])

    def _reserve(self, pod: Pod, names: Collection[str]) -> Job[None]:
        reservations = self._ledger.reservations
        while best := (yield from self._victims.search(pod, names)):
            if pod.key not in self._waiting or reservations.of(pod.key):
                return
            # The search let events in, so its choice is made again for things as they are now.
            if (plan := self._victims.plan(pod, best.node)) and plan.harm <= best.harm:
                reservations.reserve_for_preemptor(pod, plan.node, time.monotonic(), plan.victims)
                self._waiting.nominate(pod, plan.node)
                if plan.victims:
                    self._tasks.create_task(self._evict_all(pod, plan))
                return
            yield

    async def _evict_all(self, pod: Pod, plan: Preemption) -> None:
        def is_wanted(victim: Pod) -> bool:
            """The pod may have gone or found other room, or we may no longer lead."""
            reservation = self._ledger.reservations.of(pod.key)
            return reservation is not None and victim.key in reservation.victims

        what = f"a pod of priority {pod.priority} ({pod.uid})"
        if not await self.evict(plan.victims, what, is_wanted, {"pod": pod.full_name}):
            self._ledger.reservations.release(pod.key)
            await asyncio.sleep(_PAUSE_AFTER_FAILURE)
            self._waiting.retry_preemptors([pod.key])

    @property
    def spared(self) -> Collection[str]:
        """The keys of the pods whose eviction was refused a short while ago."""
        return self._victims.spared

    async def evict(
        self,
        victims: Sequence[Pod],
        what: str,
        is_wanted: Callable[[Pod], bool],
        fields: dict[str, object],
    ) -> bool:
        """Evict the pods for `what`. Return False if one is refused, which is then spared."""
        fields = fields | {"node": victims[0].node_name, "victims": [p.full_name for p in victims]}
        hit: set[object] = set()
        try:
            for victim in victims:  # so that none goes in vain
                await evict(self._api, victim, dry_run=True)
            for victim in victims:
                if not (is_wanted(victim) or gang_key(victim) in hit):
                    continue
                await evict(self._api, victim)
                hit.add(gang_key(victim) or victim.key)  # the rest of a broken gang follows
                self._metrics.evictions.inc()
                self._events.record(
                    PODS.reference(victim.namespace, victim.name, victim.uid),
                    "Preempted",
                    f"Evicted from {victim.node_name} to make NUMA room for {what}",
                )
        except ApiError as error:
            log.warning("a preemption failed", extra=fields | {"why": str(error)})
            self._victims.spare(victim)
            self._tasks.create_task(self._spare_no_more(victim))
            return False
        if hit:
            self._metrics.preemptions.inc()
            log.info("preempted", extra=fields)
        return True

    async def _spare_no_more(self, victim: Pod) -> None:
        await asyncio.sleep(_PAUSE_AFTER_FAILURE + _SPARED_SECONDS)
        self.reconsider([victim])
