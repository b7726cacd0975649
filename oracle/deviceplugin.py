"""A mock device plugin that also notices when the kubelet picks devices at random."""

import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from oracle.wire import Fields, Message, call, serve


class DevicePlugin:
    """Advertises one resource. `groups` are the entries of a case's "devices" for it."""

    def __init__(self, directory: Path, resource: str, groups: list[dict[str, Any]]) -> None:
        self.numa_nodes = {
            device: tuple(node["ID"] for node in group.get("topology", {}).get("nodes", []))
            for group in groups
            for device in group["deviceIds"]
        }
        self.saw_random_choice = False
        self._closed = threading.Event()
        socket = directory / (resource.rpartition("/")[2] + ".sock")
        methods = {
            "GetDevicePluginOptions": lambda _: {2: True},  # ask us for a preferred allocation
            "GetPreferredAllocation": self._watch_choice,
            "ListAndWatch": self._list_and_watch,
            "Allocate": lambda request: {
                1: [{1: {1: resource, 2: ",".join(ask.texts(1))}} for ask in request.children(1)]
            },  # a container finds its devices in the variable named after the resource
        }
        self._server = serve(socket, methods, stream="ListAndWatch")
        registration = {1: "v1beta1", 2: socket.name, 3: resource}
        call(directory / "kubelet.sock", "/v1beta1.Registration/Register", registration)

    def close(self) -> None:
        self._closed.set()
        self._server.stop(0).wait()

    def _list_and_watch(self, _: Message) -> Iterator[Fields]:
        devices = [
            {1: device, 2: "Healthy", 3: [{1: [{1: node} for node in nodes]}] if nodes else []}
            for device, nodes in self.numa_nodes.items()
        ]
        yield {1: devices}
        self._closed.wait()

    def _watch_choice(self, request: Message) -> Fields:
        """Prefer nothing, so the kubelet chooses by itself, but look at its candidates."""
        ask = request.child(1)
        offered = set(ask.texts(1))
        places = {self.numa_nodes[device] for device in offered - set(ask.texts(2))}
        if len(places) > 1 and ask.number(3) < len(offered):
            self.saw_random_choice = True
        return {1: [{}]}
