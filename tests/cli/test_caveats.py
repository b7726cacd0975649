"""Every command says what is not pinned, assumed, random, unknown or skipped."""

import json
import re

import pytest

from tests.cli.test_admit import CONFIG, SMALL, event
from tests.cluster_files import GPU, cnr, container, node, nrt, pod
from tests.command import invoke

BURSTABLE = pod(containers=[container(4), {"name": "logs"}])
CAUSE = "container logs has no limits, which makes the pod Burstable"
COMMANDS = ["explain new", "place", "capacity new", "defrag new", "simulate"]
TAINT = {"key": "gpu", "effect": "NoSchedule"}


@pytest.fixture
def run(tmp_path):
    def call(command, *objects, output="table", config=CONFIG):
        words = command.split()
        if words[0] == "admit":
            (tmp_path / "config").write_text(json.dumps(config))
            words += ["--machine", str(SMALL), "--kubelet-config", str(tmp_path / "config")]
        stdin = json.dumps({"kind": "List", "items": objects})
        arguments = [*words, "-", "-o", output]
        return invoke(*arguments, stdin=stdin)

    return call


@pytest.fixture
def answer(run):
    return lambda *given, **more: json.loads(run(*given, output="json", **more).stdout)


def said(result):
    return " ".join((result.stdout + result.stderr).split())


def failed(name="late", cpu=5, reason="TopologyAffinityError"):
    return pod(name, cpu, on="a") | {"status": {"phase": "Failed", "reason": reason}}


def verdicts(found):
    return [(one["name"], one["admitted"]) for one in found["pods"]]


@pytest.mark.parametrize("command", [*COMMANDS, "admit"])
def test_a_pod_that_is_not_pinned_gets_its_cause(run, command):
    objects = [BURSTABLE] if command == "admit" else [node(), nrt(), BURSTABLE]
    assert CAUSE in said(run(command, *objects))
    data = run(command, *objects, output="json").stdout
    answer = re.sub(r'"aligned": true,\s+"paste"', "", data)  # its remedy is aligned
    assert CAUSE in data and '"aligned": true' not in answer and '"aligned": 1' not in answer


def test_the_audit_finds_running_pods_that_are_not_pinned(run, answer):
    def running(name, *containers):
        return pod(name, on="a", phase="Running", containers=[*containers, {"name": "logs"}])

    objects = node(), nrt(), running("x", container(4)), running("y", container(4)), running("web")
    [finding] = answer("audit", *objects)["findings"]
    assert (finding["rule"], finding["pods"]) == ("UnpinnedPod", ["default/x", "default/y"])
    assert CAUSE in finding["seen"] and "container logs" in finding["remedy"]
    assert run("audit", *objects).exit_code == 0


def test_a_pod_that_another_agent_has_pinned_is_no_finding(answer):
    burstable = pod("x", on="a", phase="Running", containers=[container(4), {"name": "logs"}])

    def rules(*held):
        found = answer("audit", node(), cnr(held=(held, ())), burstable)["findings"]
        return {one["rule"] for one in found}

    assert "UnpinnedPod" in rules() - rules(("default/x/", 4))


def test_a_failed_pod_that_fits_an_empty_node_is_not_called_admitted(run, answer):
    table = run("admit", failed()).stdout
    assert "fits an empty node" in table and "admitted" not in table
    assert "spec.nodeName=a " in table and "numawise collect a`" in table
    found = answer("admit", failed())
    assert found["startsEmpty"] and found["pods"][0]["failed"] == "TopologyAffinityError"
    assert "other pods were the cause" in found["pods"][0]["message"]


def test_a_failed_pod_is_tried_after_the_running_ones(answer):
    x, y = (pod(name, 5, on="a", phase="Running") for name in "xy")
    found = answer("admit", failed(), x, failed("gone", reason="Evicted"), y, pod("next", 1))
    assert verdicts(found) == [("x", True), ("y", True), ("late", False), ("next", True)]
    assert found["pods"][2]["message"].startswith("not now")


def test_failed_pods_take_no_room_from_each_other(answer):
    assert verdicts(answer("admit", *map(failed, "pqr"))) == [(name, True) for name in "pqr"]


def test_a_watched_pod_is_judged_once_and_before_later_exits(answer):
    x, y = (pod(name, 5, on="a") for name in "xy")
    added = [event("ADDED", one) for one in (failed("old"), x, y, pod("late", 5))]
    found = answer("admit", *added, event("MODIFIED", failed()), event("DELETED", x))
    assert verdicts(found) == [("x", True), ("y", True), ("old", False), ("late", False)]


