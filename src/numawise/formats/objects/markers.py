"""The labels, annotations and fields by which a pod says that it belongs to a gang."""

from collections.abc import Mapping
from typing import Any

import msgspec

from numawise.formats.files.wire import Scalar, Sparse, is_null, text_of
from numawise.model.cluster import JOB_UID
from numawise.model.errors import InputError, quoted
from numawise.model.gang import Affiliation, Marker

MAX_REPLICAS = 150_000  # the most pods that Kubernetes supports in one cluster

GANG, GANG_SIZE = Marker.OURS.value, "numawise.io/gang-size"
COSCHEDULING_GROUP = "scheduling.x-k8s.io/pod-group"
VOLCANO_GROUP, VOLCANO_TASK = "scheduling.k8s.io/group-name", "volcano.sh/task-spec"
VOLCANO_JOB = "volcano.sh/job-name"
KAI_GROUP, KAI_SUBGROUP = "pod-group-name", "kai.scheduler/subgroup-name"
KUEUE_GROUP, KUEUE_SIZE = "kueue.x-k8s.io/pod-group-name", "kueue.x-k8s.io/pod-group-total-count"
KUEUE_SERVING = "kueue.x-k8s.io/pod-group-serving"
KUEUE_FAST = "kueue.x-k8s.io/pod-group-fast-admission"
JOB_SET, JOB_SET_ROLE = "jobset.sigs.k8s.io/jobset-name", "jobset.sigs.k8s.io/replicatedjob-name"
JOB_SET_KEY = "jobset.sigs.k8s.io/job-key"
LWS, LWS_KEY, LWS_GROUP, LWS_WORKER, LWS_SIZE = (
    f"leaderworkerset.sigs.k8s.io/{key}"
    for key in ("name", "group-key", "group-index", "worker-index", "size")
)
KUBEFLOW_JOB, KUBEFLOW_TYPE, KUBEFLOW_ROLE = (
    f"training.kubeflow.org/{key}" for key in ("job-name", "replica-type", "job-role")
)
RAY_CLUSTER, RAY_GROUP = "ray.io/cluster", "ray.io/group"

GANG_LABELS = (
    *(GANG, COSCHEDULING_GROUP, VOLCANO_TASK, KAI_SUBGROUP, KUEUE_GROUP, JOB_SET, JOB_SET_ROLE),
    *(LWS, LWS_KEY, LWS_GROUP, KUBEFLOW_JOB, KUBEFLOW_TYPE, KUBEFLOW_ROLE, RAY_CLUSTER, RAY_GROUP),
)
"""The labels that name a gang or a role."""
MARKER_LABELS = (GANG, COSCHEDULING_GROUP, KUEUE_GROUP, JOB_SET, LWS_KEY, KUBEFLOW_JOB, RAY_CLUSTER)
MARKER_ANNOTATIONS = (GANG_SIZE, VOLCANO_GROUP, KAI_GROUP, KUEUE_GROUP, KUEUE_SIZE)
"""A pod with none of these labels and annotations can be in a gang only by a field of its spec."""
OWN_LABELS = (
    *(*MARKER_LABELS, VOLCANO_JOB, LWS_GROUP, "leaderworkerset.sigs.k8s.io/subgroup-key"),
    *(JOB_SET_KEY, "jobset.sigs.k8s.io/jobset-uid"),
    *(JOB_UID, "controller-uid", "batch.kubernetes.io/job-name", "job-name"),
)
"""The labels whose values differ from one gang to the next."""
_MARKING = frozenset(MARKER_LABELS)

Labels = Mapping[str, Scalar]


class GangAnnotations(Sparse):
    """They take any value, as a bad one must not make its pod unreadable."""

    gang_size: Any = msgspec.field(default=None, name=GANG_SIZE)
    volcano_group: Any = msgspec.field(default=None, name=VOLCANO_GROUP)
    volcano_task: Any = msgspec.field(default=None, name=VOLCANO_TASK)
    kai_group: Any = msgspec.field(default=None, name=KAI_GROUP)
    kueue_group: Any = msgspec.field(default=None, name=KUEUE_GROUP)
    kueue_size: Any = msgspec.field(default=None, name=KUEUE_SIZE)
    kueue_serving: Any = msgspec.field(default=None, name=KUEUE_SERVING)
    kueue_fast: Any = msgspec.field(default=None, name=KUEUE_FAST)
    lws_size: Any = msgspec.field(default=None, name=LWS_SIZE)


