"""The scheduler as a whole: its parts, when it may act, and what a front end can ask of it."""

import asyncio
import logging
import ssl
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from numawise.formats.objects.kinds import ELECTION_NAMESPACE, LEASES
from numawise.formats.objects.prediction import SCHEDULER_NAME
from numawise.kube.client import Api, ApiError
from numawise.kube.events import SCHEDULER_COMPONENT, Recorder
from numawise.kube.watch import Watch
from numawise.model.pod import Pod
from numawise.placement.index.strategy import AnyStrategy
from numawise.scheduler.agreement import Agreement
from numawise.scheduler.binder import Binder, BindRequest
from numawise.scheduler.chooser import Choice, Chooser
from numawise.scheduler.dra.choices import Choices
from numawise.scheduler.dra.guard import Guard
from numawise.scheduler.dra.writer import Writer
from numawise.scheduler.election import Election
from numawise.scheduler.feed import Feed
from numawise.scheduler.gangs.declared import GroupWatches
from numawise.scheduler.gangs.queue import Gangs
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.lookup import Lookup
from numawise.scheduler.metrics import Metrics
from numawise.scheduler.pacing import SLICE_SECONDS, Pacer
from numawise.scheduler.placeholders import Placeholders, PlaceholderSettings
from numawise.scheduler.plans import Plans
from numawise.scheduler.preemptor import Preemptor
from numawise.scheduler.waiting import Waiting
from numawise.service.garbage import loading

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.05
_TICKS_PER_HOUSEKEEPING = 20
_LONGEST_REST = 0.5
_NODES_PER_STEP = 5  # re-indexed before other work gets a turn
_READY_WAIT_SECONDS = 2.0  # how long a call waits for us to be ready
_GROUPS_SECONDS = 5.0  # a kind that cannot be listed holds up only its own pods
_SHADOW = "this scheduler runs with --shadow, and binds nothing"


class Settings(Struct, frozen=True, kw_only=True):
    kubeconfig: str | None
    context: str | None
    listen: str
    status_listen: str | None
    tls: ssl.SSLContext | None
    strategy: AnyStrategy
    shadow: bool
    identity: str
    agent_namespace: str
    volcano_listen: str | None = None
    placeholders: PlaceholderSettings | None = None
    choose_devices: bool = False


