import json

import pytest
from msgspec.structs import replace

from numawise.formats.reports.exports import custom_node_resource
from numawise.formats.reports.node_topology import decode_node_topology, node_topology
from numawise.model.cluster import Report, ReportKind
from numawise.model.errors import InputError
from numawise.model.usage import PodUsage
from tests.builders import GIB
from tests.cluster_files import read_cluster
from tests.colocation.node import node, service, settled, usage
from tests.command import invoke
from tests.formats.test_node_topology import SAMPLE

HEADROOM_SAMPLE = SAMPLE.with_name("node-topology-headroom.json")


def report(stale=False):
    state = node(service("web"))
    web = PodUsage(8000, 0.05, {0: 12 * GIB, 1: 4 * GIB})
    clock = settled(state, usage(state, (48 * GIB, 57 * GIB), web=web))
    headroom = (clock.run(state, None) if stale else clock.round).headroom
    return Report(ReportKind.NODE_TOPOLOGY, "a", node(), headroom=headroom)


def headroom(document, *flags, name="a"):
    command = ["headroom", name, "-", *flags]
    return invoke(*command, stdin=json.dumps(document))


def test_the_stored_form_round_trips_and_its_sample_opens():
    assert decode_node_topology(node_topology(report())).headroom == report().headroom
    [stored] = read_cluster([HEADROOM_SAMPLE]).reports
    assert sorted(stored.headroom.total.values()) == [32000, 89 * GIB] and stored.headroom.terms


def test_each_term_is_shown_and_they_add_up():
    answer = json.loads(headroom(node_topology(report()), "-o", "json").stdout)
    for part in answer, *answer["numa"].values():
        capacity = part["terms"].pop("capacity")
        for key, offer in part["offer"].items():
            assert offer == capacity[key] - sum(pair[key] for pair in part["terms"].values()) > 0
    lines = [line.split()[:5] for line in headroom(node_topology(report())).stdout.splitlines()]
    assert ["-", "services", "16Gi", "12Gi", "4Gi"] in lines
    assert ["=", "offer", "32000", "14000", "18000"] in lines


def test_the_exported_custom_node_resource_has_the_same_offer():
    ours, theirs = (
        json.loads(headroom(write(report()), "-o", "json").stdout)
        for write in (node_topology, custom_node_resource)
    )
    assert theirs["offer"] == ours["offer"] and not theirs["terms"]
    assert theirs["numa"]["1"]["offer"] == ours["numa"]["1"]["offer"]


@pytest.mark.parametrize(
    ("shown", "words"),
    [(report(stale=True), "stale"), (replace(report(), headroom=None), "no current")],
)
def test_no_offer_is_a_finding(shown, words):
    result = headroom(node_topology(shown))
    assert result.exit_code == 1 and words in result.stdout


@pytest.mark.parametrize("file", ["-", "dump.json", "dumps/"])
def test_a_cluster_in_place_of_the_node_is_named(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dump.json").write_text(json.dumps(node_topology(report())))
    with pytest.raises(InputError, match="is no node's name: give a NODE before it"):
        invoke("headroom", file, "dump.json")


def test_bad_input():
    document = node_topology(report())
    with pytest.raises(InputError, match="no node 'b'; the nodes are a"):
        headroom(document, name="b")
    document["status"]["headroom"]["numa"][0]["id"] = 7
    with pytest.raises(InputError, match=r"status\.headroom: the machine has no NUMA node 7"):
        headroom(document)


@pytest.mark.parametrize(
    "flags", ["--reclaim", "--release --dry-run --reclaim", "--manage --dry-run-evictions"]
)
def test_the_agents_flags_need_each_other(flags):
    with pytest.raises(InputError, match="--reclaim"):
        invoke("agent", *flags.split())
