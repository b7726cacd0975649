"""The DRA devices that this node's drivers publish, with their NUMA nodes."""

import asyncio
import logging
from collections.abc import Callable

from numawise.cluster.dra.offers import current, offer_of
from numawise.formats.objects.dra.slices import decode_slice
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import SLICES
from numawise.kube.client import Api
from numawise.kube.watch import Watch
from numawise.model.dra import Offer, Slice
from numawise.model.errors import InputError
from numawise.model.machine import Machine

log = logging.getLogger(__name__)


class NodeSlices:
    """Follows the node's ResourceSlices from the first `want`, so a node without DRA pays nothing.

    An API that is absent or forbidden counts as having none, and the watch logs why.
    """

    def __init__(self) -> None:
        self.listed = asyncio.Event()
        """Set once the API server has answered the first list."""
        self._wanted = asyncio.Event()
        self._listeners: list[Callable[[], None]] = []
        self._slices: dict[str, Slice] = {}
        self._offer: tuple[Machine, Offer] | None = None

    def want(self) -> None:
        self._wanted.set()

    def subscribe(self, listener: Callable[[], None]) -> None:
        """Call `listener` after each change, and when `listed` is set."""
        self._listeners.append(listener)

    def offer(self, machine: Machine) -> Offer:
        """Return the current devices. The same object is returned until something changes."""
        if self._offer is None or self._offer[0] != machine:
            devices = [device for one in current(self._slices.values()) for device in one.devices]
            self._offer = machine, offer_of(devices, machine, ())
        return self._offer[1]

    async def run(self, api: Api, node_name: str) -> None:
        await self._wanted.wait()
        own = f"spec.nodeName={node_name}"
        watch = Watch(api, SLICES, self.on_change, field_selector=own, optional=True)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(watch.run())
            await watch.synced.wait()
            self.listed.set()
            self._tell()

    def on_change(self, name: str, raw: bytes | None) -> None:
        self._slices.pop(name, None)
        try:
            if raw is not None:
                self._slices[name] = decode_slice(Item(SLICES.kind, raw, live=True))
        except InputError as error:
            log.warning("cannot read a ResourceSlice", extra={"slice": name, "error": str(error)})
        self._offer = None
        self._tell()

    def _tell(self) -> None:
        for listener in self._listeners:
            listener()
