"""Preemption evicts once, and never in vain."""

import asyncio
import time

import pytest

from tests.cluster_files import node, nrt, pod
from tests.kube.fake_api import in_loop, until
from tests.scheduler.rig import scheduling

LEAVING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
NOMINATED = {"status": {"nominatedNodeName": "a"}}


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr("numawise.scheduler.preemptor._PAUSE_AFTER_FAILURE", 0)


async def fill(cluster, node, **metadata):
    """Fill the node, leaving 3 CPUs free on each NUMA node."""
    for numa, cpu in enumerate((4, 5)):
        await cluster.create(f"{node}{numa}", cpu=cpu, priority=1)
        assert await cluster.bind(f"{node}{numa}", node) == ""
        annotations = cluster.writes.pop()[1]["metadata"]["annotations"]
        fields = {"on": node, "metadata": metadata | {"annotations": annotations}}
        cluster.put("pods", pod(f"{node}{numa}", cpu, priority=1, **fields))
    await until(lambda: cluster.ledger.pods[f"{node}1"].node_name)


async def delete(cluster, name):
    cluster.delete(name)
    await until(lambda: name not in cluster.ledger.pods)


@in_loop
async def test_two_preemptors_do_not_count_on_the_same_room():
    async with scheduling(a=(7, 8)) as cluster:
        await fill(cluster, "a")
        p, q = [await cluster.create(name, cpu=5, priority=9) for name in "pq"]
        for one in p, q:
            assert (await cluster.filter(one, "a"))["NodeNames"] == []
        await until(lambda: cluster.metric("preemptions_total") == 2)
        first, second = cluster.wrote("eviction")
        assert first != second
        await delete(cluster, first)
        assert (await cluster.filter(p, "a"))["NodeNames"] == ["a"]
        assert await cluster.bind("p", "a") == ""
        await delete(cluster, second)
        assert (await cluster.filter(q, "a"))["NodeNames"] == ["a"]


@in_loop
async def test_victims_that_outlast_the_reservation_are_waited_for():
    async with scheduling(a=(7, 8), b=(7, 8)) as cluster:
        await fill(cluster, "a")
        await fill(cluster, "b", **LEAVING)
        reply = await cluster.filter(await cluster.create("p", priority=9), "a", "b")
        assert "room is being made" in reply["FailedAndUnresolvableNodes"]["b"]


@in_loop
async def test_a_search_that_outlasts_the_call_goes_on_alone(monkeypatch):
    monkeypatch.setattr("numawise.scheduler.preemptor._PATIENCE", 0)
    monkeypatch.setattr("numawise.scheduler.pacing.SLICE_SECONDS", 0)
    async with scheduling(**{f"n{i}": (7, 8) for i in range(20)}) as cluster:
        for i in range(20):
            await fill(cluster, f"n{i}")
        p = await cluster.create("p", priority=9)
        await cluster.filter(p, "n0")
        assert not cluster.wrote("eviction")
        proposed = {"n0": {"Pods": [{"UID": "n00"}]}}
        reply = await cluster.call("preempt", {"Pod": p, "NodeNameToMetaVictims": proposed})
        assert reply["NodeNameToMetaVictims"] == {}
        await until(lambda: cluster.metric("preemptions_total"))
        assert len(cluster.wrote("eviction")) == 1


@in_loop
async def test_calls_at_the_same_time_evict_once():
    async with scheduling(**{f"n{i}": (2, 3) for i in range(30)}, a=(7, 8)) as cluster:
        await fill(cluster, "a")
        await cluster.create("lowest", cpu="500m", on="n0")
        p = await cluster.create("p", priority=9)
        await asyncio.gather(*(cluster.filter(p, "a") for _ in range(3)))
        await until(lambda: cluster.metric("preemptions_total"))
        await asyncio.sleep(0.05)
        assert len(cluster.wrote("eviction")) == 1


@in_loop
async def test_nobody_is_evicted_while_a_node_that_was_not_offered_has_room():
    async with scheduling(a=(7, 8), b=(7, 8)) as cluster:
        await fill(cluster, "a")
        await cluster.create("low", cpu=1, on="b", priority=1)
        p = await cluster.create("p", priority=9)
        await cluster.filter(p, "a")
        await until(lambda: cluster.writes)
        assert (cluster.nominations(), cluster.wrote("eviction")) == (["b"], [])
        await cluster.filter(p, "a")  # so kube-scheduler has a reason of its own against b
        await until(lambda: cluster.wrote("eviction") and cluster.nominations() == ["b", "a"])


@in_loop
async def test_a_preemptor_that_is_not_offered_its_node_is_not_retried_without_pause():
    async with scheduling(a=(7, 8), b=(1, 1)) as cluster:
        await fill(cluster, "a")
        p = await cluster.create("p", priority=9)
        await cluster.filter(p, "a", "b")
        await until(lambda: cluster.wrote("eviction") and cluster.nominations())
        await delete(cluster, *cluster.wrote("eviction"))
        await until(lambda: len(cluster.nominations()) == 2)
        await cluster.filter(p, "b")
        await asyncio.sleep(0.3)
        assert (len(cluster.nominations()), cluster.metric("holds")) == (2, 1)


