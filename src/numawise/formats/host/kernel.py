"""Kernel data on containers and CPUs: cgroups, numa_maps, interrupts and isolation."""

import re
from collections import Counter
from collections.abc import Iterator

from numawise.formats.files.filetree import FileTree
from numawise.model.errors import InputError, located
from numawise.model.host import ContainerCgroup, Interrupt, Isolation
from numawise.model.idset import EMPTY, IdSet

CGROUPS = "sys/fs/cgroup"
CRUN_CHILD = "container"
"""Under systemd, crun runs a container in this child of its cgroup, and sets limits on both."""
_POD = re.compile(r"(?:^|-)pod([^.-][^.]*)(?:\.slice)?$")
_PARENT = re.compile(r"(?:kubepods|burstable|besteffort)(?:\.slice)?$")
_CONTAINER = re.compile(r"(?:cri-containerd-|crio-|docker-)?([^.]+)(?:\.scope)?")
_LOG = re.compile(r"([^_]+)_([^_]+)_(.+)-([0-9a-f]+)\.log")
_CPU_FILES = ("cpuset.cpus.effective", "cpuset.effective_cpus", "cpuset.cpus")
_MEM_FILES = tuple(name.replace("_cpus", "_mems").replace(".cpus", ".mems") for name in _CPU_FILES)
_PAGES = re.compile(r" N([0-9]{1,4})=([0-9]{1,18})")
_FIELD = re.compile(r" (anon|kernelpagesize_kB)=([0-9]{1,18})")
_NO_FILE = re.compile(r" (huge |file=/(dev/zero|SYSV|dev/shm/|memfd:))")
"""Hugepages and shared memory, which show as mapped files although they are the pod's own."""
_STRIDE = re.compile(r"([0-9]+-[0-9]+):([0-9]{1,9})/([1-9][0-9]{0,8})")
_MAX_DEPTH = 4


def _ids(tree: FileTree, folder: str, *files: str) -> IdSet:
    """Parse the id list in the first of these files that is not empty."""
    for path in (f"{folder}/{file}" for file in files):
        if (text := tree.read(path)) and text != "(null)":
            with located(path):
                return IdSet.parse(text)
    return EMPTY


def nested_ids(outer: IdSet, inner: IdSet) -> IdSet:
    """Return what a cpuset gets within its parent's. An empty or disjoint one gets the parent's."""
    return (outer & inner) or outer or inner


def _cpuset(tree: FileTree, cgroup: str, files: tuple[str, ...]) -> IdSet:
    return nested_ids(_ids(tree, cgroup, *files), _ids(tree, f"{cgroup}/{CRUN_CHILD}", *files))


def read_cgroups(tree: FileTree) -> dict[str, ContainerCgroup] | None:
    """Return containers' cgroups by path, without sandboxes, or None if kubepods is missing."""
    top = f"{CGROUPS}/cpuset" if tree.names(f"{CGROUPS}/cpuset") else CGROUPS
    # A kubelet's `cgroupRoot` puts them one level down.
    places = [top, *(f"{top}/{name}" for name in tree.names(top))]
    roots = [f"{at}/{name}" for at in places for name in tree.names(at) if "kubepods" in name]
    roots = [root for root in roots if not any(root.startswith(f"{other}/") for other in roots)]
    if not roots:
        return None
    found = {}
    for uid, pod in (one for root in roots for one in _pods(tree, root, _MAX_DEPTH)):
        for name in tree.names(pod):
            path, match = f"{pod}/{name}", _CONTAINER.fullmatch(name)
            if match and "conmon" not in name and tree.names(path) and not _is_sandbox(tree, path):
                cpus, mems = _cpuset(tree, path, _CPU_FILES), _cpuset(tree, path, _MEM_FILES)
                found[path] = ContainerCgroup(uid=uid, id=match[1], cpus=cpus, mems=mems)
    return found


def _pods(tree: FileTree, folder: str, depth: int) -> Iterator[tuple[str, str]]:
    for name in tree.names(folder):
        if _PARENT.search(name):
            yield from _pods(tree, f"{folder}/{name}", depth - 1) if depth else ()
        elif match := _POD.search(name):
            yield match[1].replace("_", "-"), f"{folder}/{name}"


