"""The verdicts on orders of arrival, against brute force."""

from collections import Counter
from itertools import permutations
from random import Random

from msgspec.structs import replace

from numawise.cluster.view import node_views
from numawise.model.cluster import Cluster
from numawise.placement.fit import bind, fit
from numawise.placement.index.nodes import NodeIndex
from numawise.placement.index.strategy import Strategy
from numawise.planning.drain.answer import drains
from numawise.planning.drain.orders import Orders, try_orders
from numawise.planning.drain.proof import has_room_in_any_order
from numawise.planning.drain.trial import Trial
from tests import cluster_files
from tests.placement.fleets import holding, node, pod


def generated(seed):
    random = Random(seed)
    views = [node(name, random.choice([(4, 4), (3, 6), (6,)]), (1,)) for name in "abc"]
    views = [holding(v, pod(f"on-{v.node.name}", random.randint(1, 2))) for v in views]
    sizes = random.choices([1, 2, 2, 3, 3, 4, 1.5], k=random.choice([2, 3, 4, 4]))
    pods = [pod(f"p{n}", cpus, int(random.random() < 0.15)) for n, cpus in enumerate(sizes)]
    return views[: random.choice([2, 2, 3])], pods, random.choice(list(Strategy)[1:3])


def greedy(views, pods, strategy):
    index = NodeIndex(views, strategy)
    for one in pods:
        if not (best := index.best(one)):
            return False
        index.put(bind(best[0].view, one, best[0].fit))
    return True


def endings(views, pods):
    """Yield whether all fit, for every order and every choice of nodes."""
    if not pods:
        yield True
    for one in pods:
        hosts = [(i, found) for i, view in enumerate(views) if (found := fit(view, one)).fits]
        if not hosts:
            yield False
        for i, found in hosts:
            after = [*views[:i], bind(views[i], one, found), *views[i + 1 :]]
            yield from endings(after, [other for other in pods if other is not one])


def test_the_verdicts_agree_with_brute_force():
    seen = Counter()
    for seed in range(60):
        views, pods, strategy = generated(seed)
        trial = Trial(NodeIndex(views, strategy))
        found = try_orders(trial, [(one,) for one in pods], 1000)
        assert list(trial.index) == list(trial.views.values()) == views
        orders = {tuple(one.shape for one in order): order for order in permutations(pods)}
        results = {greedy(views, order, strategy) for order in orders.values()}
        if results == {False}:
            expected = Orders.STEERED if any(endings(views, pods)) else Orders.NONE
        else:
            expected = Orders.EVERY if results == {True} else Orders.SOME
        assert found.orders is expected, seed
        assert bool(found.shown.left) == (expected is not Orders.EVERY)
        if expected is Orders.SOME:
            assert greedy(views, [seat.pod for seat in found.working], strategy)
            assert len(found.working) == len(pods)
        if is_proven := has_room_in_any_order(trial.index, pods):
            assert all(endings(views, pods)), seed
        seen.update([expected, is_proven])
    assert all(seen[one] for one in (Orders.EVERY, Orders.SOME, Orders.NONE, True)), seen


def test_orders_that_were_not_all_tried_are_not_called_every():
    trial = Trial(NodeIndex([node("a", (12, 12))]))
    arrivals = [(pod(f"p{cpus}", cpus),) for cpus in (1, 2, 3, 4)]
    assert try_orders(trial, arrivals, 4).orders is Orders.TRIED
    assert try_orders(trial, arrivals, 1000).orders is Orders.EVERY


def test_room_that_no_order_reaches_is_told_from_none():
    """Each pod prefers the node that the other kind needs, as it is the fuller one for it."""
    views = [node("a", (5,), (4,)), node("b", (7,), (2,))]
    trial = Trial(NodeIndex(views, Strategy.MOST_ALLOCATED))
    pods = [pod("p", 2, 2), pod("q", 2, 2), pod("r", 3, 1), pod("s", 3, 1)]
    found = try_orders(trial, [(one,) for one in pods], 100)
    assert found.orders is Orders.STEERED
    nodes = {seat.pod.name: seat.node for seat in found.working}
    assert nodes == {"p": "a", "q": "a", "r": "b", "s": "b"}


def test_each_answer_starts_from_the_cluster_as_it_is():
    def owned(name, cpus):
        return pod(name, cpus, controller="ReplicaSet")

    sizes = {"a": (7, 2), "b": (3, 3, 2), "c": (4, 4, 2), "d": (2, 4, 3)}
    views = [
        holding(node(name), *(owned(f"{name}{n}", cpus) for n, cpus in enumerate(own)))
        for name, own in sizes.items()
    ]
    sets = [[name] for name in "abcd"]
    together = drains(Cluster(), views, sets, budget=4000)
    apart = [drains(Cluster(), views, [one], budget=1000)[0] for one in sets]
    assert [replace(one, plan=None) for one in together] == [
        replace(one, plan=None) for one in apart
    ]
    assert {bool(one.stranded) for one in together} == {True, False}


def test_a_spread_is_in_the_way_of_the_proof_only_if_it_counts_another_arrival():
    def spreading(name, app):
        rule = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
        rules = [rule | {"labelSelector": {"matchLabels": {"app": app}}}]
        metadata = {"labels": {"app": app}}
        return cluster_files.pod(name, "500m", metadata=metadata, topologySpreadConstraints=rules)

    nodes = [cluster_files.node(f"n{n}", labels={"zone": str(n % 2)}) for n in range(4)]
    found = cluster_files.cluster(*nodes, *map(spreading, "abc", ("web", "web", "db")))
    index, (a, b, c) = NodeIndex(node_views(found)), found.pods
    assert has_room_in_any_order(index, [a, c]) and not has_room_in_any_order(index, [a, b])
