import asyncio
from contextlib import aclosing

import pytest

from numawise.formats.objects.kinds import NODES
from numawise.kube import lists
from numawise.kube import watch as module
from tests.kube.fake_api import fake_api, in_loop, status, until, watching


@pytest.fixture(autouse=True)
def small_and_quick(monkeypatch):
    monkeypatch.setattr(lists, "PAGE_SIZE", 2)
    monkeypatch.setattr(module, "FIRST_PAUSE", 0.005)
    monkeypatch.setattr(module, "LONGEST_PAUSE", 0.02)


@in_loop
async def test_pages_then_changes_of_any_length():
    async with fake_api() as (server, api):
        for name in "abcde":
            server.put(name)
        async with watching(api, NODES, field_selector="x=y") as watch:
            await watch.synced.wait()
            assert watch.seen == list("abcde")
            server.put("a", note="x" * 3_000_000)
            server.delete("b")
            await until(lambda: watch.seen[5:] == ["a", "-b"])
    assert len(watch.latest["a"]["note"]) == 3_000_000
    assert [request.query["fieldSelector"] for request in server.requests] == ["x=y"] * 4


@pytest.mark.parametrize("fault", ["410 event", "410 status", "garbled", "restart"])
@in_loop
async def test_a_relist_delivers_only_what_changed(fault):
    async with fake_api() as (server, api):
        for name in ("same", "changed", "replaced", "gone"):
            server.put(name)
        async with watching(api, NODES) as watch:
            await until(lambda: server.streams)
            server.send("<html>\n" if fault == "garbled" else "\n")
            server.silent = True
            server.put("changed")
            server.put("replaced", uid="other")
            server.delete("gone")
            server.put("new")
            if fault == "410 status":
                server.intercept = lambda r: status(410) if "4" in r.query.values() else None
            elif fault != "garbled":
                server.compact()
            if fault == "restart":
                await server.stop()
                await asyncio.sleep(0.05)
                await server.start()
            server.close_streams()
            await until(lambda: "-gone" in watch.seen)
    assert watch.seen[4:] == ["changed", "-replaced", "replaced", "new", "-gone"]
    assert server.lists == 2


@in_loop
async def test_a_list_that_expires_starts_again():
    async with fake_api() as (server, api):
        for name in "abc":
            server.put(name)

        def expire(request):
            if "continue" in request.query and "a" in server.objects:
                server.delete("a")
                return status(410)
            return None

        server.intercept = expire
        async with watching(api, NODES) as watch:
            await watch.synced.wait()
    assert watch.seen == ["a", "b", "c", "-a"]


@in_loop
async def test_a_stream_cut_in_mid_line_resumes_from_its_bookmark():
    async with fake_api() as (server, api), watching(api, NODES) as watch:
        await until(lambda: server.streams)
        server.emit("BOOKMARK")
        server.compact()
        server.send('{"type": "MODI')
        server.close_streams()
        server.put("a")
        await until(lambda: watch.seen)
    assert (watch.seen, server.lists) == (["a"], 1)


@in_loop
async def test_a_silent_stream_is_replaced(monkeypatch):
    monkeypatch.setattr(module, "STREAM_SECONDS", 0)
    monkeypatch.setattr(module, "SILENCE_MARGIN", 0.1)
    async with fake_api() as (server, api), watching(api, NODES) as watch:
        await until(lambda: server.streams)
        server.silent = True
        server.put("a")
        await until(lambda: watch.seen)
    assert (watch.seen, server.lists) == (["a"], 1)


@in_loop
async def test_a_rotated_token_is_picked_up():
    async with fake_api() as (server, api), watching(api, NODES) as watch:
        await until(lambda: server.streams)
        server.token = server.issued = "second"
        server.close_streams()
        server.put("a")
        await until(lambda: watch.seen)
    assert watch.seen == ["a"]


@in_loop
async def test_catching_up_overtakes_a_lagging_stream_and_never_goes_back():
    async with fake_api() as (server, api), watching(api, NODES) as watch:
        await until(lambda: server.streams)
        server.silent = True
        server.put("a", turn=1)
        server.put("a", turn=2)
        await asyncio.gather(watch.catch_up(), watch.catch_up())
        assert (watch.seen, watch.latest["a"]["turn"]) == (["a"], 2)
        server.silent = False
        server.put("b")
        await until(lambda: "b" in watch.seen)
    assert (watch.seen, server.lists) == (["a", "b"], 2)


@in_loop
async def test_a_list_under_way_does_not_count_as_catching_up():
    async with fake_api() as (server, api):
        for name in "abcdefgh":
            server.put(name)
        async with watching(api, NODES) as watch:
            while not watch.seen:
                await asyncio.sleep(0)
            assert not watch.synced.is_set()
            server.put("late")
            await watch.catch_up()
            assert watch.seen[-1] == "late"


@pytest.mark.parametrize(("code", "warnings"), [(404, 0), (403, 1)])
@in_loop
async def test_an_optional_kind_is_empty_until_it_appears(code, warnings, caplog):
    async with fake_api() as (server, api):
        server.intercept = lambda _: status(code)
        server.put("a")
        async with watching(api, NODES, optional=True) as watch, watching(api, NODES) as needed:
            await watch.synced.wait()
            await watch.catch_up()
            await until(lambda: server.lists > 8)
            assert not watch.seen and not needed.synced.is_set()
            server.intercept = lambda _: None
            await until(lambda: watch.seen == needed.seen == ["a"])
    assert sum(record.levelname == "WARNING" for record in caplog.records) == warnings + 1


@in_loop
async def test_a_denial_is_logged_only_once_the_kind_is_needed(monkeypatch, caplog):
    monkeypatch.setattr(module, "_UNNEEDED_PAUSE", 0.01)
    needed = []
    async with fake_api() as (server, api):
        server.intercept = lambda _: status(403)
        async with watching(api, NODES, optional=True, needed=lambda: bool(needed)):
            await until(lambda: server.lists > 2)
            assert not caplog.records
            needed.append(True)
            await until(lambda: caplog.records)


@in_loop
async def test_only_a_persistent_denial_empties_an_optional_kind(monkeypatch):
    async with fake_api() as (server, api), watching(api, NODES, optional=True) as watch:
        server.put("a")
        await until(lambda: server.streams)
        server.intercept = lambda _: status(403)
        server.close_streams()
        await until(lambda: server.lists > 3)
        assert watch.seen == ["a"]
        monkeypatch.setattr(module, "ABSENCE_SECONDS", 0)
        await until(lambda: watch.seen == ["a", "-a"])


@in_loop
async def test_a_failing_handler_is_logged_and_the_watch_goes_on(caplog):
    async with fake_api() as (server, api), watching(api, NODES) as watch:
        watch.latest = None
        server.put("a")
        server.put("b")
        await until(lambda: watch.seen == ["a", "b"])
    assert [record.key for record in caplog.records if record.exc_info] == ["a", "b"]


@in_loop
async def test_the_next_page_is_asked_for_while_the_caller_has_this_one():
    async with fake_api() as (server, api):
        for name in "abcde":
            server.put(name)
        async with aclosing(lists.pages(api, NODES)) as pages:
            assert len((await anext(pages)).items) == 2
            await until(lambda: len(server.requests) == 2)
            assert [len(page.items) async for page in pages] == [2, 1]
    assert len(server.requests) == 3
