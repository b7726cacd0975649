"""`preflight` against every recorded start and restart of a real kubelet, and what it prints."""

import json
import shutil
from functools import cache

import pytest
from typer.testing import CliRunner

from numawise.cli.main import app
from numawise.formats.files.filetree import ArchiveTree
from numawise.formats.machines.sysfs import read_sysfs
from numawise.model.errors import InputError
from oracle.machine import shape_of, tree
from tests.admission.test_recorded import STARTS, machine, name_of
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
    "cannot unmarshal": {"InvalidSetting"},
}


def run(settings, *flags):
    arguments = ["preflight", "--kubelet-config", "-", *map(str, flags)]
    return CliRunner().invoke(app, arguments, json.dumps(settings), catch_exceptions=False)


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


def test_it_agrees_with_every_first_start(monkeypatch):
    starts = [param.values[0] for param in STARTS if "v1.3" not in param.id]
    machines = {start["machine"]: machine(start["machine"]) for start in starts}
    monkeypatch.setattr("numawise.formats.machines.machine._read", machines.get)
    for start in starts:
        found = answer(start["kubeletConfig"], "--machine", start["machine"])
        assert found["starts"] == start["starts"], start["name"]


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
