"""The managing agent on real containerd and runc, beside a real kubelet."""

import json

import pytest

from numawise.formats.objects.kinds import NODE_TOPOLOGIES
from numawise.formats.reports.node_topology import decode_node_topology
from numawise.model.idset import IdSet
from oracle.cluster import wait_for
from tests.e2e.cri_node import NODE, CriNode
from tests.e2e.image import IMAGE
from tests.e2e.managed import (
    CONFINES,
    RECLAIMED,
    CriWorkload,
    Workload,
    capped,
    guaranteed,
    qos_pod,
)
from tests.e2e.real_node import STATE_DIR, STATIC_PODS, agent_command

BINDING = {"numa_binding": "true"}
SPIN = "(while :; do :; done) & (while :; do :; done) &"
RESERVED = IdSet.parse("0")


@pytest.fixture
def node(real_node):
    return real_node()


@pytest.fixture
def agent(node):
    return node.agent("--manage")


@pytest.fixture
def pods(cluster, node, tmp_path):
    return Workload(cluster, node, tmp_path)


def pool_members():
    return (
        qos_pod("plain"),
        qos_pod("shared", "shared", capped("500m")),
        qos_pod("batch", "reclaimed", {"limits": RECLAIMED}),
        qos_pod("system", "system"),
    )


def dedicated(name="dedicated", **options):
    return qos_pod(name, "dedicated", guaranteed(1), memory=BINDING, **options)


def events_of(cluster, name):
    return [e for e in cluster.items("events") if e["involvedObject"]["name"] == name]


def assert_unmanaged(node, pods, **quotas):
    for name, quota in quotas.items():
        container = node.running(name)
        assert pods.seen(container) == (pods.all_cpus, pods.all_mems, quota, False), name
        assert node.containerd.cgroup(container).pod_quota == quota, name


def rewrite_from_spec(containerd, container):
    """Any update makes the runtime write its whole stored spec to the cgroup."""
    containerd.call("UpdateContainerResources", {1: container, 2: {}})


def test_each_class_runs_where_predicted_as_a_dedicated_pod_comes_and_goes(node, agent, pods):
    pods.add(*pool_members())
    before = pods.check()
    assert before["shared"].cpus == before["batch"].cpus == pods.all_cpus - RESERVED
    assert (before["shared"].quota, before["batch"].quota) == (50_000, 30_000)
    assert before["system"].cpus == RESERVED
    assert {name: pods.at_start(name) for name in before} == {n: c[:2] for n, c in before.items()}

    # The dedicated container's first act is to read the batch container's cpuset.
    batch = node.containerd.cgroup_file(node.running("batch"), "cpuset.cpus")
    inside = f"/{batch.relative_to(node.host.path('/'))}"
    volume = {"name": "batch", "hostPath": {"path": inside}}
    pod = dedicated(first="cat /batch >/batch-at-start", volumes=[volume])
    pod["spec"]["containers"][0]["volumeMounts"] = [{"name": "batch", "mountPath": "/batch"}]
    pods.add(pod)
    during = pods.check()
    own = during.pop("dedicated")
    assert len(own.cpus) == 1 and own.cpus <= before["batch"].cpus
    assert pods.at_start("dedicated") == own[:2]
    assert not any(other.cpus & own.cpus for other in during.values())
    first = node.running("dedicated")
    assert IdSet.parse(node.containerd.exec(first, "cat /batch-at-start")) == during["batch"].cpus

    # Its CPU is not lent out between one container and the next.
    node.containerd.call("StopContainer", {1: first})

    def is_back():
        assert IdSet.parse(batch.read_text()) == during["batch"].cpus
        return node.containerd.find("dedicated")

    wait_for("the kubelet to restart the container", is_back, 30)
    assert pods.check() == during | {"dedicated": own}
    assert pods.at_start("dedicated") == own[:2]

    pods.delete("dedicated")
    assert pods.check() == before


def test_a_resized_pod_gains_and_loses_its_own_cpu(node, agent, pods):
    pods.add(qos_pod("plain"), qos_pod("elastic", resources=guaranteed("500m")))
    container, before = node.running("elastic"), pods.check()
    assert before["elastic"].quota == 50_000

    pods.resize("elastic", guaranteed(1))
    grown = pods.check()
    assert len(grown["elastic"].cpus) == 1 and grown["elastic"].quota is None
    assert not grown["elastic"].cpus & grown["plain"].cpus

    pods.resize("elastic", guaranteed("500m"))
    assert pods.check() == before
    assert node.running("elastic") == container


