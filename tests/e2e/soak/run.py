"""`make soak`: every feature at once, on real and made-up nodes, while programs fail at random.

See docs/internals/testing.md.
"""

import os
import time
from collections import Counter
from random import Random

import pytest

from tests.e2e.scheduling import node_of, prediction, real_numa_nodes
from tests.e2e.soak import pods, races, witness
from tests.e2e.soak.faults import KINDS, ROLES, Faults
from tests.e2e.soak.journal import Journal
from tests.e2e.soak.load import Deployments, Drains, Gangs, LonePods
from tests.e2e.soak.made_up import CLAIMS, FLEET
from tests.e2e.soak.memory import Memory
from tests.e2e.soak.plane import PatientPlane
from tests.e2e.soak.quiet import Quiet
from tests.e2e.soak.rig import Rig

FULL_MINUTES, ROUND_MINUTES = 60, 10
MINUTES = float(os.environ.get("SOAK_MINUTES", FULL_MINUTES))
SEED = int(os.environ.get("SOAK_SEED", "1"))
TOO_WIDE_PODS = 30
LEAST = {
    "pods that ran on real kubelets": 1500,
    "pods that ran on made-up nodes": 4000,
    "pods that ran under the default scheduler": 300,
    "claims allocated": 500,
    "gangs bound": 100,
    "eviction requests to preempt": 100,
    "rolling updates": 80,
    "drains": 25,
}
"""What a full run must have done, or it shows little."""


@pytest.fixture(scope="session")
def control_plane(scratch):
    with PatientPlane(scratch) as plane:
        yield plane


def test_soak(cluster, kubelets, services, logs, tmp_path):
    journal = Journal(logs.setdefault("journal", tmp_path / "journal.log"))
    journal.note(f"{MINUTES:g} minutes, seed {SEED}; logs are in {tmp_path}", show=True)
    rig = Rig(cluster, kubelets, services, SEED, journal)
    ours, rounds = rig.our_programs(), max(1, round(MINUTES / ROUND_MINUTES))
    gangs, deployments, *_ = activities = _start_activities(rig)
    quiet, memory, causes = Quiet(rig, gangs, deployments), Memory(ours), {}

    quiet.settle()
    began = time.monotonic()
    with Faults(ours + rig.stock_programs(), Random(f"{SEED} faults"), journal) as faults:
        for number in range(1, rounds + 1):
            rig.made_up.renew_leases()
            with faults.raging():
                while time.monotonic() < began + 60 * MINUTES * number / rounds:
                    now = rig.tend()
                    for activity in activities:
                        activity.step(now)
                    memory.sample()
                    time.sleep(0.5)
            with journal.surviving():
                for activity in activities:
                    activity.rest()
                quiet.check()
                _judge_denials(rig, faults.outages, causes)
            journal.note(f"quiet point {number} of {rounds}: {len(rig.history.ran)} ran", show=True)
        with journal.surviving():
            quiet.check_emptied()
            _judge_denials(rig, faults.outages, causes)

    if MINUTES >= FULL_MINUTES:
        memory.check(journal)
    lines = [
        f"{(time.monotonic() - began) / 60:.1f} minutes with the last checks, seed {SEED}",
        *_check_work(rig, activities),
        f"the longest that a gang was partly bound: {gangs.longest_partly_bound:.0f} s",
        *_check_real_nodes(rig),
        f"failed admissions: {dict(Counter(filter(None, causes.values()))) or 0}",
        *_check_faults(faults.counts, rig.leaders, journal),
        "quiet: {points} points, {waiting} waiting pods, {gangs} waiting gangs, {copies} forced"
        " copies, {events} events of kube-scheduler while idle".format_map(quiet.counts),
        *memory.lines(),
        f"violations: {dict(Counter(check for check, _ in journal.violations)) or 'none'}",
    ]
    journal.note("\n".join(lines), show=True)
    assert not journal.violations


