"""Which pod replaces an evicted one, whether a plan still holds, and how it is followed by hand."""

import pytest
from msgspec.structs import replace

from numawise.cluster.gangs import Quorum, gangs_of
from numawise.cluster.view import node_views, without
from numawise.model.gang import Affiliation, Marker
from numawise.model.idset import IdSet
from numawise.model.pod import Constraints, Toleration
from numawise.planning.apply.by_hand import Await, Bind, Cordon, Evict, by_hand
from numawise.planning.apply.checks import what_changed, with_gangs_whole
from numawise.planning.apply.progress import about_to_evict, plan_of, pods_of
from numawise.planning.defrag.rules import Rules
from numawise.planning.defrag.search import let_in
from numawise.planning.defrag.steps import Step
from tests import cluster_files as files
from tests.placement.fleets import holding, node, pod


def replica(name, second=0, cpus=2, **fields):
    usual = {"uid": name, "controller": "ReplicaSet", "controller_uid": "set"}
    return pod(name, cpus, created=f"2026-01-01T00:00:{second:02}Z", **usual | fields)


def evicting(*pods, present=()):
    """A plan that evicts the pods from a, and binds their replacements to b in reverse."""
    steps = *(Step(one, "a", evicts=True) for one in pods), *(Step(p, "b") for p in pods[::-1])
    plan = plan_of(steps, 30)
    for index in range(len(pods)):
        plan = about_to_evict(plan, index, [*pods, *present])
    return plan


def test_a_replacement_is_new_since_the_eviction_even_within_one_second():
    old, twin, new = replica("old"), replica("twin", 5), replica("young", 5)
    assert pods_of(plan_of((Step(old, "a", True), Step(old, "b")), 30), [new]) == [None, None]
    plan = evicting(old, present=[twin])
    assert pods_of(plan, [old, twin, replica("older", 4)]) == [old, None]
    assert pods_of(plan, [twin, new]) == [None, new]


def test_a_stateful_sets_replacement_has_its_name():
    old = replica("kv-0", controller="StatefulSet")
    again = replace(old, uid="again")
    assert pods_of(evicting(old), [replica("kv-1", 1), again])[1] == again
    assert pods_of(evicting(old), [replica("kv-1", 1)])[1] is None


def test_a_bound_replacement_keeps_its_step():
    plan = evicting(replica("x"), replica("y"))
    first, second = replica("p", 1), replica("q", 1)
    assert pods_of(plan, [first, second])[2:] == [second, first]
    bound = replace(second, node_name="b")
    assert pods_of(plan, [replica("a", 1), first, bound])[2] == bound


HELD = ("web", "3"), ("db", "5")


def objects(*more, without=(), web=None, **spec):
    owner = {"kind": "ReplicaSet", "name": "web", "uid": "set", "controller": True}
    pods = {
        "web": files.pod("web", 3, on="a", metadata={"ownerReferences": [owner]} | (web or {})),
        "db": files.pod("db", 5, on="a"),
        "new": files.pod("new", 7),
    }
    pods = [one for name, one in pods.items() if name not in without] + list(more)
    for one in pods:
        one["metadata"]["uid"] = one["metadata"]["name"]
    held = [[(f"default/{n}/{n}", cpus)] * (n not in without) for n, cpus in HELD]
    return files.cluster(files.node("a", **spec), files.cnr("a", held=held), *pods)


@pytest.mark.parametrize(
    ("now", "why"),
    [
        (objects(), ""),
        (objects(files.pod("idle", on="a", containers=[{"name": "c"}]), files.pod("other")), ""),
        (objects(files.pod("late", 1, on="a")), "step 2 no longer fits on a: not now"),
        (objects(unschedulable=True), "step 2 no longer fits on a: the node is cordoned"),
        (objects(without=["web"]), "default/web has ended by itself"),
        (objects(without=["new"]), "default/new no longer waits"),
        (objects(without=["db"]), "no move is needed any more"),
        (objects(files.pod("new", 7, on="a"), without=["new", "db"]), "no move is needed any more"),
        (objects(files.pod("new", 7, on="b"), without=["new"]), "default/new was bound to b"),
        (
            objects(web={"annotations": {"numawise.io/do-not-move": "true"}}),
            "default/web may no longer move: opted out",
        ),
        (files.cluster(files.node("b")), "the node a has gone"),
    ],
)
def test_only_a_change_that_matters_stops_a_plan(now, why):
    before = objects()
    steps = let_in(node_views(before), [before.pods[-1]], Quorum(1), Rules(), 10_000).steps
    found = what_changed(now, Rules(), plan_of(steps, 30), steps, {})
    assert found.startswith(why)
    assert bool(found) == bool(why)


def test_a_plan_to_free_a_numa_node_must_still_free_it():
    web = (now := objects()).pods[0]
    steps = Step(web, "a", evicts=True), Step(web, "a")
    found = what_changed(now, Rules(), plan_of(steps, 30), steps, {"a": IdSet.of([0])})
    assert found == "NUMA 0 of a would no longer be left whole"


