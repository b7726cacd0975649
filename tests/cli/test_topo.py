import json

import pytest
import yaml
from msgspec.structs import replace

from numawise.cli.views.machine_map import draw_machine
from numawise.formats.machines.hwloc import read_hwloc
from numawise.formats.machines.machine import read_machine
from numawise.model.idset import IdSet
from numawise.model.machine import CpuGroup, Machine, NumaNode, PciDevice
from tests.command import invoke
from tests.machine_files import HWLOC_XML, sysfs_files, write_folder


def topo(*arguments):
    result = invoke("topo", *arguments)
    assert result.exit_code == 0
    return result.stdout


def test_the_map(tmp_path):
    assert topo(write_folder(tmp_path, sysfs_files())) == MAP


def test_json_and_yaml(tmp_path):
    document = json.loads(topo(write_folder(tmp_path, sysfs_files()), "-o", "json"))
    assert yaml.safe_load(topo(tmp_path, "-o", "yaml")) == document
    assert document["numa"] == {"0": "0-1,4-5", "1": "2-3,6", "4": ""}
    assert (document["sockets"], document["cores"], document["cpus"]) == (2, 4, 7)
    assert document["distances"]["4"] == {"0": 14, "1": 24, "4": 10}
    assert document["numaHugepages"]["1"] == {"hugepages-2Mi": 2 << 20}
    assert [(d["kind"], d["numa"]) for d in document["devices"]] == [("nic", ""), ("gpu", "1")]


def test_real_machines_match_hwloc_and_fit_the_terminal(outside_data):
    expected = json.loads((outside_data / "machines/expected.json").read_text())
    assert len(expected) >= 13
    for name, facts in expected.items():
        path = outside_data / "machines" / name
        document = json.loads(topo(path, "-o", "json"))
        assert {key: document[key] for key in facts} == facts, name
        machine = read_machine(path)
        for width in (40, 80, 133):
            assert max(map(len, draw_machine(machine, width).splitlines())) <= width, name


def superchip_pair(distance):
    """Two NUMA nodes with CPUs, 32 without, and 128 virtual functions."""
    halves = [IdSet.parse("0-71"), IdSet.parse("72-143")]
    nodes = tuple(
        NumaNode(n, cpus, 1 << 30, distances=tuple(distance(n, m) for m in range(34)))
        for n, cpus in enumerate(halves + [IdSet()] * 32)
    )
    return Machine(
        nodes,
        sockets=tuple(CpuGroup(n, cpus) for n, cpus in enumerate(halves)),
        cores=tuple(IdSet.of([cpu]) for cpu in range(144)),
        memory=34 << 30,
        pci_devices=tuple(PciDevice("nic", f"vf{n}", IdSet.of([0]), "VF") for n in range(128)),
    )


def test_like_nodes_devices_and_distances_fold():
    text = draw_machine(superchip_pair(lambda a, b: 10 if a == b else 40 if a + b == 1 else 80), 80)
    assert "NUMA 2-33 (each of 32 nodes)" in text
    assert "128 x VF" in text
    assert "vf0 vf1 vf2 and 125 more" in text
    assert text.splitlines()[-3:] == ["NUMA  0-1  2-33", " 0-1   40    80", "2-33   80    80"]


@pytest.mark.parametrize("width", [30, 60, 80])
def test_a_matrix_that_cannot_fit_becomes_counts(width):
    text = draw_machine(superchip_pair(lambda a, b: 10 + abs(a - b)), width)
    assert "Distances: 11 for 33 pairs" in text
    assert max(map(len, text.splitlines())) == width


def test_names_stay_text_and_frames_can_be_ascii():
    device = PciDevice("gpu", "0000:01:00.0", name="\x1b[2J" + "x" * 200)
    text = draw_machine(replace(read_hwloc(HWLOC_XML), pci_devices=(device,)), 80, unicode=False)
    assert "\\x1b[2J" in text
    assert text.isascii()
    assert max(map(len, text.splitlines())) == 80


def test_bad_input_exits_2_with_the_cause(numawise):
    result = numawise("topo", "-", stdin="<topology version='2.0'>")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("error: standard input: the XML is malformed")


MAP = """\
2 sockets, 3 NUMA nodes, 4 cores, 7 CPUs, 8.78Mi memory, 1 GPU, 1 NIC

┌─ Socket 36 ──────────────────────────┐┌─ Socket 37 ──────────────────────────┐
│ ┌─ NUMA 0 ─────────────────────────┐ ││ ┌─ NUMA 1 ─────────────────────────┐ │
│ │ CPUs    0-1,4-5                  │ ││ │ CPUs    2-3,6                    │ │
│ │ Cores   2 x 2 threads            │ ││ │ Cores   1 x 2 threads            │ │
│ │ L3      1 x 4 CPUs               │ ││ │         1 x 1 thread             │ │
│ │ Memory  4Mi                      │ ││ │ L3      1 x 3 CPUs               │ │
│ │                                  │ ││ │ Memory  4Mi                      │ │
│ │                                  │ ││ │ Huge    2Mi in 2Mi pages         │ │
│ │                                  │ ││ │ GPU     1 x NVIDIA 10de:20b0     │ │
│ │                                  │ ││ │         af:00.0                  │ │
│ └──────────────────────────────────┘ ││ └──────────────────────────────────┘ │
└──────────────────────────────────────┘└──────────────────────────────────────┘
┌─ NUMA 4 ─────────────────────────────────────────────────────────────────────┐
│ CPUs    none                                                                 │
│ Memory  4Mi                                                                  │
└──────────────────────────────────────────────────────────────────────────────┘
┌─ Devices whose NUMA node is unknown ─────────────────────────────────────────┐
│ NIC     1 x Mellanox 15b3:101b                                               │
│         eth0                                                                 │
└──────────────────────────────────────────────────────────────────────────────┘

Distances
NUMA   0   1   4
   0  10  21  14
   1  21  10  24
   4  14  24  10
"""
