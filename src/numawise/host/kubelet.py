"""A running kubelet's checkpoints and podresources API."""

import asyncio
import os
import random
import sys
from pathlib import Path
from typing import cast

from google.protobuf.empty_pb2 import Empty
from grpclib.const import Status

from numawise.formats.files.text import read_bytes
from numawise.formats.kubelet.checkpoints import CHECKPOINT_FILES, DEVICE_FILE, parse_checkpoints
from numawise.formats.kubelet.folders import SOCKET, USUAL_DEVICE_FILE
from numawise.formats.kubelet.podresources import (
    AllocatableReply,
    ListReply,
    Reply,
    listed_pods,
    offer_of,
)
from numawise.formats.kubelet.prepared import DRA_FILE, PreparedClaim, parse_prepared
from numawise.formats.rpc.protobuf import message_class
from numawise.host.grpc import Client, RpcError
from numawise.model.errors import located
from numawise.model.records import Checkpoints, ListedPod, Offer

PIPE = r"\\.\pipe\kubelet-pod-resources"  # on Windows
_SERVICE = "v1.PodResourcesLister"
_TIMEOUT_SECONDS = 3
# All of a node's clients share 100 calls a second, in bursts of 10, and the rest are turned away.
_PAUSES = 0.02, 0.05, 0.1, 0.2, 0.4

Stamp = tuple[int, int, int] | None
"""A file's inode, modification time and size, or None if the file is absent."""


class Kubelet:
    def __init__(self, folder: Path, host_root: Path | None = None) -> None:
        """`folder` is the --root-dir. The device checkpoint is also sought in its usual place."""
        self._paths = [(name, str(folder / name)) for name in CHECKPOINT_FILES]
        if host_root and host_root / USUAL_DEVICE_FILE != folder / DEVICE_FILE:
            self._paths.append((DEVICE_FILE, str(host_root / USUAL_DEVICE_FILE)))
        self._dra_file = str(folder / DRA_FILE)
        self._socket = str(folder / SOCKET)
        self._client = Client(PIPE if sys.platform == "win32" else self._socket, _SERVICE)

    def socket_stamp(self) -> Stamp:
        """Return the stamp of the podresources socket, which changes when the kubelet restarts."""
        return _stamp(self._socket)

    def stamps(self) -> tuple[Stamp, ...]:
        return tuple(_stamp(path) for _, path in self._paths)

    def checkpoints(self, stamps: tuple[Stamp, ...]) -> Checkpoints | None:
        """Read the three checkpoints, or return None if one has changed since `stamps`."""
        # Of two device checkpoints, the older was left behind when the kubelet was moved.
        by_age = sorted((s[1], *one) for one, s in zip(self._paths, stamps, strict=True) if s)
        newest = {name: path for _, name, path in by_age}
        files = {name: read_bytes(path) for name, path in newest.items()}
        return parse_checkpoints(files) if self.stamps() == stamps else None

    def claims_stamp(self) -> Stamp:
        return _stamp(self._dra_file)

    def claims(self) -> dict[str, list[PreparedClaim]]:
        """Read the DRA claims of each pod, by its UID."""
        raw = read_bytes(self._dra_file)
        with located(self._dra_file):
            return parse_prepared(raw)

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
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
