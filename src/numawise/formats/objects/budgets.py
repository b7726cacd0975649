from numawise.formats.files.wire import Metadata, Scalars, Wire, text_pairs
from numawise.formats.objects.items import Item
from numawise.formats.objects.pod_constraints import WireRequirement, requirement_of
from numawise.model.cluster import DisruptionBudget
from numawise.model.pod import Requirement


class _Selector(Wire):
    match_labels: Scalars = None
    match_expressions: list[WireRequirement] | None = None


class _Spec(Wire):
    selector: _Selector | None = None


class _Status(Wire):
    disruptions_allowed: int = 0


class _Budget(Wire):
    metadata: Metadata
    spec: _Spec | None = None
    status: _Status | None = None


def decode_budget(item: Item) -> DisruptionBudget:
    """Decode a PodDisruptionBudget. With no status it allows nothing, as on the API server."""
    wire = item.read(_Budget)
    selector = wire.spec.selector if wire.spec else None
    return DisruptionBudget(
        wire.metadata.name or "",
        wire.metadata.namespace or "default",
        None if selector is None else _requirements(selector),
        wire.status.disruptions_allowed if wire.status else 0,
    )


def _requirements(selector: _Selector) -> tuple[Requirement, ...]:
    equal = (Requirement(key, "In", (value,)) for key, value in text_pairs(selector.match_labels))
    return (*equal, *map(requirement_of, selector.match_expressions or ()))
