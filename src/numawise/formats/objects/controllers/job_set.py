"""A JobSet: several copies of each of several Jobs."""

from hashlib import sha1

from numawise.cluster.volumes import TEMPLATED
from numawise.formats.files.wire import Scalar, Wire, check_choice
from numawise.formats.objects.controllers.batch import JobTemplate, job_labels
from numawise.formats.objects.controllers.blueprint import (
    Blueprint,
    Object,
    PodSet,
    Status,
    check_distinct,
    pod_count,
    read,
    total,
)
from numawise.formats.objects.items import Item
from numawise.formats.objects.markers import JOB_SET, JOB_SET_KEY, JOB_SET_ROLE
from numawise.formats.objects.owners import Match
from numawise.model.gang import Marker
from numawise.model.peers import AFFINITY

_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_BY_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"


class _ReplicatedJob(Wire):
    name: str
    template: JobTemplate
    replicas: int | None = None
    depends_on: list[Wire] | None = None


class _StartupPolicy(Wire):
    startup_policy_order: str = "AnyOrder"


class _Spec(Wire):
    replicated_jobs: list[_ReplicatedJob]
    startup_policy: _StartupPolicy | None = None
    suspend: Scalar = False
    volume_claim_policies: list[Wire] | None = None


class _Progress(Wire):
    name: str = ""
    succeeded: int = 0


class _Status(Status):
    replicated_jobs_status: list[_Progress] | None = None


class _JobSet(Object):
    spec: _Spec
    status: _Status | None = None


def read_job_set(item: Item) -> Blueprint:
    wire = read(item, _JobSet)
    spec, status, jobs = wire.spec, wire.status or _Status(), wire.spec.replicated_jobs
    check_distinct("spec.replicatedJobs", [job.name for job in jobs])
    order = (spec.startup_policy or _StartupPolicy()).startup_policy_order
    check_choice("spec.startupPolicy.startupPolicyOrder", order, ("AnyOrder", "InOrder"))
    ordered = order == "InOrder" and len(jobs) > 1
    done = {one.name: one.succeeded for one in status.replicated_jobs_status or ()}
    sets = []
    for at, job in enumerate(jobs):
        field = f"spec.replicatedJobs[{at}]"
        each = job.template.spec.at_once(f"{field}.template.spec")
        copies = pod_count(f"{field}.replicas", job.replicas)
        own = job.template.metadata and job.template.metadata.annotations
        keys = [n for n in (item.get("metadata", "annotations"), own) if isinstance(n, dict)]
        exclusive = [notes for notes in keys if _EXCLUSIVE in notes]
        # A Job's other pods are then created only once its first one has a node.
        follows = each > 1 and exclusive and not any(_BY_NODE_SELECTOR in n for n in exclusive)
        ordered |= bool(job.depends_on or follows)
        unevaluated = (AFFINITY,) * bool(exclusive)
        unevaluated += (TEMPLATED,) * bool(spec.volume_claim_policies)
        count = 0 if done.get(job.name, 0) >= copies else copies * each
        sets.append(_pods(field, wire, job, count, each, unevaluated))
    count = total("spec.replicatedJobs", (one.count for one in sets))
    made = Blueprint(
        (wire.group(Marker.JOB_SET, 0 if ordered else count),), tuple(sets), Match.ROLE
    )
    return wire.in_state(made, "spec.suspend", spec.suspend, ended=status.has_ended)


def _pods(
    field: str,
    wire: Object,
    job: _ReplicatedJob,
    count: int,
    each: int,
    unevaluated: tuple[str, ...],
) -> PodSet:
    name = wire.name

    def labels(n: int) -> dict[str, str]:
        own = f"{name}-{job.name}-{n // each}"
        key = sha1(f"{wire.namespace}/{own}".encode(), usedforsecurity=False).hexdigest()
        return job_labels(own) | {JOB_SET_KEY: key}

    return PodSet(
        *(f"{field}.template.spec.template", job.template.spec.template, count),
        lambda n: f"{name}-{job.name}-{n // each}-{n % each}",
        {JOB_SET: name, JOB_SET_ROLE: job.name},
        rule_labels=labels,
        unevaluated=unevaluated,
    )
