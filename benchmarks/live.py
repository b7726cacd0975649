"""The stock kube-scheduler's bindings a second, against `place` and, on 5,000 nodes, against ours.

Exits with 1 if a target is missed, or if with the extender a binding would be refused or a pod that
fits is left waiting.
"""

import argparse
import http.client
import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from typing import NamedTuple

import msgspec

from benchmarks import arms
from benchmarks.alibaba import cluster_objects, read_trace
from benchmarks.namespaces import isolate
from benchmarks.replay import Replay, replay
from benchmarks.trace import run_place
from benchmarks.usage import cpu_seconds
from oracle.cluster import wait_for
from oracle.sandbox import program, scratch_space
from tests.e2e.control_plane import PODS, ControlPlane
from tests.e2e.scheduling import node_of, why_waiting
from tests.e2e.services import Services
from tests.paths import OUTSIDE_DATA

NODES, PODS_THERE, TARGET = 5000, 2000, 0.6
"""The target is our admissible bindings a second over the stock scheduler's."""
PLACE_TARGET = 20
QUIET_SECONDS, STUCK_SECONDS = 2, 30
_ROW = "{:>6}  {:<10}{:>6}{:>9}{:>9}{:>9}{:>14}{:>11}{:>10}{:>12}"
_HEADERS = "NODES ARM BOUND REFUSED WAITING BOUND/S ADMISSIBLE/S SCHEDULER EXTENDER API-SERVER"


class Arm(NamedTuple):
    checked: Replay
    rate: float
    cpu: list[float]
    """Seconds for 1,000 bindings: kube-scheduler, the extender, and the API server with etcd."""

    @property
    def bound(self):
        return self.checked.placed + self.checked.refused

    @property
    def admissible_rate(self):
        return self.rate * self.checked.placed / self.bound


class Bindings(threading.Thread):
    """Follows the pods from now on. Their names are their numbers."""

    def __init__(self, cluster):
        super().__init__(daemon=True)
        self.nodes, self.times, self.tried = {}, [], set()
        self._connection = cluster.watch(PODS, cluster.version_of(PODS))
        self.start()

    def run(self):
        with suppress(OSError, http.client.HTTPException):  # the API server ends before we do
            for line in self._connection.getresponse():
                event = msgspec.json.decode(line)
                if event["type"] != "MODIFIED":
                    break
                pod = event["object"]
                number = int(pod["metadata"]["name"])
                if node_of(pod) and number not in self.nodes:
                    self.times.append(time.monotonic())
                    self.nodes[number] = node_of(pod)
                if node_of(pod) or why_waiting(pod):
                    self.tried.add(number)

    def check(self, machines, pods):
        """In the order that the bindings were stored, and then the pods that are left."""
        nodes = dict(self.nodes)
        order = [*nodes, *(number for number in range(len(pods)) if number not in nodes)]
        return replay(machines, [pods[n] for n in order], [nodes.get(n) for n in order])


def follow(bindings, groups, machines, pods, *, patient):
    """Wait for the last binding. Returns each group's CPU seconds for 1,000 bindings."""

    def sample():
        return len(bindings.times), [sum(map(cpu_seconds, pids)) for pids in groups]

    wait_for("the first binding", lambda: bindings.times)
    first = last = sample()
    while (quiet := time.monotonic() - bindings.times[-1]) < STUCK_SECONDS:
        if len(bindings.times) > last[0]:
            last = sample()
        tried = quiet > QUIET_SECONDS and len(bindings.tried) == len(pods)
        if tried and not (patient and bindings.check(machines, pods).overlooked):
            break
        time.sleep(0.05)
    thousands = max(last[0] - first[0], 1) / 1000
    return [(after - before) / thousands for before, after in zip(first[1], last[1], strict=True)]


