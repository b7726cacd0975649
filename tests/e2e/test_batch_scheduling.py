"""Reclaimed pods under the stock kube-scheduler, on a made-up node with a CustomNodeResource."""

import pytest

from tests.batch_files import batch, offer, worker
from tests.e2e.objects import pod
from tests.e2e.scheduling import WAITING, start_scheduling, wait_bound, wait_refused

pytestmark = pytest.mark.usefixtures("other_crds")
REPORT = "/apis/node.katalyst.kubewharf.io/v1alpha1/customnoderesources/a"


def batch_pod(name, millicpu):
    document = pod(name, containers=[worker(millicpu, "1Gi", image="example.com/app:1")])
    return document | {"metadata": batch(name)["metadata"]}


def test_a_batch_pod_waits_until_the_headroom_rises(cluster, services):
    def offer_millicpu(amount):
        status = offer("a", amount, "8Gi")["status"]
        cluster.request("PATCH", f"{REPORT}/status", {"status": status})

    cluster.add_node("a")
    cluster.create(offer("a"))
    offer_millicpu("1000")
    (scheduler,) = start_scheduling(services)
    cluster.create(batch_pod("wrong", "8Gi"))
    cluster.create(batch_pod("right", "4000"))
    wait_refused(cluster, "wrong", "8Gi is an amount of memory")
    wait_refused(cluster, "right", "need 4000, free 1000")
    assert scheduler.metric(WAITING) == 0
    offer_millicpu("4000")
    wait_bound(cluster, "right")
