"""Pretend machines. `python -m oracle.machine` builds their archives from shapes.json."""

import gzip
import io
import json
import subprocess
import tarfile
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

CPU, NODE = "sys/devices/system/cpu", "sys/devices/system/node"
MACHINES = Path(__file__).parent.parent / "tests/kubelet-cases/machines"
SHAPES = Path(__file__).with_name("shapes.json")


@dataclass
class Shape:
    model: str
    sockets: int
    core_ids: list[int]  # of one socket; real ones have gaps
    threads: int
    numa_nodes: int  # those with CPUs
    cores_per_l3: int
    numbering: str  # "blocks", "interleaved" (sockets alternate) or "adjacent" (siblings are)
    memory_kib: list[int]  # one per NUMA node; extra entries are nodes without CPUs
    pages_2mi: list[int]
    pages_1gi: list[int]
    distances: list[list[int]]
    offline: list[int] = field(default_factory=list)
    arm: bool = False
    small_cores: int = 0  # the last cores of each socket, which have one thread
    node_ids: list[int] = field(default_factory=list)  # if not 0, 1, 2...

    @property
    def nodes(self) -> list[int]:
        return self.node_ids or list(range(len(self.memory_kib)))


def shape_of(name: str, **changes: object) -> Shape:
    return Shape(**json.loads(SHAPES.read_text())[name] | changes)


@dataclass
class Cpu:
    id: int
    core: int  # unique in the machine
    core_id: int
    socket: int
    node: int
    l3: int


