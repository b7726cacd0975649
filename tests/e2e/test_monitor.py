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
from tests.unknown_nodes import ours

PORT = 10490
UNKNOWN_ALERT = "NumawiseUnknownNodes"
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


def test_an_unknown_node_fires_the_alert_with_only_the_monitor(cluster, services, numawise):
    monitor = services.numawise("monitor")
    for name in ("bare", "silent", "excused"):
        cluster.add_node(name)
    cluster.create(ours("silent"))
    excuse = {"metadata": {"annotations": {"numawise.io/silence": "UnknownNode"}}}
    cluster.request("PATCH", "nodes/excused", excuse)

    def scrape():
        lines = monitor.http("/metrics")[1].splitlines()
        return dict(line.split() for line in lines if line.startswith("numawise_unknown_nodes"))

    def series(cause, silenced="false"):
        return f'numawise_unknown_nodes_by_cause{{cause="{cause}",silenced="{silenced}"}}'

    standing = {series("NoReport"), series("SilentAgent"), series("NoReport", "true")}
    wait_for("the causes", lambda: all(scrape()[name] == "1.0" for name in standing))
    scraped = scrape()
    assert scraped["numawise_unknown_nodes"] == "3.0"
    as_monitor = "--kubeconfig", cluster.kubeconfig_for("numawise-monitor")
    audit = json.loads(numawise("audit", *as_monitor, "--grace", "0.1", "-o", "json").stdout)
    assert audit["unknown"] == {"bare": "NoReport", "excused": "NoReport", "silent": "SilentAgent"}

    # promtool plays that scrape for 15 minutes, and then one in which only the excuse is left.
    def values(name, value):
        return f"{value}x15 {value if name == series('NoReport', 'true') else 0}x5"

    rules = yaml.safe_load(manifests("alerts"))
    [rule] = (r for g in rules["groups"] for r in g["rules"] if r["alert"] == UNKNOWN_ALERT)
    firing = [
        {
            "exp_labels": {"cause": cause, "severity": "warning"},
            "exp_annotations": rule["annotations"]
            | {"summary": f"Nodes that numawise cannot answer for: 1 with the cause {cause}"},
        }
        for cause in ("NoReport", "SilentAgent")
    ]
    test = {
        "interval": "1m",
        "input_series": [{"series": n, "values": values(n, v)} for n, v in scraped.items()],
        "alert_rule_test": [
            {"eval_time": time, "alertname": UNKNOWN_ALERT, "exp_alerts": alerts}
            for time, alerts in (("9m", []), ("11m", firing), ("17m", []))
        ],
    }
    file = services.folder / "test.yaml"
    file.with_name("rules.yaml").write_text(yaml.safe_dump(rules))
    file.write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": [test]}))
    subprocess.run([program("promtool"), "test", "rules", file], check=True)
