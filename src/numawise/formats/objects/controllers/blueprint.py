"""The pods and gangs that an object asks for, before any pod template is decoded."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from numawise.formats.files.wire import Scalar, Wire, parse_flag
from numawise.formats.objects.items import Item
from numawise.formats.objects.layout import check_layout
from numawise.formats.objects.markers import MAX_REPLICAS
from numawise.formats.objects.owners import Match, OwnedMetadata, Owner
from numawise.formats.objects.pod_wire import Condition
from numawise.formats.objects.pods import name_of
from numawise.model.errors import InputError
from numawise.model.gang import Group, Marker

Json = dict[str, Any]

QUEUE = "kueue.x-k8s.io/queue-name"
REVISION_LABELS = "pod-template-hash", "controller-revision-hash"
"""The labels that tell the pods of a workload's versions apart."""
_ENDS = ("Complete", "Completed", "Succeeded", "Failed")


class PodSet(Struct, frozen=True):
    """The pods that are made from one template."""

    field: str
    template: Json
    count: int
    name: Callable[[int], str]
    labels: Mapping[str, str] = {}
    """What the controller adds to the template's. The same goes for `annotations`."""
    annotations: Mapping[str, str] = {}
    own_labels: Callable[[int], Mapping[str, str]] | None = None
    """The labels that differ from pod to pod."""
    rule_labels: Callable[[int], Mapping[str, str]] | None = None
    """More labels that the controller adds. They are made only for pods that have peer rules."""
    unevaluated: tuple[str, ...] = ()
    claim_templates: tuple[str, ...] = ()
    """Each pod has a volume claim named after each of these, and then after itself."""
    if_guaranteed: str = ""
    """A warning that applies if the template is of the Guaranteed class."""


class Blueprint(Struct, frozen=True):
    groups: tuple[Group, ...] = ()
    sets: tuple[PodSet, ...] = ()
    match: Match = Match.COUNT
    warning: str = ""
    fault: str = ""
    """Why a stored object cannot be read. Its group then says so too."""

    def idle(self, warning: str = "") -> "Blueprint":
        """Return the blueprint of a workload that runs no pods now."""
        return replace(self, sets=tuple(replace(s, count=0) for s in self.sets), warning=warning)


class Status(Wire):
    conditions: list[Condition] | None = None

    @property
    def has_ended(self) -> bool:
        return any(c.type in _ENDS and c.status in ("True", True) for c in self.conditions or ())


class Object(Wire):
    metadata: OwnedMetadata

    @property
    def name(self) -> str:
        return name_of(self.metadata)

    @property
    def namespace(self) -> str:
        return self.metadata.namespace or "default"

    @property
    def is_queued(self) -> bool:
        """Whether Kueue manages it, and so resumes it when there is quota."""
        return bool((self.metadata.labels or {}).get(QUEUE))

    def identity(self, kind: str) -> Owner:
        return kind, self.namespace, self.name

    def group(self, marker: Marker, minimum: int, roles: Mapping[str, int] | None = None) -> Group:
        needed = tuple(sorted((role, n) for role, n in (roles or {}).items() if n and minimum))
        return Group(marker, self.namespace, self.name, minimum, needed)

    def in_state(self, made: Blueprint, field: str, suspend: Scalar, *, ended: bool) -> Blueprint:
        """Leave out the pods of a job that has ended, or that its user has suspended."""
        if ended:
            return made.idle()
        return suspended(made, field) if is_set(field, suspend) and not self.is_queued else made


def suspended(made: Blueprint, field: str) -> Blueprint:
    return made.idle(f"it is suspended by {field}, so its pods are not counted")


def is_set(field: str, value: Scalar) -> bool:
    return value is not None and parse_flag(field, value)


W = TypeVar("W", bound=Object)


def read(item: Item, wire_type: type[W]) -> W:
    """Read an object. In a manifest, a misspelt or misplaced key is refused."""
    wire = item.read(wire_type)
    # An operator may gain a field with a like name, and then its stored jobs must not wait.
    if not is_stored(item) or (item.group in ("", "apps", "batch") and not item.live):
        check_layout(item.document, wire_type)
    if "/" in (wire.metadata.name or ""):
        raise InputError("metadata.name: it cannot have a /; a namespace goes under namespace")
    return wire


def is_stored(item: Item) -> bool:
    return item.live or bool(item.get("metadata", "uid"))


def pod_count(field: str, count: int | None, default: int = 1) -> int:
    """Return a number of pods, or its default."""
    if count is not None and not 0 <= count <= MAX_REPLICAS:
        raise InputError(f"{field}: {count} is outside the limits of 0 to {MAX_REPLICAS:,}")
    return default if count is None else count


def total(field: str, counts: Iterable[int]) -> int:
    if (found := sum(counts)) > MAX_REPLICAS:
        raise InputError(f"{field}: {found:,} pods are past the limit of {MAX_REPLICAS:,}")
    return found


def check_distinct(field: str, names: list[str]) -> None:
    if len(set(names)) < len(names) or not all(names):
        raise InputError(f"{field}: each needs a name of its own")


def numbered(prefix: str, first: int = 0) -> Callable[[int], str]:
    return lambda n: f"{prefix}-{first + n}"


def faulty(marker: Marker, item: Item, error: InputError) -> Blueprint:
    """Record an object's fault in its group, so that only its own pods wait."""
    namespace, name = item.text("metadata", "namespace") or "default", item.text("metadata", "name")
    return Blueprint((Group(marker, namespace, name, 0, invalid=str(error)),), fault=str(error))
