"""The extender over HTTP, against an API server that keeps a list for each path."""

import asyncio
import json
import time
from collections import deque
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import aiohttp
from aiohttp import web

from numawise.kube.client import connect_with
from numawise.kube.credentials import Credentials
from numawise.placement.index.strategy import DEFAULT_STRATEGY
from numawise.scheduler.extender.routes import extender_routes
from numawise.scheduler.service import Scheduler, Settings
from numawise.scheduler.volcano.routes import VolcanoRoutes
from numawise.service import serve
from tests.cluster_files import node, nrt, pod
from tests.kube.fake_api import FakeApi, status, until


class Cluster:
    def __init__(self):
        self.kinds, self.writes, self.failures = {}, [], []
        self.denied = {}

    def kind(self, plural):
        return self.kinds.setdefault(plural, FakeApi())

    def put(self, plural, document):
        kind, metadata = self.kind(plural), document["metadata"]
        stamp = {"uid": metadata["name"], "resourceVersion": str(len(kind.history) + 1)}
        document = kind.objects[metadata["name"]] = document | {"metadata": metadata | stamp}
        kind.history.append({"type": "MODIFIED", "object": document})
        kind.send(json.dumps(kind.history[-1]) + "\n")
        return document

    def delete(self, name):
        self.kind("pods").delete(name)

    def wrote(self, subresource):
        """The pods that were written to that way, leaving out dry runs."""
        real = (p for p, body in self.writes if not body.get("deleteOptions", {}).get("dryRun"))
        return [path.partition("/")[0] for path in real if path.endswith(f"/{subresource}")]

    def nominations(self):
        return [body["status"]["nominatedNodeName"] for _, body in self.writes if "status" in body]

    def elect(self, holder, seconds=15):
        spec = {"leaseDurationSeconds": seconds, "renewTime": datetime.now(UTC).isoformat()}
        self.put(
            "election",
            {"metadata": {"name": "numawise"}, "spec": spec | {"holderIdentity": holder}},
        )

    async def handle(self, request):
        if request.method != "GET":
            self.writes.append((request.path.rpartition("/pods/")[2], await request.json()))
            code = self.failures.pop() if self.failures else self.denied.get(self.writes[-1][0])
            return status(code) if code else web.json_response({})
        if name := request.path.partition("/pods/")[2]:
            found = self.kind("pods").objects.get(name)
            return web.json_response(found) if found else status(404)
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
        await until(lambda: name in self.ledger.pods)
        return document

    async def too_large(self):
        return [await self.create(f"large-{number}", cpu=99) for number in range(6)]

    async def work_through(self, pods, seconds):
        """Try the pods as if that ended 30 s before so long a time, and let the time pass."""
        for one in pods:
            await self.filter(one, *self.ledger.names())
        backlog, now = self.ledger.backlog, time.monotonic()
        later = (one._replace(time=one.time + seconds - 30) for one in backlog._tries)
        backlog._tries = deque(later)
        for step in seconds - 30, seconds + 1:
            self.scheduler._housekeep(now + step)

    @property
    def ledger(self):
        return self.scheduler._ledger

    def metric(self, name, **labels):
        return self.scheduler.metrics.registry.get_sample_value(f"numawise_{name}", labels)


@asynccontextmanager
async def scheduling(shadow=False, cluster=None, choose_devices=False, **free):
    cluster = cluster or Cluster()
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
            choose_devices=choose_devices,
        )
        async with connect_with(load) as api, asyncio.TaskGroup() as tasks:
            others = asyncio.all_tasks()
            cluster.scheduler = scheduler = Scheduler(api, settings, tasks)
            tasks.create_task(scheduler.run())
            await until(lambda: scheduler.ready)
            async with (
                serve(
                    VolcanoRoutes(scheduler).beside(extender_routes(scheduler)), "127.0.0.1:0"
                ) as ours,
                aiohttp.ClientSession() as http,
            ):
                cluster.url, cluster.http = f"http://127.0.0.1:{ours}", http
                yield cluster
            for task in asyncio.all_tasks() - others:
                task.cancel()
