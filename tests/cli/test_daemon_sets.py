"""A DaemonSet in `explain` and `capacity`, which has one pod for each node."""

import json

import pytest

from tests.cluster_files import container, node, nrt, pod
from tests.command import invoke

NODES = node("a"), nrt("a"), node("b"), nrt("b"), node("c"), nrt("c", free=(2, 2))
BUSY = pod("old-0", 5, on="c"), pod("old-1", 6, on="c")
BY_NAME = "ds/probe all.json own.json"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, **spec):
        template = {"spec": {"containers": [container(3)]} | spec}
        own = {"kind": "DaemonSet", "metadata": {"name": "probe"}, "spec": {"template": template}}
        (tmp_path / "own.json").write_text(json.dumps(own))
        (tmp_path / "all.json").write_text(json.dumps([*NODES, *BUSY]))
        return json.loads(invoke(*command.split(), "-o", "json").stdout)

    return run


def test_no_remedy_sends_its_pod_to_another_node(run):
    remedies = run(f"explain {BY_NAME}")["remedies"]
    assert {one["node"] for one in remedies} == {"c"}


@pytest.mark.parametrize("arguments", ["own.json all.json", BY_NAME])
def test_every_node_must_take_its_pod(run, arguments):
    answer = run(f"explain {arguments}")
    assert (answer["fits"], answer["name"]) == (False, "probe-c")
    assert answer["replicas"] == {"wanted": 3, "fit": 2}
    assert run(f"capacity {arguments}")["replicas"] == 2
    assert run("place all.json own.json")["summary"]["placed"] == 2


def test_one_that_selects_no_node_is_told_why(run):
    answer = run("explain own.json all.json", nodeSelector={"gpu": "yes"})
    assert {one["reason"] for one in answer["nodes"]} == {"NodeSelector"}
    assert run("capacity own.json all.json", nodeSelector={"gpu": "yes"})["replicas"] == 0


def test_one_whose_template_names_a_node_counts_once(run):
    assert run("capacity own.json all.json", nodeName="a")["replicas"] == 1