def _start_activities(rig):
    cluster, seeds = rig.cluster, Random(SEED)

    def rng():
        return Random(seeds.random())

    cluster.create_all([pods.too_wide(rng(), f"wide-{n}") for n in range(TOO_WIDE_PODS)])
    real = [node.name for node in rig.nodes]
    return [
        Gangs(cluster, rng(), 1 / 7, rig.history),
        Deployments(cluster, rng(), 1 / 20, count=36),
        Drains(cluster, rng(), 1 / 40, real, list(rig.made_up.nodes)),
        LonePods(cluster, rng(), 1.5, FLEET, backlog=20, first=400),
        LonePods(cluster, rng(), 0.5, CLAIMS, backlog=5, first=40),
        LonePods(cluster, rng(), 1.0, pods.REAL, backlog=8, first=30),
        LonePods(cluster, rng(), 0.25, pods.SLOTS, backlog=3, first=5),
    ]


def _judge_denials(rig, outages, causes):
    rig.admissions.read()
    denials = rig.admissions.denials.copy()
    for denial in denials:
        if denial not in causes and not denial.pod.startswith(witness.FORCED):
            causes[denial] = cause = races.cause_of(denial, rig.history, outages)
            if cause:
                rig.journal.note(f"failed, as {cause}: {denial}")
            else:
                rig.journal.violation("admission", str(denial))
    seen = rig.history.last.copy()
    for name in seen.keys() - {denial.pod for denial in denials}:
        if reason := seen[name]["status"].get("reason"):
            rig.journal.violation("admission", f"{name} has {reason}, though no log says so")


def _check_work(rig, activities):
    done, writes = sum((one.counts for one in activities), Counter()), rig.cluster.writes()
    for one in map(rig.history.last.get, rig.history.ran):
        where = "made-up nodes" if node_of(one) in rig.made_up.nodes else "real kubelets"
        done[f"pods that ran on {where}"] += 1
        done["pods that ran under the default scheduler"] += not pods.is_ours(one)
    done["claims allocated"] = rig.history.allocations
    done["eviction requests to preempt"] = writes["scheduler", "create pods/eviction"]
    done["deletions by kube-scheduler to preempt"] = writes["kube-scheduler", "delete pods"]
    for what, least in LEAST.items():
        if MINUTES >= FULL_MINUTES and done[what] < least:
            rig.journal.violation("coverage", f"only {done[what]} {what}")
    return (f"{what}: {count}" for what, count in done.items())


def _check_real_nodes(rig):
    seen, outcomes, spans, handed_on = rig.history.last.values(), Counter(), 0, 0
    cut_off = {denial.pod for denial in rig.admissions.denials if denial.is_kubelets_own}
    cut_off |= rig.history.forced_out
    for node in rig.nodes:
        accounted = witness.bookings(node, seen)
        spans += sum(map(len, accounted.values()))
        for pair, things in witness.double_bookings(accounted).items():
            # The kubelet frees what such a pod holds first, and stops it a moment later.
            if pair[0].partition("/")[0] in cut_off:
                handed_on += 1
            else:
                rig.journal.violation("two owners", f"{pair} share {things} on {node.name}")
        for one in seen:
            if node_of(one) == node.name and pods.is_ours(one) and pods.pool_of(one):
                outcomes[_outcome(node, one, rig.journal)] += 1
    yield f"bookings of a CPU or GPU compared: {spans}"
    yield f"overlaps with a pod that was failed by a restart or deleted with no grace: {handed_on}"
    yield f"predictions on real kubelets: {dict(outcomes)}"


def _outcome(node, one, journal):
    real, predicted = real_numa_nodes(node, one), (prediction(one) or "").split("|")
    if real is None:
        return "not started"
    if real not in predicted:
        journal.note(f"{one['metadata']['name']} is on NUMA {real}, not {predicted}")
        return "elsewhere"
    return "one of several" if len(predicted) > 1 else "exact" if real else "not pinned"


def _check_faults(counts, leaders, journal):
    trades = len(leaders) - 1
    if MINUTES >= FULL_MINUTES and not (trades and all(counts[r, k] for r in ROLES for k in KINDS)):
        journal.violation("coverage", "a kind of fault never came, or the Lease never moved")
    for role in ROLES:
        yield f"{role}: " + ", ".join(f"{counts[role, kind]} {kind}" for kind in (*KINDS, "exit"))
    yield f"the Lease changed replica {trades} times"
