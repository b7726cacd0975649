"""PodDisruptionBudgets."""

from numawise.formats.files.wire import Metadata, Wire
from numawise.formats.objects.items import Item
from numawise.formats.objects.layout import check_layout
from numawise.formats.objects.pod_constraints import WireSelector, requirements_of
from numawise.model.cluster import DisruptionBudget
from numawise.model.errors import located


class _Spec(Wire):
    selector: WireSelector | None = None


class _Status(Wire):
    disruptions_allowed: int = 0
    expected_pods: int = 0
    desired_healthy: int = 0


class _Budget(Wire):
    metadata: Metadata
    spec: _Spec | None = None
    status: _Status | None = None


def decode_budget(item: Item) -> DisruptionBudget:
    """Decode a PodDisruptionBudget. With no status it allows nothing, as on the API server."""
    wire = item.read(_Budget)
    if not (item.live or wire.metadata.uid):
        check_layout(item.document, _Budget)
        check_layout(item.get("status"), _Status, "status")  # people type this one, to try it
    status = wire.status or _Status()
    selector = wire.spec.selector if wire.spec else None
    with located("spec.selector"):
        requirements = None if selector is None else requirements_of(selector)
    return DisruptionBudget(
        wire.metadata.name or "",
        wire.metadata.namespace or "default",
        requirements,
        status.disruptions_allowed,
        status.expected_pods - status.desired_healthy,
        has_status=wire.status is not None,
    )
