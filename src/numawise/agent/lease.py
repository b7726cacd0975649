"""The Lease by which readers know that a node's report can be trusted."""

from datetime import UTC, datetime

from numawise.agent.publisher import MANAGED_BY
from numawise.agent.settings import OwnNode
from numawise.kube.client import Api
from numawise.kube.kinds import LEASES


async def write_lease(api: Api, namespace: str, node: OwnNode, seconds: int) -> None:
    """Creates it if need be. For 0 seconds it is given up, as Kubernetes' own programs do it."""
    lease = {
        "apiVersion": LEASES.api_version,
        "kind": LEASES.kind,
        "metadata": {
            "name": node.name,
            "labels": MANAGED_BY,
            "ownerReferences": [node.owner_reference],
        },
        "spec": {
            "holderIdentity": node.name if seconds else "",
            "leaseDurationSeconds": seconds or 1,
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        },
    }
    await api.request(
        "PATCH",
        LEASES.path(namespace, node.name),
        lease,
        params={"fieldManager": "numawise", "force": "true"},
        content_type="application/apply-patch+yaml",
        timeout=5,
    )
