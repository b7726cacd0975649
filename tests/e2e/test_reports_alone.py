"""The scheduler on made-up nodes that have a NodeResourceTopology and no agent or kubelet.

A node has 7 usable CPUs on NUMA node 0 and 8 on NUMA node 1. So by totals it holds three pods of
5 CPUs, and in truth two.
"""

import json
from collections import Counter

import pytest

from oracle.cluster import wait_for
from tests.e2e.objects import nrt, pod
from tests.e2e.scheduling import (
    WAITING,
    add_reported_node,
    assert_prompt,
    bind,
    booked_cpus,
    node_of,
    prediction,
    seconds_between,
    start_scheduling,
    wait_bound,
    wait_full,
    wait_refused,
)

pytestmark = pytest.mark.usefixtures("other_crds")
LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/numawise"


def burst(cluster, prefix, count):
    for number in range(count):
        cluster.create(pod(f"{prefix}-{number}", cpu=5))


def assert_two_each(cluster, nodes):
    accounted = booked_cpus(wait_full(cluster, 2 * len(nodes)))
    assert accounted == {(node, numa): 5 for node in nodes for numa in "01"}


def test_pods_count_although_the_report_never_changes_and_the_scheduler_restarts(cluster, services):
    for name in "abc":
        add_reported_node(cluster, name)
    (scheduler,) = start_scheduling(services)
    burst(cluster, "first", 9)
    assert_two_each(cluster, "abc")
    wait_for("the metric", lambda: scheduler.metric(WAITING) == 3)

    scheduler.kill()
    gone = next(one for one in cluster.pods().values() if prediction(one) == "0" and node_of(one))
    cluster.delete_pod(gone["metadata"]["name"], at_once=True)
    scheduler.start()
    burst(cluster, "second", 3)
    assert_two_each(cluster, "abc")
    assert scheduler.stop() == 0


def test_the_one_node_in_a_thousand_is_found(cluster, services):
    for number in range(1000):
        add_reported_node(cluster, f"n{number:03}", free=(7, 8) if number == 617 else (3, 3))
    start_scheduling(services)
    for name in "abc":
        cluster.create(pod(name, cpu=4))
    assert booked_cpus(wait_full(cluster, 3)) == {("n617", "0"): 4, ("n617", "1"): 8}


def test_a_nodes_first_report_wakes_a_waiting_pod(cluster, services):
    start_scheduling(services)

    def trial(number):
        name = f"n{number}"
        cluster.add_node(name)
        here = {"nodeSelector": {"kubernetes.io/hostname": name}}
        cluster.create(pod(name, **here))
        wait_refused(cluster, name, "unknown")
        assert prediction(bind(cluster, f"shared-{number}", cpu="500m", **here)) is None
        return seconds_between(
            lambda: cluster.create(nrt(name)), lambda: node_of(cluster.pod(name))
        )

    assert_prompt(trial)


def test_bad_input_spoils_only_its_own_node_or_request(cluster, services):
    add_reported_node(cluster, "good")
    add_reported_node(cluster, "bad")
    (scheduler,) = start_scheduling(services)
    assert node_of(bind(cluster, "before", cpu=1, nodeSelector={"kubernetes.io/hostname": "bad"}))
    broken = nrt("bad")
    broken["zones"][0]["resources"][0]["available"] = "-3"
    broken["attributes"] = [{"name": "topologyManagerPolicy", "value": "sideways"}]
    cluster.patch(broken)
    for verb in ("filter", "prioritize", "bind", "preempt"):
        for body in ("", "{", "[]", '{"Pod": 7, "PodName": 7}'):
            assert scheduler.http(f"/{verb}", body)[0] == 400, (verb, body)

    bind(cluster, "later", cpu="100m", nodeSelector={"kubernetes.io/hostname": "bad"})
    burst(cluster, "pod", 3)
    placed = [one for one in wait_full(cluster, 4) if one["metadata"]["name"].startswith("pod")]
    assert booked_cpus(placed) == {("good", "0"): 5, ("good", "1"): 5}

    cluster.patch(nrt("bad"))
    assert len(wait_full(cluster, 5)) == 5