class Scheduler:
    def __init__(self, api: Api, settings: Settings, tasks: asyncio.TaskGroup) -> None:
        self._shadow, self._tasks = settings.shadow, tasks
        self.metrics = metrics = Metrics()
        self._ledger = ledger = Ledger(settings.strategy, SCHEDULER_NAME, settings.choose_devices)
        self._waiting = Waiting(api, ledger, tasks)
        self._preemptor = Preemptor(api, ledger, self._waiting, metrics, tasks)
        self._chooser = Chooser(ledger, self._waiting, self._preemptor)
        self._lookup = Lookup(api, ledger)
        self._binder = Binder(api, ledger, self._lookup, metrics, self._blocked_reason)
        self._gangs = Gangs(
            api, ledger, self._lookup, self._waiting, self._preemptor, self._binder, metrics, tasks
        )
        writer = Writer(api, ledger, metrics)
        self._devices = Choices(ledger, self._waiting, writer, Recorder(api, SCHEDULER_COMPONENT))
        self._guard = Guard(ledger, self._devices, writer)
        self._groups = GroupWatches(api, ledger.roster, tasks)
        self._plans = Plans(api, ledger, self._waiting, lambda: self._leading)
        agreement = Agreement(ledger, metrics, shadow=settings.shadow)
        self._feed = Feed(
            api,
            ledger,
            agreement,
            settings.agent_namespace,
            self._on_pod,
            self._preemptor.reconsider,
            self._devices.on_verdict,
        )
        self._election = Election(settings.identity)
        self._lease = Watch(
            api,
            LEASES,
            self._election.on_lease,
            namespace=ELECTION_NAMESPACE,
            field_selector=f"metadata.name={SCHEDULER_NAME}",
        )
        self._placeholders = settings.placeholders and Placeholders(
            api,
            ledger,
            metrics,
            settings.placeholders,
            lambda: self._waiting.without_room(self._gangs.short()),
            lambda: not self._blocked_reason(),
        )
        self.ready = False
        self._current_for = -1
        """The term of the election for which the ledger has caught up."""
        self._leading = False
        metrics.waiting.set_function(lambda: self._waiting.on_numa)
        metrics.reservations.set_function(lambda: len(ledger.reservations))
        metrics.unknown_nodes.read = self._feed.unknown_nodes
        metrics.leading.set_function(lambda: not self._blocked_reason())

    async def run(self) -> None:
        self._tasks.create_task(self._lease.run())
        await self._lease.synced.wait()
        term = self._election.term
        with loading():
            await self._feed.start(self._tasks)
            for pod in self._ledger.pods.values():
                self._watch_groups(pod)
            if not self._shadow:
                await self._plans.start(self._tasks)
            await self._refresh()
        await asyncio.wait(
            [self._tasks.create_task(self._groups.listed())], timeout=_GROUPS_SECONDS
        )
        self._current_for, self.ready = term, True
        log.info(
            "ready", extra={"nodes": len(self._ledger.names()), "pods": len(self._ledger.pods)}
        )
        self._tasks.create_task(self._follow_election())
        self._tasks.create_task(self._wake())
        self._tasks.create_task(self._preemptor.run())
        self._tasks.create_task(self._gangs.room.run())
        if self._ledger.claims.choosing:
            self._tasks.create_task(self._guard.sweep(lambda: not self._blocked_reason()))
        if self._placeholders:
            self._tasks.create_task(self._placeholders.run(self._tasks))
        self._tasks.create_task(self._lookup.run(self._feed.put_pod))
        while True:
            for _ in range(_TICKS_PER_HOUSEKEEPING):
                await self._refresh()
                await asyncio.sleep(_TICK_SECONDS)
            _logging_errors(lambda: self._housekeep(time.monotonic()))

    async def _wake(self) -> None:
        pacer = Pacer(SLICE_SECONDS)
        while True:
            start = time.monotonic()
            try:
                if self._leading:
                    await self._gangs.plan()
                    await pacer.run(self._waiting.wake())
                elif not self._ledger.is_sole_binder:
                    self._gangs.stand_by()
            except Exception:
                log.exception("a step failed")
            # With a long backlog, each round covers more events and the load stays the same.
            await asyncio.sleep(min(max(time.monotonic() - start, _TICK_SECONDS), _LONGEST_REST))

    def _housekeep(self, now: float) -> None:
        self._feed.leases.expire()
        self._devices.review(now)
        # A gang's plan pauses, and may then have a member retried that went meanwhile.
        for key in [key for key in self._waiting if not self._lookup.is_waiting(key)]:
            self._forget(key)
        self._waiting.expire(now)
        if self._leading:
            self._waiting.clear_stray_nominations(now)
        self._ledger.tidy(now)

    async def _refresh(self) -> None:
        while not _logging_errors(lambda: self._ledger.refresh(_NODES_PER_STEP)):
            await asyncio.sleep(0)

    async def _follow_election(self) -> None:
        while True:
            term = self._election.term
            if (
                term != self._current_for
                and not self._shadow
                and not self._election.blocked_reason()
            ):
                await self._feed.catch_up()
                await self._plans.catch_up()
                self._current_for = term
            reason = self._blocked_reason()
            if self._leading == bool(reason):
                self._leading, self._ledger.is_sole_binder = False, not reason
                if reason:
                    self._current_for = -1  # a binding that we gave up on may have landed
                log.info("standing by" if reason else "leading", extra={"why": reason})
                self._reset_waiting(leading=not reason)
                try:
                    await self._gangs.finish_partly_bound()
                except Exception:
                    log.exception("a step failed")
                self._leading = not reason
            await asyncio.sleep(_TICK_SECONDS)

    def _reset_waiting(self, *, leading: bool) -> None:
        """Reset the waiting pods when leadership changes. Only we can now have them retried."""
        self._waiting.clear()
        self._ledger.reservations.expire()
        self._gangs.reset(leading)
        if leading:
            for pod in self._ledger.pods.values():
                if _is_ours_to_place(pod):
                    self._waiting.add(pod, on_numa=False)
                    _logging_errors(partial(self._reserve_if_preempting, pod))
            self._waiting.retry_all()

    def _on_pod(self, pod: Pod) -> None:
        self._lookup.on_pod(pod)
        self._plans.on_pod(pod)
        self._watch_groups(pod)
        if not pod.is_waiting:
            self._forget(pod.key)
        elif self._leading and _is_ours_to_place(pod):
            self._reserve_if_preempting(pod)

    def _forget(self, key: str) -> None:
        self._chooser.forget(key)
        self._devices.forget(key)
        self._guard.forget(key)

    @contextmanager
    def _handling(self, key: str) -> Iterator[None]:
        """Keep nothing for a pod that goes while a request about it is being answered."""
        try:
            yield
        finally:
            if not self._lookup.is_waiting(key):
                self._forget(key)
                self._ledger.reservations.release(key)

    def _watch_groups(self, pod: Pod) -> None:
        if pod.gang and not self._shadow:
            self._groups.on_pod(pod)

    def _reserve_if_preempting(self, pod: Pod) -> None:
        """Reserve room for a pod that kube-scheduler or an earlier leader has preempted for."""
        entry = self._ledger.entry(pod.nominated_node)
        view = entry.view() if entry and not self._ledger.reservations.of(pod.key) else None
        leaving = (p for p in view.pods if p.priority < pod.priority) if view else ()
        if (
            pod.may_preempt
            and not (self._ledger.node_of(pod.key) or self._ledger.reservations.order_for(pod))
            and not (pod.nominated_node and self._gangs.holds_back(pod))
            and any(p.terminating for p in leaving)
        ):
            self._ledger.reservations.reserve_for_preemptor(
                pod, pod.nominated_node, time.monotonic()
            )

    def _blocked_reason(self) -> str:
        """Return why we may not act, or "" if we may."""
        if self._shadow:
            return _SHADOW
        if reason := self._election.blocked_reason():
            return f"numawise is not the leader: {reason}"
        if self._current_for != self._election.term:
            return "numawise is still catching up with the API server"
        return ""

    async def _wait_until_unblocked(self) -> str:
        """Wait briefly: kube-scheduler calls once it leads, maybe before we see the Lease."""
        deadline = time.monotonic() + _READY_WAIT_SECONDS
        while (self._blocked_reason() or not self._leading) and time.monotonic() < deadline:
            await asyncio.sleep(_TICK_SECONDS)
        return self._blocked_reason()

    @property
    def ledger(self) -> Ledger:
        return self._ledger

    def knows(self, pod: Pod) -> bool:
        return pod.key in self._ledger.pods

    async def choose(self, pod: Pod, offered: list[str]) -> Choice:
        """Choose among the offered nodes. Room is reserved if only one is left."""
        if self._shadow:
            return Choice(offered)
        if reason := await self._wait_until_unblocked():
            return Choice(error=reason)
        try:
            stored = await self._lookup.find(pod.namespace, pod.name, pod.uid)
        except ApiError as error:
            return Choice(error=f"cannot read the pod: {error}")
        pod = replace(pod, uid=stored.uid) if stored else pod
        if stored and stored.is_waiting:
            self._watch_groups(stored)
            self._plans.on_pod(stored)
            self._ledger.backlog.note_try(stored, time.monotonic())
            with self._handling(pod.key):
                return await self._filter(replace(pod, gang=stored.gang), offered)
        return await self._chooser.answer(pod, offered)

    async def _filter(self, pod: Pod, offered: list[str]) -> Choice:
        devices, gangs, claims = self._devices, self._gangs, self._ledger.claims
        uses_dra = claims.may_concern(pod) and not self._ledger.node_of(pod.key)
        choice = await devices.resume(pod, offered, gangs.holds_back(pod)) if uses_dra else None
        pod, left = claims.resolved(pod), devices.open_to(pod, offered) if uses_dra else offered
        choice = choice or await gangs.filter(pod, left)
        choice = choice or await self._chooser.filter(pod, left)
        if uses_dra:
            return await devices.complete(pod, offered, choice, gangs.holds_back(pod))
        return choice

    async def score(self, pod: Pod, offered: list[str]) -> dict[str, int]:
        """Score each node from 0 to 10."""
        return {} if self._blocked_reason() else await self._chooser.prioritize(pod, offered)

    async def bind(self, request: BindRequest) -> str:
        """Bind the pod and return "", or return why it was not bound."""
        reason = _SHADOW if self._shadow else await self._wait_until_unblocked()
        return reason or await asyncio.shield(self._bind(request))

    async def _bind(self, request: BindRequest) -> str:
        try:
            pod = await self._lookup.find(request.pod_namespace, request.pod_name, request.pod_uid)
        except ApiError as error:
            self.metrics.bindings.labels("failed").inc()
            return str(error)
        if not (pod and pod.is_waiting):
            return await self._binder.bind(request)
        with self._handling(pod.key), self._guard.binding(pod.key):
            is_member = self._gangs.holds_back(pod)
            if why := await self._guard.objection(pod, request.node, with_gang=is_member):
                self._gangs.give_up(pod, why)
                return self._binder.finish(request, why, "declined")
            with_gang = await self._gangs.bind(pod, request.node)
            return await self._binder.bind(request) if with_gang is None else with_gang

    async def review(self, pod: Pod, proposed: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        """Correct another scheduler's choice of victims, which are UIDs by node."""
        if self._blocked_reason():
            return {}
        if pod.key not in self._ledger.pods and self._plans.concern(pod):
            return {}  # it may be a replacement that our watch has yet to show
        if self._ledger.reservations.order_for(pod):
            return {}
        if pod.gang:
            try:  # our watch may be behind, and kube-scheduler does not ask twice
                stored = await self._lookup.find(pod.namespace, pod.name, pod.uid)
            except ApiError:
                return {}
            if stored and stored.is_waiting:
                self._watch_groups(stored)
                if self._gangs.holds_back(stored):
                    self._waiting.propose(stored, proposed)
                    return {}
        return await self._preemptor.review(self._ledger.claims.resolved(pod), proposed)


def _logging_errors(step: Callable[[], object]) -> object:
    """Run a step and log any exception. A bad node or pod would recur after a restart."""
    try:
        return step()
    except Exception:
        log.exception("a step failed")
        return None


def _is_ours_to_place(pod: Pod) -> bool:
    return pod.is_waiting and pod.scheduler_name == SCHEDULER_NAME
