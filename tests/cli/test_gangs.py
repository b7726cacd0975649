"""Whole workloads and gangs in `place`, `explain` and `capacity`."""

import json
from pathlib import Path

import pytest

from tests.cluster_files import container, node, nrt, pod
from tests.command import invoke

GATED = {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}
ROOM_FOR_THREE = node("a"), nrt("a"), node("b"), nrt("b", free=(3, 8)), pod("old", 4, on="b")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(command, *objects, own=(), output="json"):
        for name, items in ("own.json", own), ("all.json", (*ROOM_FOR_THREE, *objects)):
            (tmp_path / name).write_text(json.dumps({"kind": "List", "items": items}))
        arguments = [*command.split(), "all.json", "-o", output]
        result = invoke(*arguments)
        return result.exit_code, json.loads(result.stdout) if output == "json" else result.stdout

    return call


def marked(gang, size):
    return {
        "labels": {"numawise.io/gang": gang},
        "annotations": {"numawise.io/gang-size": str(size)},
    }


def members(gang, count, size=None, cpu=6, **more):
    return [
        pod(f"{gang}{n}", cpu, metadata=marked(gang, size or count), **more) for n in range(count)
    ]


def job(count, metadata=None):
    template = {"metadata": metadata or {}, "spec": {"containers": [container(6)]}}
    return {
        "kind": "Job",
        "metadata": {"name": "train"},
        "spec": {"parallelism": count, "template": template},
    }


def job_set(leader, workers, worker=6):
    def part(name, count, cpu):
        template = {"spec": {"containers": [container(cpu)]}}
        return {"name": name, "template": {"spec": {"parallelism": count, "template": template}}}

    spec = {"replicatedJobs": [part("leader", 1, leader), part("worker", workers, worker)]}
    head = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet"}
    return head | {"metadata": {"name": "set"}, "spec": spec}


def leader_worker_set(groups, cpu=2, **more):
    template = {"spec": {"containers": [container(cpu)], **more}}
    spec = {"replicas": groups, "leaderWorkerTemplate": {"size": 2, "workerTemplate": template}}
    head = {"apiVersion": "leaderworkerset.x-k8s.io/v1", "kind": "LeaderWorkerSet"}
    return head | {"metadata": {"name": "serve"}, "spec": spec}


def placed(answer):
    return sorted(one["name"] for one in answer["pods"] if one["node"])


def test_a_gang_that_does_not_fit_takes_no_room(run):
    status, answer = run("place", *members("big", 4), *members("ok", 2), pod("lone", 6))
    assert (status, placed(answer)) == (1, ["lone", "ok0", "ok1"])
    first = answer["pods"][0]
    assert (first["reason"], first["gang"]) == ("GangDoesNotFit", "big")
    assert "3 of the 4 pods that it needs fit" in first["message"] and "need 6" in first["message"]


def test_members_beyond_the_minimum_are_placed_as_far_as_they_fit(run):
    _, answer = run("place", *members("g", 5, size=2))
    assert len(placed(answer)) == 3
    assert {one["reason"] for one in answer["pods"]} <= {None, "TopologyAffinityError", "OutOfcpu"}


def test_an_incomplete_gang_waits_and_a_name_brings_its_fellows(run):
    _, answer = run("place", *members("few", 2, size=3), *members("g", 2))
    assert placed(answer) == ["g0", "g1"] and answer["pods"][0]["reason"] == "GangIncomplete"
    assert placed(run("place pod/g1", *members("g", 2), pod("lone"))[1]) == ["g0", "g1"]
    status, answer = run("explain few0", *members("few", 2, size=3))
    assert (status, answer["fits"]) == (1, False) and "lacks 1" in answer["together"]


@pytest.mark.parametrize(
    ("own", "wanted", "fit", "status"),
    [
        ([pod(cpu=6)], 1, 1, 0),
        ([job(3)], 3, 3, 0),
        ([job(4)], 4, 3, 1),
        ([job(4, marked("g", 3))], 4, 3, 0),
        (members("g", 4), 4, 3, 1),
        ([job_set(3, 3)], 4, 4, 0),
        ([job_set(4, 3)], 4, 3, 1),
    ],
)
def test_explain_answers_for_all_the_pods(run, own, wanted, fit, status):
    found, answer = run("explain own.json", own=own)
    assert (found, answer["fits"]) == (status, not status)
    assert answer["replicas"] == {"wanted": wanted, "fit": fit}


