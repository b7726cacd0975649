"""A RayCluster, which is a head and groups of workers, and a RayJob, which makes one."""

from typing import Any

from msgspec.structs import replace

from numawise.formats.files.wire import Scalar, Scalars, Wire
from numawise.formats.objects.controllers.blueprint import (
    Blueprint,
    Json,
    Object,
    PodSet,
    check_distinct,
    is_set,
    numbered,
    pod_count,
    read,
    total,
)
from numawise.formats.objects.items import Item
from numawise.formats.objects.markers import RAY_CLUSTER, RAY_GROUP
from numawise.formats.objects.owners import Match
from numawise.model.errors import InputError
from numawise.model.gang import Marker

_HEAD = "headgroup"
_AUTOSCALER = {"limits": {"cpu": "500m", "memory": "512Mi"}}
_SUBMITTER = {"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": 1, "memory": "1Gi"}}
"""KubeRay's defaults for the containers that it adds to the head."""


class _Head(Wire):
    template: Json


class _Workers(Wire):
    group_name: str
    template: Json
    replicas: int | None = None
    min_replicas: int | None = None
    max_replicas: int | None = None
    num_of_hosts: int | None = None
    suspend: Scalar = False


class _AutoscalerOptions(Wire):
    resources: Json | None = None


class _Spec(Wire):
    head_group_spec: _Head
    worker_group_specs: list[_Workers] | None = None
    suspend: Scalar = False
    enable_in_tree_autoscaling: Scalar = False
    autoscaler_options: _AutoscalerOptions | None = None


class _Cluster(Object):
    spec: _Spec


def read_ray_cluster(item: Item) -> Blueprint:
    wire = read(item, _Cluster)
    made = _cluster(wire, wire.name, "spec", wire.spec, [])
    return wire.in_state(made, "spec.suspend", wire.spec.suspend, ended=False)


def _cluster(wire: Object, name: str, field: str, spec: _Spec, sidecars: list[Json]) -> Blueprint:
    listed = spec.worker_group_specs or []
    check_distinct(f"{field}.workerGroupSpecs", [_HEAD, *(one.group_name for one in listed)])
    if is_set(f"{field}.enableInTreeAutoscaling", spec.enable_in_tree_autoscaling):
        own = spec.autoscaler_options.resources if spec.autoscaler_options else None
        resources = _AUTOSCALER if own is None else own
        sidecars = [*sidecars, {"name": "autoscaler", "resources": resources}]
    head = _with_containers(spec.head_group_spec.template, sidecars)
    labels = {RAY_CLUSTER: name, RAY_GROUP: _HEAD}
    sets = [PodSet(f"{field}.headGroupSpec.template", head, 1, lambda _: f"{name}-head", labels)]
    roles = {_HEAD: 1}
    for index, one in enumerate(listed):
        at, role = f"{field}.workerGroupSpecs[{index}]", one.group_name
        roles[role], count = _counts(at, one)
        names, labels = numbered(f"{name}-{role}-worker"), {RAY_CLUSTER: name, RAY_GROUP: role}
        sets.append(PodSet(f"{at}.template", one.template, count, names, labels))
    total(f"{field}.workerGroupSpecs", (one.count for one in sets))
    group = replace(wire.group(Marker.RAY, sum(roles.values()), roles), name=name)
    return Blueprint((group,), tuple(sets), Match.ROLE)


def _counts(field: str, group: _Workers) -> tuple[int, int]:
    """Return the least pods of a group of workers, and how many it has."""
    hosts = pod_count(f"{field}.numOfHosts", group.num_of_hosts) or 1
    least = pod_count(f"{field}.minReplicas", group.min_replicas, 0)
    wanted = group.replicas or 0
    if group.max_replicas is not None:
        if group.max_replicas < least:
            raise InputError(f"{field}.maxReplicas: {group.max_replicas} is less than minReplicas")
        wanted = min(wanted, group.max_replicas)
    count = max(pod_count(f"{field}.replicas", wanted), least)
    return (0, 0) if is_set(f"{field}.suspend", group.suspend) else (least * hosts, count * hosts)


def _with_containers(template: Json, added: list[Json]) -> Json:
    spec: Any = template.get("spec")
    if not (isinstance(spec, dict) and isinstance(own := spec.get("containers"), list) and own):
        return template  # its decoder says what is wrong
    return template | {"spec": spec | {"containers": own + added}}


class _JobSpec(Wire):
    ray_cluster_spec: _Spec | None = None
    cluster_selector: Scalars = None
    submission_mode: str | None = None
    submitter_pod_template: Json | None = None
    suspend: Scalar = False


class _JobStatus(Wire):
    ray_cluster_name: str | None = None
    job_deployment_status: str | None = None


class _Job(Object):
    spec: _JobSpec
    status: _JobStatus | None = None


def read_ray_job(item: Item) -> Blueprint:
    wire = read(item, _Job)
    spec, status = wire.spec, wire.status or _JobStatus()
    if spec.cluster_selector:
        made = Blueprint(warning="it runs on a RayCluster that exists, so it adds no Ray pods")
    elif spec.ray_cluster_spec is None:
        raise InputError("spec: needs rayClusterSpec or clusterSelector")
    else:
        submitter = {"name": "ray-job-submitter", "resources": _SUBMITTER}
        sidecars = [submitter] * (spec.submission_mode == "SidecarMode")
        name = status.ray_cluster_name or wire.name
        made = _cluster(wire, name, "spec.rayClusterSpec", spec.ray_cluster_spec, sidecars)
    sets, own = made.sets, spec.submitter_pod_template
    # The submitter starts once the cluster is ready, so it is not in the gang.
    if own and spec.submission_mode in (None, "K8sJobMode") and not status.ray_cluster_name:
        sets += (PodSet("spec.submitterPodTemplate", own, 1, lambda _: f"{wire.name}-submitter"),)
    made = replace(made, sets=sets, match=Match.UNLESS_RUNNING)
    ended = status.job_deployment_status in ("Complete", "Failed", "ValidationFailed")
    return wire.in_state(made, "spec.suspend", spec.suspend, ended=ended)
