"""The kinds of workload, and the pods that one would create."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from numawise.cluster.volumes import TEMPLATED
from numawise.formats.objects.controllers.apps import read_daemon_set, read_replicated
from numawise.formats.objects.controllers.batch import read_cron_job, read_job
from numawise.formats.objects.controllers.blueprint import Blueprint, Object, PodSet, is_stored
from numawise.formats.objects.controllers.job_set import read_job_set
from numawise.formats.objects.controllers.kubeflow import REPLICA_SPECS, read_kubeflow_job
from numawise.formats.objects.controllers.leader_worker_set import read_leader_worker_set
from numawise.formats.objects.controllers.ray import read_ray_cluster, read_ray_job
from numawise.formats.objects.controllers.volcano import read_volcano_job
from numawise.formats.objects.items import Item
from numawise.formats.objects.layout import Template, check_layout
from numawise.formats.objects.owners import VOLCANO_BATCH, VOLCANO_JOB, Match, Owner, family_of
from numawise.formats.objects.pods import PodObject, decode_pod
from numawise.model.errors import InputError, first_few, located
from numawise.model.gang import Marker
from numawise.model.peers import AFFINITY, PeerRules
from numawise.model.pod import Pod
from numawise.model.shape import is_guaranteed

_MAX_NAME = 253  # as Kubernetes
_MAX_TEMPLATES = 1_000
_MAX_LABELS = 5_000_000
_MAX_CLAIMS = 1_000_000


class Controller(Struct, frozen=True):
    kind: str
    group: str
    versions: str
    """Those that may be served, newest first."""
    read: Callable[[Item], Blueprint]
    short: str = ""
    marker: Marker | None = None
    """The marker of the gangs that it declares for the live scheduler."""


CONTROLLERS = {
    **{
        one.kind: one
        for one in (
            Controller("Deployment", "apps", "v1", read_replicated, "deploy"),
            Controller("ReplicaSet", "apps", "v1", read_replicated, "rs"),
            Controller("StatefulSet", "apps", "v1", read_replicated, "sts"),
            Controller("DaemonSet", "apps", "v1", read_daemon_set, "ds"),
            Controller("Job", "batch", "v1", read_job),
            Controller("CronJob", "batch", "v1", read_cron_job, "cj"),
            Controller("JobSet", "jobset.x-k8s.io", "v1alpha2", read_job_set, "", Marker.JOB_SET),
            Controller(
                *("LeaderWorkerSet", "leaderworkerset.x-k8s.io", "v1", read_leader_worker_set),
                *("lws", Marker.LEADER_WORKER_SET),
            ),
            *(
                Controller(
                    *(kind, "kubeflow.org", "v2beta1 v1" if kind == "MPIJob" else "v1"),
                    *(read_kubeflow_job, "", Marker.KUBEFLOW),
                )
                for kind in REPLICA_SPECS
            ),
            Controller("RayCluster", "ray.io", "v1", read_ray_cluster, "", Marker.RAY),
            Controller("RayJob", "ray.io", "v1", read_ray_job),
        )
    },
    VOLCANO_JOB: Controller("Job", VOLCANO_BATCH, "v1alpha1", read_volcano_job, "vcjob"),
}
WORKLOAD_KINDS = frozenset(CONTROLLERS)


class Part(Struct, frozen=True):
    """The replicas of one template."""

    template: Item
    pod: Pod
    """The template's pod, under the workload's own name."""
    replicas: tuple[Pod, ...]
    source: PodObject

    @property
    def priority_class(self) -> str | None:
        return self.source.priority_class

    @property
    def family(self) -> tuple[Owner, str] | None:
        return family_of(self.pod.namespace, dict(self.pod.labels))


class Workload(Struct, frozen=True):
    identity: Owner
    owners: tuple[Owner, ...]
    parts: tuple[Part, ...]
    match: Match
    warnings: tuple[str, ...]

    @property
    def replicas(self) -> tuple[Pod, ...]:
        return tuple(pod for part in self.parts for pod in part.replicas)

    @property
    def families(self) -> set[Owner]:
        return {found[0] for part in self.parts if (found := part.family)}


def workload_kind(item: Item) -> str:
    """Return the object's key in `CONTROLLERS`, or "" if it is no workload that we read."""
    if item.kind == VOLCANO_JOB or (known := CONTROLLERS.get(item.kind)) is None:
        return ""
    if item.kind == "Job" and item.group == VOLCANO_BATCH:
        return VOLCANO_JOB
    # Other projects' StatefulSets and the like have the same fields as Kubernetes' own.
    is_copied = known.group == "apps" or item.kind == "Job"
    return item.kind if is_copied or item.group in ("", known.group) else ""


def pods_in(item: Item) -> tuple[Pod, ...]:
    """Return a Pod, or the replicas of a workload. A DaemonSet has one, and other kinds none."""
    if workload_kind(item):
        return decode_workload(item).replicas
    return (decode_pod(item).pod,) if item.kind == "Pod" else ()