def test_an_init_container_is_pinned_and_a_finished_pod_holds_nothing(cluster, node, agent, pods):
    pods.add(qos_pod("plain"))
    before = pods.check()
    job = qos_pod("job", resources=guaranteed(1), restartPolicy="Never")
    (app,) = job["spec"]["containers"]
    report = ["sh", "-c", f"{CONFINES.format(1)} >/dev/termination-log"]
    job["spec"]["initContainers"] = [app | {"name": "init", "command": report}]
    pods.add(job)
    own = pods.check()["job"]
    (init,) = wait_for(
        "the init container's status",
        lambda: [
            one["state"]["terminated"]["message"]
            for one in cluster.pod("job")["status"].get("initContainerStatuses", [])
            if "terminated" in one["state"]
        ],
    )
    assert tuple(map(IdSet.parse, init.split())) == own[:2]

    node.containerd.call("StopContainer", {1: node.running("job")})
    plain = node.running("plain")
    wait_for("the pool to grow again", lambda: pods.seen(plain) == before["plain"], 30)
    assert cluster.pod("job")["status"]["phase"] == "Failed"


def test_a_busy_pinned_container_is_never_throttled(node, agent, pods):
    pods.add(dedicated(first=SPIN), qos_pod("capped", resources=capped("100m"), first=SPIN))
    pods.check()
    pinned, control = node.running("dedicated"), node.running("capped")
    wait_for("the control's throttling", lambda: node.containerd.cgroup(control).throttled > 30, 30)
    cgroup = node.containerd.cgroup(pinned)
    assert (cgroup.quota, cgroup.pod_quota, cgroup.throttled) == (None, None, 0)


def test_pins_outlast_the_agent_its_checkpoint_the_kubelet_and_containerd(node, agent, pods):
    runtime = node.containerd
    pods.add(dedicated(), qos_pod("shared", "shared", capped("500m")))
    before = pods.check()

    agent.kill()
    pods.add(qos_pod("newcomer"))
    assert pods.at_start("newcomer")[0] == pods.all_cpus  # NRI fails open
    agent.start()
    after = pods.check()
    assert before.items() < after.items()

    agent.kill()
    state = node.host.path(STATE_DIR)
    (checkpoint,) = (file for file in state.iterdir() if file.stat().st_size)
    torn = checkpoint.read_bytes()[:-20]
    checkpoint.write_bytes(torn)
    agent.start()
    assert pods.check() == after
    assert torn in [file.read_bytes() for file in state.iterdir() if file != checkpoint]

    for name in ("dedicated", "shared"):
        runtime.cgroup_file(node.running(name), "cpuset.cpus").write_text(str(pods.all_cpus))
    assert pods.check() == after

    node.kubelet.restart()
    pods.add(qos_pod("later"))
    pods.delete("later")
    assert pods.check() == after

    runtime.restart()
    assert pods.check() == after
    pods.delete("dedicated")
    assert pods.check()["shared"].cpus == pods.all_cpus - RESERVED
    pods.add(dedicated("next"))
    assert pods.at_start("next") == pods.check()["next"][:2] == before["dedicated"][:2]


def test_a_dedicated_pod_that_started_unseen_is_pinned_and_reported(cluster, node, agent, pods):
    pods.add(qos_pod("plain"))
    agent.kill()
    pods.add(dedicated())
    assert pods.at_start("dedicated")[0] == pods.all_cpus
    agent.start()
    own = pods.check()["dedicated"].cpus

    def reported():
        stored = cluster.request("GET", NODE_TOPOLOGIES.path(name=node.name))
        return decode_node_topology(stored).state.taken_cpus

    wait_for("the report to show its CPU", lambda: reported() == own, 30)


