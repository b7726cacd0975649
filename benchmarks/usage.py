"""What a running process has used."""

import re
import time
from pathlib import Path


def cpu_seconds(pid):
    return time.clock_gettime(~pid << 3 | 2)  # the id of that process's CPU clock


def peak_mib(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024
