"""`can-drain` against `kubectl drain`. Each node has 7 and 8 usable CPUs on its NUMA nodes."""

import json

import pytest

from oracle.cluster import wait_for
from tests.e2e.kubelets import rejections
from tests.e2e.objects import deployment
from tests.e2e.scheduling import (
    is_leaving,
    node_of,
    real_numa_nodes,
    start_scheduling,
    wait_refused,
    wait_running,
)

BUDGET = {
    "apiVersion": "policy/v1",
    "kind": "PodDisruptionBudget",
    "metadata": {"name": "web"},
    "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}},
}


def test_it_predicts_a_real_drain(cluster, kubelets, services, numawise):
    services.controllers("deployment", "replicaset", "disruption")
    old, other = kubelets.start_all({}, {})
    start_scheduling(services, old, other)

    def pods_of(app, count=1):
        def made():
            live = (name for name, one in cluster.pods().items() if not is_leaving(one))
            return len(own := [name for name in live if name.startswith(app)]) == count and own

        return wait_for(f"the pods of {app}", made)

    def run_on(node, app, replicas, cpu):
        rest = other if node is old else old
        cluster.kubectl("uncordon", node.name)
        cluster.kubectl("cordon", rest.name)
        cluster.create(deployment(app, replicas, cpu=cpu))
        names = pods_of(app, replicas)
        assert {node_of(wait_running(cluster, name)) for name in names} == {node.name}
        cluster.kubectl("uncordon", rest.name)
        return names

    def ask():
        live = "--kubeconfig", cluster.admin_kubeconfig
        done = numawise("can-drain", "--node", old.name, "-o", "json", *live)
        (entry,) = json.loads(done.stdout)["nodes"]
        assert done.returncode == (not entry["fits"]), done.stderr
        return entry

    run_on(other, "cu", 2, cpu=4)
    run_on(old, "web", 1, cpu=2)

    cluster.create(BUDGET)
    path = f"{cluster.collection(BUDGET)}/web"
    wait_for("its status", lambda: cluster.request("GET", path)["status"]["currentHealthy"])
    assert [(one["cause"], one["unknown"]) for one in ask()["stranded"]] == [
        ("DisruptionBudget", False)
    ]
    with pytest.raises(AssertionError, match="disruption budget"):
        cluster.kubectl("drain", old.name, "--timeout=1s")
    cluster.request("DELETE", path)

    yes = ask()
    assert (yes["fits"], yes["stranded"]) == (True, [])
    cluster.kubectl("drain", old.name)
    again = wait_running(cluster, *pods_of("web"))
    assert [(one["node"], one["numa"]) for one in yes["placed"]] == [
        (node_of(again), real_numa_nodes(other, again))
    ]

    # The other node has 5 CPUs left in total.
    (before,) = run_on(old, "du", 1, cpu=5)
    figures = "cpu: need 5, free 1 on NUMA 0, 4 on NUMA 1"
    (stranded,) = ask()["stranded"]
    assert stranded["name"] == before and figures in stranded["reason"]
    cluster.kubectl("drain", old.name)
    (after,) = pods_of("du")
    assert after != before
    assert wait_refused(cluster, after, figures)["status"]["phase"] == "Pending"
    assert rejections(old) == rejections(other) == 0