@in_loop
async def test_a_victim_that_cannot_be_evicted_is_not_chosen_again():
    async with scheduling(a=(7, 8)) as cluster:
        await fill(cluster, "a")
        cluster.denied["a1/eviction"] = 500  # as for a pod under two disruption budgets
        p = await cluster.create("p", priority=9)
        await cluster.filter(p, "a")
        await until(lambda: cluster.nominations()[-1:] == [None])
        await cluster.filter(p, "a")
        await until(lambda: cluster.wrote("eviction") == ["a0"])


@in_loop
async def test_a_first_report_retries_a_pod_that_can_now_preempt():
    async with scheduling() as cluster:
        cluster.put("nodes", node("a"))
        for name in "xy":
            await cluster.create(name, cpu=5, on="a", priority=1)
        await until(lambda: cluster.ledger.names())
        p = await cluster.create("p", priority=9)
        assert "unknown" in (await cluster.filter(p, "a"))["FailedAndUnresolvableNodes"]["a"]
        cluster.put("noderesourcetopologies", nrt("a", free=(2, 3)))
        await until(lambda: cluster.writes)
        await cluster.filter(p, "a")
        await until(lambda: cluster.wrote("eviction"))


async def propose(cluster, document, **victims):
    proposed = {node: {"Pods": [{"UID": uid}]} for node, uid in victims.items()}
    reply = await cluster.call("preempt", {"Pod": document, "NodeNameToMetaVictims": proposed})
    kept = reply["NodeNameToMetaVictims"]
    return {node: [one["UID"] for one in own["Pods"]] for node, own in kept.items()}


@in_loop
async def test_room_that_kube_scheduler_makes_is_not_promised_to_another():
    async with scheduling(a=(7, 8), b=(7, 8)) as cluster:
        for name in "ab":
            await fill(cluster, name)
        patient = await cluster.create("patient", cpu=6, priority=9, preemptionPolicy="Never")
        assert (await cluster.filter(patient, "a", "b"))["NodeNames"] == []
        p = await cluster.create("p", cpu=6, priority=9)
        answer = await propose(cluster, p, a="a0", b="b0")
        ((node, (victim,)),) = answer.items()
        assert await propose(cluster, p, a="a0", b="b0") == answer  # as when its deletion failed
        await delete(cluster, victim)  # at once, and before the nomination shows
        await until(lambda: cluster.nominations())
        await asyncio.sleep(0.2)
        assert (cluster.wrote("status"), cluster.wrote("eviction")) == (["p"], [])
        assert await propose(cluster, p, a="a0", b="b0") == {}
        assert (await cluster.filter(p, node))["NodeNames"] == [node]


@in_loop
async def test_a_vetoed_pod_loses_its_nomination():
    async with scheduling(a=(7, 8)) as cluster:
        await fill(cluster, "a")
        wide = await cluster.create("wide", cpu=9, priority=9) | NOMINATED
        assert await propose(cluster, wide, a="a0") == {}
        await until(lambda: cluster.nominations() == [None])


@in_loop
async def test_a_reservation_and_its_nomination_end_together(monkeypatch):
    monkeypatch.setattr("numawise.scheduler.service._TICKS_PER_HOUSEKEEPING", 10**6)
    async with scheduling(a=(7, 8)) as cluster:
        await fill(cluster, "a")
        await cluster.filter(p := await cluster.create("p", cpu=6, priority=1), "a")
        await delete(cluster, "a0")
        await until(cluster.nominations)
        cluster.put("pods", p | NOMINATED)
        await until(lambda: cluster.ledger.pods["p"].nominated_node)
        waiting, now = cluster.scheduler._waiting, time.monotonic()
        waiting.expire(now + 60)  # kube-scheduler's queue is long
        assert cluster.metric("holds") == 1
        waiting.expire(now + 121)
        waiting.clear_stray_nominations(now + 121)
        await until(lambda: cluster.nominations()[:2] == ["a", None])


@in_loop
async def test_a_pod_that_loses_its_room_to_a_higher_priority_loses_its_nomination(monkeypatch):
    monkeypatch.setattr("numawise.scheduler.service._TICKS_PER_HOUSEKEEPING", 1)
    async with scheduling(a=(7, 8)) as cluster:
        await fill(cluster, "a")
        await cluster.filter(p := await cluster.create("p", cpu=8, priority=5), "a")
        await until(cluster.nominations)
        cluster.put("pods", p | NOMINATED)
        await until(lambda: cluster.ledger.pods["p"].nominated_node)
        await cluster.filter(await cluster.create("q", cpu=8, priority=9), "a")
        await until(lambda: len(cluster.nominations()) >= 3)
        await asyncio.sleep(0.15)  # the watch never shows it cleared, yet one patch is enough
        patches = zip(cluster.wrote("status"), cluster.nominations(), strict=True)
        assert sorted(patches, key=lambda one: one[0]) == [("p", "a"), ("p", None), ("q", "a")]
