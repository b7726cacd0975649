"""Kubelets 1.35 to 1.37 beyond the recorded decisions: reports, doubt, and what was only read."""

import json
import shutil

import pytest
from msgspec.structs import replace

from numawise.admission.engine import admit
from numawise.admission.kubelet.restart import restart
from numawise.admission.kubelet.restore import restore
from numawise.admission.replay import replay
from numawise.admission.warnings import setup_warnings
from numawise.cluster.view import node_view, without
from numawise.formats.kubelet.checkpoints import parse_checkpoints
from numawise.formats.kubelet.state import read_kubelet_state
from numawise.formats.reports.node_topology import decode_node_topology, node_topology
from numawise.model.cluster import Node
from numawise.model.decision import Admitted, Unknown
from numawise.model.errors import InputError
from numawise.model.event import PodSeen
from numawise.model.idset import IdSet
from numawise.model.resources import NO_RESOURCES
from numawise.placement.fit import fit
from tests.builders import (
    GIB,
    POD_MANAGERS,
    make_container,
    make_devices,
    make_machine,
    make_node,
    make_pod,
    running,
    with_pod_resources,
)
from tests.cluster_files import read_cluster
from tests.command import invoke
from tests.kubelet_records import POD_LEVEL_SAMPLE, checkpoints_of, sample, sample_report
from tests.paths import KUBELET_CASES, ROOT

FOLDER, _ = POD_LEVEL_SAMPLE
STORED = ROOT / "tests/formats/samples/node-topology-3.json"


def pod_scope_node(version="1.36", **settings):
    return make_node(version=version, scope="pod", feature_gates=POD_MANAGERS, **settings)


def view_of(report, pods):
    node = Node(name=report.node_name, allocatable=report.state.setup.allocatable)
    return node_view(node, [report], pods)


def test_the_third_revision_opens_and_only_pod_level_managers_need_it():
    report = sample_report(*POD_LEVEL_SAMPLE)
    assert read_cluster([STORED]).reports == (report,)
    assert node_topology(report)["spec"]["revision"] == 3
    plain = sample_report(KUBELET_CASES / "v1.36/samples")
    assert node_topology(plain)["spec"]["revision"] == 1


def test_a_report_that_lists_only_containers_still_frees_each_piece_once():
    report, pods = (
        sample_report(*POD_LEVEL_SAMPLE),
        list(sample(*POD_LEVEL_SAMPLE)[0].pods.values()),
    )
    older = node_topology(report)
    older["spec"]["revision"] = 1
    assert sum(bool(one.pop("podLevel", None)) for one in older["status"]["pods"]) == 3
    for pod in pods:
        ours, theirs = (
            without(view_of(one, pods), [pod]).state
            for one in (report, decode_node_topology(older))
        )
        assert (theirs.memory, theirs.taken_cpus) == (ours.memory, ours.taken_cpus)


@pytest.mark.parametrize("anonymous", [[], ["--anonymize"]])
def test_the_audit_and_snapshots_take_shared_cpus_for_one_owner(tmp_path, anonymous):
    saved = tmp_path / "snapshot.json"
    files = [STORED, FOLDER / "node.json", FOLDER / "pods.json"]
    assert invoke("snapshot", *files, "--save", saved, *anonymous).exit_code == 0
    findings = json.loads(invoke("audit", saved, "-o", "json").stdout)["findings"]
    # On 1.36 a restart refuses each pod whose containers share a remainder.
    assert [(one["rule"], len(one["pods"])) for one in findings] == [("RestartStopsPods", 3)]
    pieces = [
        {one.pod_level for one in read_cluster([file]).reports[0].state.pods}
        for file in (saved, STORED)
    ]
    assert pieces[0] == pieces[1] and len(pieces[0]) == 4


def test_devices_that_a_container_will_get_are_taken_already():
    """The kubelet hands them out only once the init container has run."""
    empty = pod_scope_node(devices=make_devices(0, 0, 1))
    containers = make_container(name="wait", kind="init"), make_container(2, gpu=2)
    pod = with_pod_resources(make_pod("train", *containers))
    state = running(empty, pod)
    bare = tuple(replace(one, devices=()) for one in state.pods[0].containers)
    records = replace(checkpoints_of(state), pods=(replace(state.pods[0], containers=bare),))
    report = restore("n", empty.setup, records, {pod.key: pod}, ())
    assert report.state.taken_cpus == state.taken_cpus and not report.state.taken_devices
    view = view_of(report, [pod])
    assert view.state.taken_devices == state.taken_devices
    assert fit(view, make_pod("next", gpu=1)).numa == IdSet.of([1])


