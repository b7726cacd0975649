"""`preflight` against every recorded start and restart of a real kubelet, and what it prints."""

import json
import shutil
from functools import cache

import pytest

from numawise.formats.files.filetree import ArchiveTree
from numawise.formats.machines.sysfs import read_sysfs
from numawise.host.startup_facts import read_host_facts
from numawise.model.errors import InputError
from numawise.model.startup import HostFacts
from oracle.machine import shape_of, tree
from tests.admission.test_recorded import STARTUPS, machine, name_of
from tests.command import invoke
from tests.kubelet_records import MACHINE, SAMPLES
from tests.paths import KUBELET_CASES

CASES = {
    f"{name_of(path)}/{case['name']}": case
    for path in sorted(KUBELET_CASES.rglob("preflight.json"))
    for case in json.loads(path.read_text())
}
SETTINGS = json.loads((SAMPLES / "configz.json").read_text())["kubeletconfig"]
# The kubelet names only its first cause. The rule that must be among ours for each:
RULES = {
    "differs from state checkpoint policy": {"PolicyChanged"},
    "reserved cpus: ": {"ReservedCPUsChanged"},
    "doesn't match with CPUs in state": {"CPUsChanged"},
    "default cpuset cannot be empty": {"SharedPoolEmpty"},
    "checkpoint is corrupted": {"CheckpointCorrupt"},
    "unexpected end of JSON": {"CheckpointCorrupt"},
    "expected machine state": {
        "MemoryChanged",
        "ReservedMemoryChanged",
        "NUMANodesChanged",
        "CheckpointInconsistent",
    },
    "the total amount": {"ReservedMemorySum"},
    "more than 8 NUMA": {"TooManyNUMANodes"},
    "Alpha-level": {"FeatureGateOff"},
    "field KubeletConfiguration": {"InvalidSetting"},
    "field CPUManagerCheckpointV1": {"CheckpointCorrupt", "CheckpointTooNew"},
}


def run(settings, *flags):
    arguments = ["preflight", "--kubelet-config", "-", *map(str, flags)]
    return invoke(*arguments, stdin=json.dumps(settings))


def answer(settings, *flags):
    done = run(settings, "-o", "json", *flags)
    found = json.loads(done.stdout)
    assert done.exit_code == bool(found["findings"])
    return found


def rules(found):
    return [finding["rule"] for finding in found["findings"]]


@cache
def changed_machine(name, changes):
    files = tree(shape_of(name, **json.loads(changes)))
    return read_sysfs(ArchiveTree((path, str(text).encode()) for path, text in files.items()))


@pytest.fixture
def replay(tmp_path, monkeypatch):
    def replay(case):
        hardware = changed_machine(case["machine"], json.dumps(case["after"].get("shape", {})))
        monkeypatch.setattr("numawise.formats.machines.machine._running_machine", lambda: hardware)
        for name, text in case["checkpoints"].items():
            (tmp_path / name).write_text(text)
        pods = [
            pod | {"metadata": {"name": name, "uid": uid}, "spec": pod["spec"] | {"nodeName": "n"}}
            for pod in (event["object"] for event in case["events"])
            if (uid := case["uids"].get(name := pod["metadata"]["name"]))
        ]
        (tmp_path / "pods.json").write_text(json.dumps({"kind": "List", "items": pods}))
        flags = "--state", tmp_path, "--kubelet-version", case["kubeletVersion"]
        return answer(case["after"]["kubeletConfig"], *flags)

    return replay


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_the_restarted_kubelet(replay, name):
    case, found = CASES[name], replay(CASES[name])
    assert found["starts"] == case["starts"], found["findings"]
    if not case["starts"]:
        (wanted,) = (one for words, one in RULES.items() if words in case["kubeletMessage"])
        assert set(rules(found)) <= wanted | {"UnpinnableCPUs"} and wanted & set(rules(found))
        return
    verdicts = {p["name"]: {key: p[key] for key in ("admitted", "reason")} for p in found["pods"]}
    assert verdicts == case["expect"]
    lost = [f["pods"] for f in found["findings"] if f["rule"] == "PodNotReadmitted"]
    assert lost == [[f"default/{pod}"] for pod, one in verdicts.items() if not one["admitted"]]


@pytest.mark.parametrize("path", STARTUPS, ids=name_of)
def test_it_agrees_with_every_first_start(monkeypatch, path):
    starts = json.loads(path.read_text())
    machines = {start["machine"]: machine(start["machine"]) for start in starts}
    monkeypatch.setattr("numawise.formats.machines.machine._read", machines.get)
    for start in starts:
        version = start.get("kubeletVersion", "1.34")
        version += "+openshift" * (path.parent.name in ("v1.35", "v1.36"))  # as they were built
        flags = "--machine", start["machine"], "--kubelet-version", version
        assert answer(start["kubeletConfig"], *flags)["starts"] == start["starts"], start["name"]


