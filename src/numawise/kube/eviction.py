"""The Eviction API, which deletes a pod gracefully if its disruption budgets allow."""

from collections.abc import Mapping

from numawise.formats.objects.kinds import PODS
from numawise.kube.client import Api, ApiError
from numawise.model.pod import Pod


async def evict(
    api: Api, pod: Pod, *, dry_run: bool = False, labels: Mapping[str, str] | None = None
) -> None:
    """Evict the pod, unless it is gone or replaced. A budget's refusal is an ApiError 429."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace, "labels": labels or {}},
        "deleteOptions": {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] * dry_run},
    }
    try:
        await api.request("POST", PODS.path(pod.namespace, pod.name, "eviction"), eviction)
    except ApiError as error:
        if error.status not in (404, 409):
            raise
