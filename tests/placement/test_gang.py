"""A gang is placed whenever trying every pod on every node in every order can place it."""

import os
from collections import Counter
from random import Random

from numawise.cluster.gangs import Quorum
from numawise.model.gang import Affiliation, Marker
from numawise.model.job import finished
from numawise.model.kubelet import MemoryPolicy, Scope, TopologyPolicy
from numawise.model.pod import Pod
from numawise.model.shape import ContainerKind, PodShape
from numawise.placement.fit import bind, fit
from numawise.placement.gang import MAX_KINDS, seat_gang
from numawise.placement.index.nodes import NodeIndex
from tests.placement.fleets import container, node, pod

SEEDS = int(os.environ.get("NUMAWISE_GANG_SEEDS", "120"))


def some_shape(rng):
    parts = [container(rng.choice([0.5, 1, 2, 3, 4, 5, 7]), rng.choice([0, 0, 1, 2]))]
    if rng.random() < 0.2:
        kind = rng.choice([ContainerKind.INIT, ContainerKind.SIDECAR])
        parts.insert(0, container(rng.randint(1, 4), kind=kind, name="first"))
    return PodShape(tuple(parts))


def some_node(rng, name):
    view = node(
        name,
        rng.choice([(8, 8), (4, 8), (4, 4, 4), (8,)]),
        rng.choice([(), (2,), (4,)]) if rng.random() < 0.3 else (2,),
        policy=rng.choice([*TopologyPolicy, *[TopologyPolicy.SINGLE_NUMA_NODE] * 3]),
        scope=rng.choice(list(Scope)),
        memory_policy=rng.choice([MemoryPolicy.NONE, MemoryPolicy.STATIC]),
    )
    for n in range(rng.randint(0, 2)):
        if (found := fit(view, one := pod(f"{name}{n}", rng.randint(1, 4)))).fits:
            view = bind(view, one, found)
    return view


def some_gang(rng):
    shapes = [some_shape(rng) for _ in range(rng.randint(1, 4))]
    roles = [rng.choice("xy") for _ in range(rng.randint(2, 5))]
    pods = [
        Pod(name=f"m{n}", shape=rng.choice(shapes), gang=Affiliation(Marker.OURS, "g", role=role))
        for n, role in enumerate(roles)
    ]
    count = len(pods) - rng.choice([0, 0, 0, 1])
    return pods, Quorum(count, (("x", min(roles.count("x"), count)),) * (rng.random() < 0.3))


def is_met(needed, pods):
    roles = Counter(one.gang.role for one in pods)
    return len(pods) >= needed.count and all(roles[role] >= n for role, n in needed.roles)


def can_be_placed(views, left, needed, placed=()):
    """Fill the first node in every way, and go on to the rest."""
    if is_met(needed, placed):
        return True
    if not views:
        return False
    view, *rest = views
    for one in left:
        if (found := fit(view, one)).fits:
            others = [other for other in left if other is not one]
            if can_be_placed([bind(view, one, found), *rest], others, needed, (*placed, one)):
                return True
    return can_be_placed(rest, left, needed, placed)


def is_placed_in_turn(views, pods, needed):
    index, placed = NodeIndex(views), []
    for one in pods:
        for best in index.best(one):
            index.put(bind(best.view, one, best.fit))
            placed.append(one)
    return is_met(needed, placed)


def test_a_gang_is_placed_exactly_when_it_can_be():
    seen = Counter()
    for seed in range(SEEDS):
        rng = Random(seed)
        views = [some_node(rng, name) for name in "abc"[: rng.randint(1, 3)]]
        pods, needed = some_gang(rng)
        index = NodeIndex(views)
        seating = finished(seat_gang(index, pods, needed))
        possible = can_be_placed(views, pods, needed)
        assert (not seating.lacking, seating.cut_short) == (possible, False), seed
        after = {view.node.name: view for view in views}
        for seat in seating.seats if possible else ():
            found = fit(after[seat.node], seat.pod)
            assert found.fits, seed
            after[seat.node] = bind(after[seat.node], seat.pod, found)
        assert [view.pods for view in index] == [view.pods for view in after.values()], seed
        assert not possible or is_met(needed, {seat.pod for seat in seating.seats}), seed
        seen[possible, possible and is_placed_in_turn(views, pods, needed)] += 1
    print(dict(seen))
    assert len(seen) == 3  # some cannot be placed, and some not one by one


def test_the_cause_is_that_of_a_node_where_the_pod_may_go():
    views, pods = [node("small", (2, 2)), node("large")], [pod("a", 4), pod("b", 4)]
    seating = finished(
        seat_gang(NodeIndex(views), pods, Quorum(2), {"default/b": frozenset(["small"])})
    )
    assert seating.why(Quorum(2)).startswith(
        "1 of the 2 pods that it needs fits; for the next, OutOfcpu on small"
    )


def test_too_many_unlike_pods_are_not_searched_and_that_is_said():
    pods = [pod(f"p{n}", 1 + n / 100) for n in range(MAX_KINDS + 1)]
    seating = finished(seat_gang(NodeIndex([node("a")]), pods, needed := Quorum(len(pods))))
    assert "as far as a search could tell" in seating.why(needed)
