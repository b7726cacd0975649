"""`audit --host` on made-up nodes: each rule with a planted fault and a near miss."""

import json
import shutil
import tarfile

import pytest
from msgspec.structs import replace

from numawise.audit.host.rules import RULE_NAMES
from numawise.formats.files.filetree import ArchiveTree
from numawise.formats.host.allocations import decode_allocations
from numawise.formats.host.kernel import parse_numa_maps
from numawise.formats.reports.node_topology import node_topology
from numawise.model.errors import InputError
from oracle.machine import shape_of, tree
from tests import audit_files
from tests.command import invoke
from tests.dra_files import allocated, claim, claiming, slices
from tests.kubelet_records import MACHINE, POD_LEVEL_SAMPLE, SAMPLES, sample_report
from tests.paths import ROOT

# NUMA 0 has CPUs 0-3,8-11 and NUMA 1 has 4-7,12-15. Siblings are n and n + 8.
HARDWARE = tree(shape_of("small-2s", core_ids=[0, 1, 2, 3], threads=2, cores_per_l3=4))
SHARED = "0-1,4-9,12-15"
UIDS = {"db": "aaaa1111-0000-4000-8000-000000000001", "web": "bbbb2222-0000-4000-8000-000000000002"}
IDS = {"db": "d" * 64, "web": "e" * 64}
KUBELET, CPUS = "var/lib/kubelet", "sys/devices/system/cpu"
PIDS = {"db": 11, "web": 12}


def cgroup(pod, container, driver="systemd", version=2):
    top, uid = "sys/fs/cgroup" + "/cpuset" * (version == 1), UIDS[pod]
    if driver == "cgroupfs":
        return f"{top}/kubepods/{'burstable/' * (pod == 'web')}pod{uid}/{container}"
    tier = "kubepods-burstable.slice/kubepods-burstable" if pod == "web" else "kubepods"
    scope = f"cri-containerd-{container}.scope"
    return f"{top}/kubepods.slice/{tier}-pod{uid.replace('-', '_')}.slice/{scope}"


def maps(near, far):
    return (
        "55 default file=/lib/libc.so mapped=90000 N1=90000 kernelpagesize_kB=4\n"
        f"7f default anon={near + far} dirty=1 N0={near} N1={far} kernelpagesize_kB=4\n"
    )


def node(db="2-3,10-11", web=SHARED, record=None, shared=SHARED, gpu=0, **layout):
    """Pod db is pinned and has a GPU, and web shares. Each has a sandbox on every CPU."""
    entries = {UIDS["db"]: {"app": record or db}, "deleted-pod": {"app": "0"}}
    held = {"PodUID": UIDS["db"], "ContainerName": "app", "ResourceName": "example.com/gpu"}
    files = {
        f"{KUBELET}/cpu_manager_state": {
            "policyName": "static",
            "defaultCpuSet": shared,
            "entries": entries,
            "checksum": 0,
        },
        f"{KUBELET}/device-plugins/kubelet_internal_checkpoint": {
            "Data": {"PodDeviceEntries": [held | {"DeviceIDs": {str(gpu): ["gpu-a"]}}]}
        },
        "proc/1/comm": "pause",
        "proc/11/numa_maps": maps(9500, 500),
        "proc/interrupts": "  CPU0\n 40: 5 PCI-MSI eth0-rx",
        "proc/irq/40/smp_affinity_list": "0-15",
        "proc/irq/40/effective_affinity_list": "0",
        "proc/irq/41/smp_affinity_list": "0-15",
    }
    for pod, cpus in (("db", db), ("web", web)):
        for container, own, pid in ((IDS[pod], cpus, PIDS[pod]), ("f" * 64, "0-15", 1)):
            folder = cgroup(pod, container, **layout)
            files |= {f"{folder}/cpuset.cpus": own, f"{folder}/cpuset.mems": "0-1"}
            files[f"{folder}/cgroup.procs"] = str(pid)
        files[f"var/log/containers/{pod}_prod_app-{IDS[pod]}.log"] = ""
    return HARDWARE | files