def test_a_member_stands_for_its_gang_and_those_that_run_count(run):
    running = pod("g9", 1, on="a", metadata=marked("g", 5))
    status, text = run("explain g0", running, *members("g", 4, size=5), output="table")
    assert status == 1
    assert text.startswith(
        "4 of 5 pods fit together, of which 1 runs already. Gang default/g needs 5"
    )


def test_one_pod_that_fits_is_singular(run):
    pods = pod("g0", 1, metadata=marked("g", 2)), pod("g1", 99, metadata=marked("g", 2))
    assert run("explain g0", *pods, output="table")[1].startswith("1 of 2 pods fits together.")


def test_the_nodes_verdicts_are_for_the_pod_that_fits_nowhere(run):
    _, answer = run("explain own.json", own=[job_set(1, 2, worker=9)])
    assert answer["name"].startswith("set-worker") and answer["remedies"]


@pytest.mark.parametrize(
    ("own", "size", "count"),
    [(job(2, marked("g", 2)), 2, 1), (job(4, marked("g", 4)), 4, 0), (job_set(1, 2, 3), 3, 3)],
)
def test_capacity_counts_whole_gangs(run, own, size, count):
    status, answer = run("capacity own.json", own=[own])
    assert answer["gangs"] == {"size": size, "count": count}
    assert (status, answer["replicas"]) == (int(not count), size * count)


def test_a_groups_rules_that_are_not_evaluated_are_named(run):
    head = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup"}
    spec = {"minMember": 1, "networkTopology": {"mode": "hard"}}
    _, answer = run("place", head | {"metadata": {"name": "g"}, "spec": spec})
    assert any("spec.networkTopology is not evaluated" in text for text in answer["warnings"])


def test_capacity_counts_gangs_whose_members_are_gated(run):
    own = members("g", 2, **GATED)
    status, answer = run("capacity own.json", own=own)
    assert (status, answer["gangs"]) == (0, {"size": 2, "count": 1})


def test_a_gang_that_may_fit_an_unknown_node_is_not_said_to_lack_room(run):
    own = [job_set("100m", 4)]  # its leader needs no alignment
    _, answer = run("explain own.json", node("c"), own=own)
    assert "4 of 5 pods are known to fit together" in answer["together"]
    assert "More may fit on unknown nodes: c." in answer["together"]
    _, answer = run("capacity own.json", node("c"), own=own)
    assert "more gangs may fit on unknown nodes: c" in answer["warnings"]
    _, text = run("capacity own.json", node("c"), own=own, output="table")
    assert "that are known to fit: 0." in text


def required(kind, **keys):
    term = {"topologyKey": "rack", "labelSelector": {}, **keys}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


RACKS = [
    one
    for name, rack in zip("cde", "xxy", strict=True)
    for one in (node(name, labels={"rack": rack}), nrt(name))
]
IN_RACKS = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "Exists"}]}]}
GROUP = ["leaderworkerset.sigs.k8s.io/group-key"]
TOGETHER = required("podAffinity", matchLabelKeys=GROUP)


