"""The monitor on a real API server, scraped by a real Prometheus."""

import json
import subprocess
from urllib.parse import urlencode

import yaml

from oracle.cluster import wait_for
from oracle.sandbox import program
from tests.audit_files import bound, cnr
from tests.e2e.control_plane import manifests
from tests.e2e.objects import pod

PORT = 10490
ALERT = 'ALERTS{alertname="NodeReportAnomaly", alertstate="firing"}'


def start_prometheus(services, monitor):
    rules, config = services.folder / "rules.yaml", services.folder / "prometheus.yaml"
    rules.write_text(manifests("alerts"))
    subprocess.run([program("promtool"), "check", "rules", "--lint-fatal", rules], check=True)
    target = {"job_name": "monitor", "static_configs": [{"targets": [f"127.0.0.1:{monitor.port}"]}]}
    often = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config.write_text(
        yaml.safe_dump({"global": often, "rule_files": [str(rules)], "scrape_configs": [target]})
    )
    flags = [f"--config.file={config}", f"--storage.tsdb.path={services.folder}/data"]
    command = [program("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{PORT}"]
    return services.run("prometheus", command, PORT)


def test_a_planted_fault_fires_the_alert_and_its_repair_clears_it(
    cluster, other_crds, services, numawise
):
    monitor = services.numawise("monitor", "--grace", "1", wait=False)
    prometheus = start_prometheus(services, monitor)
    dashboard = json.loads(manifests("dashboard"))

    def query(expression):
        try:
            status, text = prometheus.http(f"/api/v1/query?{urlencode({'query': expression})}")
        except OSError:
            return None
        assert status in (200, 503), text
        return json.loads(text)["data"]["result"] if status == 200 else None

    def publish(report):
        cluster.request("PATCH", f"{cluster.collection(report)}/a/status", report)

    cluster.add_node("a")
    cluster.create(cnr())
    publish(cnr())
    monitor.wait_ready()
    wait_for("the first scrape", lambda: query("numawise_monitor_nodes == 1"))
    for name in ("own", "other"):
        made = pod(name, 2, nodeName="a")
        made["metadata"]["annotations"] = bound(name, exclusive=True)["metadata"]["annotations"]
        cluster.create(made)
    uids = {name: one["metadata"]["uid"] for name, one in cluster.pods().items()}

    def report(*zones):
        text = json.dumps(cnr(*([(name, "2") for name in zone] for zone in zones)))
        return json.loads(text.replace("u-own", uids["own"]).replace("u-other", uids["other"]))

    publish(report(["own"], ["other"]))
    wait_for("both pods to be timed", lambda: query("cnr_report_latency_count == 2"))
    assert query(ALERT) == []

    publish(report(["own", "other"], []))
    [alert] = wait_for("the alert", lambda: query(ALERT))
    assert (alert["metric"]["node_name"], alert["metric"]["reason"]) == (
        "a",
        "NumaExclusiveAnomaly",
    )
    [event] = wait_for("the event", lambda: cluster.items("events"))
    assert (event["involvedObject"]["name"], event["reason"]) == ("a", "NumaExclusiveAnomaly")
    for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
        assert query(target["expr"]), target
    as_monitor = "--kubeconfig", cluster.kubeconfig_for("numawise-monitor")
    audit = numawise("audit", *as_monitor, "--grace", "0.1", "-o", "json")
    assert [one["rule"] for one in json.loads(audit.stdout)["findings"]] == [event["reason"]]

    publish(report(["own"], ["other"]))
    wait_for("the alert to clear", lambda: query(ALERT) == [])
    assert [one["value"][1] for one in query("cnr_report_anomaly")] == ["0"]

    cluster.request("DELETE", "nodes/a")
    wait_for("the node's series to go", lambda: query("cnr_report_anomaly") == [])
    assert monitor.stop() == 0
