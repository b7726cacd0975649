"""Reclaimed pods in the extender."""

from tests.batch_files import batch, offer
from tests.kube.fake_api import in_loop, until
from tests.scheduler.rig import scheduling


async def create(cluster, *amounts, name="p", **spec):
    document = batch(name, *amounts, schedulerName="numawise", **spec)
    document["metadata"]["ownerReferences"] = [{"kind": "Job", "controller": True}]
    document = cluster.put("pods", document)
    await until(lambda: name in cluster.ledger.pods)
    return document


async def offering(cluster, **millicpu):
    for name, amount in millicpu.items():
        cluster.put("customnoderesources", offer(name, amount))
    await until(lambda: all(cluster.ledger.entry(name).headroom for name in millicpu))


@in_loop
async def test_a_batch_pod_waits_for_headroom_and_is_retried():
    async with scheduling(a=(7, 8)) as cluster:
        await offering(cluster, a=1000)
        reply = await cluster.filter(await create(cluster, 2000), "a")
        assert reply["FailedNodes"]["a"].startswith("Insufficient resource.katalyst.")
        assert "need 2000, free 1000" in reply["FailedNodes"]["a"]
        assert cluster.metric("pods_waiting_on_numa") == 0
        await offering(cluster, a=3000)
        await until(lambda: cluster.nominations() == ["a"])
        assert await cluster.bind("p", "a") == ""
        await create(cluster, 2000, name="q")
        assert "Insufficient" in await cluster.bind("q", "a")


@in_loop
async def test_the_strategy_decides_for_a_jobs_pods():
    async with scheduling(a=(7, 8), b=(7, 8)) as cluster:
        await offering(cluster, a=2500, b=10_000)
        document = await create(cluster, 2000)
        scores = await cluster.call("prioritize", {"Pod": document, "NodeNames": ["a", "b"]})
        assert [one["Score"] for one in scores] == [2, 8]
        assert (await cluster.filter(document, "a", "b"))["NodeNames"] == ["b"]


@in_loop
async def test_wrong_units_fail_that_pod_alone():
    async with scheduling(a=(7, 8)) as cluster:
        await offering(cluster, a=8000)
        reply = await cluster.filter(await create(cluster, "8Gi"), "a")
        assert "is an amount of memory" in reply["FailedAndUnresolvableNodes"]["a"]
        other = await create(cluster, "4k", name="q")
        assert (await cluster.filter(other, "a"))["NodeNames"] == ["a"]
