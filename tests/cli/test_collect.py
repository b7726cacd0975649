"""`collect`, and the file that it writes. tests/e2e/test_diagnosis.py runs its pod."""

import base64
import json
import shutil
import subprocess
import tarfile

import pytest
import yaml

from numawise.cli.options.node import with_collected
from numawise.formats.host.collected import collected_file
from numawise.formats.host.kernel import parse_numa_maps
from numawise.formats.kubelet.state import read_kubelet_state
from numawise.formats.machines.machine import read_machine
from numawise.model.errors import InputError
from tests.cluster_files import pod
from tests.command import invoke
from tests.machine_files import sysfs_files, tar_bytes, write_folder
from tests.paths import ROOT

SAMPLE = ROOT / "examples" / "gpu-7.tar.gz"
KUBELET = "var/lib/kubelet"
SECRET = "hunter2"
OWN_MEMORY = "".join(
    f"7f default {what} N{numa}=8 kernelpagesize_kB=4\n"
    for numa, what in enumerate(
        (
            "anon=8",
            "file=/dev/hugepages/a huge dirty=8",
            r"file=/dev/zero\040(deleted) dirty=8",
            r"file=/SYSV0052e2c1\040(deleted) dirty=8",
            "file=/dev/shm/a dirty=8",
            "file=/memfd:a dirty=8",
        )
    )
)
NUMA_MAPS = f"{OWN_MEMORY}55 default file=/lib/{SECRET}.so mapped=8 N9=8 kernelpagesize_kB=4\n"


def members(file):
    with tarfile.open(file) as archive:
        return {one.name: archive.extractfile(one).read().decode() for one in archive}


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def host(tmp_path):
    """A node whose kubelet has its keys, its pods' secrets and a device plugin's environment."""
    checkpoint = {
        "Data": {
            "PodDeviceEntries": [
                {"PodUID": "u", "ContainerName": "app", "ResourceName": "example.com/gpu"}
                | {"DeviceIDs": {"1": ["g0"]}, "AllocResp": SECRET}
            ],
            "RegisteredDevices": {"example.com/gpu": ["g0"]},
        },
        "Checksum": 0,
    }
    settings = {"cpuManagerPolicy": "none", "staticPodURLHeader": {"Authorization": [SECRET]}}
    files = {
        f"{KUBELET}/cpu_manager_state": '{"policyName":"none","defaultCpuSet":"","checksum":1}',
        f"{KUBELET}/device-plugins/kubelet_internal_checkpoint": json.dumps(
            checkpoint, separators=(",", ":")
        ),
        f"{KUBELET}/config.yaml": json.dumps(settings),
        f"{KUBELET}/pki/kubelet.key": SECRET,
        f"{KUBELET}/kubeconfig": SECRET,
        f"{KUBELET}/pods/u/volumes/kubernetes.io~secret/token": SECRET,
        "var/log/containers/a_default_app-0123.log": SECRET,
        "proc/7/cmdline": f"/usr/bin/kubelet\0--config=/{KUBELET}/config.yaml\0--max-pods=30\0",
        "proc/7/environ": SECRET,
        "sys/fs/cgroup/kubepods/podu/0123/cgroup.procs": "8\n",
        "proc/8/comm": "postgres",
        "proc/8/numa_maps": NUMA_MAPS,
    }
    return write_folder(tmp_path / "host", sysfs_files() | files)


def test_on_the_node_it_needs_no_cluster_and_copies_no_credential(host):
    result = invoke("collect", "n1", "--host-root", host)
    assert result.stdout.startswith("Saved n1 as n1.tar.gz: 7 CPUs on NUMA 0-1,4.")
    assert "lacks what the API server knows" in result.stderr
    assert "lacks podresources" in result.stderr
    files = members("n1.tar.gz")
    assert [name for name, text in files.items() if SECRET in text] == []
    assert json.loads(files[f"{KUBELET}/configz.json"])["maxPods"] == 30
    assert read_machine("n1.tar.gz").numa_nodes == read_machine(host).numa_nodes


def test_the_copy_keeps_the_mappings_that_the_audit_counts_and_no_others(host):
    invoke("collect", "n1", "--host-root", host)
    assert members("n1.tar.gz")["proc/8/numa_maps"] == OWN_MEMORY
    assert +parse_numa_maps(NUMA_MAPS) == dict.fromkeys(range(6), 8 << 12)