def listed(*cpus):
    gpu = {"resourceName": "example.com/gpu", "deviceIds": ["gpu-a"]}
    containers = [{"name": "app", "cpuIds": cpus, "devices": [gpu]}]
    pods = [{"name": "db", "namespace": "prod", "containers": containers}]
    return {"podresources-list.json": {"podResources": pods}}


def topology_report(available):
    def zone(number, allocatable, free):
        cpu = {"name": "cpu", "capacity": 8, "allocatable": allocatable, "available": free}
        return {"name": f"node-{number}", "type": "Node", "resources": [cpu]}

    report = {"kind": "NodeResourceTopology", "metadata": {"name": "n1"}}
    report["apiVersion"] = "topology.node.k8s.io/v1alpha2"
    return {"report.json": report | {"zones": [zone(0, 7, available), zone(1, 8, 8)]}}


def without(files, word):
    return {path: content for path, content in files.items() if word not in path}


def call(*arguments):
    command = ["audit", "--host", *map(str, arguments)]
    return invoke(*command)


def answer(*arguments):
    done = call(*arguments, "-o", "json")
    found = json.loads(done.stdout)
    assert done.exit_code == bool(found["findings"])
    return found


def text_of(content):
    return json.dumps(content) if isinstance(content, dict) else str(content)


@pytest.fixture
def audit(monkeypatch):
    def run(files, *flags):
        held = ArchiveTree((path, text_of(content).encode()) for path, content in files.items())
        monkeypatch.setattr("numawise.cli.commands.host_audit.open_host", lambda _: held)
        return answer("copy", *flags)

    return run


AGENT = (ROOT / "tests/agent/samples/allocations-1.json").read_text()
HALF_CORES = {"db": "2-3", "web": "0-1,4-15", "shared": "0-1,4-15"}
ACROSS = {"web": "0-2,5-10,13-15", "shared": "0-2,5-10,13-15"}
FAULTS = {  # the fault, words that must be shown, and a near miss
    "SourceUnreadable": (node() | {f"{KUBELET}/memory_manager_state": "{"}, "memory_m", node()),
    "TwoOwners": (node() | {"var/lib/numawise/allocations.json": AGENT}, "one owner", node()),
    "CgroupDrift": (
        node("2,10", record="2-3,10-11"),
        "2-3,10-11, as the kubelet records its cgroup has 2,10",
        node(),
    ),
    "ExclusiveCPUsShared": (node(web="0-15"), "prod/web (app) on 2-3,10-11", node()),
    "PodResourcesMismatch": (node() | listed(2, 3), "lists 2-3", node() | listed(2, 3, 10, 11)),
    "ReportMismatch": (node() | topology_report(5), "2 missing", node() | topology_report(3)),
    "RemoteMemory": (
        node() | {"proc/11/numa_maps": maps(8900, 1100)},
        "89% there",
        node() | {"proc/11/numa_maps": maps(10, 200)},
    ),
    "MisalignedPod": (node(gpu=1), "gpu-a on NUMA 1", node(gpu=-1)),
    "CPUsSpread": (node("3-4,11-12", **ACROSS), "NUMA 0-1", node("1-4,9-13", "0,8", shared="0,8")),
    "SiblingThreadsShared": (
        node(**HALF_CORES),
        "prod/web (app) on 10-11",
        without(node(**HALF_CORES), "burstable"),
    ),
    "InterruptsOnPinnedCPUs": (
        node() | {"proc/irq/40/effective_affinity_list": "3"},
        "40 eth0-rx to CPU 3",
        node(),
    ),
    "IsolationMismatch": (
        node() | {f"{CPUS}/nohz_full": "2-3"},
        "without 10-11",
        node() | {"proc/cmdline": "nohz_full=2-15 isolcpus=managed_irq,2-3"},
    ),
}


@pytest.mark.parametrize("rule", RULE_NAMES)
def test_a_rule_finds_its_fault_and_leaves_a_near_miss_alone(audit, rule):
    fault, words, near_miss = FAULTS[rule]
    (found,) = (one for one in audit(fault)["findings"] if one["rule"] == rule)
    assert words in f"{found['expected']} {found['seen']}"
    assert rule not in {one["rule"] for one in audit(near_miss)["findings"]}
    assert rule not in {one["rule"] for one in audit(fault, "--silence", rule)["findings"]}


