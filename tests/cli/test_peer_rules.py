"""Rules on other pods, through the commands: files of their own, and simulations."""

import json

import pytest

from tests.command import invoke

HOST = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def node(name, zone):
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOST: name, "zone": zone}},
        "status": {"allocatable": {"cpu": "8", "memory": "16Gi", "pods": "110"}},
    }


def rule(kind, of, key):
    term = {"labelSelector": {"matchLabels": {"app": of}}, "topologyKey": key}
    return {"affinity": {kind: {REQUIRED: [term]}}}


def pod(name, of, **spec):
    containers = [{"name": "main", "resources": {"requests": {"cpu": "1"}}}]
    metadata = {"name": name, "namespace": "default", "labels": {"app": of}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"containers": containers, **spec},
    }


NODES = [node("a", "east"), node("b", "east"), node("c", "west")]


@pytest.fixture
def ask(tmp_path):
    def answer(command, *files, flags=()):
        paths = [tmp_path / f"{n}.yaml" for n in range(len(files))]
        for path, objects in zip(paths, files, strict=True):
            path.write_text("\n---\n".join(map(json.dumps, objects)))
        result = invoke(command, *paths, *flags, "-o", "json")
        return json.loads(result.stdout)

    return answer


@pytest.mark.parametrize("is_own", [True, False])
def test_a_pod_in_its_own_file_and_the_clusters_pods_see_each_others_rules(ask, is_own):
    db = pod("db", "db", nodeName="a", **({} if is_own else rule("podAntiAffinity", "web", "zone")))
    web = pod("web", "web", **(rule("podAntiAffinity", "db", "zone") if is_own else {}))
    verdicts = {one["name"]: one["reason"] for one in ask("explain", [web], [*NODES, db])["nodes"]}
    assert verdicts == {"a": "PodAntiAffinity", "b": "PodAntiAffinity", "c": None}
    assert ask("capacity", [web], [*NODES, db])["replicas"] == 8


def placed(answer):
    return {one["name"]: (one["placed"], one["delayed"]) for one in answer["variants"]}


def test_a_copied_machine_is_a_host_of_its_own(ask):
    pods = [pod(f"web-{n}", "web", **rule("podAntiAffinity", "web", HOST)) for n in range(6)]
    answer = ask("simulate", [*NODES, *pods], flags=["-v", "nodes=+2"])
    assert placed(answer) == {"blind": (3, 0), "current": (3, 0), "nodes=+2": (5, 0)}


def test_an_arrival_and_an_exit_elsewhere_give_waiting_pods_a_turn(ask):
    web = pod("web", "web", **rule("podAffinity", "db", HOST))
    db = pod("db", "db", nodeSelector={HOST: "b"}, **rule("podAntiAffinity", "old", "zone"))
    old = pod("old", "old", nodeSelector={HOST: "a"})
    events = [("ADDED", old), ("ADDED", web), ("ADDED", db), ("DELETED", old)]
    events += [("DELETED", web), ("DELETED", db)]
    answer = ask("simulate", NODES, [{"type": kind, "object": one} for kind, one in events])
    assert placed(answer) == {"blind": (3, 2), "current": (3, 2)}


def test_a_pod_in_its_own_file_is_tied_to_the_clusters_volume(ask):
    term = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["west"]}]}
    volume = {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": "disk"},
        "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}},
    }
    done = {"pv.kubernetes.io/bind-completed": "yes"}
    claim = {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data", "namespace": "default", "annotations": done},
        "spec": {"volumeName": "disk"},
        "status": {"phase": "Bound"},
    }
    db = pod("db", "db", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])
    cluster = [*NODES, volume, claim]
    assert [one["name"] for one in ask("explain", [db], cluster)["nodes"] if one["fits"]] == ["c"]
    assert ask("capacity", [db], cluster)["replicas"] == 8
