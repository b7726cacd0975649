import asyncio
import json

import pytest
from aiohttp import web

from numawise.formats.objects.kinds import LEASES, NODES, PODS
from numawise.kube import events
from numawise.kube.client import ApiError, connect_with
from numawise.kube.credentials import Credentials
from numawise.model.errors import InputError
from tests.kube.fake_api import fake_api, in_loop, status, until

PATH = PODS.path("ns", "a")


async def failure(call):
    with pytest.raises(ApiError) as caught:
        await call
    return caught.value


def test_api_paths_are_built_and_escaped():
    assert NODES.path() == "/api/v1/nodes"
    assert PODS.path("ns", "a", "binding") == "/api/v1/namespaces/ns/pods/a/binding"
    assert LEASES.path("ns", "a/b") == "/apis/coordination.k8s.io/v1/namespaces/ns/leases/a%2Fb"


@in_loop
async def test_a_write_is_repeated_with_a_new_token_only():
    async with fake_api() as (server, api):
        server.token = server.issued = "second"
        assert await api.merge_patch(PATH, {"a": 1}) == b"{}"
        sent = [(request.content_type, request.sent) for request in server.requests]
        assert sent == [("application/merge-patch+json", b'{"a":1}')] * 2
        server.token = "third"
        assert (await failure(api.request("POST", PATH))).status == 401
        assert len(server.requests) == 3


@in_loop
async def test_only_a_429_for_load_is_waited_out():
    def busy(seconds):
        return web.Response(status=429, text="Too many requests", headers={"Retry-After": seconds})

    answers = [status(429, "TooManyRequests", **{"Retry-After": "1"}), busy("60"), busy("1"), None]
    async with fake_api() as (server, api):
        server.intercept = lambda _: answers.pop(0)
        error = await failure(api.request("POST", f"{PATH}/eviction", {}))
        assert (error.status, error.reason, len(answers)) == (429, "TooManyRequests", 3)
        assert (await failure(api.request("POST", PATH, {}))).message == "Too many requests"
        assert await api.request("POST", PATH, {}) == b"{}"


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
@in_loop
async def test_a_write_without_an_answer_is_not_repeated(method):
    async with fake_api() as (server, api):
        server.intercept = lambda request: request.transport.abort()
        assert (await failure(api.request(method, PATH, {}))).status == 0
        assert len(server.requests) == 1


@in_loop
async def test_a_request_ends_at_its_timeout():
    async with fake_api() as (_, api):
        endless = {"watch": "true", "resourceVersion": 0}
        error = await failure(api.request("GET", PATH, params=endless, timeout=0.05))
    assert (error.status, str(error)) == (0, "no answer within 0.05 s")


@in_loop
async def test_no_server_is_bad_input():
    async with fake_api() as (server, _):
        pass

    async def load():
        return Credentials(server.url)

    with pytest.raises(InputError, match=f"cannot connect to {server.url}: connection refused"):
        async with connect_with(load):
            pass


@in_loop
async def test_events_are_neither_repeated_nor_unbounded(monkeypatch):
    monkeypatch.setattr(events, "BURST", 3)
    monkeypatch.setattr(events, "PER_SECOND", 0)
    async with fake_api() as (server, api):
        recorder = events.Recorder(api, "me")
        for message in "aabacde":
            recorder.record({"kind": "Pod", "name": "p", "namespace": "ns"}, "Why", message, True)
        await until(lambda: len(server.requests) >= 3)
        await asyncio.sleep(0.05)
    sent = [json.loads(request.sent) for request in server.requests]
    assert sorted((one["message"], one["type"]) for one in sent) == [(m, "Warning") for m in "abc"]
    assert server.requests[0].path == "/api/v1/namespaces/ns/events"
