"""The objects that declare a gang and create no pods: each project's PodGroup or Workload."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import msgspec
from msgspec.structs import replace

from numawise.formats.files.wire import Wire, convert
from numawise.formats.objects.controllers.blueprint import (
    Blueprint,
    Json,
    Object,
    faulty,
    pod_count,
    read,
)
from numawise.formats.objects.controllers.volcano import volcano_group
from numawise.formats.objects.items import Item
from numawise.model.errors import InputError, located
from numawise.model.gang import Group, Marker

KUEUE = "kueue.x-k8s.io"
_UNEVALUATED = ("subGroupPolicy", "networkTopology", "topologyConstraint", "schedulingConstraints")


def groups_in(decoded: object) -> tuple[Group, ...]:
    """Return the groups that a decoded object declares."""
    if isinstance(decoded, Blueprint):
        return decoded.groups
    return (decoded,) if isinstance(decoded, Group) else ()


def group_reader(marker: Marker) -> Callable[[Item], Blueprint]:
    """Return the decoder of this marker's object. It records a fault in the group."""

    def decode(item: Item) -> Blueprint:
        try:
            return Blueprint(tuple(_READERS[marker](item)), warning=_unevaluated(item))
        except InputError as error:
            if not (item.live or item.text("metadata", "name")):
                raise
            return faulty(marker, item, error)

    return decode


def shared_templates(item: Item) -> list[tuple[str, str]]:
    """Return the ResourceClaimTemplates from which a PodGroup gets one claim for all its pods."""
    listed = item.get("spec", "resourceClaims")
    entries = (one for one in listed if isinstance(one, dict)) if isinstance(listed, list) else ()
    names = (one.get("resourceClaimTemplateName") for one in entries)
    namespace = item.text("metadata", "namespace") or "default"
    return [(namespace, name) for name in names if isinstance(name, str)]


def _unevaluated(item: Item) -> str:
    fields = [f"spec.{key}" for key in _UNEVALUATED if item.get("spec", key)]
    return f"{' and '.join(fields)} is not evaluated" if fields else ""


class _Count(Wire):
    min_count: int | None = None


class _Policy(Wire):
    basic: Wire | None = None
    gang: _Count | None = None

    def minimum(self, field: str) -> int:
        if (self.basic is None) == (self.gang is None):
            raise InputError(f"{field}: needs either basic or gang")
        if self.gang is not None and not self.gang.min_count:
            raise InputError(f"{field}.gang.minCount: must be at least 1")
        return pod_count(f"{field}.gang.minCount", self.gang.min_count) if self.gang else 0


class _KubernetesSpec(Wire):
    scheduling_policy: _Policy


class _Kubernetes(Object):
    spec: _KubernetesSpec


def _kubernetes(item: Item) -> Iterator[Group]:
    wire = read(item, _Kubernetes)
    minimum = wire.spec.scheduling_policy.minimum("spec.schedulingPolicy")
    yield wire.group(Marker.KUBERNETES, minimum)


class _Entry(Wire):
    name: str
    policy: Json | None = None


class _WorkloadSpec(Wire):
    pod_groups: list[_Entry] | None = None
    """Later versions have only templates, from which PodGroups are made."""


class _Workload(Object):
    spec: _WorkloadSpec


def _kubernetes_workload(item: Item) -> Iterator[Group]:
    wire = read(item, _Workload)
    for at, entry in enumerate(wire.spec.pod_groups or ()):
        field = f"spec.podGroups[{at}].policy"
        group = replace(wire.group(Marker.KUBERNETES_WORKLOAD, 0), name=f"{wire.name}/{entry.name}")
        try:
            with located(field):
                policy = convert(entry.policy or {}, _Policy)
            yield replace(group, minimum=policy.minimum(field))
        except InputError as error:
            yield replace(group, invalid=str(error))


class _SubGroup(Wire):
    name: str
    min_member: int | None = None
    min_sub_group: int | None = None
    parent: str | None = None


class _PodGroupSpec(Wire):
    min_member: int | None = None
    min_task_member: dict[str, int] | None = None
    min_sub_group: int | None = None
    sub_groups: list[_SubGroup] | None = None

    @property
    def minimum(self) -> int:
        return pod_count("spec.minMember", self.min_member, 0)


class _PodGroup(Object):
    spec: _PodGroupSpec = msgspec.field(default_factory=_PodGroupSpec)


def _coscheduling(item: Item) -> Iterator[Group]:
    wire = read(item, _PodGroup)
    yield wire.group(Marker.COSCHEDULING, wire.spec.minimum)


def _volcano(item: Item) -> Iterator[Group]:
    wire = read(item, _PodGroup)
    given = wire.spec.min_task_member or {}
    tasks = {task: pod_count("spec.minTaskMember", count) for task, count in given.items()}
    yield volcano_group(wire, wire.spec.minimum, tasks)


def _kai(item: Item) -> Iterator[Group]:
    wire = read(item, _PodGroup)
    listed = wire.spec.sub_groups or []
    children: defaultdict[str, list[_SubGroup]] = defaultdict(list)
    for one in listed:
        children[one.parent or ""].append(one)
    # Parents come before their children here, and the root is first.
    order = [_SubGroup("", 0, wire.spec.min_sub_group)]
    for one in order:
        order += children.get(one.name, ()) if len(order) <= len(listed) + 1 else ()
    if len({one.name for one in order}) != len(order) or len(order) != len(listed) + 1:
        raise InputError("spec.subGroups: the names and parents do not form a tree")
    needs: dict[str, tuple[int, dict[str, int]]] = {}
    for one in reversed(order):
        needs[one.name] = _needs(one, [needs.pop(c.name) for c in children.get(one.name, ())])
    count, roles = needs[""]
    yield wire.group(Marker.KAI, max(wire.spec.minimum, count, 1), roles)


def _needs(one: _SubGroup, below: list[tuple[int, dict[str, int]]]) -> tuple[int, dict[str, int]]:
    """Return a subgroup's minimum and roles. If any few children will do, no role is needed."""
    if not below:
        count = pod_count("spec.subGroups: minMember", one.min_member)
        return count, {one.name: count}
    wanted = pod_count("spec: minSubGroup", one.min_sub_group, len(below))
    # The largest is added to in place, or a deep tree would be copied at every level.
    roles, *rest = sorted((own for _, own in below), key=len, reverse=True)
    for own in rest:
        roles |= own
    return sum(sorted(n for n, _ in below)[:wanted]), roles if wanted >= len(below) else {}


class _PodSet(Wire):
    count: int | None = None
    min_count: int | None = None


class _KueueSpec(Wire):
    pod_sets: list[_PodSet]


class _Kueue(Object):
    spec: _KueueSpec


def _kueue(item: Item) -> Iterator[Group]:
    wire = read(item, _Kueue)
    minimum = 0
    for at, one in enumerate(wire.spec.pod_sets):
        count = pod_count(f"spec.podSets[{at}].count", one.count)
        minimum += pod_count(f"spec.podSets[{at}].minCount", one.min_count, count)
    yield wire.group(Marker.KUEUE, minimum)


_READERS = {
    Marker.KUBERNETES: _kubernetes,
    Marker.KUBERNETES_WORKLOAD: _kubernetes_workload,
    Marker.COSCHEDULING: _coscheduling,
    Marker.VOLCANO: _volcano,
    Marker.KAI: _kai,
    Marker.KUEUE: _kueue,
}
