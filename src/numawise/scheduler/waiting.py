"""Pods that we found no node for, and how they are retried when there is room.

kube-scheduler retries a pod when its annotations change, and tries a nominated node before its
sample of nodes. One patch does both, and the room is reserved meanwhile.
"""

import asyncio
import logging
import time
from collections.abc import Collection, Hashable

from msgspec import Struct

from numawise.formats.objects.kinds import PODS
from numawise.kube.client import Api, ApiError
from numawise.model.pod import Pod
from numawise.scheduler.ledger.cluster import Ledger

log = logging.getLogger(__name__)

RETRY = "numawise.io/retry"
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 300.0
_PATCH_PAUSES = 0.5, 5.0


class _Waiter(Struct):
    pod: Pod
    on_numa: bool = False
    """Whether some node has room for the pod by totals."""
    called: str = ""
    """The timestamp of the pod's retry; empty once a filter request has followed it."""
    nominated: bool = True
    """Whether the pod's last retry named a node."""
    barred: dict[str, float] = {}
    """Nodes that kube-scheduler passed over for reasons of its own, and when to try them again."""
    pause: float = _FIRST_PAUSE


class Waiting:
    def __init__(self, api: Api, ledger: Ledger, tasks: asyncio.TaskGroup) -> None:
        self._api, self._ledger, self._tasks = api, ledger, tasks
        self._waiters: dict[str, _Waiter] = {}
        self._barring: set[str] = set()
        self._patching = asyncio.Semaphore(16)  # leaves connections for bindings

    def __contains__(self, key: str) -> bool:
        return key in self._waiters

    @property
    def on_numa(self) -> int:
        return sum(waiter.on_numa for waiter in self._waiters.values())

    def add(self, pod: Pod, *, on_numa: bool) -> None:
        waiter = self._waiters.setdefault(pod.key, _Waiter(pod))
        waiter.pod, waiter.on_numa, waiter.called = pod, on_numa, ""

    def remove(self, key: str) -> None:
        self._waiters.pop(key, None)

    def clear(self) -> None:
        self._waiters.clear()

    def bar(self, pod: Pod, node: str) -> None:
        waiter = self._waiters.setdefault(pod.key, _Waiter(pod))
        waiter.barred[node] = time.monotonic() + waiter.pause
        waiter.pause = min(2 * waiter.pause, _LONGEST_PAUSE)
        self._barring.add(pod.key)

    def barred(self, pod: Pod) -> Collection[str]:
        return self._waiters[pod.key].barred

    def retry_if_room(self, pod: Pod, among: Collection[str] | None = None) -> bool:
        """If one of these nodes has room for a waiting pod, reserve it and have the pod retried.

        A nomination overrules the pod's preferences, so `wake` makes none if there is a choice.
        """
        waiter = self._waiters[pod.key]
        wanted = 2 if among is not None and pod.constraints.has_preferences else 1
        fitting = self._ledger.best(pod, wanted + len(waiter.barred), among)
        nodes = [n for c in fitting if (n := c.view.node.name) not in waiter.barred][:wanted]
        if nodes:
            self._ledger.reservations.reserve(pod, nodes[0], time.monotonic())
            self._retry(waiter, nodes[0] if len(nodes) == 1 else None)
        return bool(nodes)

    def was_nominated(self, pod: Pod) -> bool:
        return self._waiters[pod.key].nominated

    def wake(self) -> None:
        """Retry the pods for which room has appeared, the highest priority first."""
        ledger = self._ledger
        freed_nodes, ledger.freed_nodes = ledger.freed_nodes, set()
        freed_nodes.update(self._unbarred())
        if not freed_nodes:
            return
        hopeless: set[Hashable] = set()
        asleep = (waiter for waiter in self._waiters.values() if not waiter.called)
        for waiter in sorted(asleep, key=lambda w: (-w.pod.priority, w.pod.created)):
            pod = waiter.pod
            kind = pod.shape, pod.constraints, frozenset(waiter.barred)
            if reservation := ledger.reservations.of(pod.key):
                if (
                    reservation.node in freed_nodes
                    and reservation.node not in waiter.barred
                    and ledger.is_ready(reservation)
                ):
                    self._retry(waiter, reservation.node)
            elif kind not in hopeless and not self.retry_if_room(pod, freed_nodes):
                hopeless.add(kind)

    def retry_all(self) -> None:
        """Retry every pod, since only a filter request shows why it waits."""
        for waiter in self._waiters.values():
            reservation = self._ledger.reservations.of(waiter.pod.key)
            self._retry(waiter, reservation.node if reservation else None)

    def retry_preemptors(self, among: Collection[str] | None = None) -> None:
        """Retry the pods that may preempt, for when there are new possible victims."""
        for key in self._waiters if among is None else self._waiters.keys() & among:
            waiter = self._waiters[key]
            idle = not (waiter.called or self._ledger.reservations.of(key))
            if idle and waiter.pod.may_preempt and self._ledger.outranks_any(waiter.pod):
                self._retry(waiter, None)

    def nominate(self, pod: Pod, node: str | None) -> None:
        """Set or clear the nomination, which by itself does not make kube-scheduler retry."""
        self._tasks.create_task(self._patch(pod, node, {}))

    def _unbarred(self) -> list[str]:
        now, nodes = time.monotonic(), []
        for key in list(self._barring):
            barred = self._waiters[key].barred if key in self._waiters else {}
            for node in [node for node, until in barred.items() if until <= now]:
                del barred[node]
                nodes.append(node)
            if not barred:
                self._barring.discard(key)
        return nodes

    def _retry(self, waiter: _Waiter, node: str | None) -> None:
        waiter.called, waiter.on_numa = str(time.time_ns()), False
        waiter.nominated = node is not None
        self._tasks.create_task(self._call(waiter, node, waiter.called))

    async def _call(self, waiter: _Waiter, node: str | None, stamp: str) -> None:
        """Patch the pod until that succeeds or is not needed, as nothing else will wake it."""
        pause, longest = _PATCH_PAUSES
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
