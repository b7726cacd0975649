"""The index against a slow, obvious search that asks the engine about every node."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from numawise.admission.kubelet.setup import empty_node, node_setup
from numawise.admission.pins import may_need_alignment
from numawise.admission.uncertain.states import States
from numawise.cluster.view import NodeView
from numawise.model.cluster import Node, ReportKind
from numawise.model.kubelet import CpuPolicy, TopologyPolicy
from numawise.model.qos import Qos, QosClass
from numawise.model.resources import NO_RESOURCES
from numawise.model.selector import Requirement, SelectorTerm
from numawise.placement.fit import bind, fit
from numawise.placement.index import fragmentation
from numawise.placement.index import nodes as fleet_module
from numawise.placement.index.demand import mix_of
from numawise.placement.index.nodes import NodeIndex
from numawise.placement.index.strategy import Strategy
from numawise.placement.index.tiers import tier
from numawise.planning.place import place
from numawise.planning.ranking import cluster_mix, rank
from tests.builders import make_config, make_machine
from tests.placement.fleets import holding, node, nodes, pod, pod_kinds


def slow_order(views, one, strategy, mix):
    """The names of the nodes that fit, best first."""
    keys = []
    for position, view in enumerate(views):
        if (found := fit(view, one)).fits:
            matters = may_need_alignment(one.shape) and not one.shape.has_claims
            alignment = {True: 0, None: int(matters), False: 2}[found.pins_aligned]
            (cost,) = NodeIndex([view], strategy, mix).costs(one, [view.node.name])
            keys.append((alignment, max(len(found.numa), 1), cost, position, view.node.name))
    return [key[-1] for key in sorted(keys)]


def names(candidates):
    return [candidate.view.node.name for candidate in candidates]


@st.composite
def clusters(draw):
    unlike = [draw(nodes(f"n{i}")) for i in range(draw(st.integers(1, 4)))]
    twin = replace(unlike[0], node=replace(unlike[0].node, name="twin"))
    kinds = draw(st.lists(pod_kinds(), min_size=1, max_size=4))
    chosen = draw(st.lists(st.sampled_from(kinds), min_size=4, max_size=10))
    return [*unlike, twin], [replace(one, name=f"p{i}") for i, one in enumerate(chosen)]


@settings(max_examples=60)
@given(clusters(), st.sampled_from([Strategy.LEAST_FRAGMENTATION, *Strategy]))
def test_place_and_rank_agree_with_the_slow_search(cluster, strategy):
    views, pods = cluster
    plan, bound = place(views, pods, strategy), []
    mix, queue = cluster_mix(views, pods), sorted(pods, key=lambda one: -one.priority)
    misses = 0
    while misses < len(queue):
        one = queue.pop(0)
        expected = slow_order(views, one, strategy, mix)
        ranked = rank(views, one, strategy, queue)
        assert names(entry for entry in ranked if entry.fit.fits) == expected
        assert all(0 <= entry.score <= 100 for entry in ranked if entry.fit.fits)
        if expected:
            views = [holding(v, one) if v.node.name == expected[0] else v for v in views]
            bound.append((one, expected[0]))
        else:
            queue.append(one)
        misses = 0 if expected else misses + 1
    assert [(plan.outcomes[i].pod, plan.outcomes[i].node) for i in plan.order] == bound
    assert {outcome.pod for outcome in plan.outcomes if outcome.reason} == set(queue)


@settings(max_examples=30)
@given(clusters(), st.sampled_from(Strategy), st.data())
def test_a_long_lived_fleet_answers_as_a_new_one(cluster, strategy, data):
    views, pods = cluster
    index, mix = NodeIndex(views[:1], strategy), ()
    for one in pods:
        view = data.draw(st.sampled_from(views))
        match data.draw(st.sampled_from(["put", "put", "remove", "swap", "expect"])):
            case "put":
                index.put(view)
            case "remove":
                index.remove(view.node.name)
            case "swap":
                index.put(data.draw(nodes(view.node.name)))
            case "expect":
                index.expect(mix := mix_of(other.shape for other in pods))
        expected = slow_order(list(index), one, strategy, mix)
        assert names(index.best(one, 2, among=[*expected[1:], "absent"])) == expected[1:3]
        found = index.best(one, len(views))
        assert names(found) == expected
        if found:
            index.put(bind(found[0].view, one, found[0].fit))


@pytest.mark.parametrize("seed", range(2))
def test_the_short_cuts_for_many_nodes_change_no_cost_and_no_order(monkeypatch, seed):
    monkeypatch.setattr(fragmentation, "_BATCH", 8)
    monkeypatch.setattr(fragmentation, "_MANY_ROWS", 3)
    rng = Random(seed)
    sizes = [(0.3, 0), (0.7, 0), (1.5, 0), (2, 0), (3, 1), (5, 1), (9, 0)]
    kinds = [with_limit(pod("p", *size), size[0] % 1 == 0) for size in sizes]
    mix = mix_of(one.shape for one in kinds)

    def any_node(name):
        cpus = rng.choice([(12,), (8, 8), (6, 10), (4, 4, 4, 4)])
        return node(name, cpus, (1,), policy=rng.choice(list(TopologyPolicy)))

    index = NodeIndex([any_node(f"n{i}") for i in range(12)], mix=mix)
    for number in range(12):
        one, views = replace(rng.choice(kinds), name=f"p{number}"), list(index)
        found = index.best(one, len(views))
        assert names(found) == slow_order(views, one, Strategy.LEAST_FRAGMENTATION, mix)
        assert index.costs(one, names(found)) == [index.costs(one, [n])[0] for n in names(found)]
        for taker in found[:3]:
            index.put(bind(taker.view, one, taker.fit))
        index.put(any_node(f"n{rng.randrange(12)}"))


def with_limit(one, keeps):
    """Without limits the pod is Burstable, and pins nothing."""
    own = (c if keeps else replace(c, limits=NO_RESOURCES) for c in one.shape.containers)
    return replace(one, shape=replace(one.shape, containers=tuple(own)))


def test_many_like_nodes_are_told_apart_once_they_differ():
    views = [node(f"n{i}") for i in range(100)]
    views[70] = holding(views[70], pod("running", 3))
    index = NodeIndex(views, Strategy.MOST_ALLOCATED)
    assert names(index.best(pod("new", 2), 3)) == ["n70", "n0", "n1"]


def test_the_engine_is_asked_only_about_the_winner(monkeypatch):
    asked = []
    monkeypatch.setattr(fleet_module, "fit", lambda view, one: asked.append(1) or fit(view, one))
    views = [holding(node(f"n{i}"), pod("a", 5), pod("b", 5)) for i in range(20)] + [node("free")]
    assert names(NodeIndex(views).best(pod("new", 4))) == ["free"]
    assert len(asked) == 1


@pytest.mark.parametrize(
    ("operators", "fitting", "judged"),
    [(["In"], "a", "a"), (["In", "In"], "ab", "ab"), (["In", "NotIn"], "acd", "abcd")],
)
def test_a_pod_that_names_its_nodes_is_judged_on_no_other(monkeypatch, operators, fitting, judged):
    asked, judge = set(), fleet_module.best_alignment
    monkeypatch.setattr(
        fleet_module, "best_alignment", lambda v, p: asked.add(v.node.name) or judge(v, p)
    )
    terms = tuple(
        SelectorTerm(fields=(Requirement("metadata.name", operator, (name,)),))
        for operator, name in zip(operators, "ab", strict=False)
    )
    one = pod("p", 2)
    one = replace(one, constraints=replace(one.constraints, node_affinity=terms))
    assert sorted(NodeIndex([node(name) for name in "abcd"]).possible(one)) == list(fitting)
    assert asked == set(judged)


def test_caches_are_bounded(monkeypatch):
    monkeypatch.setattr(fleet_module, "CACHED_KINDS", 3)
    index = NodeIndex([node("a")])
    assert [bool(index.best(pod("p", cpus))) for cpus in (9, 1, 2, 3, 4, 9, 1)] == [
        False, True, True, True, True, False, True,
    ]  # fmt: skip
    assert len(index._kinds) == 3


def test_an_empty_fleet_has_no_answer():
    index = NodeIndex([node("a")])
    index.remove("a")
    assert (len(index), index.get("a")) == (0, None)
    assert (index.best(pod("p", 1)), index.nearest_miss(pod("p", 1))) == ([], None)


def with_memory(one, gib):
    size = {"memory": gib << 30}
    sized = (
        replace(c, requests=c.requests | size, limits=c.limits | size) for c in one.shape.containers
    )
    return replace(one, shape=replace(one.shape, containers=tuple(sized)))


@settings(max_examples=25)
@given(clusters())
def test_fitting_follows_the_slow_search_as_nodes_fill(cluster):
    views, pods = cluster
    mix = cluster_mix(views, pods)
    index = NodeIndex(views, mix=mix)
    for one in pods:
        offered = list(index)[1:]
        for twin in with_memory(one, 1), with_memory(one, 17), one:
            expected = slow_order(offered, twin, Strategy.LEAST_FRAGMENTATION, mix)
            assert list(index.fitting(twin, [view.node.name for view in offered])) == expected
        if expected:
            index.put(holding(index.get(expected[0]), one))


@pytest.mark.parametrize("policy", ["none", "single-numa-node"])
@pytest.mark.parametrize("level", [None, QosClass.SHARED, QosClass.DEDICATED])
def test_managed_nodes_are_ranked_by_where_the_agent_would_pin(level, policy):
    def managed(name, cpus):
        config = make_config(policy, cpu_policy=CpuPolicy.NONE)
        setup = node_setup(make_machine(cpus), config, (), managed=True)
        own = Node(name=name, allocatable=setup.allocatable)
        return NodeView(own, ReportKind.NODE_TOPOLOGY, States(empty_node(setup)), (), NO_RESOURCES)

    views, one = [managed("narrow", [4, 4]), managed("wide", [8, 8])], pod("p", 6)
    one = replace(one, shape=replace(one.shape, qos=Qos(level=level)))
    fitting = [(view, found) for view in views if (found := fit(view, one)).fits]
    expected = [view.node.name for view, found in sorted(fitting, key=lambda f: tier(one, f[1]))]
    assert names(NodeIndex(views).best(one, 2)) == expected != []
