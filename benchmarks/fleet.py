"""Running pods a second on a fleet that answers back: kube-scheduler alone, and with our extender.

Exits with 1 if a target is missed, or if with the extender a pod fails admission, a pod that fits
is left waiting, a gang runs in part or a device is given twice.
"""

import argparse
import os
import sys
import time
from bisect import bisect_left
from collections import Counter
from contextlib import ExitStack
from copy import deepcopy
from statistics import median
from typing import NamedTuple

from benchmarks import arms, features
from benchmarks.alibaba import read_trace
from benchmarks.features import Job
from benchmarks.namespaces import isolate
from benchmarks.usage import cpu_seconds
from oracle.cluster import wait_for
from oracle.sandbox import scratch_space
from tests.e2e.control_plane import ControlPlane
from tests.e2e.counting import GPU, CountingNode
from tests.e2e.fleet import Fleet, unequal_nodes
from tests.e2e.services import Services
from tests.paths import OUTSIDE_DATA

NODES = 500, 1523
TARGET_RATIO, TARGET_MILLISECONDS = 1.0, 2
MEASURED_SHARE = 0.95  # the stock scheduler finds places for its last pods only by chance
QUIET_SECONDS, STUCK_SECONDS = 2, 25
REPORTS = {
    "NodeTopology": CountingNode.node_topology,
    "NodeResourceTopology": CountingNode.node_resource_topology,
}
_ROW = "{:>6}  {:<9}{:>8}{:>10}{:>7}{:>8}{:>7}{:>7}{:>9}{:>10}{:>11}{:>6}{:>6}{:>8}{:>6}"
_HEADERS = (
    "NODES ARM RUNNING RUNNING/S FAILED WAITING GPUS WRITES"
    " EXTENDER SCHEDULER API-SERVER MODEL CORES REPORTS LAG"
)
_LEGEND = f"""\
WAITING pods fit somewhere. RUNNING/S, and the columns from WRITES on, cover the first
{MEASURED_SHARE:.0%} of the pods that ran. The schedulers' WRITES, the four columns of CPU ms and
the model's REPORTS are for each such pod. CORES is how many all programs kept busy, and
LAG is the median seconds from a change to its report."""


class Cpu(NamedTuple):
    """CPU seconds. The API server's include etcd's and the controller's. The model is ours."""

    extender: float
    scheduler: float
    api_server: float
    model: float


class Sample(NamedTuple):
    time: float
    running: int
    cpu: Cpu


class Arm(NamedTuple):
    rate: float
    failed: int
    waiting: int
    writes: float
    extender_milliseconds: float
    """Over the whole run, for each pod that was submitted."""
    faults: int = 0
    """Gangs that ran in part, and devices that were given twice."""


class Workload:
    """The pods, and their controller. A pod's name is its number and its attempt."""

    def __init__(self, cluster, jobs, opted_in):
        self._cluster, self.jobs, self._opted_in = cluster, jobs, opted_in
        self.planned_node = ""
        """A plan holds room there, so it may turn away pods that fit."""

    def _pod(self, number, attempt):
        pod = self.jobs[number].pod(f"{number:06}-{attempt}")
        return pod if self._opted_in else arms.for_our_scheduler(pod)

    def _job(self, name):
        return self.jobs[int(name.partition("-")[0])]

    def submit(self):
        self._cluster.create_all([self._pod(number, 0) for number in range(len(self.jobs))])

    def replace(self, name):
        number, attempt = map(int, name.split("-"))
        self._cluster.create(self._pod(number, attempt + 1))

    def running(self, fleet):
        return list(map(self._job, list(fleet.started)))

    def waiting_that_fit(self, fleet):
        waiting = Counter(self.jobs) - Counter(self.running(fleet))
        nodes = [node for node in fleet.nodes.values() if node.name != self.planned_node]
        return sum(count for job, count in waiting.items() if self._fit(job, count, nodes))

    def _fit(self, job, count, nodes):
        """Tell whether one such pod fits, or all that a gang lacks."""
        wanted = count if job.gang else 1
        for node in nodes:
            is_dra = node.gpu_resource != GPU
            if (job.size.gpus and job.claims != is_dra) or node.zone_for(job.size) is None:
                continue
            # The stock arm's pods have no slots, so the model has not counted their GPUs.
            held = list(node.held.values()) if job.claims else ()
            left = node.size.gpus - sum(self._job(one.name).size.gpus for one in held)
            copy = deepcopy(node)
            while wanted and left >= job.size.gpus and copy.admit(wanted, "", job.size):
                wanted, left = wanted - 1, left - job.size.gpus
            if not wanted:
                return True
        return False


