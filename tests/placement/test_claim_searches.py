"""With DRA claims, each shortcut gives the answer of a slow search that only calls `fit`."""

import os
from collections import Counter
from itertools import permutations
from random import Random

import pytest
from msgspec.structs import replace

from numawise.admission.kubelet.setup import empty_node, node_setup
from numawise.admission.uncertain.states import States
from numawise.cluster.gangs import Quorum
from numawise.cluster.view import NodeView
from numawise.model.cluster import Node, ReportKind
from numawise.model.dra import (
    DeviceId,
    Need,
    NodeDevice,
    NodeDevices,
    Offer,
    PublishedDevice,
    Request,
)
from numawise.model.job import finished
from numawise.model.pod import Constraints
from numawise.model.resources import NO_RESOURCES
from numawise.placement.fit import bind, fit, fit_together
from numawise.placement.gang import seat_gang
from numawise.placement.index import nodes as index_module
from numawise.placement.index.nodes import NodeIndex
from numawise.placement.index.strategy import Strategy
from numawise.placement.index.tiers import tier
from numawise.placement.orders import fit_in_any_order
from numawise.planning.capacity import capacities
from numawise.planning.place import place
from numawise.planning.ranking import cluster_mix
from tests.builders import make_config, make_machine
from tests.placement.claiming import GPUS, is_barred, shares, some_nodes, some_pods
from tests.placement.fleets import pod as plain_pod

SEEDS = int(os.environ.get("NUMAWISE_CLAIM_SEEDS", "25"))


def slow_order(views, pod, index):
    fits = [
        (v, found) for v in views if (found := fit(v, pod)).fits and not is_barred(v, pod, views)
    ]
    names = [view.node.name for view, _ in fits]
    keys = zip((tier(pod, found) for _, found in fits), index.costs(pod, names), names, strict=True)
    return [name for *_, name in sorted(keys)]


@pytest.mark.parametrize("columns", [1, index_module.MAX_DEVICE_SETS])
def test_the_index_ranks_as_the_slow_search_does(columns, monkeypatch):
    monkeypatch.setattr(index_module, "MAX_DEVICE_SETS", columns)
    seen = Counter()
    for seed in range(SEEDS):
        rng = Random(f"{columns} {seed}")
        views, pods = some_nodes(rng, "abcd"), some_pods(rng, 6)
        strategy = rng.choice([Strategy.LEAST_FRAGMENTATION] * 4 + [*Strategy])
        index = NodeIndex(views, strategy, cluster_mix(views, pods))
        for pod in pods:
            found, expected = index.best(pod, 4), slow_order(list(index), pod, index)
            assert [one.view.node.name for one in found] == expected, seed
            assert list(index.fitting(pod, "abcd")) == expected, seed
            seen[bool(found), shares(pod)] += 1
            if found:
                index.put(bind(found[0].view, pod, found[0].fit))
    assert len(seen) == 4


def test_no_device_is_given_twice_and_no_pod_that_fits_is_left_out():
    given = 0
    for seed in range(SEEDS):
        rng = Random(seed)
        views, pods = some_nodes(rng, "abc"), some_pods(rng, 10)
        plan = place(views, pods)
        owners = {device: "before" for view in views if view.dra for device in view.dra.taken}
        for outcome in (one for one in plan.outcomes if one.node):
            for claim in outcome.fit.claims:
                owner = claim.name if shares(outcome.pod) else (outcome.pod.name, claim.name)
                for _, device in claim.devices:
                    assert owners.setdefault(device.id, owner) == owner, seed
                    assert device.id.pool == outcome.node, seed
                    given += 1
        assert list(owners.values()).count("ours") <= 1, seed
        assert len({one.node for one in plan.outcomes if one.node and shares(one.pod)}) <= 1, seed
        for pod in (one.pod for one in plan.outcomes if not one.node):
            open_to = (view for view in plan.views if not is_barred(view, pod, plan.views))
            assert not any(fit(view, pod).fits for view in open_to), seed
    assert given > SEEDS


def can_be_placed(views, left, done=()):
    """Fill the first node in every way, and go on to the rest."""
    if not (left and views):
        return not left
    view, *rest = views
    for pod in {(one.shape, one.constraints): one for one in left}.values():
        if not is_barred(view, pod, done) and (found := fit(view, pod)).fits:
            others = [other for other in left if other is not pod]
            if can_be_placed([bind(view, pod, found), *rest], others, done):
                return True
    return can_be_placed(rest, left, (*done, view))


def test_a_gang_is_placed_exactly_when_it_can_be():
    seen = Counter()
    for seed in range(2 * SEEDS):
        rng = Random(seed)
        views, pods = some_nodes(rng, "abc"), some_pods(rng, rng.randint(2, 5), shared=0.3)
        seating = finished(seat_gang(NodeIndex(views), pods, Quorum(len(pods))))
        possible = can_be_placed(views, pods)
        assert (not seating.lacking, seating.cut_short) == (possible, False), seed
        assert len({seat.node for seat in seating.seats if shares(seat.pod)}) <= 1, seed
        seen[possible, any(map(shares, pods))] += 1
    assert len(seen) == 4


