"""The commands, given the kinds of workload that people submit."""

import json

import pytest

from tests.cli.test_caveats import CONFIG, SMALL
from tests.cluster_files import node, nrt, pod
from tests.command import invoke
from tests.workload_files import EVERY_KIND, job_set, replicated_job, template, workload

NEVER = job_set(replicated_job("a", 1, 2, cpu=10))


def run(arguments, *objects):
    stdin = json.dumps({"kind": "List", "items": objects})
    result = invoke(*arguments, "-", "-o", "json", stdin=stdin)
    return result.exit_code, json.loads(result.stdout)


@pytest.fixture
def admit(tmp_path):
    (tmp_path / "config").write_text(json.dumps(CONFIG))
    return ["admit", "--machine", str(SMALL), "--kubelet-config", str(tmp_path / "config")]


def test_place_leaves_out_the_workers_that_no_numa_node_holds():
    spec = {"pytorchReplicaSpecs": {"Worker": {"replicas": 2, "template": template(10)}}}
    status, answer = run(["place"], node(), nrt(), workload("kubeflow.org/v1", "PyTorchJob", spec))
    assert status == 1 and [one["node"] for one in answer["pods"]] == [None, None]
    assert all("TopologyAffinityError" in json.dumps(one) for one in answer["pods"])


def test_place_answers_for_every_training_kind_and_a_queued_job():
    kinds = ("jobset", "pytorchjob", "lws", "job")
    given = [EVERY_KIND[k] | {"metadata": EVERY_KIND[k]["metadata"] | {"name": k}} for k in kinds]
    fleet = [one for name in "abc" for one in (node(name), nrt(name))]
    status, answer = run(["place"], *fleet, *given)
    assert (status, len(answer["pods"])) == (0, 16)
    assert run(["place"], *fleet, NEVER)[0] == 1


def test_admit_fails_a_job_set_beside_a_pod_that_passes(admit):
    status, answer = run(admit, NEVER, pod(cpu=2))
    assert (status, [one["admitted"] for one in answer["pods"]]) == (1, [False, False, True])


@pytest.mark.parametrize(("kind", "count"), [("vcjob", 3), ("ds", 1), ("cronjob", 2)])
def test_admit_reads_other_kinds(admit, kind, count):
    status, answer = run(admit, EVERY_KIND[kind])
    assert (status, len(answer["pods"])) == (0, count)


def test_place_keeps_a_daemon_set_s_pods_to_their_nodes():
    fleet = node("a"), nrt("a"), node("b"), nrt("b", free=(1, 1))
    status, answer = run(["place"], *fleet, EVERY_KIND["ds"])
    assert (status, [one["node"] for one in answer["pods"]]) == (1, ["a", None])
