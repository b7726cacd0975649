import mmap
import shutil

import pytest

from numawise.host.usage import Unmeasurable, UsageReader
from numawise.model.usage import NumaUsage, PodUsage
from tests.machine_files import SYSTEM, write_folder

UID = "0a1b2c3d-0000-4000-8000-00000000abcd"
SLICE = f"kubepods-burstable-pod{UID.replace('-', '_')}.slice"
PATHS = {
    "cgroupfs": ("kubepods", f"kubepods/burstable/pod{UID}"),
    "systemd": ("kubepods.slice", f"kubepods.slice/kubepods-burstable.slice/{SLICE}"),
    "nested": ("kubelet/kubepods", f"kubelet/kubepods/pod{UID}"),
}
ZONE = """Node {}, zone   Normal
  pages free     118010
        min      10
        low      12
        high     15
  pagesets
    cpu: 0
              high:     18231
"""


def pressure(total):
    return f"some avg10=0.00 avg60=0.00 avg300=0.00 total={total}\nfull avg10=0.00 total=0\n"


def files(version, driver, seconds):
    """Return files in which the pod uses 1.5 CPUs and stalls 25%, and daemons use 0.5."""
    kubepods, pod = PATHS[driver]
    times = {"": 2_000_000 * seconds, kubepods: 1_500_000 * seconds, pod: 1_500_000 * seconds}
    found = {"proc/zoneinfo": "".join(map(ZONE.format, (0, 0, 1)))}
    for node in 0, 1:
        sizes = {"MemTotal": 1000, "MemFree": 100, "Active(file)": 7, "Inactive(file)": 50}
        lines = (f"Node {node} {name}:   {size} kB\n" for name, size in sizes.items())
        found[f"{SYSTEM}/node/node{node}/meminfo"] = "".join(lines)
    if version == "v2":
        return found | {
            **{
                f"cg/{path}/cpu.stat": f"usage_usec {t}\nuser_usec 1\n" for path, t in times.items()
            },
            "cg/cgroup.controllers": "cpu memory\n",
            f"cg/{pod}/cpu.pressure": pressure(250_000 * seconds),
            f"cg/{pod}/memory.current": "5000\n",
            f"cg/{pod}/memory.stat": "anon 3000\ninactive_file 1000\n",
            f"cg/{pod}/memory.numa_stat": "anon N0=3000 N1=0\nactive_file N0=0 N1=1000\n"
            "inactive_file N0=0 N1=1000\n",
            "proc/pressure/memory": pressure(100_000 * seconds),
        }
    found |= {f"cg/cpuacct/{path}/cpuacct.usage": f"{t * 1000}\n" for path, t in times.items()}
    if version == "hybrid":
        found[f"cg/unified/{pod}/cpu.pressure"] = pressure(250_000 * seconds)
    return found | {
        f"cg/memory/{pod}/memory.usage_in_bytes": "5000\n",
        f"cg/memory/{pod}/memory.stat": "inactive_file 0\ntotal_inactive_file 1000\n",
        f"cg/memory/{pod}/memory.numa_stat": "total=0 N0=0 N1=0\nhierarchical_total=4 N0=3 N1=1\n",
    }


def reader_of(root, version, driver):
    return UsageReader(write_folder(root, files(version, driver, 0)), root / "cg")


def read(reader, root, version, driver, seconds):
    write_folder(root, files(version, driver, seconds))
    return reader.read(seconds)


@pytest.mark.parametrize("driver", PATHS)
@pytest.mark.parametrize(("version", "stalled"), [("v2", 0.25), ("hybrid", 0.25), ("v1", None)])
def test_every_layout_reads_the_same(tmp_path, version, driver, stalled):
    reader = reader_of(tmp_path, version, driver)
    assert read(reader, tmp_path, version, driver, 10) is None
    usage = read(reader, tmp_path, version, driver, 12)
    assert usage.pods == {UID: PodUsage(1500, stalled, {0: 3000, 1: 1000})}
    assert usage.system_millicpu == 500
    assert usage.numa[0] == NumaUsage(1000 << 10, 150 << 10, 20 * mmap.PAGESIZE, 30 * mmap.PAGESIZE)
    assert usage.memory_stalled == (0.1 if version == "v2" else None)


def test_what_cannot_be_read_is_unmeasured_and_not_zero(tmp_path):
    reader, pod = reader_of(tmp_path, "v2", "cgroupfs"), tmp_path / "cg" / PATHS["cgroupfs"][1]
    read(reader, tmp_path, "v2", "cgroupfs", 10)
    for name in "cpu.stat", "cpu.pressure", "memory.stat":
        (pod / name).write_text("")
    assert reader.read(13).pods == {UID: PodUsage()}

    shutil.rmtree(tmp_path / "cg/kubepods")
    with pytest.raises(Unmeasurable, match="kubepods"):
        reader.read(14)
    assert read(reader, tmp_path, "v2", "cgroupfs", 15) is None
    assert read(reader, tmp_path, "v2", "cgroupfs", 16).pods[UID].millicpu == 1500