def _processes(tree: FileTree, cgroup: str, depth: int = _MAX_DEPTH) -> Iterator[str]:
    """Yield the PIDs in a cgroup's subtree. Those in another PID namespace show as 0: skip them."""
    listed = (tree.read(f"{cgroup}/cgroup.procs") or "").split()
    yield from (pid for pid in listed if pid.isdecimal() and pid != "0")
    for name in tree.names(cgroup) if depth else ():
        if tree.names(f"{cgroup}/{name}"):
            yield from _processes(tree, f"{cgroup}/{name}", depth - 1)


def _is_sandbox(tree: FileTree, cgroup: str) -> bool:
    try:
        return {tree.read(f"proc/{pid}/comm") for pid in _processes(tree, cgroup)} == {"pause"}
    except InputError:
        return False


def read_memory(tree: FileTree, cgroup: str) -> dict[int, int] | None:
    """Return bytes by NUMA node, or None if any process is unreadable, as a part would mislead."""
    try:
        maps = {pid: tree.read(f"proc/{pid}/numa_maps") for pid in _processes(tree, cgroup)}
        ended = {pid for pid, text in maps.items() if not text and not tree.names(f"proc/{pid}")}
    except InputError:
        return None
    texts = [text for pid, text in maps.items() if pid not in ended]
    if not any(texts) or None in texts:
        return None
    return dict(sum((parse_numa_maps(text or "") for text in texts), Counter[int]()))


def parse_numa_maps(text: str) -> Counter[int]:
    """Sum a process's own memory by NUMA node. The pages of real files are shared by pods."""
    sizes = Counter[int]()
    for line in text.splitlines():
        fields = {name: int(value) for name, value in _FIELD.findall(line)}
        pages = {int(node): int(count) for node, count in _PAGES.findall(line)}
        if total := sum(pages.values()):
            # A private mapping of a file has both kinds, and does not say which are where.
            own = total if _NO_FILE.search(line) else fields.get("anon", 0)
            for node, count in pages.items():
                sizes[node] += (count * own * fields.get("kernelpagesize_kB", 4) << 10) // total
    return sizes


def read_log_names(tree: FileTree) -> dict[str, tuple[str, str]]:
    """Map each container id to its pod's `namespace/name` and the container's name."""
    matches = filter(None, map(_LOG.fullmatch, tree.names("var/log/containers")))
    return {match[4]: (f"{match[2]}/{match[1]}", match[3]) for match in matches}


def read_interrupts(tree: FileTree) -> tuple[Interrupt, ...] | None:
    """Return the interrupts that have a handler (those in /proc/interrupts) and their CPUs."""
    numbers = sorted(int(name) for name in tree.names("proc/irq") if name.isdecimal())
    rows = (line.split() for line in (tree.read("proc/interrupts") or "").splitlines())
    names = {row[0].removesuffix(":"): row[-1] for row in rows if row}
    files = "effective_affinity_list", "smp_affinity_list"
    routed = [
        Interrupt(number, names.get(str(number), ""), _ids(tree, f"proc/irq/{number}", *files))
        for number in numbers
        if not names or str(number) in names
    ]
    return tuple(routed) if any(one.cpus for one in routed) else None


def read_isolation(tree: FileTree, last_cpu: int) -> Isolation | None:
    folder, cmdline = "sys/devices/system/cpu", tree.read("proc/cmdline")
    if not cmdline and tree.read(f"{folder}/isolated") is None:
        return None
    given = dict(word.split("=", 1) for word in (cmdline or "").split() if "=" in word)
    return Isolation(
        _ids(tree, folder, "isolated") or _parameter(given.get("isolcpus", ""), last_cpu),
        _ids(tree, folder, "nohz_full") or _parameter(given.get("nohz_full", ""), last_cpu),
    )


def _parameter(value: str, last_cpu: int) -> IdSet:
    """Parse a CPU list such as `isolcpus`. With flags but no `domain`, no CPU is isolated."""
    flags = re.findall(r"([a-z_]+),", value)
    if flags and "domain" not in flags:
        return EMPTY
    listed = re.sub(r"[a-z_]+,", "", value).replace("all", "0-N").replace("N", str(last_cpu))
    with located("proc/cmdline"):
        return IdSet.union(map(_region, listed.split(",")))


def _region(text: str) -> IdSet:
    """Parse a range. One that ends in `:2/8` has only the first 2 of every 8 CPUs."""
    if not (match := _STRIDE.fullmatch(text)):
        return IdSet.parse(text)
    used, group = int(match[2]), int(match[3])
    return IdSet.of(cpu for at, cpu in enumerate(IdSet.parse(match[1])) if at % group < used)
