"""Writes to claims, and the allocations that our watch may not show yet, ours or not."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection, Iterable

from msgspec.structs import replace

from numawise.cluster.dra.needs import Name
from numawise.formats.files.wire import Metadata, Wire, decode_json
from numawise.formats.objects.allocations import PROTOBUF, allocating, clearing, marked
from numawise.formats.objects.kinds import CLAIMS
from numawise.kube.client import Api, ApiError
from numawise.model.dra import Claim, Claimed
from numawise.model.pod import Pod
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.metrics import Metrics

log = logging.getLogger(__name__)

_TIMEOUT = 5.0  # kube-scheduler, and so every other pod, is waiting
_LATEST_SECONDS = 75.0  # the API server gives up on a request after a minute
_POLL_SECONDS = 0.002


class _Versioned(Metadata):
    resource_version: str = ""


class _Stored(Wire):
    metadata: _Versioned


async def until(condition: Callable[[], object], seconds: float) -> bool:
    """Wait for a watch to make the condition true. Return False if it does not in time."""
    start = time.monotonic()
    while not condition():
        if (waited := time.monotonic() - start) > seconds:
            return False
        await asyncio.sleep(max(_POLL_SECONDS, waited / 10))
    return True


class Writer:
    def __init__(self, api: Api, ledger: Ledger, metrics: Metrics) -> None:
        self._api, self._inventory, self._metrics = api, ledger.claims.inventory, metrics
        self._sent: dict[Name, tuple[str, Collection[str], float]] = {}
        """For each write, its node, the claim's versions before it, and when it was sent."""
        self._seen: dict[str, float] = {}

    def is_unsettled(self, claims: Iterable[Claim]) -> bool:
        """Tell whether a write to one of these claims may be stored without our knowing."""
        self._settle()
        return any((claim.namespace, claim.name) in self._sent for claim in claims)

    def quiet_for(self, node: str) -> float:
        """Return the seconds since our watch showed the last allocation that we wrote there."""
        self._settle()
        if any(at == node for at, _, _ in self._sent.values()):
            return 0
        return time.monotonic() - self._seen.get(node, -math.inf)

    def _settle(self) -> None:
        now = time.monotonic()
        for name, (node, before, sent) in list(self._sent.items()):
            claim = self._inventory.claims.get(name)
            if not claim or claim.version not in before or now > sent + _LATEST_SECONDS:
                del self._sent[name]
                self._seen = {n: at for n, at in self._seen.items() if now < at + _TIMEOUT}
                self._seen[node] = now

    async def allocate(self, claim: Claim, chosen: Claimed, pod: Pod, node: str) -> None:
        """Write the allocation, or raise ApiError."""
        classes = dict(self._inventory.classes)
        version = await self._mark(claim, pod)
        patch = allocating(replace(claim, version=version), chosen, pod, node, classes)
        await self._patch_status(claim, patch, node, (claim.version, version))
        self._metrics.claims.labels("allocated").inc()

    async def adopt(self, claim: Claim, pod: Pod) -> None:
        """Mark what kube-scheduler allocated as ours to clear, should the pod not be bound."""
        try:
            await self._mark(replace(claim, version=""), pod)  # others may be reserving it
        except ApiError as error:
            fields = {"claim": f"{claim.namespace}/{claim.name}", "error": str(error)}
            log.info("cannot mark a claim", extra=fields)

    async def _mark(self, claim: Claim, pod: Pod) -> str:
        """Return the claim's new version."""
        path = CLAIMS.path(claim.namespace, claim.name)
        raw = await self._api.request("GET", path, accept=PROTOBUF, timeout=_TIMEOUT)
        raw = marked(raw, claim, pod)
        raw = await self._api.request("PUT", path, raw, content_type=PROTOBUF, timeout=_TIMEOUT)
        return decode_json(raw, _Stored).metadata.resource_version

    async def clear(self, claim: Claim, why: str) -> None:
        """Free the claim's devices, unless it has changed. Whoever wants that asks again."""
        fields = {"claim": f"{claim.namespace}/{claim.name}", "why": why}
        try:
            await self._patch_status(claim, clearing(claim), "", (claim.version,))
        except ApiError as error:
            if error.status not in (404, 409):
                log.warning("cannot clear a claim", extra=fields | {"error": str(error)})
            return
        self._metrics.claims.labels("cleared").inc()
        log.info("cleared a claim", extra=fields)

    async def _patch_status(
        self, claim: Claim, patch: object, node: str, before: Collection[str]
    ) -> None:
        name = claim.namespace, claim.name
        self._sent[name] = node, before, time.monotonic()
        try:
            await self._api.merge_patch(CLAIMS.path(*name, "status"), patch, timeout=_TIMEOUT)
        except ApiError as error:
            if error.is_refusal:
                self._sent.pop(name, None)
            raise
