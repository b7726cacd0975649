"""The DefragPlans in the cluster: their watch, the leader's answers to them, and their expiry."""

import asyncio
import logging
import time
from collections.abc import Callable

from msgspec import Struct

from numawise.cluster.dra.lookups import anew
from numawise.cluster.gangs import gang_key
from numawise.formats.objects.plans import (
    ACKNOWLEDGED,
    PLANS,
    REFUSED,
    PlanObject,
    decode_plan,
)
from numawise.kube.client import Api, ApiError
from numawise.kube.plans import answer_plan, delete_plan
from numawise.kube.watch import Watch
from numawise.model.errors import InputError
from numawise.model.plan import DefragPlan
from numawise.model.pod import Pod
from numawise.planning.apply.progress import pods_of
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.ledger.plans import Order, holding
from numawise.scheduler.waiting import Waiting

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.1
_PAUSE_AFTER_FAILURE = 1.0
_UNREADABLE = DefragPlan((), 0, 30)


class _Entry(Struct):
    stored: PlanObject
    plan: DefragPlan
    expires: float
    refusal: str = ""
    is_held: bool = False
    pods: dict[str, Pod] = {}
    """The unfinished pods that the plan concerns."""
    stand_ins: dict[str, Pod] = {}
    orders: dict[str, Order] = {}


