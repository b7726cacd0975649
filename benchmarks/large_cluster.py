"""A made-up API server for a large cluster: python -m benchmarks.large_cluster PORT NODES

Objects are made from templates as they are asked for. Leases are renewed every 10 s. A POST to
/expire gives every object a new version and ends every watch with 410; a GET of /watches says how
many have started since.
"""

import asyncio
import json
import sys
from datetime import UTC, datetime
from itertools import count
from random import Random

from aiohttp import web

from numawise.formats.objects.pods import parse_pod
from numawise.formats.reports.node_topology import node_topology
from numawise.model.cluster import Report, ReportKind
from tests.builders import GPU, make_devices, make_machine, make_node, running

PODS_PER_NODE, PINNED_PER_NODE, PENDING = 30, 10, 200
WATCHED = "pods", "nodes", "leases", "nodetopologies"
_LAYOUTS, _APPS, _RENEW_SECONDS = 100, 1000, 10
_THEN = "2025-01-31T12:00:00Z"


def node_name(number):
    return f"node-{number:06}"


def _container(name, resources):
    probe = {"httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10}
    return {
        "name": name,
        "image": f"example.com/team/{name}:1.2.3",
        "env": [{"name": f"SETTING_{n}", "value": "x" * 24} for n in range(12)],
        "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
        "resources": resources,
        "volumeMounts": [{"name": "config", "mountPath": "/etc/app", "readOnly": True}],
        "livenessProbe": probe,
        "readinessProbe": probe,
    }


def _pod(app, number, *, pinned):
    """One of a ReplicaSet, with the fields that the API server and the kubelet add."""
    name, rng = f"app-{app}", Random(app)
    asks = {"cpu": f"{rng.randrange(1, 20) * 50}m", "memory": f"{rng.randrange(1, 32) * 64}Mi"}
    if pinned:
        asks |= {"cpu": str(rng.choice((1, 2, 4)))} | ({GPU: "1"} if number < 2 else {})
    containers = [_container(name, {"requests": asks} | ({"limits": asks} if pinned else {}))]
    if not pinned and app % 3 == 0:
        containers.append(_container("proxy", {"requests": {"cpu": "100m", "memory": "64Mi"}}))
    taints = "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"
    stages = "PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"
    owned = {f'k:{{"name":"SETTING_{n}"}}': {".": {}, "f:value": {}} for n in range(16)}
    return {
        "metadata": {
            "name": f"{name}-7c9d8f6b5-@NODE-{number}",
            "namespace": f"team-{app % 50}",
            "uid": f"{number:08x}-5f1c-4b7e-9a3d-000000@NODE",
            "resourceVersion": "@VERSION",
            "creationTimestamp": _THEN,
            "labels": {"app": name, "pod-template-hash": "7c9d8f6b5", "tier": "backend"},
            "annotations": {"prometheus.io/scrape": "true"},
            "ownerReferences": [{"kind": "ReplicaSet", "name": name, "controller": True}],
            "managedFields": [{"manager": m, "fieldsV1": owned} for m in ("controller", "kubelet")],
        },
        "spec": {
            "nodeName": "node-@NODE",
            "schedulerName": "numawise" if pinned else "default-scheduler",
            "priority": 0,
            "containers": containers,
            "volumes": [{"name": "config", "configMap": {"name": name}}],
            "tolerations": [
                {"key": t, "operator": "Exists", "effect": "NoExecute"} for t in taints
            ],
        },
        "status": {
            "phase": "Running",
            "conditions": [
                {"type": one, "status": "True", "lastTransitionTime": _THEN} for one in stages
            ],
            "containerStatuses": [
                {key: one[key] for key in ("name", "image", "resources", "volumeMounts")}
                | {"containerID": "containerd://" + "c" * 64, "imageID": "sha256:" + "d" * 64}
                for one in containers
            ],
        },
    }


def pending_pod(number):
    """In JSON. Every other one needs alignment."""
    pod = _pod(number, PODS_PER_NODE, pinned=number % 2)
    pod["spec"] |= {"nodeName": "", "schedulerName": "numawise"}
    return _filled(json.dumps(pod | {"status": {"phase": "Pending"}}), number, 1)


def _filled(template, number, version):
    return template.replace("@NODE", f"{number:06}").replace("@VERSION", str(version))


def _layout(number):
    """The templates for one node, by kind."""
    apps = enumerate(Random(number).choices(range(_APPS), k=PODS_PER_NODE))
    pods = [_pod(app, n, pinned=n < PINNED_PER_NODE) for n, app in apps]
    pinned = [parse_pod(one) for one in pods[:PINNED_PER_NODE]]
    empty = make_node(make_machine((16, 16), 2), make_devices(0, 0, 1, 1), memory_gib=2)
    holders = tuple((one.key, one.full_name) for one in pinned)
    report = Report(ReportKind.NODE_TOPOLOGY, "", running(empty, *pinned), holders=holders)
    named = {"name": "node-@NODE", "uid": "@NODE", "resourceVersion": "@VERSION"}
    images = [{"names": [f"example.com/app-{n}@sha256:{'e' * 64}"]} for n in range(30)]
    allocatable = {"cpu": "63", "memory": "184Gi", "pods": "110", GPU: "4"}
    node = {
        "metadata": named | {"labels": {"kubernetes.io/hostname": "node-@NODE"}},
        "status": {"allocatable": allocatable, "capacity": allocatable, "images": images},
    }
    renewal = {"holderIdentity": "node-@NODE", "leaseDurationSeconds": 30, "renewTime": "@NOW"}
    lease = {"metadata": named | {"namespace": "numawise"}, "spec": renewal}
    objects = pods, [node], [lease], [node_topology(report) | {"metadata": named}]
    return {kind: list(map(json.dumps, some)) for kind, some in zip(WATCHED, objects, strict=True)}


class Server:
    def __init__(self, nodes):
        self._nodes, self._layouts = nodes, [_layout(number) for number in range(_LAYOUTS)]
        self._versions = count(2)
        self._version, self._expired, self._watches = 1, asyncio.Event(), 0

    def _objects(self, kind, numbers, version):
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        return [
            _filled(text.replace("@NOW", now) if kind == "leases" else text, number, version)
            for number in numbers
            for text in self._layouts[number % _LAYOUTS].get(kind, ())
        ]

    def _page(self, kind, query):
        first, each = int(query.get("continue", 0)), PODS_PER_NODE if kind == "pods" else 1
        end = min(first + max(int(query["limit"]) // each, 1), self._nodes) if kind else 0
        items = self._objects(kind, range(first, end), self._version)
        if kind == "pods" and not first:
            items += map(pending_pod, range(PENDING))
        more = str(end) if 0 < end < self._nodes else ""
        metadata = json.dumps({"resourceVersion": str(self._version), "continue": more})
        return web.Response(text=f'{{"metadata": {metadata}, "items": [{",".join(items)}]}}')

    async def _watch(self, kind, request):
        response, expired = web.StreamResponse(), self._expired
        self._watches += kind in WATCHED
        await response.prepare(request)
        steps = 10 * _RENEW_SECONDS
        for step in count():
            await asyncio.sleep(_RENEW_SECONDS / steps)
            if expired.is_set():
                break
            due = range(step % steps, self._nodes, steps) if kind == "leases" else ()
            renewed = self._objects(kind, due, next(self._versions))
            lines = "".join(f'{{"type": "MODIFIED", "object": {one}}}\n' for one in renewed)
            await response.write(lines.encode() or b"\n")
        await response.write(b'{"type": "ERROR", "object": {"code": 410}}\n')
        return response

    async def handle(self, request):
        kind, query = request.path.rpartition("/")[2], request.query
        if kind == "expire":
            self._expired.set()
            self._version, self._expired, self._watches = next(self._versions), asyncio.Event(), 0
        if kind == "watches":
            return web.json_response(self._watches)
        kind = kind if kind in WATCHED and "fieldSelector" not in query else ""
        if "watch" in query:
            return await self._watch(kind, request)
        return self._page(kind, query) if "limit" in query else web.json_response({})


if __name__ == "__main__":
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", Server(int(sys.argv[2])).handle)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), handler_cancellation=True)
