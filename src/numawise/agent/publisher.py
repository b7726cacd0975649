"""Keeps one report object in the API server up to date."""

import logging
from collections import deque
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from numawise.agent.metrics import Metrics
from numawise.formats.files.wire import decode_json
from numawise.formats.objects.kinds import (
    CUSTOM_NODE_RESOURCES,
    NODE_RESOURCE_TOPOLOGIES,
    NODE_TOPOLOGIES,
    NODES,
    Kind,
)
from numawise.formats.reports.exports import custom_node_resource, node_resource_topology
from numawise.formats.reports.node_topology import SLOTS_CHANGING, node_topology
from numawise.kube.client import Api, ApiError
from numawise.model.cluster import MANAGED_BY, Node, Report, ReportKind

log = logging.getLogger(__name__)

Json = dict[str, Any]
_OWN_MANAGERS = ("numawise", "kubectl")  # field managers; a person's edit is repaired
_ENVELOPE = ("apiVersion", "kind", "metadata")
_TIMEOUT = 5.0


class Format(Struct, frozen=True):
    kind: Kind
    write: Callable[[Report], Json]
    shared: bool = False
    """True if other projects' agents write this kind too."""
    has_status_subresource: bool = False


FORMATS = {
    ReportKind.NODE_TOPOLOGY: Format(NODE_TOPOLOGIES, node_topology),
    ReportKind.NODE_RESOURCE_TOPOLOGY: Format(
        NODE_RESOURCE_TOPOLOGIES, node_resource_topology, shared=True
    ),
    ReportKind.CUSTOM_NODE_RESOURCE: Format(
        CUSTOM_NODE_RESOURCES, custom_node_resource, shared=True, has_status_subresource=True
    ),
}


class Publisher:
    """A report's writer. Each write has a resourceVersion, so none overwrites an unseen change."""

    def __init__(self, api: Api, form: Format, metrics: Metrics) -> None:
        self.kind, self._api, self._form, self._metrics = form.kind, api, form, metrics
        self._stored: Json | None = None  # the object as last read or written
        self._done: tuple[Report, str] | None = None
        self._versions: deque[str] = deque(maxlen=64)  # those that `_stored` has had
        self._watched: str | None = None
        self._yielded = False

    def on_change(self, _: str, raw: bytes | None) -> None:
        self._watched = _version(decode_json(raw, Json)) if raw else ""

    async def publish(self, report: Report, node: Node) -> None:
        """Write the report if it or the stored object has changed, or raise ApiError."""
        watched, self._watched = self._watched, None
        if watched is not None and watched not in self._versions:
            self._stored = self._done = None
        if self._done == (report, node.uid):
            return
        try:
            await self._write(self._form.write(report), node)
        except ApiError:
            self._stored = self._done = None
            raise
        self._done = report, node.uid

    async def _write(self, wanted: Json, node: Node) -> None:
        marks = {
            "labels": MANAGED_BY,
            "ownerReferences": [NODES.reference("", node.name, node.uid)],
        }
        path = self.kind.path(name=node.name)
        stored = self._stored or await self._get(path)
        if stored is None:
            wanted["metadata"] |= marks
            stored = await self._send("POST", self.kind.path(), wanted)
        if self._yields_to(stored):
            return
        content = {key: value for key, value in wanted.items() if key not in _ENVELOPE}
        marks["labels"] = stored["metadata"].get("labels", {}) | MANAGED_BY
        notes = stored["metadata"].get("annotations", {})
        if (SLOTS_CHANGING in notes) != (
            SLOTS_CHANGING in wanted["metadata"].get("annotations", ())
        ):
            others = {key: value for key, value in notes.items() if key != SLOTS_CHANGING}
            marks["annotations"] = others | wanted["metadata"].get("annotations", {})
        after = stored | content | {"metadata": stored["metadata"] | marks}
        separate = self._form.has_status_subresource
        if after["metadata"] != stored["metadata"] or (after != stored and not separate):
            stored = await self._send("PUT", path, after)
        if separate and stored | content != stored:
            await self._send("PUT", f"{path}/status", stored | content)

    def _yields_to(self, stored: Json) -> bool:
        foreign = self._form.shared and _is_foreign(stored["metadata"])
        if foreign and not self._yielded:
            log.warning("another writer has this report", extra={"kind": self.kind.kind})
        self._yielded = foreign
        self._metrics.foreign.labels(self.kind.kind).set(foreign)
        return foreign

    async def _get(self, path: str) -> Json | None:
        try:
            return self._keep(await self._api.request("GET", path, timeout=_TIMEOUT))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def _send(self, method: str, path: str, body: Json) -> Json:
        raw = await self._api.request(method, path, body, timeout=_TIMEOUT)
        self._metrics.writes.labels(self.kind.kind).inc()
        return self._keep(raw)

    def _keep(self, raw: bytes) -> Json:
        self._stored = stored = decode_json(raw, Json)
        self._versions.append(_version(stored))
        return stored


def _version(stored: Json) -> str:
    return str(stored["metadata"]["resourceVersion"])


def _is_foreign(metadata: Json) -> bool:
    """Tell whether another agent created the object, or took it over and kept our label."""
    if not MANAGED_BY.items() <= metadata.get("labels", {}).items():
        return True
    for entry in metadata.get("managedFields", ()):
        fields = entry.get("fieldsV1", {})
        has_zones = "f:zones" in fields or "f:topologyZone" in fields.get("f:status", {})
        if has_zones and not entry.get("manager", "").startswith(_OWN_MANAGERS):
            return True
    return False
