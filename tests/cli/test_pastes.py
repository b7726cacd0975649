"""Pasted checkpoints, and what kubectl prints for people, in each command."""

import json
import shutil

import pytest

from numawise.formats.kubelet.checkpoints import CHECKPOINT_FILES, salvage_checkpoints
from numawise.formats.kubelet.state import read_kubelet_state
from numawise.formats.machines.machine import read_machine
from numawise.model.errors import InputError
from tests.command import invoke
from tests.kubelet_records import MACHINE, SAMPLES
from tests.pastes import LSCPU, UNTIDY

NAMES = [name.rpartition("/")[2] for name in CHECKPOINT_FILES]
NONE = '{"policyName":"none","defaultCpuSet":"","checksum":1353318690}'
POD = "kind: Pod\nmetadata: {name: a}\nspec: {containers: [{name: a}]}\n"
FLAGS = "--cpu-manager-policy=static --reserved-cpus=0"
STATIC = "--memory-manager-policy=Static --reserved-memory=0:memory=1Gi --kube-reserved=memory=1Gi"
PASTES = UNTIDY | {
    "no newline": lambda text: f"[root@n ~]# cat x\n{text.strip()}[root@n ~]# ".encode(),
    "bare root": lambda text: f"# cat x\n{text.strip()}# ".encode(),
    "only after": lambda text: f"{text.strip()}root@n:~# ".encode(),
    "wrapped": lambda text: f"$ cat x\n{text[:50]}\n{text[50:].strip()}ann@n:~$ ".encode(),
}
DESCRIBED_NODE = """\
Name:               n1
Roles:              worker
Capacity:
  cpu:                16
System Info:
  Architecture:               amd64
  Kubelet Version:            v1.34.1
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, **files):
        for name, text in ({"node": LSCPU, "flags": FLAGS, "pod": POD} | files).items():
            (tmp_path / name).write_text(text)
        return invoke(*command.split())

    return run


@pytest.mark.parametrize("paste", [one for one in PASTES if one != "crlf and bom"])
def test_all_three_checkpoints_are_read_without_prompts(tmp_path, paste):
    for name in NAMES:
        (tmp_path / name).write_bytes(PASTES[paste]((SAMPLES / name).read_text()))
    pasted, clean = (
        read_kubelet_state(str(tmp_path), salvage=True),
        read_kubelet_state(str(SAMPLES)),
    )
    assert not pasted.damage and not clean.checkpoints.pasted
    assert pasted.checkpoints.pods == clean.checkpoints.pods
    assert list(pasted.checkpoints.pasted) == NAMES


def test_a_paste_of_several_files_gives_each_its_own():
    paste = "".join(f"$ cat {name}\n{(SAMPLES / name).read_text()}\n" for name in NAMES)
    found, damage = salvage_checkpoints(dict.fromkeys(CHECKPOINT_FILES, paste.encode()))
    assert not damage and found.pods == read_kubelet_state(str(SAMPLES)).checkpoints.pods


def test_preflight_tells_a_bad_paste_from_a_bad_checkpoint(run):
    command, flags = "preflight --machine node --kubelet-config flags --state .", "--max-pods=9"
    done = run(command, flags=flags, cpu_manager_state=f"$ cat x\n{NONE}$ ")
    assert done.exit_code == 0 and "cpu_manager_state was saved from a terminal" in done.stderr
    for text in (NONE.replace("13", "14"), "", NONE[:30]):
        done = run(command, flags=flags, cpu_manager_state=f"$ cat x\n{text}\n$ ")
        assert done.exit_code == 1 and "CheckpointCorrupt" in done.stdout
    with pytest.raises(InputError, match="cpu_manager_state: it is a paste, and does not hold"):
        run(command, cpu_manager_state="$ cat x\ncat: x: Permission denied\n")


def test_without_a_memory_checkpoint_preflight_needs_no_sizes(run):
    command = "preflight --machine node --kubelet-config flags --state ."
    done = run(command, flags=f"{FLAGS} {STATIC}", cpu_manager_state=NONE)
    assert done.exit_code == 1 and "PolicyChanged" in done.stdout
    assert run(command, flags=STATIC).exit_code == 0


def test_a_pasted_machine_beside_a_memory_checkpoint(run, tmp_path):
    shutil.copytree(SAMPLES, tmp_path / "state")
    machine = read_machine(MACHINE)

    def paste(size):
        rows = [
            f"node {n.id} cpus: {' '.join(map(str, n.cpus))}\nnode {n.id} size: {size(n)} MB\n"
            for n in machine.numa_nodes
        ]
        table = [
            f"{cpu},{number},{node.id},{node.id}\n"
            for number, core in enumerate(machine.cores)
            for node in machine.numa_nodes
            for cpu in core & node.cpus
        ]
        heading = f"available: {len(rows)} nodes ({machine.numa_ids})\n"
        return "".join([heading, *rows, "# CPU,Core,Socket,Node\n", *table])

    same = paste(lambda node: node.memory >> 20)
    done = run("admit --machine node --state state -o json pod", node=same)
    assert done.exit_code == 0 and "exactly as in memory_manager_state" in done.stderr
    command = "preflight --machine node --state state -o json"
    with pytest.raises(InputError, match=r"cannot rest on .* exactly as in memory_manager_state"):
        run(command, node=same)
    done = run(command, node=paste(lambda node: (node.memory >> 20) - 2))
    assert {one["rule"] for one in json.loads(done.stdout)["findings"]} == {"MemoryChanged"}


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("Name:  upf\nNamespace:  core\nNode:  n1/\nAnnotations:  a: b\n", "pod upf -n core -o"),
        ("$ k describe\nName: web\nNamespace: a\nStrategyType: Recreate\n", "deployment web -n a"),
        ("Name: du\nNamespace:\nKind: PerformanceProfile\n", "performanceprofile du -o yaml"),
        ("Events:\n  Type  Reason\n  Warning  TopologyAffinityError\n", "pod NAME -o yaml"),
        (DESCRIBED_NODE, "describe.*get node n1 -o yaml"),
        ("NAME  READY  STATUS  RESTARTS  AGE\na  0/1  Pending  0  1m\n", "table.*get pods -A -o"),
        ("NAME STATUS ROLES AGE VERSION\nn1 Ready <none> 1d v1.34.1\n", "table.*get nodes -o yaml"),
        ("core  upf-1  0/1  TopologyAffinityError  0  4s\n", "table.*get pods -A -o"),
    ],
    ids=range(8),
)
def test_kubectl_text_in_place_of_objects(run, text, advice):
    for command in ("admit --machine node --kubelet-config flags x", "audit x", "simulate x"):
        with pytest.raises(InputError, match=f"^x: this is .*{advice}"):
            run(command, x=text)


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("topo x", "lscpu.* numawise collect n1"),
        ("preflight --machine node --kubelet-config x", "nodes/n1/proxy/configz"),
        ("admit --machine node --kubelet-config flags --devices x pod", "nvidia-smi.* collect n1"),
    ],
)
def test_a_described_node_in_place_of_its_files(run, command, advice):
    with pytest.raises(InputError, match=f"^x: this is the output of kubectl describe.*{advice}"):
        run(command, x=DESCRIBED_NODE)
    assert run("topo x", x=f"{DESCRIBED_NODE}$ lscpu\n{LSCPU}").exit_code == 0
