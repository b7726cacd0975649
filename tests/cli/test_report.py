"""`numawise report`. The browser tests are in tests/e2e/test_report.py."""

import json
import re
from random import Random

import pytest

from numawise.cli.views.page.labels import LONGEST, labels
from tests.cluster_files import GPU, node, nrt, pod
from tests.command import invoke, refusal
from tests.example_fleet import example_fleet
from tests.paths import ROOT

SAMPLE = ROOT / "tests" / "formats" / "samples" / "simulation-1.json"


def run(*arguments, objects=()):
    return invoke("report", *arguments, stdin=json.dumps(objects))


def page_of(objects):
    page = run("-", "-o", "-", objects=objects).stdout
    return page, json.loads(re.search('id="data">(.*?)</script>', page)[1])


def test_an_exact_report_names_every_holder():
    page, data = page_of(objects := example_fleet(12, 1))
    on_first = [
        o["metadata"]["uid"] for o in objects if o.get("spec", {}).get("nodeName") == "gpu-00"
    ]
    tile = data["nodes"][0]
    assert tile["cpu_ids"] and tile["device_ids"]
    assert [holder["name"] for holder in tile["holders"]] == on_first and "others" not in tile
    assert sum(size - free for free, size, _ in tile["zones"][GPU]) == tile["totals"][GPU][0] > 0
    assert "and 1 like it" in page
    assert "topologyManagerPolicy to best-effort" in page
    assert [len(tile.get("findings", ())) for tile in data["nodes"]] == [0] * 12 + [1]


def test_counts_only_and_unknown_nodes():
    _, data = page_of([node(), nrt(free=(3, 8)), pod("db", 4, on="a"), node("b")])
    counted, unknown = data["nodes"]
    assert counted["zones"]["cpu"] == [[3000, 7000, 0], [8000, 8000, 0]]
    assert "cpu_ids" not in counted and counted["holders"][0]["inferred"]
    assert "layout" not in unknown


def with_ready(name, status, **spec):
    document = node(name, **spec)
    conditions = [{"type": "DiskPressure", "status": "False"}, {"type": "Ready", "status": status}]
    document["status"]["conditions"] = conditions
    return document


@pytest.mark.parametrize("anonymised", [False, True])
def test_readiness_needs_no_taint_and_survives_a_snapshot(anonymised):
    objects = [
        with_ready(*pair) for pair in zip("abcd", ("True", True, "False", "Unknown"), strict=True)
    ]
    objects += [with_ready("e", "False", unschedulable=True), node("f")]
    if anonymised:
        arguments = ["snapshot", "-", "--anonymise", "--save", "-"]
        objects = json.loads(invoke(*arguments, stdin=json.dumps(objects)).stdout)
    closed = sorted(tile.get("closed", "") for tile in page_of(objects)[1]["nodes"])
    assert closed == ["", "", "", "not ready", "not ready, cordoned", "unreachable"]


def test_a_pod_placed_on_a_node_that_is_not_ready_is_said_to_be():
    page, _ = page_of([with_ready("a", "False"), nrt(), pod()])
    assert "is not ready, but no taint keeps this pod off it" in page


def test_what_the_audit_could_not_check_is_said():
    assert "no Pods are given" in page_of([node(), nrt()])[0]


def test_a_refusal_by_constraints_assumes_no_other_pod():
    page, _ = page_of([node(), nrt(), pod("first"), pod("picky", nodeSelector={"pool": "x"})])
    assert "NodeSelector" in page and "This assumes" not in page


def test_unhealthy_devices_of_a_node_without_a_report():
    document = node(gpus=6)
    document["status"]["capacity"] = {GPU: 8}
    assert page_of([document])[1]["nodes"][0]["totals"][GPU] == [0, 6, 2]


@pytest.mark.parametrize(
    ("cpus", "second", "other"),
    [
        ("0-1", None, "the system's reservation"),
        ("1,31", None, "the shared pool"),
        ("1-2", "2", "another of its containers"),
    ],
)
def test_a_cpu_with_a_second_owner_that_is_no_pod(cpus, second, other):
    objects = example_fleet(1, 1)
    status = objects[1]["status"]
    status["takenCPUs"], status["pods"] = "1-2", status["pods"][:1]
    containers = status["pods"][0]["containers"]
    containers[0]["cpus"] = cpus
    containers += [{"name": "side", "cpus": second}] if second else []
    [(shared, _, found)] = page_of(objects[:3])[1]["nodes"][0]["holders"][0]["clashes"]
    assert found == other and shared in ("0", "31", "2")


@pytest.mark.parametrize(
    "expected",
    [
        {"gpu-1": "gpu-1", "ip-10-0-1-2.ec2.internal": "ip-10-0-1-2"},
        {
            "gke-prod-us-central1-a100-5f3c9a1b-x2k4": "…a100…x2k4",
            "gke-prod-us-central1-web-0d71e2c4-9qzt": "…web-0d71e2c4-9qzt",
        },
        {"worker-01-frankfurt-hall-two": "…01…", "worker-02-frankfurt-hall-two": "…02…"},
        {
            "node1.dc-east.example.com": "…east.example.com",
            "node1.dc-west.example.com": "…west.example.com",
        },
    ],
)
def test_a_label_keeps_what_tells_its_name_apart(expected):
    assert labels(list(expected)) == expected


def test_no_two_nodes_share_a_label():
    random, words = Random(1), ["a", "gpu", "1", "10", "production", "x" * 20, ""]
    for _ in range(200):
        parts = ([random.choice(words) + random.choice("--.") for _ in range(5)] for _ in range(20))
        found = labels(list({"".join(one)[:-1] for one in parts}))
        assert len(set(found.values())) == len(found)
        assert all(len(label) <= LONGEST or label == name for name, label in found.items())


def test_a_simulation_alone(tmp_path):
    assert run("--simulation", SAMPLE, "-o", tmp_path / "r.html").exit_code == 0
    page = (tmp_path / "r.html").read_text()
    assert "CPUs at the peak" in page and "cannot run" in page and "<script" not in page


@pytest.mark.parametrize(
    ("arguments", "objects", "message"),
    [
        (["-", "-o", "json"], [], "always HTML"),
        (["--simulation", "-", "-o", "-"], node(), "expected what `numawise simulate"),
        (["--simulation", "-", "-o", "-"], {"version": 2, "variants": []}, "newer numawise"),
        ([SAMPLE, "-o", "-"], [], "give a simulation with --simulation"),
    ],
)
def test_bad_input(arguments, objects, message):
    assert message in refusal("report", *arguments, stdin=json.dumps(objects))


def test_an_input_is_never_overwritten(tmp_path):
    (file := tmp_path / "cluster.json").write_text(text := json.dumps(node()))
    assert "also an input" in refusal("report", file, "-o", file)
    assert file.read_text() == text


def test_a_waiting_pod_has_the_caveats_that_place_gives():
    networks = {"annotations": {"k8s.v1.cni.cncf.io/networks": "fronthaul"}}
    page, _ = page_of([node(), nrt(), pod(metadata=networks)])
    assert "The VFs of its Multus networks (fronthaul) are not counted" in page
