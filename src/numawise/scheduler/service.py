"""The scheduler as a whole: its parts, its routes, and when it may act."""

import asyncio
import logging
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial

import msgspec
from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace

from numawise.formats.objects.kinds import ELECTION_NAMESPACE, LEASES, SCHEDULER_NAME
from numawise.kube.client import Api, ApiError, connect
from numawise.kube.watch import Watch
from numawise.model.errors import InputError
from numawise.model.pod import Pod
from numawise.placement.index.strategy import AnyStrategy
from numawise.scheduler.agreement import Agreement
from numawise.scheduler.binder import Binder
from numawise.scheduler.chooser import Chooser
from numawise.scheduler.election import Election
from numawise.scheduler.extender import wire
from numawise.scheduler.feed import Feed
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.lookup import Lookup
from numawise.scheduler.metrics import Metrics
from numawise.scheduler.preemptor import Preemptor
from numawise.scheduler.waiting import Waiting
from numawise.service import serve, status_routes
from numawise.service.garbage import loading
from numawise.service.listen import MAX_REQUEST_BYTES

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.05
_TICKS_PER_CHORE = 20
_NODES_PER_STEP = 20  # re-indexed before other work gets a turn
_PATIENCE_SECONDS = 2.0  # how long a call waits for us to be ready
_SHADOW = "this scheduler runs with --shadow, and binds nothing"
_TOO_LARGE = f"the body is past the limit of {MAX_REQUEST_BYTES >> 20} MiB: is nodeCacheCapable on?"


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


