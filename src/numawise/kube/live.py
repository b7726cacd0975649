"""A cluster, read once from the API server. Nothing is written."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from numawise.formats.files.wire import convert
from numawise.formats.objects.leases import WireLease
from numawise.formats.snapshot.envelope import LIVE, SILENT_AGENT, UNREAD_KIND
from numawise.kube.client import Api, ApiError, connect
from numawise.kube.kinds import (
    AGENT_NAMESPACE,
    DISRUPTION_BUDGETS,
    LEASES,
    NODE_TOPOLOGIES,
    NODES,
    PODS,
    PRIORITY_CLASSES,
    REPORT_KINDS,
    Kind,
)
from numawise.kube.lists import ABSENT, FORBIDDEN, pages
from numawise.model.errors import InputError

Json = dict[str, Any]


def live_objects(
    kubeconfig: str | None,
    context: str | None = None,
    agent_namespace: str | None = None,
    *,
    policies: bool = False,
) -> Iterator[tuple[str, Json]]:
    """As `read_objects` gives them. `policies` adds disruption budgets and priority classes."""
    extra = (DISRUPTION_BUDGETS, PRIORITY_CLASSES) if policies else ()
    with asyncio.Runner() as runner:
        batches = _batches(kubeconfig, context, agent_namespace or AGENT_NAMESPACE, extra)

        async def next_batch() -> list[Json] | None:
            return await anext(batches, None)

        try:
            while (batch := runner.run(next_batch())) is not None:
                yield from ((_place(document), document | {LIVE: True}) for document in batch)
        finally:
            runner.run(batches.aclose())


async def _batches(
    kubeconfig: str | None, context: str | None, agent_namespace: str, extra: Sequence[Kind]
) -> AsyncGenerator[list[Json]]:
    """Reports come before pods, so that a pod bound meanwhile is counted."""
    reporting: set[str] = set()
    async with connect(kubeconfig, context) as api:
        for kind in (NODES, *REPORT_KINDS, PODS, *extra):
            try:
                async for page in pages(api, kind):
                    batch = [_decoded(raw, kind=kind.kind) for raw in page.items or ()]
                    if kind is NODE_TOPOLOGIES:
                        reporting.update(one["metadata"]["name"] for one in batch)
                    yield batch
            except ApiError as error:
                if kind in (NODES, PODS) or error.status not in (ABSENT, FORBIDDEN):
                    message = f"cannot list {kind.plural} at {api.server}: {error}"
                    raise InputError(message) from None
                if error.status == FORBIDDEN:
                    yield [_unread(kind, error)]
        if reporting:
            yield await _silent_agents(api, agent_namespace, reporting)


async def _silent_agents(api: Api, namespace: str, nodes: set[str]) -> list[Json]:
    try:
        async for page in pages(api, LEASES, namespace):
            leases = map(_decoded, page.items or ())
            nodes -= {lease["metadata"]["name"] for lease in leases if _is_held(lease)}
    except ApiError as error:
        if error.status != FORBIDDEN:
            raise InputError(f"cannot list leases at {api.server}: {error}") from None
        return [_unread(LEASES, error)]
    return [
        {"kind": SILENT_AGENT, "metadata": {"name": name, "namespace": namespace}}
        for name in sorted(nodes)
    ]


def _unread(kind: Kind, error: ApiError) -> Json:
    return {"kind": UNREAD_KIND, "metadata": {"name": kind.kind}, "cause": str(error)}


def _decoded(raw: msgspec.Raw, **added: str) -> Json:
    return msgspec.json.decode(raw, type=Json) | added


def _is_held(lease: Json) -> bool:
    spec = convert(lease, WireLease).spec
    return spec is not None and spec.seconds_left(datetime.now(UTC)) > 0


def _place(document: Json) -> str:
    metadata = document["metadata"]
    name = "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))
    return f"{document['kind']} {name}"
