"""Our verdicts on pod affinity, spread, host ports and volumes beside the real kube-scheduler's.

An extender notes the nodes that pass kube-scheduler's own filters and refuses them all, so each
pod is judged on each node and none is bound. $NUMAWISE_RULES_SEED is the first seed, and
$NUMAWISE_RULES_CLUSTERS is how many clusters are generated.
"""

import json
import os
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from numawise.formats.objects.cluster import parse_cluster
from numawise.kube.live import live_objects
from oracle.cluster import wait_for
from oracle.sandbox import program
from tests.generated_rules import generated
from tests.rule_verdicts import verdicts

SEED = int(os.environ.get("NUMAWISE_RULES_SEED", "0"))
CLUSTERS = int(os.environ.get("NUMAWISE_RULES_CLUSTERS", "2"))
STORAGE = "PersistentVolume", "PersistentVolumeClaim"
HAS_RULE = {
    "PodAffinity": lambda pod: pod.peer_rules and pod.peer_rules.affinity,
    "PodAntiAffinity": lambda pod: pod.peer_rules and pod.peer_rules.anti_affinity,
    "TopologySpread": lambda pod: pod.peer_rules and pod.peer_rules.spread,
    "HostPort": lambda pod: pod.peer_rules and pod.peer_rules.ports,
    "VolumeNodeAffinity": lambda pod: pod.constraints.volumes,
}


@pytest.fixture
def extender():
    """`passed` has the nodes that were offered, by the pod's UID."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.passed[asked["Pod"]["metadata"]["uid"]] = set(asked["NodeNames"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"NodeNames": []}')

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.passed = {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def path_of(cluster, one):
    return f"{cluster.collection(one)}/{one['metadata']['name']}"


def store(cluster, made, terminating):
    for one in (one for one in made if one["kind"] == "Namespace"):
        # No controller would finish deleting a namespace, so each is used again.
        exists = cluster.request("GET", path_of(cluster, one))
        cluster.request("PUT", path_of(cluster, one), one) if exists else cluster.create(one)
    cluster.create_all(one for one in made if one["kind"] != "Namespace")
    for one in made:
        if one["kind"] == "PersistentVolumeClaim":
            cluster.request("PATCH", f"{path_of(cluster, one)}/status", {"status": one["status"]})
        elif one["metadata"]["name"] in terminating:
            cluster.request("DELETE", path_of(cluster, one))


def clear(cluster, made):
    cluster.reset()
    for one in made:
        if one["kind"] in STORAGE and cluster.request("GET", path := path_of(cluster, one)):
            cluster.request("PATCH", path, {"metadata": {"finalizers": None}})
            cluster.request("DELETE", path)


def try_every_pod(cluster, services, extender, folder):
    """kube-scheduler starts once all is stored, so that it judges no pod on part of a cluster."""
    url = f"http://127.0.0.1:{extender.server_port}"
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"kubeconfig": str(cluster.admin_kubeconfig), "qps": 999, "burst": 999},
        "extenders": [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}],
    }
    (file := folder / "scheduler.json").write_text(json.dumps(config))
    command = [program("kube-scheduler"), f"--config={file}", "--secure-port=0"]
    scheduler = services.run("kube-scheduler", command)

    def all_tried():
        waiting = cluster.items("pods?fieldSelector=spec.nodeName=")
        reasons = [[c["reason"] for c in pod["status"].get("conditions", ())] for pod in waiting]
        return all(own == ["Unschedulable"] for own in reasons)

    wait_for("every pod to be tried", all_tried, timeout=120)
    scheduler.kill()


def test_each_pod_may_go_to_exactly_the_nodes_that_kube_scheduler_allows(
    cluster, services, extender, tmp_path
):
    counts, wrong = Counter(), []
    for seed in range(SEED, SEED + CLUSTERS):
        made, terminating = generated(seed)
        try:
            store(cluster, made, terminating)
            read = parse_cluster(live_objects(str(cluster.admin_kubeconfig)))
            try_every_pod(cluster, services, extender, tmp_path)
        finally:
            clear(cluster, made)
        assert not read.warnings
        pods = {pod.name: pod for pod in read.pods}
        assert {name for name, pod in pods.items() if pod.terminating} == set(terminating)
        for name, reasons in verdicts(read).items():
            pod = pods[name]
            # Only a ReadWriteOncePod claim that several waiting pods name is left open.
            left = {one for one in pod.constraints.unevaluated if not one.startswith("preferred")}
            assert left <= {"persistentVolumeClaim"}
            for node, reason in reasons.items():
                passed = node in extender.passed.get(pod.uid, ())
                wrong += [(seed, name, node, reason)] * (passed == bool(reason))
                counts.update(["verdicts", f"barred by {reason}" if reason else "allowed"])
                counts.update(
                    f"allowed by {r}" for r, has in HAS_RULE.items() if passed and has(pod)
                )
    print(dict(sorted(counts.items())))
    assert not wrong
    for rule in HAS_RULE:
        assert min(counts[f"allowed by {rule}"], counts[f"barred by {rule}"]) > 20 * CLUSTERS, rule