def test_moved_memory_is_shown_for_each_numa_node(replay, tmp_path):
    case = CASES["preflight/memory-moves"]
    findings = replay(case)["findings"]
    assert [(f["zone"], f["expected"][:5], f["seen"][-9:]) for f in findings] == [
        (0, "128Gi", "40Mi more"),
        (1, "128Gi", "40Mi less"),
    ]
    assert "drain" in findings[0]["remedy"] and "memory_manager_state" in findings[0]["remedy"]
    assert {n: (tmp_path / n).read_text() for n in case["checkpoints"]} == case["checkpoints"]


@pytest.mark.parametrize(
    ("reserved", "never", "warned"), [("1,6", "0-1,6-7", 1), ("0,6", "0,6", 0)]
)
def test_threads_beside_reserved_ones_cannot_be_pinned(reserved, never, warned):
    settings = {"cpuManagerPolicy": "static", "reservedSystemCPUs": reserved}
    settings["cpuManagerPolicyOptions"] = {"full-pcpus-only": "true"}
    found = answer(settings, "--machine", KUBELET_CASES / "machines/small-1s.tar.gz")
    assert (found["starts"], found["neverPinned"]) == (True, never)
    assert [f["seen"][:9] for f in found["findings"]] == ["CPUs 0,7 "] * warned


def test_every_cause_is_named_and_no_false_one():
    changes = {
        "reservedSystemCPUs": "0-1,48,200",
        "cpuManagerPolicyOptions": {"align-by-socket": "true"},
        "kubeReserved": {"memory": "5Gi"},
        "topologyManagerScope": "Pod",
        "featureGates": {},
    }
    found = answer(SETTINGS | changes, "--machine", MACHINE, "--state", SAMPLES)
    assert rules(found) == [
        "InvalidSetting",
        "ReservedCPUOffline",
        "FeatureGateOff",
        "ReservedMemorySum",
        "ReservedCPUsChanged",
    ]
    assert len(found["findings"][-1]["pods"]) == 1 and found["pods"] is None
    misspelt = SETTINGS | {"cpuManagerPolicy": "Static"}
    assert rules(answer(misspelt, "--machine", MACHINE, "--state", SAMPLES)) == ["InvalidSetting"]


def test_what_is_not_checked_is_said(tmp_path):
    shutil.copy(SAMPLES / "cpu_manager_state", tmp_path)
    done = run(SETTINGS, "--machine", MACHINE, "--state", tmp_path)
    assert "will start" in done.stdout and "admitted again: not checked" in done.stdout
    assert "no memory_manager_state" in done.stderr and "no pods.json" in done.stderr


def test_a_file_that_is_no_configuration_is_bad_input():
    with pytest.raises(InputError, match="expected a KubeletConfiguration"):
        run({"kind": "Pod"}, "--machine", MACHINE)


SMALL = "--machine", KUBELET_CASES / "machines/small-1s.tar.gz"


def test_what_the_host_may_refuse_is_said_until_it_is_given():
    flags = *SMALL, "--kubelet-version", "1.36"
    found = answer({"maxPods": 9, "clusterDomain": "x"}, *flags)
    assert [text.split(":")[0] for text in found["notChecked"][:3]] == [
        "the cgroup version",
        "swap",
        "the values of clusterDomain",
    ]
    assert "Not checked:\n  the cgroup version" in run({"maxPods": 9}, *flags).stdout
    assert rules(answer({"maxPods": 9}, *flags, "--cgroup-version=1", "--swap")) == [
        "SwapOn",
        "CgroupV1",
    ]
    sound = answer({"maxPods": 9}, *flags, "--cgroup-version=2", "--no-swap")
    assert sound["starts"] and len(sound["notChecked"]) == 1


@pytest.mark.parametrize(
    ("files", "facts"),
    [
        ({}, HostFacts()),
        ({"sys/fs/cgroup/cgroup.controllers": "", "proc/swaps": "Filename\n"}, HostFacts(2, False)),
        ({"sys/fs/cgroup/memory/tasks": "", "proc/swaps": "Filename\n/s\n"}, HostFacts(1, True)),
    ],
)
def test_the_host_is_read(tmp_path, files, facts):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert read_host_facts(tmp_path) == facts


@pytest.mark.parametrize(
    ("name", "settings", "remedy"),
    [
        ("sparse-0-252", {}, "set topologyManagerPolicy: none"),
        ("sparse-0-8", {}, None),
        (
            "sparse-0-8",
            {"topologyManagerPolicyOptions": {"prefer-closest-numa-nodes": "true"}},
            "remove prefer-closest-numa-nodes",
        ),
    ],
)
def test_numa_ids_that_crash_the_kubelet_are_an_error(name, settings, remedy):
    pins = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
    settings = settings | pins | {"topologyManagerPolicy": "restricted"}
    found = answer(settings, "--machine", KUBELET_CASES / f"machines/{name}.tar.gz")
    assert found["starts"]
    assert [(f["rule"], f["remedy"]) for f in found["findings"]] == (
        [("KubeletWouldCrash", remedy)] if remedy else []
    )


