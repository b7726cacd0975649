import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from numawise.model.errors import InputError
from tests.cluster_files import GPU, cnr, container, node, nrt, pod
from tests.command import invoke
from tests.paths import ROOT


@pytest.fixture
def run(tmp_path):
    def call(command, *objects, output="json"):
        file = tmp_path / "cluster.json"
        file.write_text(json.dumps({"kind": "List", "items": objects}))
        arguments = [*command.split(), str(file), "-o", output]
        return invoke(*arguments)

    return call


@pytest.fixture
def place(run):
    return lambda *objects: json.loads(run("place", *objects).stdout)["pods"]


@pytest.fixture
def explain(run):
    return lambda *objects: json.loads(run("explain new", *objects).stdout)


def test_enough_cpus_in_total_but_on_no_single_numa_node(run, place, explain):
    x, y = pod("x", 5, on="a"), pod("y", 5, on="a")
    objects = node(), nrt(free=(2, 3)), x, y, pod(cpu=4)
    assert run("explain new", *objects).exit_code == 1
    assert [(p["node"], p["reason"]) for p in place(*objects)] == [(None, "TopologyAffinityError")]
    answer = explain(*objects)
    (entry,) = answer["nodes"]
    assert (entry["fits"], entry["score"], entry["permanent"]) == (False, None, False)
    assert entry["shortfalls"] == [
        {"resource": "cpu", "need": "4", "free": "5", "freeByNuma": {"0": "2", "1": "3"}}
    ]
    assert [one.get("value") or len(one["pods"]) for one in answer["remedies"]] == [
        "3",
        1,
        "best-effort",
    ]
    assert place(node(), nrt(free=(7, 3)), y, pod(cpu=4))[0]["node"] == "a"


def test_gpus_scattered_over_numa_nodes_do_not_fit(place, explain):
    used = (
        node("a", gpus=8),
        nrt("a", free=(6, 7), gpus=[(4, 3), (4, 3)], topologyManagerScope="pod"),
        pod("x", 1, 1, on="a"),
        pod("y", 1, 1, on="a"),
    )
    (four,), (eight,) = (explain(*used, pod(cpu=1, gpus=n))["nodes"] for n in (4, 8))
    assert (four["reason"], four["permanent"]) == ("TopologyAffinityError", False)
    assert eight["permanent"] and eight["message"].startswith("never")
    empty = node("b", gpus=8), nrt("b", gpus=[(4, 4), (4, 4)], topologyManagerScope="pod")
    assert [p["node"] for p in place(*empty, *used, pod("p", 1, 1), pod("q", 1, 1))] == ["a", "a"]


def test_admitted_but_far_from_the_device(place, explain):
    def machine(name, free, policy="best-effort"):
        return node(name, gpus=4), nrt(name, free, gpus=[(0, 0), (4, 4)], policy=policy)

    wanted = pod(cpu=4, gpus=1)
    (far,) = explain(*machine("far", (7, 2)), wanted)["nodes"]
    assert (far["fits"], far["aligned"]) == (True, False)
    assert "cpu on NUMA 0" in far["message"] and f"{GPU} on NUMA 1" in far["message"]
    both = *machine("far", (7, 2)), *machine("near", (0, 4)), wanted
    assert place(*both)[0]["node"] == explain(*both)["nodes"][0]["name"] == "near"
    strict = machine("far", (7, 2), "single-numa-node")
    assert place(*strict, wanted)[0]["reason"] == "TopologyAffinityError"


def test_containers_compete_within_one_pod(place, explain):
    pair = pod(containers=[container(3, name="first"), container(3, name="second")])
    assert "container second" in explain(node(), nrt(free=(4, 2)), pair)["nodes"][0]["message"]
    after_refusal = place(node(), nrt(free=(4, 2)), pair, pod("next", 4))
    assert [p["node"] for p in after_refusal] == [None, "a"]
    assert place(node(), nrt(free=(4, 3)), pair)[0]["numa"] == "0-1"
    answer = explain(node(), nrt(free=(4, 3), topologyManagerScope="pod"), pair)
    assert not answer["fits"]
    assert {one["kind"]: one["value"] for one in answer["remedies"]}["scope"] == "container"


