"""The last look at a pod's claims before it is bound, and the clearing of those left behind."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numawise.model.dra import Claim
from numawise.model.pod import Pod
from numawise.placement.claims import is_beside, needs_on
from numawise.scheduler.dra.choices import Choices
from numawise.scheduler.dra.writer import Writer, until
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.ledger.node import NodeLedger

log = logging.getLogger(__name__)

_WATCH_SECONDS = 5.0
_TURN_SECONDS = 10.0  # as long as kube-scheduler backs off
_MOST_CHOICES = 3
_SWEEP_SECONDS = 1.0
_IDLE_SECONDS = 2.0  # a pod whose binding failed is back sooner
TAKEOVER_SECONDS = 15.0  # an earlier leader's last bindings may yet be stored


class Guard:
    def __init__(self, ledger: Ledger, choices: Choices, writer: Writer) -> None:
        self._ledger, self._choices, self._writer = ledger, choices, writer
        self._binding: Counter[str] = Counter()
        self._chosen: Counter[str] = Counter()
        """How many times each pod's devices have been chosen anew."""

    def forget(self, key: str) -> None:
        self._chosen.pop(key, None)

    @contextmanager
    def binding(self, key: str) -> Iterator[None]:
        """Keep the pod's claims from being cleared meanwhile."""
        self._binding[key] += 1
        try:
            yield
        finally:
            self._binding -= Counter([key])

    async def objection(self, pod: Pod, node: str, *, with_gang: bool) -> str:
        """Return why the pod may not be bound with the devices that it has, or ""."""
        ledger, entry = self._ledger, self._ledger.entry(node)
        if entry is None or not ledger.claims.may_concern(pod) or ledger.node_of(pod.key):
            return ""

        def current() -> Pod:
            return ledger.claims.resolved(ledger.pods.get(pod.key, pod))

        def is_allocated() -> bool:
            needs = needs_on(view, current()) if (view := entry.view()) else ()
            unsettled = self._writer.is_unsettled(ledger.claims.of(current()).values())
            return not unsettled and all(need.allocation for need in needs)

        if not await until(is_allocated, _WATCH_SECONDS):
            return "its claims are not allocated, as far as numawise has seen"
        self._choices.forget(pod.key)
        claims = list(ledger.claims.of(pod := current()).values())
        why = ledger.claims.conflict(pod, node)
        if not (why or with_gang) and any(one.allocated_for == pod.uid for one in claims):
            why = await self._apart(pod, entry)
        for claim in ledger.claims.of(pod).values() if why and ledger.claims.choosing else ():
            if set(claim.reserved_for) <= {pod.uid}:
                await self._writer.clear(claim, why)
        return why or ("" if is_allocated() else "its claims were cleared meanwhile")

    async def _apart(self, pod: Pod, entry: NodeLedger) -> str:
        """Wait until the pod would land beside its devices. If it will not, say so."""

        def has_turn() -> bool:
            found = entry.check(pod)
            if found and found.fits and is_beside(found) and len(found.landings) <= 1:
                return True
            return not (entry.ahead_of(pod.key) or entry.is_settling)

        if pod.key in self._choices.apart or self._chosen[pod.key] == _MOST_CHOICES:
            return ""
        await until(has_turn, _TURN_SECONDS)
        if (found := entry.check(pod)) is None or (found.fits and is_beside(found)):
            return ""
        self._chosen[pod.key] += found.fits
        return f"the node has changed, so its devices are chosen again: {found.message}"

    async def sweep(self, is_leading: Callable[[], bool]) -> None:
        """Clear what we allocated for pods that have gone, or that have lost their room."""
        idle: dict[tuple[str, str], float] = {}
        led_since = time.monotonic()
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = time.monotonic()
            led_since = led_since if is_leading() else now
            claims = list(filter(self._is_idle, self._ledger.claims.inventory.claims.values()))
            idle = {key: idle.get(key, now) for key in ((c.uid, c.allocated_for) for c in claims)}
            for claim in claims if now > led_since + TAKEOVER_SECONDS else ():
                is_due = now >= idle[claim.uid, claim.allocated_for] + _IDLE_SECONDS
                if is_due and is_leading() and self._is_idle(claim):
                    await self._writer.clear(claim, "its pod is not being bound")

    def _is_idle(self, claim: Claim) -> bool:
        ledger, key = self._ledger, claim.allocated_for
        if not (key and claim.allocation) or ledger.node_of(key) or ledger.reservations.of(key):
            return False
        # Kubernetes frees a claim that is reserved for a pod which has gone.
        users = set(claim.reserved_for) - ({key} & ledger.pods.keys())
        return not (users or key in self._binding)
