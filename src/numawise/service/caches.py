"""Keeping a service's memory in step with its recent work, and not with its age.

The caches of pure functions are sized for the largest cluster. Elsewhere they would fill for hours
with pods and states that never come again.
"""

import asyncio
import sys
from collections.abc import Callable
from functools import cache

ROUND_SECONDS = 240.0
_CACHE = type(cache(int))
_LARGE = 1024  # smaller ones fill soon, or hold what is costly to make


async def forget_in_turn() -> None:
    """Empty each large cache once a round, one at a time, so that no request finds all cold."""
    while True:
        clears = _large_caches()
        await asyncio.sleep(pause := ROUND_SECONDS / (len(clears) + 1))
        for clear in clears:
            clear()
            await asyncio.sleep(pause)


def _large_caches() -> list[Callable[[], None]]:
    ours = (module for name, module in sys.modules.copy().items() if name.startswith("numawise."))
    values = (value for module in ours for value in vars(module).values())
    caches = dict.fromkeys(one for one in values if isinstance(one, _CACHE))
    return [one.cache_clear for one in caches if (one.cache_info().maxsize or 0) >= _LARGE]