def test_an_empty_node_is_said_unless_its_pods_are_given(run):
    assert "taken to be empty" in run("admit", pod()).stderr
    assert "taken to be empty" not in run("admit", pod("x", on="a"), pod()).stderr
    assert "bound to a, b" in run("admit", pod("x", on="a"), pod("y", on="b")).stderr


def test_a_random_pick_is_not_given_as_fact(run, answer):
    objects = node(gpus=4), nrt(gpus=[(2, 2), (2, 2)], policy="none"), pod(gpus=1)
    [entry] = answer("explain new", *objects)["nodes"]
    assert entry["randomPicks"] == {GPU: "0-1"}
    assert f"{GPU} anywhere on NUMA 0-1 (the kubelet's random pick)" in entry["message"]
    assert "random pick" in run("place", *objects).stdout
    strict = node(gpus=4), nrt(gpus=[(2, 2), (2, 2)]), pod(gpus=1)
    assert answer("place", *strict)["pods"][0]["randomPicks"] == {}


@pytest.mark.parametrize("command", [*COMMANDS[:-1], "audit"])
def test_nodes_without_a_report_are_unknown_and_get_the_command(run, command):
    result = run(command, node("a"), node("b"), pod())
    assert result.exit_code == 1 and "numawise collect a`" in result.stdout
    for false in ("STRANDED", "0 more", "fits 0", "No moves", "no node fits", "No smaller", "none"):
        assert false not in result.stdout


def test_capacity_is_a_lower_bound_beside_an_unknown_node(run):
    assert run("capacity new", node(), nrt(), node("b"), pod()).stdout.startswith("At least 3 more")


def custom(kind, spec, **metadata):
    return {"kind": kind, "metadata": {"name": "big"} | metadata, "spec": spec}


TEMPLATE = {"template": {"spec": {"containers": [container(4)]}}}


@pytest.mark.parametrize("command", [*COMMANDS, "admit", "audit"])
def test_skipped_objects_are_named(answer, command):
    skipped = [
        custom("AppWrapper", {"components": [{"template": {"spec": TEMPLATE}}]}),
        custom("VirtualMachine", {"template": {"spec": {"domain": {}}}}),
        *(custom("Rollout", TEMPLATE, name=uid, uid=uid) for uid in "ab"),
        custom("TrainJob", {"runtimeRef": {"name": "torch"}}),
        custom("CronJob", {"jobTemplate": TEMPLATE}) | {"apiVersion": "batch.volcano.sh/v1alpha1"},
        custom("PodTemplate", None) | TEMPLATE,
        custom("LimitRange", {}),
        custom("Service", {}),
    ]
    objects = [pod()] if command == "admit" else [node(), nrt(), pod()]
    warnings = [w for w in answer(command, *objects, *skipped)["warnings"] if "skipped" in w]
    expected = [
        "AppWrapper big: skipped, so its pods are not counted",
        "VirtualMachine big: skipped, so its pods are not counted",
        "Rollout a and 1 more of its kind (b): skipped, so its pods count only if",
        "TrainJob big: skipped, as its pods come from a runtime; give the JobSet",
        "CronJob big: skipped, so its pods are not counted",
        "PodTemplate big: skipped, so its pods are not counted",
        "LimitRange big: skipped, as this kind is not read",
    ]
    assert all(text in warning for text, warning in zip(expected, warnings, strict=True))


@pytest.mark.parametrize("command", ["admit", "place"])
def test_a_skipped_object_with_no_name_is_told_by_its_kind(answer, command):
    settings = {"kind": "KubeletConfiguration"}, {"kind": "KubeSchedulerConfiguration"}
    warnings = " ".join(answer(command, node(), nrt(), pod(), *settings)["warnings"])
    assert "give it with --kubelet-config" in warnings
    assert "the kind 'KubeSchedulerConfiguration' is not read" in warnings


@pytest.mark.parametrize("command", ["admit", "place"])
def test_a_suspended_workload_is_said(answer, command):
    job = custom("Job", TEMPLATE | {"suspend": True})
    warnings = answer(command, node(), nrt(), job, pod())["warnings"]
    assert any("Job big: it is suspended by spec.suspend" in one for one in warnings)


def with_networks(value, gpus=0, **more):
    metadata = {"annotations": {"k8s.v1.cni.cncf.io/networks": value}} | more.pop("metadata", {})
    return pod(gpus=gpus, metadata=metadata, **more)