@pytest.mark.parametrize("driver", ["systemd", "cgroupfs"])
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("lacking", ["nothing", "var/log", "comm"])
def test_every_layout_is_read_with_or_without_names(audit, driver, version, lacking):
    clean = audit(without(node(driver=driver, version=version), lacking))
    (pod,) = clean["pods"]
    assert (clean["findings"], pod["local"]) == ([], True)
    assert pod["containers"]["app"]["localMemoryShare"] == 0.95
    moved = node("4-5", record="2-3,10-11", driver=driver, version=version)
    drift = audit(without(moved, lacking))["findings"][0]
    assert (drift["severity"], drift["seen"]) == ("error", "its cgroup has 4-5")


def test_a_pool_on_isolated_cpus_is_flagged(audit):
    (found,) = audit(node() | {f"{CPUS}/isolated": "2-4,10-11"})["findings"]
    assert (found["rule"], found["pods"]) == ("IsolationMismatch", ["prod/web"])
    assert not audit(node() | {f"{CPUS}/isolated": "2-3,10-11"})["findings"]


@pytest.mark.parametrize(
    ("gone", "said"), [("numa_maps", "numa_maps of"), ("fs/cgroup", "cgroups")]
)
def test_a_missing_source_is_not_agreement(audit, gone, said):
    found = audit(without(node(), gone))
    assert {pod["local"] for pod in found["pods"]} <= {None, False}
    assert any(one.startswith(said) for one in found["missing"])
    assert {"podresources", "a node report"} <= set(found["missing"])


def test_a_container_that_another_program_confined_is_shown(audit):
    (pod,) = audit(without(node(), KUBELET))["pods"]
    assert (pod["name"], pod["local"]) == ("db", True)


def test_the_agents_checkpoint_is_the_record_on_a_managed_node(audit):
    held = next(pod for pod in decode_allocations(AGENT.encode()).state.pods if pod.cpus)
    folder = f"sys/fs/cgroup/kubepods/pod{held.key}/{IDS['db']}"
    files = HARDWARE | {"var/lib/numawise/allocations.json": AGENT, f"{folder}/cpuset.cpus": "15"}
    drift = audit(files)["findings"][0]
    assert drift["rule"] == "CgroupDrift" and "as the agent records" in drift["expected"]


@pytest.mark.parametrize("file", ["cpuset.cpus", "cpuset.cpus.effective"])
def test_drift_in_cruns_child_cgroup_is_seen(audit, file):
    held = next(pod for pod in decode_allocations(AGENT.encode()).state.pods if len(pod.cpus) > 1)
    scope = f"sys/fs/cgroup/kubepods/pod{held.key}/crio-{IDS['db']}.scope"
    files = HARDWARE | {"var/lib/numawise/allocations.json": AGENT}
    files |= {f"{scope}/{file}": str(held.cpus), f"{scope}/container/{file}": str(min(held.cpus))}
    drift = audit(files)["findings"][0]
    assert (drift["rule"], drift["seen"]) == ("CgroupDrift", f"its cgroup has {min(held.cpus)}")


def test_hugepages_count_and_pages_of_files_do_not():
    huge = "20 bind:1 file=/dev/hugepages/a huge dirty=2 N1=2 kernelpagesize_kB=2048\n"
    mixed = "30 default file=/bin/a anon=1 mapped=4 N0=4 kernelpagesize_kB=4\n"
    assert parse_numa_maps(maps(3, 0) + huge + mixed) == {0: 4 << 12, 1: 4 << 20}


