"""A LeaderWorkerSet: several like groups, each of a leader and its workers."""

from numawise.cluster.volumes import TEMPLATED
from numawise.formats.files.wire import Wire, check_choice
from numawise.formats.objects.controllers.blueprint import (
    Blueprint,
    Json,
    Object,
    PodSet,
    numbered,
    pod_count,
    read,
    total,
)
from numawise.formats.objects.items import Item
from numawise.formats.objects.markers import LWS, LWS_GROUP, LWS_KEY, LWS_WORKER
from numawise.formats.objects.owners import Match
from numawise.model.errors import InputError
from numawise.model.gang import Marker
from numawise.model.peers import AFFINITY

_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/exclusive-topology"
_SUBGROUP_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology"


class _Templates(Wire):
    worker_template: Json
    leader_template: Json | None = None
    size: int | None = None
    volume_claim_templates: list[Wire] | None = None


class _Spec(Wire):
    leader_worker_template: _Templates
    replicas: int | None = None
    startup_policy: str | None = None


class _Set(Object):
    spec: _Spec


def read_leader_worker_set(item: Item) -> Blueprint:
    wire = read(item, _Set)
    name, own, field = wire.name, wire.spec.leader_worker_template, "spec.leaderWorkerTemplate"
    groups, size = (
        pod_count("spec.replicas", wire.spec.replicas),
        pod_count(f"{field}.size", own.size),
    )
    if not size:
        raise InputError(f"{field}.size: must be at least 1, as it includes the leader")
    total("spec.replicas", [groups * size])
    policy = wire.spec.startup_policy or "LeaderCreated"
    check_choice("spec.startupPolicy", policy, ("LeaderCreated", "LeaderReady"))
    exclusive, by_subgroup = (
        item.get("metadata", "annotations", key) is not None
        for key in (_EXCLUSIVE, _SUBGROUP_EXCLUSIVE)
    )
    unevaluated = (AFFINITY,) * (exclusive or by_subgroup)
    unevaluated += (TEMPLATED,) * bool(own.volume_claim_templates)

    def labels(group: int, worker: int) -> dict[str, str]:
        return {LWS_KEY: f"{name}-{group}", LWS_GROUP: str(group), LWS_WORKER: str(worker)}

    def worker(n: int) -> tuple[int, int]:
        return n // (size - 1), n % (size - 1) + 1

    leaders = PodSet(
        f"{field}.{'leaderTemplate' if own.leader_template else 'workerTemplate'}",
        *(own.leader_template or own.worker_template, groups, numbered(name), {LWS: name}),
        own_labels=lambda n: labels(n, 0),
        unevaluated=unevaluated,
    )
    workers = PodSet(
        *(f"{field}.workerTemplate", own.worker_template, groups * (size - 1)),
        lambda n: "-".join(map(str, (name, *worker(n)))),
        {LWS: name},
        own_labels=lambda n: labels(*worker(n)),
        unevaluated=unevaluated,
    )
    # With exclusive placement, the workers are created once their leader has a node.
    minimum = 0 if exclusive or policy == "LeaderReady" else size
    sets = (leaders, workers) if size > 1 else (leaders,)
    return Blueprint((wire.group(Marker.LEADER_WORKER_SET, minimum),), sets, Match.NAME)
