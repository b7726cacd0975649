"""What happened in a soak, in order. A violation is noted, and the run goes on."""

import time
import traceback
from contextlib import contextmanager

from oracle.cluster import wait_for


class Journal:
    def __init__(self, path):
        self.path, self.violations = path, []

    def note(self, text, show=False):
        now = time.time()
        line = f"{time.strftime('%H:%M:%S', time.localtime(now))}.{int(now % 1 * 10)} {text}"
        with self.path.open("a") as file:
            print(line, file=file)
        if show:
            print(line, flush=True)

    def violation(self, check, text):
        self.violations.append((check, text))
        self.note(f"VIOLATION {check}: {text}", show=True)

    @contextmanager
    def surviving(self):
        try:
            yield
        except Exception:
            self.violation("rig", traceback.format_exc())

    def expect_none(self, check, find, timeout):
        """`find` lists what is wrong. Whatever it still lists after `timeout` is a violation."""
        try:
            wait_for(check, lambda: not find(), timeout)
        except TimeoutError:
            for text in find():
                self.violation(check, text)