@pytest.mark.parametrize("command", [*COMMANDS, "admit"])
@pytest.mark.parametrize("value", ["n3, n6", '[{"name": "n3"}, {"name": "n6"}]'])
def test_multus_networks_without_their_vfs_are_said(run, command, value):
    assert "networks (n3, n6) are not" in run(command, node(), nrt(), with_networks(value)).stderr


def test_multus_networks_are_not_said_once_their_vfs_may_be_counted(run):
    asking = container(4)
    asking["resources"]["limits"]["example.com/vf"] = 1
    created = with_networks("n3", metadata={"uid": "u"}, phase="Pending")
    for one in (created, with_networks("n3", containers=[asking])):
        assert "Multus" not in run("admit", one).stderr


GPUS = [(2, 2), (2, 2)]
WITH_GPUS = node("b", gpus=4), nrt("b", gpus=GPUS)
TAINTED = node("t", gpus=4, taints=[TAINT]), nrt("t", gpus=GPUS)
CORDONED = node("c", gpus=4, unschedulable=True), nrt("c", gpus=GPUS)
BUSY = node("f", gpus=4), nrt("f", gpus=[(2, 0), (2, 0)]), pod("x", 1, 4, on="f")


@pytest.mark.parametrize(
    ("others", "spec", "reason"),
    [
        (TAINTED, {}, "UntoleratedTaint"),
        ((*CORDONED, *TAINTED), {}, "UntoleratedTaint"),
        (CORDONED, {}, "Cordoned"),
        ((*TAINTED, node("u", gpus=4)), {}, "UnknownTopology"),
        ((*TAINTED, node("u", gpus=4), *BUSY), {}, "TopologyAffinityError"),
        (WITH_GPUS, {"nodeSelector": {"pool": "cpu"}}, "NodeSelector"),
    ],
)
def test_the_cause_is_the_one_nearest_to_a_fix(answer, others, spec, reason):
    without_gpus = node(labels={"pool": "cpu"}), nrt()
    [entry] = answer("place", *without_gpus, *others, pod(gpus=1, **spec))["pods"]
    assert entry["reason"] == reason


def test_a_selected_node_that_is_too_small_is_nearer_than_one_not_selected(answer):
    large = node("b") | {"status": {"allocatable": {"cpu": "64", "memory": "64Gi"}}}
    objects = large, node(labels={"pool": "x"}), nrt(), pod(cpu=20, nodeSelector={"pool": "x"})
    assert answer("place", *objects)["pods"][0]["reason"] == "OutOfcpu"


def unschedulable(message):
    condition = {"type": "PodScheduled", "status": "False", "message": message}
    return pod(cpu=8) | {"status": {"phase": "Pending", "conditions": [condition]}}


NO_CLAIM = '0/1 nodes are available: persistentvolumeclaim "secret" not found. preemption: no'


@pytest.mark.parametrize(
    ("held", "reason", "fix"),
    [
        (pod(cpu=8, schedulingGates=[{"name": "queue"}]), "SchedulingGated", "schedulingGates"),
        (unschedulable(NO_CLAIM), "VolumeUnavailable", "create the claim"),
    ],
)
def test_a_held_pod_gets_its_own_cause_and_takes_no_room(run, answer, held, reason, fix):
    first, second = answer("place", node(), nrt(), held, pod("next", 8))["pods"]
    assert (first["node"], first["reason"], second["node"]) == (None, reason, "a")
    assert fix in first["fix"] and "it would fit no node" in first["message"]
    table = run("place", node(), nrt(), held).stdout
    assert fix in table and "it would fit a:" in table
    assert answer("explain new", node(), nrt(), held)["hold"]["reason"] == reason


def test_a_snapshot_keeps_a_missing_volume_without_its_name(answer):
    stdin = json.dumps({"kind": "List", "items": [node(), nrt(), unschedulable(NO_CLAIM)]})
    saved = invoke("snapshot", "--anonymise", "-", stdin=stdin).stdout
    assert "secret" not in saved and "preemption" not in saved
    assert answer("place", json.loads(saved))["pods"][0]["reason"] == "VolumeUnavailable"


def test_a_failed_pod_has_its_pool_on_a_managed_node(answer):
    [entry] = answer("admit --manage", failed(), config={"reservedSystemCPUs": "0"})["pods"]
    assert entry["containers"]["app"]["pool"] == "dedicated"
