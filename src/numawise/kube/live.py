"""A cluster, read once from the API server. Nothing is written."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from numawise.formats.cluster import parse_cluster
from numawise.formats.leases import WireLease
from numawise.formats.wire import convert
from numawise.kube.client import Api, ApiError, connect
from numawise.kube.kinds import AGENT_NAMESPACE, LEASES, NODE_TOPOLOGIES, NODES, PODS, REPORT_KINDS
from numawise.kube.lists import ABSENT, FORBIDDEN, pages
from numawise.model.cluster import Cluster
from numawise.model.errors import InputError

Json = dict[str, Any]
_NAMES_SHOWN = 3


def read_live_cluster(
    kubeconfig: str | None, context: str | None = None, agent_namespace: str | None = None
) -> Cluster:
    """A node whose agent's Lease has run out, or is missing, loses its reports."""
    reading = _Reading(agent_namespace or AGENT_NAMESPACE)
    with asyncio.Runner() as runner:
        batches = reading.batches(kubeconfig, context)

        async def next_batch() -> list[Json] | None:
            return await anext(batches, None)

        def objects() -> Iterator[tuple[str, Json]]:
            while (batch := runner.run(next_batch())) is not None:
                yield from ((_place(document), document) for document in batch)

        try:
            cluster = parse_cluster(objects())
        finally:
            runner.run(batches.aclose())
    return replace(
        cluster,
        reports=tuple(one for one in cluster.reports if one.node_name not in reading.silent),
        warnings=(*reading.warnings, *cluster.warnings),
    )


class _Reading:
    def __init__(self, agent_namespace: str) -> None:
        self.warnings: list[str] = []
        self.silent: set[str] = set()
        """Nodes with a NodeTopology and no live agent."""
        self._namespace = agent_namespace

    async def batches(
        self, kubeconfig: str | None, context: str | None
    ) -> AsyncGenerator[list[Json]]:
        """Reports come before pods, so that a pod bound meanwhile is counted."""
        async with connect(kubeconfig, context) as api:
            for kind in (NODES, *REPORT_KINDS, PODS):
                try:
                    async for page in pages(api, kind):
                        batch = [_decoded(raw, kind=kind.kind) for raw in page.items or ()]
                        if kind is NODE_TOPOLOGIES:
                            self.silent.update(one["metadata"]["name"] for one in batch)
                        yield batch
                except ApiError as error:
                    if kind not in REPORT_KINDS or error.status not in (ABSENT, FORBIDDEN):
                        message = f"cannot list {kind.plural} at {api.server}: {error}"
                        raise InputError(message) from None
                    if error.status == FORBIDDEN:
                        self.warnings.append(f"{kind.kind} reports are not read: {error}")
            if self.silent:
                await self._read_leases(api)

    async def _read_leases(self, api: Api) -> None:
        try:
            async for page in pages(api, LEASES, self._namespace):
                leases = map(_decoded, page.items or ())
                self.silent -= {lease["metadata"]["name"] for lease in leases if _is_held(lease)}
        except ApiError as error:
            if error.status != FORBIDDEN:
                raise InputError(f"cannot list leases at {api.server}: {error}") from None
            self.silent.clear()
            self.warnings.append(f"reports may be stale, as no Lease can be read: {error}")
        if names := sorted(self.silent):
            rest = len(names) - _NAMES_SHOWN
            shown = ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
            self.warnings.append(
                f"nodes whose agent holds no Lease in namespace {self._namespace}"
                f" are unknown: {shown}"
            )


def _decoded(raw: msgspec.Raw, **added: str) -> Json:
    return msgspec.json.decode(raw, type=Json) | added


def _is_held(lease: Json) -> bool:
    spec = convert(lease, WireLease).spec
    return spec is not None and spec.seconds_left(datetime.now(UTC)) > 0


def _place(document: Json) -> str:
    metadata = document["metadata"]
    name = "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))
    return f"{document['kind']} {name}"
