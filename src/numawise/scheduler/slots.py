"""Looks up the claims of a pod that is being created, to tell which GPU slots it gets."""

import asyncio
import math
import time

from numawise.cluster.dra.inventory import Inventory
from numawise.cluster.dra.slots import SlotNode, slots_for, widest
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import CLAIM_TEMPLATES, CLAIMS, DEVICE_CLASSES, Kind
from numawise.kube.client import Api, ApiError
from numawise.kube.lists import ABSENT
from numawise.model.dra import SLOT, Claim, ClaimTemplate
from numawise.model.errors import InputError, quoted
from numawise.model.pod import Pod
from numawise.scheduler.ledger.cluster import Ledger

_SECONDS = 2.0  # the API server waits for 3
_NODES_SECONDS = 5.0
"""How long a list of the nodes that serve slots is used, as it takes a pass over the cluster."""


class SlotLookup:
    def __init__(self, api: Api, ledger: Ledger) -> None:
        self._api, self._ledger = api, ledger
        self._nodes: list[SlotNode] = []
        self._listed_at = -math.inf

    async def slots(self, pod: Pod) -> dict[str, int]:
        """Return the slots by container, or raise InputError with what cannot be looked up."""
        if not (nodes := self._serving()):
            return {}
        try:
            async with asyncio.timeout(_SECONDS):
                inventory = await self._inventory(pod)
                claims = inventory.claims.items()
                found = inventory.resolved(
                    pod, [name for name, claim in claims if self._ledger.claims.users(claim)]
                )
                return await asyncio.to_thread(slots_for, found, inventory.classes, nodes)
        except (ApiError, TimeoutError) as error:
            raise InputError(str(error) or f"no answer within {_SECONDS:g} s") from None

    async def _inventory(self, pod: Pod) -> Inventory:
        """Return what the pod refers to. What the watches have yet to bring is asked for."""
        watched, namespace = self._ledger.claims.inventory, pod.namespace
        found: list[object] = []
        for own in pod.claims:
            kind, name = (CLAIMS, own.claim) if own.claim else (CLAIM_TEMPLATES, own.template)
            known = (watched.claims if own.claim else watched.templates).get((namespace, name))
            found.append(known or await self._get(kind, namespace, name))
        specs = [one.spec for one in found if isinstance(one, Claim | ClaimTemplate)]
        names = {request.device_class for spec in specs for request in spec.requests}
        found += watched.classes.values()
        for name in sorted(names - watched.classes.keys()):
            found.append(await self._get(DEVICE_CLASSES, "", name))
        return Inventory(found)

    async def _get(self, kind: Kind, namespace: str, name: str) -> object:
        if name in ("", ".", "..") or "/" in name:  # the pod has yet to be validated
            raise InputError(f"{quoted(name)} is not the name of a {kind.kind}")
        try:
            raw = await self._api.request("GET", kind.path(namespace, name), timeout=_SECONDS)
        except ApiError as error:
            if error.status == ABSENT:
                raise InputError(f"{kind.kind} {quoted(name)} is not found") from None
            raise
        return kind.decode(Item(kind.kind, raw, live=True))

    def _serving(self) -> list[SlotNode]:
        ledger, now = self._ledger, time.monotonic()
        if not self._nodes or now - self._listed_at > _NODES_SECONDS:
            self._listed_at = now
            self._nodes = [
                SlotNode(widest(report.state.setup), devices)
                for name in ledger.names()
                if (entry := ledger.entry(name)) and entry.node and entry.node.capacity.amount(SLOT)
                if (report := entry.report) and (devices := ledger.claims.inventory.published(name))
            ]
        return self._nodes