@pytest.mark.parametrize("command", ["place", "explain new"])
def test_34_numa_nodes_get_an_answer_and_a_warning(run, command):
    report = nrt(policy="best-effort", gpus=[(1, 1), (0, 0)])
    report["zones"] += [{"name": f"node-{n}", "type": "Node"} for n in range(2, 34)]
    result = run(command, node(gpus=1), report, pod(gpus=1))
    assert "aligned on NUMA 0" in result.stdout
    assert "can stall on a pod with devices or pinned memory (node a)" in result.stderr


def test_the_score_is_the_strategys_own_and_alignment_still_comes_first(run):
    objects = node("loose"), nrt("loose", cpuManagerPolicy="none"), node(), nrt(free=(2, 8)), pod()
    command = "explain new --strategy least-allocated"
    nodes = json.loads(run(command, *objects).stdout)["nodes"]
    # Left free: 6 or 11 of 15 CPUs, and 63Gi of 64Gi.
    assert [(n["name"], n["score"]) for n in nodes] == [("a", 69), ("loose", 85)]
    assert "count before the score" in run(command, *objects, output="table").stdout


def test_a_bound_pod_is_explained_as_if_it_were_not(explain):
    (entry,) = explain(node(), nrt(free=(0, 2)), pod(cpu=6, on="a"), pod("x", 7, on="a"))["nodes"]
    assert (entry["fits"], entry["numa"]) == (True, "1")


def test_the_table_groups_like_nodes_and_json_does_not(run, explain):
    objects = [one for n in "abcd" for one in (node(n), nrt(n, free=(2, 3)))] + [pod()]
    table = run("explain new", *objects, output="table").stdout
    assert table.count("TopologyAffinityError") == 1 and "a and 3 more" in table
    assert [entry["name"] for entry in explain(*objects)["nodes"]] == list("abcd")


def test_constraints_that_are_not_evaluated_get_a_warning(run):
    result = run("explain new", node(), nrt(), pod(topologySpreadConstraints=[{}]))
    assert result.exit_code == 0
    assert "topologySpreadConstraints is not evaluated" in result.stderr


def test_a_name_must_pick_out_one_pod(run):
    twins = [pod(metadata={"namespace": namespace}) for namespace in ("x", "y")]
    assert json.loads(run("explain y/new", node(), *twins).stdout)["namespace"] == "y"
    with pytest.raises(InputError, match="is in namespaces x, y"):
        run("explain new", node(), *twins)
    with pytest.raises(InputError, match="neither a file nor a pod"):
        run("explain old", node(), *twins)


@pytest.mark.parametrize(
    ("report", "cause"),
    [
        (nrt(policy="single"), "'single' is not one of"),
        (nrt(free=("two", 8)), "'two' is not a quantity"),
        (cnr(policy="Tight"), "'Tight' is not a policy"),
    ],
)
def test_a_malformed_report_in_a_file_is_bad_input(run, report, cause):
    with pytest.raises(InputError, match=rf"cluster\.json: .*{cause}"):
        run("place", node(), report, pod())


@pytest.mark.parametrize("report", [cnr() | {"status": None}, nrt() | {"zones": []}])
def test_a_report_not_yet_filled_in_leaves_its_node_unknown(run, report):
    result = run("place", node(), report, pod())
    assert json.loads(result.stdout)["pods"][0]["reason"] == "UnknownTopology"
    assert "the report is ignored" in result.stderr


def test_whole_cpus_on_a_node_that_pins_none_are_called_not_aligned(place):
    whole, part = place(node(), nrt(cpuManagerPolicy="none"), pod(), pod("part", "500m"))
    assert whole["message"] == (
        "admitted, not aligned: container app's 4 CPUs are not pinned, because the node's"
        " cpuManagerPolicy is none; use a node where it is static"
    )
    assert part["message"] == "nothing is pinned"


def test_demo():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    demo = subprocess.run(
        [ROOT / "examples" / "demo.sh"],
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert demo.returncode == 0, demo.stderr
    assert "TopologyAffinityError" in demo.stdout
    assert ["ml/trainer", "gpu-b"] in [line.split()[:2] for line in demo.stdout.splitlines()]


@pytest.mark.parametrize(
    ("reason", "said"),
    [("Evicted", "which is no refusal"), ("TopologyAffinityError", "but has no spec.nodeName")],
)
def test_a_failed_pod_without_a_node_is_explained_as_a_new_one(run, reason, said):
    failed = pod() | {"status": {"phase": "Failed", "reason": reason}}
    assert said in run("explain new", node(), nrt(), failed, output="table").stdout