def test_a_restart_among_100_containers_moves_only_the_newcomer(cluster, containerd, tmp_path):
    node = CriNode(containerd)
    pods = CriWorkload(cluster, node, tmp_path)
    cluster.add_node(NODE, cpu=len(pods.all_cpus) - 1)
    node.start_agent(cluster.kubeconfig_for("numawise-agent"), reservedSystemCPUs="0")
    crowd = qos_pod("crowd")
    crowd["spec"]["containers"] += [{"name": f"c{n}", "image": IMAGE} for n in range(99)]
    ids = containerd.run_pod(pods.submit(crowd)).values()
    before = pods.check()

    node.agent.kill()
    pods.add(qos_pod("newcomer", "system"))
    assert pods.at_start("newcomer")[0] == pods.all_cpus
    # runc writes this file anew at each update.
    states = [node.host.path(f"/run/containerd/runc/k8s.io/{one}/state.json") for one in ids]
    written = [state.stat().st_mtime_ns for state in states]
    node.agent.start()
    assert pods.check() == before | {"newcomer": before["crowd"]._replace(cpus=RESERVED)}
    assert [pods.seen(container) for container in ids] == [before["crowd"]] * 100
    assert [state.stat().st_mtime_ns for state in states] == written
    rewrite_from_spec(containerd, next(iter(ids)))
    assert states[0].stat().st_mtime_ns != written[0]
    assert containerd.process.output().count('numawise\\" closed') == 1  # the kill, and no time-out


def test_a_malformed_annotation_fails_that_pod_alone(cluster, node, agent, pods):
    pods.submit(qos_pod("typo", "dedicatd"))
    pods.add(qos_pod("plain"), dedicated())
    assert set(pods.check()) == {"plain", "dedicated"}

    def ours():
        events = events_of(cluster, "typo")
        return [e for e in events if e["reason"] == "InvalidQoS" and e["type"] == "Warning"]

    assert "dedicatd_cores" in wait_for("our event", ours, 30)[0]["message"]
    wait_for(
        "the cause in its status", lambda: "dedicatd" in str(cluster.pod("typo")["status"]), 30
    )
    assert not node.containerd.find("typo")


def test_an_ordinary_pod_starts_with_the_api_server_down(cluster, node, agent, pods):
    pods.add(dedicated(), qos_pod("plain"))
    before = pods.check()
    cluster.stop_apiserver()

    def start_static(name):
        node.host.path(f"{STATIC_PODS}/{name}.json").write_text(json.dumps(qos_pod(name)))
        node.running(f"{name}-{node.name}")
        return pods.at_start(f"{name}-{node.name}")

    assert start_static("first") == before["plain"][:2]
    agent.restart(wait=False)
    wait_for("the agent to reconnect", lambda: agent.output().count('"connected"') == 2, 30)
    assert start_static("second") == before["plain"][:2]
    assert pods.check() == before


def test_the_agent_refuses_a_node_whose_kubelet_pins(cluster, real_node, tmp_path):
    node = real_node(cpuManagerPolicy="static")
    pods = Workload(cluster, node, tmp_path)
    pods.add(qos_pod("system", "system"))
    container = node.running("system")
    before = pods.seen(container)
    assert before.cpus == pods.all_cpus

    agent = node.agent("--manage", wait=False)
    assert agent.popen.wait(60) == 2
    assert "static" in agent.output() and "Traceback" not in agent.output()
    assert pods.seen(container) == before


def test_a_dry_run_says_what_it_would_write_and_writes_nothing(node, pods):
    pods.add(qos_pod("earlier", "system"))
    agent = node.agent("--manage", "--dry-run")
    pods.add(qos_pod("batch", "reclaimed", {"limits": RECLAIMED}), dedicated())
    pods.add(qos_pod("typo", "dedicatd"))
    wanted = {(f"default/{name}", f"cpus={one['cpus']}") for name, one in pods.predicted().items()}
    assert len(wanted) == 3

    def logged():
        writes = [json.loads(line) for line in agent.output().splitlines() if "would write" in line]
        return {(one["pod"], word) for one in writes for word in one["limits"].split()}

    wait_for("each cpuset to be logged", lambda: wanted <= logged(), 30)
    assert_unmanaged(node, pods, earlier=None, batch=None, typo=None, dedicated=100_000)
    assert not list(node.host.path(STATE_DIR).glob("*"))


def test_release_gives_every_container_the_whole_machine(node, agent, pods):
    pods.add(*pool_members(), dedicated())
    pinned = pods.check()
    assert agent.stop() == 0
    assert pods.check() == pinned  # an upgrade must not unpin

    node.host.run(*agent_command("--release"))
    quotas = dict.fromkeys(pinned) | {"shared": 50_000, "dedicated": 100_000}
    assert_unmanaged(node, pods, **quotas)
    for name in pinned:
        rewrite_from_spec(node.containerd, node.running(name))
    assert_unmanaged(node, pods, **quotas)
    assert not list(node.host.path(STATE_DIR).glob("*"))
