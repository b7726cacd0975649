"""Lone pods and gangs that come and go, Deployments that roll, and nodes that are drained."""

import subprocess
import time
from collections import Counter
from copy import deepcopy

from oracle.node import FINISHED
from oracle.sandbox import program
from tests.e2e.objects import deployment
from tests.e2e.scheduling import is_leaving, node_of
from tests.e2e.soak import pods as kinds
from tests.e2e.soak.made_up import CLAIMS, FLEET
from tests.e2e.test_gangs import GANG

BURST = 8
MOST_LEAVING = 5  # on each node, so that one whose kubelet is down does not hold up the rest


def runs(one):
    return one["status"]["phase"] == "Running"


class Activity:
    """Something that is done `pace` times a second."""

    def __init__(self, cluster, rng, pace):
        self._cluster, self._rng, self._pace = cluster, rng, pace
        self._owed, self._last = 0, time.monotonic()
        self.counts = Counter()

    def step(self, pods):
        now = time.monotonic()
        self._owed += min(now - self._last, 3) * self._pace
        turns, self._last = min(int(self._owed), BURST), now
        self._owed %= 1
        self._act(pods, turns)

    def rest(self):
        """Finish what must not go on at a quiet point."""


class LonePods(Activity):
    """They keep a pool overfull, with about `backlog` of them waiting."""

    def __init__(self, cluster, rng, pace, pool, backlog, first=0):
        super().__init__(cluster, rng, pace)
        self._pool, self._backlog = pool, backlog
        cluster.create_all([self._next() for _ in range(first)])

    def _next(self):
        self.counts[f"lone pods in {self._pool}"] += 1
        return kinds.lone(self._rng, f"{self._pool}-{self.counts.total():05}", self._pool)

    def _act(self, pods, turns):
        own = {
            n: one for n, one in pods.items() if n.startswith(self._pool) and not is_leaving(one)
        }
        waiting = sum(not node_of(one) for one in own.values())
        leaving = Counter(node_of(one) for one in pods.values() if is_leaving(one))
        running = [
            n for n, one in own.items() if runs(one) and leaving[node_of(one)] < MOST_LEAVING
        ]
        young = [name for name, one in own.items() if not runs(one)]
        for _ in range(turns):
            if waiting < 2 * self._backlog:
                self._cluster.create(self._next())
            self._delete(running, min(waiting // self._backlog, 2))
            # It may be reserved for, or not yet admitted.
            self._delete(young, self._rng.random() < 0.1)

    def _delete(self, names, count):
        for _ in range(min(count, len(names))):
            self._cluster.delete_pod(names.pop(self._rng.randrange(len(names))))


class Gangs(Activity):
    """As under a training operator, a job that loses a member is taken down whole."""

    MOST_WAITING, LONGEST_WAIT = 4, 150

    def __init__(self, cluster, rng, pace, history):
        super().__init__(cluster, rng, pace)
        self._history, self._ends, self._partly_since = history, {}, {}
        self.jobs, self.longest_partly_bound = {}, 0
        """The names of each gang's members, oldest gang first."""

    def _act(self, pods, turns):
        self.review(pods)
        now = time.monotonic()
        for gang in [gang for gang, end in self._ends.items() if end < now]:
            self.end(gang)
        if turns and len(self.waiting(pods)) < self.MOST_WAITING:
            self._submit()

    def review(self, pods):
        now = time.monotonic()
        for gang, names in list(self.jobs.items()):
            members = [pods.get(name) for name in names if name in self._history.last]
            if any(not m or is_leaving(m) or m["status"]["phase"] in FINISHED for m in members):
                self.counts["gangs that lost a member"] += 1
                self.end(gang)
            elif 0 < (bound := sum(bool(node_of(one)) for one in members)) < len(names):
                span = now - self._partly_since.setdefault(gang, now)
                self.longest_partly_bound = max(self.longest_partly_bound, span)
            elif bound and self._partly_since.get(gang, 0) is not None:
                self._partly_since[gang], self._ends[gang] = None, now + self._rng.uniform(15, 90)
                self.counts["gangs bound"] += 1

    def waiting(self, pods):
        """The members of each gang that is not wholly bound, in the order of their turns."""
        gangs = {g: [pods[name] for name in own if name in pods] for g, own in self.jobs.items()}
        unbound = [(gang, own) for gang, own in gangs.items() if not all(map(node_of, own))]
        return dict(sorted(unbound, key=lambda one: -one[1][0]["spec"]["priority"]))

    def end(self, gang):
        del self._ends[gang]
        for name in self.jobs.pop(gang):
            self._cluster.delete_pod(name)

    def _submit(self):
        rng, gang = self._rng, f"job-{self.counts['gangs']:04}"
        self.counts["gangs"] += 1
        pool = rng.choices((FLEET, CLAIMS, kinds.REAL, kinds.SLOTS), (12, 3, 3, 1))[0]
        size = rng.choice({FLEET: (2, 4, 4, 8, 16, 24), CLAIMS: (2, 3, 6)}.get(pool, (2,)))
        worker = kinds.MAKERS[pool](rng, gang)
        members = [deepcopy(worker) for _ in range(size)]
        if rng.random() < 0.4:
            members.insert(0, kinds.plain(rng, gang, pool, 1))
        priority = kinds.URGENT if rng.random() < 0.25 else None
        for number, one in enumerate(members):
            one["metadata"] |= {"name": f"{gang}-{number}", "labels": {GANG: gang}}
            one["metadata"].setdefault("annotations", {})[f"{GANG}-size"] = str(len(members))
            one["spec"]["priorityClassName"] = priority
            self._cluster.create(one)
        self.jobs[gang] = [one["metadata"]["name"] for one in members]
        self._ends[gang] = time.monotonic() + self.LONGEST_WAIT


class Deployments(Activity):
    """One in three pins nothing, and so stays with the default scheduler."""

    def __init__(self, cluster, rng, pace, count):
        super().__init__(cluster, rng, pace)
        self.objects = [self._deployment(number) for number in range(count)]
        self.protected = {one["metadata"]["name"] for one in self.objects[1::4]}
        cluster.create_all([*self.objects, *map(_budget, self.protected)])

    def _deployment(self, number):
        made = deployment(f"web-{number:02}", self._rng.randint(3, 16))
        made["spec"]["template"]["spec"] = self._spec(number)
        made["spec"]["revisionHistoryLimit"] = 1
        return made

    def _spec(self, number):
        if number % 3 == 0:
            return kinds.unpinned(self._rng, "")["spec"]
        cpu = self._rng.choice((2, 3, 4, 6, 8))
        spec = kinds.plain(self._rng, "", FLEET, cpu, priorityClassName=kinds.SERVICE)["spec"]
        if number % 5 == 0:
            own = {"matchLabels": {"app": f"web-{number:02}"}}
            apart = {"labelSelector": own, "topologyKey": "kubernetes.io/hostname"}
            rule = {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}
            spec["affinity"] = {"podAntiAffinity": rule}
        return spec

    def _act(self, pods, turns):
        if turns:
            number = self._rng.randrange(len(self.objects))
            change = {"spec": {"template": {"spec": self._spec(number)}}}
            self._cluster.patch(self.objects[number], change)
            self.counts["rolling updates"] += 1


def _budget(app):
    spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": app}}}
    head = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    return head | {"metadata": {"name": app}, "spec": spec}


class Drains(Activity):
    """`kubectl drain` of one node at a time, which is then given back."""

    def __init__(self, cluster, rng, pace, real, made_up):
        super().__init__(cluster, rng, pace)
        self._real, self._made_up, self._node, self._kubectl = real, made_up, None, None

    def _act(self, pods, turns):
        if self._node and self._kubectl.poll() is not None:
            self.rest()
        if turns and not self._node:
            self._node = self._rng.choice(self._real if self._rng.random() < 0.2 else self._made_up)
            command = [program("kubectl"), "drain", self._node, "--force", "--timeout=40s"]
            command += [f"--kubeconfig={self._cluster.admin_kubeconfig}"]
            command += [f"--cache-dir={self._cluster.directory}/cache"]
            quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
            self._kubectl = subprocess.Popen(command, **quiet)

    def rest(self):
        if self._node:
            self.counts["drains given up" if self._kubectl.wait() else "drains"] += 1
            self._cluster.request("PATCH", f"nodes/{self._node}", {"spec": {"unschedulable": None}})
            self._node = None
