"""A Volcano Job: tasks, and the PodGroup that Volcano makes for them."""

from typing import Any

from msgspec.structs import replace

from numawise.cluster.volumes import TEMPLATED
from numawise.formats.files.wire import Wire, text_of
from numawise.formats.objects.controllers.blueprint import (
    Blueprint,
    Json,
    Object,
    PodSet,
    check_distinct,
    numbered,
    pod_count,
    read,
    total,
)
from numawise.formats.objects.items import Item
from numawise.formats.objects.markers import VOLCANO_GROUP, VOLCANO_JOB, VOLCANO_TASK
from numawise.formats.objects.owners import Match
from numawise.formats.objects.qos import VOLCANO_POLICY
from numawise.model.errors import InputError
from numawise.model.gang import Group, Marker

_ENDS = ("Completing", "Completed", "Terminating", "Terminated", "Failed")


class _Partitions(Wire):
    min_partitions: int | None = None
    partition_size: int | None = None


class _DependsOn(Wire):
    name: list[str] | None = None


class _Task(Wire):
    template: Json
    name: str | None = None
    replicas: int | None = None
    min_available: int | None = None
    topology_policy: str | None = None
    depends_on: _DependsOn | None = None
    partition_policy: _Partitions | None = None


class _Spec(Wire):
    tasks: list[_Task]
    min_available: int | None = None
    scheduler_name: str | None = None
    priority_class_name: str | None = None
    volumes: list[Wire] | None = None


class _State(Wire):
    phase: str | None = None


class _Status(Wire):
    state: _State | None = None


class _Job(Object):
    spec: _Spec
    status: _Status | None = None


def volcano_group(wire: Object, minimum: int, tasks: dict[str, int]) -> Group:
    """Volcano ignores the tasks' minimums if they add up to more than the whole one."""
    return wire.group(Marker.VOLCANO, minimum, tasks if sum(tasks.values()) <= minimum else {})


def read_volcano_job(item: Item) -> Blueprint:
    wire = read(item, _Job)
    spec, uid = wire.spec, text_of(wire.metadata.uid)
    gang = f"{wire.name}-{uid}" if uid else wire.name
    names = [task.name or f"default{at}" for at, task in enumerate(spec.tasks)]
    check_distinct("spec.tasks", names)
    sets, roles = [], {}
    for at, (name, task) in enumerate(zip(names, spec.tasks, strict=True)):
        count = pod_count(f"spec.tasks[{at}].replicas", task.replicas, 0)
        roles[name] = _least(f"spec.tasks[{at}]", task, count)
        policy = {VOLCANO_POLICY: task.topology_policy} if task.topology_policy else {}
        pods = PodSet(
            *(f"spec.tasks[{at}].template", _inheriting(task.template, spec), count),
            numbered(f"{wire.name}-{name}"),
            {VOLCANO_JOB: wire.name, VOLCANO_TASK: name},
            {VOLCANO_GROUP: gang, **policy},
            unevaluated=(TEMPLATED,) * bool(spec.volumes),
        )
        sets.append(pods)
    count = total("spec.tasks", (one.count for one in sets))
    minimum = pod_count("spec.minAvailable", spec.min_available, 0) or sum(roles.values())
    if minimum > count:
        raise InputError(f"spec.minAvailable: {minimum:,} is more than the tasks' {count:,} pods")
    ordered = any(task.depends_on and task.depends_on.name for task in spec.tasks)
    group = replace(volcano_group(wire, 0 if ordered else minimum, roles), name=gang)
    made = Blueprint((group,), tuple(sets), Match.ROLE)
    phase = wire.status and wire.status.state and wire.status.state.phase
    if phase in ("Aborting", "Aborted"):  # this is how Volcano suspends a job
        return made.idle("it is aborted, so its pods are not counted")
    if not count:
        return made.idle("no task has replicas, so it has no pods")
    return made.idle() if phase in _ENDS else made


def _least(field: str, task: _Task, count: int) -> int:
    parts = task.partition_policy
    if task.min_available is None and parts and parts.min_partitions:
        least = parts.min_partitions * (parts.partition_size or 0)
        return pod_count(f"{field}.partitionPolicy", least)
    return pod_count(f"{field}.minAvailable", task.min_available, count)


def _inheriting(template: Json, job: _Spec) -> Json:
    """Give the pod the Job's scheduler and priority class, unless it has its own."""
    spec: Any = template.get("spec")
    if not isinstance(spec, dict):
        return template  # its decoder says what is wrong
    given = {"schedulerName": job.scheduler_name, "priorityClassName": job.priority_class_name}
    return template | {"spec": spec | {k: v for k, v in given.items() if v and not spec.get(k)}}
