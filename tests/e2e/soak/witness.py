"""What the kubelets did, from their logs, their checkpoints and their calls to the runtime.

Nothing here asks the engine, the scheduler or an agent.
"""

import json
import re
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import combinations

from tests.e2e.objects import GPU
from tests.e2e.scheduling import node_of

FORCED = "forced-"
DENIAL = re.compile(r'"Pod admission denied" podUID="(.*?)" pod="default/(.*?)" reason="(.*?)"(.*)')


@dataclass(frozen=True)
class Denial:
    node: str
    pod: str
    reason: str
    message: str = ""
    ran_before: bool = False
    has_init: bool = False
    seen_at: float = field(default_factory=time.monotonic)

    @property
    def is_kubelets_own(self):
        """A restarted kubelet refused a pod that it ran, over an init container.

        See docs/internals/admission.md.
        """
        return self.ran_before and self.has_init and not self.reason.startswith("OutOf")

    def __str__(self):
        return f"{self.pod} on {self.node}: {self.reason}{self.message} (ran: {self.ran_before})"


class Admissions:
    """Every refusal in the kubelets' logs, even of a pod that was deleted before it showed."""

    def __init__(self, nodes):
        self._nodes = nodes
        self._read = {node.name: 0 for node in nodes}
        self._launched = dict(self._read)
        self._lock = threading.RLock()
        self.denials = []

    def add(self, *fields):
        self.denials.append(Denial(*fields))

    def read(self):
        with self._lock:
            for node in self._nodes:
                with (node.root / "kubelet.log").open("rb") as log:
                    log.seek(self._read[node.name])
                    lines = b"".join(log.read().rpartition(b"\n")[:2])
                self._read[node.name] += len(lines)
                for uid, *said in DENIAL.findall(lines.decode(errors="replace")):
                    containers = node.runtime.started(uid).values()
                    ran_before = any(one.created < self._launched[node.name] for one in containers)
                    has_init = any(one.name == "init" for one in containers)
                    self.add(node.name, *said, ran_before, has_init)

    def before_launch(self, node):
        with self._lock:
            self.read()
            self._launched[node.name] = time.time_ns()


def ids(kernel_list):
    ranges = (part.partition("-") for part in kernel_list.split(",") if part)
    return {n for first, _, last in ranges for n in range(int(first), int(last or first) + 1)}


def bookings(node, pods):
    """For each exclusive CPU and each GPU: (from, until, holder), as the runtime was told."""
    accounted = defaultdict(list)
    for one in (one for one in pods if node_of(one) == node.name):
        started = node.runtime.started(one["metadata"]["uid"])
        for spec in one["spec"].get("initContainers", []) + one["spec"]["containers"]:
            if not (container := started.get(spec["name"])):
                continue
            held = set(filter(None, container.environment.get(GPU, "").split(",")))
            guaranteed = one["status"]["qosClass"] == "Guaranteed"
            if guaranteed and spec["resources"]["limits"]["cpu"].isdigit():
                held |= {f"CPU {cpu}" for cpu in ids(container.cpus)}
            holder = f"{one['metadata']['name']}/{spec['name']}"
            for thing in held:
                accounted[thing].append((container.started, container.finished or 2**63, holder))
    return accounted


def double_bookings(accounted):
    """Each pair of containers that ran at once on the same things, with those things."""
    shared = defaultdict(list)
    for thing, spans in accounted.items():
        for (_, until, first), (since, _, second) in combinations(sorted(spans), 2):
            if since < until:
                shared[first, second].append(thing)
    return shared


def checkpoint(node, name):
    path = node.state_dir / name
    return json.loads(path.read_text()) if path.exists() else {}


def exclusive_cpus(node):
    """Return entries by pod UID and container. Deleted pods stay until the next admission."""
    entries = checkpoint(node, "cpu_manager_state").get("entries", {})
    return {(uid, name): ids(cpus) for uid, pod in entries.items() for name, cpus in pod.items()}


def free_memory(node):
    """Return bytes by NUMA node; empty unless the kubelet pins memory."""
    state = checkpoint(node, "memory_manager_state").get("machineState", {})
    return {
        int(numa): numa_memory["memoryMap"]["memory"]["free"] for numa, numa_memory in state.items()
    }


def free_cpus(node, alive=()):
    """Return the number of CPUs on each NUMA node that are neither reserved nor these pods'."""
    held = (cpus for (uid, _), cpus in exclusive_cpus(node).items() if uid in alive)
    taken = ids(node.config["reservedSystemCPUs"]).union(*held)
    lists = sorted((node.root / "sys/devices/system/node").glob("node*/cpulist"))
    return [len(ids(path.read_text().strip()) - taken) for path in lists]
