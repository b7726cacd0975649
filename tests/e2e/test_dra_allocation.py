"""Our allocations and our selectors' verdicts beside those of the real kube-scheduler.

Each case has a made-up node and a pod of its own. $NUMAWISE_DRA_SEED is the first seed, and
$NUMAWISE_DRA_CASES is how many are generated.
"""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from numawise.cluster.view import node_views
from numawise.placement.claims import CLAIMS_UNMET
from numawise.placement.fit import fit
from oracle.cluster import wait_for
from tests import cluster_files, generated_claims, selector_corpus
from tests.dra_files import GPUS, claim, claiming, device, request, resource_slice
from tests.e2e import objects

SEED = int(os.environ.get("NUMAWISE_DRA_SEED", "0"))
CASES = int(os.environ.get("NUMAWISE_DRA_CASES", "150"))
BATCH = 250


def pod_of(node, claims):
    """With this affinity, kube-scheduler looks at no other node."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    pod = objects.pod(
        node, cpu=0.5, schedulerName="default-scheduler", affinity={"nodeAffinity": required}
    )
    for number, one in enumerate(claims):
        pod = claiming(pod, claim=one["metadata"]["name"], name=f"c{number}")
    return pod


def ours(node, slices, held, claims):
    given = objects.node(node), *generated_claims.classes(), *slices, *held, *claims
    read = cluster_files.cluster(*given, pod_of(node, claims))
    found = fit(node_views(read)[0], read.pods[0])
    assert found.fits or found.reason == CLAIMS_UNMET, found.message
    if "left to kube-scheduler" in found.message:
        return "unknown"
    return "bound" if found.fits else "refused"


def theirs(cluster, services, cases):
    """Return what becomes of each case's pod. kube-scheduler starts once all is stored."""
    cluster.create_all(generated_claims.classes())
    cluster.create_all(
        one
        for node, slices, held, claims in cases
        for one in (objects.node(node), *slices, *held, *claims, pod_of(node, claims))
    )

    def allocate(one):
        path = f"{cluster.collection(one)}/{one['metadata']['name']}/status"
        cluster.request("PATCH", path, {"status": one["status"]})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(allocate, (one for _, _, held, _ in cases for one in held)))
    scheduler = services.default_scheduler(qps=2000)
    seen = {}

    def all_tried():
        seen.update({name: outcome(pod) for name, pod in cluster.pods().items()})
        return all(seen.values())

    wait_for("every pod to be tried", all_tried, timeout=300)
    scheduler.kill()
    return [seen[node] for node, *_ in cases]


def outcome(pod):
    if pod["spec"].get("nodeName"):
        return "bound"
    for condition in pod["status"].get("conditions", ()):
        if "CEL runtime error" in condition.get("message", ""):
            return "fails"
        if condition.get("reason") in ("Unschedulable", "SchedulerError"):
            return "refused"
    return None


def of_size(node, *counts):
    devices = [device(f"d{n}") for n in range(40)]
    claims = [
        claim(f"{node}-{n}", *(request(f"r{c}", c) for c in own)) for n, own in enumerate(counts)
    ]
    return node, [resource_slice(node, GPUS, devices)], [], claims


def test_an_allocation_exists_exactly_when_the_pod_is_bound(cluster, services):
    limits = of_size("at", [32]), of_size("over", [16, 17]), of_size("apart", [16], [17])
    counts, wrong = Counter(), []
    for first in range(SEED, SEED + CASES, BATCH):
        if first != SEED:
            cluster.reset()
        cases = [*map(generated_claims.case, range(first, min(first + BATCH, SEED + CASES)))]
        cases += limits if first == SEED else ()
        for case, real in zip(cases, theirs(cluster, services, cases), strict=True):
            counts[mine := ours(*case), real] += 1
            wrong += [(case[0], mine, real)] * (mine != real)
    print("ours and kube-scheduler's:", dict(counts))
    assert not wrong
    assert min(counts["bound", "bound"], counts["refused", "refused"]) > CASES * 0.3


def test_faulty_pools_differ_only_as_kubernetes_1_34_does(cluster, services):
    """We pass over such a pool, as 1.35 does.

    1.34 takes devices from an incomplete one, and gives up when it comes to a repeated device.
    """
    allowed = {"incomplete": ("refused", "bound"), "repeated": ("bound", "refused")}
    faults = [*allowed] * (min(CASES, 2 * BATCH) // 10)
    cases = [generated_claims.case(SEED + n, fault) for n, fault in enumerate(faults)]
    found = zip(faults, cases, theirs(cluster, services, cases), strict=True)
    counts = Counter((fault, ours(*case), real) for fault, case, real in found)
    print("ours and kube-scheduler's:", dict(counts))
    assert all(mine == real or (mine, real) == allowed[fault] for fault, mine, real in counts)


def test_selectors_have_the_verdicts_of_kubernetes(cluster, services):
    def case(number, selector):
        node = f"s{number}"
        slices = [resource_slice(node, GPUS, [selector_corpus.DEVICE])]
        return node, slices, [], [claim(node, request("r", 1, selector, of="any"))]

    for selector in selector_corpus.REFUSED:
        with pytest.raises(RuntimeError, match=r"cel\.expression"):
            cluster.create(case(0, selector)[3][0])
    expected = (
        dict.fromkeys(selector_corpus.TRUE, ("bound", "bound"))
        | dict.fromkeys(selector_corpus.FALSE, ("refused", "refused"))
        | dict.fromkeys(selector_corpus.FAILING, ("unknown", "fails"))
    )
    selectors = [*expected, *selector_corpus.BEYOND_US]
    cases = [case(number, selector) for number, selector in enumerate(selectors)]
    real = theirs(cluster, services, cases)
    found = {s: (ours(*one), r) for s, one, r in zip(selectors, cases, real, strict=True)}
    for selector in selector_corpus.BEYOND_US:
        assert found.pop(selector) in (("unknown", "bound"), ("unknown", "refused")), selector
    assert {s: pair for s, pair in found.items() if pair != expected[s]} == {}
