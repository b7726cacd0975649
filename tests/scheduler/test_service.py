"""The extender over HTTP, against an API server that keeps a list for each path."""

import asyncio
import json
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import aiohttp
from aiohttp import web

from numawise.kube.client import connect_with
from numawise.kube.credentials import Credentials
from numawise.placement.strategy import DEFAULT_STRATEGY
from numawise.scheduler.service import Scheduler, Settings
from numawise.service import serve
from tests.cluster_files import node, nrt, pod
from tests.kube.fake_api import FakeApi, in_loop, status, until


class Cluster:
    def __init__(self):
        self.kinds, self.writes, self.failures = {}, [], []

    def kind(self, plural):
        return self.kinds.setdefault(plural, FakeApi())

    def put(self, plural, document):
        kind, metadata = self.kind(plural), document["metadata"]
        stamp = {"uid": metadata["name"], "resourceVersion": str(len(kind.history) + 1)}
        document = kind.objects[metadata["name"]] = document | {"metadata": metadata | stamp}
        kind.history.append({"type": "MODIFIED", "object": document})
        kind.send(json.dumps(kind.history[-1]) + "\n")
        return document

    def elect(self, holder):
        spec = {"leaseDurationSeconds": 15, "renewTime": datetime.now(UTC).isoformat()}
        self.put(
            "election",
            {"metadata": {"name": "numawise"}, "spec": spec | {"holderIdentity": holder}},
        )

    async def handle(self, request):
        if request.method != "GET":
            self.writes.append((request.path.rpartition("/pods/")[2], await request.json()))
            return status(self.failures.pop()) if self.failures else web.json_response({})
        plural = "election" if "kube-system" in request.path else request.path.rpartition("/")[2]
        return await self.kind(plural).handle(request)

    async def call(self, verb, body, expect=200):
        async with self.http.post(f"{self.url}/{verb}", data=json.dumps(body)) as response:
            assert response.status == expect
            return await response.json()

    async def filter(self, document, *nodes):
        return await self.call("filter", {"Pod": document, "NodeNames": nodes})

    async def bind(self, name, on):
        body = {"PodName": name, "PodNamespace": "default", "PodUID": name, "Node": on}
        return (await self.call("bind", body))["Error"]

    async def create(self, name, **fields):
        document = self.put("pods", pod(name, schedulerName="numawise", **fields))
        await until(lambda: name in self.scheduler._ledger.pods)
        return document

    def metric(self, name, **labels):
        return self.scheduler.metrics.registry.get_sample_value(f"numawise_{name}", labels)


@asynccontextmanager
async def scheduling(shadow=False, **free):
    cluster = Cluster()
    for name, cpus in free.items():
        cluster.put("nodes", node(name))
        cluster.put("noderesourcetopologies", nrt(name, free=cpus))
    async with serve([web.route("*", "/{path:.*}", cluster.handle)], "127.0.0.1:0") as port:

        async def load():
            return Credentials(f"http://127.0.0.1:{port}", "Bearer first")

        settings = Settings(
            kubeconfig=None,
            context=None,
            listen="",
            status_listen=None,
            tls=None,
            strategy=DEFAULT_STRATEGY,
            shadow=shadow,
            identity="here",
            agent_namespace="numawise",
        )
        async with connect_with(load) as api, asyncio.TaskGroup() as tasks:
            others = asyncio.all_tasks()
            cluster.scheduler = scheduler = Scheduler(api, settings, tasks)
            tasks.create_task(scheduler.run())
            await until(lambda: scheduler.ready)
            async with (
                serve(scheduler.routes(), "127.0.0.1:0") as ours,
                aiohttp.ClientSession() as http,
            ):
                cluster.url, cluster.http = f"http://127.0.0.1:{ours}", http
                yield cluster
            for task in asyncio.all_tasks() - others:
                task.cancel()


