"""The last look at a pod's claims before it is bound, and the clearing of those left behind."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numawise.model.dra import PCIE_ROOT, Claim
from numawise.model.fit import Fit
from numawise.model.pod import Pod
from numawise.placement.claims import is_beside, needs_on
from numawise.placement.fit import fit
from numawise.scheduler.dra.choices import Choices
from numawise.scheduler.dra.writer import Writer, until
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.ledger.node import NodeLedger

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
        is_theirs = self._choices.stored(pod.key)
        claims = list(ledger.claims.of(pod := current()).values())
        why = self._choices.clash(pod, node) or self._withdrawn(pod, entry)
        if self._choices.take_scored(pod.key, node) and not why and self._has_better(pod, entry):
            why = "numawise keeps the node, and chooses closer devices on the next try"
            self._choices.recall(pod, node)
        if with_gang and is_theirs and ledger.claims.choosing and not why:
            # If the gang is released, kube-scheduler leaves them allocated, reserved for nobody.
            for claim in claims:
                if claim.allocated_for != pod.uid and claim.reserved_for[:1] == (pod.uid,):
                    await self._writer.adopt(claim, pod)
        if not (why or with_gang) and any(one.allocated_for == pod.uid for one in claims):
            why = await self._apart(pod, entry)
        for claim in ledger.claims.of(pod).values() if why and ledger.claims.choosing else ():
            if set(claim.reserved_for) <= {pod.uid}:
                await self._writer.clear(claim, why)
        return why or ("" if is_allocated() else "its claims were cleared meanwhile")

    def _withdrawn(self, pod: Pod, entry: NodeLedger) -> str:
        """Neither kube-scheduler nor the kubelet looks again, and the pod would never start."""
        view = entry.view() if self._ledger.claims.choosing else None
        device = view and self._ledger.claims.withdrawn(pod, view)
        return f"its device {device} is no longer offered" if device else ""

    def _has_better(self, pod: Pod, entry: NodeLedger) -> bool:
        found, view = entry.check(pod), entry.view()
        if not (found and found.fits and view):
            return True
        return _closeness(fit(*self._ledger.claims.cleared(view, pod))) > _closeness(found)

    async def _apart(self, pod: Pod, entry: NodeLedger) -> str:
        """Wait until the pod would land beside its devices. Say so if others would be better."""

        def has_turn() -> bool:
            if _lands_beside(entry.check(pod), surely=True):
                return True
            others = (
                one.pod for one in entry.reserved if one.pod.claims and one.pod.key != pod.key
            )
            is_next = any(_lands_beside(entry.check(other), surely=True) for other in others)
            return not (is_next or entry.ahead_of(pod.key) or entry.is_changing)

        if self._chosen[pod.key] == _MOST_CHOICES:
            return ""
        had_turn = await until(has_turn, _TURN_SECONDS)
        found, view = entry.check(pod), entry.view()
        if found is None or view is None or _lands_beside(found):
            return ""
        is_overtaking = not had_turn and entry.ahead_of(pod.key)
        anew = fit(*self._ledger.claims.cleared(view, pod))
        if found.fits and not (is_overtaking or _lands_beside(anew)):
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


def _closeness(found: Fit) -> tuple[bool, bool, int]:
    devices = (device for claim in found.claims for _, device in claim.devices)
    roots = {device.published.values.get(PCIE_ROOT) for device in devices}
    return found.fits, bool(found.aligned), -len(roots)


def _lands_beside(found: Fit | None, *, surely: bool = False) -> bool:
    if not (found and found.fits) or (surely and len(found.landings) > 1):
        return False
    return is_beside(found)
