"""A running kubelet's checkpoints and podresources API."""

import asyncio
import os
import random
import sys
from pathlib import Path
from typing import TypeVar, cast

from google.protobuf.empty_pb2 import Empty
from grpclib.const import Status

from numawise.formats.files.text import read_bytes
from numawise.formats.kubelet.checkpoints import CHECKPOINT_FILES, parse_checkpoints
from numawise.formats.kubelet.podresources import AllocatableReply, ListReply, listed_pods, offer_of
from numawise.formats.rpc.protobuf import message_class
from numawise.host.grpc import Client, RpcError
from numawise.model.records import Checkpoints, ListedPod, Offer

SOCKET = "pod-resources/kubelet.sock"
PIPE = r"\\.\pipe\kubelet-pod-resources"  # on Windows
_SERVICE = "v1.PodResourcesLister"
_TIMEOUT_SECONDS = 3
# All of a node's clients share 100 calls a second, in bursts of 10, and the rest are turned away.
_PAUSES = 0.02, 0.05, 0.1, 0.2, 0.4

Reply = TypeVar("Reply", AllocatableReply, ListReply)
Stamp = tuple[int, int, int] | None
"""A file's inode, modification time and size, or None if the file is absent."""


class Kubelet:
    def __init__(self, folder: Path) -> None:
        self._paths = {name: str(folder / name) for name in CHECKPOINT_FILES}
        self._socket = str(folder / SOCKET)
        self._client = Client(PIPE if sys.platform == "win32" else self._socket, _SERVICE)

    def socket_stamp(self) -> Stamp:
        """Return the stamp of the podresources socket, which changes when the kubelet restarts."""
        return _stamp(self._socket)

    def stamps(self) -> tuple[Stamp, ...]:
        return tuple(map(_stamp, self._paths.values()))

    def checkpoints(self, stamps: tuple[Stamp, ...]) -> Checkpoints | None:
        """Read the three checkpoints, or return None if one has changed since `stamps`."""
        present = zip(self._paths.items(), stamps, strict=True)
        files = {name: read_bytes(path) for (name, path), stamp in present if stamp}
        return parse_checkpoints(files) if self.stamps() == stamps else None

    async def offer(self) -> Offer:
        return offer_of(await self._ask("GetAllocatableResources", AllocatableReply))

    async def listed(self) -> tuple[ListedPod, ...]:
        return listed_pods(await self._ask("List", ListReply))

    def close(self) -> None:
        self._client.close()

    async def _ask(self, method: str, reply: type[Reply]) -> Reply:
        for pause in _PAUSES:
            try:
                return await self._call(method, reply)
            except RpcError as error:
                if error.status is not Status.RESOURCE_EXHAUSTED:
                    raise
            await asyncio.sleep(pause * random.uniform(0.5, 1))
        return await self._call(method, reply)

    async def _call(self, method: str, reply: type[Reply]) -> Reply:
        # The protobuf class has the same attributes as the Struct that it is made from.
        answer = await self._client.call(method, Empty(), message_class(reply), _TIMEOUT_SECONDS)
        return cast(Reply, answer)


def _stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116 - polled, and a Path costs as much again
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
