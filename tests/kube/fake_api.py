"""A fake API server for lists and watches, with injectable faults."""

import asyncio
import functools
import json
from contextlib import asynccontextmanager

from aiohttp import web

from numawise.kube.client import connect_with
from numawise.kube.credentials import Credentials
from numawise.kube.watch import Watch


def in_loop(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(asyncio.wait_for(test(*arguments, **fixtures), 120))

    return run


async def until(probe):
    async with asyncio.timeout(60):
        while not probe():
            await asyncio.sleep(0.005)


def status(code, reason="Failure", **headers):
    body = {"kind": "Status", "code": code, "reason": reason, "message": f"it is {reason}"}
    return web.json_response(body, status=code, headers=headers)


class FakeApi:
    """A server that returns the same objects at every path."""

    def __init__(self):
        self.token, self.port = "first", 0
        self.objects, self.history, self.snapshots = {}, [], []
        self.oldest = 0
        self.requests = []
        self.intercept = lambda request: None
        self.streams = set()
        self.silent = False

    async def start(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self.handle)
        self.runner = web.AppRunner(app, shutdown_timeout=0.01, handler_cancellation=True)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", self.port).start()
        self.port = self.runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}"

    async def stop(self):
        await self.runner.cleanup()

    def put(self, name, uid="u", **fields):
        self.objects[name] = self.emit("MODIFIED", name, uid, **fields)

    def delete(self, name):
        self.emit("DELETED", name, self.objects.pop(name)["metadata"]["uid"])

    def emit(self, kind, name="", uid="", **fields):
        metadata = {"name": name, "uid": uid, "resourceVersion": str(len(self.history) + 1)}
        self.history.append({"type": kind, "object": {"metadata": metadata, **fields}})
        self.send(json.dumps(self.history[-1]) + "\n")
        return self.history[-1]["object"]

    def send(self, text):
        for stream in () if self.silent else self.streams:
            stream.put_nowait(text)

    def close_streams(self):
        for stream in self.streams:
            stream.put_nowait(None)

    def compact(self):
        self.oldest = len(self.history)

    @property
    def lists(self):
        return sum("limit" in r.query and "continue" not in r.query for r in self.requests)

    async def handle(self, request):
        if request.path == "/version":
            return web.json_response({})
        request.sent = await request.read()
        self.requests.append(request)
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            return status(401, "Unauthorized")
        if (response := self.intercept(request)) is not None:
            return response
        if request.method != "GET":
            return web.json_response({})
        return await self.stream(request) if "watch" in request.query else self.page(request.query)

    def page(self, query):
        if "continue" not in query:
            self.snapshots.append((str(len(self.history)), list(self.objects.values())))
        number, start = json.loads(query.get("continue", f"[{len(self.snapshots) - 1}, 0]"))
        (version, items), end = self.snapshots[number], start + int(query["limit"])
        more = {"continue": json.dumps([number, end])} if end < len(items) else {}
        metadata = {"resourceVersion": version} | more
        return web.json_response({"metadata": metadata, "items": items[start:end]})

    async def stream(self, request):
        since, queue = int(request.query["resourceVersion"]), asyncio.Queue()
        if since < self.oldest:
            gone = {"type": "ERROR", "object": {"code": 410, "reason": "Expired"}}
            return web.Response(text=json.dumps(gone) + "\n")
        for event in self.history[since:]:
            queue.put_nowait(json.dumps(event) + "\n")
        self.streams.add(queue)
        try:
            response = web.StreamResponse()
            await response.prepare(request)
            while text := await queue.get():
                await response.write(text.encode())
            return response
        finally:
            self.streams.discard(queue)


@asynccontextmanager
async def fake_api(monkeypatch=None):
    """Yield the server, and a client whose token is `server.issued`.

    With `monkeypatch`, it is also the live cluster that commands find.
    """
    server = FakeApi()
    server.issued = server.token
    await server.start()

    async def load():
        return Credentials(server.url, f"Bearer {server.issued}")

    if monkeypatch:
        monkeypatch.setattr("numawise.kube.client.find_credentials", lambda *_: load)
    try:
        async with connect_with(load) as api:
            yield server, api
    finally:
        await server.stop()


@asynccontextmanager
async def watching(api, kind, **options):
    """Yield a running watch. Its `seen` lists each key delivered, with a minus if deleted."""

    def on_change(key, raw):
        watch.seen.append(key if raw else f"-{key}")
        watch.latest[key] = raw and json.loads(raw)

    watch = Watch(api, kind, on_change, **options)
    watch.seen, watch.latest = [], {}
    async with asyncio.TaskGroup() as group:
        task = group.create_task(watch.run())
        yield watch
        task.cancel()
