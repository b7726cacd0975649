"""A service alone, beside batch work, and beside it under numawise: python -m benchmarks.colocation

It needs root. Everything runs on a throw-away host: see tests/e2e/host.py.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.namespaces import isolate
from oracle.cluster import wait_for
from oracle.sandbox import scratch_space
from tests.e2e.colocated import UNRESERVED, batch_pod, cpus_of, service_pod
from tests.e2e.containerd import Containerd
from tests.e2e.control_plane import ControlPlane
from tests.e2e.host import UNIFIED, Host
from tests.e2e.isolation import QUIET
from tests.e2e.real_node import RealNode

ROOT = Path(__file__).parent.parent
PORT, CPUS = 6379, len(os.sched_getaffinity(0))
MOST_SLOWDOWN, LEAST_GAIN = 1.1, 2.0
QUIET_PERCENT = 20
ARMS = ALONE, UNMANAGED, MANAGED = "alone", "unmanaged batch", "under numawise"
REDIS = f"redis-server --port {PORT} --bind 127.0.0.1 --save '' >/dev/null &"
# Each worker adds a byte to /done for each 100,000 steps.
WORKER = """awk 'BEGIN { for (;;) { for (i = 0; i < 1e5; i++); print ""; fflush() } }' >>/done &"""


class Figures(NamedTuple):
    median: float
    p99: float
    batch: float
    """Units of work a second."""
    utilisation: float
    """Percent of the machine that the pods used."""
    others: float
    """Percent that the control plane, the agent and anything else on the machine used."""
    squeezes: float
    """How often the agent took batch work's last core back."""


def busy_seconds():
    user, nice, system, _, _, irq, softirq = Path("/proc/stat").read_text().split()[1:8]
    return sum(map(int, (user, nice, system, irq, softirq))) / os.sysconf("SC_CLK_TCK")


class Rig:
    def __init__(self, node, options):
        self.node, self.runtime, self.options = node, node.containerd, options
        self.runtime.load_image("redis-server")
        node.cluster.create(node.bound(service_pod("redis", f"{REDIS} true")))
        self.redis = node.running("redis")
        self.runtime.exec(self.redis, f"until echo QUIT | nc 127.0.0.1 {PORT}; do sleep 1; done")
        self.batch = self.agent = None

    def _procs(self, container):
        """Its cgroup.procs in each hierarchy that bears on CPUs."""
        names = ["cpu"] if UNIFIED else ["cpu", "cpuacct", "cpuset", "unified"]
        folders = (self.runtime.cgroup_file(container, f"{name}.").parent for name in names)
        return [folder / "cgroup.procs" for folder in folders if folder.exists()]

    def _counters(self, done):
        cgroups = self.node.host.path("/sys/fs/cgroup")
        if UNIFIED:
            pods = int((cgroups / "kubepods/cpu.stat").read_text().split()[1]) / 1e6
        else:
            pods = int((cgroups / "cpuacct/kubepods/cpuacct.usage").read_text()) / 1e9
        squeezes = self.agent.output().count('"batch_cpus": ""') if self.agent else 0
        return time.monotonic(), done.stat().st_size if done else 0, pods, busy_seconds(), squeezes

    def measure(self, seed):
        """The client is part of the service's container, and is confined with it."""
        options, done = self.options, None
        if self.batch:
            done = Path("/proc", self._procs(self.batch)[0].read_text().split()[0], "root/done")
        script = ROOT / "benchmarks/paced_client.py"
        words = script, PORT, options.rate, options.seconds, seed, *self._procs(self.redis)
        before = self._counters(done)
        times = json.loads(subprocess.check_output([sys.executable, "-I", "-S", *map(str, words)]))
        after = self._counters(done)
        seconds, work, pods, busy, squeezes = (b - a for a, b in zip(before, after, strict=True))
        cuts, percent = statistics.quantiles(times, n=100), 100 / seconds / CPUS
        others = max(busy - pods, 0) * percent
        return Figures(cuts[49], cuts[98], work / seconds, pods * percent, others, squeezes)

    def one_run(self, number):
        """The agent runs only in its own arm, so what it costs counts against it."""
        node, name = self.node, f"batch-{number}"
        yield ALONE, self.measure(number)
        node.cluster.create(node.bound(batch_pod(name, CPUS * 1000, WORKER * CPUS + " true")))
        self.batch = node.running(name)
        time.sleep(1)
        yield UNMANAGED, self.measure(number)
        flags = "--manage", "--reclaim", "--rise-seconds=1"
        self.agent = self.agent.start() if self.agent else node.agent(*flags)
        wait_for("batch work to be confined", self._is_confined)
        time.sleep(1)
        yield MANAGED, self.measure(number)
        self.agent.stop()
        assert len(cpus_of(node, self.redis)) == CPUS
        node.cluster.delete_pod(name)
        wait_for("batch work to end", lambda: not node.cluster.pod(name))
        self.batch = None

    def _is_confined(self):
        return not cpus_of(self.node, self.redis) & cpus_of(self.node, self.batch)


def row(label, one):
    cells = f"{one.median:10.0f}{one.p99:9.0f}{one.batch:9.1f}"
    print(
        f"{label:26}{cells}{one.utilisation:12.0f}{one.others:14.0f}{one.squeezes:10.0f}",
        flush=True,
    )


def report(runs):
    """Each arm is compared with the service alone in the same run."""
    for arm, figures in runs.items():
        row(f"median, {arm}", Figures(*map(statistics.median, zip(*figures, strict=True))))
    for arm in UNMANAGED, MANAGED:
        pairs = list(zip(runs[arm], runs[ALONE], strict=True))
        slowdowns = [one.p99 / alone.p99 for one, alone in pairs]
        slowdown = statistics.median(slowdowns)
        gain = statistics.median(one.utilisation / alone.utilisation for one, alone in pairs)
        spread = f"{min(slowdowns):.2f} to {max(slowdowns):.2f}"
        print(f"{arm}: p99 x{slowdown:.2f} ({spread}), utilisation x{gain:.1f}")
    met = slowdown <= MOST_SLOWDOWN and gain >= LEAST_GAIN
    target = f"p99 at most x{MOST_SLOWDOWN}, utilisation at least x{LEAST_GAIN:g}"
    print(f"Target ({target}): {'met' if met else 'MISS'}")
    if (others := statistics.median(one.others for one in runs[ALONE])) > QUIET_PERCENT:
        print(f"Other work used {others:.0f}% of the machine, so the service was never alone.")
    return int(not met)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=5, help="for each arm of each run")
    parser.add_argument("--rate", type=int, default=2000, help="requests a second")
    options = parser.parse_args()
    if os.geteuid() or CPUS < 2:
        parser.error("it needs root, and at least two CPUs")
    isolate(__spec__.name, "kubernetes", "containerd", "redis", **QUIET)
    print(f"{CPUS} CPUs; load average before the start {os.getloadavg()[0]:.1f}")
    runs = {arm: [] for arm in ARMS}
    with scratch_space() as folder, ControlPlane(folder) as cluster, Host(folder) as host:
        cluster.install()
        rig = Rig(RealNode(cluster, Containerd(host), **UNRESERVED), options)
        print(f"{'':26}median, µs  p99, µs  batch/s  pods, CPU%  others, CPU%  squeezes")
        for number in range(1, options.runs + 1):
            for arm, figures in rig.one_run(number):
                runs[arm].append(figures)
                row(f"run {number}, {arm}", figures)
    return report(runs)


if __name__ == "__main__":
    sys.exit(main())