def test_a_gate_that_the_kubelet_lacks_stops_all_but_openshifts():
    gates = {"CPUManager": True, "PodLevelResourceManagers": False}
    found = answer({"featureGates": gates}, *SMALL)
    assert sorted(rules(found)) == ["KubeletTooOld", "UnknownFeatureGate"]
    found = answer({"featureGates": gates | {"OpenShiftPodSecurityAdmission": True}}, *SMALL)
    assert found["starts"] and "OpenShift" in found["warnings"][0]


def test_a_verdict_that_depends_on_the_version_says_so():
    settings = {"featureGates": {"MemoryManager": True}}
    assert "kubelet 1.36, 1.37 would not start" in answer(settings, *SMALL)["warnings"][-1]
    assert "not recorded" in answer(settings, *SMALL, "--kubelet-version=1.37")["warnings"][-1]


@pytest.mark.parametrize(
    ("settings", "stopped_by"),
    [
        ({"featureGates": {"SidecarContainers": True}}, ["UnknownFeatureGate"]),
        ({"featureGates": {"PodLevelResourceManagers": True, "NewInThisOne": True}}, []),
        ({"memoryThrottlingFactor": 0.8}, []),
        ({"memoryThrottlingFactor": 0.8, "featureGates": {"MemoryQoS": False}}, ["FeatureGateOff"]),
    ],
)
def test_the_rules_of_1_37(settings, stopped_by):
    found = answer(settings | {"maxPods": 9}, *SMALL, "--kubelet-version=1.37")
    assert rules(found) == stopped_by
    assert ("NewInThisOne" in str(found["notChecked"])) == ("NewInThisOne" in str(settings))


def test_only_a_later_kubelet_may_have_an_unknown_option():
    settings = SETTINGS | {"cpuManagerPolicyOptions": {"scale-delay-time": "5s"}}
    assert rules(answer(settings, "--machine", MACHINE)) == ["UnknownOption"]
    later = answer(settings, "--machine", MACHINE, "--kubelet-version=1.39")
    assert later["starts"] and later["approximate"] and "1.39" in str(later["notChecked"])


def enveloped(text):
    """Put a checkpoint into the layout of 1.37, where only `data` has the pod-level entries."""
    fields = json.loads(text)
    data = json.dumps({key: value for key, value in fields.items() if key != "checksum"})
    digest = 0x811C9DC5
    for byte in f"(string){data}".encode():
        digest = (digest ^ byte) * 0x01000193 % 2**32
    return fields | {"data": data, "dataChecksum": digest}


@pytest.mark.parametrize("file", ["cpu_manager_state", "memory_manager_state"])
@pytest.mark.parametrize(
    ("change", "on_37", "on_36"),
    [
        ({}, [], []),
        ({"dataChecksum": 1}, ["CheckpointCorrupt"], ["CheckpointCorrupt"]),
        ({"data": ""}, ["CheckpointCorrupt"], ["CheckpointCorrupt"]),
        ({"policyName": "other"}, [], ["CheckpointCorrupt"]),
    ],
)
def test_from_1_37_on_a_checkpoints_data_counts(tmp_path, file, change, on_37, on_36):
    (tmp_path / file).write_text(json.dumps(enveloped((SAMPLES / file).read_text()) | change))
    for version, expected in (("1.37", on_37), ("1.36", on_36)):
        flags = "--machine", MACHINE, "--state", tmp_path, "--kubelet-version", version
        assert rules(answer(SETTINGS, *flags)) == expected


def test_pod_level_entries_need_their_gate_only_on_1_36(replay):
    case = CASES["v1.36/preflight/pod-managers-switched-off"]
    assert rules(replay(case)) == ["CheckpointTooNew"] * 2
    assert replay(case | {"kubeletVersion": "1.37"})["starts"]


def test_findings_are_counted_in_the_plural():
    result = run({"maxPods": "many", "podsPerCore": "few"}, "--machine", MACHINE)
    assert result.stdout.endswith("Findings: 2 errors\n")


def test_a_state_without_a_machine_is_said_to_be_held_against_this_one():
    def is_said(*flags):
        warnings = answer(SETTINGS, "--state", SAMPLES, *flags)["warnings"]
        return any(one.startswith("no --machine") for one in warnings)

    assert is_said() and not is_said("--machine", MACHINE)


def test_openshifts_reboot_is_said_to_end_a_conflict_with_a_checkpoint():
    def is_said(settings, version):
        flags = "--state", SAMPLES, "--machine", MACHINE, "--kubelet-version", version
        return any("ends PolicyChanged" in one for one in answer(settings, *flags)["warnings"])

    changed = SETTINGS | {"cpuManagerPolicy": "none"}
    assert is_said(changed, "1.35+openshift")
    assert not is_said(changed, "1.35") and not is_said(SETTINGS, "1.35+openshift")