@pytest.mark.parametrize(
    ("rules", "count"),
    [
        (required("podAntiAffinity", matchLabelKeys=GROUP), 4),
        (TOGETHER, 6),
        (TOGETHER | required("podAntiAffinity", mismatchLabelKeys=GROUP), 2),
        (required("podAntiAffinity"), 1),
    ],
)
def test_each_copy_of_a_gang_has_its_own_name_for_rules_to_select_by(run, rules, count):
    rules = rules | {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": IN_RACKS}}
    one, many = ([leader_worker_set(n, 3, affinity=rules)] for n in (1, 9))
    assert run("capacity own.json", *RACKS, own=one)[1]["gangs"]["count"] == count
    assert len(placed(run("place own.json", *RACKS, own=many)[1])) == 2 * count
    run("place own.json --save after.json", *RACKS, own=one)
    answer = json.loads(invoke("capacity", "own.json", "after.json", "-o", "json").stdout)
    assert answer["gangs"]["count"] == count - 1


def test_one_more_pod_of_a_saved_job_is_a_worker(run):
    run("place own.json --save after.json", own=[job_set(1, 3)])
    saved = json.loads(Path("after.json").read_text())["items"]
    for one in saved:
        if one["kind"] == "Pod" and "leader" in one["metadata"]["name"]:
            one["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z"
    assert run("explain jobset/set", *saved)[0] == 1


def test_explain_says_when_pods_that_fit_together_would_not_one_by_one(run):
    term = {"topologyKey": "host", "labelSelector": {"matchLabels": {"app": "train"}}}
    own = job(3, {"labels": {"app": "train"}})
    own["spec"]["template"]["spec"] = {
        "containers": [container(4)],
        "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
    }
    nodes = [node(name, labels={"host": name}) for name in "ab"]
    assert len(placed(run("place own.json", *nodes, own=[own])[1])) == 2
    together = run("explain own.json", *nodes, own=[own])[1]["together"]
    assert "All 3 pods fit together. But they are no gang" in together and "only 2" in together


@pytest.mark.parametrize(
    ("own", "status", "words"),
    [
        (members("g", 2, **GATED), 0, "needs 2, so it has room."),
        (members("g", 4, size=3, **GATED), 0, "needs 3, so it has room."),
        (members("g", 2, size=3, **GATED), 1, "it needs 3 pods, and lacks 1."),
        ([leader_worker_set(2, **GATED)], 0, "All 4 pods fit together."),
    ],
)
def test_a_gated_gang_is_explained_as_it_will_be_without_its_gates(run, own, status, words):
    found, answer = run("explain own.json", own=own)
    assert (found, answer["hold"]["reason"]) == (status, "SchedulingGated")
    assert words in answer["together"]


def with_workers(**more):
    own = job_set(1, 1, 1)
    own["spec"]["replicatedJobs"][1]["template"]["spec"]["template"]["spec"] |= more
    return own


def claiming(name):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}


def test_capacity_says_what_it_leaves_out_of_any_member(run):
    _, answer = run("capacity own.json", own=[with_workers(**claiming("typo"))])
    assert any("a volume claim counts once it is bound" in one for one in answer["warnings"])


def test_a_claim_for_one_pod_allows_one_gang(run):
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}}
    claim |= {"spec": {"accessModes": ["ReadWriteOncePod"]}}
    own = [with_workers(**claiming("data"))]
    assert run("capacity own.json", claim, own=own)[1]["gangs"]["count"] == 1
    user = pod("user", 1, on="a", **claiming("data"))
    assert run("capacity own.json", claim, user, own=own)[1]["gangs"]["count"] == 0


def test_a_name_finds_its_own_replicas_when_other_pods_have_their_names(run):
    spec = {"replicas": 2, "template": {"spec": {"containers": [container(1)]}}}
    own = [job(4), {"kind": "Deployment", "metadata": {"name": "train"}, "spec": spec}]
    for first, second in own, own[::-1]:
        assert run("explain job/train", first, second)[1]["replicas"] == {"wanted": 4, "fit": 3}
        assert run("explain deploy/train", first, second)[1]["replicas"] == {"wanted": 2, "fit": 2}


def test_a_name_finds_the_missing_replica_of_a_stored_workload(run):
    apart = required("podAntiAffinity")
    spec = {"replicas": 2, "template": {"spec": {"containers": [container(1)], "affinity": apart}}}
    own = {"kind": "Deployment", "metadata": {"name": "web", "uid": "1"}, "spec": spec}
    owners = [{"kind": "ReplicaSet", "name": "web-5d9c7", "controller": True}]
    marks = {"ownerReferences": owners, "labels": {"pod-template-hash": "5d9c7"}}
    _, answer = run("explain deploy/web", own, pod("web-1", 1, on="a", metadata=marks))
    assert answer["replicas"] == {"wanted": 2, "fit": 2}


@pytest.mark.parametrize("key", ["jobset.sigs.k8s.io/job-key", "batch.kubernetes.io/job-name"])
def test_a_job_sets_rules_can_tell_its_jobs_apart(run, key):
    rules = required("podAffinity", matchLabelKeys=[key])
    rules |= required("podAntiAffinity", mismatchLabelKeys=[key])
    own = with_workers(affinity=rules)
    _, workers = own["spec"]["replicatedJobs"]
    workers["template"]["spec"]["parallelism"] = 2
    own["spec"]["replicatedJobs"] = [workers]
    assert run("capacity own.json", *RACKS, own=[own])[1]["gangs"]["count"] == 2
    workers["replicas"] = 2
    assert len(placed(run("place own.json", *RACKS, own=[own])[1])) == 4
