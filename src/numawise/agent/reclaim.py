"""The colocation loop: measure, offer, confine and evict."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping
from itertools import islice

from msgspec import Struct

from numawise.agent.manage.service import Managing
from numawise.agent.metrics import ReclaimMetrics
from numawise.colocation.cores import Allowance
from numawise.colocation.eviction import Trigger, victims
from numawise.colocation.round import Round, next_round
from numawise.colocation.thresholds import Thresholds
from numawise.formats.objects.kinds import PODS
from numawise.host.usage import Unmeasurable, UsageReader
from numawise.kube.client import Api, ApiError
from numawise.kube.events import AGENT_COMPONENT, Recorder
from numawise.kube.eviction import evict
from numawise.model.cluster import MANAGED_BY
from numawise.model.pod import Pod
from numawise.model.resources import describe_amount
from numawise.model.usage import Usage

log = logging.getLogger(__name__)

ROUND_SECONDS = 0.5
HURRIED_SECONDS = 0.2  # services that have just taken cores back may need still more
BURST, BURST_SECONDS = 3, 5.0
RETRY_SECONDS = 30.0


class ReclaimOptions(Struct, frozen=True):
    thresholds: Thresholds
    dry_run_evictions: bool = False


class Reclaimer:
    def __init__(
        self, api: Api, managing: Managing, reader: UsageReader, options: ReclaimOptions
    ) -> None:
        self._managing, self._reader, self._thresholds = managing, reader, options.thresholds
        self._metrics = ReclaimMetrics(managing.metrics.registry, dry_run=managing.dry_run)
        spares = options.dry_run_evictions or managing.dry_run
        self._evictor = Evictor(api, self._metrics, dry_run=spares, events=not managing.dry_run)
        self._round: Round | None = None
        self._trouble = ""
        managing.manager.confine(Allowance())

    async def run(self) -> None:
        manager = self._managing.manager
        await manager.pods_listed.wait()
        await self._managing.connection.synchronized.wait()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep_evicting())
                while True:
                    await asyncio.sleep(self._step(time.monotonic()))
        finally:
            # With nobody watching, services must not be left short of cores.
            manager.confine(None)
            await self._managing.enforcer.sweep()

    def _step(self, now: float) -> float:
        """Run one round, and return the seconds until the next."""
        manager, last = self._managing.manager, self._round
        usage = self._measure(now)
        self._round = this = next_round(
            last, manager.reconcile().state, usage, now, self._thresholds
        )
        dry_run = self._managing.dry_run
        manager.headroom = None if dry_run else this.headroom
        self._metrics.show(this.headroom, this.loan.cpus)
        if not last or this.allowance != last.allowance:
            manager.confine(this.allowance)
        if last and _logged(this) != _logged(last):
            offer = {
                r.partition("/")[2]: describe_amount(r, n) for r, n in this.headroom.total.items()
            }
            fields = offer | {"batch_cpus": str(this.loan.cpus)}
            log.info("would offer" if dry_run else "headroom", extra=fields)
        return HURRIED_SECONDS if last and last.loan.cpus - this.loan.cpus else ROUND_SECONDS

    def _measure(self, now: float) -> Usage | None:
        try:
            usage = self._reader.read(now)
        except Unmeasurable as error:
            if str(error) != self._trouble:
                log.warning("cannot measure usage: nothing is offered", extra={"error": str(error)})
            self._trouble = str(error)
            return None
        if self._trouble:
            log.info("can measure usage again")
        self._trouble = ""
        return usage

    async def _keep_evicting(self) -> None:
        """Evict in a task of its own, since rounds must not wait for the API server."""
        while True:
            await asyncio.sleep(ROUND_SECONDS)
            if self._round and self._round.due:
                seen = self._managing.manager.pods.seen
                pods = {uid: one.pod for uid, one in seen.items() if one.pod}
                await self._evictor.step(self._round.due, pods, time.monotonic())


def _logged(one: Round) -> tuple[object, ...]:
    """Return what a log line is due for. A first measurement is, even if nothing is spare."""
    return one.headroom.total, one.headroom.stale, one.loan.cpus


class Evictor:
    def __init__(
        self, api: Api, metrics: ReclaimMetrics, *, dry_run: bool = False, events: bool = True
    ) -> None:
        self._api, self._metrics, self._dry_run = api, metrics, dry_run
        self._recorder = Recorder(api, AGENT_COMPONENT) if events else None
        self._leaving: set[str] = set()  # in a dry run they stay, and are not named again
        self._refused_at: dict[str, float] = {}
        self._burst_at = -math.inf

    async def step(self, due: tuple[Trigger, ...], pods: Mapping[str, Pod], now: float) -> None:
        if now - self._burst_at < BURST_SECONDS:
            return
        self._leaving &= pods.keys()
        self._refused_at = {k: at for k, at in self._refused_at.items() if now - at < RETRY_SECONDS}
        chosen = list(islice(victims(due, pods, self._leaving, self._refused_at), BURST))
        for pod, trigger in chosen:
            self._burst_at = now
            try:
                if not self._dry_run:
                    await evict(self._api, pod, labels=MANAGED_BY)  # for the chart's policy
            except ApiError as error:
                self._refused_at[pod.key] = now
                self._record(pod, trigger, "refused", "EvictionRefused", f"; {error}")
            else:
                self._leaving.add(pod.key)
                outcome = ("dry_run", "WouldEvict") if self._dry_run else ("evicted", "Evicted")
                self._record(pod, trigger, *outcome)

    def _record(self, pod: Pod, trigger: Trigger, result: str, reason: str, more: str = "") -> None:
        lasted = f", for {trigger.wait:g} s" if trigger.wait else ""
        message = f"{trigger.reason}: {trigger.numbers}{lasted}{more}"
        if self._recorder:
            involved = PODS.reference(pod.namespace, pod.name, pod.uid)
            self._recorder.record(involved, reason, message, warning=True)
        self._metrics.evictions.labels(trigger.reason, result).inc()
        log.warning(reason, extra={"pod": pod.full_name, "cause": message})
