"""The resident memory of our services over a soak."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median

MOST_GROWTH = 0.10  # from the second quarter of the run to the last; the first fills caches


class Memory:
    def __init__(self, targets):
        self._targets, self._samples = targets, defaultdict(list)

    def sample(self):
        for target in self._targets:
            with suppress(OSError):
                status = Path(f"/proc/{target.popen.pid}/status").read_text()
                self._samples[target] += map(int, re.findall(r"VmRSS:\s*(\d+)", status))

    def quarters(self, target):
        """The median of each quarter of the samples, in MiB."""
        kib = self._samples[target]
        return [median(kib[len(kib) * n // 4 : len(kib) * (n + 1) // 4]) / 1024 for n in range(4)]

    def check(self, journal):
        for target in (target for target in self._targets if target.spared):
            _, early, _, late = self.quarters(target)
            if late > early * (1 + MOST_GROWTH):
                journal.violation("memory", f"{target.name}: {early:.1f} MiB, then {late:.1f}")

    def lines(self):
        for target in self._targets:
            figures = ", ".join(f"{mib:.1f}" for mib in self.quarters(target))
            life = "never killed" if target.spared else "restarted"
            yield f"MiB by quarter, {target.name} ({life}): {figures}"
