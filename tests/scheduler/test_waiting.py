"""No waiting pod is forgotten, and no fault stops the service."""

from tests.cluster_files import nrt
from tests.kube.fake_api import in_loop, until
from tests.scheduler.rig import scheduling


@in_loop
async def test_a_call_back_outlasts_an_outage(monkeypatch):
    monkeypatch.setattr("numawise.scheduler.waiting._PATCH_PAUSES", (0, 0))
    async with scheduling(a=(2, 3)) as cluster:
        await cluster.filter(await cluster.create("p"), "a")
        cluster.failures += [503] * 25
        cluster.put("noderesourcetopologies", nrt("a"))
        await until(lambda: len(cluster.writes) == 26)
