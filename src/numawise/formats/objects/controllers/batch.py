"""Kubernetes' own Job, which Kueue may hold in a queue, and CronJob."""

from msgspec.structs import replace

from numawise.formats.files.wire import Metadata, Scalar, Scalars, Wire
from numawise.formats.objects.controllers.blueprint import (
    QUEUE,
    Blueprint,
    Json,
    Object,
    PodSet,
    Status,
    is_set,
    is_stored,
    numbered,
    pod_count,
    read,
    suspended,
)
from numawise.formats.objects.items import Item
from numawise.formats.objects.markers import KUEUE_GROUP, KUEUE_SIZE, parse_size
from numawise.formats.objects.owners import Match
from numawise.model.errors import InputError

_MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"


class JobSpec(Wire):
    template: Json
    parallelism: int | None = None
    completions: int | None = None
    suspend: Scalar = False

    def at_once(self, field: str) -> int:
        wanted = 1 if self.parallelism is None else self.parallelism
        if self.completions is not None and self.completions < wanted:
            return pod_count(f"{field}.completions", self.completions)
        return pod_count(f"{field}.parallelism", wanted)


class Marks(Metadata):
    labels: Scalars = None
    annotations: Json | None = None


class JobTemplate(Wire):
    spec: JobSpec
    metadata: Marks | None = None


class _JobStatus(Status):
    succeeded: int | None = None


class _Job(Object):
    spec: JobSpec
    status: _JobStatus | None = None


def read_job(item: Item) -> Blueprint:
    wire, job = read(item, _Job), item.read(JobTemplate)
    status = wire.status or _JobStatus()
    if status.has_ended:
        return _plain("spec", wire.name, job.spec).idle()
    return _run("", wire.name, job, done=status.succeeded or 0, is_new=not is_stored(item))


def job_labels(name: str) -> dict[str, str]:
    """Return the labels that a Job gives its pods."""
    # The Job's UID is yet to be made. Any value does that no other Job has.
    own = {"job-name": name, "controller-uid": f"new-{name}"}
    return own | {f"batch.kubernetes.io/{key}": value for key, value in own.items()}


def _plain(field: str, name: str, spec: JobSpec) -> Blueprint:
    pods = PodSet(f"{field}.template", spec.template, spec.at_once(field), numbered(name))
    pods = replace(pods, rule_labels=lambda _: job_labels(name))
    return Blueprint(sets=(pods,), match=Match.UNTIL_BEGUN)


def _run(within: str, name: str, job: JobTemplate, *, done: int = 0, is_new: bool) -> Blueprint:
    """Return a Job's pods. Kueue suspends a new Job of its own, and resumes it as a whole."""
    spec, marks = job.spec, job.metadata or Marks()
    made = _plain(f"{within}spec", name, spec)
    waits = is_set(f"{within}spec.suspend", spec.suspend)
    if not ((marks.labels or {}).get(QUEUE) and (waits or is_new)):
        return suspended(made, f"{within}spec.suspend") if waits else made
    [pods] = made.sets
    minimum = pods.count
    if (given := (marks.annotations or {}).get(_MIN_PARALLELISM)) is not None:
        field = f"{within}metadata.annotations: {_MIN_PARALLELISM}"
        if (minimum := parse_size(field, given)) > pods.count:
            raise InputError(f"{field}: {minimum:,} is more than the Job's {pods.count:,} pods")
    left = pods.count if spec.completions is None else max(spec.completions - done, 0)
    count = min(pods.count, left)
    size = {KUEUE_SIZE: str(max(min(minimum, count), 1))}
    return Blueprint(
        sets=(replace(pods, count=count, labels={KUEUE_GROUP: name}, annotations=size),)
    )


class _CronSpec(Wire):
    job_template: JobTemplate
    suspend: Scalar = False


class _CronJob(Object):
    spec: _CronSpec


def read_cron_job(item: Item) -> Blueprint:
    """Return the pods of one run."""
    wire = read(item, _CronJob)
    run = _run("spec.jobTemplate.", wire.name, wire.spec.job_template, is_new=True)
    run = replace(run, match=Match.UNLESS_RUNNING)
    return suspended(run, "spec.suspend") if is_set("spec.suspend", wire.spec.suspend) else run