def made_unlike(pods):
    """Give each pod its own memory size, by adding as few pages as it takes."""
    taken, last, unlike = set(), {}, []
    for pod in pods:
        mebibytes = last.get(pod.mebibytes, pod.mebibytes)
        while mebibytes in taken:
            mebibytes += 1 / 256
        taken.add(mebibytes)
        last[pod.mebibytes] = mebibytes
        unlike.append(pod._replace(mebibytes=mebibytes))
    return unlike


def follow(fleet, workload, groups, seconds):
    """Sample the run until it ends. Returns the samples, and why it ended."""

    def sample():
        fleet.check()
        cpu = Cpu(*(sum(map(cpu_seconds, pids)) for pids in groups))
        return Sample(time.monotonic(), len(fleet.started), cpu)

    wait_for("the first pod to run", lambda: fleet.check() or fleet.started)
    samples, log = [sample()], fleet.cluster.audit_log
    progress, checked = samples[0], None
    while True:
        time.sleep(0.05)
        samples.append(now := sample())
        if now.running > progress.running:
            progress = now
        quiet = min(now.time - progress.time, time.time() - log.stat().st_mtime) > QUIET_SECONDS
        if quiet and checked is not progress:
            checked = progress
            if not workload.waiting_that_fit(fleet):
                return samples, "the schedulers came to rest"
        if now.time - progress.time > STUCK_SECONDS:
            return samples, f"no pod started for {STUCK_SECONDS} s"
        if now.time - samples[0].time > seconds:
            return samples, "the time was up"


def run_arm(folder, machines, pods, arguments, *, extended):
    """Each arm has a new control plane. All pods are waiting when kube-scheduler starts."""
    with ExitStack() as cleanup:
        plain, nodes = arguments.plain, unequal_nodes(machines)
        flags = () if plain else features.API_SERVER_FLAGS
        cluster = cleanup.enter_context(ControlPlane(folder, *flags))
        if arguments.report == "NodeResourceTopology":
            arms.install_node_resource_topology(cluster)
        jobs = list(map(Job, pods)) if plain else features.jobs_of(pods)
        workload = Workload(cluster, jobs, opted_in=extended and not plain)
        if not plain:
            features.serve_slots(nodes)
        fleet = Fleet(cluster, nodes, REPORTS[arguments.report], workload.replace)
        cleanup.enter_context(fleet)
        (own := folder / "services").mkdir()  # or the webhook's key would replace the API server's
        services, extender = Services(cluster, own, {}, cleanup), None
        controllers = [] if plain else [features.prepare_cluster(services, fleet, jobs).popen.pid]
        if extended and plain:
            extender = services.scheduler()
        elif extended:
            extender, workload.planned_node = features.start_extender(services), nodes[0].name
            features.hold_plan(cluster, workload.planned_node)
        ours = [extender.popen.pid] if extender else []
        at_start = sum(map(cpu_seconds, ours))
        workload.submit()
        features.complete(cluster, jobs)
        scheduler = arms.start_kube_scheduler(services, extender, arguments.sample)
        groups = ours, [scheduler.popen.pid], cluster.pids + controllers, [os.getpid()]
        # The stock arm seldom comes to rest, as its failed pods keep coming back.
        seconds = arguments.seconds or max(len(machines) / 12, 45) * (5 if extended else 1)
        samples, ending = follow(fleet, workload, groups, seconds)
        told, faults = ("", 0) if plain else features.outcome(fleet, workload.running(fleet))
    name, used = "numawise" if extended else "stock", samples[-1].cpu.extender - at_start
    arm = summarize(name, fleet, workload, samples, ending, used)
    if told:
        print(f"{'':8}{told}", flush=True)
    return arm._replace(faults=faults)


