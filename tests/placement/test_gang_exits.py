"""The pods that leave for a gang are enough, are all needed, and cost no more than they must."""

from itertools import count
from random import Random

import pytest
from msgspec.structs import replace

from numawise.cluster.gangs import gangs_of, lost_with
from numawise.cluster.view import node_views, without
from numawise.formats.objects.pods import parse_pod
from numawise.model.cluster import DisruptionBudget
from numawise.model.gang import Affiliation, Marker
from numawise.model.job import finished
from numawise.model.selector import Requirement
from numawise.placement.fit import bind, fit, fit_together
from numawise.placement.gang import seat_gang
from numawise.placement.gang_exits import clear_for
from numawise.placement.index.nodes import NodeIndex
from numawise.placement.preemption import within_budgets
from tests.cluster_files import cluster, node, nrt, pod

BUDGET = DisruptionBudget(
    name="b", namespace="default", selector=(Requirement("guarded", "Exists"),), allowed=1
)


def made(name, cpu, **fields):
    return replace(parse_pod(pod(name, cpu)), **fields)


def scene(rng):
    names, views = count(), []
    for name in "abcd"[: rng.randint(2, 4)]:
        (view,) = node_views(cluster(node(name), nrt(name)))
        for _ in range(6):
            gang = rng.choice([None, None, "v", "w"])
            one = made(
                f"p{next(names)}",
                rng.randint(1, 5),
                priority=1 if gang else rng.randint(0, 3),
                labels=(("guarded", ""),) * (rng.random() < 0.2),
                gang=gang and Affiliation(Marker.OURS, gang, 2),
            )
            view = bind(view, one, found) if (found := fit(view, one)).fits else view
        views.append(view)
    size = rng.randint(2, 4)
    own = Affiliation(Marker.OURS, "new", size)
    members = [made(f"m{n}", rng.choice([3, 6]), gang=own) for n in range(size)]
    gangs = gangs_of([*members, *(one for view in views for one in view.pods)], {})
    return views, {key[2]: gang for key, gang in gangs.items()}


def after(views, keys):
    return [without(view, [one for one in view.pods if one.key in keys]) for view in views]


def fits(gang, views):
    return not finished(seat_gang(NodeIndex(views), gang.waiting, gang.needed)).lacking


@pytest.mark.parametrize("seed", range(40))
def test_on_generated_clusters(seed):
    views, gangs = scene(Random(seed))
    gang = gangs["new"]
    costs = {one.key: one.priority for view in views for one in view.pods if one.priority < 3}

    def lost(pods):
        return lost_with(pods, lambda one: gangs[one.gang.name])

    def is_enough(found, keys):
        by_name = {view.node.name: view for view in after(views, keys)}
        return all(fit_together(by_name[name], pods) for name, pods in found.seats.items())

    found = finished(clear_for(gang, views, {}, costs, lost))
    assert bool(found) == fits(gang, after(views, costs))
    if found:
        keys = {one.key for one in found.leaving}
        assert sum(map(len, found.seats.values())) == gang.needed.count
        assert is_enough(found, keys) and keys <= costs.keys()
        assert {one.key for one in lost(found.leaving)} == keys
        assert not any(is_enough(found, keys - {p.key}) for p in found.leaving if not p.gang)
        cheaper = {key for key in costs if keys and costs[key] < max(map(costs.get, keys))}
        assert not (keys and fits(gang, after(views, cheaper)))
    if guarded := finished(clear_for(gang, views, {}, costs, lost, [BUDGET])):
        assert within_budgets(guarded.leaving, [BUDGET])
        assert is_enough(guarded, {one.key for one in guarded.leaving})
