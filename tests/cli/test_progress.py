import io
import threading
import time

import pytest

from numawise.cli.views import progress as bars
from numawise.cli.views.output import note
from numawise.cli.views.progress import progress, with_progress


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def wait_for(self, text):
        deadline = time.monotonic() + 60
        while text not in self.getvalue():
            assert time.monotonic() < deadline, self.getvalue()
            time.sleep(0.01)


@pytest.fixture
def terminal(monkeypatch):
    def attached(delay):
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(bars, "_DELAY_SECONDS", delay)
        monkeypatch.setattr(bars, "_FRAME_SECONDS", 0.01)
        monkeypatch.setattr("sys.stderr", made := Terminal())
        return made

    return attached


def test_long_work_shows_its_count_keeps_notes_and_leaves_no_bar(terminal):
    screen = terminal(delay=0)
    with progress("Placing pods", 2000) as advance:
        advance()
        screen.wait_for("1 of 2,000 in")
        note("warning: [bold]" + "x " * 60)
    assert "warning: [bold]" + "x " * 60 in screen.getvalue()
    assert screen.getvalue().endswith("\x1b[2K")


def test_short_work_shows_nothing(terminal):
    screen = terminal(delay=60)
    assert list(with_progress("Reading", "abc")) == ["a", "b", "c"]
    assert not screen.getvalue()


def test_nothing_runs_without_a_terminal_or_while_the_source_may_ask(terminal):
    def threads():
        yield threading.active_count()
        yield threading.active_count()

    before = threading.active_count()
    assert list(with_progress("Reading", threads())) == [before, before]
    terminal(delay=60)
    assert list(with_progress("Listing", threads(), may_ask=True)) == [before, before + 1]
