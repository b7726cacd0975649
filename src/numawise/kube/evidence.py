"""The audit's evidence, read once from the API server. Nothing is written."""

from datetime import UTC, datetime

from numawise.audit.store import AuditStore
from numawise.formats.files.wire import decode_json
from numawise.formats.objects.audit import enter
from numawise.formats.objects.leases import LeaseSpec, WireLease
from numawise.formats.reports.fields import Named
from numawise.kube.client import Api, ApiError, connect
from numawise.kube.kinds import LEASES, NODE_TOPOLOGIES, NODES, PODS, REPORT_KINDS
from numawise.kube.lists import ABSENT, FORBIDDEN, pages
from numawise.model.errors import InputError


class _NamedLease(WireLease, kw_only=True):
    metadata: Named


async def read_live_evidence(
    store: AuditStore, kubeconfig: str | None, context: str | None, agent_namespace: str
) -> list[str]:
    """Enter the cluster's objects in the book. Returns warnings."""
    warnings, has_agents = [], False
    store.has_nodes = store.has_pods = True
    async with connect(kubeconfig, context) as api:
        for kind in (NODES, *REPORT_KINDS, PODS):
            try:
                async for page in pages(api, kind):
                    has_agents |= kind is NODE_TOPOLOGIES and bool(page.items)
                    warnings += [enter(store, kind.kind, bytes(raw)) for raw in page.items or ()]
            except ApiError as error:
                if kind not in REPORT_KINDS or error.status not in (ABSENT, FORBIDDEN):
                    message = f"cannot list {kind.plural} at {api.server}: {error}"
                    raise InputError(message) from None
                if error.status == FORBIDDEN:
                    warnings.append(f"{kind.kind} reports are not read: {error}")
        try:
            store.live_agents = await _live_agents(api, agent_namespace) if has_agents else None
        except ApiError as error:
            warnings.append(f"the agents' Leases are not checked: {error}")
    return list(filter(None, warnings))


async def _live_agents(api: Api, namespace: str) -> set[str]:
    alive = set()
    async for page in pages(api, LEASES, namespace):
        for raw in page.items or ():
            lease = decode_json(raw, _NamedLease)
            if (lease.spec or LeaseSpec()).seconds_left(datetime.now(UTC)) > 0:
                alive.add(lease.metadata.name)
    return alive
