"""A cluster's objects, listed once from the API server. Nothing is written."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterable, Iterator, Sequence
from typing import Any

from numawise.formats.objects.groups import groups_in
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import (
    AGENT_NAMESPACE,
    DECLARED_GANGS,
    DEVICE_CLASSES,
    DRA_KINDS,
    GROUP_KINDS,
    LEASES,
    NODE_TOPOLOGIES,
    NODES,
    PODS,
    RULE_KINDS,
    SILENT_AGENTS,
    SLICES,
    TAINT_RULES,
    UNREAD_KINDS,
    Kind,
    Purpose,
    decode,
    kinds_for,
    versions_of,
)
from numawise.formats.objects.notes import gang_record
from numawise.formats.objects.pods import marker_of
from numawise.formats.objects.references import kinds_referred_to
from numawise.formats.reports.fields import NamedObject
from numawise.kube.client import Api, ApiError, connect
from numawise.kube.configz import each_configz
from numawise.kube.leases import lease_state
from numawise.kube.lists import ABSENT, FORBIDDEN, pages
from numawise.model.errors import InputError, quoted
from numawise.model.gang import Marker

_SHARED = ("Job", "PodGroup", "Workload")
"""Kinds that a message must give with their API group."""


def live_objects(
    kubeconfig: str | None,
    context: str | None = None,
    agent_namespace: str | None = None,
    *,
    purpose: Purpose = Purpose.PLACING,
    node: str | None = None,
) -> Iterator[Item]:
    """Yield the objects of the whole cluster or of one node, as `read_objects` does for files.

    Only one page is in memory at a time.
    """
    with asyncio.Runner() as runner:
        batches = _batches(kubeconfig, context, agent_namespace or AGENT_NAMESPACE, purpose, node)

        async def next_batch() -> list[Item] | None:
            return await anext(batches, None)

        try:
            while (batch := runner.run(next_batch())) is not None:
                yield from batch
        finally:
            runner.run(batches.aclose())


async def _batches(
    kubeconfig: str | None, context: str | None, namespace: str, purpose: Purpose, node: str | None
) -> AsyncGenerator[list[Item]]:
    silent: set[str] = set()
    markers: set[Marker | None] = set()
    referred: set[Kind] = set()
    async with connect(kubeconfig, context) as api:
        for kind in (kind for kind in kinds_for(purpose) if kind not in DRA_KINDS):
            field = "spec.nodeName" if kind is PODS else "metadata.name"
            async for batch in _listed(api, kind, "", "" if node is None else f"{field}={node}"):
                if node is not None and kind is NODES and not batch:
                    raise InputError(f"{api.server} has no Node {quoted(node)}: give --node-name")
                silent.update(_name(one) for one in batch if one.kind == NODE_TOPOLOGIES.kind)
                if kind is PODS and purpose is not Purpose.AUDIT:
                    markers.update(map(marker_of, batch))
                    referred.update(*map(kinds_referred_to, batch))
                yield batch
        async for batch in dra_batches(api, purpose, node):
            yield batch
        async for batch in rule_batches(api, referred):
            yield batch
        used = (kind for marker in Marker if marker in markers for kind in GROUP_KINDS[marker])
        async for batch in _each_listed(api, used, ""):
            yield [record for one in batch for record in _declared(one)]
        if silent and node is None:
            leases = [one async for batch in _listed(api, LEASES, namespace) for one in batch]
            unread = [one for one in leases if one.kind == UNREAD_KINDS.kind]
            silent -= {_name(one) for one in leases if not unread and _is_held(one)}
            yield unread or [_note(SILENT_AGENTS, name, namespace) for name in sorted(silent)]


async def dra_batches(api: Api, purpose: Purpose, node: str | None) -> AsyncIterator[list[Item]]:
    """List the DRA kinds, each in its newest served version, for the cluster or for one node.

    Claims cannot be selected by node, so a node gets all of them if it has a slice.
    """
    has_slices = False
    for kind in (kind for kind in DRA_KINDS if kind.purposes & purpose):
        needs_slices = kind is TAINT_RULES or (
            node is not None and kind not in (DEVICE_CLASSES, SLICES)
        )
        if needs_slices and not has_slices:
            continue
        selector = f"spec.nodeName={node}" if kind is SLICES and node is not None else ""
        async for batch in _each_listed(api, versions_of(kind), "", selector):
            has_slices |= any(one.kind == SLICES.kind for one in batch)
            yield batch


def rule_batches(api: Api, referred: Collection[Kind]) -> AsyncIterator[list[Item]]:
    """List the namespaces, claims and volumes, of those kinds that pods' rules refer to."""
    return _each_listed(api, (kind for kind in RULE_KINDS if kind in referred), "")


