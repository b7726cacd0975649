"""The checks made while no fault is on and no pod comes or goes."""

import json
import time
from collections import Counter

from oracle.node import FINISHED
from tests.e2e.objects import pod
from tests.e2e.scheduling import WAITING, is_leaving, node_of, on, why_waiting
from tests.e2e.soak import witness
from tests.e2e.soak.load import runs

REPORTS = "/apis/numawise.io/v1alpha1/nodetopologies"
STILL = 20  # seconds: twice as long as a reservation, or kube-scheduler's longest back-off
PATIENCE = 120


class Quiet:
    def __init__(self, load, nodes, schedulers, agents, admissions, journal):
        self._load, self._nodes, self._admissions = load, nodes, admissions
        self._schedulers, self._services = schedulers, schedulers + agents
        self._journal = journal
        self.counts = Counter()

    def check(self):
        self.counts["points"] += 1
        self._expect_none("recovery", self._unwell)
        self._expect_none("recovery", self._stirring(), 2 * PATIENCE)
        self._expect_none("leak", self._reservations, STILL)
        self._expect_none("report", self._misreported_cpus, STILL)
        self._force([one for one in self._load.look().values() if not node_of(one)])

    def check_emptied(self):
        """Delete everything. Then all room must be free in the reports, and be given out again."""
        self._clear(self._load.look())
        self._expect_none("leak", lambda: self._reservations(WAITING), STILL)
        # A kubelet drops deleted pods from its checkpoints only when it next admits one.
        self._run([pod(f"sweep-{n.name}", cpu="100m", **on(n)) for n in self._nodes])
        self._expect_none("report", self._misreported_cpus, STILL)
        self._expect_none("report", self._misreported_totals, STILL)
        self._clear(self._load.look())
        self._run(
            [
                pod(f"fill-{node.name}-{numa}", cpu=count, **on(node))
                for node in self._nodes
                for numa, count in enumerate(witness.unreserved_cpus(node))
            ]
        )

    def _expect_none(self, check, find, timeout=PATIENCE):
        self._journal.expect_none(check, find, timeout)

    def _unwell(self):
        if unready := [f"{one.name} is not ready" for one in self._services if not one.is_ready()]:
            return unready
        leaders = [one for one in self._schedulers if one.metric("numawise_leader")]
        if len(leaders) != 1:
            return [f"{len(leaders)} replicas lead"]
        return ["a node is unknown"] if leaders[0].metric("numawise_unknown_nodes") else []

    def _stirring(self):
        """A probe for pods that are starting or ending, or were bound in the last STILL seconds."""
        known, since = set(), time.monotonic()

        def find():
            nonlocal known, since
            pods = self._load.look()
            for name, one in pods.items():
                if one["status"]["phase"] in FINISHED and not is_leaving(one):
                    self._load.delete(name)
            bound = {name for name, one in pods.items() if node_of(one)}
            busy = {n for n in bound if is_leaving(pods[n]) or not runs(pods[n])}
            if busy or bound != known:
                known, since = bound, time.monotonic()
            still = time.monotonic() - since > STILL
            return [] if still else [f"pods do not settle: {sorted(busy)}"]

        return find

    def _reservations(self, *gauges):
        found = [
            f"{one.name} has {gauge} {value}"
            for one in self._schedulers
            for gauge in ("numawise_holds", *gauges)
            if (value := one.metric(gauge))
        ]
        return found + [
            f"{name} is still nominated to {node}"
            for name, one in self._load.look().items()
            if not node_of(one) and (node := one["status"].get("nominatedNodeName"))
        ]

    def _report(self, node):
        return self._load.request("GET", f"{REPORTS}/{node.name}").get("status", {})

    def _misreported_cpus(self):
        alive, found = {one["metadata"]["uid"] for one in self._load.look().values()}, []
        for node in self._nodes:
            holders = self._report(node).get("pods", [])
            found += [
                f"{node.name} lists {p['name']}, gone" for p in holders if p["uid"] not in alive
            ]
            reported = {
                (holder["uid"], container["name"]): witness.ids(container["cpus"])
                for holder in holders
                for container in holder["containers"]
                if "cpus" in container
            }
            recorded = {
                key: v for key, v in witness.exclusive_cpus(node).items() if key[0] in alive
            }
            found += [
                f"{node.name} reports {reported.get(key)} for {key}, not {recorded.get(key)}"
                for key in reported.keys() | recorded.keys()
                if reported.get(key) != recorded.get(key)
            ]
        return found

    def _misreported_totals(self):
        found = []
        for node in self._nodes:
            report = self._report(node)
            if (taken := report.get("takenCPUs")) or witness.exclusive_cpus(node):
                found.append(f"{node.name} has CPUs taken: {taken}, {witness.exclusive_cpus(node)}")
            free = {m["numa"]: _bytes(m["free"]["memory"]) for m in report.get("memory", [])}
            if free != (recorded := witness.free_memory(node)):
                found.append(f"{node.name} reports free memory {free}, not {recorded}")
        return found

    def _force(self, waiting):
        """Bound by force, a copy of each waiting pod must be refused by every kubelet."""
        copies = {}
        for one in {json.dumps(one["spec"]): one for one in waiting}.values():
            for node in self._nodes:
                name = f"{witness.FORCED}{self.counts['copies']}"
                self._load.create(pod(name) | {"spec": one["spec"] | {"nodeName": node.name}})
                self.counts["copies"] += 1
                copies[name] = f"{one['metadata']['name']} on {node.name}: {why_waiting(one)}"
        self.counts["waiting"] += len(waiting)

        def undecided():
            pods = self._load.look()
            return [name for name in copies if pods[name]["status"]["phase"] == "Pending"]

        self._expect_none("rig", undecided)
        self._admissions.read()
        for name in copies.keys() - {denial.pod for denial in self._admissions.denials}:
            self._journal.violation("stranded", f"there is room for {copies[name]}")
        self._clear(copies)

    def _run(self, pods):
        for one in pods:
            self._load.create(one)

        def idle():
            now = self._load.look()
            return [f"{n} does not run: {why_waiting(p)}" for n, p in now.items() if not runs(p)]

        self._expect_none("leak", idle)

    def _clear(self, names):
        for name in names:
            self._load.delete(name)
        self._expect_none("rig", lambda: [f"{n} stays" for n in self._load.look() if n in names])


def _bytes(quantity):
    if quantity.endswith("i"):
        return int(quantity[:-2]) * 1024 ** " KMGT".index(quantity[-2])
    return int(quantity)