@in_loop
async def test_a_pod_waits_with_numbers_and_is_called_back():
    async with scheduling(a=(2, 3)) as cluster:
        reply = await cluster.filter(await cluster.create("p", cpu=4), "a")
        assert "need 4, free 2 on NUMA 0, 3 on NUMA 1" in reply["FailedNodes"]["a"]
        assert cluster.metric("pods_waiting_on_numa") == 1
        assert "TopologyAffinityError" in await cluster.bind("p", "a")
        cluster.put("noderesourcetopologies", nrt("a", free=(2, 8)))
        await until(lambda: cluster.writes)
        [(path, patch)] = cluster.writes
        assert (path, patch["status"]) == ("p/status", {"nominatedNodeName": "a"})
        assert patch["metadata"]["annotations"]


@in_loop
async def test_binding_rechecks_records_and_is_idempotent():
    async with scheduling(a=(2, 8)) as cluster:
        for name in "pq":
            await cluster.create(name, cpu=5)
        cluster.failures.append(503)
        first, second = await asyncio.gather(cluster.bind("p", "a"), cluster.bind("q", "a"))
        assert (first, "not now" in second) == ("", True)
        assert await cluster.bind("p", "a") == ""
        assert "already bound to a" in await cluster.bind("p", "b")
        assert [path for path, _ in cluster.writes] == ["p/binding"] * 2
        assert cluster.writes[1][1]["metadata"]["annotations"]["numawise.io/numa-nodes"] == "1"


@in_loop
async def test_a_refused_binding_books_nothing():
    async with scheduling(a=(2, 8)) as cluster:
        for name in "pq":
            await cluster.create(name, cpu=5)
        cluster.failures.append(403)
        assert "403" in await cluster.bind("p", "a")
        assert await cluster.bind("q", "a") == ""


@in_loop
async def test_only_pods_without_preferences_are_narrowed():
    async with scheduling(a=(7, 8), b=(7, 8), c=(1, 1)) as cluster:
        soft = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}}
        choosy = await cluster.create("choosy", affinity=soft)
        assert sorted((await cluster.filter(choosy, "a", "b", "c"))["NodeNames"]) == ["a", "b"]
        scores = await cluster.call("prioritize", {"Pod": choosy, "NodeNames": ["a", "c"]})
        assert scores == [{"Host": "a", "Score": 10}, {"Host": "c", "Score": 0}]
        assert len((await cluster.filter(await cluster.create("p"), "a", "b"))["NodeNames"]) == 1


@in_loop
async def test_only_the_replica_beside_the_leader_binds(monkeypatch):
    monkeypatch.setattr("numawise.scheduler.service._PATIENCE_SECONDS", 0)
    async with scheduling(a=(7, 8)) as cluster:
        await cluster.create("p")
        cluster.elect("there_1")
        await until(lambda: not cluster.metric("leader"))
        assert "held by there_1" in await cluster.bind("p", "a")
        lists = cluster.kind("pods").lists
        cluster.elect("here_2")
        await until(lambda: cluster.metric("leader"))
        assert cluster.kind("pods").lists > lists
        assert await cluster.bind("p", "a") == ""


@in_loop
async def test_shadow_counts_and_writes_nothing():
    async with scheduling(shadow=True, a=(2, 3)) as cluster:
        await cluster.create("fine", cpu="500m", on="a")
        await cluster.create("doomed", cpu=4, on="a")
        assert cluster.metric("shadow_preventable_total") == 1
        await cluster.create("p", cpu=1)
        assert "--shadow" in await cluster.bind("p", "a")
        assert cluster.writes == []


@in_loop
async def test_malformed_requests_get_400():
    async with scheduling(a=(7, 8)) as cluster:
        for verb in ("filter", "prioritize", "bind", "preempt"):
            for body in ([], {}, {"Pod": {"metadata": {}, "spec": {}}, "NodeNames": []}):
                assert (await cluster.call(verb, body, expect=400))["Error"]
        assert (await cluster.filter(await cluster.create("p"), "a", "ghost"))["NodeNames"] == ["a"]


def test_an_open_address_needs_mutual_tls(numawise):
    done = numawise("scheduler", "--listen", "0.0.0.0:8888")
    assert (done.returncode, "--client-ca" in done.stderr) == (2, True)
