"""The monitor and `audit` on the claims of a real API server."""

import json
import shlex

from numawise.formats.objects.kinds import Purpose
from numawise.kube.live import live_objects
from oracle.cluster import wait_for
from tests.audit_files import our_reports
from tests.dra_files import allocated, claim, claiming, slices
from tests.e2e.dra import GROUP
from tests.e2e.objects import pod

CLAIMS = f"{GROUP}/namespaces/default/resourceclaims"
FAR, TWICE, STRANDED = "FarClaimedDevice", "DeviceClaimedTwice", "StrandedClaim"


def test_planted_claims_fire_and_their_repair_clears_them(cluster, services, numawise):
    monitor = services.numawise("monitor", "--grace", "0.5", wait=False)

    def allocate(name, device):
        cluster.request("PATCH", f"{CLAIMS}/{name}/status", {"status": {"allocation": None}})
        cluster.request("PATCH", f"{CLAIMS}/{name}/status", allocated(claim(name), "a", device))

    def standing():
        series = 'cnr_report_anomaly{{node_name="a",reason="{}"}} 1.0'
        text = monitor.http("/metrics")[1]
        return {rule for rule in (FAR, TWICE, STRANDED) if series.format(rule) in text}

    cluster.add_node("a")
    stray = claim("stray")
    stray["metadata"]["annotations"] = {"numawise.io/allocated-for": "gone"}
    cluster.create_all([*slices(), claim("own"), stray])
    cluster.create(claiming(pod("p", 2, nodeName="a"), claim="own"))
    cluster.request("PATCH", "namespaces/default/pods/p/status", {"status": {"phase": "Running"}})
    cluster.create(our_reports(cluster.pod("p"))[0])
    monitor.wait_ready()
    allocate("own", "gpu-4")
    allocate("stray", "gpu-4")
    wait_for("all three", lambda: standing() == {FAR, TWICE, STRANDED}, 30)
    wait_for("events", lambda: {FAR, TWICE} <= {e["reason"] for e in cluster.items("events")}, 30)

    as_monitor = "--kubeconfig", cluster.kubeconfig_for("numawise-monitor")
    audit = json.loads(numawise("audit", *as_monitor, "--grace", "0.1", "-o", "json").stdout)
    found = {one["rule"]: one for one in audit["findings"]}
    assert found[FAR]["seen"] == "1 of 1 on NUMA 1: gpu.nvidia.com/a/gpu-4"
    of_node = live_objects(str(as_monitor[1]), None, purpose=Purpose.AUDIT, node="a")
    assert {"ResourceSlice", "ResourceClaim"} <= {one.kind for one in of_node}, "for audit --host"
    cluster.kubectl(*shlex.split(found[STRANDED]["remedy"].partition("kubectl ")[2]))
    wait_for("the remedy to work", lambda: standing() == {FAR}, 30)
    allocate("own", "gpu-0")
    wait_for("the repair", lambda: not standing(), 30)
    assert monitor.stop() == 0