@pytest.mark.parametrize("where", [(SAMPLES, MACHINE), POD_LEVEL_SAMPLE], ids=["1.34", "pod-level"])
def test_a_real_kubelets_files_agree_as_a_folder_and_as_an_archive(tmp_path, where):
    root, report = tmp_path / "node", sample_report(*where)
    shutil.copytree(where[0], root / KUBELET)
    with tarfile.open(where[1]) as machine:
        machine.extractall(root, [one for one in machine if "cache" not in one.name])
    (tmp_path / "report.json").write_text(json.dumps(node_topology(report)))
    with tarfile.open(tmp_path / "copy.tar", "w") as archive:
        archive.add(root, "node")
    found = answer(tmp_path / "report.json", root)
    assert found == answer(tmp_path / "copy.tar", tmp_path / "report.json")
    assert not [one for one in found["findings"] if one["rule"].endswith("Mismatch")]
    assert "a node report" not in found["missing"] and "podresources" not in found["missing"]

    lost = replace(report, state=replace(report.state, pods=report.state.pods[1:]))
    (tmp_path / "report.json").write_text(json.dumps(node_topology(lost)))
    shown = call(root, tmp_path / "report.json").stdout
    assert "ReportMismatch on node-20000" in shown and "the NodeTopology has none" in shown


def test_what_is_no_node_is_bad_input(audit):
    with pytest.raises(InputError, match="no node's root"):
        call(SAMPLES)
    with pytest.raises(InputError, match="nothing to audit"):
        audit(HARDWARE)


def test_a_claimed_device_counts_for_locality(audit, tmp_path):
    made = audit_files.pod("db", 4, uid=UIDS["db"], on="n1")
    objects = [claiming(made, claim="c"), *slices("n1")]

    def given(*devices):
        claims = [allocated(claim("c"), "n1", *devices)] if devices else []
        (path := tmp_path / "objects.json").write_text(json.dumps([*objects, *claims]))
        return audit(node(), path)

    assert "ResourceClaim default/c" in given()["missing"]
    assert given("gpu-0")["findings"] == []
    far = given("gpu-4")
    [found] = far["findings"]
    assert (found["rule"], far["pods"][0]["local"]) == ("MisalignedPod", False)
    assert "gpu-4" in found["seen"]
    assert "ignores claims" in found["remedy"]


@pytest.mark.parametrize(
    ("pinned", "remedy"),
    [(None, "pin memory too"), ([0], "recreate it, as"), ([1], "its memory is pinned to NUMA 1")],
)
def test_memory_that_is_pinned_already_gets_another_remedy(audit, pinned, remedy):
    blocks = [{"numaAffinity": pinned, "type": "memory", "size": 1 << 30}]
    entries = {UIDS["db"]: {"app": blocks}} if pinned else {}
    state = {"policyName": "Static", "machineState": {}, "entries": entries, "checksum": 0}
    files = {f"{KUBELET}/memory_manager_state": state, "proc/11/numa_maps": maps(10, 9000)}
    (found,) = (one for one in audit(node() | files)["findings"] if one["rule"] == "RemoteMemory")
    assert found["remedy"].startswith(remedy)


@pytest.mark.parametrize(
    "file", [r"/dev/zero\040(deleted)", r"/SYSV0052e2c1\040(deleted)", "/dev/shm/a", "/memfd:a"]
)
def test_a_databases_shared_buffers_count_as_its_memory(audit, file):
    buffers = f"7e default file={file} dirty=9000 mapmax=8 N1=9000 kernelpagesize_kB=4\n"
    (pod,) = audit(node() | {"proc/11/numa_maps": maps(1000, 0) + buffers})["pods"]
    assert (pod["local"], pod["containers"]["app"]["localMemoryShare"]) == (False, 0.1)


@pytest.mark.parametrize(
    ("cmdline", "rules"),
    [
        ("isolcpus=managed_irq,2-N", []),
        ("nohz_full=all", []),
        ("nohz_full=3-N", ["IsolationMismatch"]),
        ("isolcpus=domain,2-N:2/8", []),
        ("nohz_full=2-15:1/8", ["IsolationMismatch"]),
        ("nohz_full=2-15:1/0", ["SourceUnreadable"]),
    ],
)
def test_every_form_of_the_kernels_cpu_lists_is_read(audit, cmdline, rules):
    assert [one["rule"] for one in audit(node() | {"proc/cmdline": cmdline})["findings"]] == rules
