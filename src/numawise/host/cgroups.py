"""Access to cgroups, v1 or v2, under the cgroupfs or the systemd driver."""

import mmap
import os
from functools import lru_cache
from itertools import accumulate
from pathlib import Path

from numawise.model.errors import InputError
from numawise.model.idset import EMPTY, IdSet
from numawise.model.limits import PERIOD, UNLIMITED, Limits

_V1_NO_MEMORY_LIMIT = 1 << 62  # it shows the largest whole number of pages instead
_SHARES = range(2, 262_145)
_ids = lru_cache(maxsize=1024)(IdSet.parse)


def cgroup_path(name: str) -> str:
    """Turn a `cgroupsPath` or a pod's cgroup parent into a path below the root, or "" if none."""
    if name.count(":") == 2 and "/" not in name:
        parent, prefix, leaf = name.split(":")
        return f"{cgroup_path(parent or 'system.slice')}/{prefix}-{leaf}.scope".lstrip("/")
    if name.endswith(".slice") and "/" not in name:
        words = name.removesuffix(".slice").strip("-").split("-")
        return "/".join(f"{one}.slice" for one in accumulate(words, "{}-{}".format) if one)
    return "" if ".." in name.split("/") else name.strip("/")


class Cgroups:
    def __init__(self, root: Path) -> None:
        self._root, self._unified = root, (root / "cgroup.controllers").exists()
        if not self._unified and not (root / "cpuset").is_dir():
            raise InputError(f"{root}: no cgroups are mounted here; give --cgroup-root")

    def find(self, name: str) -> "Cgroup | None":
        """Return the cgroup, which need not exist yet, or None if the name gives no path."""
        path = cgroup_path(name)
        return Cgroup(str(self._root), path, self._unified) if path else None


class Cgroup:
    """Methods raise FileNotFoundError if the cgroup is gone, and OSError if the kernel refuses."""

    def __init__(self, root: str, path: str, unified: bool) -> None:
        self._root, self.path, self.unified = root, path, unified

    def read(self, wanted: Limits) -> Limits:
        """Return the current value of each setting that `wanted` has."""
        return Limits(
            _ids(self.text("cpuset.cpus")) if wanted.cpus else EMPTY,
            _ids(self.text("cpuset.mems")) if wanted.mems else EMPTY,
            None if wanted.quota is None else self._quota(),
            None if wanted.memory is None else self._memory(wanted.memory),
            None if wanted.idle is None else self._idle(wanted.idle),
        )

    def write(self, limits: Limits) -> None:
        if limits.cpus:
            self._put("cpuset.cpus", limits.cpus)
        if limits.mems:
            self._put("cpuset.mems", limits.mems)
        if limits.quota is not None:
            self._set_quota(limits.quota)
        if limits.idle is not None:
            self._put("cpu.idle", int(limits.idle))
        if limits.memory is not None and self.unified:
            self._put("memory.max", "max" if limits.memory == UNLIMITED else limits.memory)
        elif limits.memory is not None:
            self._put("memory.limit_in_bytes", limits.memory)

    def set_shares(self, shares: int) -> None:
        shares = min(max(shares, _SHARES[0]), _SHARES[-1])
        if self.unified:  # as the kubelet converts them for a pod
            self._put("cpu.weight", 1 + (shares - _SHARES[0]) * 9999 // (len(_SHARES) - 1))
        else:
            self._put("cpu.shares", shares)

    def text(self, file: str) -> str:
        """Read a short file of the cgroup. On v1, the file's name selects the hierarchy."""
        descriptor = os.open(self._file(file), os.O_RDONLY)  # polled, and open() costs thrice this
        try:
            return os.read(descriptor, 1 << 14).decode().strip()
        finally:
            os.close(descriptor)

    def _put(self, file: str, value: object) -> None:
        descriptor = os.open(self._file(file), os.O_WRONLY | os.O_TRUNC)
        try:
            os.write(descriptor, f"{value}\n".encode())
        except OSError as error:
            raise OSError(error.errno, f"{file} refuses {value}: {error.strerror}") from None
        finally:
            os.close(descriptor)

    def _file(self, file: str) -> str:
        hierarchy = "" if self.unified else file.partition(".")[0]
        return f"{self._root}/{hierarchy}/{self.path}/{file}"

    def _quota(self) -> int:
        quota, _, period = self.text("cpu.max" if self.unified else "cpu.cfs_quota_us").partition(
            " "
        )
        if quota in ("max", "-1"):
            return UNLIMITED
        return int(quota) * PERIOD // int(period or self.text("cpu.cfs_period_us"))

    def _set_quota(self, quota: int) -> None:
        if self.unified:
            self._put("cpu.max", "max" if quota == UNLIMITED else f"{quota} {PERIOD}")
            return
        if quota != UNLIMITED:
            self._put("cpu.cfs_period_us", PERIOD)
        self._put("cpu.cfs_quota_us", quota)

    def _memory(self, wanted: int) -> int:
        text = self.text("memory.max" if self.unified else "memory.limit_in_bytes")
        if text == "max" or int(text) >= _V1_NO_MEMORY_LIMIT:
            return UNLIMITED
        # The kernel rounds down to whole pages.
        return wanted if 0 <= wanted - int(text) < mmap.PAGESIZE else int(text)

    def _idle(self, wanted: bool) -> bool:
        try:
            return self.text("cpu.idle") == "1"
        except FileNotFoundError:  # before Linux 5.15 there is nothing to set
            return wanted
