"""Failures that people have reported, on real kubelets with our agent and scheduler.

The machine has two NUMA nodes of 8 CPUs, of which CPU 0 is reserved, under single-numa-node.
"""

from oracle.cluster import wait_for
from tests.e2e.kubelets import rejections
from tests.e2e.objects import GPU, container, deployment, devices, pod
from tests.e2e.scheduling import (
    PREDICTIONS,
    WAITING,
    assert_prompt,
    bind,
    node_of,
    on,
    prediction,
    real_numa_nodes,
    seconds_between,
    start_scheduling,
    wait_refused,
    wait_running,
)


def test_enough_cpus_in_total_but_on_no_single_numa_node(cluster, kubelets, services):
    services.controllers("deployment", "replicaset")
    node = kubelets.start()
    scheduler, _ = start_scheduling(services, node)
    bind(cluster, "stays", cpu=5)
    cluster.create(deployment("web", replicas=0, cpu=4))

    def replicas():
        return [name for name in cluster.pods() if name.startswith("web-")]

    def trial(number):
        if number:
            cluster.kubectl("scale", "deployment", "web", "--replicas=0")
            wait_for("the last trial's pod to go", lambda: not replicas())
        bind(cluster, "leaves", cpu=5)
        cluster.kubectl("scale", "deployment", "web", "--replicas=1")
        (name,) = wait_for("the Deployment's pod", replicas)
        reason = "cpu: need 4, free 2 on NUMA 0, 3 on NUMA 1"
        wait_refused(cluster, name, reason)
        wait_for("the event", lambda: reason in cluster.kubectl("describe", "pod", name))
        wait_for("the metric", lambda: scheduler.metric(WAITING) == 1)

        cluster.delete_pod("leaves")
        seconds = seconds_between(
            lambda: not cluster.pod("leaves"), lambda: node_of(cluster.pod(name))
        )
        running = wait_running(cluster, name)
        assert prediction(running) == real_numa_nodes(node, running) == "1"
        assert replicas() == [name]
        wait_for("the metric", lambda: scheduler.metric(WAITING) == 0)
        return seconds

    assert_prompt(trial)
    assert rejections(node) == 0


def test_gpus_scattered(cluster, kubelets, services):
    settings = {"devices": devices(4, 4), "topologyManagerScope": "pod"}
    used, empty = kubelets.start_all(settings, settings)
    start_scheduling(services, used, empty)
    sides = [prediction(bind(cluster, name, cpu=5, gpus=1, **on(used))) for name in "ab"]
    assert sides == ["0", "1"]

    cluster.create(pod("four", cpu=1, gpus=4, **on(used)))
    cluster.create(pod("eight", cpu=1, gpus=8))
    four = wait_refused(cluster, "four", f"{GPU}: need 4, free 3 on NUMA 0, 3 on NUMA 1")
    assert "not now" in str(four["status"])
    wait_refused(cluster, "eight", "never on this machine")

    for name in "cd":
        assert node_of(bind(cluster, name, cpu=1, gpus=1)) == used.name
    assert node_of(bind(cluster, "other-four", cpu=1, gpus=4)) == empty.name
    for name in ("a", "b", "c", "d", "other-four"):
        wait_running(cluster, name)
    assert rejections(used) == rejections(empty) == 0


def test_containers_compete_within_one_pod(cluster, kubelets, services):
    each, whole = kubelets.start_all({}, {"topologyManagerScope": "pod"})
    start_scheduling(services, each, whole)
    pair = [container(3, name="first"), container(3, name="second")]
    for name, node in (("each", each), ("whole", whole)):
        bind(cluster, f"{name}-three", cpu=3, **on(node))
        bind(cluster, f"{name}-five", cpu=5, **on(node))
    cluster.create(pod("whole-pair", containers=pair, **on(whole)))
    wait_refused(cluster, "whole-pair", "cpu: need 6, free 4 on NUMA 0, 3 on NUMA 1")

    # Leave 4 and 2 free. A pod of 1 CPU would go to NUMA node 0, so that is filled meanwhile.
    bind(cluster, "filler", cpu=4, **on(each))
    assert prediction(bind(cluster, "one", cpu=1, **on(each))) == "1"
    cluster.delete_pod("filler")
    cluster.create(pod("pair", containers=pair, **on(each)))
    wait_refused(cluster, "pair", "container second")

    # The refused pod's first container did not keep its CPUs.
    assert prediction(bind(cluster, "four", cpu=4, **on(each))) == "0"
    wait_running(cluster, "four")
    cluster.delete_pod("four")
    cluster.delete_pod("one")
    running = wait_running(cluster, "pair")
    assert prediction(running) == real_numa_nodes(each, running) == "0-1"
    assert not node_of(cluster.pod("whole-pair"))
    assert rejections(each) == rejections(whole) == 0


def test_pinned_container_beside_a_fractional_one(cluster, kubelets, services, other_crds):
    node = kubelets.start()
    scheduler, _ = start_scheduling(services, node, agent_flags=["--node-resource-topology"])
    bind(cluster, "mixed", containers=[container(2, name="a"), container("500m", name="b")])
    running = wait_running(cluster, "mixed")
    assert prediction(running) == real_numa_nodes(node, running) == "0"

    def available():
        path = f"/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies/{node.name}"
        zones = cluster.request("GET", path).get("zones", [])
        return [r["available"] for zone in zones for r in zone["resources"] if r["name"] == "cpu"]

    wait_for("5 CPUs to be reported on NUMA node 0", lambda: available() == ["5", "8"])
    assert prediction(bind(cluster, "six", cpu=6)) == "1"
    assert prediction(bind(cluster, "five", cpu=5)) == "0"
    wait_for("three matches", lambda: scheduler.metric(PREDICTIONS, result="match") == 3)
    assert rejections(node) == 0
