"""Notes of `defrag`. A node has 7 usable CPUs on NUMA node 0 and 8 on NUMA node 1."""

import json

import pytest

from tests.cli.test_can_drain import host, owned
from tests.command import invoke

LEAVING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


@pytest.fixture
def warnings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(objects, *arguments):
        (tmp_path / "cluster.json").write_text(json.dumps(objects))
        result = invoke("defrag", *arguments, "cluster.json", "-o", "json")
        return " ".join(json.loads(result.stdout)["warnings"])

    return run


@pytest.mark.parametrize("aim", [["new"], ["--free-numa", "1"]])
def test_it_is_said_when_waiting_for_terminating_pods_would_do(warnings, aim):
    def cluster(*beside):
        second = [owned("old", 4, metadata=LEAVING), *beside]
        return [*host("a", [owned("x", 2)], second), owned("new", 8)]

    assert "once the terminating pods have gone (default/old)" in warnings(cluster(), *aim)
    assert "terminating" not in warnings(cluster(owned("y", 1)), *aim)


def test_a_waiting_pod_of_higher_priority_that_may_take_the_room_is_named(warnings):
    def beside(cpus, priority):
        waiting = owned("new", 8), owned("other", cpus, priority=priority)
        return warnings([*host("a", [owned("x", 5)]), *waiting], "new")

    assert "default/other waits with a higher priority" in beside(8, 100)
    assert "priority" not in beside(2, 100) + beside(8, -1)


def test_a_pod_that_no_move_can_help_is_told_what_stops_it(tmp_path):
    objects = [*host("a", [owned("x", 2)]), owned("new", 2, nodeSelector={"pool": "gpu"})]
    (file := tmp_path / "cluster.json").write_text(json.dumps(objects))
    assert "lacks the label pool=gpu" in " ".join(invoke("defrag", "new", str(file)).stdout.split())
