import json

import pytest

from numawise.model.errors import InputError
from tests.cluster_files import GPU, cnr, container, node, nrt, pod
from tests.command import invoke
from tests.workload_files import job, job_set, replicated_job

OWNED = {"ownerReferences": [{"kind": "ReplicaSet", "name": "web-5d", "controller": True}]}


@pytest.fixture
def run(tmp_path):
    def run(*arguments, objects):
        (file := tmp_path / "cluster.json").write_text(json.dumps(objects))
        return invoke(*arguments, file)

    return run


def fragmented(metadata=OWNED, **spec):
    return [
        node("a"),
        cnr("a", held=([("default/web/", "3")], [("default/db/", "4")])),
        pod("web", 3, on="a", metadata=metadata, **spec),
        pod("db", 4, on="a"),
        pod("new", 7),
    ]


def test_capacity_counts_replicas_that_would_be_admitted(run):
    objects = [node("a"), nrt("a"), node("b"), node("c", unschedulable=True), pod("new", 5)]
    result = run("capacity", "-o", "json", "new", objects=objects)
    answer = json.loads(result.stdout)
    assert (result.exit_code, answer["replicas"], answer["byTotals"]) == (0, 2, 6)
    assert [(n["replicas"], n["byTotals"], n["reason"]) for n in answer["nodes"]] == [
        (2, 3, "TopologyAffinityError"),
        (0, 3, "UnknownTopology"),
        (0, 0, "Cordoned"),
    ]
    assert [one["resources"] for one in answer["stranded"]] == [{"cpu": "5", "memory": "1Gi"}]
    assert (answer["unknown"], [n["unknown"] for n in answer["nodes"]]) == (3, [0, 3, 0])
    result = run("capacity", "new", objects=fragmented())
    assert result.exit_code == 1 and "free 4 on NUMA 0, 4 on NUMA 1" in result.stdout


def test_defrag_finds_the_moves_that_let_a_pod_in(run):
    answer = json.loads(run("defrag", "-o", "json", "new", objects=fragmented()).stdout)
    assert answer["proven"] and answer["moves"] == [
        {
            "name": "web",
            "namespace": "default",
            "from": {"node": "a", "numa": "0"},
            "to": {"node": "a", "numa": "1"},
            "frees": {"cpu": "3", "memory": "1Gi"},
        }
    ]
    result = run("defrag", "new", objects=fragmented())
    assert result.stdout.startswith("1 move would let default/new in. That is proven minimal.")
    result = run("defrag", "new", "--budget", 1, objects=fragmented())
    assert result.exit_code == 1 and "The budget of 1 step ran out" in result.stdout
    with pytest.raises(InputError, match="bound to a"):
        run("defrag", "db", objects=fragmented())


def test_defrag_reads_what_keeps_a_pod_in_place(run):
    budget = {"kind": "PodDisruptionBudget", "metadata": {"name": "all"}, "spec": {"selector": {}}}
    for why, objects in {
        "opted out": fragmented(OWNED | {"annotations": {"numawise.io/do-not-move": "true"}}),
        "higher priority": fragmented(priority=1),
        "disruption budget": [*fragmented(), budget],
    }.items():
        result = run("defrag", "new", objects=objects)
        assert result.exit_code == 1 and result.stdout.startswith("No moves can")
        assert why in result.stdout


def test_a_manifest_takes_its_priority_from_the_cluster(run, tmp_path):
    (file := tmp_path / "pod.json").write_text(json.dumps(pod("x", 7, priorityClassName="high")))
    high = {"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9}
    assert run("defrag", file, objects=[*fragmented(priority=5), high]).exit_code == 0


def gpu_nodes(*names):
    """Nodes with 4 GPUs on each NUMA node, of which two small pods hold one each on NUMA 0."""
    objects = []
    for name in names:
        small = [f"{name}-small-{n}" for n in (0, 1)]
        report = cnr(name, held=([(f"default/{one}/", "1") for one in small], ()))
        for socket in report["status"]["topologyZone"]:
            zone = socket["children"][0]
            for amounts in zone["resources"].values():
                amounts[GPU] = "4"
            for held in zone["allocations"]:
                held["requests"][GPU] = "1"
        objects += [node(name, gpus=8), report]
        objects += [pod(one, 1, 1, on=name, metadata=OWNED) for one in small]
    return objects


def trainers(tmp_path, count):
    template = {"spec": {"containers": [container(4, 4)]}}
    manifest = job({"name": "train"}, parallelism=count, completions=count, template=template)
    (file := tmp_path / "train.json").write_text(json.dumps(manifest))
    return file


def members(count, size, cpu=7):
    marked = {"labels": {"numawise.io/gang": "g"}, "annotations": {"numawise.io/gang-size": size}}
    return [pod(f"m{n}", cpu, metadata=marked) for n in range(count)]


def test_defrag_answers_for_a_whole_job_of_which_half_fits(run, tmp_path):
    result = run("defrag", trainers(tmp_path, 4), objects=gpu_nodes("a", "b"))
    assert result.exit_code == 1 and result.stdout.startswith("No moves can let 4 pods in")
    assert f"({GPU}: need 16, free 12). Without moves, 2 of 4 fit." in result.stdout

    result = run("defrag", "-o", "json", trainers(tmp_path, 3), objects=gpu_nodes("a", "b"))
    answer = json.loads(result.stdout)
    assert (result.exit_code, len(answer["moves"]), answer["proven"]) == (0, 2, True)
    assert answer["pods"] == {"waiting": 3, "needed": 3, "fitNow": 2}
    assert sum(step["name"].startswith("train") for step in answer["steps"]) == 3


def test_defrag_plans_for_a_workload_by_its_name(run):
    objects = [*fragmented()[:-1], node("b"), nrt("b"), job_set(replicated_job("work", 1, 3, 7))]
    result = run("defrag", "jobset/w", objects=objects)
    assert result.exit_code == 0 and result.stdout.startswith("1 move would let 3 pods in")


def test_defrag_plans_for_the_minimum_of_a_members_gang(run):
    fleet = [*fragmented()[:-1], node("b"), nrt("b")]
    result = run("defrag", "m0", objects=[*fleet, *members(5, "3")])
    assert result.stdout.startswith("1 move would let in the 3 pods that gang default/g needs.")
    assert run("defrag", "m0", objects=[*fleet, *members(5, "4")]).exit_code == 1
    result = run("defrag", "m0", objects=[*fleet, *members(2, "3")])
    assert result.exit_code == 1 and "it needs 3 pods, and lacks 1" in result.stdout


def test_defrag_breaks_no_running_gang(run):
    marked = members(1, "2")[0]["metadata"]
    objects = fragmented(OWNED | marked | {"name": "web"})
    objects[3] = pod("db", 4, on="a", metadata=OWNED | marked | {"name": "db"})
    result = run("defrag", "-o", "json", "new", objects=objects)
    assert result.exit_code == 1
    assert json.loads(result.stdout)["fixed"] == {"its gang would lose its minimum": 2}
