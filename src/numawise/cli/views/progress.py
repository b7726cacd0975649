"""A bar for long work. It is drawn only on a terminal, after a second, and is gone afterwards."""

import atexit
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")

_DELAY_SECONDS = 1.0
_FRAME_SECONDS = 0.2


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Give a function that counts one step. Work that counts none shows only its time."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    bar = _Bar(title, total)
    bar.start()
    atexit.register(bar.end)  # an error leaves the generator of `with_progress` unfinished
    try:
        yield bar.advance
    finally:
        bar.end()


def with_progress(title: str, things: Iterable[T], *, may_ask: bool = False) -> Iterator[T]:
    """Count things as they pass. Until the first, a source that `may_ask` has the terminal."""
    rest = iter(things)
    first = list(islice(rest, may_ask))
    with progress(title) as advance:
        for one in chain(first, rest):
            advance()
            yield one


class _Bar(threading.Thread):
    def __init__(self, title: str, total: int | None) -> None:
        super().__init__(daemon=True)
        self._title, self._total, self._steps = title, total, 0
        self._ended = threading.Event()

    def advance(self) -> None:
        self._steps += 1

    def end(self) -> None:
        self._ended.set()
        self.join()

    def run(self) -> None:
        began = time.monotonic()
        if self._ended.wait(_DELAY_SECONDS):
            return
        # An import makes thousands of system calls, and after each this thread waits its turn.
        usual = sys.getswitchinterval()
        sys.setswitchinterval(usual / 100)
        from rich.console import Console
        from rich.progress import BarColumn, Progress

        sys.setswitchinterval(usual)
        console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        if not console.is_interactive:
            return
        columns = self._title, BarColumn(), "{task.description}"
        with Progress(
            *columns, console=console, transient=True, auto_refresh=False, redirect_stdout=False
        ) as bar:
            task = bar.add_task("", total=self._total)
            while not self._ended.is_set():
                said = f"{self._count()}{time.monotonic() - began:.0f} s"
                bar.update(task, completed=self._steps, description=said, refresh=True)
                self._ended.wait(_FRAME_SECONDS)

    def _count(self) -> str:
        if self._total:
            return f"{self._steps:,} of {self._total:,} in "
        return f"{self._steps:,} in " if self._steps else ""