def affiliation_of(
    pod: str, labels: Labels, notes: GangAnnotations, workload_ref: Any, scheduling_group: Any
) -> Affiliation | None:
    """Return what the first marker says: ours, then other explicit ones, then an operator's."""
    if GANG in labels or notes.gang_size is not None:
        return _sized(Marker.OURS, pod, GANG, labels.get(GANG), GANG_SIZE, notes.gang_size)
    if not is_null(scheduling_group):
        name = _at(scheduling_group, "podGroupName")
        return _named(Marker.KUBERNETES, pod, "spec.schedulingGroup.podGroupName", name)
    if not is_null(workload_ref):
        return _of_workload(pod, workload_ref)
    if name := text_of(labels.get(COSCHEDULING_GROUP)):
        return Affiliation(Marker.COSCHEDULING, name)
    if _is_given(notes.volcano_group):
        task = _text(notes.volcano_task) or text_of(labels.get(VOLCANO_TASK))
        return _named(Marker.VOLCANO, pod, VOLCANO_GROUP, notes.volcano_group, task)
    if _is_given(notes.kai_group):
        subgroup = text_of(labels.get(KAI_SUBGROUP))
        return _named(Marker.KAI, pod, KAI_GROUP, notes.kai_group, subgroup)
    name = text_of(labels.get(KUEUE_GROUP)) or notes.kueue_group
    # Kueue marks a StatefulSet's or LeaderWorkerSet's pods so, and those may start one by one.
    if (_is_given(name) or notes.kueue_size is not None) and not _starts_early(notes):
        return _sized(Marker.KUEUE, pod, KUEUE_GROUP, name, KUEUE_SIZE, notes.kueue_size)
    return None if _MARKING.isdisjoint(labels) else _of_operator(labels, notes)


def _starts_early(notes: GangAnnotations) -> bool:
    return "true" in (_text(notes.kueue_serving), _text(notes.kueue_fast))


def _of_operator(labels: Labels, notes: GangAnnotations) -> Affiliation | None:
    if name := text_of(labels.get(JOB_SET)):
        return Affiliation(Marker.JOB_SET, name, role=text_of(labels.get(JOB_SET_ROLE)))
    if text_of(labels.get(LWS_KEY)):
        return _of_leader_worker_set(labels, notes)
    if name := text_of(labels.get(KUBEFLOW_JOB)):
        role = labels.get(KUBEFLOW_TYPE) or labels.get(KUBEFLOW_ROLE)
        return Affiliation(Marker.KUBEFLOW, name, role=text_of(role))
    if name := text_of(labels.get(RAY_CLUSTER)):
        return Affiliation(Marker.RAY, name, role=text_of(labels.get(RAY_GROUP)))
    return None


def _of_leader_worker_set(labels: Labels, notes: GangAnnotations) -> Affiliation:
    owner, index = text_of(labels.get(LWS)), text_of(labels.get(LWS_GROUP))
    name = f"{owner}-{index}" if owner and index else text_of(labels[LWS_KEY])
    # A leader cannot tell whether its workers will be created before it runs, so it states no size.
    if notes.lws_size is None or is_leader(labels):
        return Affiliation(Marker.LEADER_WORKER_SET, name, group=owner)
    size, invalid = _size(LWS_SIZE, notes.lws_size)
    return Affiliation(Marker.LEADER_WORKER_SET, name, size, group=owner, invalid=invalid)


def is_leader(labels: Labels) -> bool:
    return text_of(labels.get(LWS_WORKER)) == "0"


def _of_workload(pod: str, reference: Any) -> Affiliation:
    marker = Marker.KUBERNETES_WORKLOAD
    for key in ("name", "podGroup"):
        if (found := _named(marker, pod, f"spec.workloadRef.{key}", _at(reference, key))).invalid:
            return found
    group = f"{_text(reference['name'])}/{_text(reference['podGroup'])}"
    replica = _text(reference.get("podGroupReplicaKey"))
    return Affiliation(marker, f"{group}/{replica}" if replica else group, group=group)


def _named(marker: Marker, pod: str, field: str, name: Any, role: str = "") -> Affiliation:
    if text := _text(name):
        return Affiliation(marker, text, role=role)
    # No label can have this value, so the fault stays with this pod.
    cause = "is missing" if name is None else "must be a name"
    return Affiliation(marker, f"pod/{pod}", invalid=f"{field} {cause}")


def _sized(marker: Marker, pod: str, label: str, name: Any, field: str, value: Any) -> Affiliation:
    named = _named(marker, pod, f"the label {label}", name)
    size, invalid = _size(field, value)
    return named if named.invalid else Affiliation(marker, named.name, size, invalid=invalid)


def _size(annotation: str, value: Any) -> tuple[int, str]:
    try:
        return parse_size(f"the annotation {annotation}", value), ""
    except InputError as error:
        return 0, str(error)


def parse_size(field: str, value: Any) -> int:
    """Read a number of pods from an annotation."""
    if value is None:
        raise InputError(f"{field} is missing")
    text = _text(value)
    if text.isascii() and text.isdecimal() and len(text) < 20 and 0 < int(text) <= MAX_REPLICAS:
        return int(text)
    given = f", not {quoted(text)}" if text else ""
    raise InputError(f"{field} must be a whole number from 1 to {MAX_REPLICAS:,}{given}")


def _is_given(value: Any) -> bool:
    """An unquoted 0 is a name like any other number."""
    return bool(value) or value == 0


def _at(value: Any, key: str) -> Any:
    return value.get(key) if isinstance(value, dict) else None


def _text(value: Any) -> str:
    return text_of(value) if isinstance(value, str | int | float) else ""
