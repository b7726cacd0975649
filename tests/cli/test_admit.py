import json

import pytest
import yaml

from numawise.cli.views.decisions import containers_json, decision_json
from numawise.model.decision import Unknown
from numawise.model.errors import InputError
from numawise.model.idset import IdSet
from numawise.model.machine import Device
from numawise.model.state import ContainerAllocation, MemoryBlock, PodAllocation
from tests.command import invoke
from tests.paths import KUBELET_CASES

SMALL = KUBELET_CASES / "machines" / "small-2s.tar.gz"
CONFIG = {
    "cpuManagerPolicy": "static",
    "topologyManagerPolicy": "single-numa-node",
    "reservedSystemCPUs": "0",
}


def pod(name, cpus=8, phase="Pending", **metadata):
    """With 8 CPUs, only one fits the small machine at a time."""
    containers = [{"name": "app", "resources": {"limits": {"cpu": cpus, "memory": "1Gi"}}}]
    return {
        "kind": "Pod",
        "metadata": {"name": name} | metadata,
        "spec": {"containers": containers},
        "status": {"phase": phase},
    }


def event(kind, watched):
    return {"type": kind, "object": watched}


@pytest.fixture
def admit(tmp_path):
    def run(*documents, config=CONFIG, machine=SMALL, devices=(), output="json", version=None):
        (tmp_path / "config").write_text(json.dumps(config))
        (tmp_path / "devices").write_text(json.dumps(devices))
        options = {
            "--machine": machine,
            "--kubelet-config": tmp_path / "config",
            "--devices": tmp_path / "devices",
            "-o": output,
        } | ({} if version is None else {"--kubelet-version": version})
        arguments = ["admit", *(str(word) for pair in options.items() for word in pair), "-"]
        stdin = "\n".join(json.dumps(document, indent=1) for document in documents)
        return invoke(*arguments, stdin=stdin)

    return run


def verdicts(result):
    return [(answer["name"], answer["admitted"]) for answer in json.loads(result.stdout)["pods"]]


@pytest.mark.parametrize(
    "name",
    ["hand-samples", "hand-memory-groups", "field-02-gpus-scattered", "s1-005-xeon-2s-snc2"],
)
def test_recorded_cases_through_the_command(admit, name):
    case = json.loads((KUBELET_CASES / "cases" / f"{name}.json").read_text())
    result = admit(
        *(event(one["type"], one["object"]) for one in case["events"]),
        config=case["kubeletConfig"],
        machine=KUBELET_CASES / "machines" / f"{case['machine']}.tar.gz",
        devices=case["devices"],
    )
    expected = [one["expect"] for one in case["events"] if one["type"] == "ADDED"]
    answers = json.loads(result.stdout)["pods"]
    assert [{key: answer[key] for key in expected[0]} for answer in answers] == expected
    assert result.exit_code == (0 if all(one["admitted"] for one in expected) else 1)


def test_a_refusal_has_its_numbers(admit):
    answers = yaml.safe_load(admit(pod("a"), pod("b"), pod("c", 9), output="yaml").stdout)["pods"]
    assert [(a["aligned"], a["permanent"]) for a in answers] == [
        (True, None),
        (None, False),
        (None, True),
    ]
    assert answers[1]["shortfalls"] == [
        {"resource": "cpu", "need": "8", "free": "7", "freeByNuma": {"0": "7", "1": "0"}}
    ]


@pytest.mark.parametrize(
    ("between", "frees"),
    [
        (event("DELETED", {"metadata": {"name": "a"}}), True),
        (event("DELETED", {"metadata": {"uid": "1"}}), True),
        (event("DELETED", pod("a", uid="2")), False),
        (event("DELETED", pod("a", namespace="other")), False),
        (event("MODIFIED", pod("a", phase="Succeeded")), True),
        (event("MODIFIED", pod("a", phase="Running")), False),
        (event("BOOKMARK", {"metadata": {}}), False),
        (pod("a", phase="Failed"), True),
    ],
)
def test_what_frees_a_pods_cpus(admit, between, frees):
    assert verdicts(admit(pod("a", uid="1"), between, pod("b"))) == [("a", True), ("b", frees)]


def test_repeated_pods(admit):
    result = admit(pod("a"), pod("a"))
    assert verdicts(result) == [("a", True), ("a", True)]
    assert "counted once" in result.stderr
    assert verdicts(admit(pod("a", uid="1"), pod("a", uid="2"))) == [("a", True), ("a", False)]
    assert verdicts(admit(pod("a", 9), pod("a"))) == [("a", False), ("a", True)]
    unnamed = pod(None, generateName="job-")
    assert verdicts(admit(unnamed, unnamed)) == [("job-0", True), ("job-1", False)]
    with pytest.raises(InputError, match="added twice with different resources"):
        admit(pod("a"), pod("a", 2))


def test_workloads_are_expanded_and_other_kinds_skipped(admit):
    workload = {"metadata": {"name": "w"}, "spec": {"replicas": 2, "template": pod("")}}
    result = admit(
        {"kind": "Service"}, workload | {"kind": "Rollout"}, workload | {"kind": "Deployment"}
    )
    assert verdicts(result) == [("w-0", True), ("w-1", False)]
    assert "Rollout w: skipped" in result.stderr


