import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web

from numawise.agent.pods import NodePods
from numawise.cluster.view import node_views
from numawise.formats.objects.cluster import parse_cluster
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import KINDS, PODS, Kind, Purpose
from numawise.formats.objects.workloads import WORKLOAD_KINDS, pods_in
from numawise.formats.reports.node_topology import node_topology
from numawise.formats.snapshot.contents import take_snapshot
from numawise.formats.snapshot.envelope import encode_snapshot
from numawise.formats.snapshot.rules import kept
from numawise.kube.live import live_objects, named_objects
from numawise.kube.rbac import access_by_part
from numawise.model.cluster import DisruptionBudget
from numawise.model.errors import InputError
from numawise.model.gang import Marker
from numawise.placement.fit import fit
from tests.cluster_files import cluster, node, nrt, pod, read_cluster
from tests.kube.fake_api import fake_api, in_loop, status, until
from tests.scheduler.rig import scheduling
from tests.workload_files import mpi_job


def lease(name, age):
    renewed = (datetime.now(UTC) - timedelta(seconds=age)).isoformat()
    return {"metadata": {"name": name}, "spec": {"renewTime": renewed, "leaseDurationSeconds": 400}}


def read_live_cluster(kubeconfig):
    return parse_cluster(live_objects(kubeconfig))


@pytest.fixture
def read(monkeypatch):
    """Return a function that reads a fake cluster, given each plural's objects or status code."""

    async def run(reader=read_live_cluster, **served):
        def answer(request):
            found = served.get(request.path.rpartition("/")[2], 404)
            if isinstance(found, int):
                return status(found)
            items = [{key: one[key] for key in one if key != "kind"} for one in found]
            return web.json_response({"metadata": {}, "items": items})

        async with fake_api(monkeypatch) as (server, _):
            server.intercept = answer
            found = await asyncio.to_thread(reader, None)
        assert {request.method for request in server.requests} == {"GET"}
        return found

    return run


@in_loop
async def test_live_objects_read_as_files_do(read):
    found = await read(nodes=[node()], pods=[pod()], noderesourcetopologies=[nrt()])
    assert found == cluster(node(), pod(), nrt())


@in_loop
async def test_a_node_without_a_live_agent_has_no_report(read):
    nodes, others = [node(name) for name in "abcd"], [nrt(name) for name in "abcd"]
    ours = [node_topology(report) for report in cluster(*others[:3]).reports]
    served = {"nodes": nodes, "pods": [], "nodetopologies": ours, "noderesourcetopologies": others}
    found = await read(**served, leases=[lease("a", 1), lease("b", 401)])
    assert [report.node_name for report in found.reports] == ["a", "a", "d"]
    assert found.warnings[0].endswith("no Lease in namespace numawise are unknown: b, c")

    found = await read(**served, leases=403)
    assert len(found.reports) == 7 and "may be stale" in found.warnings[0]


@in_loop
async def test_forbidden_reports_are_a_warning_and_forbidden_pods_an_error(read):
    found = await read(nodes=[node()], pods=[], numatopologies=403)
    assert found.warnings == ("Numatopology reports are not read: 403 Failure: it is Failure",)
    with pytest.raises(InputError, match=r"cannot list pods at .*403"):
        await read(nodes=[node()], pods=403)


@in_loop
async def test_a_bad_live_pod_affects_only_itself(read):
    typo = pod("typo", metadata={"annotations": {"volcano.sh/numa-topology-policy": "single"}})
    huge = pod("huge", memory="1e30", on="a")
    served = {"nodes": [node("a"), node("b")], "noderesourcetopologies": [nrt("a"), nrt("b")]}
    found = await read(**served, pods=[typo, huge, pod("fine")])
    a, b = node_views(found)
    typo, _, fine = found.pods
    assert (fit(b, typo).reason, fit(b, fine).fits) == ("InvalidPod", True)
    assert fit(a, fine).message == "aligned on NUMA 1"


