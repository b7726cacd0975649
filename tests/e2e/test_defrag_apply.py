"""Plans carried out on real kubelets, with 7 usable CPUs on NUMA node 0 and 8 on NUMA node 1.

`web` has 3 CPUs on NUMA 0 and `db` 5 on NUMA 1. A pod of 7 gets in only if it is bound before the
replacement of `web`, which would otherwise go straight back.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from oracle.cluster import wait_for
from oracle.sandbox import program
from tests.e2e.kubelets import rejections
from tests.e2e.objects import deployment, pod
from tests.e2e.scheduling import (
    is_leaving,
    real_numa_nodes,
    start_scheduling,
    wait_refused,
    wait_running,
    why_waiting,
)
from tests.e2e.test_gangs import forbid_binding

PLANS = "/apis/numawise.io/v1alpha1/defragplans"


def named(cluster, app):
    return [one for name, one in cluster.pods().items() if name.startswith(f"{app}-")]


def running(cluster, app):
    def only():
        pods = named(cluster, app)
        is_up = len(pods) == 1 and pods[0]["status"]["phase"] == "Running"
        return is_up and not is_leaving(pods[0]) and pods[0]

    return wait_for(f"one {app} pod to run", only)


def fragment(cluster, node, **spec):
    cluster.create(deployment("web", cpu=3, **spec))
    assert real_numa_nodes(node, running(cluster, "web")) == "0"
    cluster.create(pod("db", cpu=5, **spec))
    assert real_numa_nodes(node, wait_running(cluster, "db")) == "1"


def as_operator(cluster):
    """A kubeconfig with nothing but the ClusterRole for --apply."""
    if not cluster.request("GET", "namespaces/numawise/serviceaccounts/operator"):
        cluster.kubectl("create", "serviceaccount", "operator", "-n", "numawise")
        grant = "--clusterrole=numawise-defrag", "--serviceaccount=numawise:operator"
        cluster.kubectl("create", "clusterrolebinding", "operator", *grant)
    return cluster.kubeconfig_for("operator")


def defrag(kubeconfig, *flags):
    command = [sys.executable, "-m", "numawise", "defrag", "new", f"--kubeconfig={kubeconfig}"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*command, *flags], text=True, **pipes)


def applying(cluster, *flags):
    return defrag(as_operator(cluster), "--apply", "--yes", "-o", "json", *flags)


def applied(process, status):
    out, err = process.communicate(timeout=120)
    assert process.returncode == status, err + out
    assert not json.loads(out)["warnings"]
    return json.loads(out)["applied"]


def wait_halted(cluster, process):
    """Wait until the evicted pod has gone, and its replacement is kept out of the empty room."""

    def halted():
        assert process.poll() is None, process.communicate()
        pods = named(cluster, "web")
        is_held = len(pods) == 1 and why_waiting(pods[0])
        return is_held and "ValidatingAdmissionPolicy" in why_waiting(cluster.pod("new"))

    wait_for("the plan to halt", halted)


def cordoned(cluster):
    nodes = cluster.items("nodes")
    return [one["metadata"]["name"] for one in nodes if one["spec"].get("unschedulable")]


def assert_moved(cluster, node):
    assert real_numa_nodes(node, wait_running(cluster, "new")) == "0"
    assert real_numa_nodes(node, running(cluster, "web")) == "1"
    assert rejections(node) == 0
    assert not cluster.items(PLANS)


def wait_stranded(cluster, node):
    assert real_numa_nodes(node, running(cluster, "web")) == "0"
    wait_refused(cluster, "new", "cpu: need 7, free 4 on NUMA 0, 3 on NUMA 1")


def undo(cluster, node):
    cluster.delete_pod("new")
    wait_for("new to go", lambda: not cluster.pod("new"))
    cluster.delete_pod(running(cluster, "web")["metadata"]["name"])
    running(cluster, "web")
    cluster.create(pod("new", cpu=7))
    wait_stranded(cluster, node)


def follow_by_hand(cluster):
    """Paste what is printed into a shell."""
    out, _ = defrag(cluster.admin_kubeconfig).communicate(timeout=120)
    _, commands, *caveats = out.partition("To follow the plan by hand")[2].split("\n\n")
    assert not caveats
    path = f"{Path(program('kubectl')).parent}:{os.environ['PATH']}"
    environment = {"PATH": path, "HOME": cluster.directory}
    subprocess.run(["sh", "-c", commands], env=environment, check=True, timeout=120)


def test_a_plan_survives_a_restart_and_leaves_nothing_behind(cluster, kubelets, services):
    allow_binding = forbid_binding(cluster, "new")  # this halts each plan after its eviction
    node = kubelets.start()
    services.controllers("deployment", "replicaset")
    scheduler, _ = start_scheduling(services, node)
    fragment(cluster, node)
    cluster.create(pod("new", cpu=7))
    wait_stranded(cluster, node)

    process = applying(cluster, "--expiry=4")
    wait_halted(cluster, process)
    process.kill()
    process.communicate()
    assert cluster.items(PLANS)
    wait_stranded(cluster, node)
    wait_for("the plan to go", lambda: not cluster.items(PLANS))
    assert not any(one["status"].get("nominatedNodeName") for one in cluster.pods().values())

    process = applying(cluster)
    wait_halted(cluster, process)
    scheduler.kill()
    allow_binding()
    scheduler.start()
    assert applied(process, 0)["steps"] == ["done"] * 3
    assert_moved(cluster, node)

    undo(cluster, node)
    assert applied(applying(cluster), 0)["result"] == "done"
    assert_moved(cluster, node)


def test_without_our_scheduler_the_printed_commands_do_it(cluster, kubelets, services):
    node = kubelets.start()
    cluster.add_node("closed")
    cluster.kubectl("cordon", "closed")
    services.controllers("deployment", "replicaset")
    stock = services.default_scheduler()
    services.agent(node)
    fragment(cluster, node, schedulerName="default-scheduler")
    stock.kill()  # or it would bind the pod by totals, for the kubelet to fail it
    cluster.create(pod("new", cpu=7, schedulerName="default-scheduler"))

    outcome = applied(applying(cluster), 1)
    assert outcome["result"] == "unsupported"
    assert "uses the scheduler default-scheduler" in outcome["cause"]

    with ThreadPoolExecutor() as pool:
        pasted = pool.submit(follow_by_hand, cluster)
        wait_for("the cordon", lambda: pasted.done() or node.name in cordoned(cluster))
        stock.start()
        pasted.result()
    assert_moved(cluster, node)
    assert cordoned(cluster) == ["closed"]
