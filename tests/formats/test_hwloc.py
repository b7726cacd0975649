import pytest

from numawise.formats.machines.hwloc import read_hwloc
from numawise.model.errors import InputError
from numawise.model.idset import IdSet
from numawise.model.machine import PciDevice
from tests.machine_files import HWLOC_XML


@pytest.mark.parametrize("version", ["2.0", "3.0"])
def test_cpus_belong_to_dram_not_to_the_memory_beside_it(version):
    machine = read_hwloc(HWLOC_XML.replace('version="2.0"', f'version="{version}"'))
    assert {n.id: str(n.cpus) for n in machine.numa_nodes} == {0: "", 1: "0-1", 2: "2,64"}
    assert {s.id: str(s.cpus) for s in machine.sockets} == {3: "0-1", 4: "2,64"}
    assert {c.id: str(c.cpus) for c in machine.l3_caches} == {5: "0-1"}
    assert [str(core) for core in machine.cores] == ["0-1", "2", "64"]


def test_memory_and_hugepages():
    machine = read_hwloc(HWLOC_XML)
    assert machine.memory == 1024 + 8388608 + 4096
    assert machine.numa_nodes[1].hugepages == {"hugepages-2Mi": 4 << 20, "hugepages-1Gi": 0}


def test_distances_are_latencies_in_the_order_of_node_ids():
    distances = [node.distances for node in read_hwloc(HWLOC_XML).numa_nodes]
    assert distances == [(10, 14, 24), (13, 10, 22), (23, 21, 10)]


def test_a_device_on_the_whole_machine_has_no_known_node():
    assert read_hwloc(HWLOC_XML).pci_devices == (
        PciDevice("gpu", "0000:02:00.0", IdSet.of([1]), "A100"),
        PciDevice("nic", "0000:80:00.0", IdSet(), "Intel 8086:1521", ("eth0",)),
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</topology>", "", "malformed"),
        (' version="2.0"', "", "format '1' is not read"),
        ("topology", "domain", "its root is 'domain'"),
        ('SYSTEM "hwloc2.dtd"', '[<!ENTITY a "b">]', "declares entities"),
        ('local_memory="1024"', 'local_memory="1k"', "local_memory of a NUMANode: '1k'"),
        ('os_index="64"', 'os_index="65"', "CPUs 65 are in no NUMANode"),
        ('os_index="64"', "", "a PU has no os_index"),
        ('"3" cpuset="0x00000003"', '"3" cpuset="0x7"', "CPUs 2 are in more than one Package"),
        ('"3" cpuset="0x00000003"', '"3" cpuset="0-1"', "cpuset of a Package: '0-1'"),
        ('"NUMANode" os_index="2"', '"NUMANode" os_index="1"', "same id"),
        ("13 24 14 10", "13", "6 values for 3 NUMA nodes"),
    ],
)
def test_bad_xml_is_refused_with_the_cause(old, new, message):
    with pytest.raises(InputError, match=message):
        read_hwloc(HWLOC_XML.replace(old, new))
