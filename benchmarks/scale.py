"""The real `numawise scheduler` with 5,000 nodes and 150,000 pods, on a made-up API server.

Exits with 1 if it takes 1 GiB or 30 s to be ready, or if a filter call takes 5 s or finds no node.
"""

import argparse
import json
import os
import socket
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path
from random import Random

from benchmarks.large_cluster import PODS_PER_NODE, WATCHED, node_name
from benchmarks.usage import cpu_seconds, peak_mib
from oracle.cluster import wait_for
from tests.e2e.services import Services

MOST_MIB, MOST_READY_SECONDS, MOST_FILTER_SECONDS = 1024, 30, 5
SAMPLE = 500  # what kube-scheduler offers of 5,000 nodes
PAUSE_SECONDS = 0.1
FILTERED = {
    "Guaranteed": "a pod that needs alignment",
    "Burstable": "a replica that gets every fit",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def start_scheduler(services, server):
    config = {
        "clusters": [{"name": "c", "cluster": {"server": server.url}}],
        "users": [{"name": "c", "user": {"token": "none"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "current-context": "c",
    }
    kubeconfig, port = services.folder / "kubeconfig", free_port()
    kubeconfig.write_text(json.dumps(config))
    command = [sys.executable, "-m", "numawise", "scheduler", "--kubeconfig", kubeconfig]
    return services.run("scheduler", [*command, "--listen", f"127.0.0.1:{port}"], port)


def filter_seconds(scheduler, pod, nodes):
    offered = Random(pod["metadata"]["uid"]).sample(range(nodes), min(SAMPLE, nodes))
    body = json.dumps({"Pod": pod, "NodeNames": list(map(node_name, offered))})
    started = time.monotonic()
    reply = scheduler.http("/filter", body)[1]
    if not json.loads(reply).get("NodeNames"):
        raise RuntimeError(f"a filter call found no node: {reply[:500]}")
    return time.monotonic() - started


def relist(server, scheduler, pods, nodes):
    """The seconds that each filter call takes until every kind has been listed again."""
    server.http("/expire", "")
    for pod in cycle(pods):
        yield filter_seconds(scheduler, pod, nodes)
        if int(server.http("/watches")[1]) >= len(WATCHED):
            return
        time.sleep(PAUSE_SECONDS)


def row(what, figure, unit, most=None):
    met = most is None or figure < most
    target = f"  (under {most}: {'met' if met else 'MISS'})" if most else ""
    print(f"{what:<48}{figure:>9.3f} {unit}{target}", flush=True)
    return met


def measure(services, nodes):
    port = free_port()
    command = [sys.executable, "-m", "benchmarks.large_cluster", port, nodes]
    server = services.run("api", command, port)
    wait_for("the cluster to be made up", server.is_ready, timeout=600)
    pods = json.loads(server.http("/pending")[1])
    started, scheduler = time.monotonic(), start_scheduler(services, server)
    wait_for("the scheduler to be ready", scheduler.is_ready, timeout=600)
    pid = scheduler.popen.pid
    yield row("Ready after", time.monotonic() - started, "s", MOST_READY_SECONDS)
    row("  its CPU time until then", cpu_seconds(pid), "s")
    if unknown := scheduler.metric("numawise_unknown_nodes"):
        raise RuntimeError(f"{unknown:.0f} nodes have no usable report")
    for qos, what in FILTERED.items():
        some = [pod for pod in pods if pod["status"]["qosClass"] == qos][:10]
        calm = [filter_seconds(scheduler, pod, nodes) for pod in some]
        row(f"Filter, {what}, median", statistics.median(calm), "s")
    started, busy = time.monotonic(), list(relist(server, scheduler, pods, nodes))
    row("A relist with a new version of every object", time.monotonic() - started, "s")
    yield row(f"  the slowest of {len(busy)} filter calls", max(busy), "s", MOST_FILTER_SECONDS)
    yield row("Peak resident memory", peak_mib(pid), "MiB", MOST_MIB)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help=f"with {PODS_PER_NODE} pods each")
    nodes = parser.parse_args().nodes
    if nodes < 100:
        parser.error("--nodes must be at least 100")
    print(f"{nodes} nodes, {nodes * PODS_PER_NODE} pods", flush=True)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        met = list(measure(Services(None, Path(folder), {}, cleanup), nodes))
    print(f"Load average {os.getloadavg()[0]:.1f}")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
