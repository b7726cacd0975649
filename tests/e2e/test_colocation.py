"""The whole loop on a real control plane, kube-scheduler, kubelet and containerd."""

import json
import time

import pytest

from numawise.formats.objects.kinds import CUSTOM_NODE_RESOURCES, NODE_TOPOLOGIES
from numawise.model.resources import RECLAIMED_MILLICPU
from oracle.cluster import wait_for
from tests.e2e.colocated import UNRESERVED, batch_pod, cpus_of, service_pod

SPIN = "sh -c 'while :; do :; done' </dev/null >/dev/null 2>&1 &"
EVICT_SECONDS = 10


@pytest.mark.usefixtures("other_crds")
def test_batch_work_waits_runs_confined_is_squeezed_and_is_evicted(
    cluster, services, real_node, numawise
):
    node = real_node(**UNRESERVED)
    runtime, flags = node.containerd, ["--rise-seconds=2", f"--evict-seconds={EVICT_SECONDS}"]
    cluster.create(node.bound(service_pod("web")))
    services.kube_scheduler(services.scheduler())
    web = node.running("web")
    every = cpus_of(node, web)

    def load():
        runtime.exec(web, f"for _ in $(seq {len(every) + 2}); do {SPIN} echo $!; done >/spinning")

    def offer():
        headroom = cluster.request("GET", NODE_TOPOLOGIES.path(name=node.name))["status"].get(
            "headroom", {"stale": True}
        )
        return None if headroom.get("stale") else int(headroom["offer"][RECLAIMED_MILLICPU])

    def events():
        found = (e for e in cluster.items("events") if e["involvedObject"]["name"] == "batch")
        return {event["reason"]: event["message"] for event in found}

    load()
    agent = node.agent("--manage", "--reclaim", "--custom-node-resource", *flags)
    wait_for("a first offer", lambda: offer() is not None)
    work = batch_pod("batch", 1000, SPIN + " true", schedulerName="numawise")
    cluster.create(work | {"metadata": {"name": "batch"}})  # its resources imply its class
    wait_for(
        "the pod to wait", lambda: "reclaimed_millicpu" in events().get("FailedScheduling", "")
    )
    assert offer() == 0 and "nodeName" not in cluster.pod("batch")["spec"]

    runtime.exec(web, "kill $(cat /spinning)")
    batch = node.running("batch")

    def is_confined():
        mine, theirs = runtime.cgroup(batch), cpus_of(node, web)
        return mine.quota == 100_000 and mine.idle and cpus_of(node, batch) == every - theirs

    wait_for("batch work to have a core to itself", is_confined, 30)
    wait_for("the offer to stand", offer, 30)
    shown = numawise("headroom", node.name, "--kubeconfig", cluster.admin_kubeconfig, "-o", "json")
    answer = json.loads(shown.stdout)
    assert answer["terms"]["capacity"]["millicpu"] == len(every) * 1000
    assert answer["requested"]["millicpu"] == 1000 and answer["terms"]["services"]["memory"] > 0
    exported = cluster.request("GET", CUSTOM_NODE_RESOURCES.path(name=node.name))["status"]
    assert RECLAIMED_MILLICPU in exported["resources"]["allocatable"]

    # An agent that stops gives services their cores back, and the next one takes over.
    assert agent.stop() == 0 and cpus_of(node, web) == every
    agent.start()
    wait_for("batch work to be confined again", lambda: is_confined() and offer(), 30)

    load()
    began = time.monotonic()
    wait_for("the service to have every CPU", lambda: cpus_of(node, web) == every, 30)
    regained = time.monotonic() - began
    wait_for("the offer to fall", lambda: offer() == 0, 30)
    fell = time.monotonic() - began
    print(f"the service had every CPU after {regained:.1f} s, and the offer fell by {fell:.1f} s")
    assert fell < 5
    wait_for("the squeeze", lambda: runtime.cgroup(batch).quota == 1000, 5)
    assert "deletionTimestamp" not in cluster.pod("batch")["metadata"]

    message = wait_for("the eviction", lambda: events().get("Evicted"), EVICT_SECONDS + 30)
    assert message.startswith("NoCPUForBatch") and f"services keep {len(every)}" in message
    runtime.exec(web, "kill $(cat /spinning)")
    wait_for("the pod to go", lambda: not cluster.pod("batch"))
    assert agent.metric("numawise_agent_evictions_total", result="evicted") == 1
    assert runtime.find("web") == web
