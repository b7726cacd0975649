"""Looks up the claims of a pod that is being created, to tell which GPU slots it gets."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from numawise.cluster.dra.inventory import Inventory
from numawise.cluster.dra.needs import Name
from numawise.cluster.dra.slots import SlotNode, slots_for, widest
from numawise.formats.objects.dra import decode_slice
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import CLAIM_TEMPLATES, CLAIMS, DEVICE_CLASSES, SLICES, Kind
from numawise.kube.client import Api, ApiError
from numawise.kube.lists import ABSENT
from numawise.kube.watch import Watch
from numawise.model.dra import SLOT, Claim, ClaimTemplate, PublishedDevice, Slice
from numawise.model.errors import InputError
from numawise.model.pod import Pod
from numawise.scheduler.ledger.cluster import Ledger

_SECONDS = 2.0  # the API server waits for 3


class SlotLookup:
    def __init__(self, api: Api, ledger: Ledger, tasks: asyncio.TaskGroup) -> None:
        self._api, self._ledger = api, ledger
        self._watched: dict[Kind, dict[str, object]] = {DEVICE_CLASSES: {}, CLAIM_TEMPLATES: {}}
        self._slices: dict[str, Slice] = {}
        for kind in self._watched:
            tasks.create_task(Watch(api, kind, partial(self._on_change, kind), optional=True).run())
        tasks.create_task(Watch(api, SLICES, self._on_slice, optional=True).run())

    def _on_change(self, kind: Kind, key: str, raw: bytes | None) -> None:
        self._watched[kind].pop(key, None)
        if raw:
            self._watched[kind][key] = kind.decode(Item(kind.kind, raw, live=True))

    def _on_slice(self, name: str, raw: bytes | None) -> None:
        self._slices.pop(name, None)
        if raw:
            self._slices[name] = decode_slice(Item(SLICES.kind, raw, live=True))

    async def slots(self, pod: Pod) -> dict[str, int]:
        """Return the slots by container, or raise InputError with what cannot be looked up."""
        if not (nodes := self._nodes()):
            return {}
        try:
            async with asyncio.timeout(_SECONDS):
                inventory = await self._inventory(pod)
                found = inventory.resolved(pod, self._shared(pod))
                return await asyncio.to_thread(slots_for, found, inventory.classes, nodes)
        except (ApiError, TimeoutError) as error:
            raise InputError(str(error) or f"no answer within {_SECONDS:g} s") from None

    async def _inventory(self, pod: Pod) -> Inventory:
        sources = [
            await self._get(
                CLAIMS if own.claim else CLAIM_TEMPLATES, pod.namespace, own.claim or own.template
            )
            for own in pod.claims
        ]
        specs = [one.spec for one in sources if isinstance(one, Claim | ClaimTemplate)]
        names = {request.device_class for spec in specs for request in spec.requests}
        used = [await self._get(DEVICE_CLASSES, "", name) for name in sorted(names)]
        return Inventory([*self._watched[DEVICE_CLASSES].values(), *used, *sources])

    async def _get(self, kind: Kind, namespace: str, name: str) -> object:
        """Ask for what is too new for the watch, and for a claim, which may be allocated by now."""
        key = f"{namespace}/{name}" if namespace else name
        if known := self._watched.get(kind, {}).get(key):
            return known
        if not name or "/" in name or name in (".", ".."):  # the pod has yet to be validated
            raise InputError(f"a claim names no valid {kind.kind}")
        try:
            raw = await self._api.request("GET", kind.path(namespace, name), timeout=_SECONDS)
        except ApiError as error:
            if error.status == ABSENT:
                raise InputError(f"{kind.kind} {name} is not found") from None
            raise
        return kind.decode(Item(kind.kind, raw, live=True))

    def _shared(self, pod: Pod) -> set[Name]:
        named = {(pod.namespace, own.claim) for own in pod.claims if own.claim}
        others: Iterable[Pod] = self._ledger.pods.values() if named else ()
        users = (one for one in others if one.claims and not one.finished)
        return named & {(one.namespace, own.claim) for one in users for own in one.claims}

    def _nodes(self) -> list[SlotNode]:
        devices: defaultdict[str, list[PublishedDevice]] = defaultdict(list)
        for one in self._slices.values():
            devices[one.node] += one.devices
        return [
            SlotNode(widest(report.state.setup), own)
            for name, own in devices.items()
            if (entry := self._ledger.entry(name))
            and (report := entry.report)
            and entry.node
            and entry.node.capacity.amount(SLOT)
        ]
