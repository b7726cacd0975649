"""All of the scheduler's features at once, for `benchmarks.fleet`. Both arms get the same pods."""

from collections import Counter
from typing import NamedTuple

import msgspec

from benchmarks.alibaba import pod_object
from deploy.generate import STEPS, render
from numawise.formats.objects.markers import COSCHEDULING_GROUP
from numawise.formats.objects.plans import ACKNOWLEDGED, PLANS, stored_spec
from numawise.formats.objects.prediction import SCHEDULER_NAME
from numawise.model.dra import SLOT
from numawise.model.plan import LONGEST_SECONDS, DefragPlan, PlanStep
from oracle.cluster import wait_for
from tests import dra_files
from tests.e2e import dra, slots
from tests.e2e.control_plane import manifests
from tests.e2e.counting import Size

API_SERVER_FLAGS = ("--enable-priority-and-fairness=true",)
GANG_SIZE = 4
_EVERY = 10  # a tenth of the pods or nodes have each feature
_GROUPS = "scheduling.x-k8s.io"
_PLAN, _FILLER = "held", "filler"


class Job(NamedTuple):
    """What one pod asks for."""

    size: Size
    gang: str = ""
    claims: bool = False
    """Whether its GPUs come from DRA."""

    def pod(self, name):
        one = pod_object(name, self.size._replace(gpus=0) if self.claims else self.size)
        if self.gang:
            one["metadata"]["labels"] = {COSCHEDULING_GROUP: self.gang}
        return dra_files.claiming(one, f"gpus-{self.size.gpus}") if self.claims else one


def jobs_of(sizes):
    """A gang's members are copies of its first. Some gangs claim their GPUs."""
    jobs = []
    for number, size in enumerate(sizes):
        gang, place = divmod(number, GANG_SIZE * _EVERY)
        if 0 < place < GANG_SIZE:
            jobs.append(jobs[-1])
        elif place == 0 and number + GANG_SIZE <= len(sizes):
            jobs.append(Job(size, f"gang-{gang}", bool(size.gpus) and gang % _EVERY == 1))
        else:
            jobs.append(Job(size, claims=bool(size.gpus) and number % _EVERY == 5))
    return jobs


def serve_slots(nodes):
    """Make the GPUs of some nodes DRA devices, with a slot for each."""
    for node in [node for node in nodes if node.size.gpus][_EVERY // 2 :: _EVERY]:
        node.gpu_resource = SLOT


def _object(version, kind, name, **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}} | fields


def _pod_group_definition():
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": _GROUPS,
        "scope": "Namespaced",
        "names": {"kind": "PodGroup", "plural": "podgroups"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    kind = "apiextensions.k8s.io/v1", "CustomResourceDefinition"
    crd = _object(*kind, f"podgroups.{_GROUPS}", spec=spec)
    crd["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved"}
    return crd


def prepare_cluster(services, fleet, jobs):
    """Store the slices and templates, and start the pods that others will preempt.

    Returns the controller that makes claims from templates.
    """
    cluster, nodes = services.cluster, list(fleet.nodes.values())
    cluster.apply(msgspec.json.encode(_pod_group_definition()).decode())
    objects = [one for one in render(STEPS["schedule"]) if one["kind"] == "FlowSchema"]
    objects += [dra_files.device_class(), dra_files.template()]
    objects += [_object("scheduling.k8s.io/v1", "PriorityClass", _FILLER, value=-1)]
    for count in {job.size.gpus for job in jobs if job.claims}:
        objects.append(dra_files.template(f"gpus-{count}", dra_files.request(count=count)))
    for node in nodes:
        if node.gpu_resource == SLOT:
            objects += dra_files.slices(node.name, node.gpus_by_zone, ())
    cluster.create_all(objects)
    plain = [node for node in nodes if node.size.gpus and node.gpu_resource != SLOT]
    fleet.run([(_filler(node), node.name, 0) for node in plain[1::_EVERY]])
    fleet.started.clear()
    return services.controllers("resourceclaim-controller")


def _filler(node):
    """It has the GPUs of NUMA node 0, and goes at once when it is evicted."""
    one = pod_object(f"{_FILLER}-{node.name}", Size(1, 1024, node.gpus_by_zone[0]))
    one["spec"] |= {"priorityClassName": _FILLER, "terminationGracePeriodSeconds": 0}
    return one


def start_extender(services):
    """With the chart's opt-in policy and its webhook for slots, once both are at work."""
    cluster = services.cluster
    cluster.apply(manifests("rbac", "--choose-devices", "--placeholders"))
    cluster.kubectl("label", "namespace", "default", "numawise.io/schedule=true")
    values = (f"scheduler.optIn.{one}" for one in ("enabled=true", "allPods=true", "method=policy"))
    flags = slots.webhook_flags(cluster, services, *values)
    extender = services.scheduler("--choose-devices", "--placeholders=5", *flags)
    probe = pod_object("probe", Size(1, 1024))
    wait_for(
        "pods to be opted in",
        lambda: slots.dry_run(cluster, probe)["spec"]["schedulerName"] == SCHEDULER_NAME,
    )
    slots.wait_adding(cluster)
    return extender


def hold_plan(cluster, node):
    """Store a plan that stays under way, as its one pod has a scheduling gate."""
    one = pod_object(_PLAN, Size(1, 1024))
    one["spec"]["schedulingGates"] = [{"name": "example.com/never"}]
    step = PlanStep(node, "default", _PLAN, cluster.create(one)["metadata"]["uid"])
    spec = msgspec.to_builtins(stored_spec(DefragPlan((step,), 0, LONGEST_SECONDS), 0))
    cluster.create(_object(PLANS.api_version, PLANS.kind, _PLAN, spec=spec))


def complete(cluster, jobs):
    """Wait for the claims, and store the PodGroups.

    They come last, or the extender would seat gangs long before kube-scheduler is there.
    """
    count = sum(job.claims for job in jobs)
    wait_for("the claims", lambda: len(cluster.items(dra.CLAIMS)) >= count, timeout=600)
    spec, gangs = {"minMember": GANG_SIZE}, {job.gang for job in jobs} - {""}
    cluster.create_all(_object(f"{_GROUPS}/v1alpha1", "PodGroup", one, spec=spec) for one in gangs)


def outcome(fleet, running):
    """Return what each feature did, in words, and the number of faults."""
    members = Counter(job.gang for job in running if job.gang)
    partial = sum(count < GANG_SIZE for count in members.values())
    twice = len(dra.held_twice(fleet.cluster.items(dra.CLAIMS)))
    plans = fleet.cluster.items(PLANS.path())
    held = sum(plan.get("status", {}).get("phase") == ACKNOWLEDGED for plan in plans)
    text = (
        f"{len(members) - partial} gangs ran whole and {partial} in part;"
        f" {sum(job.claims for job in running)} pods ran with claims, and {twice} devices were"
        f" given twice; {fleet.deleted} pods were preempted; plans still held: {held}"
    )
    return text, partial + twice