def run_arm(cluster, machines, pods, *, extended, sample=0):
    """All pods are waiting when kube-scheduler starts, so creating them costs it nothing."""
    documents = cluster_objects([], pods)["pods"]
    for number, pod in enumerate(documents):
        pod["metadata"]["name"] = f"{number:06}"  # a list is in order of name
    with ExitStack() as cleanup:
        services = Services(cluster, cluster.directory, {}, cleanup)
        extender = services.scheduler() if extended else None
        cluster.create_all(map(arms.for_our_scheduler, documents))
        bindings = Bindings(cluster)
        scheduler = arms.start_kube_scheduler(services, extender, sample)
        groups = [scheduler.popen.pid], [extender.popen.pid] if extender else [], cluster.pids
        cpu = follow(bindings, groups, machines, pods, patient=extended)
    rate = (len(bindings.times) - 1) / (bindings.times[-1] - bindings.times[0])
    arm = Arm(bindings.check(machines, pods), rate, cpu)
    for kind in "pods", "events", "leases/kube-system/numawise":  # quicker than through the API
        erase = [program("etcdctl"), "del", "--prefix", f"/registry/{kind}"]
        subprocess.run(erase, check=True, stdout=subprocess.DEVNULL)
    wait_for("the pods to go", lambda: not cluster.items(f"{PODS}?limit=1"))
    counts = arm.bound, arm.checked.refused, arm.checked.overlooked
    figures = f"{arm.rate:.0f}", f"{arm.admissible_rate:.0f}", *(f"{one:.1f}" for one in cpu)
    name = "numawise" if extended else "stock"
    print(_ROW.format(len(machines), name, *counts, *figures), flush=True)
    return arm


def compare(stock, ours):
    ratio = ours.admissible_rate / stock.admissible_rate
    print(
        f"        ratio {ours.rate / stock.rate:.2f} of all bindings, {ratio:.2f} of admissible"
        f" ones {arms.verdict(ratio >= TARGET, TARGET)}; load {os.getloadavg()[0]:.1f}",
        flush=True,
    )
    return ratio >= TARGET and not (ours.checked.refused or ours.checked.overlooked)


def compare_place(stock, machines, pods):
    run = run_place(machines, pods)
    rate = run.checked.placed / run.seconds
    ratio = rate / stock.admissible_rate
    print(
        f"place: {run.checked.placed} of {len(pods)} pods in {run.seconds:.1f} s"
        f" ({run.cpu_seconds:.1f} s of CPU), {rate:.0f} a second: {rate / stock.rate:.1f} times all"
        f" of stock's bindings, {ratio:.1f} times its admissible ones",
        arms.verdict(ratio >= PLACE_TARGET, PLACE_TARGET),
    )
    return ratio >= PLACE_TARGET and not (run.checked.refused or run.checked.overlooked)


def _arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.live", description=__doc__)
    arms.add_sample_option(parser)
    arguments = parser.parse_args()
    arms.require_outside_data(parser)
    return arguments


def main():
    arguments = _arguments()
    isolate(__spec__.name, "kubernetes")
    trace_machines, trace_pods = read_trace(OUTSIDE_DATA / "traces")
    print("WAITING pods fit somewhere. The last three columns are CPU seconds per 1,000 bindings.")
    print(_ROW.format(*_HEADERS.split()), flush=True)
    machines, whole = arms.some_machines(NODES, trace_machines), len(trace_machines)
    objects = cluster_objects(machines, [])
    with scratch_space() as folder, ControlPlane(folder) as cluster:
        cluster.install()
        arms.install_node_resource_topology(cluster)
        cluster.create_all(objects["nodes"][:whole] + objects["reports"][:whole])
        on_trace = run_arm(cluster, machines[:whole], trace_pods, extended=False)
        cluster.create_all(objects["nodes"][whole:] + objects["reports"][whole:])
        pods = trace_pods[:PODS_THERE]
        stock = run_arm(cluster, machines, pods, extended=False)
        ours = run_arm(cluster, machines, pods, extended=True, sample=arguments.sample)
    met = compare(stock, ours), compare_place(on_trace, trace_machines, trace_pods)
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