def test_the_manifest_mounts_nothing_writable_or_secret_and_its_log_is_read_back(host):
    manifest = yaml.safe_load(invoke("collect", "n1", "--print-manifest").stdout)
    spec = manifest["spec"]
    (container,) = spec["containers"]
    paths = {v["name"]: v["hostPath"]["path"] for v in spec["volumes"] if "hostPath" in v}
    assert all(one.get("readOnly") for one in container["volumeMounts"] if one["name"] in paths)
    secrets = (f"/{KUBELET}/pki", f"/{KUBELET}/pods", "/etc/kubernetes")
    assert not [p for p in paths.values() if any(f"{s}/".startswith(f"{p}/") for s in secrets)]
    assert (spec["nodeName"], spec["automountServiceAccountToken"]) == ("n1", False)
    assert "resources" not in container

    command = [word.replace("$$(", "$(") for word in container["command"]]
    command[2] = command[2].replace("/tmp/copy", "copy")
    environment = {"ROOT": str(host), "PATH": "/usr/bin:/bin"}
    log = subprocess.run(command, env=environment, capture_output=True, text=True).stdout
    for text in (log, log.replace("\n", "\r\n")):
        assert invoke("collect", "n1", "--from-log", "-", stdin=text).exit_code == 0
        assert len(read_machine("n1.tar.gz").cpus) == 7
    with pytest.raises(InputError, match="no whole copy"):
        invoke("collect", "n1", "--from-log", "-", "-o", "cut.tar.gz", stdin=log[:-200])


def test_a_log_that_holds_no_archive_leaves_the_earlier_file():
    shutil.copy(SAMPLE, "n1.tar.gz")
    log = f"numawise-begin\n{base64.b64encode(b'hello').decode()}\nnumawise-end\n"
    with pytest.raises(InputError, match="no archive"):
        invoke("collect", "n1", "--from-log", "-", stdin=log)
    assert members("n1.tar.gz") == members(SAMPLE)


def test_a_full_nodes_pods_all_come_back_without_their_environment(tmp_path):
    def one(n):
        found = pod(f"p{n}", on="gpu-7", metadata={"uid": f"u{n}", "labels": {"a": "x" * 4000}})
        found["spec"]["containers"][0] |= {"env": [{"value": SECRET}], "args": [SECRET]}
        return found

    files = {k: v for k, v in members(SAMPLE).items() if not k.endswith("pods.json")}
    file = tmp_path / "full.tar.gz"
    file.write_bytes(collected_file(tar_bytes(files), None, map(one, range(400)), None))
    assert f"{KUBELET}/pods-1.json" in members(file)
    assert len(read_kubelet_state(str(file)).pods) == 400
    assert SECRET not in "".join(members(file).values())


def test_each_command_takes_the_file():
    answer = json.loads(invoke("explain", "train", SAMPLE, "-o", "json").stdout)
    assert answer["failure"]["explained"] and not answer["nodes"][0]["approximate"]
    three = json.dumps(pod(cpu=2)).replace('"cpu": 2', '"cpu": 2, "nvidia.com/gpu": 3')
    for flag in ("--state", "--machine"):
        admitted = json.loads(invoke("admit", flag, SAMPLE, "-", "-o", "json", stdin=three).stdout)
        assert admitted["pods"][0]["containers"]["app"]["cpus"] == "24,64"
    empty = [
        word for flag in ("machine", "kubelet-config", "devices") for word in (f"--{flag}", SAMPLE)
    ]
    assert invoke("admit", *empty, "-", stdin=three.replace(": 3", ": 4")).exit_code == 0
    assert "admitted again: 2 of 2" in invoke("preflight", "--state", SAMPLE).stdout
    assert invoke("audit", SAMPLE).exit_code == 0
    pods = json.loads(invoke("audit", "--host", SAMPLE, "-o", "json").stdout)["pods"]
    assert [one["containers"]["app"]["numa"] for one in pods] == ["0", "1"]


def test_a_file_of_a_later_version_is_refused(tmp_path):
    file = tmp_path / "later.tar.gz"
    later = {f"{KUBELET}/numawise-collect.json": '{"version": 2}'}
    file.write_bytes(tar_bytes(members(SAMPLE) | later, "gz"))
    with pytest.raises(InputError, match=r"later\.tar\.gz.*version 2 needs a newer numawise"):
        invoke("explain", "train", file)


def test_admit_asks_for_pods_beside_the_file():
    with pytest.raises(InputError, match="gz is the node: give the pods"):
        invoke("admit", SAMPLE)


def test_the_unpacked_file_is_its_own_machine_too(tmp_path):
    with tarfile.open(SAMPLE) as archive:
        archive.extractall(tmp_path / "copy", filter="data")
    for command in (["preflight"], ["admit", "-"]):
        packed, unpacked = (
            invoke(*command, "--state", state, stdin=json.dumps(pod(cpu=2))).stdout
            for state in (SAMPLE, "copy")
        )
        assert unpacked == packed


def test_an_emptied_node_keeps_its_devices_and_version(tmp_path):
    files = members(SAMPLE)
    files[f"{KUBELET}/node.json"] = files[f"{KUBELET}/node.json"].replace("v1.34.3", "v1.31.2")
    (tmp_path / "old.tar").write_bytes(tar_bytes(files))
    flags = "--cpu-manager-policy=static --reserved-cpus=0 --topology-manager-policy=restricted"
    (tmp_path / "flags").write_text(flags)
    given = "--machine", "old.tar", "--kubelet-config", "flags"
    nine = json.dumps(pod(cpu=2)).replace('"cpu": 2', '"cpu": 2, "nvidia.com/gpu": 9')
    assert invoke("admit", *given, "-", stdin=nine).exit_code == 1
    (tmp_path / "flags").write_text(
        f"{flags} --cpu-manager-policy-options=strict-cpu-reservation=1"
    )
    assert "KubeletTooOld" in invoke("preflight", *given).stdout
    with pytest.raises(InputError, match=r"needs kubelet 1\.32"):
        invoke("admit", *given, "-", stdin=nine)