def test_soft_affinity_and_spreading_keep_their_effect(cluster, services):
    """Left to itself, numawise would pack all of these pods on the node that is in use."""
    for zone in "xyz":
        for number in range(2):
            add_reported_node(cluster, f"{zone}{number}", labels={"zone": zone})
    start_scheduling(services)
    bind(cluster, "first", cpu=1, nodeSelector={"kubernetes.io/hostname": "x0"})
    assert node_of(bind(cluster, "packed", cpu=1)) == "x0"

    for node in ("z1", "y0"):
        wish = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
        term = {"weight": 100, "preference": {"matchExpressions": [wish]}}
        affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
        assert node_of(bind(cluster, f"likes-{node}", cpu=1, affinity=affinity)) == node

    spread = {
        "maxSkew": 1,
        "topologyKey": "zone",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {"app": "spread"}},
    }
    options = {"cpu": 1, "labels": {"app": "spread"}, "topologySpreadConstraints": [spread]}
    zones = Counter(node_of(bind(cluster, f"spread-{n}", **options))[0] for n in range(3))
    assert zones == {"x": 1, "y": 1, "z": 1}


def test_two_replicas_trade_the_lease_and_reserve_nothing_twice(cluster, services):
    nodes = [f"n{number}" for number in range(12)]
    for name in nodes:
        add_reported_node(cluster, name)
    extenders = {name: services.scheduler("--identity", name) for name in ("one", "two")}

    def leader():
        holder = cluster.request("GET", LEASE).get("spec", {}).get("holderIdentity", "")
        return holder.partition("_")[0]

    def assert_does_not_bind(name):
        stray = cluster.create(pod(f"not-for-{name}", cpu="100m", schedulerName="nobody"))
        who = {"PodName": stray["metadata"]["name"], "PodUID": stray["metadata"]["uid"]}
        extenders[name].http("/filter", json.dumps({"Pod": stray, "NodeNames": ["n0"]}))
        request = json.dumps(who | {"PodNamespace": "default", "Node": "n0"})
        assert json.loads(extenders[name].http("/bind", request)[1])["Error"]
        assert not node_of(cluster.pod(who["PodName"]))
        cluster.delete_pod(who["PodName"], at_once=True)

    first = services.kube_scheduler(extenders["one"], hostname="one")
    wait_for("the first to lead", lambda: leader() == "one")
    services.kube_scheduler(extenders["two"], hostname="two")
    assert_does_not_bind("two")

    # The second extender sleeps through the first one's binds, and wakes up as the leader.
    extenders["two"].pause()
    burst(cluster, "early", 8)
    wait_bound(cluster, "early-7")
    burst(cluster, "during", 10)
    first.stop()
    burst(cluster, "late", 18)
    wait_for("the second to lead", lambda: leader() == "two")
    extenders["two"].resume()
    assert_two_each(cluster, nodes)
    assert_does_not_bind("one")


def test_scheduling_goes_on_after_the_api_server_restarts(cluster, services):
    add_reported_node(cluster, "a")
    scheduler = services.scheduler()
    kube_scheduler = services.kube_scheduler(scheduler)
    burst(cluster, "before", 3)
    assert_two_each(cluster, "a")

    cluster.restart_apiserver()
    add_reported_node(cluster, "b")
    burst(cluster, "after", 3)

    def four_are_bound():
        if kube_scheduler.popen.poll() is not None:  # it exits if it could not renew its Lease
            kube_scheduler.start()
        return sum(bool(node_of(one)) for one in cluster.pods().values()) >= 4

    wait_for("four pods to be bound", four_are_bound)
    assert_two_each(cluster, "ab")
    assert scheduler.is_ready()
