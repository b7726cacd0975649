"""The colocation loop in the whole agent, on a made-up node; and its evictions."""

import asyncio
import tempfile
from pathlib import Path

from prometheus_client import CollectorRegistry

from numawise.agent import reclaim
from numawise.agent.metrics import ReclaimMetrics
from numawise.agent.reclaim import Evictor, Reclaimer, ReclaimOptions
from numawise.colocation.eviction import OVERCOMMIT, Trigger
from numawise.colocation.thresholds import Thresholds
from numawise.host.usage import Unmeasurable
from numawise.kube.client import ApiError
from numawise.model.resources import RECLAIMED_MILLICPU
from numawise.model.usage import NumaUsage, PodUsage, Usage
from tests.admission.test_managed import batch
from tests.agent.managed_node import managed_node, pod
from tests.builders import GIB
from tests.kube.fake_api import in_loop, until

PODS = {one.key: one for one in map(batch, "abcdefgh")}
DUE = (Trigger(OVERCOMMIT, "", "5 too many", 90, 5, dict.fromkeys(PODS, 1)),)


class Api:
    def __init__(self, protected=""):
        self.evicted, self.events, self._protected = "", [], protected

    async def request(self, method, path, body, timeout=None):
        if not path.endswith("/eviction"):
            self.events.append((body["involvedObject"]["name"], body["reason"], body["message"]))
        elif body["metadata"]["name"] in self._protected:
            raise ApiError(429, "TooManyRequests", "its budget forbids it")
        else:
            self.evicted += body["metadata"]["name"]


class Meter:
    """`web` is the service's millicores, or None if nothing can be read."""

    web = 0

    def read(self, now):
        if self.web is None:
            raise Unmeasurable("no cgroups")
        numa = dict.fromkeys((0, 1), NumaUsage(64 * GIB, 60 * GIB))
        return Usage({"uid-web": PodUsage(self.web, 0.0, {})}, 0, numa)


@in_loop
async def test_cgroups_and_the_report_follow_usage_and_exclusive_pods(monkeypatch):
    monkeypatch.setattr(reclaim, "ROUND_SECONDS", 0.01)
    monkeypatch.setattr(reclaim, "HURRIED_SECONDS", 0.01)
    with tempfile.TemporaryDirectory() as short:
        async with managed_node(Path(short)) as node:
            await node.start()
            await node.run(
                pod("web"), pod("job", level="reclaimed", **{RECLAIMED_MILLICPU: "4000"})
            )
            meter, options = Meter(), ReclaimOptions(Thresholds(rise_seconds=0))
            loop = asyncio.create_task(Reclaimer(Api(), node.managing, meter, options).run())

            async def becomes(web, job, quota):
                wanted = web, job, f"{quota} 100000"
                cpus, read = node.cpus, node.runtime.read
                await until(
                    lambda: (cpus()["web"], cpus()["job"], read("job", "cpu.max")) == wanted
                )

            await becomes("1,4-5", "2-3,6-7", 400_000)
            meter.web = 3000
            await becomes("1-2,4-6", "3,7", 200_000)
            await until(
                lambda: (
                    node.report()
                    and (one := node.report().headroom)
                    and one.total[RECLAIMED_MILLICPU] == 2000
                )
            )
            meter.web = None
            await becomes("1-7", "7", 1000)
            await until(lambda: node.report().headroom.stale)
            meter.web = 0
            await becomes("1,4-5", "2-3,6-7", 400_000)

            await node.run(pod("db", 4, "dedicated", memory="numa_binding"))
            assert node.cpus() == {"web": "1", "job": "2-3", "db": "4-7"}
            loop.cancel()
            await asyncio.gather(loop, return_exceptions=True)
            await becomes("1-3", "1-3", 400_000)


async def evictions(api, times, dry_run=False):
    evictor, seen = Evictor(api, ReclaimMetrics(CollectorRegistry()), dry_run=dry_run), []
    for now in times:
        await evictor.step(DUE, PODS, now)
        await asyncio.sleep(0)
        seen.append(api.evicted)
    return seen


@in_loop
async def test_evictions_are_rate_limited_and_go_around_a_budget():
    api = Api(protected="g")
    assert await evictions(api, (0, 4, 5, 10)) == ["hf", "hf", "hfedc", "hfedc"]
    assert api.events[0] == ("h", "Evicted", "ReclaimedOvercommit: 5 too many, for 90 s")
    assert api.events[1][:2] == ("g", "EvictionRefused") and "budget" in api.events[1][2]


@in_loop
async def test_a_dry_run_names_the_same_pods_once_and_evicts_none():
    api = Api()
    assert await evictions(api, (0, 5, 10, 15), dry_run=True) == [""] * 4
    assert [event[:2] for event in api.events] == [(name, "WouldEvict") for name in "hgfed"]
