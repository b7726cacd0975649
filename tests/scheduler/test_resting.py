"""A pod that fits nowhere comes to rest, among more nodes than kube-scheduler offers at once."""

import asyncio
import random
from collections import Counter

import pytest

from numawise.placement import fit as fitting
from numawise.scheduler import victims
from tests.cluster_files import nrt
from tests.kube.fake_api import in_loop, until
from tests.scheduler.rig import scheduling

FREE = {f"n{i:03}": (i % 5, i // 5 % 5) for i in range(130)} | {"near": (5, 5)}
APART = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{}]}}


def sample(seed, names=FREE):
    return random.Random(seed).sample(sorted(names), 100)


def summary(reply):
    """What kube-scheduler makes its message of."""
    return Counter((reply["FailedNodes"] | reply["FailedAndUnresolvableNodes"]).values())


def nominated(document, node):
    return document | {"status": {"nominatedNodeName": node}}


def counted(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args, **kw: calls.append(args) or real(*args, **kw))
    return calls


@pytest.mark.parametrize("steady", [10, -1])
@in_loop
async def test_the_message_names_the_nearest_nodes_whatever_the_sample(monkeypatch, steady):
    monkeypatch.setattr("numawise.scheduler.refusals._STEADY_SECONDS", steady)
    async with scheduling(**FREE) as cluster:
        p = await cluster.create("p", cpu=6)
        said = [summary(await cluster.filter(p, *sample(seed))) for seed in range(8)]
        assert all(one == said[0] for one in said) and said[0].total() == len(FREE)
        assert any("free 5 on NUMA 0, 5 on NUMA 1" in one and "near" in one for one in said[0])
        await asyncio.sleep(0.2)
        assert not cluster.writes


@in_loop
async def test_the_order_of_a_full_offer_does_not_matter(monkeypatch):
    monkeypatch.setattr("numawise.scheduler.refusals._STEADY_SECONDS", -1)
    async with scheduling(**FREE) as cluster:
        p, names = await cluster.create("p", cpu=6), sorted(FREE)[-40:]
        first, second = await cluster.filter(p, *names), await cluster.filter(p, *names[::-1])
        assert first == second and len(first["FailedNodes"]) == 40


@in_loop
async def test_kube_scheduler_is_not_sent_to_look_for_victims_where_totals_suffice():
    async with scheduling(**FREE) as cluster:
        await cluster.create("low", cpu="10m", on="near", priority=1)
        p, names = await cluster.create("p", cpu=6, priority=9), sorted(FREE)[-40:]
        reply = await cluster.filter(nominated(p, "near"), *names)
        assert list(reply["FailedNodes"]) == ["near"]
        assert len(reply["FailedAndUnresolvableNodes"]) == 39


@in_loop
async def test_room_outside_the_sample_is_nominated_again_if_the_nomination_was_cleared():
    async with scheduling(**FREE, roomy=(7, 8)) as cluster:
        p = await cluster.create("p", cpu=6)
        for count in 1, 2:
            await cluster.filter(p, *sample(count))
            await until(lambda count=count: cluster.nominations() == ["roomy"] * count)
        assert (await cluster.filter(nominated(p, "roomy"), "roomy"))["NodeNames"] == ["roomy"]


@in_loop
async def test_nodes_that_kube_scheduler_rules_out_are_not_tried_one_by_one(monkeypatch):
    monkeypatch.setattr("numawise.scheduler.waiting._AFTER_REPLY", 0)
    roomy = {f"roomy{i}": (7, 8) for i in range(60)}
    async with scheduling(**FREE, **roomy) as cluster:
        asked = p = await cluster.create("p", cpu=6, affinity=APART)
        for seed in range(30):
            await cluster.filter(asked, *sample(seed))
            await asyncio.sleep(0.01)
            await until(cluster.nominations)
            asked = nominated(p, cluster.nominations()[-1])
        assert 3 < len(cluster.nominations()) < 12

        q = await cluster.create("q", cpu=6, affinity=APART)
        await cluster.filter(q, "near")
        cluster.put("noderesourcetopologies", nrt("roomy0", free=(7, 7)))
        cluster.put("noderesourcetopologies", nrt("near"))
        await until(lambda: "q" in cluster.wrote("status"))
        assert cluster.ledger.reservations.of("q").node == "near"


@in_loop
async def test_a_hopeless_search_for_victims_is_made_once_for_each_change(monkeypatch):
    plans = counted(monkeypatch, victims, "preemption_on")
    async with scheduling(**dict.fromkeys(FREE, (7, 8))) as cluster:
        selector = {"selector": {}}
        budget = {"metadata": {"name": "all"}, "spec": selector, "status": {}}
        cluster.put("poddisruptionbudgets", budget)
        for name in FREE:
            for cpu in 4, 5:
                await cluster.create(f"{name}-{cpu}", cpu=cpu, on=name, priority=1)
        too_large = await cluster.create("large", cpu=9, priority=9)
        await cluster.filter(too_large, *sample(0))
        await until(lambda: not cluster.scheduler._preemptor._searches)
        assert not plans

        for name in "pq":
            await cluster.filter(await cluster.create(name, priority=9), *sample(0))
            await until(lambda: not cluster.scheduler._preemptor._searches)
        assert len(plans) == len(FREE)
        cluster.put("poddisruptionbudgets", budget | {"status": {"disruptionsAllowed": 1}})
        await until(lambda: "p" in cluster.wrote("status"))
        assert "large" not in cluster.wrote("status")
        await cluster.filter(cluster.kind("pods").objects["p"], *sample(1))
        await until(lambda: cluster.wrote("eviction"))


@in_loop
async def test_an_event_that_frees_too_little_costs_a_backlog_no_verdicts(monkeypatch):
    async with scheduling(**FREE) as cluster:
        for number in range(40):
            waiter = await cluster.create(f"p{number}", cpu=6, memory=f"{100 + number}Mi")
            await cluster.filter(waiter, *sample(number))
        verdicts = counted(monkeypatch, fitting, "verdict")
        cluster.put("noderesourcetopologies", nrt("n000", free=(4, 5)))
        cluster.put("noderesourcetopologies", nrt("n001", free=(6, 0)))
        await until(lambda: cluster.writes)
        await asyncio.sleep(0.2)
        assert cluster.nominations() == ["n001"] and len(verdicts) < 5


@in_loop
async def test_pods_that_differ_only_in_what_is_not_pinned_share_their_verdicts(monkeypatch):
    soft = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}}
    async with scheduling(**FREE) as cluster:
        verdicts = counted(monkeypatch, fitting, "verdict")
        for number in range(20):
            one = await cluster.create(f"p{number}", cpu=3, memory=f"{number + 1}Gi", affinity=soft)
            roomy = {name for name, free in FREE.items() if max(free) >= 3}
            assert set((await cluster.filter(one, *FREE))["NodeNames"]) == roomy
        assert len(verdicts) <= len(roomy)


@in_loop
async def test_a_filter_that_runs_out_of_time_answers_with_the_best_few(monkeypatch):
    monkeypatch.setattr("numawise.scheduler.chooser._ALL_SECONDS", 0)
    soft = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}}
    async with scheduling(**FREE) as cluster:
        reply = await cluster.filter(await cluster.create("p", cpu=3, affinity=soft), *FREE)
        assert len(reply["NodeNames"]) == 10
        assert all(max(FREE[name]) >= 3 for name in reply["NodeNames"])