def test_a_pod_whose_devices_are_held_but_not_counted_would_not_start():
    state = pod_scope_node(policy="best-effort", devices=make_devices(0, 1))
    state = replace(state, taken_devices=frozenset(state.setup.devices))
    decision = admit(state, with_pod_resources(make_pod("p", gpu=1)))
    assert isinstance(decision, Unknown) and "admit the pod but not start it" in decision.message


def test_an_empty_shared_pool_names_the_container_and_the_fix():
    pod = make_pod("p", make_container(2), make_container(1, name="logs"))
    pod = with_pod_resources(pod, sharing=["logs"])
    pod = with_pod_resources(pod, memory=GIB)
    for policy in ("best-effort", "restricted"):
        message = admit(pod_scope_node(policy=policy), pod).message
        assert "leaves no cpu for container logs" in message and "raise that amount" in message


def in_the_newer_layout(folder):
    """Rewrite the sample as 1.37 does. Only `data` has the pod-level entries."""
    for name in ("cpu_manager_state", "memory_manager_state"):
        state = json.loads((folder / name).read_text())
        del state["checksum"]
        (folder / name).write_text(json.dumps({"data": json.dumps(state), "dataChecksum": 1}))


def test_the_checkpoints_and_podresources_of_1_37_give_the_same_state(tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "state")
    in_the_newer_layout(folder)
    saved, setup = sample(*POD_LEVEL_SAMPLE)
    pieces = {saved.pods[one.key].name: one.pod_level for one in saved.checkpoints.pods}
    listed = json.loads((folder / "podresources-list.json").read_text())
    for pod in listed["podResources"]:
        if piece := pieces[pod["name"]]:
            [block] = piece.memory
            topology = {"nodes": [{"ID": numa} for numa in block.numa]}
            pod["cpuIds"] = list(piece.cpus)
            pod["memory"] = [{"memoryType": "memory", "size": block.size, "topology": topology}]
            for one in pod["containers"]:
                if one["name"] not in ("pinned", "side", "app"):
                    one |= {"cpuIds": [], "memory": []}
    (folder / "podresources-list.json").write_text(json.dumps(listed))
    newer = read_kubelet_state(str(folder))
    assert newer.checkpoints == saved.checkpoints
    by_listing = restore("n", setup, newer.checkpoints, None, newer.listed)
    assert by_listing.holders == sample_report(*POD_LEVEL_SAMPLE).holders


def test_data_outranks_the_fields_beside_it():
    true = {"policyName": "static", "defaultCpuSet": "0-3", "baselines": {}}
    file = true | {"defaultCpuSet": "0-7", "data": json.dumps(true)}
    found = parse_checkpoints({"cpu_manager_state": json.dumps(file).encode()})
    assert found.shared_cpus == IdSet.parse("0-3")


def test_1_37_keeps_a_running_pod_under_full_pcpus_only():
    for version, kept in (("1.36", False), ("1.37", True)):
        state = make_node(make_machine(threads=2), options=["full-pcpus-only"], version=version)
        pods = [make_pod("a", cpu=6), make_pod("b", cpu=8)]
        while isinstance(
            admit(running(state, *pods), more := make_pod(str(len(pods)), cpu=2)), Admitted
        ):
            pods.append(more)
        decisions, _ = restart(running(state, *pods), state.setup, pods)
        assert isinstance(decisions[1], Admitted) is kept


def test_1_37_skips_the_memory_of_a_container_that_shares():
    pod = make_pod("p", make_container(2), make_container(1, name="logs"))
    pod = with_pod_resources(pod, sharing=["logs"])
    old, new = (
        make_node(version=version, feature_gates=POD_MANAGERS, memory_gib=1)
        for version in ("1.36", "1.37")
    )
    assert admit(old, pod).reason == "UnexpectedAdmissionError"
    assert [str(one.mems) for one in admit(new, pod).placement.containers] == ["0", ""]
    assert not setup_warnings(old.setup)
    assert setup_warnings(new.setup)[0].startswith("not recorded: kubelet 1.37 changes the memory")


def test_1_37_pins_a_pod_whose_own_resources_are_empty():
    pod = make_pod("p", cpu=2)
    pod = replace(pod, shape=replace(pod.shape, has_pod_resources=True))
    assert not admit(make_node(version="1.36"), pod).placement.cpus
    decision = admit(make_node(version="1.37"), pod)
    assert len(decision.placement.cpus) == 2 and "not recorded" in decision.warnings[0]
    assert not admit(make_node(version="1.37"), make_pod("plain")).warnings