def _cpus(shape: Shape) -> list[Cpu]:
    per_socket = len(shape.core_ids)
    cores = shape.sockets * per_socket
    cpus = []
    for core in range(cores):
        socket, index = divmod(core, per_socket)
        for thread in range(shape.threads if index < per_socket - shape.small_cores else 1):
            number = {
                "blocks": thread * cores + core,
                "interleaved": thread * cores + index * shape.sockets + socket,
                "adjacent": core * shape.threads + thread,
            }[shape.numbering]
            node, l3 = shape.nodes[core * shape.numa_nodes // cores], core // shape.cores_per_l3
            cpus.append(Cpu(number, core, shape.core_ids[index], socket, node, l3))
    cpus.sort(key=lambda cpu: cpu.id)
    return [replace(cpu, id=number) for number, cpu in enumerate(cpus)]  # small cores leave gaps


def format_list(numbers: Iterable[int]) -> str:
    runs = [
        [n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda p: p[1] - p[0])
    ]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _mask(numbers: Iterable[int], width: int) -> str:
    bits = sum(1 << n for n in numbers)
    return ",".join(f"{bits >> s & 0xFFFFFFFF:08x}" for s in reversed(range(0, width, 32)))


def _cpu_files(cpu: Cpu, online: list[Cpu], width: int) -> dict[str, object]:
    siblings = [c.id for c in online if c.core == cpu.core]
    package = [c.id for c in online if c.socket == cpu.socket]
    files: dict[str, object] = {
        "topology/core_id": cpu.core_id,
        "topology/physical_package_id": cpu.socket,
        "cpufreq/cpuinfo_max_freq": 3000000,
    }
    groups = {"thread_siblings": siblings, "core_cpus": siblings}
    for name, members in (groups | {"core_siblings": package, "package_cpus": package}).items():
        files[f"topology/{name}"] = _mask(members, width)
        files[f"topology/{name}_list"] = format_list(members)
    caches = [
        (1, "Data", "32K", cpu.core, siblings),
        (1, "Instruction", "32K", cpu.core, siblings),
        (2, "Unified", "1024K", cpu.core, siblings),
        (3, "Unified", "32768K", cpu.l3, [c.id for c in online if c.l3 == cpu.l3]),
    ]
    for index, (level, kind, size, number, members) in enumerate(caches):
        cache = {"id": number, "level": level, "type": kind, "size": size}
        cache |= {"shared_cpu_list": format_list(members), "shared_cpu_map": _mask(members, width)}
        files |= {f"cache/index{index}/{name}": value for name, value in cache.items()}
    return files


def _cpuinfo(shape: Shape, cpu: Cpu) -> str:
    if shape.arm:
        return f"processor\t: {cpu.id}\nBogoMIPS\t: 200.00\nCPU architecture: 8\n"
    vendor = "AuthenticAMD" if "AMD" in shape.model else "GenuineIntel"
    return (
        f"processor\t: {cpu.id}\nvendor_id\t: {vendor}\nmodel name\t: {shape.model}\n"
        f"cpu MHz\t\t: 3000.000\nphysical id\t: {cpu.socket}\ncore id\t\t: {cpu.core_id}\n"
    )


def _memory_files(
    meminfo: str, pools: str, prefix: str, kib: int, small: int, big: int
) -> dict[str, object]:
    free = kib - small * 2048 - big * 1048576
    lines = [f"MemTotal:       {kib} kB", f"MemFree:        {free} kB"]
    if not prefix:
        lines += [f"MemAvailable:   {free} kB", "SwapTotal:      0 kB", "SwapFree:       0 kB"]
    lines += [f"HugePages_Total: {small}", f"HugePages_Free:  {small}"]
    files: dict[str, object] = {meminfo: "\n".join(prefix + line for line in lines)}
    for size, count in ((2048, small), (1048576, big)):
        for name, value in (("nr", count), ("free", count), ("surplus", 0)):
            files[f"{pools}/hugepages/hugepages-{size}kB/{name}_hugepages"] = value
    return files


def tree(shape: Shape) -> dict[str, object]:
    """File contents by path; a Path value is a symbolic link."""
    cpus = _cpus(shape)
    online = [cpu for cpu in cpus if cpu.id not in shape.offline]
    nodes = shape.nodes
    files: dict[str, object] = {
        f"{CPU}/online": format_list(cpu.id for cpu in online),
        f"{CPU}/offline": format_list(shape.offline),
        f"{CPU}/isolated": "",
        f"{CPU}/possible": format_list(range(len(cpus))),
        f"{CPU}/present": format_list(range(len(cpus))),
        f"{NODE}/has_cpu": format_list({cpu.node for cpu in online}),
        "proc/cpuinfo": "\n".join(_cpuinfo(shape, cpu) for cpu in online),
    }
    files |= {f"{NODE}/{name}": format_list(nodes) for name in ("online", "possible", "has_memory")}
    for cpu in cpus:
        home = f"{CPU}/cpu{cpu.id}"
        files[f"{home}/node{cpu.node}"] = Path(f"../../node/node{cpu.node}")
        files[f"{NODE}/node{cpu.node}/cpu{cpu.id}"] = Path(f"../../cpu/cpu{cpu.id}")
        if cpu.id:
            files[f"{home}/online"] = int(cpu in online)
        if cpu in online:
            files |= {f"{home}/{k}": v for k, v in _cpu_files(cpu, online, len(cpus)).items()}
    sizes = (shape.memory_kib, shape.pages_2mi, shape.pages_1gi)
    for i, n in enumerate(nodes):
        home, members = f"{NODE}/node{n}", [cpu.id for cpu in online if cpu.node == n]
        files[f"{home}/cpulist"] = format_list(members)
        files[f"{home}/cpumap"] = _mask(members, len(cpus))
        files[f"{home}/distance"] = " ".join(map(str, shape.distances[i]))
        files |= _memory_files(f"{home}/meminfo", home, f"Node {n} ", *(s[i] for s in sizes))
    return files | _memory_files("proc/meminfo", "sys/kernel/mm", "", *(sum(s) for s in sizes))


def write_archive(shape: Shape, path: Path) -> None:
    with gzip.GzipFile(path, "wb", mtime=0) as raw, tarfile.open(fileobj=raw, mode="w") as archive:
        for name, value in sorted(tree(shape).items()):
            member, data = tarfile.TarInfo(name), b""
            if isinstance(value, Path):
                member.type, member.linkname = tarfile.SYMTYPE, str(value)
            else:
                data = f"{value}\n".encode()
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def unpack(archive: Path, scratch: Path) -> Path:
    """The root of the machine in `archive`, as start_node takes it."""
    root = scratch / "machines" / archive.name.removesuffix(".tar.gz")
    root.mkdir(parents=True)
    subprocess.run(["tar", "xzf", archive, "--no-same-owner", "-C", root], check=True)
    return root


if __name__ == "__main__":
    for machine, values in json.loads(SHAPES.read_text()).items():
        write_archive(Shape(**values), MACHINES / f"{machine}.tar.gz")