class Plans:
    def __init__(
        self, api: Api, ledger: Ledger, waiting: Waiting, is_leading: Callable[[], bool]
    ) -> None:
        self._api, self._ledger, self._waiting = api, ledger, waiting
        self._is_leading = is_leading
        self._entries: dict[str, _Entry] = {}
        # Most clusters never have a plan, and `--apply` itself says what the scheduler lacks.
        self._watch = Watch(
            api, PLANS, self._on_change, optional=True, needed=lambda: bool(self._entries)
        )

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """Hold what was acknowledged before. The ledger must have the pods."""
        tasks.create_task(self._watch.run())
        await self._watch.synced.wait()
        tasks.create_task(self._run())

    async def catch_up(self) -> None:
        await self._watch.catch_up()

    def concern(self, pod: Pod) -> bool:
        return any(entry.is_held and entry.plan.concerns(pod) for entry in self._entries.values())

    def on_pod(self, pod: Pod) -> None:
        for name, entry in self._entries.items():
            if entry.pods.pop(pod.key, None) or (entry.is_held and entry.plan.concerns(pod)):
                if entry.plan.concerns(pod) and not pod.finished:
                    entry.pods[pod.key] = pod
                self._update(name, entry)

    def _on_change(self, name: str, raw: bytes | None) -> None:
        entry, stored = self._entries.get(name), decode_plan(raw) if raw else None
        if stored is None or stored.metadata.deletion_timestamp:
            if entry:
                self._release(name, self._entries.pop(name))
            return
        try:
            plan, fault = stored.plan(), ""
        except InputError as error:
            plan, fault = _UNREADABLE, f"the scheduler cannot read it: {error}"
        # Time counts from when we see a renewal, so nobody's clock can lengthen or shorten it.
        expires = time.monotonic() + plan.seconds
        if entry is None:
            entry = self._entries[name] = _Entry(stored, plan, expires)
        elif stored.metadata.generation != entry.stored.metadata.generation:
            entry.expires = expires
        if plan.nodes != entry.plan.nodes or plan.named != entry.plan.named:
            fault = fault or "its nodes or pods were changed"
        entry.stored, entry.plan = stored, plan
        entry.refusal = entry.refusal or fault
        if stored.status.phase == REFUSED:
            entry.refusal = stored.status.message or REFUSED
        if entry.refusal:
            self._release(name, entry)
        elif entry.is_held:
            self._update(name, entry)
        elif stored.status.phase == ACKNOWLEDGED and time.monotonic() < entry.expires:
            self._admit(name, entry)

    async def _run(self) -> None:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            for name, entry in list(self._entries.items()):
                try:
                    if self._entries.get(name) is entry:
                        await self._tend(name, entry)
                except Exception as error:
                    # Else it has gone or changed, which the watch will show.
                    if not (isinstance(error, ApiError) and error.status in (404, 409)):
                        log.warning("cannot answer a plan", extra={"plan": name, "why": str(error)})
                        await asyncio.sleep(_PAUSE_AFTER_FAILURE)

    async def _tend(self, name: str, entry: _Entry) -> None:
        metadata, status = entry.stored.metadata, entry.stored.status
        if time.monotonic() >= entry.expires:
            self._release(name, entry)
            if self._is_leading():
                await delete_plan(self._api, name, metadata.resource_version)
                log.info("a plan has expired", extra={"plan": name})
        elif self._is_leading():
            if not (entry.is_held or entry.refusal):
                entry.refusal = self._rival(entry.plan)
                self._admit(name, entry)
            phase = REFUSED if entry.refusal else ACKNOWLEDGED
            if (status.phase, status.observed_generation) != (phase, metadata.generation):
                await answer_plan(self._api, entry.stored, phase, entry.refusal)

    def _rival(self, plan: DefragPlan) -> str:
        """Say for which other pods room is already being made on the plan's nodes."""
        ledger, waiting = self._ledger, plan.waiting
        own = {gang_key(ledger.pods[uid]) for uid in waiting if uid in ledger.pods}
        for node in sorted(plan.nodes):
            for booking in ledger.reservations.bookings(node):
                if booking.gang not in own:
                    return f"room on {node} is held for the gang {'/'.join(booking.gang[1:])}"
            for one in ledger.reservations.on(node):
                if one.preempting and one.pod.key not in waiting:
                    return f"room on {node} is held for {one.pod.full_name}, which preempts"
        return ""

    def _admit(self, name: str, entry: _Entry) -> None:
        """Start to hold the plan's room, unless another plan has one of its nodes or workloads."""
        plan = entry.plan
        for other, held in self._entries.items():
            if held.is_held and (shared := held.plan.nodes & plan.nodes):
                entry.refusal = f"the plan {other} is under way on {min(shared)}"
            elif held.is_held and held.plan.named & plan.named:
                entry.refusal = f"the plan {other} is under way for pods of the same workload"
        if not entry.refusal:
            entry.is_held = True
            entry.pods = {key: pod for key, pod in self._ledger.pods.items() if plan.concerns(pod)}
            self._update(name, entry)

    def _update(self, name: str, entry: _Entry) -> None:
        claims = self._ledger.claims
        pods = [pod and claims.resolved(pod) for pod in pods_of(entry.plan, entry.pods.values())]
        for step, pod in zip(entry.plan.steps, pods, strict=True):
            if pod and step.evicts and step.uid not in entry.stand_ins:
                entry.stand_ins[step.uid] = claims.inventory.resolved(anew(pod))
        found = holding(name, entry.plan, pods, entry.stand_ins)
        self._ledger.reservations.hold(name, found)
        self._follow(entry, {key: one for key, one in found.orders.items() if isinstance(key, str)})

    def _release(self, name: str, entry: _Entry) -> None:
        self._ledger.reservations.hold(name, None)
        self._follow(entry, {})
        entry.is_held, entry.pods = False, {}

    def _follow(self, entry: _Entry, orders: dict[str, Order]) -> None:
        """Have each pod retried whose turn has come, or that the plan holds back no longer."""
        ledger, before = self._ledger, entry.orders
        entry.orders = orders
        for key in before.keys() | orders.keys() if self._is_leading() else ():
            pod, order = ledger.pods.get(key), orders.get(key)
            if not pod or pod.terminating or ledger.node_of(key) or order == before.get(key):
                continue
            if (gang := ledger.roster.of(pod)) and not gang.is_open:
                continue  # its gang is seated anew, and retried together
            ledger.reservations.release(key)
            if order is None or order.is_due:
                self._waiting.call(pod, order.node if order else None, with_gang=False)
