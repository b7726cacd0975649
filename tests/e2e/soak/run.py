"""`make soak`: pods on real kubelets while every program fails at random.

See docs/internals/testing.md.
"""

import os
import time
from collections import Counter
from random import Random

from tests.e2e.kubelets import STATIC_MEMORY
from tests.e2e.objects import devices
from tests.e2e.scheduling import node_of, prediction, real_numa_nodes
from tests.e2e.soak import witness
from tests.e2e.soak.faults import KINDS, ROLES, ApiServer, Faults, Kubelet, Target
from tests.e2e.soak.journal import Journal
from tests.e2e.soak.load import Load
from tests.e2e.soak.memory import Memory
from tests.e2e.soak.quiet import Quiet

MINUTES = float(os.environ.get("SOAK_MINUTES", "30"))
SEED = int(os.environ.get("SOAK_SEED", "1"))
FULL_MINUTES, FULL_PODS = 30, 2000
PACE = 1.3 * FULL_PODS / FULL_MINUTES / 60  # pods a second; some are deleted before they start
ROUND_MINUTES = 7.5
MOST_OVERTIME = 1.2
# None has full-pcpus-only, under which a restarted kubelet fails most pods of a full node.
KUBELETS = (
    {"machine": "small-2s", "devices": devices(4, 4)},
    {
        "machine": "xeon-4s",
        "devices": devices(2, 2, 0, 2),
        "topologyManagerPolicy": "restricted",
        **STATIC_MEMORY,
    },
    {"machine": "vm-2s-adjacent", "topologyManagerScope": "pod", **STATIC_MEMORY},
)


def test_soak(cluster, kubelets, services, logs, tmp_path):
    journal = Journal(logs.setdefault("journal", tmp_path / "journal.log"))
    nodes = kubelets.start_all(*KUBELETS)
    for node in nodes:
        node.runtime.stop_seconds = 1
    agents = [services.agent(node, wait=False) for node in nodes]
    replicas = {
        name: services.numawise("scheduler", "--identity", name, name=f"scheduler-{name}")
        for name in ("one", "two")
    }
    admissions = witness.Admissions(nodes, journal)
    ours = [Target("scheduler", one, spared=name == "one") for name, one in replicas.items()]
    ours += [Target("agent", one.wait_ready(), spared=one is agents[1]) for one in agents]
    stock = [Target("kube-scheduler", services.kube_scheduler(s, n)) for n, s in replicas.items()]
    stock += [ApiServer(cluster), *(Kubelet(node, admissions.before_launch) for node in nodes)]
    load = Load(cluster, Random(f"{SEED} pods"), Random(f"{SEED} deletions"), journal)
    quiet = Quiet(load, nodes, list(replicas.values()), agents, admissions, journal)
    memory, rounds = Memory(ours), max(1, round(MINUTES / ROUND_MINUTES))

    journal.note(f"{MINUTES:g} minutes, seed {SEED}; logs are in {tmp_path}", show=True)
    began = time.monotonic()
    with Faults(ours + stock, Random(f"{SEED} faults"), journal) as faults:
        for number in range(1, rounds + 1):
            with faults.raging():
                while _goes_on(elapsed := time.monotonic() - began, number / rounds, len(load.ran)):
                    load.step(int(PACE * elapsed))
                    admissions.read()
                    memory.sample()
            _surviving(quiet.check, journal)
            journal.note(f"quiet point {number} of {rounds}: {len(load.ran)} pods ran", show=True)
        _surviving(quiet.check_emptied, journal)

    admissions.read()
    memory.check(journal)
    lines = [
        f"{(time.monotonic() - began) / 60:.1f} minutes with the last checks, seed {SEED}",
        *_check_pods(load, nodes, admissions.denials, journal),
        *_check_failures(load, admissions.denials, journal),
        *_check_faults(faults.counts, load.leaders, journal),
        "quiet: {points} points, {waiting} waiting pods, {copies} forced copies".format_map(
            quiet.counts
        ),
        *memory.lines(),
        f"violations: {dict(Counter(check for check, _ in journal.violations)) or 'none'}",
    ]
    journal.note("\n".join(lines), show=True)
    assert not journal.violations


def _goes_on(seconds, share, pods):
    """Tell whether the round ending at `share` of the run goes on. The last awaits its pods."""
    if share == 1 and MINUTES >= FULL_MINUTES and pods < FULL_PODS:
        share = MOST_OVERTIME
    return seconds < 60 * MINUTES * share


def _surviving(check, journal):
    try:
        check()
    except Exception as error:
        journal.violation("rig", f"{check.__name__} broke off: {error!r}")


def _check_pods(load, nodes, denials, journal):
    pods = [one for name, one in load.seen.items() if name.startswith("pod-")]
    outcomes, spans, handed_on = Counter(), 0, 0
    failed = {denial.pod for denial in denials if denial.is_kubelets_own}
    for node in nodes:
        accounted = witness.bookings(node, load.seen.values())
        spans += sum(map(len, accounted.values()))
        for pair, things in witness.double_bookings(accounted).items():
            # The kubelet frees what such a pod holds first, and stops it a moment later.
            if pair[0].partition("/")[0] in failed:
                handed_on += 1
            else:
                journal.violation("double booking", f"{pair} share {things} on {node.name}")
        for one in (one for one in pods if node_of(one) == node.name):
            outcomes[_outcome(node, one, journal)] += 1
    started = outcomes.total() - outcomes["not started"]
    if MINUTES >= FULL_MINUTES and started < FULL_PODS:
        journal.violation("coverage", f"only {started} pods started")
    yield f"pods: {load.created} created, {outcomes.total()} bound, {started} started"
    yield f"bookings of a CPU or GPU compared: {spans}"
    yield f"overlaps with a pod that a restart had failed but not yet stopped: {handed_on}"
    yield f"predictions: {dict(outcomes)}"


def _outcome(node, one, journal):
    real, predicted = real_numa_nodes(node, one), (prediction(one) or "").split("|")
    if real is None:
        return "not started"
    if real not in predicted:
        journal.note(f"{one['metadata']['name']} is on NUMA {real}, not {predicted}")
        return "elsewhere"
    return "one of several" if len(predicted) > 1 else "exact" if real else "not pinned"


def _check_failures(load, denials, journal):
    for name in load.seen.keys() - {denial.pod for denial in denials}:
        if reason := load.seen[name]["status"].get("reason"):
            journal.violation("admission", f"{name} has {reason}, though no log says so")
    unforced = [denial for denial in denials if not denial.pod.startswith(witness.FORCED)]
    for title, own in ("failed at admission", False), ("failed by a restart while running", True):
        reasons = Counter(one.reason for one in unforced if one.is_kubelets_own == own)
        yield f"{title}: {dict(reasons) or 0}"


def _check_faults(counts, leaders, journal):
    trades = len(leaders) - 1
    if MINUTES >= FULL_MINUTES and not (trades and all(counts[r, k] for r in ROLES for k in KINDS)):
        journal.violation("coverage", "a kind of fault never came, or the Lease never moved")
    for role in ROLES:
        yield f"{role}: " + ", ".join(f"{counts[role, kind]} {kind}" for kind in (*KINDS, "exit"))
    yield f"the Lease changed replica {trades} times"
