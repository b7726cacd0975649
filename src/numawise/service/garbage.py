"""When the services collect garbage, and return what it took."""

import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_PROMPTLY, _SELDOM = 700, 100_000  # new objects between two collections


def collect_promptly() -> None:
    """Collect often. At the CLI's threshold, cycles from failed calls would pile up for hours."""
    gc.set_threshold(_PROMPTLY)


def set_aside() -> None:
    """Spare all that exists now from later collections, each of which would pause to scan it.

    These objects are still freed when nothing refers to them, unless they are in a cycle.
    """
    gc.collect()
    gc.freeze()


@contextmanager
def loading() -> Iterator[None]:
    """Collect rarely while a large cluster loads, since each pass would rescan it for nothing."""
    gc.set_threshold(_SELDOM)
    try:
        yield
        gc.freeze()  # as `set_aside` does, but collecting first would take a second
    finally:
        collect_promptly()


def give_back() -> None:
    """Return free pages to the kernel. glibc would keep the most that any relist has needed."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # musl has no such call
            ctypes.CDLL(None).malloc_trim(0)
