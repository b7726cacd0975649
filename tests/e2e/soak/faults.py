"""Programs that are killed, paused and restarted at random, and started again if they exit."""

import math
import os
import signal
import socket
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from oracle.cluster import wait_for
from oracle.deviceplugin import DevicePlugin
from tests.e2e.objects import GPU

KINDS = ("kill", "pause", "restart")  # SIGKILL and an outage; SIGSTOP; SIGTERM and a start at once
ROLES = {"scheduler": 2, "agent": 2, "kube-scheduler": 2, "kubelet": 2, "API server": 1}
MEAN_GAP = 15  # seconds between faults, which may overlap
OUTAGES = (0.5, 1, 1, 2, 2, 3, 4, 6, 11, 18, 33)  # on both sides of each Lease: 15 s and 30 s
GRACE = 15


@dataclass
class Outage:
    name: str
    kind: str
    start: float
    end: float = math.inf


class Target:
    """One of the harness's processes. A `spared` one is only paused, to show its memory."""

    def __init__(self, role, process, spared=False):
        self.role, self.process, self.spared = role, process, spared
        self.name, self.busy = process.name, False

    @property
    def popen(self):
        return self.process.popen

    def signal(self, number):
        self.popen.send_signal(number)

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def start(self):
        self.process.start(wait=False)

    def had_to_exit(self):
        """kube-scheduler exits on losing its Lease, and ours at a start with no API server."""
        if self.role in ("scheduler", "agent") and self.popen.returncode == 2:
            return self.process.output().splitlines()[-1].startswith("error: cannot connect")
        return self.role == "kube-scheduler"


class ApiServer(Target):
    def __init__(self, cluster):
        self.role = self.name = "API server"
        self.cluster, self.spared, self.busy = cluster, False, False

    @property
    def popen(self):
        return self.cluster.apiserver

    def start(self):
        self.cluster.start_apiserver()


class Kubelet(Target):
    def __init__(self, node, before_launch):
        super().__init__("kubelet", node)
        self.node, self._before_launch = node, before_launch

    @property
    def popen(self):
        return self.node.process

    def signal(self, number):
        """The kubelet is the child of `unshare`."""
        children = Path(f"/proc/{self.popen.pid}/task/{self.popen.pid}/children")
        os.kill(int(wait_for("the kubelet's process", children.read_text)), number)

    def kill(self):
        self.node.stop()
        wait_for("the kubelet to die", lambda: not self._listens())

    def start(self):
        self._before_launch(self.node)
        with (self.node.root / "kubelet.log").open("a") as log:
            self.node.process = subprocess.Popen(self.popen.args, stdout=log, stderr=log)
        # A real plugin registers as soon as it sees the socket, which races with admission.
        deadline = time.monotonic() + 120
        while not self._listens():
            assert time.monotonic() < deadline, f"{self.name} does not start"
            time.sleep(0.02)
        if self.node.devices:
            self.node.plugins[GPU] = DevicePlugin(self._plugins, GPU, self.node.devices)

    @property
    def _plugins(self):
        return self.node.state_dir / "device-plugins"

    def _listens(self):
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self._plugins / "kubelet.sock")) == 0


class Faults:
    def __init__(self, targets, rng, journal):
        self.targets, self._rng, self._journal = targets, rng, journal
        self.counts, self.outages = Counter(), []
        self._deck, self._due, self._raging, self._over = [], 0.0, False, False
        self._turn = threading.Lock()

    def __enter__(self):
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._over = True
        self._thread.join()

    @contextmanager
    def raging(self):
        """Faults come inside this block. After it, every program runs again."""
        self._raging = True
        try:
            yield
        finally:
            with self._turn:
                self._raging = False
            wait_for("the faults to end", lambda: not any(t.busy for t in self.targets), 300)

    def _run(self):
        while not self._over:
            time.sleep(0.2)
            with self._turn:
                for target in self.targets:
                    if not target.busy and target.popen.poll() is not None:
                        self._begin(target, self._revive)
                if self._raging and time.monotonic() > self._due:
                    self._draw()

    def _draw(self):
        """Draw faults from a shuffled list, so that each role meets each kind."""
        if not self._deck:
            self._deck = [(role, kind) for role, n in ROLES.items() for kind in KINDS * n]
            self._rng.shuffle(self._deck)
        role, kind = self._deck.pop()
        free = [t for t in self.targets if t.role == role and not t.busy]
        if free := [t for t in free if kind == "pause" or not t.spared]:
            self._due = time.monotonic() + self._rng.uniform(0, 2 * MEAN_GAP)
            self._begin(self._rng.choice(free), self._strike, kind, self._rng.choice(OUTAGES))

    def _begin(self, target, action, *arguments):
        def work():
            with self._journal.surviving():
                action(target, *arguments)
            target.busy = False

        target.busy = True
        threading.Thread(target=work, daemon=True).start()

    def _strike(self, target, kind, seconds):
        self._journal.note(f"fault: {kind} {target.name}")
        self.counts[target.role, kind] += 1
        self.outages.append(outage := Outage(target.name, kind, time.monotonic()))
        if kind == "pause":
            target.signal(signal.SIGSTOP)
            time.sleep(seconds)
            target.signal(signal.SIGCONT)
        else:
            if kind == "restart":
                target.signal(signal.SIGTERM)
                with suppress(TimeoutError):
                    wait_for("its exit", lambda: target.popen.poll() is not None, GRACE)
            target.kill()
            time.sleep(seconds if kind == "kill" else 0)
            target.start()
        outage.end = time.monotonic()
        self._journal.note(f"fault over: {target.name}")

    def _revive(self, target):
        text = f"{target.name} exited with {target.popen.returncode}"
        if target.had_to_exit():
            self._journal.note(text)
        else:
            self._journal.violation("crash", text)
        self.counts[target.role, "exit"] += 1
        target.kill()
        time.sleep(1)
        target.start()
