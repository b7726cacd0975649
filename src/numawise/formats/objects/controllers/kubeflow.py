"""Kubeflow's training jobs, which differ only in the key that holds their replicas."""

from numawise.formats.files.wire import Scalar, Wire, check_choice, convert
from numawise.formats.objects.controllers.blueprint import (
    Blueprint,
    Json,
    Object,
    PodSet,
    Status,
    check_distinct,
    is_stored,
    numbered,
    pod_count,
    read,
    total,
)
from numawise.formats.objects.items import Item
from numawise.formats.objects.layout import check_layout
from numawise.formats.objects.markers import KUBEFLOW_JOB, KUBEFLOW_TYPE
from numawise.formats.objects.owners import Match
from numawise.model.errors import InputError, located
from numawise.model.gang import Group, Marker

REPLICA_SPECS = {
    "PyTorchJob": "pytorchReplicaSpecs",
    "TFJob": "tfReplicaSpecs",
    "MPIJob": "mpiReplicaSpecs",
    "XGBoostJob": "xgbReplicaSpecs",
    "PaddleJob": "paddleReplicaSpecs",
    "JAXJob": "jaxReplicaSpecs",
    "MXJob": "mxReplicaSpecs",
}
_INIT_CONTAINER = (
    "its workers are taken as written, but by default the operator gives them an init container"
    " that makes them Burstable, and then their CPUs and memory are not pinned"
)


class _Replicas(Wire):
    template: Json
    replicas: int | None = None


class _SchedulingPolicy(Wire):
    min_available: int | None = None


class _RunPolicy(Wire):
    scheduling_policy: _SchedulingPolicy | None = None
    suspend: Scalar = False


class _ElasticPolicy(Wire):
    min_replicas: int | None = None
    max_replicas: int | None = None


class _Spec(Wire):
    run_policy: _RunPolicy | None = None
    elastic_policy: _ElasticPolicy | None = None
    launcher_creation_policy: str | None = None


class _Job(Object):
    spec: _Spec
    status: Status | None = None


def read_kubeflow_job(item: Item) -> Blueprint:
    wire, field = read(item, _Job), f"spec.{REPLICA_SPECS[item.kind]}"
    given = item.get(*field.split("."))
    if not (given and isinstance(given, dict)):
        raise InputError(f"{field}: expected the replicas of each type, such as Worker")
    roles = [str(key).lower() for key in given]
    check_distinct(field, roles)
    sets = {}
    for role, (key, document) in zip(roles, given.items(), strict=True):
        with located(at := f"{field}.{key}"):
            one = convert(document, _Replicas)
        if not is_stored(item):
            check_layout(document, _Replicas, at)
        default = 0 if (item.kind, role) == ("MPIJob", "worker") else 1
        waits_for_master = (item.kind, role) == ("PyTorchJob", "worker") and "master" in roles
        sets[role] = PodSet(
            *(f"{at}.template", one.template, pod_count(f"{at}.replicas", one.replicas, default)),
            numbered(f"{wire.name}-{role}"),
            {KUBEFLOW_JOB: wire.name, KUBEFLOW_TYPE: role},
            if_guaranteed=_INIT_CONTAINER * waits_for_master,
        )
    group = _group(wire, field, {role: one.count for role, one in sets.items()})
    return wire.in_state(
        Blueprint((group,), tuple(sets.values()), Match.ROLE),
        *("spec.runPolicy.suspend", (wire.spec.run_policy or _RunPolicy()).suspend),
        ended=bool(wire.status and wire.status.has_ended),
    )


def _group(wire: _Job, field: str, counts: dict[str, int]) -> Group:
    spec, count = wire.spec, total(field, counts.values())
    launch = spec.launcher_creation_policy or "AtStartup"
    check_choice("spec.launcherCreationPolicy", launch, ("AtStartup", "WaitForWorkersReady"))
    policy = spec.run_policy and spec.run_policy.scheduling_policy
    if launch == "WaitForWorkersReady":
        return wire.group(Marker.KUBEFLOW, 0)
    if policy and policy.min_available is not None:
        least = pod_count("spec.runPolicy.schedulingPolicy.minAvailable", policy.min_available)
        return wire.group(Marker.KUBEFLOW, least)
    if (elastic := spec.elastic_policy) and (workers := counts.get("worker")):
        most = pod_count("spec.elasticPolicy.maxReplicas", elastic.max_replicas, workers)
        least = pod_count("spec.elasticPolicy.minReplicas", elastic.min_replicas, most)
        roles = counts | {"worker": min(least, workers)}
        return wire.group(Marker.KUBEFLOW, sum(roles.values()), roles)
    return wire.group(Marker.KUBEFLOW, count)
