import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from numawise.cluster.fingerprint import pods_fingerprint
from numawise.cluster.view import node_views
from numawise.formats.reports.node_topology import node_topology
from numawise.model.cluster import CLOSING_TAINTS, HOSTNAME, Report, ReportKind
from numawise.model.errors import InputError
from numawise.model.kubelet import MemoryPolicy
from numawise.placement.constraints import is_down
from numawise.planning.place import place
from numawise.planning.ranking import waiting
from tests import cluster_files as k
from tests import rule_files
from tests.cluster_files import read_cluster
from tests.command import invoke
from tests.placement import fleets

SAMPLES = Path(__file__).parents[1] / "formats" / "samples"
OWNER = [{"kind": "ReplicaSet", "name": "acme-shop-5d", "uid": "acme-rs", "controller": True}]


def pod(name, cpu, on=None, annotations=None, **spec):
    """Every name has `acme` in it, and all that no snapshot may keep has `hunter2`."""
    app = k.container(cpu, name="acme-app") | {
        "image": "hunter2:1",
        "args": ["--password=hunter2"],
        "env": [{"name": "TOKEN", "value": "hunter2"}],
    }
    metadata = {
        "namespace": "acme-ns",
        "uid": f"uid-{name}",
        "labels": {"acme/app": name},
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
        | (annotations or {}),
        "ownerReferences": OWNER,
    }
    volumes = [{"name": "hunter2", "secret": {"secretName": "hunter2"}}]
    return k.pod(name, on=on, metadata=metadata, containers=[app], volumes=volumes, **spec)


def own_report(name):
    view = fleets.node(name, gpus=(1, 1), memory_policy=MemoryPolicy.STATIC)
    held = fleets.pod("acme-own", 3, namespace="acme-ns", uid="uid-acme-own")
    state = fleets.holding(view, held).states.first
    report = Report(ReportKind.NODE_TOPOLOGY, name, state, holders=((held.key, held.full_name),))
    text = json.dumps(node_topology(report))
    return json.loads(text.replace('"gpu-', '"acme-gpu-').replace('"main"', '"acme-app"'))


def objects():
    counted = pod("acme-counted", 4, "acme-nrt")
    digest = pods_fingerprint(k.cluster(counted).pods)
    listed = {"name": "acme-listed", "namespace": "acme-ns", "uid": "uid-acme-listed"}
    listed["containerAllocations"] = [{"name": "acme-app", "allocations": {"cpu": "8-9"}}]
    term = {
        "matchExpressions": [{"key": "acme/rack", "operator": "Gt", "values": ["9"]}],
        "matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["acme-own"]}],
    }
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    pool = {"katalyst.kubewharf.io/cpu_enhancement": '{"cpuset_pool": "acme-pool"}'}
    taint = {"key": "acme/team", "value": "acme-ml", "effect": "NoSchedule"}
    template = {"spec": {"containers": [k.container(3, name="acme-app")]}}
    template["spec"]["priorityClassName"] = "acme-urgent"
    return [
        k.node("acme-nrt", labels={"acme/rack": "10"}),
        k.node("acme-cnr", labels={"acme/rack": "8", "acme/disk": "acme-ssd"}),
        k.node("acme-volcano", taints=[taint]),
        k.node("acme-own", labels={"acme/rack": "11"}),
        k.node("acme-silent"),
        # The report shows less than its pod holds, so it needs a matching fingerprint.
        k.nrt("acme-nrt", free=(5, 7), nodeTopologyPodsFingerprint=digest, zone="hunter2"),
        k.cnr("acme-cnr", held=([("acme-ns/acme-named/uid-acme-named", "5")], [])),
        k.numatopology("acme-volcano", free="0-5,10-15", podAllocations=[listed]),
        own_report("acme-own"),
        own_report("acme-silent"),
        {"kind": "SilentAgent", "metadata": {"name": "acme-silent", "namespace": "acme-agents"}},
        counted,
        pod("acme-named", 5, "acme-cnr"),
        pod("acme-listed", 2, "acme-volcano"),
        pod("acme-own", 3, "acme-own"),
        pod("acme-picky", 7, affinity={"nodeAffinity": required}),
        pod("acme-ssd", 2, nodeSelector={"acme/disk": "acme-ssd"}, annotations=pool),
        pod("acme-tolerant", 6, tolerations=[taint]),
        pod("acme-wide", 9),
        {
            "kind": "Deployment",
            "metadata": {"name": "acme-web"},
            "spec": {"replicas": 2, "template": template},
        },
        {"kind": "PriorityClass", "metadata": {"name": "acme-urgent"}, "value": -7},
        {
            "kind": "PodDisruptionBudget",
            "metadata": {"name": "acme-budget", "namespace": "acme-ns"},
            "spec": {"selector": {"matchLabels": {"acme/app": "acme-named"}}},
        },
        {"kind": "Secret", "metadata": {"name": "hunter2"}, "data": {"key": "hunter2"}},
    ]


@pytest.fixture
def source(tmp_path):
    (file := tmp_path / "in" / "cluster.json").parent.mkdir()
    file.write_text(json.dumps(objects()))
    return file


def answers(file):
    commands = ["place"], ["audit"], ["defrag", "--free-numa", 1]
    return [json.loads(invoke(*command, file, "-o", "json").stdout) for command in commands]


def test_it_gives_the_same_answers_and_keeps_no_secret(source, tmp_path):
    invoke("snapshot", source, "--save", saved := tmp_path / "saved.json")
    assert "hunter2" not in saved.read_text()
    assert answers(saved) == answers(source)
    assert read_cluster([saved]).reports == read_cluster([source]).reports
    assert invoke("snapshot", saved).stdout == saved.read_text()


