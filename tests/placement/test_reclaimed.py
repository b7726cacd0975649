"""Headroom in fit, the ledger and preemption."""

from msgspec.structs import replace

from numawise.admission.kubelet.setup import empty_node
from numawise.formats.objects.pods import parse_pod
from numawise.formats.reports.custom_node_resource import parse_custom_node_resource
from numawise.model.cluster import Node, Report, ReportKind
from numawise.model.headroom import Headroom
from numawise.model.kubelet import CpuPolicy
from numawise.model.resources import RECLAIMED_MEMORY, RECLAIMED_MILLICPU, Resources
from numawise.placement.fit import fit
from numawise.placement.prediction import predict
from numawise.placement.preemption import preemption_on
from numawise.planning.place import place
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.ledger.reservations import Reservation
from tests.batch_files import batch, offer, reclaimed
from tests.cluster_files import fit_of, node, view
from tests.placement import fleets
from tests.scheduler.test_ledger import best


def headroom(*by_numa, stale=False):
    zones = tuple((n, Resources(reclaimed(amount))) for n, amount in enumerate(by_numa))
    return Headroom(Resources(reclaimed(sum(by_numa))), zones, stale)


def managed(offered):
    setup = replace(fleets.node("a", cpu_policy=CpuPolicy.NONE).states.first.setup, managed=True)
    ledger = Ledger()
    ledger.put_node("a", Node(name="a", allocatable=setup.allocatable))
    ledger.put_liveness("a", True)
    report = Report(ReportKind.NODE_TOPOLOGY, "a", empty_node(setup), headroom=offered)
    ledger.put_report(report.kind, "a", report, 0)
    return ledger


def test_absent_headroom_offers_nothing():
    found = fit_of(batch("new", 1000), node())
    assert (found.reason, found.permanent) == (f"Insufficient {RECLAIMED_MILLICPU}", False)
    assert "reports no headroom (reclaimed_millicpu: need 1000, free 0)" in found.message
    assert fit_of(batch(), node()).fits


def test_stale_headroom_takes_no_more_batch():
    silent = managed(headroom(4000, 4000))
    assert silent.best(parse_pod(batch("new", 1000)))
    silent.put_liveness("a", False)
    for ledger in silent, managed(headroom(4000, 4000, stale=True)):
        for pod in map(parse_pod, (batch("new", 1000), batch())):
            assert not best(ledger, pod)
            assert "headroom is stale" in ledger.why_not(pod, "a").message


def test_what_the_node_lists_counts_and_caps():
    listing = node()
    listing["status"]["allocatable"] |= reclaimed(3000)
    for reports, most in ((), 3000), ([offer("a", 8000)], 3000), ([offer("a", 2000)], 2000):
        fits = [fit_of(batch("new", n), listing, *reports).fits for n in (most, most + 1)]
        assert fits == [True, False]


def test_a_resource_that_is_overdrawn_refuses_pods_that_do_not_ask_for_it():
    objects = node(), offer("a", 4000, "1Gi"), batch("x", 100, "2Gi", on="a")
    assert fit_of(batch("new", 100), *objects).reason == f"Insufficient {RECLAIMED_MEMORY}"


def test_a_bound_pod_needs_one_numa_nodes_headroom():
    objects = node(), offer("a", 7000, by_numa=(3000, 4000))
    found = fit_of(batch("new", 5000, bound=True), *objects)
    assert "need 5000, free 3000 on NUMA 0, 4000 on NUMA 1" in found.message
    assert fit_of(batch("new", 5000), *objects).fits
    pods = [parse_pod(batch(f"p{n}", 2200, bound=True)) for n in range(3)]
    assert [one.node for one in place([view(*objects)], pods).outcomes] == ["a", "a", None]


def test_a_pod_counts_where_katalyst_lists_it():
    report = offer("a", 7000, by_numa=(3000, 4000))
    held = {"consumer": "default/x/uid", "requests": reclaimed(2000)}
    report["status"]["topologyZone"][0]["children"][0]["allocations"] = [held]
    running = batch("x", 2000, bound=True, on="a")
    found = fit_of(batch("new", 4000, bound=True), node(), report, running)
    assert found.message == "fits the headroom on NUMA 1"


def test_the_binding_steers_our_agent_to_the_headroom():
    ledger = managed(headroom(4000, 3000))
    recorded = []
    for name in "pqr":
        pod = parse_pod(batch(name, 2200, bound=True))
        prediction = predict(ledger.entry("a").check(pod))
        recorded.append(prediction and str(prediction.numa_of("app")))
        if prediction:
            ledger.assume(replace(pod, node_name="a", prediction=prediction), 0)
    assert recorded == ["0", "1", None]


def test_reservations_take_headroom_and_a_cnr_serves_beside_our_report():
    ledger, first, second = managed(None), *(parse_pod(batch(n, 3000)) for n in "pq")
    assert not best(ledger, first)
    report = parse_custom_node_resource(offer("a", 4000))
    ledger.put_report(report.kind, "a", report, 0)
    ledger.reservations.restore(Reservation(first, "a", 10))
    assert not best(ledger, second)
    ledger.reservations.expire(10)
    assert best(ledger, second)


def test_preemption_frees_headroom_in_total_and_on_one_numa_node():
    running = batch("x", 2500, bound=True, on="a"), batch("y", 2000, bound=True, on="a")
    crowded = view(node(), offer("a", 8000, by_numa=(4000, 4000)), *running)
    for millicpu, bound, victims in (3000, True, 1), (6500, False, 2), (9000, False, None):
        pod = parse_pod(batch("new", millicpu, bound=bound, priority=1))
        plan = preemption_on(crowded, pod, ())
        assert not fit(crowded, pod).fits
        assert (plan and len(plan.victims)) == victims
