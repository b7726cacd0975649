import pytest
from aiohttp import web

from numawise.formats.objects.kinds import NODES
from numawise.kube import lists
from numawise.kube.client import ApiError
from tests.kube.fake_api import fake_api, in_loop, status, until, watching


def page(items, token=""):
    return web.json_response({"metadata": {"continue": token}, "items": items})


def expired(token):
    body = {"kind": "Status", "code": 410, "reason": "Expired", "metadata": {"continue": token}}
    return web.json_response(body, status=410)


async def listed(answers, **options):
    async with fake_api() as (server, api):
        server.intercept = lambda _: answers.pop(0)
        found = [one async for one in lists.pages(api, NODES, **options)]
    items = [int(bytes(raw)) for one in found for raw in one.items or ()]
    return items, [request.query.get("continue") for request in server.requests]


@in_loop
async def test_an_empty_page_is_not_the_end():
    answers = [page([], "a"), page(None, "b"), page([1])]
    assert await listed(answers) == ([1], [None, "a", "b"])


@in_loop
async def test_an_expired_list_goes_on_where_the_server_says():
    answers = [page([1], "old"), expired("new"), page([2])]
    assert await listed(answers) == ([1, 2], [None, "old", "new"])


@pytest.mark.parametrize(("token", "snapshot"), [("new", True), ("", False), ("old", False)])
@in_loop
async def test_an_expired_list_that_cannot_resume_fails(token, snapshot):
    with pytest.raises(ApiError, match="410 Expired"):
        await listed([page([1], "old"), expired(token)], snapshot=snapshot)


@in_loop
async def test_a_starting_server_is_waited_for_but_not_with_a_write():
    def starting():
        return status(503, "ServiceUnavailable", **{"Retry-After": "1"})

    assert await listed([starting(), page([1])]) == ([1], [None, None])
    async with fake_api() as (server, api):
        server.intercept = lambda _: starting()
        with pytest.raises(ApiError, match="503"):
            await api.request("POST", NODES.path(), {})
        assert len(server.requests) == 1


@in_loop
async def test_a_watch_that_is_turned_away_waits_as_long_as_it_is_told():
    times = []

    def busy_once(request):
        if "watch" in request.query:
            times.append(request.task.get_loop().time())
            return status(429, **{"Retry-After": "1"}) if len(times) == 1 else None
        return None

    async with fake_api() as (server, api):
        server.intercept = busy_once
        async with watching(api, NODES):
            await until(lambda: server.streams)
    assert times[1] - times[0] >= 1 and server.lists == 1
