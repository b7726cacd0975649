import asyncio
from functools import lru_cache

from numawise.service import caches
from tests.kube.fake_api import in_loop


@in_loop
async def test_a_cache_that_keeps_growing_is_emptied_and_a_steady_one_is_not(monkeypatch):
    growing, steady = (lru_cache(maxsize=8192)(str) for _ in range(2))
    monkeypatch.setattr(caches, "growing", growing, raising=False)
    monkeypatch.setattr(caches, "steady", steady, raising=False)
    monkeypatch.setattr(caches, "ROUND_SECONDS", 0)
    forgetting, rounds = asyncio.create_task(caches.forget_in_turn()), 10
    turns = len(caches._large_caches()) + 1
    for turn in range(rounds * turns):
        growing(turn), steady(turn % 2)
        await asyncio.sleep(0)
    forgetting.cancel()
    assert growing.cache_info().currsize <= 3 * turns
    assert steady.cache_info().hits >= (rounds - 2) * turns