def test_an_anonymised_one_has_no_name_and_the_same_answers(source, tmp_path):
    invoke("snapshot", source, "--anonymise", "--save", saved := tmp_path / "saved.json")
    assert "acme" not in saved.read_text() and "hunter2" not in saved.read_text()

    def nameless(file):
        placed, audited, moved = answers(file)
        nodes = [node.name for node in read_cluster([file]).nodes] + [None]
        return (
            [(nodes.index(p["node"]), p["reason"], p["numa"], p["order"]) for p in placed["pods"]],
            sorted((f["rule"], nodes.index(f["node"])) for f in audited["findings"]),
            (len(moved["moves"]), moved["fixed"]),
        )

    assert nameless(saved) == nameless(source)
    assert nameless(saved)[2][1] == {"disruption budget": 1}
    assert ("StaleReport", 4) in nameless(saved)[1]


def test_an_anonymised_one_keeps_the_labels_and_taints_that_have_a_meaning():
    def tainted(name, key):
        return k.node(name, taints=[{"key": key, "effect": "NoSchedule"}])

    def told(objects):
        def ask(*command):
            return json.loads(invoke(*command, "-", "-o", "json", stdin=objects).stdout)

        pod = ask("place")["pods"][-1]
        variants = ask("simulate", "-v", "nodes=200%")["variants"]
        nodes = k.cluster(*json.loads(objects)["items"]).nodes
        return (
            [one["placed"] for one in variants],
            [one["kind"] for one in ask("explain", pod["name"])["remedies"]],
            [bool(one["unknown"]) for one in ask("headroom", "--estimate")["nodes"]],
            [(is_down(n), [CLOSING_TAINTS.get(t.key) for t in n.taints]) for n in nodes],
        )

    alone = rule_files.apart(rule_files.term(topologyKey=HOSTNAME))
    objects = [
        k.node("a", labels={HOSTNAME: "a", "kubernetes.io/os": "windows"}),
        tainted("b", "node.kubernetes.io/disk-pressure"),
        tainted("c", "karpenter.sh/acme"),
        *(k.pod(name, metadata={"labels": {"app": "web"}}, **alone) for name in "pq"),
        *map(k.nrt, "abc"),
        k.pod("picky", nodeSelector={"acme": "x"}),
    ]
    for one in objects[1:3]:
        one["metadata"]["labels"] = {"acme": "x"}
    source = json.dumps({"kind": "List", "items": objects})
    hidden = invoke("snapshot", "-", "--anonymise", stdin=source).stdout
    assert "acme" not in hidden
    assert told(hidden) == told(source)


@pytest.mark.parametrize("was_bound", [True, False])
def test_it_believes_the_same_predictions_as_its_source(was_bound, tmp_path):
    own = pod("p", 2, "a", {"numawise.io/numa-nodes": "1"}, schedulerName="numawise")
    conditions = [{"type": "PodScheduled", "status": "True"}] * was_bound
    own["status"] = {"phase": "Pending", "qosClass": "Guaranteed", "conditions": conditions}
    (file := tmp_path / "in.json").write_text(json.dumps([k.node("a"), own]))
    invoke("snapshot", file, "--save", saved := tmp_path / "saved.json")
    for one in (file, saved):
        assert bool(read_cluster([one]).pods[0].prediction) == was_bound


def test_the_sample_of_version_1_is_still_read():
    placed, _, _ = answers(SAMPLES / "snapshot-1.json")
    assert [one["numa"] for one in placed["pods"]] == ["1", "0", "1", None, "0", "0"]


def test_a_newer_version_is_refused(tmp_path):
    (file := tmp_path / "new.json").write_text(
        json.dumps({"kind": "NumawiseSnapshot", "version": 2, "items": [], "pad": " " * 2**20})
    )
    for command in ("place", "audit"):
        with pytest.raises(InputError, match=r"new\.json: .* version 2, .* upgrade numawise"):
            invoke(command, file)


@pytest.mark.parametrize("command", ["snapshot", "place"])
def test_an_input_is_never_overwritten(command, source, tmp_path):
    before = source.read_text()
    (link := tmp_path / "link.json").symlink_to(source)
    folder = source.parent
    for given, target in (source, source), (source, link), (folder, folder / "new.json"):
        with pytest.raises(InputError, match="input"):
            invoke(command, given, "--save", target)
    assert source.read_text() == before and list(folder.iterdir()) == [source]


def test_bad_input_leaves_the_earlier_file(source, tmp_path):
    (saved := tmp_path / "saved.json").write_text("earlier")
    source.write_text(json.dumps([k.node(), k.pod(initcontainers=[])]))
    with pytest.raises(InputError, match="did you mean initContainers"):
        invoke("snapshot", source, "--save", saved)
    assert saved.read_text() == "earlier"


def test_what_place_saves_reads_back_as_the_same_state(source, tmp_path):
    invoke("place", source, "--save", saved := tmp_path / "after.json")
    before, after = read_cluster([source]), read_cluster([saved])
    plan = place(node_views(before), waiting(before.pods))
    assert len({outcome.node for outcome in plan.outcomes if outcome.node}) == 4
    for expected, found in zip(plan.views, node_views(after), strict=True):
        assert replace(found, pods=()) == replace(expected, pods=())
        assert [pod.key for pod in found.pods] == [pod.key for pod in expected.pods]
    assert [pod.name for pod in waiting(after.pods)] == ["acme-wide"]

    invoke("snapshot", saved, "--anonymise", "--save", hidden := tmp_path / "hidden.json")
    assert "acme" not in hidden.read_text()
    for expected, found in zip(plan.views, node_views(read_cluster([hidden])), strict=True):
        assert (found.states and found.state.taken_cpus) == (
            expected.states and expected.state.taken_cpus
        )
