"""The estimate from a real Prometheus, and the agent's dry run on a real containerd."""

import json
import subprocess
import time
from datetime import UTC, datetime

from numawise.formats.objects.kinds import NODE_TOPOLOGIES
from oracle.cluster import wait_for
from oracle.sandbox import program
from tests.builders import GIB
from tests.cli.test_estimate import node, web_pod
from tests.cluster_files import pod
from tests.e2e.colocated import UNRESERVED, cpus_of, service_pod
from tests.e2e.managed import qos_pod
from tests.e2e.process import Process

PORT = 10491
SPIKE, RESTART = range(-27, -14), -11
"""In minutes from now."""


def series():
    """Yield labels, minutes, CPUs in use by minute, and a working set, as kubelets give them."""
    hour = range(-60, 2)

    def web(minute):
        return 8 if minute in SPIKE else 2

    for job in "kubelet", "second-scrape":
        scrape = {"job": job, "instance": "a:10250"}
        ours = scrape | {"namespace": "default", "pod": "web"}
        before, after = range(-60, RESTART), range(RESTART, 2)
        yield ours | {"container": "app", "id": "/p/1", "name": "1"}, before, web, 10 * GIB
        yield ours | {"container": "app", "id": "/p/2", "name": "2"}, after, web, 10 * GIB
        yield ours | {"id": "/p"}, hour, web, 11 * GIB  # the pod's own cgroup
        yield ours | {"container": "POD", "id": "/p/0"}, hour, lambda _: 1, GIB
        for name in "db", "gone", "recreated":
            yield ours | {"pod": name, "container": "app", "id": name}, hour, lambda _: 0.25, GIB
        yield scrape | {"id": "/"}, hour, lambda minute: web(minute) + 0.75, 15 * GIB


def open_metrics(now):
    cpu, memory = ["# TYPE container_cpu_usage_seconds counter"], []
    for labels, minutes, load, size in series():
        text, seconds = ",".join(f'{k}="{v}"' for k, v in labels.items()), 0
        for minute in minutes:
            for half in 0, 30:
                seconds, at = seconds + 30 * load(minute), now + 60 * minute + half
                cpu.append(
                    f'container_cpu_usage_seconds_total{{{text},cpu="total"}} {seconds} {at}'
                )
                memory.append(f"container_memory_working_set_bytes{{{text}}} {size} {at}")
    return "\n".join([*cpu, *memory, "# EOF\n"])


def test_a_real_prometheus_serves_the_range(tmp_path, numawise):
    now, data = int(time.time()), tmp_path / "data"
    (samples := tmp_path / "samples.txt").write_text(open_metrics(now))
    (config := tmp_path / "prometheus.yaml").write_text("{}")
    backfill = [program("promtool"), "tsdb", "create-blocks-from", "openmetrics", samples, data]
    subprocess.run(backfill, check=True, capture_output=True)
    flags = [f"--config.file={config}", f"--storage.tsdb.path={data}"]
    command = [program("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{PORT}"]
    created = {"creationTimestamp": datetime.fromtimestamp(now, UTC).isoformat()}
    cluster = [node(), web_pod(), pod("db", 2, on="a")]
    cluster.append(pod("recreated", "100m", on="a", metadata=created))
    server = Process("prometheus", command, tmp_path / "log", PORT)

    def ask(*more):
        words = "headroom", "--estimate", "-", "--prometheus", server.url, "-o", "json", *more
        return numawise(*words, stdin=json.dumps(cluster))

    def is_ready():
        try:
            return server.http("/-/ready")[0] == 200
        except OSError:
            return False

    try:
        wait_for("Prometheus to be ready", is_ready)
        result = ask("--window=50m", "--step=15s")  # in three parts
        wrong = ask("--match", "cluster=a")
    finally:
        server.kill()
    assert result.returncode == 0, result.stderr
    answer = json.loads(result.stdout)
    [found] = answer["nodes"]
    assert len(answer["moments"]) == 201 and not answer["warnings"]
    # 16 CPUs, less 1 reserved, 2 exclusive, 0.1 requested, and 2 or 8 in use with their margin
    assert (found["offer"]["millicpu"], found["lowest"]["millicpu"]) == (10_000, 2000)
    assert found["terms"]["services"] == {"millicpu": 2000, "memory": 11 * GIB}
    assert found["terms"]["system"]["memory"] == 4 * GIB
    assert found["lowest"]["memory"] == found["offer"]["memory"]  # the restart doubles nothing
    assert found["exclusive"]["idleMillicpu"] == 1750
    assert answer["setAside"] == {"gonePods": 1, "recreatedPods": 1}
    assert wrong.returncode == 2 and "400 Bad Request" in wrong.stderr and "parse" in wrong.stderr


def test_a_dry_run_of_colocation_only_says_what_it_would_offer(cluster, real_node, numawise):
    host = real_node(**UNRESERVED)
    whole = {"limits": {"cpu": "1", "memory": "64Mi"}}
    for one in service_pod("web"), qos_pod("db", "dedicated", whole):
        cluster.create(host.bound(one))
    containers = [host.running(name) for name in ("web", "db")]

    def cgroups():
        return [(cpus_of(host, one), host.containerd.cgroup(one).quota) for one in containers]

    before = cgroups()
    agent = host.agent("--manage", "--reclaim", "--dry-run", "--rise-seconds=1")
    wait_for("a first round", lambda: "would offer" in agent.output(), 30)
    offer = {"name": "numawise_agent_would_offer", "resource": "reclaimed_memory"}
    wait_for("memory to be spare", lambda: agent.metric(**offer) > 0, 30)
    wait_for("the pins to be logged", lambda: "would write" in agent.output(), 30)
    report = cluster.request("GET", NODE_TOPOLOGIES.path(name=host.name))
    assert "headroom" not in report["status"] and not report["spec"].get("managed")

    live = numawise(
        "headroom", "--estimate", "--kubeconfig", cluster.admin_kubeconfig, "-o", "json"
    )
    assert json.loads(live.stdout)["total"]["exclusive"]["millicpu"] == 1000
    assert "cannot list pods.metrics.k8s.io: 404" in live.stderr
    assert agent.stop() == 0 and cgroups() == before