@in_loop
async def test_a_snapshot_reads_as_the_live_cluster_did(read, tmp_path):
    taken = await read(
        lambda kubeconfig: take_snapshot(live_objects(kubeconfig, purpose=Purpose.MOVING)),
        nodes=[node("a"), node("b")],
        nodetopologies=[node_topology(one) for one in cluster(nrt("a"), nrt("b")).reports],
        leases=[lease("a", 1), lease("b", 401)],
        pods=[pod("huge", memory="1e30", on="a")],
        poddisruptionbudgets=[{"metadata": {"name": "web"}, "status": {"disruptionsAllowed": 2}}],
        priorityclasses=403,
    )
    (file := tmp_path / "snapshot.json").write_bytes(encode_snapshot(taken.objects))
    live, saved = taken.cluster, read_cluster([file])
    assert (saved.nodes, saved.pods, saved.reports) == (live.nodes, live.pods, live.reports)
    assert [report.node_name for report in saved.reports] == ["a"]
    assert saved.all(DisruptionBudget)[0].allowed == 2
    assert "PriorityClass objects are not read: listing them was forbidden" in saved.warnings


@in_loop
async def test_a_new_kind_needs_only_a_row_in_the_table(read, monkeypatch, tmp_path):
    row = Kind(
        *("example.com", "v1", "widgets", "Widget"),
        lambda item: ("widget", item.get("size")),
        {"metadata": kept("name"), **kept("size")},
        Purpose.ALL,
    )
    monkeypatch.setitem(KINDS, row.kind, row)
    widget = {"metadata": {"name": "w"}, "size": 3, "secret": "x"}

    taken = await read(
        lambda kubeconfig: take_snapshot(live_objects(kubeconfig)),
        nodes=[node()],
        pods=[],
        widgets=[widget],
    )
    (file := tmp_path / "snapshot.json").write_bytes(encode_snapshot(taken.objects))
    assert taken.cluster.others == read_cluster([file]).others == (("widget", 3),)
    assert "secret" not in file.read_text()
    rules = [rule for one in access_by_part("n")["scheduler"] for rule in one.get("rules", ())]
    assert ["widgets"] in [rule["resources"] for rule in rules]
    async with scheduling() as scheduler:
        scheduler.put("widgets", widget)
        await until(lambda: scheduler.ledger.others["Widget"] == {"w": ("widget", 3)})


def test_the_agent_and_the_scheduler_both_keep_a_pod_with_a_misspelt_policy():
    annotations = {"volcano.sh/numa-topology-policy": "single"}
    raw = json.dumps(
        pod("typo", on="a", metadata={"annotations": annotations, "uid": "u"})
    ).encode()
    pods = NodePods()
    pods.on_change("default/typo", raw)
    assert pods.seen["u"].pod == PODS.decode(Item("Pod", raw, live=True)).pod
    assert pods.seen["u"].pod.shape.containers


@in_loop
async def test_group_kinds_are_listed_only_for_the_markers_in_use(read):
    member = pod(metadata={"labels": {"training.kubeflow.org/job-name": "w"}})
    served = {"mpijobs": [mpi_job()], "tfjobs": 403, "jobsets": 500, "podgroups": 500}
    found = await read(nodes=[node()], pods=[member], **served)
    assert [(group.name, group.minimum) for group in found.others] == [("w", 4)]
    assert len(found.pods) == 1
    [warning] = found.warnings
    assert warning.startswith("TFJob objects are not read")


@in_loop
async def test_a_live_pod_group_is_known_by_its_list_also_in_a_snapshot(read):
    member = pod(metadata={"annotations": {"pod-group-name": "g"}})
    groups = [{"metadata": {"name": n}, "spec": {"minMember": m}} for n, m in (("g", 2), ("h", -1))]
    taken = await read(
        lambda kubeconfig: take_snapshot(live_objects(kubeconfig)),
        nodes=[node()],
        pods=[member],
        podgroups=groups,
    )
    good, bad = cluster(*taken.objects).others
    assert (good.marker, good.minimum) == (Marker.KAI, 2) and "spec.minMember" in bad.invalid
    assert taken.cluster.warnings[0].startswith("PodGroup (scheduling.run.ai) default/h: spec.")
    refused = await read(nodes=[node()], pods=[member], podgroups=403)
    assert refused.warnings[0].startswith("PodGroup.scheduling.run.ai objects are not read")


@in_loop
async def test_a_workload_is_fetched_by_name_once_with_one_note_of_what_is_forbidden(read):
    kinds = [KINDS[kind] for kind in sorted(WORKLOAD_KINDS)]
    found, note = await read(
        lambda kubeconfig: named_objects(kubeconfig, None, kinds, "", "w"),
        mpijobs=[mpi_job()],
        jobsets=403,
        rayjobs=403,
    )
    assert len(pods_in(found)) == 4 and note.text("metadata", "name") == "JobSet, RayJob"
