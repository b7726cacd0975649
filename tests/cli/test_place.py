import json

import pytest

from benchmarks.alibaba import GPU, Size, read_trace, write_cluster
from benchmarks.replay import Replay, replay
from benchmarks.trace import run_place
from tests.command import invoke, refusal

MACHINES = [Size(16, 65536, 2)]
PODS = [Size(4, 1024, 1), Size(5, 1024, 0), Size(4, 1024, 0)]


@pytest.fixture
def cluster(tmp_path):
    write_cluster(tmp_path, MACHINES, PODS)
    return tmp_path


def run(*arguments):
    return invoke("place", *arguments)


def test_json_gives_each_pods_placement(cluster):
    result = run(cluster, "-o", "json")
    answer = json.loads(result.stdout)
    assert result.exit_code == 1
    assert answer["pods"][1] == {
        "name": "pod-1",
        "namespace": "default",
        "node": "node-0",
        "order": 1,
        "reason": None,
        "message": "aligned on NUMA 1",
        "aligned": True,
        "numa": "1",
        "approximate": True,
        "gang": None,
        "fix": None,
        "claims": [],
        "unpinned": None,
        "randomPicks": {},
    }
    refused = answer["pods"][2]
    assert (refused["node"], refused["reason"]) == (None, "TopologyAffinityError")
    assert "need 4, free 2 on NUMA 0, 3 on NUMA 1" in refused["message"]
    assert answer["summary"]["resources"][GPU] == {"requested": 1, "allocatable": 2}


def test_the_table_gives_each_pods_placement(cluster):
    lines = [" ".join(line.split()) for line in run(cluster).stdout.splitlines()]
    assert "default/pod-0 node-0 aligned on NUMA 0" in lines
    assert {"Placed 2 of 3.", f"{GPU} 1 2 50.0%", "TopologyAffinityError 1"} <= set(lines)


def test_the_table_gives_a_repeated_refusal_once(tmp_path):
    write_cluster(tmp_path, MACHINES, [Size(9, 1024, 0)] * 3)
    table = run(tmp_path).stdout
    assert (table.count("need 9"), table.count("TopologyAffinityError: as above")) == (1, 2)


def test_only_waiting_pods_are_placed_and_unevaluated_constraints_are_named(cluster):
    pods = json.loads((cluster / "pods.json").read_text())
    bound, finished, new = pods["items"]
    bound["spec"]["nodeName"] = "node-0"
    finished["status"] = {"phase": "Succeeded"}
    new["spec"]["topologySpreadConstraints"] = [
        {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
    ]
    (cluster / "pods.json").write_text(json.dumps(pods))
    result = run(cluster, "-o", "json")
    assert result.exit_code == 0
    assert [(p["name"], p["numa"]) for p in json.loads(result.stdout)["pods"]] == [("pod-2", "1")]
    assert "is not evaluated (pod default/pod-2)" in result.stderr


def test_empty_standard_input_is_named():
    assert refusal("place", "-", stdin="") == "standard input: no Node and no node report found"


def test_an_unknown_strategy_is_bad_input(cluster):
    result = run(cluster, "--strategy", "random")
    assert result.exit_code == 2
    assert "least-fragmentation" in result.stderr


def test_the_replay_catches_wrong_placements():
    assert replay(MACHINES, PODS, ["node-0"] * 3) == Replay(placed=2, refused=1, gpus=1)
    assert replay(MACHINES, PODS, ["node-0", None, None]) == Replay(1, overlooked=2, gpus=1)


def test_the_whole_trace(outside_data):
    machines, pods = read_trace(outside_data / "traces")
    checked = run_place(machines, pods).checked
    assert (checked.refused, checked.overlooked) == (0, 0)
    assert checked.gpus >= 0.99 * sum(machine.gpus for machine in machines)


def test_a_manifest_that_the_namespace_leaves_out_is_named(cluster):
    answer = json.loads(run(cluster, "-n", "ml", "-o", "json").stdout)
    assert any("ml leaves out default/pod-0" in one for one in answer["warnings"])
