"""Every offline answer under pod affinity, spread and host ports, against a plain check."""

from collections import Counter

import pytest
from msgspec.structs import replace

from numawise.cluster.gangs import Quorum
from numawise.model.job import finished
from numawise.placement.gang import seat_gang
from numawise.placement.index.nodes import NodeIndex
from numawise.planning.backlog import backlog
from numawise.planning.capacity import capacities
from numawise.planning.defrag.rules import Rules
from numawise.planning.defrag.search import free_zones, let_in
from numawise.planning.explain import explain_on
from numawise.planning.place import place
from numawise.planning.shares import depends_on_order
from tests.ruled import (
    HOST,
    ZONE,
    any_member,
    bindings,
    bound_to,
    copies,
    drawn,
    generated,
    lacking,
    located,
    looked_up,
    member,
    permitted,
    room,
)


def one_pod(random):
    return [any_member(random, "new")]


def replay(views, order):
    for one, name in order:
        views = bound_to(views, name, one)
        assert views, f"{one.name} may not go to {name}"
    return views


def most_seated(views, pods, seen):
    key = tuple(
        tuple((p.shape, p.labels, p.peer_rules, p.constraints) for p in v.pods) for v in views
    )
    if key in seen:
        return 0
    seen.add(key)
    best = 0
    for one in {(p.shape, p.labels, p.peer_rules, p.constraints): p for p in pods}.values():
        for after in bindings(views, one):
            best = max(best, 1 + most_seated(after, [p for p in pods if p is not one], seen))
            if best == len(pods):
                return best
    return best


def check_place(seed):
    views, pods = generated(seed, lambda random: [any_member(random, f"w{n}") for n in range(8)])
    plan = place(views, pods)
    after = replay(views, [(pods[i], plan.outcomes[i].node) for i in plan.order])
    left = [one for one in plan.outcomes if one.node is None]
    assert not any(any(bindings(after, one.pod)) or one.fit.fits for one in left)
    return [one.reason for one in left]


def test_place_binds_validly_and_leaves_out_only_what_fits_nowhere():
    reasons = {reason for seed in range(20) for reason in check_place(seed)}
    assert {"PodAffinity", "PodAntiAffinity", "TopologySpread", "HostPort"} <= reasons


def check_explain(seed):
    views, (new,) = generated(seed, one_pod, running=12)
    answer = explain_on(views, new)
    for one in answer.nodes:
        assert one.fit.fits == bool(bound_to(views, one.view.node.name, new))
    for remedy in answer.remedies:
        view = next(view for view in views if view.node.name == remedy.node)
        kinds = {remedy.kind, *remedy.also}
        gone = [p for v in views for p in v.pods if p.full_name in remedy.pods]
        if kinds == {"remove-pods"}:
            assert bound_to(lacking(views, *gone), remedy.node, new)
        elif kinds == {"relaxed-rule"}:
            assert bound_to(views, remedy.node, replace(new, peer_rules=None))
        elif not kinds & {"relaxed-rule", "node-selector"}:
            assert permitted(views, view, new)
    if not answer.fits and any(
        any(bindings(lacking(views, p), new)) for v in views for p in v.pods
    ):
        # Unless the exit of its last fellow makes the pod the first, one exit is on offer.
        is_drawn = new.peer_rules and new.peer_rules.affinity
        assert is_drawn or any(len(one.pods) == 1 and not one.also for one in answer.remedies)
    return [one.kind for one in answer.remedies]


def test_explain_judges_each_node_and_checks_each_remedy():
    kinds = {kind for seed in range(40) for kind in check_explain(seed)}
    assert {"remove-pods", "relaxed-rule"} <= kinds


def one_by_one(views, new, quota):
    """Bind replicas wherever `quota` has some left, until none can be."""
    placed = Counter()
    for one in copies(new, 40):
        fewest = sorted((n for n in quota if placed[n] < quota[n]), key=placed.__getitem__)
        options = ((name, after) for name in fewest if (after := bound_to(views, name, one)))
        if not (found := next(options, None)):
            break
        placed[found[0]], views = placed[found[0]] + 1, found[1]
    return placed.total(), views