def twin_of(view, name):
    def renamed(device):
        return replace(device, pool=name)

    devices = tuple(
        replace(one, published=replace(one.published, id=renamed(one.id)))
        for one in (view.dra.offer.devices if view.dra else ())
    )
    dra = view.dra and replace(view.dra, offer=replace(view.dra.offer, devices=devices))
    dra = dra and replace(dra, held=frozenset((renamed(one), key) for one, key in dra.held))
    return replace(view, node=replace(view.node, name=name), dra=dra)


def test_capacity_counts_what_binding_one_by_one_gives():
    total = 0
    for seed in range(SEEDS):
        rng = Random(seed)
        views, (pod,) = some_nodes(rng, "ab"), some_pods(rng, 1, shared=0)
        views += [twin_of(views[0], "twin"), twin_of(replace(views[0], dra=views[1].dra), "mixed")]
        for view, counted in zip(views, capacities(views, pod), strict=True):
            claims = []
            while (found := fit(view, one := replace(pod, name=f"r{len(claims)}"))).fits:
                view = bind(view, one, found)
                claims.append(found.claims)
            assert counted.replicas == len(claims) <= counted.by_totals, seed
            assert [*filter(None, counted.claims)] == [*filter(None, claims)], seed
            total += len(claims)
    assert total > SEEDS


def test_a_pod_passes_in_any_order_only_if_every_order_fits():
    seen = Counter()
    for seed in range(2 * SEEDS):
        rng = Random(seed)
        (view,), (pod, *others) = some_nodes(rng, "a"), some_pods(rng, 3, shared=0)
        if view.states and all(one.constraints.claims for one in (pod, *others)):
            passes = finished(fit_in_any_order(view, others, pod)).fits
            orders = permutations((pod, *others))
            assert not passes or all(fit_together(view, order) for order in orders), seed
            seen[passes] += 1
    assert len(seen) == 2


def claiming(name, count):
    need = Need(name="gpus", requests=(Request("gpu", "gpu", count, GPUS),))
    return replace(plain_pod(name, 0.5), constraints=Constraints(claims=(need,)))


def test_the_engine_is_not_asked_about_nodes_without_free_devices(monkeypatch):
    views = [view for view in some_nodes(Random(1), map(str, range(30))) if view.dra]
    views = [v for v in views if not any(d.published.unmodelled for d in v.dra.offer.devices)]
    plan = place(views, [claiming(f"p{n}", 1) for n in range(150)])
    asked = []
    monkeypatch.setattr(index_module, "fit", lambda view, pod: asked.append(1) or fit(view, pod))
    assert not NodeIndex(plan.views).best(claiming("late", 1))
    assert len(views) > 10 and not asked


def two_zone_nodes(names):
    """Stock nodes with 8 CPUs and a GPU on each of two NUMA nodes, and no slots."""
    setup = node_setup(make_machine([8, 8]), make_config("single-numa-node"), ())

    def node(name):
        gpus = (PublishedDevice(DeviceId("gpu", name, f"gpu-{numa}")) for numa in (0, 1))
        offer = Offer(tuple(NodeDevice(gpu, numa) for numa, gpu in enumerate(gpus)))
        own, states = Node(name=name, allocatable=setup.allocatable), States(empty_node(setup))
        return NodeView(
            own, ReportKind.NODE_TOPOLOGY, states, (), NO_RESOURCES, dra=NodeDevices(offer)
        )

    return [node(name) for name in names]


def pinning(name, cpus):
    return replace(plain_pod(name, cpus), constraints=claiming(name, 1).constraints)


def test_pods_without_claims_use_up_the_cpus_that_hide_a_gpu():
    spare = replace(two_zone_nodes("c")[0], dra=None)
    pods = [plain_pod(f"cpu{n}", 4) for n in range(2)] + [pinning(f"gpu{n}", 3) for n in range(4)]
    plan = place([spare, *two_zone_nodes("ab")], pods)
    assert [one.aligned for one in plan.outcomes] == [True] * 6


def test_the_engine_is_not_asked_about_nodes_that_surely_pin_far_from_the_free_gpu(monkeypatch):
    views = two_zone_nodes("abcdefgh")
    views = [bind(view, pod, fit(view, pod)) for view in views for pod in [pinning("first", 2)]]
    asked = []
    monkeypatch.setattr(index_module, "fit", lambda view, pod: asked.append(1) or fit(view, pod))
    (best,) = NodeIndex(views).best(pinning("second", 2))
    assert (best.fit.aligned, len(asked)) == (False, 1)


def test_new_selectors_are_counted_a_node_at_a_time_while_the_nodes_change():
    views, pod = two_zone_nodes("abcdef"), pinning("p", 2)
    index = NodeIndex(views)
    steps = index.ranked(pod)
    assert next(steps) is None and sum(bool(view.dra.offer.memo) for view in views) == 1
    index.remove("a")
    index.put(replace(views[1], dra=None))
    assert index.possible(pod) == [*"cdef"]
    assert [one.view.node.name for one in steps if one] == [*"cdef"]
