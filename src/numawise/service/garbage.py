"""How often a service looks for garbage."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_PROMPTLY, _SELDOM = 700, 100_000  # new objects between two searches


def collect_promptly() -> None:
    """At a command's pace, the cycles that each failed call leaves would pile up for hours."""
    gc.set_threshold(_PROMPTLY)


@contextmanager
def loading() -> Iterator[None]:
    """While a large cluster is read, it would be searched again and again for nothing."""
    gc.set_threshold(_SELDOM)
    try:
        yield
    finally:
        collect_promptly()
