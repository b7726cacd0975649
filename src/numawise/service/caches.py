"""Keeping a service's memory in step with its recent work, and not with its age.

The caches of pure functions are sized for the largest cluster. Elsewhere they would fill for hours
with pods and states that never come again.
"""

import asyncio
import sys
from functools import cache
from typing import Any

from numawise.service.garbage import give_back

ROUND_SECONDS = 60.0
_CACHE = type(cache(int))
_LARGE = 1024  # smaller ones fill soon, or hold what is costly to make
_MOST_GROWTH = 1.5


async def forget_in_turn() -> None:
    """Empty each large cache that outgrows its first round, so one with an entry per node stays.

    They are visited one at a time, so that no request finds them all cold.
    """
    first_sizes: dict[Any, int] = {}
    while True:
        caches = _large_caches()
        await asyncio.sleep(pause := ROUND_SECONDS / (len(caches) + 1))
        give_back()
        for one in caches:
            size = one.cache_info().currsize
            if size > _MOST_GROWTH * first_sizes.setdefault(one, size):
                one.cache_clear()
                del first_sizes[one]
            await asyncio.sleep(pause)


def _large_caches() -> list[Any]:
    ours = (module for name, module in sys.modules.copy().items() if name.startswith("numawise."))
    values = (value for module in ours for value in vars(module).values())
    caches = dict.fromkeys(one for one in values if isinstance(one, _CACHE))
    return [one for one in caches if (one.cache_info().maxsize or 0) >= _LARGE]