def fragmented(name):
    view = holding(node(name), replica(f"web-{name}"), pod("filler", 5), pod(f"db-{name}", 4))
    return without(view, [view.pods[1]])


def swap(view, new):
    web, name = view.pods[0], view.node.name
    return Step(web, name, evicts=True), Step(new, name), Step(web, name)


def test_a_gangs_bindings_are_brought_together():
    views = [fragmented("a"), fragmented("b")]
    members = [pod(f"g{n}", 7, gang=Affiliation(Marker.OURS, "g", size=2)) for n in (0, 1)]
    steps = *swap(views[0], members[0]), *swap(views[1], members[1])
    order = with_gangs_whole(views, steps, gangs_of(members, {}).values())
    assert [step.pod.name for step in order] == ["web-a", "web-b", "g0", "g1", "web-a", "web-b"]


def test_by_hand_the_waiting_pod_is_bound_while_every_node_with_room_is_cordoned():
    closed = replace(node("closed"), node=replace(node("closed").node, cordoned=True))
    views = [fragmented("a"), node("roomy"), node("tiny", cpus=(1, 1)), closed]
    new = pod("new", 7, uid="new")
    found = by_hand(views, swap(views[0], new), [new], (), "numawise")
    assert [type(one) for one in found.actions] == [Cordon, Evict, Bind, Await, Cordon, Await]
    assert (found.cordoned, found.caveats) == (("a", "roomy"), ())


def test_by_hand_it_is_said_what_cordons_cannot_force():
    view = fragmented("a")
    new = pod("new", 7, constraints=Constraints(tolerations=(Toleration(operator="Exists"),)))
    assert by_hand([view], swap(view, new), [], (), "numawise").caveats == (
        "Cordons cannot steer default/new, because of a toleration.",
        "Create default/new after the first command, and not before.",
        "Cordons cannot force step 2: once a is open, a scheduler may put default/web-a there"
        " before default/new.",
    )


def test_by_hand_a_gangs_nodes_are_opened_together():
    views = [fragmented("a"), fragmented("b")]
    members = [pod(f"g{n}", 7, gang=Affiliation(Marker.OURS, "g", size=2)) for n in (0, 1)]
    gangs = list(gangs_of(members, {}).values())
    steps = *swap(views[0], members[0]), *swap(views[1], members[1])
    found = by_hand(views, with_gangs_whole(views, steps, gangs), [], gangs, "numawise")
    assert found.actions[3] == Cordon(("a", "b"), lift=True)
    assert [one.pod.name for one in found.actions[4:6]] == ["g0", "g1"]
    assert [text for text in found.caveats if "gang" in text] == [
        "Cordons cannot force steps 3, 4: a gang is bound only together."
    ]


@pytest.mark.parametrize(("cpus", "doubts"), [((8, 1), 0), ((8, 8), 1)])
def test_by_hand_like_replicas_are_rivals_only_if_a_node_may_take_too_many(cpus, doubts):
    views = [holding(node("a"), old := replica("old")), node("b", cpus=cpus), node("c")]
    new = [pod(f"new-{n}", 7, scheduler_name="numawise") for n in range(3)]
    move = Step(old, "a", evicts=True), Step(old, "a")
    found = by_hand(views, (*move, *map(Step, new, "bcc")), [], (), "numawise")
    assert sum("before default/new" in text for text in found.caveats) == doubts


def test_by_hand_nobody_is_evicted_for_a_pod_that_would_still_wait():
    view = fragmented("a")
    new = pod("new", 7, uid="new", constraints=Constraints(unevaluated=("schedulingGates",)))
    found = by_hand([view], swap(view, new), [new], (), "numawise")
    assert not (found.actions or found.cordoned)
    assert "default/new would still wait" in found.caveats[0]


def test_by_hand_no_wait_counts_on_a_pod_that_is_leaving():
    view = fragmented("a")
    view = replace(view, pods=(view.pods[0], replace(view.pods[1], terminating=True)))
    new = pod("new", 7, uid="new", namespace="other")
    assert by_hand([view], swap(view, new), [new], (), "numawise").actions[-1].alike == 1


@pytest.mark.parametrize(("selector", "step"), [({}, 2), ({"matchLabels": {"app": "web"}}, 3)])
def test_a_new_neighbour_that_shuns_a_pod_of_the_plan_stops_it(selector, step):
    term = {"labelSelector": selector, "topologyKey": "zone"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    shy = files.pod("shy", on="a", containers=[{"name": "c"}], affinity=affinity)
    labelled = {"labels": {"zone": "z"}, "web": {"labels": {"app": "web"}}}
    before, now = objects(**labelled), objects(shy, **labelled)
    steps = let_in(node_views(before), [before.pods[-1]], Quorum(1), Rules(), 10_000).steps
    found = what_changed(now, Rules(), plan_of(steps, 30), steps, {})
    assert found == f"step {step} no longer fits on a: pod affinity or spread bars it"