def _declared(item: Item) -> list[Item]:
    """Keep only an object's gangs. As for any live workload, its pods are the Pods that exist."""
    if item.kind == UNREAD_KINDS.kind:
        return [item]
    records = map(gang_record, groups_in(decode(item)))
    return [Item(DECLARED_GANGS.kind, record, live=True) for record in records]


async def _each_listed(
    api: Api, kinds: Iterable[Kind], namespace: str, selector: str = ""
) -> AsyncIterator[list[Item]]:
    """List each kind in the first of its versions that is served."""
    served: set[str] = set()
    unread: list[Item] = []
    for kind in kinds:
        if kind.name not in served:
            async for batch in _listed(api, kind, namespace, selector):
                served.add(kind.name)
                unread += (one for one in batch if one.kind == UNREAD_KINDS.kind)
                yield [one for one in batch if one.kind != UNREAD_KINDS.kind]
    # RBAC also forbids kinds that are not installed, so many can be refused. One note names them.
    yield unread if len(unread) < 2 else [_note(UNREAD_KINDS, ", ".join(map(_name, unread)))]


async def _listed(
    api: Api, kind: Kind, namespace: str, selector: str = ""
) -> AsyncIterator[list[Item]]:
    try:
        async for page in pages(api, kind, namespace, selector):
            listed = map(bytes, page.items or ())
            yield [Item(kind.kind, raw, live=True, api_version=kind.api_version) for raw in listed]
    except ApiError as error:
        if not kind.optional or error.status not in (ABSENT, FORBIDDEN):
            raise InputError(f"cannot list {kind.plural} at {api.server}: {error}") from None
        if error.status == FORBIDDEN:
            name = kind.name if "." in kind.group and kind.kind in _SHARED else kind.kind
            yield [_note(UNREAD_KINDS, name, cause=str(error))]


def _note(kind: Kind, name: str, namespace: str | None = None, **more: str) -> Item:
    metadata = {"name": name, "namespace": namespace}
    return Item(kind.kind, {"kind": kind.kind, "metadata": metadata, **more}, live=True)


def _name(item: Item) -> str:
    return item.read(NamedObject).metadata.name


def _is_held(lease: Item) -> bool:
    return lease_state(lease, None).expires > time.monotonic()


def named_objects(
    kubeconfig: str | None, context: str | None, kinds: Iterable[Kind], namespace: str, name: str
) -> list[Item]:
    """Return the objects of this name, in one namespace or in all."""

    async def fetch() -> list[Item]:
        async with connect(kubeconfig, context) as api:
            rows = (row for kind in kinds for row in versions_of(kind))
            batches = _each_listed(api, rows, namespace, f"metadata.name={name}")
            return [one async for batch in batches for one in batch]

    return asyncio.run(fetch())


def served_settings(
    kubeconfig: str | None, context: str | None, nodes: Sequence[str]
) -> dict[str, dict[str, Any] | ApiError]:
    """Return each of these kubelets' /configz, or why it cannot be had."""

    async def fetch() -> dict[str, dict[str, Any] | ApiError]:
        async with connect(kubeconfig, context) as api:
            return await each_configz(api, nodes)

    return asyncio.run(fetch()) if nodes else {}
