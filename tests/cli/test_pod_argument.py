"""The other objects in the file that `explain`, `capacity` and `defrag` take as POD."""

import json

import pytest

from numawise.model.errors import InputError
from tests.cluster_files import node, nrt, pod
from tests.command import invoke

COMMANDS = "explain", "capacity", "defrag"
NODES = [one for name in "ab" for one in (node(name, labels={"disk": name}), nrt(name))]
DB = pod("db", 2, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
CLAIM = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}}
BOUND = CLAIM | {"spec": {"volumeName": "disk"}, "status": {"phase": "Bound"}}
ON_B = {"matchExpressions": [{"key": "disk", "operator": "In", "values": ["b"]}]}
VOLUME = {
    "apiVersion": "v1",
    "kind": "PersistentVolume",
    "metadata": {"name": "disk"},
    "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [ON_B]}}},
}
ROLLOUT = {
    "apiVersion": "argoproj.io/v1alpha1",
    "kind": "Rollout",
    "metadata": {"name": "web"},
    "spec": {"template": {"spec": {"containers": []}}},
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, own, stored=NODES):
        for name, items in ("own.json", own), ("all.json", stored):
            (tmp_path / name).write_text(json.dumps(items))
        return json.loads(invoke(*command.split(), "own.json", "all.json", "-o", "json").stdout)

    return run


def fitting(answer):
    return [one["name"] for one in answer["nodes"] if one["reason"] is None]


@pytest.mark.parametrize("command", ["explain", "explain -n shop"])
def test_a_volume_beside_the_pod_ties_it_to_its_node(run, command):
    db = DB | {"metadata": {"name": "db"}}
    assert fitting(run(command, [VOLUME, BOUND, db])) == ["b"]


def test_a_stored_claim_outranks_its_manifest(run):
    answer = run("explain", [CLAIM, DB], [*NODES, VOLUME, BOUND])
    assert fitting(answer) == ["b"] and "replaces" not in str(answer["warnings"])


def test_a_priority_class_beside_the_pod_gives_its_priority(run):
    high = {"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000}
    answer = run("defrag", [high, pod(priorityClassName="high")])
    assert "priorityClassName" not in str(answer["warnings"])


@pytest.mark.parametrize("command", COMMANDS)
def test_what_is_skipped_is_said(run, command):
    warnings = str(run(command, [ROLLOUT, node("c"), pod()])["warnings"])
    assert "own.json: Rollout web: skipped" in warnings
    assert "own.json: its nodes count only if it is given as CLUSTER too" in warnings


@pytest.mark.parametrize("command", COMMANDS)
def test_swapped_arguments_are_named(run, command):
    with pytest.raises(InputError, match=r"own\.json: .* it has nodes, so give it as CLUSTER"):
        run(command, [*NODES, pod("one", on="a"), pod("two", on="b")], [pod()])


def test_a_claim_with_no_metadata_is_bad_input_in_any_namespace(run):
    claim = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim"}
    with pytest.raises(InputError, match="metadata"):
        run("explain -n default", [claim, pod()])


@pytest.mark.parametrize(
    ("kind", "owner", "name", "is_warned"),
    [
        ("Deployment", ("ReplicaSet", "web-5d9c7"), "web-5d9c7-x2k", True),
        ("DaemonSet", ("DaemonSet", "web"), "web-x2k", True),
        ("Job", ("Job", "other"), "other-x2k", False),
    ],
)
@pytest.mark.parametrize("command", COMMANDS)
def test_a_running_workload_is_not_counted_again_in_silence(
    run, command, kind, owner, name, is_warned
):
    owners = {"ownerReferences": [{"kind": owner[0], "name": owner[1], "controller": True}]}
    template = {"spec": pod()["spec"]}
    own = {"kind": kind, "metadata": {"name": "web"}, "spec": {"template": template}}
    answer = run(command, [own], [*NODES, pod(name, on="a", metadata=owners)])
    is_warned &= command != "capacity"  # which asks for more
    assert any("already runs 1 pod" in one for one in answer["warnings"]) == is_warned


def test_capacity_gives_a_claim_for_one_pod_to_one_replica(run):
    sole = BOUND | {"spec": BOUND["spec"] | {"accessModes": ["ReadWriteOncePod"]}}
    stored = [*NODES, sole, VOLUME | {"spec": {}}]
    answer = run("capacity", [DB], stored)
    assert (answer["replicas"], answer["byTotals"], answer["stranded"]) == (1, 1, [])
    assert {one["reason"] for one in answer["nodes"]} == {"VolumeUnavailable"}
    running = DB | {"spec": DB["spec"] | {"nodeName": "a"}}
    assert run("capacity", [DB], [*stored, running])["replicas"] == 0


def test_one_more_replica_has_the_networks_of_its_template():
    networks = {"annotations": {"k8s.v1.cni.cncf.io/networks": "fronthaul"}}
    spec = {"replicas": 0, "template": {"metadata": networks, "spec": pod()["spec"]}}
    stored = json.dumps([*NODES, {"kind": "Deployment", "metadata": {"name": "du"}, "spec": spec}])
    answer = json.loads(invoke("capacity", "deploy/du", "-", "-o", "json", stdin=stored).stdout)
    assert any("(fronthaul) are not counted" in one for one in answer["warnings"])


@pytest.mark.parametrize("command", ["explain", "capacity"])
def test_a_templates_node_name_is_not_ignored_in_silence(run, command):
    spec = {"template": {"spec": pod(on="b")["spec"]}}
    answer = run(command, [{"kind": "Deployment", "metadata": {"name": "du"}, "spec": spec}])
    assert any("nodeName, b, is ignored" in one for one in answer["warnings"])


def test_a_manifests_pods_replace_those_of_their_names(run):
    owners = {"ownerReferences": [{"kind": "StatefulSet", "name": "web", "controller": True}]}
    spec = {"template": {"spec": pod()["spec"]}}
    own = {"kind": "StatefulSet", "metadata": {"name": "web"}, "spec": spec}
    answer = run("explain", [own], [*NODES, pod("web-0", on="a", metadata=owners)])
    assert not any("already runs" in one for one in answer["warnings"])
