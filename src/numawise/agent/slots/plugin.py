"""The server of the device plugin API, and its registration with each kubelet that starts."""

import asyncio
import logging
from contextlib import closing
from pathlib import Path
from typing import Any

from grpclib.const import Cardinality, Handler
from grpclib.server import Server, Stream

from numawise.agent.slots.count import Slots
from numawise.formats.rpc import device_plugin as wire
from numawise.formats.rpc.device_plugin import DeviceList, Nothing, PerContainer
from numawise.host.grpc import Client, RpcError
from numawise.host.unix_socket import OwnSocket
from numawise.model.dra import SLOT
from numawise.model.errors import InputError
from numawise.model.machine import Device

log = logging.getLogger(__name__)

SOCKET = "numawise-gpu-slots.sock"
_RETRY_SECONDS = 0.5


class SlotPlugin:
    def __init__(self, folder: Path) -> None:
        self.slots = Slots()
        self._folder, self._trouble = folder, ""
        self._changed, self._has_slots = asyncio.Event(), asyncio.Event()
        self._streams = 0

    @property
    def is_watched(self) -> bool:
        return self._streams > 0

    def show(self, slots: Slots) -> None:
        if slots != self.slots:
            self.slots, before, self._changed = slots, self._changed, asyncio.Event()
            before.set()
            self._has_slots.set()
            sizes = {"healthy": len(slots.healthy), "unhealthy": len(slots.unhealthy)}
            log.info("GPU slots changed", extra=sizes)

    async def run(self) -> None:
        await self._has_slots.wait()  # a node without GPUs gets no such resource
        while True:
            try:
                await self._serve_until_lost()
            except InputError as error:
                self._note(str(error))
                await asyncio.sleep(_RETRY_SECONDS)

    async def _serve_until_lost(self) -> None:
        """A kubelet removes every socket of the folder as it starts."""
        server = Server([self])
        with closing(OwnSocket(self._folder / SOCKET)) as own:
            await server.start(sock=own.for_server())
            with closing(server):
                async with asyncio.TaskGroup() as tasks:
                    registering = tasks.create_task(self._keep_registered())
                    await own.lost()
                    registering.cancel()

    async def _keep_registered(self) -> None:
        request = wire.Registration(version=wire.VERSION, socket_name=SOCKET, resource=SLOT)
        path = str(self._folder / wire.KUBELET_SOCKET)
        while True:
            if not self.is_watched:
                try:
                    with closing(Client(path, wire.REGISTRATION)) as kubelet:
                        await kubelet.call("Register", request, Nothing)
                    self._note("")
                    await asyncio.sleep(4 * _RETRY_SECONDS)  # for it to ask for the list
                except RpcError as error:
                    self._note(str(error))
            await asyncio.sleep(_RETRY_SECONDS)

    def _note(self, trouble: str) -> None:
        if not trouble:
            log.info("serving GPU slots", extra={"resource": SLOT})
        elif trouble != self._trouble:
            log.warning("cannot serve GPU slots", extra={"error": trouble})
        self._trouble = trouble

    def __mapping__(self) -> dict[str, Handler]:
        once, stream = Cardinality.UNARY_UNARY, Cardinality.UNARY_STREAM
        methods = {
            "GetDevicePluginOptions": Handler(_no_options, once, Nothing, Nothing),
            "ListAndWatch": Handler(self._list_and_watch, stream, Nothing, DeviceList),
            "Allocate": Handler(_allocate, once, PerContainer, PerContainer),
        }
        return {f"/{wire.DEVICE_PLUGIN}/{name}": one for name, one in methods.items()}

    async def _list_and_watch(self, stream: Stream[Any, Any]) -> None:
        await stream.recv_message()
        self._streams += 1
        try:
            while True:
                slots, changed = self.slots, self._changed
                listed = [_listed(one, wire.HEALTHY) for one in slots.healthy]
                listed += [_listed(one, wire.UNHEALTHY) for one in slots.unhealthy]
                await stream.send_message(DeviceList(devices=listed))
                await changed.wait()
        finally:
            self._streams -= 1


async def _no_options(stream: Stream[Any, Any]) -> None:
    await stream.recv_message()
    await stream.send_message(Nothing())


async def _allocate(stream: Stream[Any, Any]) -> None:
    asked = await stream.recv_message() or PerContainer()
    await stream.send_message(PerContainer(containers=[Nothing() for _ in asked.containers]))


def _listed(slot: Device, health: str) -> wire.ListedDevice:
    nodes = [wire.NumaNode(id=numa) for numa in slot.numa]
    topology = wire.Topology(nodes=nodes) if nodes else None
    return wire.ListedDevice(id=slot.id, health=health, topology=topology)
