"""Placeholder pods, kept so that an autoscaler adds nodes for the pods that wait on NUMA room."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import Struct

from numawise.cluster.view import NodeView
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import PODS, PRIORITY_CLASSES
from numawise.formats.objects.placeholders import (
    PLACEHOLDER,
    StoredPlaceholder,
    decode_placeholder,
    placeholder_pod,
)
from numawise.kube.client import Api, ApiError
from numawise.kube.watch import Watch
from numawise.model.job import Job
from numawise.model.pod import Pod
from numawise.placement.constraints import is_down
from numawise.placement.new_nodes import Placeholder, is_asked_for, is_idle, placeholders_for
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.metrics import Metrics
from numawise.scheduler.pacing import SLICE_SECONDS, Pacer
from numawise.service.waiting import wait_at_most

log = logging.getLogger(__name__)

MOST_NODES_A_POD = 3
"""A pod that so many new nodes have not helped is waiting for something that we cannot see."""
_TICK_SECONDS = 0.5
_REPLAN_SECONDS = 10.0  # for pods that the last plan did nothing for
_ABSENCE_SECONDS = 30.0  # a pod is not listed as waiting while it is retried
_FIRST_PAUSE, _LONGEST_PAUSE = 10.0, 600.0


class PlaceholderSettings(Struct, frozen=True):
    most: int
    after: float
    """The seconds that a pod waits before a node is asked for."""
    image: str
    namespace: str


class _Wait(Struct):
    due: float
    seen: float
    nodes: int = 0
    """The number of nodes that have come for the pod."""
    pause: float = _FIRST_PAUSE


class Decisions:
    """Which placeholders should come and go. It is given the time, and does no I/O."""

    def __init__(self, ledger: Ledger, settings: PlaceholderSettings) -> None:
        self._ledger, self._settings = ledger, settings
        self.stored: dict[str, StoredPlaceholder] = {}
        """The placeholders by UID."""
        self._waits: dict[str, _Wait] = {}
        self._names: set[str] | None = None
        self._starting: set[str] = set()
        """The nodes that have come, and have yet to report and be ready."""
        self._answered: set[str] = set()
        """The UIDs of the placeholders whose node has come."""
        self._planned: tuple[object, float] = None, -math.inf

    def observe(self, waiting: Iterable[Pod], now: float) -> None:
        """Take note of who waits, and of the nodes that have come."""
        self._waits = {key: wait for key, wait in self._waits.items() if self._pending(key)}
        for pod in self.served():
            self._waits.setdefault(pod.key, _Wait(now + self._settings.after, now))
        for pod in waiting:
            wait = self._waits.setdefault(pod.key, _Wait(now + self._settings.after, now))
            if now - wait.seen > _ABSENCE_SECONDS:
                wait.due = max(wait.due, now + self._settings.after)
            wait.seen = now
        names = set(self._ledger.names())
        come = names - self._names if self._names is not None else set()
        if self._names is None:  # one may have come before we started
            self._starting = {view.node.name for view in self._views(names) if _is_fresh(view)}
        self._names = names
        self._answered &= self.stored.keys()
        for view in self._views(come):
            self._answer(view)
        views = self._views(self._starting | come)
        self._starting = {v.node.name for v in views if not v.states or is_down(v.node)}

    def served(self) -> list[Pod]:
        """Return the pending pods that have a placeholder."""
        return [pod for one in self.stored.values() for pod in self._as_asked(one).pods]

    def _answer(self, view: NodeView) -> None:
        """Count a new node for one placeholder: the one that is bound to it, if any."""
        for one in sorted(self.stored.values(), key=lambda s: s.pod.node_name != view.node.name):
            if one.pod.uid not in self._answered and is_asked_for(view.node, one.pod.constraints):
                self._answered.add(one.pod.uid)
                for wait in filter(None, map(self._waits.get, one.serves)):
                    wait.nodes += 1
                return

    def spent(self, now: float) -> list[tuple[StoredPlaceholder, str]]:
        """Return the placeholders that must go, each with the reason."""
        found, kept = [], 0
        for one in self.stored.values():
            waits = list(filter(None, map(self._waits.get, one.serves)))
            if one.pod.uid in self._answered:
                found.append((one, "node_added"))
            elif one.pod.node_name or one.pod.finished:
                found.append((one, "bound"))
            elif (
                all(now - wait.seen > _ABSENCE_SECONDS for wait in waits)
                or kept == self._settings.most
            ):
                found.append((one, "not_needed"))
            else:
                kept += 1
        return found

    def forget(self, uid: str, now: float) -> None:
        """Drop a placeholder that is gone, whoever deleted it."""
        if one := self.stored.pop(uid, None):
            self.put_off(one.serves, now)

    def put_off(self, keys: Iterable[str], now: float) -> None:
        """Have these pods wait for their next placeholder, longer each time."""
        for wait in filter(None, map(self._waits.get, keys)):
            wait.due = now + max(wait.pause, self._settings.after)
            wait.pause = min(2 * wait.pause, _LONGEST_PAUSE)

    def wanted(self, waiting: Iterable[Pod], now: float) -> Job[list[Placeholder]]:
        """Find the placeholders to create."""
        served = {key for one in self.stored.values() for key in one.serves}
        due = [pod for pod in waiting if pod.key not in served and self._is_due(pod, now)]
        question, room = ({pod.key for pod in due}, served), self._settings.most - len(self.stored)
        if not due or room <= 0 or (question == self._planned[0] and now < self._planned[1]):
            return []
        self._planned = question, now + _REPLAN_SECONDS
        views = []
        for view in self._views(self._ledger.names()):
            views.append(view)
            yield
        present = [self._as_asked(one) for one in self.stored.values()]
        found = yield from placeholders_for(views, due, present, room)
        starting = [view.node for view in views if view.node.name in self._starting]
        return [
            one
            for one in found
            if not any(is_asked_for(node, one.constraints) for node in starting)
            and self._pending(one.pods[0].key)
        ]

    def _is_due(self, pod: Pod, now: float) -> bool:
        wait = self._waits.get(pod.key)
        return wait is not None and now >= wait.due and wait.nodes < MOST_NODES_A_POD

    def _as_asked(self, one: StoredPlaceholder) -> Placeholder:
        pods = tuple(filter(None, map(self._pending, one.serves)))
        return Placeholder(pods, one.pod.shape.requests, one.pod.constraints)

    def _pending(self, key: str) -> Pod | None:
        pod = self._ledger.pods.get(key)
        return pod if pod and not (pod.terminating or self._ledger.node_of(key)) else None

    def _views(self, names: Iterable[str]) -> Iterator[NodeView]:
        entries = filter(None, map(self._ledger.entry, names))
        return filter(None, (entry.view() for entry in entries))


def _is_fresh(view: NodeView) -> bool:
    """Tell whether a node looks just added: it is not ready yet, and has had no work."""
    node = view.node
    return is_idle(view) and is_down(node) and not node.cordoned and node.ready is not None


class Placeholders:
    """Creates and deletes the pods that `Decisions` names, while we lead."""

    def __init__(
        self,
        api: Api,
        ledger: Ledger,
        metrics: Metrics,
        settings: PlaceholderSettings,
        waiting: Callable[[], Sequence[Pod]],
        is_leading: Callable[[], bool],
    ) -> None:
        """`waiting` gives pods that are known to have no room, even if each would fit by itself."""
        self._api, self._metrics, self._settings = api, metrics, settings
        self._waiting, self._is_leading = waiting, is_leading
        self._decisions = Decisions(ledger, settings)
        self._uids: dict[str, str] = {}
        self._changed = asyncio.Event()
        self._pacer = Pacer(SLICE_SECONDS)
        self._watch = Watch(api, PODS, self._on_pod, namespace=settings.namespace)
        metrics.placeholders.set_function(lambda: len(self._decisions.stored))

    async def run(self, tasks: asyncio.TaskGroup) -> None:
        tasks.create_task(self._watch.run())
        await self._watch.synced.wait()
        while True:
            self._changed.clear()
            try:
                await self._round()
            except ApiError as error:
                self._metrics.placeholder_changes.labels("failed").inc()
                log.warning("cannot create or delete a placeholder", extra={"why": str(error)})
                await asyncio.sleep(4 * _TICK_SECONDS)
            except Exception:
                log.exception("a step failed")
            await wait_at_most(self._changed, _TICK_SECONDS)

    def _on_pod(self, key: str, raw: bytes | None) -> None:
        if one := decode_placeholder(Item(PODS.kind, raw, live=True)) if raw else None:
            self._uids[key] = one.pod.uid
            self._decisions.stored[one.pod.uid] = one
            self._changed.set()
        elif uid := self._uids.pop(key, None):
            self._decisions.forget(uid, time.monotonic())

    async def _round(self) -> None:
        decisions, now = self._decisions, time.monotonic()
        # A standby hears of no waiting pods. It takes the leader's word, so that it can adopt.
        waiting = self._waiting() if self._is_leading() else decisions.served()
        decisions.observe(waiting, now)
        for one, why in decisions.spent(now):
            if self._is_leading():
                await self._delete(one, why)
        if self._is_leading():
            for wanted in await self._pacer.run(decisions.wanted(waiting, now)):
                await self._create(wanted)

    async def _delete(self, one: StoredPlaceholder, why: str) -> None:
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": one.pod.uid}}
        try:
            await self._api.request("DELETE", PODS.path(one.pod.namespace, one.pod.name), options)
        except ApiError as error:
            if error.status not in (404, 409):  # else it is gone or replaced
                raise
        else:
            self._metrics.placeholder_changes.labels(why).inc()
            log.info("deleted a placeholder", extra={"pod": one.pod.full_name, "why": why})
        self._decisions.forget(one.pod.uid, time.monotonic())

    async def _create(self, wanted: Placeholder) -> None:
        # If this fails, the pods' pause keeps it from being tried in a loop.
        self._decisions.put_off((pod.key for pod in wanted.pods), time.monotonic())
        owner = await self._api.request("GET", PRIORITY_CLASSES.path(name=PLACEHOLDER))
        if not self._is_leading():
            return
        body = placeholder_pod(
            wanted, self._settings.image, Item(PRIORITY_CLASSES.kind, owner, True)
        )
        raw = await self._api.request("POST", PODS.path(self._settings.namespace), body)
        if one := decode_placeholder(Item(PODS.kind, raw, live=True)):
            self._decisions.stored.setdefault(one.pod.uid, one)  # the watch may be ahead
            self._metrics.placeholder_changes.labels("created").inc()
            fields = {"pod": one.pod.full_name, "for": [pod.full_name for pod in wanted.pods]}
            log.info("created a placeholder", extra=fields)
