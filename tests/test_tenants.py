"""Whatever one author writes in a pod, the commands answer for the others as before."""

import json

import pytest

from numawise.agent.manage.holdings import Holdings, PodRequest, with_requests
from numawise.agent.manage.limits import CgroupPlan
from numawise.agent.pods import NodePods
from numawise.formats.objects.items import Item
from numawise.formats.objects.pods import decode_pod, parse_pod
from numawise.formats.objects.prediction import NUMA_NODES, POD_UID, prediction_annotations
from numawise.formats.objects.qos import QOS_LEVEL
from numawise.model.idset import IdSet
from numawise.model.prediction import Prediction
from tests.admission.test_managed import managed, of
from tests.batch_files import batch, offer, worker
from tests.builders import make_pod
from tests.cluster_files import node, nrt, pod
from tests.command import invoke
from tests.odd_pods import ODD_PODS, stored


@pytest.fixture
def run(tmp_path):
    def call(command, *objects):
        file = tmp_path / "dump.json"
        file.write_text(json.dumps({"kind": "List", "items": objects}))
        result = invoke(*command.split(), file)
        assert result.exit_code in (0, 1), result.output
        return json.loads(result.stdout) if command.endswith("json") else result.stdout

    return call


@pytest.mark.parametrize("name", ODD_PODS)
def test_an_odd_pod_leaves_its_node_as_it_was(run, name):
    cluster = node(gpus=1), nrt(gpus=((1, 1), (0, 0))), pod("db", 4, gpus=1)
    odd = stored(ODD_PODS[name], "a"), stored(ODD_PODS[name])
    placed = {one["name"]: one for one in run("place -o json", *cluster, *odd)["pods"]}
    assert (placed["db"]["node"], placed["db"]["numa"]) == ("a", "0")
    assert run("audit -o json", *cluster, *odd)["findings"] == []
    seen = NodePods()
    seen.on_change("default/odd", json.dumps(odd[0]).encode())
    assert list(seen.seen) == [odd[0]["metadata"]["uid"]]


@pytest.mark.parametrize("name", ODD_PODS)
def test_an_odd_pod_moves_nobody_on_a_managed_node(name):
    others = (
        of("dedicated", make_pod("db", cpu="1500m")),
        of("shared", make_pod("web", cpu=2), cpu={"cpuset_pool": "web"}),
    )
    odd = parse_pod(stored(ODD_PODS[name], "a"))
    requests = [PodRequest(one, admitted=True) for one in (odd, *others)]
    with_it, alone = (with_requests(Holdings(managed()), some) for some in (requests, requests[1:]))
    assert (
        CgroupPlan(alone.state).assignments.items() <= CgroupPlan(with_it.state).assignments.items()
    )
    assert with_it.report() == alone.report()


@pytest.mark.parametrize(
    "command",
    [
        *(f"place --strategy {one}" for one in ("least-allocated", "balanced", "ratio")),
        *("explain db", "explain huge-request", "capacity db", "defrag db", "simulate"),
        *("snapshot --save {}/out", "snapshot --anonymise --save {}/out"),
        "report --save {}/out.html",
    ],
)
def test_every_command_reads_a_dump_with_odd_pods(run, tmp_path, command):
    odd = [stored(one, where) for one in ODD_PODS.values() for where in ("a", None)]
    run(command.format(tmp_path), node(), nrt(), pod("db"), *odd)


def test_a_stored_workload_spoils_no_dump(run):
    def deployment(name, replicas):
        spec = {"replicas": replicas, "template": ODD_PODS[name]}
        return {"kind": "Deployment", "metadata": {"name": name, "uid": name}, "spec": spec}

    odd = deployment("volcano-typo", 1), deployment("huge-request", 1), deployment("tiny", 10**9)
    placed = run("place -o json", node(), nrt(), pod("db"), *odd)["pods"]
    assert sorted(one["reason"] or one["node"] for one in placed) == ["InvalidPod"] * 2 + ["a"]


def test_a_manifest_may_have_a_limit_past_64_bits():
    assert parse_pod(ODD_PODS["huge-limit"]).shape.requests["memory"] == 8 << 20


@pytest.mark.parametrize(
    ("spec", "annotations", "status", "believed"),
    [
        ({}, {POD_UID: "u"}, {"qosClass": "x", "conditions": [{"type": "PodScheduled"}]}, True),
        ({}, {}, {}, True),
        ({"schedulerName": "default-scheduler"}, {}, {}, False),
        ({"schedulerName": None}, {}, {}, True),
        ({}, {POD_UID: "of-the-original"}, {}, False),
        ({}, {}, {"phase": "Pending", "qosClass": "Guaranteed"}, False),
    ],
    ids=["ours", "first release", "another's", "by hand", "a copy", "created on its node"],
)
def test_a_prediction_counts_only_on_a_pod_that_we_bound(run, spec, annotations, status, believed):
    """The kubelet gives the first pod CPUs on NUMA 0, beside the only GPU."""
    metadata = {"uid": "u", "annotations": {NUMA_NODES: "1"} | annotations}
    first = pod("first", 6, on="a", metadata=metadata, **{"schedulerName": "numawise"} | spec)
    cluster = node(gpus=1), nrt(gpus=((1, 1), (0, 0))), first | {"status": status}
    [answer] = run("place -o json", *cluster, pod("gpu", 4, gpus=1))["pods"]
    assert answer["node"] == ("a" if believed else None)


@pytest.mark.parametrize("prediction", [None, Prediction((IdSet.parse("0"),))])
def test_a_binding_overwrites_whatever_the_author_wrote(prediction):
    forged = Prediction((IdSet.parse("1"),), (("app", IdSet.parse("1")),), "7")
    merged = prediction_annotations(forged, "other") | prediction_annotations(prediction, "u")
    bound = pod(on="a", schedulerName="numawise", metadata={"uid": "u", "annotations": merged})
    assert decode_pod(Item("Pod", bound)).pod.prediction == prediction


@pytest.mark.parametrize("order", [("db", "mirror"), ("mirror", "db")])
def test_a_made_up_mirror_does_not_replace_a_pod_in_the_agent(order):
    claim = {"uid": "m", "annotations": {"kubernetes.io/config.mirror": "u"}}
    pods = {"db": pod("db", metadata={"uid": "u"}), "mirror": pod("mirror", 1, metadata=claim)}
    known = NodePods()
    for name in order:
        known.on_change(name, json.dumps(pods[name]).encode())
    assert known.seen["u"].pod.name == "db"
    known.on_change("mirror", None)
    assert not known.seen["u"].pod.finished


@pytest.mark.parametrize("annotations", [{}, {QOS_LEVEL: "shared_cores"}])
def test_reclaimed_resources_make_a_pod_reclaimed(run, annotations):
    bare = pod(metadata={"annotations": annotations}, containers=[worker(3, "64Mi")])
    assert parse_pod(bare).shape is parse_pod(batch("new", 3, "64Mi")).shape
    cluster = node(), node("b"), offer("a", 4000, "1Gi"), offer("b", 2, "1Gi")
    nodes = run("explain new -o json", *cluster, bare)["nodes"]
    assert [(one["name"], one["fits"]) for one in nodes] == [("a", True), ("b", False)]
