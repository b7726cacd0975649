"""Preemption, on one node with 7 usable CPUs on NUMA node 0 and 8 on NUMA node 1."""

import pytest

from oracle.cluster import wait_for
from tests.e2e.kubelets import rejections
from tests.e2e.objects import pod
from tests.e2e.scheduling import (
    add_reported_node,
    bind,
    is_leaving,
    node_of,
    prediction,
    start_scheduling,
    wait_refused,
    wait_running,
    why_waiting,
)

CLASSES = {
    "low": {"value": 1},
    "middle": {"value": 100},
    "patient": {"value": 500, "preemptionPolicy": "Never"},
    "urgent": {"value": 900},
    "top": {"value": 1000},
}


@pytest.fixture(scope="module", autouse=True)
def priority_classes(control_plane):
    for name, fields in CLASSES.items():
        head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        control_plane.create(head | {"metadata": {"name": name}} | fields)
    yield
    control_plane.kubectl("delete", "priorityclass", *CLASSES)


@pytest.fixture
def made_up(cluster, services, other_crds):
    add_reported_node(cluster, "a")
    start_scheduling(services)


def fill(cluster, *numa_nodes):
    """Each argument gives one NUMA node's pods, as {name: (CPUs, priority class)}."""
    for numa, pods in enumerate(numa_nodes):
        for name, (cpu, rank) in pods.items():
            bound = bind(cluster, name, cpu=cpu, priorityClassName=rank, labels={"app": name})
            assert prediction(bound) == str(numa)


def victims_of(cluster, name):
    """Play the kubelet, which ends each evicted pod, until this pod is bound."""
    victims = set()

    def bound():
        pods = cluster.pods()
        for victim in (other for other in pods if is_leaving(pods[other])):
            victims.add(victim)
            cluster.delete_pod(victim, at_once=True)
        return node_of(pods[name])

    wait_for(f"{name} to be bound", bound, timeout=90)
    return victims


def test_the_fewest_and_lowest_make_room_on_a_real_kubelet(cluster, kubelets, services):
    node = kubelets.start()
    scheduler, _ = start_scheduling(services, node)
    first = {"keep": (3, "top"), "tiny-1": (1, "low"), "tiny-2": (1, "low")}
    fill(cluster, first, {"low": (3, "low"), "middle": (3, "middle")})
    before = set(cluster.pods())

    # 4 CPUs are free in total, so kube-scheduler sees no cause to preempt.
    cluster.create(pod("patient", cpu=4, priorityClassName="patient"))
    wait_refused(cluster, "patient", "cpu: need 4, free 2 on NUMA 0, 2 on NUMA 1")
    bind(cluster, "later", containers=[{"name": "app", "image": "example.com/app:1"}])
    wait_running(cluster, "later")
    assert before <= {name for name, one in cluster.pods().items() if not is_leaving(one)}
    assert scheduler.metric("numawise_preemptions_total") == 0

    cluster.create(pod("urgent", cpu=4, priorityClassName="urgent"))
    assert prediction(wait_running(cluster, "urgent")) == "1"
    pods = cluster.pods()
    assert before - {name for name, one in pods.items() if not is_leaving(one)} == {"low"}
    assert not node_of(pods["patient"])
    assert scheduler.metric("numawise_preemptions_total") == 1
    assert rejections(node) == 0


def test_a_disruption_budget_spares_the_lowest_pod(cluster, made_up):
    fill(cluster, {"guarded": (5, "low")}, {"other": (6, "middle")})
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "guard"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}},
    }
    cluster.create(budget)
    counts = {"currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1, "disruptionsAllowed": 0}
    status = {"status": counts | {"observedGeneration": 1}}
    cluster.request("PATCH", f"{cluster.collection(budget)}/guard/status", status)
    bind(cluster, "later", containers=[{"name": "app", "image": "example.com/app:1"}])

    cluster.create(pod("urgent", cpu=4, priorityClassName="urgent"))
    assert victims_of(cluster, "urgent") == {"other"}


def test_kube_schedulers_victims_are_spared_if_their_exit_would_not_help(cluster, made_up):
    fill(cluster, {"a": (2, "low"), "keep": (5, "top")}, {"b": (2, "low"), "stay": (6, "top")})
    cluster.create(pod("urgent", cpu=4, priorityClassName="urgent"))
    wait_refused(cluster, "urgent", "Insufficient cpu")

    # kube-scheduler evicts in the background, so give it a whole pod's scheduling to do that in.
    bind(cluster, "later", containers=[{"name": "app", "image": "example.com/app:1"}])
    pods = cluster.pods()
    assert not [name for name in pods if is_leaving(pods[name])], why_waiting(pods["urgent"])
    assert "nominatedNodeName" not in pods["urgent"]["status"]


def test_kube_schedulers_victims_are_corrected(cluster, made_up):
    """By totals it would evict a and c, which lie on different NUMA nodes."""
    first = {"a": (2, "low"), "b": (2, "middle"), "keep": (3, "top")}
    fill(cluster, first, {"c": (2, "low"), "stay": (6, "top")})
    cluster.create(pod("urgent", cpu=4, priorityClassName="urgent"))
    assert victims_of(cluster, "urgent") == {"a", "b"}
    assert prediction(cluster.pod("urgent")) == "0"


def test_room_that_kube_scheduler_makes_goes_to_its_preemptor(cluster, made_up):
    """The victim goes at once, while a pod that evicts nobody waits for the same room."""
    bind(cluster, "victim", cpu=5, priorityClassName="low", terminationGracePeriodSeconds=0)
    bind(cluster, "keep", cpu=5, priorityClassName="top")
    cluster.create(pod("patient", cpu=4, priorityClassName="patient"))
    wait_refused(cluster, "patient", "need 4")
    cluster.create(pod("urgent", cpu=6, priorityClassName="urgent"))
    wait_for("a binding", lambda: node_of(cluster.pod("urgent")))
    assert not node_of(cluster.pod("patient"))