def check_capacity(seed):
    views, (new,) = generated(seed, one_pod)
    nodes = capacities(views, new)
    assert all(0 <= one.replicas <= one.by_totals and not one.unknown for one in nodes)
    total = sum(one.replicas for one in nodes)
    if not depends_on_order(views, new):
        count, after = one_by_one(views, new, {one.node: one.replicas for one in nodes})
        assert count == total and not any(bindings(after, new))
        anywhere = {view.node.name: 40 for view in views}
        first = replace(new, name="first")
        counts = (1 + one_by_one(after, new, anywhere)[0] for after in bindings(views, first))
        assert total == max(counts, default=0)
    elif total < 7:
        assert most_seated(views, copies(new, total), set()) == total
    return total


def test_capacity_equals_binding_one_by_one():
    assert len({check_capacity(seed) for seed in range(25)}) > 5


def a_gang(random):
    kinds = [
        any_member(random, f"k{n}", random.choice("gx")) for n in range(random.choice([1, 2, 2]))
    ]
    rule = random.choice(["near", "apart", "spread"])
    tied = member("tied", 2, "g", **{rule: [("g", random.choice([HOST, ZONE]))]})
    kinds[0] = tied if random.random() < 0.7 else kinds[0]
    return [one for kind in kinds for one in copies(kind, random.randint(1, 4 // len(kinds)))]


def check_gang(seed):
    views, pods = generated(seed, a_gang)
    seating = finished(seat_gang(NodeIndex(views), pods, Quorum(len(pods))))
    replay(views, [(seat.pod, seat.node) for seat in seating.seats])
    assert not seating.cut_short
    assert len(seating.seats) == most_seated(views, pods, set())
    return bool(seating.lacking)


def test_a_gang_gets_as_many_seats_as_any_order_gives():
    assert {check_gang(seed) for seed in range(25)} == {True, False}


def seated(views, pods, bound=None):
    views, pods = looked_up(views, bound or {}, pods)
    seating = finished(seat_gang(NodeIndex(views), pods, Quorum(len(pods))))
    replay(views, [(seat.pod, seat.node) for seat in seating.seats])
    return seating


@pytest.mark.parametrize("leader_is_drawn", [True, False])
def test_a_gang_that_stays_together_finds_the_one_zone_that_holds_it(leader_is_drawn):
    views = [located(f"n{n}", f"z{min(n // 2, 19)}") for n in range(41)]
    rule = [("g", ZONE)]
    workers = copies(member("w", 4, "g" if leader_is_drawn else "w", near=rule), 3)
    seating = seated(views, [*workers, member("leader", 1, "g", near=rule * leader_is_drawn)])
    assert not seating.lacking and {"n38", "n39", "n40"} <= {seat.node for seat in seating.seats}


def test_members_that_need_a_zone_each_make_way_for_one_that_has_no_choice():
    views = [located(f"n{n}", "abc"[n // 20]) for n in range(60)]
    free = member("free", 2, "g", apart=[("g", ZONE)])
    tied = member("tied", 1, "g", apart=[("g", ZONE)], zone="a")
    assert not seated(views, [*copies(free, 2), tied]).lacking
    too_many = seated(views, [*copies(free, 3), tied])
    assert (too_many.lacking.count, too_many.cut_short) == (1, False)


def test_a_search_that_cannot_be_complete_says_so(monkeypatch):
    monkeypatch.setattr("numawise.placement.gang_rules._STEPS", 30)
    views = [located(f"n{n}", "ab"[n == 0]) for n in range(12)]
    seating = seated(views, copies(member("w", 1, "g", spread=[("g", ZONE), ("g", HOST)]), 8))
    assert seating.lacking and seating.cut_short


def can(views, new, unplaced, left, gone, seen):
    """Tell whether any order of at most `left` evictions, and of bindings, lets the pod in."""
    if (key := (tuple((frozenset(v.state.pods), v.pods) for v in views), gone)) in seen:
        return False
    seen.add(key)
    if not unplaced:
        rest = lacking(views, new)
        home = next(i for i, v in enumerate(views) if any(p.name == new.name for p in v.pods))
        if drawn(rest, rest[home], new):
            return True
    for one in unplaced:
        rest = [p for p in unplaced if p is not one]
        if any(can(after, new, rest, left, gone, seen) for after in bindings(views, one)):
            return True
    movable = (p for v in views for p in v.pods if left and p.name not in {new.name, *gone})
    return any(
        can(lacking(views, p), new, [*unplaced, p], left - 1, gone | {p.name}, seen)
        for p in movable
    )


def carried_out(views, steps):
    for step in steps:
        views = lacking(views, step.pod) if step.evicts else replay(views, [(step.pod, step.node)])
    return views


def check_defrag(seed, deepest=1):
    views, (new,) = generated(seed, lambda r: [any_member(r, "new", sizes=(2, 3, 4))], (2, 3), 8)
    carried_out(views, free_zones(views, 1, Rules(), 2_000).steps or ())
    answer = let_in(views, [new], Quorum(1), Rules(), 5_000)
    moves = None if answer.steps is None else sum(step.evicts for step in answer.steps)
    after = carried_out(views, answer.steps or ())
    assert sum(len(v.pods) for v in after) == sum(len(v.pods) for v in views) + (moves is not None)
    assert not answer.proven or answer.least == moves
    too_few = deepest if answer.least is None else min(answer.least - 1, deepest)
    assert too_few < 0 or not can(views, new, [new], too_few, frozenset(), set())
    assert moves is None or moves > deepest or can(views, new, [new], moves, frozenset(), set())
    return moves


def test_plans_are_valid_and_no_shorter_one_exists():
    assert {0, 1, None} <= {check_defrag(seed) for seed in range(20)}


def plan_for(views, bound, new, budget=5_000):
    views, pods = looked_up(views, bound, [new])
    answer = let_in(views, pods, Quorum(1), Rules(), budget)
    carried_out(views, answer.steps or ())
    return answer


def test_a_pod_that_blocks_a_zone_from_another_node_moves_in_a_large_cluster():
    views = [located(f"n{n}", "ab"[n % 2], (2, 2) if n else (4, 4)) for n in range(80)]
    bound = {"n40": [member("db", 1, "db", apart=[("web", ZONE)])]}
    answer = plan_for(views, bound, member("new", 4, "web"), 2_000)
    assert answer.proven and [s.pod.name for s in answer.steps if s.evicts] == ["db"]


def test_no_plan_takes_away_the_pod_that_the_waiting_one_needs():
    views = [located("a", "a", (1, 4)), located("b", "b", (1, 3))]
    bound = {"a": [member("db", 2, "db")]}
    answer = plan_for(views, bound, member("new", 4, "web", near=[("db", HOST)]))
    assert answer.steps is None and answer.proven


def test_a_pod_gets_a_later_turn_once_the_one_it_needs_is_placed():
    pods = [member("web", 1, "web", near=[("db", HOST)], priority=5), member("db", 1, "db")]
    plan = place(*looked_up([located("a", "a"), located("b", "b")], {}, pods))
    assert plan.order == (1, 0) and plan.outcomes[0].node == plan.outcomes[1].node


def test_a_refusal_names_the_node_with_room_and_counts_what_each_rule_closes():
    views = [located(name, "a") for name in "abcd"]
    bound = {
        "a": [member("big", 4, "x")],
        "b": [member("full", 4, "db")],
        "c": [member("db", 1, "db")],
        "d": [member("proxy", 4, "x", port=80)],
    }
    new = member("new", 4, "web", apart=[("db", HOST)], port=80)
    (outcome,) = place(*looked_up(views, bound, [new])).outcomes
    assert (outcome.nearest, outcome.reason) == ("c", "PodAntiAffinity")
    assert outcome.message.endswith("of 4 nodes, PodAntiAffinity closes 2 and HostPort closes 1")


def test_the_report_counts_the_pods_just_placed_and_removes_none_of_them():
    pods = copies(member("web", 1, "web", port=80), 2)
    left_out, _ = backlog(*looked_up([located("a", "a")], {}, pods))
    assert [one.kind for one in left_out.remedies] == ["relaxed-rule"]


def test_spread_strands_replicas_in_one_zone_for_lack_of_numa_room_in_another():
    views = [located("a", "a", (4, 4, 4, 4)), located("b", "b", (3, 2, 2, 2))]
    views, (new,) = looked_up(views, {}, [member("web", 3, "web", spread=[("web", ZONE)])])
    assert not room(views[1], new).fits
    found = [(one.replicas, one.by_totals, one.refusal.reason) for one in capacities(views, new)]
    assert found == [(1, 3, "TopologySpread"), (0, 2, "TopologyAffinityError")]
