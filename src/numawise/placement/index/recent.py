"""A cache that keeps the values most recently used."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TypeVar

_Value = TypeVar("_Value")


def recent(
    cache: OrderedDict[Hashable, _Value],
    key: Hashable,
    new: Callable[[], _Value],
    most: int,
) -> _Value:
    """Look up or make a value; the one least recently used gives way."""
    if (value := cache.get(key)) is not None:
        cache.move_to_end(key)
        return value
    value = cache[key] = new()
    if len(cache) > most:
        cache.popitem(last=False)
    return value
