"""Every node without an answer has the same cause in the scheduler, the monitor and commands."""

import asyncio
import json
import re
from collections import Counter
from datetime import UTC, datetime
from itertools import product

import pytest
from msgspec.structs import replace

from numawise.admission.engine import admit
from numawise.admission.kubelet.setup import empty_node, node_setup
from numawise.cluster import view as views
from numawise.cluster.unknown import Cause, crashing_kubelet
from numawise.formats.objects.kinds import KINDS
from numawise.model.decision import Unknown
from numawise.model.kubelet import CpuPolicy
from tests.audit_files import node, pod
from tests.builders import make_config, make_devices, make_machine, make_pod
from tests.cluster_files import nrt
from tests.command import invoke
from tests.kube.fake_api import until
from tests.monitor.test_checker import Rig
from tests.scheduler.rig import scheduling
from tests.unknown_nodes import as_listed, fleet, ours

OBJECTS, CAUSES, ALIVE = fleet(copies=12)
LISTED = as_listed(OBJECTS, ALIVE)


def run(*arguments, objects=LISTED):
    given = json.dumps({"kind": "List", "items": objects})
    return invoke(*arguments, stdin=given)


def counted(metrics, silenced="false"):
    """Return the causes that are above 0, and the total."""
    value = metrics.registry.get_sample_value
    labels = ({"cause": cause, "silenced": silenced} for cause in Cause)
    by_cause = Counter(
        {one["cause"]: value("numawise_unknown_nodes_by_cause", one) for one in labels}
    )
    return +by_cause, value("numawise_unknown_nodes")


def expected(causes):
    return Counter(causes.values()), len(causes)


def put(cluster, *objects):
    for one in objects:
        cluster.put(KINDS[one["kind"]].plural, one)


def renew(cluster, *names):
    spec = {"leaseDurationSeconds": 600, "renewTime": datetime.now(UTC).isoformat()}
    for name in names:
        cluster.put("leases", {"metadata": {"name": name}, "spec": spec})


@pytest.fixture
def failing_reconcile(monkeypatch):
    """Make the view of the node named a raise."""
    reconcile = views.reconcile

    def failing(report, *rest):
        if report.node_name == "a":
            raise KeyError("planted")
        return reconcile(report, *rest)

    monkeypatch.setattr(views, "reconcile", failing)


def test_the_scheduler_counts_each_cause_until_it_is_repaired(monkeypatch):
    async def scenario():
        async with scheduling() as cluster:
            metrics = cluster.scheduler.metrics
            put(cluster, *OBJECTS)
            renew(cluster, *ALIVE)
            await until(lambda: counted(metrics) == expected(CAUSES))
            await until(lambda: {n: w.cause for n, w in cluster.ledger.unknown.items()} == CAUSES)

            reply = await cluster.filter(await cluster.create("new"), "silent-0", "newer-0")
            assert "its agent's Lease has run out" in reply["FailedNodes"]["silent-0"]
            assert "its NodeTopology has revision 99" in reply["FailedNodes"]["newer-0"]

            put(cluster, nrt("bare-0"), nrt("garbled-0"), ours("newer-0"))
            renew(cluster, "silent-0")
            cluster.delete("odd-pod-0")
            cluster.kind("nodes").delete("wide-0")
            cluster.kind("noderesourcetopologies").delete("garbled-1")
            repaired = {f"{n}-0" for n in ("bare", "garbled", "newer", "silent", "odd-pod", "wide")}
            left = {n: c for n, c in CAUSES.items() if n not in repaired}
            left["garbled-1"] = Cause.NO_REPORT
            await until(lambda: counted(metrics) == expected(left))

            cluster.ledger.entry("bare-1").invalidate()
            monkeypatch.setattr("numawise.scheduler.ledger.node.node_view", None)
            assert counted(metrics) == expected(left), "a scrape builds no view"

    asyncio.run(scenario())


def test_the_scheduler_counts_an_unreadable_node_a_fault_and_a_silenced_node(failing_reconcile):
    async def scenario():
        async with scheduling(a=(7, 8), b=(7, 8)) as cluster:
            metrics = cluster.scheduler.metrics
            put(cluster, node("b", cpu="many"), node("c", silence="unknownnode"))
            causes = Counter([Cause.INTERNAL_ERROR, Cause.UNREADABLE_NODE])
            await until(lambda: counted(metrics) == (causes, 3))
            assert counted(metrics, "true")[0] == {Cause.NO_REPORT: 1}
            put(cluster, node("b"))
            cluster.kind("nodes").delete("a")
            await until(lambda: counted(metrics) == ({}, 1))

    asyncio.run(scenario())


