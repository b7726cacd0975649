from numawise.formats.files.wire import Metadata, Wire
from numawise.formats.objects.items import Item
from numawise.formats.objects.pod_constraints import WireSelector, requirements_of
from numawise.model.cluster import DisruptionBudget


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
    status = wire.status or _Status()
    selector = wire.spec.selector if wire.spec else None
    return DisruptionBudget(
        wire.metadata.name or "",
        wire.metadata.namespace or "default",
        None if selector is None else requirements_of(selector),
        status.disruptions_allowed,
        status.expected_pods - status.desired_healthy,
    )
