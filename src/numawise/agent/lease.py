"""The Lease that tells readers that a node's report is current."""

from datetime import UTC, datetime

from numawise.formats.objects.kinds import LEASES, NODES
from numawise.kube.client import Api
from numawise.model.cluster import MANAGED_BY, Node


async def write_lease(api: Api, namespace: str, node: Node, seconds: int) -> None:
    """Create or renew the Lease. 0 seconds releases it, as Kubernetes' own programs do."""
    lease = {
        "apiVersion": LEASES.api_version,
        "kind": LEASES.kind,
        "metadata": {
            "name": node.name,
            "labels": MANAGED_BY,
            "ownerReferences": [NODES.reference("", node.name, node.uid)],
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
