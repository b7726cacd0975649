"""Keeps the plugin's slots in step with the node's GPUs, and with what its pods hold."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from numawise.agent.pods import NodePods
from numawise.agent.slices import NodeSlices
from numawise.agent.slots.count import Holder, count_slots
from numawise.agent.slots.plugin import SlotPlugin
from numawise.cluster.dra.slots import has_slot, is_gpu
from numawise.formats.kubelet.folders import USUAL_DEVICE_FILE
from numawise.formats.objects.dra.classes import decode_class
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import DEVICE_CLASSES
from numawise.host.kubelet import Kubelet
from numawise.kube.client import Api
from numawise.kube.watch import Watch
from numawise.model.cluster import Report
from numawise.model.dra import SLOT, DeviceClass, DeviceId, NodeDevice, Offer
from numawise.model.errors import InputError
from numawise.model.idset import EMPTY, IdSet
from numawise.model.machine import Device, Machine

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
GONE_SECONDS = 600.0
"""How long a pool's GPUs outlast its slices, which a starting kubelet deletes."""
NOTICE_SECONDS = 0.5
"""How long a change is announced, so that the pods bound before the scheduler knew can arrive."""
ADMISSION_SECONDS = 10.0
"""The longest that slots stay as they are for one pod that the kubelet has yet to admit."""


class SlotKeeper:
    def __init__(
        self, kubelet_dir: Path, host_root: Path, pods: NodePods, slices: NodeSlices, steers: bool
    ) -> None:
        """Without `steers`, slots name no NUMA node."""
        self.plugin = SlotPlugin((host_root / USUAL_DEVICE_FILE).parent)
        self._kubelet = Kubelet(kubelet_dir, host_root)
        self._pods, self._slices, self._steers = pods, slices, steers
        self._classes: dict[str, DeviceClass] = {}
        self._pools: dict[tuple[str, str], list[NodeDevice]] = {}
        self._gone_at: dict[tuple[str, str], float] = {}
        self._counted: object = None
        self._trouble = ""
        self._is_due = False
        self._announced = math.inf
        self.on_due: Callable[[], None] = lambda: None
        """Called when `marked` may give another answer for the same report."""

    def marked(self, report: Report) -> Report:
        """Have the report say if the slots are changing. A pod bound meanwhile could be failed."""
        shown = {one for one in report.state.setup.devices if one.resource == SLOT}
        if self._is_due or shown != set(self.plugin.slots.healthy):
            return replace(report, slots_changing=True)
        self._announced = math.inf
        return report

    def published(self, report: Report, now: float) -> None:
        if report.slots_changing:
            self._announced = min(self._announced, now)

    def listed(self) -> tuple[Device, ...]:
        return self.plugin.slots.healthy + self.plugin.slots.unhealthy

    async def run(self, api: Api, machine: Machine, pods_synced: asyncio.Event) -> None:
        classes = Watch(api, DEVICE_CLASSES, self.on_class, optional=True)
        self._slices.want()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(classes.run())
            tasks.create_task(self.plugin.run())
            for listed in (classes.synced, self._slices.listed, pods_synced):
                await listed.wait()
            while True:
                try:
                    self.step(machine, time.monotonic())
                    self._trouble = ""
                except (InputError, OSError) as error:
                    if str(error) != self._trouble:
                        log.warning("cannot count GPU slots", extra={"error": str(error)})
                    self._trouble = str(error)
                await asyncio.sleep(POLL_SECONDS if self._pools else 10 * POLL_SECONDS)

    def on_class(self, name: str, raw: bytes | None) -> None:
        self._classes = {key: one for key, one in self._classes.items() if key != name}
        if raw:
            self._classes[name] = decode_class(Item(DEVICE_CLASSES.kind, raw, live=True))

    def step(self, machine: Machine, now: float) -> None:
        """Count again. This costs a few `stat` calls if nothing has changed."""
        self._remember(self._slices.offer(machine), now)
        stamps, has_claims = self._kubelet.stamps(), self._kubelet.claims_stamp()
        inputs = self._pools, self._classes, self._pods.seen, stamps, has_claims
        if inputs == self._counted or not (checkpoints := self._kubelet.checkpoints(stamps)):
            return
        slots = {
            pod.key: frozenset(device for device in pod.devices if device.resource == SLOT)
            for pod in checkpoints.pods
        }
        devices = [device for pool in self._pools.values() for device in pool]
        gpus = {device.id for device in devices if is_gpu(device.published, self._classes)}
        prepared = {
            uid: frozenset(d for claim in claims for _, d in claim.devices if d in gpus)
            for uid, claims in (self._kubelet.claims() if has_claims else {}).items()
        }
        # Both checkpoints list a pod for a while after it has ended.
        holders = [
            Holder(slots.get(uid, frozenset()), prepared.get(uid, frozenset()))
            for uid in slots.keys() | prepared.keys()
            if (seen := self._pods.seen.get(uid)) is None or seen.ended is None
        ]
        wanted = count_slots(self._places(devices, machine), holders)
        # The scheduler has predicted arriving pods with the slots as they are.
        is_quiet = now >= self._announced + NOTICE_SECONDS and all(
            map(slots.get, self._arriving(now))
        )
        is_due = bool(self.listed()) and wanted != self.plugin.slots and not is_quiet
        if not is_due:
            self.plugin.show(wanted)
            self._counted = inputs
        if is_due != self._is_due:
            self._is_due = is_due
            self.on_due()

    def _remember(self, offer: Offer, now: float) -> None:
        pools: defaultdict[tuple[str, str], list[NodeDevice]] = defaultdict(list)
        for device in offer.devices:
            pools[device.id.driver, device.id.pool].append(device)
        self._gone_at = {key: self._gone_at.get(key, now) for key in self._pools.keys() - pools}
        recent = (key for key, since in self._gone_at.items() if now - since < GONE_SECONDS)
        self._pools = {key: self._pools[key] for key in recent} | pools

    def _arriving(self, now: float) -> Iterator[str]:
        for uid, one in self._pods.seen.items():
            is_new = not one.decided and now - one.arrived < ADMISSION_SECONDS
            if is_new and one.pod and one.pod.shape.requests.amount(SLOT):
                yield uid

    def _places(self, devices: list[NodeDevice], machine: Machine) -> dict[DeviceId, IdSet]:
        """If any slot has a NUMA node, a strict kubelet never gives out one that has none."""
        numa = {one.id: one.numa for one in devices if has_slot(one.published, self._classes)}
        known = {gpu: n for gpu, n in numa.items() if n is not None and n in machine.numa_ids}
        if self._steers and len(known) == len(numa):
            return {gpu: IdSet.of([n]) for gpu, n in known.items()}
        return dict.fromkeys(numa, EMPTY)
