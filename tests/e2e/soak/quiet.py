"""The checks made while no fault is on and no pod comes or goes."""

import json
import time
from collections import Counter
from functools import partial

from tests.e2e import dra
from tests.e2e.objects import GPU, pod
from tests.e2e.scheduling import WAITING, is_leaving, node_of, on, why_waiting
from tests.e2e.soak import witness
from tests.e2e.soak.load import runs
from tests.e2e.soak.pods import REAL, SLOTS, is_ours, pool_of
from tests.e2e.soak.rig import DRA_GPUS
from tests.e2e.soak.room import Room, fits_beside_gpus, free_gpus

REPORTS = "/apis/numawise.io/v1alpha1/nodetopologies"
STILL = 20  # seconds: twice as long as a reservation, or kube-scheduler's longest back-off
IDLE = 20
PATIENCE = 120


class Quiet:
    def __init__(self, rig, gangs, deployments):
        self._rig, self._gangs, self._deployments = rig, gangs, deployments
        self._cluster, self._nodes, self._journal = rig.cluster, rig.nodes, rig.journal
        self.counts = Counter()

    def check(self):
        self.counts["points"] += 1
        self._expect_none("recovery", self._unwell)
        self.settle()
        self._check_idle()
        self._check_gangs()
        self._expect_none("stranded", self._fitting, STILL)
        self._expect_none("leak", self._reservations, STILL)
        self._expect_none("leak", self._stranded_claims, STILL)
        self._expect_none("report", self._misreported_cpus, STILL)
        self.counts["waiting"] += len(waiting := self._waiting())
        self._force([one for one in waiting if pool_of(one) == REAL])

    def check_emptied(self):
        """Delete everything. Then all room must be free in the reports, and be given out again."""
        for one in self._deployments.objects:
            self._cluster.patch(one, {"spec": {"replicas": 0}})
        self._clear()
        self._expect_none("leak", lambda: self._reservations(WAITING), STILL)
        self._expect_none(
            "leak", lambda: [f"claim {name} stays" for name in self._rig.claims.now()]
        )
        # A kubelet drops deleted pods from its checkpoints only when it next admits one.
        self._run([pod(f"sweep-{n.name}", cpu="100m", **on(n)) for n in self._nodes])
        self._expect_none("report", self._misreported_cpus, STILL)
        self._expect_none("report", self._misreported_totals, STILL)
        self._clear()
        self._run(
            [
                pod(f"fill-{node.name}-{numa}", cpu=count, **on(node))
                for node in self._nodes
                for numa, count in enumerate(witness.free_cpus(node))
            ]
        )

    def _expect_none(self, check, find, timeout=PATIENCE):
        self._journal.expect_none(check, find, timeout)

    def _look(self):
        pods = self._rig.tend()
        self._gangs.review(pods)
        return pods

    def _waiting(self):
        return [one for one in self._look().values() if is_ours(one) and not node_of(one)]

    def _unwell(self):
        rig = self._rig
        programs = *rig.schedulers, *rig.agents, rig.monitor
        if unready := [f"{one.name} is not ready" for one in programs if not one.is_ready()]:
            return unready
        leaders = [one for one in rig.schedulers if one.metric("numawise_leader")]
        if len(leaders) != 1:
            return [f"{len(leaders)} replicas lead"]
        return ["a node is unknown"] if leaders[0].metric("numawise_unknown_nodes") else []

    def settle(self):
        """Wait until no pod is starting or ending, and none was bound for STILL seconds."""
        known, busy, since = set(), set(), time.monotonic()

        def stirring():
            nonlocal known, busy, since
            pods = self._look()
            bound = {name for name, one in pods.items() if node_of(one)}
            changing = {n for n in bound if is_leaving(pods[n]) or not runs(pods[n])}
            if changing := changing | (bound ^ known):
                known, busy, since = bound, changing, time.monotonic()
            still = time.monotonic() - since > STILL
            return [] if still else [f"pods do not settle: {sorted(busy)[:20]}"]

        self._expect_none("recovery", stirring, 3 * PATIENCE)

    def _check_idle(self):
        before = self._cluster.writes()
        time.sleep(IDLE)
        for (program, what), count in (self._cluster.writes() - before).items():
            # kube-scheduler retries a waiting pod every five minutes, and records that.
            if program == "kube-scheduler" and what.endswith(" events"):
                self.counts["events"] += count
            else:
                self._journal.violation("idle", f"{program} sent {count} of {what}")

    def _room(self, pods):
        return Room(self._rig.made_up, pods, self._rig.history, self._deployments.protected)

    def _check_gangs(self):
        """Room is kept for the first gang, so each is judged once those before it are deleted."""
        waiting = self._gangs.waiting(self._look())
        for gang in waiting:
            self._expect_none("gang", partial(self._gang_faults, gang), 2 * STILL)
            if gang in self._gangs.waiting(self._look()):
                self._gangs.end(gang)
        self.counts["gangs"] += len(waiting)
        if waiting:
            self.settle()

    def _gang_faults(self, gang):
        pods = self._look()
        if not (members := self._gangs.waiting(pods).get(gang)):
            return []
        if any(map(node_of, members)):
            return [f"{gang} stays partly bound: {[node_of(m) or why_waiting(m) for m in members]}"]
        fits = self._room(pods).seats(members)
        return [f"there is room for {gang}: {why_waiting(members[0])}"] if fits else []

    def _fitting(self):
        pods, real, found = self._look(), self._rig.dra_node, []
        room, gpus = self._room(pods), free_gpus(self._rig.history, real.name, DRA_GPUS)
        for one in self._waiting():
            if pool_of(one) == SLOTS:
                node = fits_beside_gpus(real, gpus, pods, one) and real
            else:
                node = room.node_for(one) or room.node_after_preemption(one)
            if node:
                found.append(f"{one['metadata']['name']} can go to {node.name}: {why_waiting(one)}")
        return found

    def _reservations(self, *gauges):
        found = [
            f"{one.name} has {gauge} {value}"
            for one in self._rig.schedulers
            for gauge in ("numawise_holds", *gauges)
            if (value := one.metric(gauge))
        ]
        return found + [
            f"{one['metadata']['name']} is still nominated to {node}"
            for one in self._waiting()
            if (node := one["status"].get("nominatedNodeName"))
        ]

    def _stranded_claims(self):
        bound = {one["metadata"]["uid"] for one in self._look().values() if node_of(one)}
        return [
            f"claim {name} is allocated for no bound pod"
            for name, one in self._rig.claims.now().items()
            if dra.results(one)
            and not bound & {user["uid"] for user in one["status"].get("reservedFor", [])}
        ]

    def _report(self, node):
        return self._cluster.request("GET", f"{REPORTS}/{node.name}").get("status", {})

    def _misreported_cpus(self):
        alive, found = {one["metadata"]["uid"] for one in self._look().values()}, []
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
            # A kubelet ignores a request for an extended resource that its node lacks altogether.
            for node in (n for n in self._rig.plain_nodes if n.devices or not _asks_for_gpus(one)):
                name = f"{witness.FORCED}{self.counts['copies']}"
                self._cluster.create(pod(name) | {"spec": one["spec"] | {"nodeName": node.name}})
                self.counts["copies"] += 1
                copies[name] = f"{one['metadata']['name']} on {node.name}: {why_waiting(one)}"

        def undecided():
            seen = self._rig.history.last
            return [n for n in copies if n not in seen or seen[n]["status"]["phase"] == "Pending"]

        self._expect_none("rig", undecided)
        self._rig.admissions.read()
        for name in copies.keys() - {denial.pod for denial in self._rig.admissions.denials}:
            self._journal.violation("stranded", f"there is room for {copies[name]}")
        self._clear(copies.__contains__)

    def _run(self, pods):
        self._cluster.create_all(pods)

        def idle():
            now, names = self._look(), (one["metadata"]["name"] for one in pods)
            return [
                f"{name} does not run" for name in names if not (name in now and runs(now[name]))
            ]

        self._expect_none("leak", idle)

    def _clear(self, is_doomed=bool):
        def staying():
            doomed = {name: one for name, one in self._rig.tend().items() if is_doomed(name)}
            for name in (name for name, one in doomed.items() if not is_leaving(one)):
                self._cluster.delete_pod(name)
            return [f"{name} stays" for name in doomed]

        self._expect_none("rig", staying, 3 * PATIENCE)


def _asks_for_gpus(one):
    containers = one["spec"].get("initContainers", []) + one["spec"]["containers"]
    return any(int(own["resources"].get("limits", {}).get(GPU, 0)) for own in containers)


def _bytes(quantity):
    if quantity.endswith("i"):
        return int(quantity[:-2]) * 1024 ** " KMGT".index(quantity[-2])
    return int(quantity)