def summarize(name, fleet, workload, samples, ending, extender_seconds):
    begin, last = samples[0], samples[-1]
    enough = max(MEASURED_SHARE * last.running, begin.running + 1)
    if enough > last.running:
        raise SystemExit("the pods started too close together to give a rate: use more of them")
    end = samples[bisect_left(samples, enough, key=lambda one: one.running)]
    count, seconds = end.running - begin.running, end.time - begin.time
    used = [after - before for before, after in zip(begin.cpu, end.cpu, strict=True)]
    writes = fleet.cluster.scheduler_writes()
    early = fleet.cluster.scheduler_writes(until=time.time() - time.monotonic() + end.time)
    lags = [lag for stored, lag in fleet.reported if stored <= end.time]
    supply = sum(node.size.gpus for node in fleet.nodes.values())
    arm = Arm(
        rate=count / seconds,
        failed=len(fleet.failed),
        waiting=workload.waiting_that_fit(fleet),
        writes=early.total() / end.running,
        extender_milliseconds=1000 * extender_seconds / len(workload.jobs),
    )
    figures = (
        *(last.running, f"{arm.rate:.0f}", arm.failed, arm.waiting),
        f"{sum(job.size.gpus for job in workload.running(fleet)) / max(supply, 1):.1%}",
        f"{arm.writes:.2f}",
        *(f"{1000 * one / count:.1f}" for one in used),
        f"{sum(used) / seconds:.1f}",
        f"{len(lags) / count:.2f}",
        f"{median(lags):.1f}" if lags else "-",
    )
    print(_ROW.format(len(fleet.nodes), name, *figures))
    kinds = ", ".join(f"{number} {kind}" for kind, number in writes.most_common())
    print(f"{'':8}after {last.time - begin.time:.0f} s {ending}; all writes: {kinds}", flush=True)
    return arm


def compare(stock, ours):
    ratio, cpu = ours.rate / stock.rate, ours.extender_milliseconds
    results = [
        (f"ratio {ratio:.2f}", ratio >= TARGET_RATIO, TARGET_RATIO),
        (f"{ours.writes:.2f} writes a pod", ours.writes <= stock.writes, f"{stock.writes:.2f}"),
        (
            f"{cpu:.1f} ms of extender CPU for each pod submitted, over the whole run",
            cpu <= TARGET_MILLISECONDS,
            TARGET_MILLISECONDS,
        ),
        (f"{ours.failed} failed, {ours.waiting} left waiting", ours.failed == ours.waiting == 0, 0),
        (f"{ours.faults} gangs in part or devices given twice", not ours.faults, 0),
    ]
    for figure, met, target in results:
        print(f"{'':8}{figure} {arms.verdict(met, target)}", flush=True)
    return all(met for _, met, _ in results)


def _arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fleet", description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=NODES, metavar="N")
    parser.add_argument("--pods", type=int, help="default: in the trace's proportion to the nodes")
    parser.add_argument("--unlike", action="store_true", help="give each pod its own memory size")
    parser.add_argument("--plain", action="store_true", help="turn the optional features off")
    parser.add_argument("--report", choices=REPORTS, default="NodeTopology")
    parser.add_argument(
        "--seconds", type=int, help="the longest run of an arm; default: by the number of nodes"
    )
    arms.add_sample_option(parser)
    arguments = parser.parse_args()
    if min(arguments.nodes) < 20 or (arguments.pods is not None and arguments.pods < 100):
        parser.error("a rate needs at least 20 nodes and 100 pods")
    arms.require_outside_data(parser)
    return arguments


def main():
    arguments = _arguments()
    isolate(__spec__.name, "kubernetes", "helm")
    trace_machines, trace_pods = read_trace(OUTSIDE_DATA / "traces")
    print(_LEGEND)
    print(_ROW.format(*_HEADERS.split()), flush=True)
    met = []
    for size in arguments.nodes:
        machines = arms.some_machines(size, trace_machines)
        count = arguments.pods or len(trace_pods) * size // len(trace_machines)
        pods = arms.first(count, trace_pods)
        pods = made_unlike(pods) if arguments.unlike else pods
        both = []
        for extended in (False, True):
            with scratch_space() as folder:
                both.append(run_arm(folder, machines, pods, arguments, extended=extended))
        met.append(compare(*both))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