def test_the_table_gives_the_cause_and_keeps_names_as_text(admit):
    lines = admit(pod("a\x1b[2J"), pod("b"), output="table").stdout.splitlines()
    assert lines[1].split()[:3] == ["a\\x1b[2J", "admitted", "app"]
    assert lines[2].split()[:2] == ["b", "TopologyAffinityError"]
    assert lines[4].startswith("b: not now: container app")
    assert lines[6].startswith("For b, each of these was checked")
    assert lines[-1] == "    kubectl delete pod -n default 'a\\x1b[2J'"


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"kind": "Service"}, "no pods in standard input"),
        ({"name": "a"}, "has no kind"),
        (event("REMOVED", pod("a")), "not one of ADDED"),
        (event("ERROR", {"message": "too old"}), "too old"),
        (pod("a", "two"), "standard input: Pod a: container app: resources: limits: cpu: 'two'"),
    ],
)
def test_bad_pods(admit, document, cause):
    with pytest.raises(InputError, match=cause):
        admit(document)


def test_a_kubelet_that_would_not_start_is_exit_2_with_no_traceback(numawise, tmp_path):
    (tmp_path / "pod.json").write_text(json.dumps(pod("a")))
    config = json.dumps(CONFIG | {"reservedSystemCPUs": "99"})
    result = numawise(
        "admit", "--machine", SMALL, "--kubelet-config", "-", tmp_path / "pod.json", stdin=config
    )
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("error: ") and "99" in result.stderr


def test_an_unknown_decision_is_neither_admitted_nor_refused():
    data = decision_json(Unknown("past the budget"))
    assert (data["admitted"], data["reason"], data["containers"]) == (None, "Unknown", {})


def test_devices_are_counted_under_each_of_their_numa_nodes():
    both = IdSet.parse("0-1")
    container = ContainerAllocation(
        "app",
        memory=(MemoryBlock("memory", both, 1),),
        devices=(Device("a.io/gpu", "a", both), Device("a.io/gpu", "b")),
    )
    assert containers_json(PodAllocation("p", containers=(container,))) == {
        "app": {"cpus": None, "mems": "0,1", "devices": {"a.io/gpu": {"-1": 1, "0": 1, "1": 1}}}
    }


@pytest.mark.parametrize(
    ("version", "cpus", "nearest"),
    [
        (None, None, None),
        ("1.34", None, None),
        ("v1.31.4-eks-abc", "1-2", None),
        ("Kubernetes v1.33.1+k3s1\n", "1-2", None),
        ("1.29", "1-2", "1.30"),
        ("v1.41.0", None, "1.37"),
    ],
)
def test_the_kubelet_version_decides_whether_pod_level_resources_unpin(
    admit, version, cpus, nearest
):
    sized = pod("db", cpus=2)
    sized["spec"]["resources"] = sized["spec"]["containers"][0]["resources"]
    answer = json.loads(admit(sized, version=version).stdout)
    assert answer["pods"][0]["containers"]["app"]["cpus"] == cpus
    assert answer["approximate"] is bool(nearest)
    assert [text.split()[-1] for text in answer["warnings"]] == ([nearest] if nearest else [])


@pytest.mark.parametrize("version", ["", "31", "latest", "1.x", "1.31.4.2", "1,31"])
def test_a_malformed_kubelet_version_is_bad_input(admit, version):
    with pytest.raises(InputError, match=r"--kubelet-version: .* is not a version"):
        admit(pod("db"), version=version)


def test_gates_are_checked_only_for_a_modelled_version(admit):
    config = CONFIG | {"cpuManagerPolicyOptions": {"align-by-socket": "false"}}
    assert verdicts(admit(pod("db"), config=config, version="1.41")) == [("db", True)]
    with pytest.raises(InputError, match=r"CPUManagerPolicyAlphaOptions in kubelet 1\.32"):
        admit(pod("db"), config=config, version="1.32")


def test_only_what_could_change_admission_is_warned_of(admit):
    kinds = {
        "PersistentVolume": "v1",
        "PersistentVolumeClaim": "v1",
        "ResourceClaimTemplate": "resource.k8s.io/v1",
        "PodGroup": "scheduling.volcano.sh/v1beta1",
        "Node": "v1",
        "StorageClass": "storage.k8s.io/v1",
        "LimitRange": "v1",
    }
    others = ({"apiVersion": v, "kind": k, "metadata": {"name": "x"}} for k, v in kinds.items())
    node, storage, limits = json.loads(admit(*others, pod("a")).stdout)["warnings"]
    assert "Node x: skipped, as the node comes from --machine" in node
    assert "StorageClass x" in storage and storage.endswith("but not its admission")
    assert "LimitRange x" in limits and limits.endswith("may change the answer")


@pytest.mark.parametrize("reason", ["NodeAffinity", "Evicted", "DeadlineExceeded"])
def test_other_pods_are_not_blamed_for_a_failure_that_is_no_refusal(admit, reason):
    failed = pod("a") | {"status": {"phase": "Failed", "reason": reason}}
    [answer] = json.loads(admit(failed).stdout)["pods"]
    assert answer["message"].startswith(f"it failed with {reason}, which is not predicted")


def test_a_runtime_class_and_a_host_port_are_not_dropped_in_silence(admit):
    kata, port = pod("kata", 2), pod("port", 2)
    kata["spec"]["runtimeClassName"] = "kata"
    port["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    assert [w for w in json.loads(admit(kata, port).stdout)["warnings"] if "evaluated" in w] == [
        "default/kata: runtimeClassName is not evaluated",
        "default/port: hostPort is not evaluated",
    ]