def template_of(item: Item) -> Item:
    """Return one more pod of the workload's most numerous template, under the workload's name."""
    sets = CONTROLLERS[workload_kind(item)].read(item).sets
    if not sets:
        raise InputError(f"{item.place}: it has no pod template")
    most = max(reversed(sets), key=lambda one: one.count)
    return replace(_template(item, item.read(Object), most), file=item.file, number=item.number)


def decode_workload(item: Item, made: Blueprint | None = None) -> Workload:
    """Decode a workload into the pods that it runs at once."""
    kind = workload_kind(item)
    made = made or CONTROLLERS[kind].read(item)
    wire = item.read(Object)
    if len(wire.name) > _MAX_NAME:  # each replica has a copy
        raise InputError(f"metadata.name: past the limit of {_MAX_NAME} characters")
    if len(made.sets) > _MAX_TEMPLATES:
        raise InputError(f"past the limit of {_MAX_TEMPLATES:,} pod templates in a workload")
    parts, warnings = [], [made.warning]
    for one in made.sets:
        if not is_stored(item):
            check_layout(one.template, Template, one.field)
        with located(one.field):
            parts.append(part := _part(item, wire, one))
        if one.count and all(
            is_guaranteed(c.requests, c.limits) for c in part.pod.shape.containers
        ):
            warnings.append(one.if_guaranteed)
        if part.replicas and (
            keys := part.source.label_keys - dict(part.replicas[0].labels).keys()
        ):
            warnings.append(
                f"its rules select by its pods' own {first_few(sorted(keys))}, and are evaluated"
                " as if its controller added no such label"
            )
    identity = kind, wire.namespace, wire.metadata.name or f"{wire.name}-0"
    said = tuple(filter(None, warnings))
    return Workload(identity, wire.metadata.owners, tuple(parts), made.match, said)


def _part(item: Item, wire: Object, pods: PodSet) -> Part:
    found = decode_pod(template := _template(item, wire, pods))
    pod = replace(found.pod, uid="")
    if more := [name for name in pods.unevaluated if name not in pod.constraints.unevaluated]:
        unevaluated = (*pod.constraints.unevaluated, *more)
        pod = replace(pod, constraints=replace(pod.constraints, unevaluated=unevaluated))
    if AFFINITY in pods.unevaluated:  # the controller adds terms that are not written here
        rules = pod.peer_rules or PeerRules()
        names = tuple(dict.fromkeys((AFFINITY, *rules.unevaluated)))
        pod = replace(pod, peer_rules=replace(rules, affinity=(), unevaluated=names))
    if pods.count and len(pods.name(0)) > 2 * _MAX_NAME:
        raise InputError(f"its pods' names are past the limit of {2 * _MAX_NAME} characters")
    replicas = [replace(pod, name=pods.name(n)) for n in range(pods.count)]
    if TEMPLATED in pods.unevaluated:
        if pods.count * len(pods.claim_templates) > _MAX_CLAIMS:
            raise InputError(f"its pods' volume claims are past the limit of {_MAX_CLAIMS:,}")
        replicas = [_claiming(one, pods.claim_templates) for one in replicas]
    if own := pods.own_labels or (_unless_set(pods, pod) if pod.peer_rules else None):
        if pods.count * len(pod.labels) > _MAX_LABELS:
            raise InputError(f"its pods' labels are past the limit of {_MAX_LABELS:,} in all")
        replicas = [found.labelled(one, own(n)) for n, one in enumerate(replicas)]
    return Part(template, pod, tuple(replicas), found)


def _unless_set(pods: PodSet, pod: Pod) -> Callable[[int], Mapping[str, str]] | None:
    """A stored Job's template has its controller's labels already."""
    if (made := pods.rule_labels) is None:
        return None
    given = dict(pod.labels)
    return lambda n: {key: value for key, value in made(n).items() if key not in given}


def _claiming(replica: Pod, templates: tuple[str, ...]) -> Pod:
    """Only a StatefulSet's claims have names that we know."""
    names = (name and f"{name[:_MAX_NAME]}-{replica.name}" for name in templates or [""])
    return replace(replica, volume_claims=(*replica.volume_claims, *names))


def _template(item: Item, wire: Object, pods: PodSet) -> Item:
    controller = CONTROLLERS[workload_kind(item)]
    api_version = f"{controller.group}/{controller.versions.split()[0]}"
    owner = {"apiVersion": api_version, "kind": item.kind, "name": wire.name, "controller": True}
    own = pods.template.get("metadata")
    own = own if isinstance(own, dict) else {}
    metadata = {
        "name": wire.name,
        "namespace": wire.metadata.namespace,
        "uid": wire.metadata.uid,  # the API server has checked a stored workload's template
        "ownerReferences": [owner],
        "labels": _with(own.get("labels"), dict(pods.labels)),
        "annotations": _with(own.get("annotations"), dict(pods.annotations)),
    }
    return Item("Pod", {"kind": "Pod", "spec": pods.template.get("spec"), "metadata": metadata})


def _with(own: Any, added: dict[str, str]) -> Any:
    """Add labels or annotations. If the template's are malformed, its decoder says so."""
    if isinstance(own, dict):
        return own | added
    return (added or None) if own is None else own
