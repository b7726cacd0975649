"""Usage and pressure, read from cgroups (v1 or v2), sysfs and procfs."""

import mmap
import os
import re
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from numawise.model.usage import NumaUsage, PodUsage, Usage

T = TypeVar("T")

MEMORY_SECONDS = 2.0
"""Memory is read less often than CPU load, since it changes slowly and costs more to read."""
SYSTEM_READINGS = 6
"""Daemons work in bursts and can run anywhere, so their use is a mean over several readings."""
WATERMARK_SECONDS = 60.0  # reading them takes each zone's lock
_POD = re.compile(r"(?:^|-)pod([0-9a-f_-]{32,36})(?:\.slice)?$")
_TIER = re.compile(r"(?:burstable|besteffort)(?:\.slice)?$")
_WATERMARK = re.compile(r"^Node (\d+), zone|^ +(min|high) +(\d+)$", re.MULTILINE)


class Unmeasurable(Exception):
    """The node as a whole cannot be measured."""


class _Counters(Struct, frozen=True):
    """Microseconds of CPU and stall time since each cgroup was created."""

    at: float
    system: int
    pods: dict[str, tuple[int | None, int | None]]
    memory_stalled: int | None


class UsageReader:
    def __init__(self, host_root: Path, cgroup_root: Path) -> None:
        self._host = host_root
        self._unified = (cgroup_root / "cgroup.controllers").exists()
        # v1 has no pressure files, but a v2 tree without controllers is usually mounted beside it.
        self._cpu, self._memory, self._pressure = (
            str(cgroup_root if self._unified else cgroup_root / name)
            for name in ("cpuacct", "memory", "unified")
        )
        self._kubepods = ""
        self._earlier: deque[_Counters] = deque(maxlen=SYSTEM_READINGS)
        self._memory_at = self._watermarks_at = float("-inf")
        self._numa: dict[int, NumaUsage] = {}
        self._working_sets: dict[str, dict[int, int] | None] = {}
        self._watermarks: Counter[tuple[int, str]] = Counter()

    def read(self, now: float) -> Usage | None:
        """Return the usage since the last good reading, or None without one. Raise Unmeasurable."""
        try:
            self._kubepods = self._kubepods or self._find_kubepods()
            pods = self._pod_cgroups()
            counters = self._counters(pods, now)
            self._read_memory(pods, now)
        except (OSError, ValueError, LookupError) as error:
            self._kubepods = ""
            self._earlier.clear()
            cause = f"a file lacks {error}" if isinstance(error, LookupError) else str(error)
            raise Unmeasurable(cause) from None
        usage = self._usage(counters) if self._earlier else None
        self._earlier.append(counters)
        return usage

    def _usage(self, counters: _Counters) -> Usage:
        first, last = self._earlier[0], self._earlier[-1]

        def rate(before: int | None, after: int | None) -> float | None:
            if before is None or after is None or after < before:
                return None
            return (after - before) / (counters.at - last.at) / 1e6

        pods = {}
        for uid, pair in counters.pods.items():
            used, stalled = map(rate, last.pods.get(uid, (None, None)), pair)
            millicpu = None if used is None else round(used * 1000)
            pods[uid] = PodUsage(millicpu, stalled and min(stalled, 1.0), self._working_sets[uid])
        system = max(counters.system - first.system, 0) / (counters.at - first.at) / 1e6
        stalled = rate(last.memory_stalled, counters.memory_stalled)
        return Usage(pods, round(system * 1000), self._numa, stalled)

    def _find_kubepods(self) -> str:
        """Find the kubepods cgroup under either cgroup driver, also below a `cgroupRoot`."""
        for pattern in ("*kubepods", "*kubepods.slice", "*/*kubepods", "*/*kubepods.slice"):
            for found in sorted(Path(self._cpu).glob(pattern)):
                return str(found.relative_to(self._cpu))
        raise FileNotFoundError(f"{self._cpu} has no kubepods cgroup")

    def _pod_cgroups(self) -> dict[str, str]:
        found, parents = {}, [self._kubepods]
        for parent in parents:
            for name in os.listdir(f"{self._cpu}/{parent}"):  # noqa: PTH208 - polled
                if match := _POD.search(name):
                    found[match[1].replace("_", "-")] = f"{parent}/{name}"
                elif _TIER.search(name):
                    parents.append(f"{parent}/{name}")
        return found

    def _counters(self, pods: dict[str, str], now: float) -> _Counters:
        # Not the sum of the pods, which would lose the last moments of those that have ended.
        system = self._cpu_time("") - self._cpu_time(self._kubepods)
        times = {
            uid: (
                _or_none(self._cpu_time, path),
                _or_none(_stall_time, f"{self._pressure}/{path}/cpu.pressure"),
            )
            for uid, path in pods.items()
        }
        stalled = _or_none(_stall_time, f"{self._host}/proc/pressure/memory")
        return _Counters(now, system, times, stalled)

    def _cpu_time(self, path: str) -> int:
        if self._unified:
            return _fields(f"{self._cpu}/{path}/cpu.stat")["usage_usec"]
        return int(_text(f"{self._cpu}/{path}/cpuacct.usage")) // 1000

    def _read_memory(self, pods: dict[str, str], now: float) -> None:
        if now - self._watermarks_at >= WATERMARK_SECONDS:
            self._watermarks = _watermarks((self._host / "proc/zoneinfo").read_text())
            self._watermarks_at = now
        known = self._working_sets
        if now - self._memory_at >= MEMORY_SECONDS:
            self._numa, self._memory_at, known = self._numa_usage(), now, {}
        self._working_sets = {
            uid: known[uid] if uid in known else _or_none(self._working_set, path)
            for uid, path in pods.items()
        }

    def _numa_usage(self) -> dict[int, NumaUsage]:
        files = (self._host / "sys/devices/system/node").glob("node[0-9]*/meminfo")
        by_node = {int(file.parent.name.removeprefix("node")): file for file in files}
        usage = {}
        for node, file in (by_node or {0: self._host / "proc/meminfo"}).items():
            pairs = re.findall(r"(\S+): +(\d+) kB", file.read_text())
            sizes = {name: int(size) << 10 for name, size in pairs}
            available = sizes["MemFree"] + sizes["Inactive(file)"]
            marks = self._watermarks[node, "min"], self._watermarks[node, "high"]
            usage[node] = NumaUsage(sizes["MemTotal"], available, *marks)
        return usage

    def _working_set(self, path: str) -> dict[int, int]:
        """Return the pod's working set as the kubelet counts it, split by NUMA node."""
        folder = f"{self._memory}/{path}"
        used, idle = (
            ("memory.current", "inactive_file")
            if self._unified
            else ("memory.usage_in_bytes", "total_inactive_file")
        )
        size = max(int(_text(f"{folder}/{used}")) - _fields(f"{folder}/memory.stat")[idle], 0)
        pages = _or_none(_pages, f"{folder}/memory.numa_stat") if len(self._numa) > 1 else None
        pages = pages or Counter(node for node, memory in self._numa.items() if memory.total)
        return {node: size * count // pages.total() for node, count in pages.items()}


def _or_none(read: Callable[[str], T], path: str) -> T | None:
    """Return what `read` gives, or None if the pod has ended or the kernel lacks the file."""
    try:
        return read(path)
    except (OSError, ValueError, LookupError):
        return None


def _text(file: str) -> str:
    descriptor = os.open(file, os.O_RDONLY)
    try:
        return os.read(descriptor, 1 << 16).decode()
    finally:
        os.close(descriptor)


def _fields(file: str) -> dict[str, int]:
    words = _text(file).split()
    return dict(zip(words[::2], map(int, words[1::2]), strict=True))


def _stall_time(file: str) -> int:
    """Return the total of a pressure file's first line, which is `some`."""
    return int(_text(file).split("total=")[1].split()[0])


def _pages(file: str) -> Counter[int]:
    """Return memory by NUMA node. Only the ratios count, since v1 gives pages and v2 bytes."""
    wanted = ("hierarchical_total=", "anon ", "active_file ", "shmem ")
    counts: Counter[int] = Counter()
    for line in _text(file).splitlines():
        for node, count in re.findall(r"N(\d+)=(\d+)", line) if line.startswith(wanted) else ():
            counts[int(node)] += int(count)
    return +counts


def _watermarks(zoneinfo: str) -> Counter[tuple[int, str]]:
    """Return the watermarks in bytes by NUMA node and name, summed over the zones."""
    marks: Counter[tuple[int, str]] = Counter()
    node = 0
    for header, name, pages in _WATERMARK.findall(zoneinfo):
        if header:
            node = int(header)
        else:
            marks[node, name] += int(pages) * mmap.PAGESIZE
    return marks
