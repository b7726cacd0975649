"""Evicting pods for a more important one, which kube-scheduler does not do for an extender."""

import asyncio
import logging
import random
import time
from collections.abc import Mapping, Sequence

from numawise.formats.objects.kinds import PODS
from numawise.kube.client import Api, ApiError
from numawise.kube.events import Recorder
from numawise.kube.eviction import evict
from numawise.model.pod import Pod
from numawise.placement.preemption import Preemption, preemption_on
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.metrics import Metrics
from numawise.scheduler.waiting import Waiting

log = logging.getLogger(__name__)

SEARCH_SECONDS = 1.5  # kube-scheduler waits, and gives up after 5
_PAUSE_AFTER_FAILURE = 2.0
_SPARED_SECONDS = 30.0


class Preemptor:
    def __init__(
        self, api: Api, ledger: Ledger, waiting: Waiting, metrics: Metrics, tasks: asyncio.TaskGroup
    ) -> None:
        self._api, self._ledger, self._waiting = api, ledger, waiting
        self._metrics, self._tasks = metrics, tasks
        self._events = Recorder(api, "numawise-scheduler")
        self._unsearched: dict[str, set[str]] = {}
        self._spared: set[str] = set()
        """The keys of victims whose eviction was refused."""

    def forget(self, key: str) -> None:
        self._unsearched.pop(key, None)

    def reconsider(self) -> None:
        """Retry preemption, as pods may now be evicted that could not be before."""
        self._spared.clear()
        self._waiting.retry_preemptors()

    def may_evict_for(self, pod: Pod) -> bool:
        return pod.may_preempt and self._ledger.outranks_any(pod)

    async def make_room(self, pod: Pod, names: list[str]) -> Preemption | None:
        """Choose victims on one of these nodes, reserve their room, and start evicting them."""
        best = await self._search(pod, names)
        # The search let events in, so its choice is made again for things as they are now.
        if best is None or pod.key not in self._waiting or self._ledger.reservations.of(pod.key):
            return None
        if (plan := self._plan(pod, best.node)) is None:
            return None
        self._ledger.reservations.reserve_for_preemptor(
            pod, plan.node, time.monotonic(), plan.victims
        )
        self._waiting.nominate(pod, plan.node)
        if plan.victims:
            self._tasks.create_task(self._evict_all(pod, plan))
        return plan

    def review(self, pod: Pod, proposed: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        """Keep those of kube-scheduler's choices that help, with other victims where needed."""
        if self._ledger.reservations.of(pod.key):
            return {}
        helpful, deadline = {}, time.monotonic() + SEARCH_SECONDS
        for node, uids in proposed.items():
            besides = [self._ledger.pods[uid] for uid in uids if uid in self._ledger.pods]
            # Its victims may lie on the wrong NUMA node. They must go only for rules of its own.
            ours = None if pod.constraints.has_unevaluated_rules else self._plan(pod, node)
            if ours and ours.victims:
                helpful[node] = [victim.uid for victim in ours.victims]
            elif (plan := self._plan(pod, node, besides)) and (uids or plan.victims):
                helpful[node] = [*uids, *(victim.uid for victim in plan.victims)]
            if time.monotonic() > deadline:
                break
        return helpful

    async def _search(self, pod: Pod, names: list[str]) -> Preemption | None:
        """Return the least harmful plan found in time. If none is, the next search resumes."""
        rest = self._unsearched.pop(pod.key, set()).intersection(names)
        start, deadline = random.randrange(len(names) or 1), time.monotonic() + SEARCH_SECONDS
        # Where pods are leaving already, perhaps its own victims, nobody else may have to.
        leaving = {other.node_name for other in self._ledger.pods.values() if other.terminating}
        names = [name for name in names[start:] + names[:start] if name in rest or not rest]
        names.sort(key=leaving.__contains__)
        best, least = None, (self._ledger.lowest_priority, 1)
        while names:
            best = self._plan(pod, names.pop(), to_beat=best) or best
            good_enough = best and best.harm[:2] <= least and leaving.isdisjoint(names[-1:])
            if good_enough or (best and not best.victims) or time.monotonic() > deadline:
                break
            await asyncio.sleep(0)
        if names and not best and pod.key in self._waiting:
            self._unsearched[pod.key] = set(names)
            self._tasks.create_task(self._retry_later(pod))
        return best

    def _plan(
        self, pod: Pod, node: str, besides: Sequence[Pod] = (), to_beat: Preemption | None = None
    ) -> Preemption | None:
        entry = self._ledger.entry(node)
        if entry is None or (now := entry.view()) is None:
            return None
        if not besides and not any(other.priority < pod.priority for other in now.pods):
            return None
        view, budgets = entry.future_view(pod.priority) or now, self._ledger.budgets
        return preemption_on(
            view, pod, budgets, besides=besides, to_beat=to_beat, spared=self._spared
        )

    async def _evict_all(self, pod: Pod, plan: Preemption) -> None:
        names = [victim.full_name for victim in plan.victims]
        fields = {"pod": pod.full_name, "node": plan.node, "victims": names}
        try:
            for victim in plan.victims:  # so that none goes in vain
                await evict(self._api, victim, dry_run=True)
            for victim in plan.victims:
                reservation = self._ledger.reservations.of(pod.key)
                if reservation is None or victim.key not in reservation.victims:
                    return  # the pod has gone or found other room, or we no longer lead
                await evict(self._api, victim)
                self._metrics.evictions.inc()
                self._events.record(
                    PODS.reference(victim.namespace, victim.name, victim.uid),
                    "Preempted",
                    f"Evicted from {plan.node} to make NUMA room for a pod of priority "
                    f"{pod.priority} ({pod.uid})",
                )
        except ApiError as error:
            log.warning("a preemption failed", extra=fields | {"why": str(error)})
            self._ledger.reservations.release(pod.key)
            self._spared.add(victim.key)
            await self._retry_later(pod)
            await asyncio.sleep(_SPARED_SECONDS)
            self._spared.discard(victim.key)
            self._waiting.retry_preemptors()
        else:
            self._metrics.preemptions.inc()
            log.info("preempted", extra=fields)

    async def _retry_later(self, pod: Pod) -> None:
        await asyncio.sleep(_PAUSE_AFTER_FAILURE)
        self._waiting.retry_preemptors([pod.key])
