import pytest

from numawise.formats.machines.machine import read_machine
from numawise.model.errors import InputError
from numawise.model.idset import IdSet
from numawise.model.machine import PciDevice
from tests.machine_files import SYSTEM, sysfs_files, tar_bytes, write_folder


@pytest.fixture
def read(tmp_path):
    def read_changed(changes=None, without=()):
        files = sysfs_files() | (changes or {})
        kept = {k: v for k, v in files.items() if not any(part in k for part in without)}
        (tmp_path / "m.tar").write_bytes(tar_bytes(kept))
        return read_machine(tmp_path / "m.tar")

    return read_changed


def cpus_by_id(groups):
    return {group.id: str(group.cpus) for group in groups}


def test_online_cpus_are_read_under_the_kernels_ids(read):
    machine = read()
    assert cpus_by_id(machine.numa_nodes) == {0: "0-1,4-5", 1: "2-3,6", 4: ""}
    assert cpus_by_id(machine.sockets) == {36: "0-1,4-5", 37: "2-3,6"}
    assert list(cpus_by_id(machine.l3_caches).items()) == [(0, "2-3,6"), (8, "0-1,4-5")]
    assert [str(core) for core in machine.cores] == ["0,4", "1,5", "2,6", "3"]
    assert machine.numa_nodes[1].distances == (21, 10, 24)


def test_memory_is_the_kernels_total_or_else_the_sum(read):
    assert read().memory == 9000 << 10
    assert read(without=["proc/"]).memory == 3 * 4096 << 10
    assert read({"proc/meminfo": ""}).memory == 3 * 4096 << 10


def test_empty_hugepage_pools_are_kept(read):
    pools = [dict(node.hugepages) for node in read().numa_nodes]
    assert pools == [{"hugepages-2Mi": 0}, {"hugepages-2Mi": 2 << 20}, {"hugepages-2Mi": 0}]


def test_devices_leave_out_the_console(read):
    assert read().pci_devices == (
        PciDevice("nic", "0000:3b:00.0", IdSet(), "Mellanox 15b3:101b", ("eth0",)),
        PciDevice("gpu", "0000:af:00.0", IdSet.of([1]), "NVIDIA 10de:20b0"),
    )


def test_a_device_without_numa_node_is_placed_by_its_local_cpus(read):
    local = {
        "sys/devices/pci0000:00/0000:3b:00.0/local_cpus": "ff",
        "sys/devices/pci0000:00/0000:af:00.0/local_cpus": "33",
    }
    assert [str(d.numa) for d in read(local, without=["numa_node"]).pci_devices] == ["", "0"]


def test_caches_without_ids_are_numbered(read):
    assert cpus_by_id(read(without=["index3/id"]).l3_caches) == {0: "0-1,4-5", 1: "2-3,6"}


def test_an_old_kernel_has_only_masks_and_a_flag_for_each_cpu(read):
    links = [f"/node{node}/cpu{cpu}" for node in (0, 1) for cpu in range(8)]
    assert read(without=["cpu/online", *links]) == read()


def test_a_core_id_may_repeat_on_another_node_of_a_socket(read):
    one_socket = {f"{SYSTEM}/cpu/cpu{n}/topology/physical_package_id": "0" for n in range(7)}
    assert read(one_socket).cores == read().cores


def test_a_kernel_without_numa_has_a_node_for_each_socket(read):
    pool = {"sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages": "3"}
    machine = read(pool, without=["system/node"])
    assert cpus_by_id(machine.numa_nodes) == {36: "0-1,4-5", 37: "2-3,6"}
    assert [node.memory for node in machine.numa_nodes] == [9000 << 10, 0]
    assert machine.hugepages == {"hugepages-2Mi": 6 << 20}


@pytest.mark.parametrize("start", [".", "host", "host/sys", f"host/{SYSTEM}"])
def test_a_folder_may_be_given_at_any_level(read, tmp_path, start):
    write_folder(tmp_path / "copy/host", sysfs_files())
    assert read_machine(tmp_path / "copy" / start) == read()


def test_a_folder_of_several_machines_is_ambiguous(tmp_path):
    for name in "ab":
        write_folder(tmp_path / name, sysfs_files())
    with pytest.raises(InputError, match="several machines, such as 'a' and 'b'"):
        read_machine(tmp_path)


@pytest.mark.parametrize(
    ("changes", "without", "message"),
    [
        ({f"{SYSTEM}/cpu/online": "all"}, [], r"m\.tar: sys/devices/system/cpu/online: 'all'"),
        ({f"{SYSTEM}/cpu/online": ""}, [], "no online CPU"),
        ({f"{SYSTEM}/node/node0/distance": "10 21"}, [], "node 0 has 2 distances for 3"),
        ({f"{SYSTEM}/node/node4/cpumap": "1"}, [], "CPUs 0 are in NUMA node 4 and in another"),
        ({"proc/meminfo": "lots"}, [], "proc/meminfo: it has no line"),
        ({}, ["cpu2/topology/core_id"], "cpu2/topology/core_id is missing"),
        ({}, ["node/node1"], "CPUs 2-3,6 are online but in no NUMA node"),
        ({}, ["system/cpu"], "no copy of sysfs"),
    ],
)
def test_a_broken_copy_is_refused_with_the_cause(read, changes, without, message):
    with pytest.raises(InputError, match=message):
        read(changes, without)
