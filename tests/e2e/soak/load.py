"""Pods that come at a steady pace and go at random, through any outage of the API server."""

import time
from collections import Counter
from http.client import HTTPException

from oracle.cluster import wait_for
from oracle.node import FINISHED
from tests.e2e.churn import mixed_pod
from tests.e2e.control_plane import PODS
from tests.e2e.scheduling import is_leaving, node_of, prediction

ELECTION = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/numawise"
POPULATION = 46  # about ten more than the nodes hold
MOST_WAITING, BURST = 30, 8
MOST_LEAVING = 5  # on each node, so that one whose kubelet is down does not hold up the rest


class Load:
    def __init__(self, cluster, shapes, choices, journal):
        self._cluster, self._shapes, self._choices = cluster, shapes, choices
        self._journal = journal
        self.created = 0
        self.seen = {}
        """The last version of each pod, by name, deleted or not."""
        self.ran = set()
        """The names of the pods that were seen running."""
        self.leaders = []
        """The replicas in the order that they held the Lease."""

    def request(self, method, path, body=None):
        def attempt():
            try:
                return [self._cluster.request(method, path, body)]
            except (OSError, HTTPException, RuntimeError, ValueError) as error:
                self._cluster.hang_up()
                done = {"POST": "already exists", "DELETE": "not found"}.get(method)
                return [{}] if done and done in str(error) else None

        return wait_for(f"{method} {path}", attempt, 300)[0]

    def create(self, pod):
        self.request("POST", PODS, pod)

    def delete(self, name):
        self._journal.note(f"delete {name}")
        self.request("DELETE", f"{PODS}/{name}")

    def look(self):
        """The pods now, by name."""
        listed = wait_for("pods", lambda: self.request("GET", PODS))["items"]
        pods = {one["metadata"]["name"]: one for one in listed}
        for name, one in pods.items():
            if node_of(one) and not (name in self.seen and node_of(self.seen[name])):
                self._journal.note(f"bound {name} to {node_of(one)}, NUMA {prediction(one)}")
        self.seen |= pods
        self.ran |= {name for name, one in pods.items() if runs(one)}
        holder = self.request("GET", ELECTION).get("spec", {}).get("holderIdentity", "")
        if (replica := holder.partition("_")[0]) and [replica] != self.leaders[-1:]:
            self.leaders.append(replica)
            self._journal.note(f"{replica} holds the Lease")
        return pods

    def step(self, due):
        """Work towards `due` pods created, and delete as many as keep the nodes overfull."""
        pods = self.look()
        staying = {name: one for name, one in pods.items() if not is_leaving(one)}
        doomed = [name for name, one in staying.items() if one["status"]["phase"] in FINISHED]
        waiting = [name for name, one in staying.items() if not node_of(one)]
        doomed += self._some_running(pods.values(), len(staying) - POPULATION)
        young = [name for name, one in staying.items() if not runs(one)]
        if young and self._choices.random() < 0.05:  # perhaps reserved for, or not yet admitted
            doomed.append(self._choices.choice(young))
        coming = min(due - self.created, MOST_WAITING - len(waiting), BURST)
        while doomed or coming > 0:
            if doomed:
                self.delete(doomed.pop())
            if coming > 0:
                self.create(mixed_pod(self._shapes, f"pod-{self.created:04}", "numawise"))
                self.created, coming = self.created + 1, coming - 1
        time.sleep(0.5)

    def _some_running(self, pods, count):
        leaving, names = Counter(node_of(one) for one in pods if is_leaving(one)), []
        running = [one for one in pods if runs(one) and not is_leaving(one)]
        for one in self._choices.sample(running, len(running)):
            if len(names) < count and leaving[node_of(one)] < MOST_LEAVING:
                leaving[node_of(one)] += 1
                names.append(one["metadata"]["name"])
        return names


def runs(one):
    return one["status"]["phase"] == "Running"