class Scheduler:
    def __init__(self, api: Api, settings: Settings, tasks: asyncio.TaskGroup) -> None:
        self._shadow, self._tasks = settings.shadow, tasks
        self.metrics = metrics = Metrics()
        self._ledger = ledger = Ledger(settings.strategy)
        self._waiting = Waiting(api, ledger, tasks)
        self._preemptor = Preemptor(api, ledger, self._waiting, metrics, tasks)
        self._chooser = Chooser(ledger, self._waiting, self._preemptor)
        self._lookup = Lookup(api, ledger)
        self._binder = Binder(api, ledger, self._lookup, metrics, self._blocked_reason)
        agreement = Agreement(ledger, metrics, shadow=settings.shadow)
        self._feed = Feed(
            api,
            ledger,
            agreement,
            settings.agent_namespace,
            self._on_pod,
            self._preemptor.reconsider,
        )
        self._election = Election(settings.identity)
        self._lease = Watch(
            api,
            LEASES,
            self._election.on_lease,
            namespace=ELECTION_NAMESPACE,
            field_selector=f"metadata.name={SCHEDULER_NAME}",
        )
        self.ready = False
        self._current_for = -1
        """The term of the election for which the ledger has caught up."""
        self._leading = False
        metrics.waiting.set_function(lambda: self._waiting.on_numa)
        metrics.holds.set_function(lambda: len(ledger.holds))
        metrics.unknown_nodes.set_function(ledger.unknown_count)
        metrics.leading.set_function(lambda: not self._blocked_reason())

    async def run(self) -> None:
        self._tasks.create_task(self._lease.run())
        await self._lease.synced.wait()
        term = self._election.term
        with loading():
            await self._feed.start(self._tasks)
            await self._refresh()
        self._current_for, self.ready = term, True
        log.info(
            "ready", extra={"nodes": len(self._ledger.names()), "pods": len(self._ledger.pods)}
        )
        self._tasks.create_task(self._follow_election())
        self._tasks.create_task(self._lookup.run(self._feed.put_pod))
        while True:
            for _ in range(_TICKS_PER_CHORE):
                await self._refresh()
                if self._leading:
                    _surviving(self._waiting.wake)
                await asyncio.sleep(_TICK_SECONDS)
            _surviving(self._do_chores)

    def _do_chores(self) -> None:
        now = time.monotonic()
        self._feed.leases.expire()
        expired = self._ledger.expire_reservations(now)
        self._waiting.retry_preemptors([hold.pod.key for hold in expired if hold.preempting])
        for hold in expired:
            # kube-scheduler keeps room for a nominee, and only its preemption clears the field.
            if not hold.pod.may_preempt and hold.pod.key in self._waiting:
                self._waiting.nominate(hold.pod, None)
        self._ledger.tidy(now)

    async def _refresh(self) -> None:
        while not _surviving(lambda: self._ledger.refresh(_NODES_PER_STEP)):
            await asyncio.sleep(0)

    async def _follow_election(self) -> None:
        while True:
            term = self._election.term
            if (
                term != self._current_for
                and not self._shadow
                and not self._election.blocked_reason()
            ):
                await self._feed.pods.catch_up()
                self._current_for = term
            blocked_reason = self._blocked_reason()
            if self._leading == bool(blocked_reason):
                self._leading = not blocked_reason
                if blocked_reason:
                    self._current_for = -1  # a binding that we gave up on may have landed
                log.info(
                    "leading" if self._leading else "standing by", extra={"why": blocked_reason}
                )
                self._take_stock()
            await asyncio.sleep(_TICK_SECONDS)

    def _take_stock(self) -> None:
        """Pods that an earlier leader turned away wait for a call that only we can make now."""
        self._waiting.clear()
        for key in list(self._ledger.holds):
            self._ledger.unreserve(key)
        if self._leading:
            for pod in self._ledger.pods.values():
                if _is_ours_to_place(pod):
                    self._waiting.add(pod, on_numa=False)
                    _surviving(partial(self._hold_if_preempting, pod))
            self._waiting.retry_all()

    def _on_pod(self, pod: Pod) -> None:
        self._lookup.on_pod(pod)
        if not _is_pending(pod):
            self._waiting.remove(pod.key)
            self._preemptor.forget(pod.key)
        elif self._leading and _is_ours_to_place(pod):
            self._hold_if_preempting(pod)

    def _hold_if_preempting(self, pod: Pod) -> None:
        """For kube-scheduler's own preemptions, and an earlier leader's."""
        entry = self._ledger.entry(pod.nominated_node)
        view = entry.view() if entry and pod.key not in self._ledger.holds else None
        leaving = (p for p in view.pods if p.priority < pod.priority) if view else ()
        if (
            pod.may_preempt
            and not self._ledger.node_of(pod.key)
            and any(p.terminating for p in leaving)
        ):
            self._preemptor.hold(pod, pod.nominated_node)

    def _blocked_reason(self) -> str:
        """Why we may not act; empty if we may."""
        if self._shadow:
            return _SHADOW
        if blocked_reason := self._election.blocked_reason():
            return f"numawise is not the leader: {blocked_reason}"
        if self._current_for != self._election.term:
            return "numawise is still catching up with the API server"
        return ""

    async def _wait_until_unblocked(self) -> str:
        """kube-scheduler calls as soon as it leads, which may be before we have heard."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (self._blocked_reason() or not self._leading) and time.monotonic() < deadline:
            await asyncio.sleep(_TICK_SECONDS)
        return self._blocked_reason()

    def routes(self) -> list[web.RouteDef]:
        verbs = [self._filter, self._prioritize, self._bind, self._preempt]
        return [self._route(verb.__name__.lstrip("_"), verb) for verb in verbs]

    def _route(self, verb: str, answer: Callable[[bytes], Awaitable[object]]) -> web.RouteDef:
        seconds = self.metrics.seconds.labels(verb)

        async def handle(request: web.Request) -> web.Response:
            with seconds.time():
                try:
                    reply = await answer(await request.read())
                except InputError as error:
                    return _bad_request(verb, 400, str(error))
                except web.HTTPRequestEntityTooLarge:
                    return _bad_request(verb, 413, _TOO_LARGE)
            return web.Response(body=msgspec.json.encode(reply), content_type="application/json")

        return web.post(f"/{verb}", handle)

    def _check(self, pod: Pod) -> None:
        """A pod that the API server took is no malformed request: it is refused with the reason."""
        if pod.unreadable and pod.key not in self._ledger.pods:
            raise InputError(f"Pod: {pod.constraints.invalid}")

    async def _filter(self, body: bytes) -> object:
        request = wire.parse_nodes_request(body)
        self._check(request.pod)
        if self._shadow:
            reply = wire.FilterReply(request.names)
        elif blocked_reason := await self._wait_until_unblocked():
            reply = wire.FilterReply(error=blocked_reason)
        else:
            reply = await self._choose(request.pod, request.names)
        return wire.filter_reply(request, reply)

    async def _choose(self, pod: Pod, offered: list[str]) -> wire.FilterReply:
        try:
            stored = await self._lookup.find(pod.namespace, pod.name, pod.uid)
        except ApiError as error:
            return wire.FilterReply(error=f"cannot read the pod: {error}")
        pod = replace(pod, uid=stored.uid) if stored else pod
        if stored and _is_pending(stored):
            return await self._chooser.filter(pod, offered)
        return self._chooser.answer(pod, offered)

    async def _prioritize(self, body: bytes) -> object:
        request = wire.parse_nodes_request(body)
        self._check(request.pod)
        scores = (
            {} if self._blocked_reason() else self._chooser.prioritize(request.pod, request.names)
        )
        return wire.prioritize_reply(scores)

    async def _bind(self, body: bytes) -> object:
        request = wire.parse_bind_request(body)
        if blocked_reason := _SHADOW if self._shadow else await self._wait_until_unblocked():
            return wire.bind_reply(blocked_reason)
        return wire.bind_reply(await asyncio.shield(self._binder.bind(request)))

    async def _preempt(self, body: bytes) -> object:
        pod, proposed = wire.parse_preempt_request(body)
        self._check(pod)
        helpful = {} if self._blocked_reason() else self._preemptor.review(pod, proposed)
        return wire.preempt_reply(helpful)


def _bad_request(verb: str, status: int, cause: str) -> web.Response:
    """Logged, as kube-scheduler shows only the status of such a reply."""
    log.warning("bad request", extra={"verb": verb, "error": cause})
    return web.json_response({"Error": cause}, status=status)


def _surviving(step: Callable[[], object]) -> object:
    """A fault over one node or pod would recur after a restart, so it must not stop the rest."""
    try:
        return step()
    except Exception:
        log.exception("a step failed")
        return None


def _is_pending(pod: Pod) -> bool:
    return not (pod.node_name or pod.finished or pod.terminating)


def _is_ours_to_place(pod: Pod) -> bool:
    return _is_pending(pod) and pod.scheduler_name == SCHEDULER_NAME


async def run_scheduler(settings: Settings) -> None:
    async with connect(settings.kubeconfig, settings.context) as api, asyncio.TaskGroup() as tasks:
        scheduler = Scheduler(api, settings, tasks)
        status = status_routes(scheduler.metrics.registry, lambda: scheduler.ready)
        async with (
            serve([*scheduler.routes(), *status], settings.listen, settings.tls),
            serve(status, settings.status_listen) if settings.status_listen else nullcontext(),
        ):
            await scheduler.run()
