"""300 pods on real kubelets: under numawise, with crashes, and under the stock scheduler."""

import json
from collections import Counter

import pytest

from oracle.cluster import wait_for
from tests.e2e.churn import BURST, BURSTS, KUBELETS, Churn
from tests.e2e.kubelets import rejections
from tests.e2e.scheduling import (
    PREDICTIONS,
    is_leaving,
    node_of,
    prediction,
    real_numa_nodes,
    start_scheduling,
)


@pytest.fixture
def nodes(kubelets):
    started = kubelets.start_all(*KUBELETS)
    for node in started:
        # A pod that stopped in no time could be gone before any scheduler heard of its deletion.
        node.runtime.stop_seconds = 1
    return {node.name: node for node in started}


def wait_quiet(churn):
    """Wait until no bound pod is starting or ending, and return the unbound pods."""

    def quiet():
        pods = churn.look().values()
        starting = (node_of(one) and one["status"]["phase"] == "Pending" for one in pods)
        return not any(starting) and not any(map(is_leaving, pods))

    wait_for("pods to start and end", quiet)
    return [one for one in churn.look().values() if not node_of(one)]


def test_no_pod_fails_and_every_prediction_holds(cluster, nodes, services, numawise, monkeypatch):
    scheduler, *agents = start_scheduling(services, *nodes.values())
    monitor = services.numawise("monitor")
    churn, counted = Churn(cluster, "numawise"), Counter()

    def read_counters():
        for result in ("match", "mismatch", "refused"):
            counted[result] += scheduler.metric(PREDICTIONS, result=result)

    def crash_scheduler():
        read_counters()
        scheduler.restart(wait=False)

    crashes = {3: crash_scheduler, 6: agents[1].kill, 9: crash_scheduler, 11: agents[0].kill}
    for number in range(BURSTS):
        churn.burst(crashes.get(number, lambda: None))
        for agent in agents:
            if agent.popen.poll() is not None:
                agent.start(wait=False)
        scheduler.wait_ready()
        if number < BURSTS - 1:  # the last burst is left waiting, for the check below
            churn.drain()

    def nothing_more_fits():
        waiting = wait_quiet(churn)
        placed = json.loads(numawise("place", "-o", "json").stdout)["pods"]
        return len(placed) == len(waiting) and not any(one["node"] for one in placed)

    monkeypatch.setenv("KUBECONFIG", str(cluster.admin_kubeconfig))
    wait_for("every pod that fits to be bound", nothing_more_fits)
    waiting = wait_quiet(churn)
    read_counters()

    failed = {n: p["status"] for n, p in churn.seen.items() if p["status"]["phase"] == "Failed"}
    assert not failed
    assert [rejections(node) for node in nodes.values()] == [0] * len(nodes)
    assert len(churn.seen) == BURSTS * BURST
    compared, open_choices = assert_predictions_hold(nodes, churn.seen.values())
    print(f"{len(waiting)} wait; {compared} compared, {open_choices} open; metrics: {counted}")
    assert counted["mismatch"] == counted["refused"] == 0
    assert min(compared, counted["match"]) >= 150
    assert compared - open_choices >= 100  # a prediction that lists every outcome cannot miss
    assert_no_false_finding(monitor, numawise("audit", "-o", "json"))
    assert_kubelets_refuse(cluster, nodes, waiting)


def assert_no_false_finding(monitor, audit):
    assert (audit.returncode, json.loads(audit.stdout)["audited"]) == (0, len(KUBELETS)), (
        audit.stdout
    )
    assert monitor.metric("numawise_monitor_nodes") == len(KUBELETS)
    assert monitor.metric("cnr_report_latency_count", time_out="false") >= 100
    assert "cnr_report_anomaly{" not in monitor.http("/metrics")[1]  # one that cleared stays, at 0
    assert '"level": "error"' not in monitor.output()


def assert_predictions_hold(nodes, pods):
    bound = [one for one in pods if node_of(one)]
    assert {node_of(one) for one in bound} == set(nodes)
    outcomes = [
        (one["metadata"]["name"], node_of(one), prediction(one) or "", real)
        for one in bound
        if (real := real_numa_nodes(nodes[node_of(one)], one)) is not None
    ]
    assert not [row for row in outcomes if row[3] not in row[2].split("|")]
    predictions = [predicted for _, _, predicted, _ in outcomes if predicted]
    return len(predictions), sum("|" in predicted for predicted in predictions)


def assert_kubelets_refuse(cluster, nodes, waiting):
    """No pod is stranded: bound by force, a copy of each waiting pod fails on every node."""
    assert waiting
    copies = set()
    offered = {name: node.allocatable().keys() for name, node in nodes.items()}
    for one in waiting:
        asked = {name for c in one["spec"]["containers"] for name in c["resources"]["requests"]}
        # A kubelet ignores a device that its node lacks, but no scheduler would bind there.
        for node in (name for name in nodes if asked <= offered[name]):
            name = f"{one['metadata']['name']}-on-{node}"
            head = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}
            cluster.create(head | {"spec": one["spec"] | {"nodeName": node}})
            copies.add(name)

    def decided():
        phases = {n: one["status"]["phase"] for n, one in cluster.pods().items() if n in copies}
        return "Pending" not in phases.values() and phases

    phases = wait_for("the kubelets to decide", decided)
    assert not [name for name, phase in phases.items() if phase != "Failed"]


def test_the_stock_scheduler_fails_pods_and_shadow_mode_counts_them(cluster, nodes, services):
    agents = [services.agent(node, wait=False) for node in nodes.values()]
    services.default_scheduler()
    shadow = services.scheduler("--shadow")
    for agent in agents:
        agent.wait_ready()
    churn = Churn(cluster, "default-scheduler")
    for _ in range(BURSTS):
        churn.burst()
        churn.drain()
    wait_quiet(churn)

    failures = sum(map(rejections, nodes.values()))
    reasons = Counter(one["status"].get("reason") for one in churn.seen.values())
    assert reasons["TopologyAffinityError"] >= 10
    assert not any(map(prediction, churn.seen.values()))

    def preventable():
        return shadow.metric("numawise_shadow_preventable_total")

    # A pod that was deleted before its kubelet said why is not seen to fail. And a report may
    # overtake a binding, which is then judged by room that came later.
    seen_failing = reasons.total() - reasons[None]
    try:
        wait_for("the count", lambda: preventable() >= 0.75 * seen_failing, timeout=30)
    finally:
        print(f"{failures} failed, {preventable()} counted as preventable: {reasons}")
    assert preventable() <= failures