def test_admit_says_that_the_nodes_labels_keep_a_pod_away():
    def warnings(name):
        chosen = pod(cpu=2)
        chosen["spec"]["nodeSelector"] = {"kubernetes.io/hostname": name}
        result = invoke("admit", SAMPLE, "-", "-o", "json", stdin=json.dumps(chosen))
        return json.loads(result.stdout)["warnings"]

    assert not warnings("gpu-7")
    assert "the node lacks the label kubernetes.io/hostname=other" in warnings("other")[0]


def test_admit_says_how_the_running_pods_are_aligned():
    running = members(SAMPLE)[f"{KUBELET}/pods.json"]
    pods = json.loads(invoke("admit", SAMPLE, "-", "-o", "json", stdin=running).stdout)["pods"]
    assert [(one["name"], one["aligned"]) for one in pods[:2]] == [
        ("embed", True),
        ("rerank", True),
    ]


@pytest.mark.parametrize(
    "command",
    [
        "explain train {}",
        "audit {}",
        "simulate {}",
        "admit {} -",
        "admit --machine {0} --kubelet-config {0} --devices {0} -",
        "preflight --machine {}",
    ],
)
def test_the_unpacked_file_stands_for_the_file(tmp_path, command):
    with tarfile.open(SAMPLE) as archive:
        archive.extractall(tmp_path / "copy", filter="data")
    shutil.copy(SAMPLE, "packed")
    packed, unpacked = (
        invoke(*command.format(name).split(), stdin=json.dumps(pod(cpu=2)))
        for name in ("packed", "copy")
    )
    assert (unpacked.exit_code, unpacked.stdout) == (packed.exit_code, packed.stdout)


def test_a_files_version_counts_unless_the_node_has_its_own(tmp_path):
    own = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
    own["cpuManagerPolicyOptions"] = {"strict-cpu-reservation": "true"}
    kubelet = {"image": "ghcr.io/siderolabs/kubelet:v1.31.2", "extraConfig": own}
    (tmp_path / "talos").write_text(json.dumps({"machine": {"kubelet": kubelet}}))
    bare = write_folder(tmp_path / "bare", sysfs_files())
    given = "--kubelet-config", "talos", "--machine"
    assert "KubeletTooOld" in invoke("preflight", *given, bare).stdout
    with pytest.raises(InputError, match=r"needs kubelet 1\.32"):
        invoke("admit", *given, bare, "-", stdin=json.dumps(pod()))
    shown = invoke("preflight", *given, SAMPLE).output
    assert "will start" in shown and "give --kubelet-version v1.31.2" in shown


def test_an_upgrade_does_not_trust_the_old_default_in_configz(tmp_path):
    def doubts(version, cgroups, *flags):
        given = "--state", SAMPLE, "--kubelet-version", version, "--cgroup-version", cgroups
        return "does not start on cgroup v1" in invoke("preflight", *given, *flags).stdout

    assert doubts("1.35", 1) and not doubts("1.35", 2) and not doubts("1.34", 1)
    (tmp_path / "own").write_text("kind: KubeletConfiguration\nfailCgroupV1: false")
    assert not doubts("1.35", 1, "--kubelet-config", SAMPLE, "--kubelet-config", "own")


def test_pods_that_the_copy_lacks_may_be_given_beside_it(tmp_path):
    files = members(SAMPLE)
    pods = files.pop(f"{KUBELET}/pods.json") + json.dumps(pod("big", cpu=1, memory="150Gi"))
    (tmp_path / "bare.tar").write_bytes(tar_bytes(files))
    whole, bare = (
        json.loads(invoke("admit", copy, "-", "-o", "json", stdin=pods).stdout)["pods"]
        for copy in (SAMPLE, "bare.tar")
    )
    assert [one["reason"] for one in bare] == [None, None, "TopologyAffinityError", "OutOfmemory"]
    assert bare[:2] == whole[:2]


@pytest.mark.parametrize("command", ["admit -", "preflight"])
def test_a_copy_whose_state_is_damaged_is_still_a_machine(tmp_path, command):
    files = members(SAMPLE) | {f"{KUBELET}/pods.json": '{"items": ['}
    (tmp_path / "cut.tar").write_bytes(tar_bytes(files))
    given = "--machine", "cut.tar", "--kubelet-config", SAMPLE, "-o", "json"
    result = invoke(*command.split(), *given, stdin=json.dumps(pod(cpu=2)))
    assert result.exit_code == 0
    assert any("cut.tar: pods.json" in one for one in json.loads(result.stdout)["warnings"])


def test_a_state_unpacked_without_sys_is_held_against_this_machine(tmp_path):
    files = {name: text for name, text in members(SAMPLE).items() if name.startswith("var/")}
    state = str(write_folder(tmp_path / "copy", files))
    assert with_collected(None, None, state) == (None, state)
