"""The resident memory of our services over a soak."""

import re
from collections import defaultdict
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import median

PARTS = 8
MOST_GROWTH = 0.02


class Memory:
    def __init__(self, targets):
        self._targets, self._samples = targets, defaultdict(list)

    def sample(self):
        for target in self._targets:
            with suppress(OSError):
                status = Path(f"/proc/{target.popen.pid}/status").read_text()
                self._samples[target] += map(int, re.findall(r"VmRSS:\s*(\d+)", status))

    def _parts(self, target):
        """The median of each part of the samples, in MiB."""
        kib = self._samples[target]
        ends = [len(kib) * n // PARTS for n in range(PARTS + 1)]
        return [median(kib[start:end]) / 1024 for start, end in pairwise(ends)]

    def check(self, journal):
        """Compare peaks, because a scheduler takes a few MiB more while it leads."""
        for target in (target for target in self._targets if target.spared):
            parts = self._parts(target)
            early, late = max(parts[: PARTS // 2 + 1]), max(parts[PARTS // 2 + 1 :])
            if late > early * (1 + MOST_GROWTH):
                journal.violation("memory", f"{target.name}: {early:.1f} MiB, then {late:.1f}")

    def lines(self):
        for target in self._targets:
            figures = ", ".join(f"{mib:.1f}" for mib in self._parts(target))
            life = "never killed" if target.spared else "restarted"
            yield f"MiB by eighth, {target.name} ({life}): {figures}"
