"""The extender driven by hand, with no kube-scheduler to keep the calls in their usual form."""

import asyncio

from tests.cluster_files import container, node, pod
from tests.kube.fake_api import in_loop, until
from tests.scheduler.rig import scheduling


@in_loop
async def test_whole_nodes_and_victims_and_keys_in_any_case():
    async with scheduling(a=(2, 3), b=(7, 8)) as cluster:
        p = await cluster.create("p", priority=5)
        reply = await cluster.call("filter", {"Pod": p, "Nodes": {"items": [node("a"), node("b")]}})
        assert (reply["Nodes"]["items"], reply["NodeNames"]) == ([node("b")], ["b"])
        reply = await cluster.call("filter", {"pod": p, "nodenames": ["a", "b"]})
        assert (reply["Nodes"], reply["NodeNames"]) == (None, ["b"])
        binding = {"podName": "p", "podNamespace": "default", "podUID": "p", "node": "b"}
        assert await cluster.call("bind", binding) == {"Error": ""}

        cluster.put("pods", p | {"spec": p["spec"] | {"nodeName": "b"}})
        urgent = await cluster.create("urgent", cpu=1, priority=9)
        kept = {"NodeNameToMetaVictims": {"b": {"Pods": [{"UID": "p"}], "NumPDBViolations": 1}}}
        for key, victim in ("nodeNameToVictims", p), ("nodeNameToMetaVictims", {"uid": "p"}):
            proposed = {"b": {"pods": [victim], "numPDBViolations": 1}}
            assert await cluster.call("preempt", {"pod": urgent, key: proposed}) == kept


@in_loop
async def test_a_pod_that_does_not_exist_gets_an_answer_and_nothing_else():
    async with scheduling(a=(7, 8)) as cluster:
        await cluster.create("low", cpu=5, on="a")
        for name in "xy":
            assert (await cluster.filter(pod(name, cpu=8), "a"))["NodeNames"] == ["a"]
        await cluster.create("lower", cpu=5, on="a")
        reply = await cluster.filter(pod("ghost", metadata={"uid": "u"}, priority=9), "a")
        assert "need 4" in reply["FailedNodes"]["a"]
        assert "no such pod" in await cluster.bind("ghost", "a")
        assert (cluster.metric("holds"), cluster.metric("pods_waiting_on_numa")) == (0, 0)
        assert cluster.writes == []


@in_loop
async def test_a_pod_without_its_uid_is_counted_once():
    async with scheduling(a=(7, 8)) as cluster:
        await cluster.create("p", cpu=5)
        assert (await cluster.filter(pod("p", cpu=5), "a"))["NodeNames"] == ["a"]
        assert await cluster.call("bind", {"PodName": "p", "Node": "a"}) == {"Error": ""}
        assert cluster.writes[0][1]["metadata"]["uid"] == "p"
        assert (await cluster.filter(await cluster.create("q", cpu=5), "a"))["NodeNames"] == ["a"]


@in_loop
async def test_a_pod_that_the_watch_never_saw_is_released(monkeypatch):
    monkeypatch.setattr("numawise.scheduler.lookup.RECHECK_SECONDS", 0.01)
    async with scheduling(a=(2, 8)) as cluster:
        await until(lambda: cluster.kind("pods").streams)
        cluster.kind("pods").silent = True
        cluster.put("pods", pod("p", cpu=5))
        assert await cluster.bind("p", "a") == ""
        assert not (await cluster.filter(cluster.put("pods", pod("q", cpu=5)), "a"))["NodeNames"]
        cluster.delete("p")
        await until(lambda: cluster.nominations() == ["a"])
        cluster.delete("q")
        await until(lambda: not cluster.metric("holds"))


@in_loop
async def test_filters_first_then_binds_in_another_order():
    async with scheduling(a=(7, 8), b=(1, 1)) as cluster:
        pods = {name: await cluster.create(name, cpu=5) for name in "pqr"}
        replies = [await cluster.filter(one, "a", "b") for one in pods.values()]
        assert [reply["NodeNames"] for reply in replies] == [["a"], ["a"], []]
        assert "need 5" in replies[0]["FailedNodes"]["b"]
        errors = await asyncio.gather(*(cluster.bind(name, "a") for name in "rqp"))
        assert errors.count("") == 2
        recorded = [body["metadata"]["annotations"] for _, body in cluster.writes]
        assert [one["numawise.io/numa-nodes"] for one in recorded] == ["0", "1"]


@in_loop
async def test_scores_do_not_depend_on_an_earlier_filter():
    async with scheduling(a=(2, 5), b=(7, 8), c=(1, 1)) as cluster:
        request = {"Pod": await cluster.create("p", cpu=5), "NodeNames": ["a", "b", "c"]}
        scores = await cluster.call("prioritize", request)
        assert [score["Score"] > 0 for score in scores] == [True, True, False]
        await cluster.filter(request["Pod"], "a")
        assert await cluster.call("prioritize", request) == scores
        assert cluster.metric("holds") == 1


@in_loop
async def test_a_pod_past_our_limits_is_refused_and_leaves_its_node_known():
    async with scheduling(a=(7, 8)) as cluster:
        body = {"Pod": pod("made-up", cpu="lots"), "NodeNames": ["a"]}
        assert "lots" in (await cluster.call("filter", body, expect=400))["Error"]
        reply = await cluster.filter(await cluster.create("huge", memory="1e30"), "a")
        assert "too large" in reply["FailedAndUnresolvableNodes"]["a"]
        assert "too large" in await cluster.bind("huge", "a")

        await cluster.create("bound", memory="1e30", on="a")
        assert (await cluster.filter(await cluster.create("p"), "a"))["NodeNames"] == ["a"]
        assert cluster.metric("unknown_nodes") == 0


@in_loop
async def test_a_resize_that_the_kubelet_turned_down_frees_nothing():
    async with scheduling(a=(2, 8)) as cluster:
        running = {"name": "app", "resources": container(6)["resources"]}
        pending = {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}
        state = {"status": {"conditions": [pending], "containerStatuses": [running]}}
        await cluster.create("shrunk", cpu=6)
        assert await cluster.bind("shrunk", "a") == ""
        cluster.put("pods", pod("shrunk", cpu=3, on="a") | state)
        assert (await cluster.filter(await cluster.create("p"), "a"))["NodeNames"] == []