def test_limits_that_the_api_server_of_1_37_would_fill_in_are_not_ignored_in_silence():
    pod = with_pod_resources(make_pod("p", cpu=2))
    pod = replace(pod, shape=replace(pod.shape, pod_limits=NO_RESOURCES))
    assert not admit(pod_scope_node("1.36"), pod).warnings
    assert "fills in missing pod-level limits" in admit(pod_scope_node("1.37"), pod).warnings[0]


def test_1_37_spreads_cpus_within_a_socket_and_takes_what_a_poor_node_has():
    """NUMA 0 and 1 share a socket, and have 3 and 8 CPUs free."""
    options, machine = (
        ["distribute-cpus-across-numa", "align-by-socket"],
        make_machine([8] * 4, threads=1, nodes_per_socket=2),
    )
    found = {}
    for version in ("1.36", "1.37"):
        state = make_node(
            machine, policy="none", reserved="0-4,16", options=options, version=version
        )
        cpus = admit(state, make_pod("p", cpu=10)).placement.cpus
        found[version] = (
            machine.numa_of(cpus),
            any("not recorded" in w for w in setup_warnings(state.setup)),
        )
    assert found["1.36"] == (IdSet.of([1, 3]), False)
    assert found["1.37"] == (IdSet.of([2, 3]), True)
    state = replace(state, taken_cpus=IdSet.parse("17-23"))
    assert admit(state, make_pod("p", cpu=10)).placement.cpus == IdSet.parse("5-14")


@pytest.mark.parametrize(
    ("version", "warning"),
    [
        ("", "kubelet 1.36 would pin it differently; this answer is for 1.34"),
        ("v1.35.6", "OpenShift's kubelet 1.35 would pin it differently"),
        ("1.34", None),
        ("v1.35.6+openshift", None),
        ("1.36", None),
    ],
)
def test_a_version_in_doubt_is_said_where_it_changes_an_answer(version, warning):
    """From 1.36, a limit of 0 devices draws a container to a NUMA node that has one."""
    state = make_node(devices=make_devices(1, 1), version=version)
    alike = [make_pod("plain"), make_pod("gpu", gpu=1)]
    assert not replay(state, map(PodSeen, alike)).warnings
    found = replay(state, map(PodSeen, [make_pod(name, gpu=0) for name in "ab"])).warnings
    assert [text[: len(f"default/a: {warning}")] for text in found] == [
        f"default/a: {warning}"
    ] * bool(warning)


def test_a_gate_of_1_36_with_no_version_gives_the_default_answer_and_a_warning():
    state, pod = pod_scope_node(""), with_pod_resources(make_pod("p", cpu=12))
    found = replay(state, [PodSeen(pod)])
    assert isinstance(found.verdicts[0].decision, Admitted)
    assert "kubelet 1.36 would refuse it with TopologyAffinityError" in found.warnings[0]
    with pytest.raises(InputError, match=r"needs kubelet 1\.36"):
        pod_scope_node("1.35")


def test_openshift_is_told_by_its_node_label_even_in_an_anonymous_snapshot(tmp_path):
    def node(name, version, **labels):
        status = {"nodeInfo": {"kubeletVersion": version}, "allocatable": {"cpu": "4"}}
        return {"kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status}

    label, file, saved = (
        {"node.openshift.io/os_id": "rhel"},
        tmp_path / "nodes.json",
        tmp_path / "s.json",
    )
    nodes = [node("a", "v1.35.6", **label), node("b", "v1.35.6"), node("c", "v1.34.2", **label)]
    file.write_text(json.dumps({"kind": "List", "items": nodes}))
    invoke("snapshot", file, "--anonymize", "--save", saved)
    for source in (file, saved):
        versions = sorted(one.kubelet_version for one in read_cluster([source]).nodes)
        assert versions == ["v1.34.2", "v1.35.6", "v1.35.6+openshift"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": "v1.39.1"}, "kubelet v1.39.1 is not modelled, and is taken as 1.37"),
        ({"unknownOptions": ["scale-delay-time"]}, "the setting scale-delay-time is not"),
    ],
)
@pytest.mark.parametrize("command", ["explain", "capacity", "place"])
def test_an_approximate_answer_names_its_cause(tmp_path, command, change, cause):
    report, file, pod = json.loads(STORED.read_text()), tmp_path / "c.json", tmp_path / "p.json"
    report["spec"]["kubelet"] |= change
    file.write_text(json.dumps(report))
    containers = [{"name": "app", "resources": {"limits": {"cpu": 2, "memory": "1Gi"}}}]
    pod.write_text(
        json.dumps({"kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": containers}})
    )
    result = invoke(command, pod, file)
    assert result.exit_code == 0
    [note] = (line for line in result.stderr.splitlines() if line.startswith("Approximate"))
    assert cause in note and "report" not in note