def test_the_monitor_counts_each_cause_until_it_is_repaired():
    rig = Rig()
    rig.store.live_agents = set(ALIVE)
    rig.put(*OBJECTS)
    assert counted(rig.metrics) == expected(CAUSES)
    rig.put(nrt("garbled-0"), node("bare-0", silence="UnknownNode"))
    rig.put(node("wide-0"), pod("odd-pod-0"), gone=True)
    rig.store.put_liveness("silent-0", True)
    rig.wait(0)
    gone = {f"{n}-0" for n in ("garbled", "bare", "wide", "odd-pod", "silent")}
    causes, total = expected({n: c for n, c in CAUSES.items() if n not in gone})
    assert counted(rig.metrics) == (causes, total + 1)
    assert counted(rig.metrics, "true")[0] == {Cause.NO_REPORT: 1}


def test_audit_gives_each_node_with_its_cause_and_remedy():
    answer = json.loads(run("audit", "-", "-o", "json").stdout)
    assert answer["unknown"] == CAUSES
    found = [one for one in answer["findings"] if one["rule"] == "UnknownNode"]
    assert {one["node"]: one["seen"].partition(":")[0] for one in found} == CAUSES
    assert len({one["remedy"] for one in found}) == len(set(CAUSES.values()))
    assert len({one["remedy"] for one in answer["findings"] if one["node"] == "newer-0"}) == 1
    text = run("audit", "-").stdout
    bare = ", ".join(sorted(name for name in CAUSES if name.startswith("bare")))
    assert f"info: UnknownNode on 12 nodes\n  nodes:    {bare}\n" in text


def test_audit_shows_an_unreadable_node_and_a_fault(failing_reconcile):
    objects = [node(), nrt(), node("b", cpu="many"), nrt("b"), node("c"), nrt("c"), nrt("gone")]
    answer = json.loads(run("audit", "-", "-o", "json", objects=objects).stdout)
    assert answer["unknown"] == {"a": Cause.INTERNAL_ERROR, "b": Cause.UNREADABLE_NODE}
    assert "KeyError('planted')" in answer["findings"][0]["seen"]


def test_an_unknown_node_fails_an_audit_only_on_request():
    def status(*flags):
        return run("audit", "-", *flags, objects=[node(), node("b"), nrt("b")]).exit_code

    assert (status(), status("--fail-on=info")) == (0, 1)
    assert status("--fail-on=info", "--silence=UnknownNode") == 0


def test_explain_gives_the_cause_and_the_remedy():
    objects = [*LISTED, pod("new", on=None)]
    answer = json.loads(run("explain", "new", "-", "-o", "json", objects=objects).stdout)
    nodes = answer["nodes"]
    assert {one["name"]: one["unknown"]["cause"] for one in nodes if one["unknown"]} == CAUSES
    assert {one["name"] for one in nodes if not one["fits"]} == set(CAUSES)
    text = run("explain", "new", "-", objects=objects).stdout
    assert "- NewerReport on newer-0 and 11 more: upgrade this numawise" in text


def test_the_page_gives_the_cause_and_the_remedy():
    page = run("report", "-", "-o", "-").stdout
    tiles = {
        t["name"]: t for t in json.loads(re.search('id="data">(.*?)</script>', page)[1])["nodes"]
    }
    assert {name for name, tile in tiles.items() if "remedy" in tile} == set(CAUSES)
    assert "Lease" in tiles["silent-0"]["unknown"]
    assert f"{len(CAUSES)} unknown" in page
    assert "Seen: NoZones: its CustomNodeResource has no NUMA zones" in page


def test_a_kubelet_is_said_to_crash_exactly_where_the_engine_has_no_verdict():
    seen = set()
    for last, policy, closest, cpus, memory_gib, gpus in product(
        (1, 2, 64),
        ("none", "best-effort", "single-numa-node"),
        (False, True),
        CpuPolicy,
        (0, 1),
        (0, 1),
    ):
        machine = make_machine()
        first, second = machine.numa_nodes
        machine = replace(machine, numa_nodes=(first, replace(second, id=last)))
        config = make_config(policy, memory_gib=memory_gib, prefer_closest_numa_nodes=closest)
        devices = make_devices(*[0] * gpus)
        state = empty_node(node_setup(machine, replace(config, cpu_policy=cpus), devices))
        decision, why = admit(state, make_pod("p", gpu=gpus or None)), crashing_kubelet(state)
        assert (why and why.message) == (
            decision.message if isinstance(decision, Unknown) else None
        )
        seen.add(why and why.message)
    assert len(seen) == 3
