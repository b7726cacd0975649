import asyncio

from numawise.model.resources import parse_amount
from numawise.service import caches
from tests.kube.fake_api import in_loop, until


@in_loop
async def test_large_caches_are_emptied_again_and_again(monkeypatch):
    monkeypatch.setattr(caches, "ROUND_SECONDS", 0.01)
    forgetting = asyncio.create_task(caches.forget_in_turn())
    for _ in range(2):
        parse_amount("cpu", "3")
        assert parse_amount.cache_info().currsize
        await until(lambda: not parse_amount.cache_info().currsize)
    forgetting.cancel()
