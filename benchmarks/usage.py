"""What a process has used."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path


def cpu_seconds(pid):
    return time.clock_gettime(~pid << 3 | 2)  # the id of that process's CPU clock


def peak_mib(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def _children_cpu():
    times = os.times()
    return times.children_user + times.children_system


def timed_answer(*arguments):
    """Run a whole command in a process of its own. Return its JSON, wall time and CPU time.

    In a terminal its progress bar shows.
    """
    command = [sys.executable, "-m", "numawise", *arguments, "-o", "json"]
    started, cpu_before = time.perf_counter(), _children_cpu()
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    seconds, used = time.perf_counter() - started, _children_cpu() - cpu_before
    if done.returncode not in (0, 1) or not done.stdout:
        raise RuntimeError(f"numawise {arguments[0]} failed with status {done.returncode}")
    return json.loads(done.stdout), seconds, used
