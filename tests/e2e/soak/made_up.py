"""The made-up nodes. Unlike `Fleet`'s, their kubelets stop pods, and outlast the API server."""

import sched
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from oracle.node import FINISHED
from tests import dra_files
from tests.e2e.control_plane import PODS
from tests.e2e.counting import GPU, RESERVED_CPUS, CountingNode, Size
from tests.e2e.fleet import REPORT_LAG_SECONDS
from tests.e2e.scheduling import is_leaving, node_of

POOL = "example.com/pool"
FLEET, CLAIMS = "fleet", "claims"
MOST_CPUS = 64
STOP_SECONDS = (0.5, 1, 1, 1, 2, 2, 3, 15)


def asked_by(pod):
    """The Size of a pod of one container, and its millicores."""
    (container,) = pod["spec"]["containers"]
    requests = container["resources"]["requests"]
    cpu, memory = requests["cpu"], requests["memory"]
    millicores = int(cpu[:-1]) if cpu.endswith("m") else 1000 * int(cpu)
    pinned = int(cpu) if cpu.isdigit() and "limits" in container["resources"] else 0
    mebibytes = int(memory[:-2]) * {"Mi": 1, "Gi": 1024}[memory[-2:]]
    return Size(pinned, mebibytes, int(requests.get(GPU, 0))), millicores


class MadeUpNode(CountingNode):
    """It also counts the CPU requests of pods that pin nothing, and may have DRA GPUs."""

    def __init__(self, name, size, dra_gpus=()):
        super().__init__(name, size)
        self.dra_gpus, self.pool, self._millicores = dra_gpus, CLAIMS if dra_gpus else FLEET, {}

    def refusal(self, pod):
        size, millicores = asked_by(pod)
        if sum(self._millicores.values()) + millicores > 1000 * (self.size.cpus - RESERVED_CPUS):
            return "OutOfcpu"
        if self.zone_for(size._replace(cpus=0, gpus=0)) is None:
            return "OutOfmemory"
        return "TopologyAffinityError" if self.zone_for(size) is None else None

    def take(self, pod):
        uid = pod["metadata"]["uid"]
        size, self._millicores[uid] = asked_by(pod)
        assert self.admit(uid, pod["metadata"]["name"], size)

    def release(self, uid):
        super().release(uid)
        self._millicores.pop(uid, None)

    def objects(self):
        node = self.node()
        node["metadata"]["labels"] = {"kubernetes.io/hostname": self.name, POOL: self.pool}
        slices = dra_files.slices(self.name, self.dra_gpus, ())
        return [node, self.lease(), self.node_topology(), *slices]


def unequal_nodes(rng, count):
    for number in range(count):
        cpus = rng.choice((16, 24, 32, 32, 48, MOST_CPUS))
        size = Size(cpus, cpus * rng.choice((2048, 4096, 8192)) - number)
        if number % 10:
            yield MadeUpNode(
                f"node-{number:03}", size._replace(gpus=rng.choice((0, 0, 0, 3, 4, 8)))
            )
        else:
            yield MadeUpNode(f"node-{number:03}", size, rng.choice(((2, 2), (4, 4), (3, 1))))


class MadeUp:
    def __init__(self, cluster, nodes, rng, journal, on_denial):
        self.nodes = {node.name: node for node in nodes}
        self.lock = threading.Lock()
        self._cluster, self._rng, self._journal, self._on_denial = cluster, rng, journal, on_denial
        self._timers, self._writers, self._dirty = sched.scheduler(), ThreadPoolExecutor(4), set()
        self._turns, self._over = {name: threading.Lock() for name in self.nodes}, False

    def __enter__(self):
        self._cluster.create_all([one for node in self.nodes.values() for one in node.objects()])
        self._clock = threading.Thread(target=self._tick)
        self._clock.start()
        return self

    def __exit__(self, *_):
        self._over = True
        self._clock.join()
        self._writers.shutdown(cancel_futures=True)

    def renew_leases(self):
        for node in self.nodes.values():
            self._after(self._rng.uniform(0, 60), self._cluster.patch, node.lease())

    def on_pod(self, old, new):
        if not (node := self.nodes.get(node_of(new or old))):
            return
        was_here, uid = bool(old and node_of(old)), (new or old)["metadata"]["uid"]
        with self.lock:
            if not new:
                node.release(uid)
                self._changed(node)
            elif is_leaving(new):
                if not (was_here and is_leaving(old)):
                    name, seconds = new["metadata"]["name"], self._rng.choice(STOP_SECONDS)
                    self._after(seconds, self._cluster.delete_pod, name, True)
            elif not was_here and new["status"]["phase"] not in FINISHED:
                self._admit(node, new)

    def _admit(self, node, pod):
        name = pod["metadata"]["name"]
        if reason := node.refusal(pod):
            self._on_denial(node.name, name, reason)
            status = {"phase": "Failed", "reason": reason}
        else:
            node.take(pod)
            self._changed(node)
            conditions = [{"type": kind, "status": "True"} for kind in ("PodScheduled", "Ready")]
            status = {"phase": "Running", "conditions": conditions}
        status["startTime"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        self._after(0, self._cluster.request, "PATCH", f"{PODS}/{name}/status", {"status": status})

    def _changed(self, node):
        if node.name not in self._dirty:
            self._dirty.add(node.name)
            self._after(REPORT_LAG_SECONDS, self._report, node)

    def _report(self, node):
        with self._turns[node.name]:
            with self.lock:
                self._dirty.discard(node.name)
                report = node.node_topology()
            self._cluster.patch(report, {"status": report["status"]})

    def _after(self, seconds, work, *arguments):
        self._timers.enter(seconds, 0, self._writers.submit, (self._write, work, *arguments))

    def _write(self, work, *arguments):
        with self._journal.surviving():
            work(*arguments)

    def _tick(self):
        while not self._over:
            self._timers.run(blocking=False)
            time.sleep(0.05)
