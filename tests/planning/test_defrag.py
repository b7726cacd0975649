from itertools import combinations
from random import Random

import pytest

from numawise.cluster.gangs import Quorum, gangs_of
from numawise.cluster.view import without
from numawise.model.cluster import DisruptionBudget
from numawise.model.gang import Affiliation, Marker
from numawise.model.kubelet import MemoryPolicy, TopologyPolicy
from numawise.model.pod import Constraints, Pod
from numawise.model.selector import Requirement
from numawise.model.shape import PodShape
from numawise.placement.fit import bind, fit
from numawise.planning.defrag.rules import Rules
from numawise.planning.defrag.search import free_zones, let_in
from tests.placement.fleets import container, holding, node, pod

BUDGET = 2_000_000
ONE = Quorum(1)
WEB = (("app", "web"),)


def owned(name, cpus, gpus=0, **fields):
    return pod(name, cpus, gpus, **{"controller": "ReplicaSet"} | fields)


def budget(allowed, name="web"):
    return DisruptionBudget(name, "default", (Requirement("app", "In", ("web",)),), allowed)


def whole(views):
    return sum(
        all(zone.id not in held.numa(state.setup.machine) for held in state.pods)
        for state in (view.state for view in views)
        for zone in state.setup.machine.numa_nodes
    )


def replay(views, steps):
    views, unplaced = {view.node.name: view for view in views}, set()
    for step in steps:
        view = views[step.node]
        if step.evicts:
            assert step.pod in view.pods and step.pod.controller
            views[step.node] = without(view, [step.pod])
            unplaced.add(step.pod.name)
        else:
            assert step.pod.name in unplaced or not step.pod.node_name
            found = fit(view, step.pod)
            assert found.fits, found.message
            views[step.node] = bind(view, step.pod, found)
            unplaced.discard(step.pod.name)
    assert not unplaced
    return list(views.values())


def moves(answer):
    return None if answer.steps is None else sum(step.evicts for step in answer.steps)


def can(views, unplaced, left, reached, gone=frozenset(), seen=None):
    """Tell whether any order of evictions and bindings gets there. Only repeats are pruned."""
    seen = set() if seen is None else seen
    if (key := (tuple(frozenset(v.state.pods) for v in views), gone)) in seen:
        return False
    seen.add(key)
    if not unplaced and reached(views):
        return True
    for i, view in enumerate(views):
        options = [
            (bind(view, one, found), [p for p in unplaced if p is not one], left, gone)
            for one in unplaced
            if (found := fit(view, one)).fits
        ] + [
            (without(view, [one]), [*unplaced, one], left - 1, gone | {one.name})
            for one in view.pods
            if left and one.controller and one.name not in gone
        ]
        for after, rest, still, now_gone in options:
            if can([*views[:i], after, *views[i + 1 :]], rest, still, reached, now_gone, seen):
                return True
    return False


