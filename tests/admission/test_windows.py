import json
import struct

import pytest

from numawise.admission.kubelet.windows import affinity, group_masks
from numawise.formats.machines.windows import parse_processor_information
from numawise.model.errors import InputError
from numawise.model.idset import IdSet
from numawise.model.kubelet import AffinityRule
from tests.builders import make_machine
from tests.cluster_files import pod
from tests.paths import KUBELET_CASES


@pytest.mark.parametrize(
    ("exclusive", "shared", "mems", "today", "original"),
    [
        ("", "", "", "", ""),
        ("2,4", "", "", "2,4", "2,4"),
        ("", "", "0", "0-3", "0-3"),
        ("1-2", "0,3-7", "0", "1-2", "1-2"),
        ("2,4", "", "0", "2,4", "0-4"),
        ("2-6", "", "0", "2-6", "2-6"),
        ("", "3-4", "", "", "3-4"),
        ("", "3-4", "1", "4-7", "3-7"),
    ],
)
def test_each_affinity_rule_combines_cpus_and_memory_nodes(
    exclusive, shared, mems, today, original
):
    sets = [IdSet.parse(text) for text in (exclusive, shared, mems)]
    assert [str(affinity(make_machine([4, 4]), *sets, rule)) for rule in AffinityRule] == [
        today,
        original,
    ]


def test_an_unknown_numa_node_is_an_error():
    with pytest.raises(InputError, match="no NUMA node 5"):
        affinity(make_machine(), IdSet(), IdSet(), IdSet.of([5]), AffinityRule.EXCLUSIVE)


def test_masks_are_sorted_by_group():
    assert group_masks(IdSet.of([200, 0, 1, 64, 127])) == (
        (0, 3),
        (1, 0x8000000000000001),
        (3, 256),
    )


def record(relation, head, cpus, count_at=22, old=False):
    masks = group_masks(IdSet.parse(cpus))
    body = head.ljust(count_at, b"\0") + struct.pack("<H", 0 if old else len(masks))
    body += b"".join(struct.pack("<QH6x", mask, group) for group, mask in masks)
    return struct.pack("<II", relation, 8 + len(body)) + body


def test_short_groups_and_a_numa_node_across_two():
    cpus = [*range(40), *range(64, 104), *range(128, 192)]
    records = [record(0, b"\1", f"{cpu}-{cpu + 1}") for cpu in cpus[::2]]
    records += [record(3, b"", "0-39,64-103"), record(3, b"", "128-191"), record(4, b"", "0")]
    records += [record(1, b"\0", "0-39,64-103"), record(1, b"\1", "128-191", old=True)]
    records += [record(2, b"\3", "128-191", 30), record(2, b"\2", "0-1", 30)]
    machine = parse_processor_information(b"".join(records), 100, lambda node: 40 + node)
    assert [(str(n.cpus), n.memory) for n in machine.numa_nodes] == [
        ("0-39,64-103", 40),
        ("128-191", 41),
    ]
    assert (len(machine.sockets), len(machine.cores), len(machine.l3_caches)) == (2, 72, 1)
    with pytest.raises(InputError, match="cut short"):
        parse_processor_information(b"".join(records)[:-1], 100, lambda node: 0)


CONFIG = """
cpuManagerPolicy: static
memoryManagerPolicy: BestEffort
reservedSystemCPUs: 0
reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]
featureGates: {WindowsCPUAndMemoryAffinity: true}
"""


def test_the_command_shows_masks_and_warns_of_overlaps(numawise, tmp_path):
    (config := tmp_path / "kubelet.yaml").write_text(CONFIG)
    machine = KUBELET_CASES / "machines" / "small-2s.tar.gz"
    pods = "\n".join(json.dumps(pod(name, cpu)) for name, cpu in (("a", 6), ("b", 2)))

    def admit(*more):
        return numawise(
            "admit", "--machine", machine, "--kubelet-config", config, "-", *more, stdin=pods
        )

    today = json.loads(admit("--os", "windows", "-o", "json").stdout)["pods"]
    assert today[0]["containers"]["app"]["affinity"] == [{"group": 0, "mask": "0x7e"}]
    union = admit("--os", "windows", "--affinity-rule", "union")
    assert "0:0x1ff" in union.stdout
    assert "overlaps CPUs 1-6, which are exclusive to container app of default/a" in union.stderr
    on_linux = admit()
    assert (on_linux.returncode, "only on Windows" in on_linux.stderr) == (2, True)
