"""A made-up API server for a large cluster: python -m benchmarks.large_cluster PORT NODES

The objects are those of `benchmarks.dump_files`, so no two nodes are alike. Leases are renewed
every 10 s. A POST to /expire gives every object a new version and ends every watch with 410; a GET
of /watches says how many have started since. /pending has the pods that wait.
"""

import asyncio
import json
import sys
import zlib
from datetime import UTC, datetime
from itertools import chain, count, islice

import msgspec
from aiohttp import web

from benchmarks.dump_files import filled_nodes, pod_texts
from numawise.kube.lists import PAGE_SIZE

PODS_PER_NODE, PENDING = 30, 200
WATCHED = "pods", "nodes", "leases", "nodetopologies"
_RENEW_SECONDS = 10
_VERSION = b'"resourceVersion":"'


def node_name(number):
    return f"node-{number}"


def _text(value):
    return msgspec.json.encode(value).decode()


def _stored(value):
    return _text(value | {"metadata": value["metadata"] | {"resourceVersion": "1"}})


def _lease(name):
    spec = {"holderIdentity": name, "leaseDurationSeconds": 30, "renewTime": "@NOW"}
    return _stored({"metadata": {"name": name, "namespace": "numawise", "uid": name}, "spec": spec})


def _pages(texts):
    """They are kept compressed, as the pods alone would take most of a GiB."""
    texts = iter(texts)
    batches = iter(lambda: ",".join(islice(texts, PAGE_SIZE)), "")
    return [zlib.compress(batch.encode(), 1) for batch in batches]


def _current(objects, version):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ").encode()
    return objects.replace(_VERSION, b"%s%d" % (_VERSION, version)).replace(b"@NOW", now)


class Server:
    def __init__(self, size):
        nodes, pods, reports = zip(*filled_nodes(size), strict=True)
        waiting = pod_texts([own[0] for own in pods[:PENDING]], _text)
        self._pending = [text.replace("default-scheduler", "numawise") for text in waiting]
        bound = pod_texts([pod for own in pods for pod in own[1 : PODS_PER_NODE + 1]], _text)
        self._leases = [_lease(node["metadata"]["name"]) for node in nodes]
        texts = (
            chain(self._pending, bound),
            map(_stored, nodes),
            self._leases,
            map(_stored, reports),
        )
        self._pages = dict(zip(WATCHED, map(_pages, texts), strict=True))
        self._versions = count(2)
        self._version, self._expired, self._watches = 1, asyncio.Event(), 0

    def _page(self, kind, query):
        at, pages = int(query.get("continue", 0)), self._pages.get(kind, ())
        items = _current(zlib.decompress(pages[at]), self._version) if pages else b""
        more = str(at + 1) if at + 1 < len(pages) else ""
        metadata = json.dumps({"resourceVersion": str(self._version), "continue": more})
        return web.Response(body=b'{"metadata": %s, "items": [%s]}' % (metadata.encode(), items))

    async def _watch(self, kind, request):
        response, expired = web.StreamResponse(), self._expired
        self._watches += kind in WATCHED
        await response.prepare(request)
        steps = 10 * _RENEW_SECONDS
        for step in count():
            await asyncio.sleep(_RENEW_SECONDS / steps)
            if expired.is_set():
                break
            due = self._leases[step % steps :: steps] if kind == "leases" else ()
            lines = "".join(f'{{"type": "MODIFIED", "object": {one}}}\n' for one in due)
            await response.write(_current(lines.encode(), next(self._versions)) or b"\n")
        await response.write(b'{"type": "ERROR", "object": {"code": 410}}\n')
        return response

    async def handle(self, request):
        kind, query = request.path.rpartition("/")[2], request.query
        if kind == "expire":
            self._expired.set()
            self._version, self._expired, self._watches = next(self._versions), asyncio.Event(), 0
        if kind == "watches":
            return web.json_response(self._watches)
        if kind == "pending":
            return web.Response(text=f"[{','.join(self._pending)}]")
        kind = kind if kind in WATCHED and "fieldSelector" not in query else ""
        if "watch" in query:
            return await self._watch(kind, request)
        return self._page(kind, query) if "limit" in query else web.json_response({})


if __name__ == "__main__":
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", Server(int(sys.argv[2])).handle)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), handler_cancellation=True)