def generated(seed):
    """Two or three small nodes, and a pod that fits none of them but would fit their sum."""
    random = Random(seed)
    while True:
        policy = random.choice([TopologyPolicy.SINGLE_NUMA_NODE] * 3 + [TopologyPolicy.RESTRICTED])
        memory = random.choice([MemoryPolicy.NONE] * 3 + [MemoryPolicy.STATIC])
        views = [
            node(name, (6, 6), (1, 1), policy=policy, memory_policy=memory)
            for name in "abc"[: random.choice([2, 2, 3])]
        ]
        for n in range(12):
            kind = random.choice(["ReplicaSet"] * 4 + [""])
            one = owned(f"p{n}", random.randint(1, 4), int(random.random() < 0.2), controller=kind)
            i = random.randrange(len(views))
            views[i] = bind(views[i], one, f) if (f := fit(views[i], one)).fits else views[i]
        views = [without(v, random.sample(v.pods, len(v.pods) // 3)) for v in views]
        sizes = random.choice([[4], [5], [6], [2, 3], [3, 4]])
        parts = (container(n, random.choice([0, 0, 1]), name=f"c{i}") for i, n in enumerate(sizes))
        new = Pod(name="new", shape=PodShape(tuple(parts)))
        free = sum(len(view.state.free_cpus) for view in views)
        if free >= max(sum(sizes), 6) and not any(fit(view, new).fits for view in views):
            return views, new


def check(seed, deepest=2):
    views, new = generated(seed)
    target = whole(views) + 1
    goals = (
        (let_in(views, [new], ONE, Rules(), BUDGET // 100), [new], lambda _: True),
        (free_zones(views, 1, Rules(), BUDGET // 100), [], lambda after: whole(after) >= target),
    )
    for answer, waiting, reached in goals:
        count = moves(answer)
        if count is not None:
            after = replay(views, answer.steps)
            assert reached(after) and all(any(s.pod == p for s in answer.steps) for p in waiting)
        assert not can(views, waiting, min(deepest, (count or 99) - 1), reached)
    return [(moves(answer), answer.proven) for answer, _, _ in goals]


def test_no_exhaustive_search_finds_fewer_moves():
    counts = {count for seed in range(10) for count, _ in check(seed)}
    assert {1, 2} <= counts


def test_one_move_makes_room_for_another():
    views = [
        holding(node("a", (7,)), owned("big", 4)),
        holding(node("b", (6,)), owned("small", 2), pod("bare", 1)),
        holding(node("c", (3,))),
    ]
    answer = let_in(views, [pod("new", 6)], ONE, Rules(), BUDGET)
    assert [(s.pod.name, s.node, s.evicts) for s in answer.steps] == [
        ("small", "b", True),
        ("small", "c", False),
        ("big", "a", True),
        ("big", "b", False),
        ("new", "a", False),
    ]
    assert answer.proven and replay(views, answer.steps)
    starved = let_in(views, [pod("new", 6)], ONE, Rules(), 20)
    assert (starved.steps, starved.proven, starved.least) == (None, False, 1)


def test_a_pod_reaches_the_other_numa_node_only_after_the_waiting_pod_is_in():
    view = holding(node("a"), owned("first", 2), pod("filler", 5), pod("bare", 4))
    view = without(view, [view.pods[1]])
    answer = let_in([view], [pod("new", 7)], ONE, Rules(), BUDGET)
    assert [step.pod.name for step in answer.steps] == ["first", "new", "first"]
    assert replay([view], answer.steps)[0].states.first.allocation("default/first").cpus.bits >> 8


@pytest.mark.parametrize(
    ("fields", "rules", "why"),
    [
        ({}, Rules(), None),
        ({"controller": ""}, Rules(), "no controller"),
        ({"controller": "DaemonSet"}, Rules(controllers=["DaemonSet"]), "DaemonSet"),
        ({"mirror": True}, Rules(), "static"),
        ({"controller": "Workflow"}, Rules(), "unknown controller"),
        ({"controller": "Workflow"}, Rules(controllers=["Workflow"]), None),
        ({"opted_out": True}, Rules(), "opted out"),
        ({"priority": 5}, Rules(highest_priority=4), "priority"),
        ({"priority": 5}, Rules(highest_priority=5), None),
        ({"constraints": Constraints(unevaluated=("hostPort",))}, Rules(), "not evaluated"),
        ({"constraints": Constraints(unevaluated=("hostPort",))}, Rules(unevaluated=True), None),
        ({"labels": WEB}, Rules([budget(0)]), "budget"),
        ({"labels": WEB}, Rules([budget(1)]), None),
        ({"labels": WEB}, Rules([budget(1), budget(1, "other")]), "budget"),
    ],
)
def test_the_rules_say_why_a_pod_may_not_move(fields, rules, why):
    resident = owned("old", 2, **fields)
    views = [holding(node("a", (7,)), resident), node("b", (3,))]
    answer = let_in(views, [pod("new", 6)], ONE, rules, BUDGET)
    assert (moves(answer), answer.proven) == (None if why else 1, True)
    assert why in rules.why_fixed(resident) if why else not rules.why_fixed(resident)


def test_moves_share_their_disruption_budget():
    pods = [owned(name, 2, labels=WEB) for name in "xy"]
    views = [holding(node("a", (7,)), *pods), node("b", (5,))]
    found = [moves(let_in(views, [pod("new", 6)], ONE, Rules([budget(n)]), BUDGET)) for n in (1, 2)]
    assert found == [None, 2]


def test_freeing_numa_nodes_breaks_no_whole_one():
    views = [holding(node(name, (8,)), owned(f"on-{name}", 2)) for name in "abc"]
    views.append(node("empty", (8,)))
    answer = free_zones(views, 2, Rules(), BUDGET)
    assert (moves(answer), answer.proven, whole(replay(views, answer.steps))) == (2, True, 3)
    assert free_zones(views, 3, Rules(), BUDGET).steps is None


def member(name, cpus, size, role="", make=pod):
    return make(name, cpus, gang=Affiliation(Marker.OURS, "g", size, role))


def check_several(seed, deepest=2):
    views, _ = generated(seed)
    random = Random(seed)
    sizes = random.choice([[3, 3], [4, 4], [3, 3, 3], [2, 4], [2, 2, 5], [3, 4, 4]])
    pods = [pod(f"new{i}", cpus) for i, cpus in enumerate(sizes)]
    needed = random.choice([2, len(pods)])
    answer = let_in(views, pods, Quorum(needed), Rules(), BUDGET // 100)
    if (count := moves(answer)) is not None:
        replay(views, answer.steps)
        assert len({step.pod.name for step in answer.steps if step.pod in pods}) == needed
    if answer.proven and count != 0:
        fewer = deepest if count is None else min(deepest, count - 1)
        assert not any(can(views, some, fewer, bool) for some in combinations(pods, needed))
    return count, answer.proven


def test_no_exhaustive_search_lets_several_pods_in_with_fewer_moves():
    assert {(0, True), (1, True), (2, True)} <= {check_several(seed, 1) for seed in range(38, 50)}


def test_a_plan_for_several_pods_opens_a_place_for_each():
    views = [holding(node(name, (8,)), owned(f"on-{name}", 2)) for name in "abcd"]
    pods = [pod(f"new{i}", 7) for i in range(3)]
    answer = let_in(views[:3], pods[:2], Quorum(2), Rules(), BUDGET)
    assert (moves(answer), answer.proven, answer.fit_now) == (2, True, 0)
    assert replay(views, answer.steps)
    assert moves(let_in(views, pods, Quorum(2), Rules(), BUDGET)) == 2
    assert let_in(views, pods, Quorum(3), Rules(), BUDGET).steps is None


def test_a_plan_keeps_to_the_roles_that_a_gang_needs():
    views = [holding(node("a", (8,)), owned("old", 2)), node("b", (5,))]
    pods = [member("w0", 1, 2, "worker"), member("w1", 1, 2, "worker"), member("top", 7, 2, "lead")]
    assert moves(let_in(views, pods, Quorum(2), Rules(), BUDGET)) == 0
    answer = let_in(views, pods, Quorum(2, (("lead", 1),)), Rules(), BUDGET)
    assert moves(answer) == 1 and "top" in {step.pod.name for step in answer.steps}


@pytest.mark.parametrize(
    ("minimum", "why", "to_move_one", "to_move_two"),
    [
        (4, "its gang would lose its minimum", None, None),
        (3, None, 1, None),
        (2, None, 1, 2),
        (1, None, 1, 2),
        (0, "its gang's minimum is unknown", None, None),
    ],
)
def test_only_a_gangs_spare_members_move(minimum, why, to_move_one, to_move_two):
    pods = [member(name, 2, minimum, make=owned) for name in "wxyz"]
    views = [holding(node(n, (7,)), *own) for n, own in (("a", pods[:2]), ("b", pods[2:]))]
    views.append(node("c", (3,)))
    bound = [one for view in views for one in view.pods]
    rules = Rules(gangs=gangs_of(bound, {}).values())
    assert rules.why_fixed(bound[0]) == why
    found = [moves(let_in(views, [pod("new", cpus)], ONE, rules, BUDGET)) for cpus in (4, 6)]
    assert found == [to_move_one, to_move_two]
