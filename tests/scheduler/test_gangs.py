"""A gang is bound whole or not at all. A node has 7 CPUs on NUMA 0 and 8 on NUMA 1."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from numawise.admission.accounting import release
from numawise.admission.engine import admit
from numawise.model.gang import Group, Marker
from numawise.placement.gang import seat_gang
from tests.builders import make_machine, make_node
from tests.cluster_files import pod
from tests.kube.fake_api import in_loop, until
from tests.scheduler.rig import scheduling
from tests.scheduler.test_ledger import OURS, report_of

EMPTY = 7, 8
ROOM = "numawise.scheduler.gangs.room"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(f"{ROOM}._ROUND_SECONDS", 0.01)
    monkeypatch.setattr("numawise.scheduler.gangs.queue._FIRST_PAUSE", 0.01)


def ours(gang, size):
    return {"labels": {"numawise.io/gang": gang}, "annotations": {"numawise.io/gang-size": size}}


async def create(cluster, gang, count, size=None, cpu=6, marker=None, first=0, **spec):
    metadata = marker or ours(gang, str(size or count))
    metadata |= {"creationTimestamp": f"2026-01-01T00:00:{ord(gang[0]) - ord('a'):02}Z"}
    names = (f"{gang}{n}" for n in range(first, first + count))
    return [await cluster.create(name, cpu=cpu, metadata=metadata, **spec) for name in names]


def running(cluster, document, node):
    """Store what the binding would."""
    name = document["metadata"]["name"]
    sent = (body for path, body in cluster.writes[::-1] if path == f"{name}/binding")
    annotations = (
        document["metadata"].get("annotations", {}) | next(sent)["metadata"]["annotations"]
    )
    metadata = document["metadata"] | {"annotations": annotations}
    cluster.put(
        "pods", document | {"metadata": metadata, "spec": document["spec"] | {"nodeName": node}}
    )


async def attempt(cluster, document, nodes=None):
    """Do as kube-scheduler does, once. Return the node, or else None."""
    reply = await cluster.filter(document, *(nodes or cluster.ledger.names()))
    for node in reply["NodeNames"][:1]:
        if not await cluster.bind(document["metadata"]["name"], node):
            running(cluster, document, node)
            return node
    return None


async def place(cluster, documents, nodes=lambda _: None):
    async def insist(document):
        while not (node := await attempt(cluster, document, nodes(document))):
            await asyncio.sleep(0.02)
        return node

    return await asyncio.wait_for(asyncio.gather(*map(insist, documents)), 30)


async def refusal(cluster, document):
    reply = await cluster.filter(document, *cluster.ledger.names())
    assert reply["NodeNames"] == []
    return " ".join({*reply["FailedAndUnresolvableNodes"].values(), *reply["FailedNodes"].values()})


async def says(cluster, document, words):
    async with asyncio.timeout(30):
        while words not in (said := await refusal(cluster, document)):
            await asyncio.sleep(0.02)
    return said


async def delete(cluster, *names):
    for name in names:
        cluster.delete(name)
    await until(lambda: cluster.ledger.pods.keys().isdisjoint(names))


@asynccontextmanager
async def two_nodes():
    async with scheduling(x=EMPTY, y=EMPTY) as cluster:
        yield cluster


@in_loop
async def test_none_is_bound_until_the_last_has_been_brought():
    async with two_nodes() as cluster:
        early = await create(cluster, "a", 2, size=3)
        assert "it needs 3 pods, and lacks 1" in await refusal(cluster, early[0])
        assert "lacks 1" in await cluster.bind("a0", "x")
        (last,) = await create(cluster, "a", 1, size=3, first=2)
        held = asyncio.gather(*(attempt(cluster, one) for one in early))
        await asyncio.sleep(0.1)
        assert not held.done() and not cluster.wrote("binding")
        assert await attempt(cluster, last) and all(await held)
        assert sorted(cluster.wrote("binding")) == ["a0", "a1", "a2"]
        assert cluster.metric("gang_attempts_total", result="bound") == 1
        assert (cluster.metric("holds"), cluster.metric("gangs_waiting")) == (0, 0)


@in_loop
async def test_the_second_gang_holds_nothing_and_follows_the_first():
    async with two_nodes() as cluster:
        first, second = await create(cluster, "a", 3), await create(cluster, "b", 3)
        said = await refusal(cluster, second[0])
        assert "1 of the 3 pods that it needs fits" in said and "cpu: need 6" in said
        await place(cluster, first)
        assert await place(cluster, [await cluster.create("lone", cpu=6)])
        assert cluster.metric("holds") == 0
        await delete(cluster, "a0", "a1", "a2")
        await until(lambda: cluster.metric("holds") == 3)
        await place(cluster, second)


@in_loop
async def test_members_beyond_the_minimum_and_replacements_go_one_by_one():
    async with two_nodes() as cluster:
        pods = await create(cluster, "a", 5, size=2)
        await place(cluster, pods[:4])
        assert "gang" not in await refusal(cluster, pods[4])
        await delete(cluster, "a0")
        cluster.put("pods", cluster.kind("pods").objects["a1"] | {"status": succeeded()})
        await delete(cluster, "a2")
        assert await attempt(cluster, pods[4])
        await delete(cluster, "a3")
        assert await attempt(cluster, (await create(cluster, "a", 1, size=2, first=5))[0])


def succeeded():
    state = {"terminated": {"finishedAt": "2026-01-02T00:00:00Z"}}
    return {"phase": "Succeeded", "containerStatuses": [{"name": "app", "state": state}]}


@in_loop
async def test_a_member_that_kube_scheduler_never_brings_releases_all(monkeypatch):
    monkeypatch.setattr("numawise.scheduler.gangs.attempt.ARRIVAL_SECONDS", 0.2)
    monkeypatch.setattr("numawise.scheduler.gangs.queue._FIRST_PAUSE", 60)
    async with two_nodes() as cluster:
        pods = await create(cluster, "a", 2)
        assert await attempt(cluster, pods[0]) is None
        assert "did not bring pod a1" in await refusal(cluster, pods[0])
        assert not cluster.wrote("binding") and cluster.metric("holds") == 0


@pytest.mark.parametrize("case", ["ahead", "behind", "refused once", "refused again and again"])
@in_loop
async def test_room_is_kept_while_kube_scheduler_tries_the_pods_ahead(case, monkeypatch):
    monkeypatch.setattr("numawise.scheduler.gangs.attempt._LOOK_SECONDS", 0.01)
    monkeypatch.setattr("numawise.scheduler.gangs.queue._FIRST_PAUSE", 1000)
    monkeypatch.setattr("numawise.scheduler.ledger.backlog._RECENT_SECONDS", 1000)
    async with scheduling(x=EMPTY, y=EMPTY) as cluster:
        others = await cluster.too_large() if case == "ahead" else None
        member, _ = await create(cluster, "a", 2)
        await until(lambda: cluster.metric("holds") == 2)
        for _ in range(8 * (case == "refused again and again")):
            await cluster.filter(member, "x", "y")
        others = others or await cluster.too_large()
        if case.startswith("refused"):
            await cluster.filter(member, "x", "y")
        for one in others:
            await cluster.filter(one, "x", "y")
        monkeypatch.setattr("numawise.scheduler.gangs.attempt.ARRIVAL_SECONDS", 0.1)
        if case in ("ahead", "refused once"):
            await asyncio.sleep(0.3)
            assert cluster.metric("holds") == 2
            monkeypatch.setattr("numawise.scheduler.ledger.backlog._RECENT_SECONDS", 0)
        await until(lambda: cluster.metric("holds") == 0)


@in_loop
async def test_a_member_that_is_deleted_releases_all():
    async with two_nodes() as cluster:
        pods = await create(cluster, "a", 2)
        held = asyncio.ensure_future(attempt(cluster, pods[0]))
        await until(lambda: cluster.metric("holds") == 2)
        await delete(cluster, "a1")
        assert await held is None
        assert not cluster.wrote("binding") and cluster.metric("holds") == 0


@in_loop
async def test_a_plan_gives_way_to_rules_that_only_kube_scheduler_knows():
    volume = {"volumes": [{"persistentVolumeClaim": {}}]}
    async with scheduling(x=(7, 0), y=(7, 0), z=(7, 0)) as cluster:
        pods = await create(cluster, "a", 3, **volume)
        zones = {"a0": ["z"], "a1": ["x", "z"], "a2": ["x", "y"]}
        assert await place(cluster, pods, lambda p: zones[p["metadata"]["name"]]) == ["z", "x", "y"]


@in_loop
async def test_no_other_pod_is_bound_into_a_planned_gangs_room():
    async with scheduling(x=EMPTY) as cluster:
        pods, _ = await create(cluster, "a", 2), await cluster.create("lone", cpu=3)
        await until(lambda: cluster.metric("holds") == 2)
        assert "held for the gang default/a" in await cluster.bind("lone", "x")
        await place(cluster, pods)


@in_loop
async def test_a_preemptor_does_not_count_on_a_planned_gangs_room():
    async with scheduling(x=EMPTY) as cluster:
        pods, urgent = await create(cluster, "a", 2), await cluster.create("urgent", priority=9)
        await until(lambda: cluster.metric("holds") == 2)
        assert not (await cluster.filter(urgent, "x"))["NodeNames"]
        assert not cluster.ledger.reservations.of("urgent")
        assert await place(cluster, pods) == ["x", "x"]
        await until(lambda: "urgent" in cluster.wrote("status"))  # it may now evict them


@pytest.mark.parametrize("nodes", [{"x": (7, 0), "y": (7, 0)}, {"x": EMPTY}])
@in_loop
async def test_no_member_is_bound_if_any_would_take_a_preemptors_room(nodes, monkeypatch):
    monkeypatch.setattr("numawise.scheduler.gangs.queue._FIRST_PAUSE", 60)
    async with scheduling(**nodes) as cluster:
        pods, _ = await create(cluster, "a", 2), await cluster.create("p", cpu=5)
        await until(lambda: cluster.metric("holds") == 2)
        seats = [cluster.ledger.reservations.of(name).node for name in ("a0", "a1")]
        for one, node in zip(pods, seats, strict=True):
            assert (await cluster.filter(one, *nodes))["NodeNames"] == [node]
        cluster.ledger.reservations.reserve_for_preemptor(cluster.ledger.pods["p"], "x", 1e12)
        errors = await asyncio.gather(*map(cluster.bind, ("a0", "a1"), seats))
        assert all("its room on x was taken" in error for error in errors)
        assert not cluster.wrote("binding")


@in_loop
async def test_a_preemptor_that_comes_while_a_gang_is_being_bound_does_not_split_it(monkeypatch):
    monkeypatch.setattr("numawise.scheduler.gangs.queue._FIRST_PAUSE", 60)
    async with scheduling(x=EMPTY) as cluster:
        pods, _ = await create(cluster, "a", 2), await cluster.create("p", cpu=5)
        ledger, assume = cluster.ledger, cluster.ledger.assume

        def assume_and_preempt(bound, now):
            assume(bound, now)
            ledger.reservations.reserve_for_preemptor(ledger.pods["p"], "x", 1e12)

        monkeypatch.setattr(ledger, "assume", assume_and_preempt)
        await until(lambda: cluster.metric("holds") == 2)
        for one in pods:
            assert (await cluster.filter(one, "x"))["NodeNames"] == ["x"]
        assert await asyncio.gather(cluster.bind("a0", "x"), cluster.bind("a1", "x")) == ["", ""]
        assert not ledger.is_ready(ledger.reservations.of("p"))


@in_loop
async def test_a_binding_that_fails_leaves_the_gang_first_in_line():
    async with two_nodes() as cluster:
        pods = await create(cluster, "b", 4)
        cluster.denied["b3/binding"] = 403
        rest = asyncio.ensure_future(place(cluster, pods))
        await until(lambda: cluster.metric("gang_attempts_total", result="released"))
        lone = await cluster.create("lone", cpu=6)
        await until(lambda: cluster.ledger.reservations.booked_nodes)
        assert await attempt(cluster, lone) is None
        cluster.denied.clear()
        assert sorted(await rest) == ["x", "x", "y", "y"]


@pytest.mark.parametrize(
    ("marker", "cause"),
    [
        (ours("a", "many"), "numawise.io/gang-size"),
        ({"labels": {"scheduling.x-k8s.io/pod-group": "a"}}, "is not found"),
    ],
)
@in_loop
async def test_a_malformed_group_affects_only_its_own_pods(marker, cause):
    async with two_nodes() as cluster:
        (bad,) = await create(cluster, "a", 1, marker=marker)
        await says(cluster, bad, cause)
        await place(cluster, await create(cluster, "b", 4))


@in_loop
async def test_a_pod_group_is_watched_only_once_a_pod_names_one():
    async with two_nodes() as cluster:
        assert "podgroups" not in cluster.kinds
        pods = await create(
            cluster, "a", 2, marker={"labels": {"scheduling.x-k8s.io/pod-group": "g"}}
        )
        cluster.put("podgroups", {"metadata": {"name": "g"}, "spec": {"minMember": 3}})
        await says(cluster, pods[0], "lacks 1")
        cluster.put("podgroups", {"metadata": {"name": "g"}, "spec": {"minMember": 2}})
        await place(cluster, pods)


async def fill(cluster, *priorities):
    names = [f"low{n}" for n in range(len(priorities))]
    for name, priority in zip(names, priorities, strict=True):
        await place(cluster, [await cluster.create(name, cpu=5, priority=priority)])
    await until(lambda: all(cluster.ledger.pods[name].node_name for name in names))


@in_loop
async def test_small_pods_do_not_starve_a_gang(monkeypatch):
    monkeypatch.setattr(f"{ROOM}.PATIENCE_SECONDS", 0.1)
    async with two_nodes() as cluster:
        await fill(cluster, 0, 0, 0, 0)
        pods = await create(cluster, "a", 4)
        await says(cluster, pods[0], "room is kept as pods end")
        for n in range(3):
            await delete(cluster, f"low{n}")
            assert "held for the gang" in await refusal(
                cluster, await cluster.create(f"s{n}", cpu=4)
            )
        assert await attempt(cluster, await cluster.create("tiny", cpu=1))
        assert await attempt(
            cluster, await cluster.create("urgent", cpu=4, priority=5, preemptionPolicy="Never")
        )
        await delete(cluster, "urgent", "low3")
        await place(cluster, pods)
        assert not cluster.wrote("eviction")


@in_loop
async def test_the_room_of_terminating_pods_goes_to_the_gang_that_waits_for_it():
    async with two_nodes() as cluster:
        await fill(cluster, 0, 0, 0, 0)
        pods = await create(cluster, "a", 2)
        for name in "low0", "low3":
            stored = cluster.kind("pods").objects[name]
            leaving = stored["metadata"] | {"deletionTimestamp": "2026-01-01T00:00:00Z"}
            cluster.put("pods", stored | {"metadata": leaving})
        await says(cluster, pods[0], "room is kept as pods end")
        await delete(cluster, "low0")
        assert not await attempt(cluster, await cluster.create("lone", cpu=5))
        await delete(cluster, "low3")
        await place(cluster, pods)


@in_loop
async def test_no_room_is_kept_for_a_gang_that_can_never_fit(monkeypatch):
    monkeypatch.setattr(f"{ROOM}.PATIENCE_SECONDS", 0)
    async with two_nodes() as cluster:
        await says(cluster, (await create(cluster, "a", 5))[0], "4 of the 5")
        await asyncio.sleep(0.1)
        await fill(cluster, 0, 0, 0, 0)


@pytest.mark.parametrize(("size", "victims"), [(2, ["low1", "low3"]), (4, [])])
@in_loop
async def test_a_gang_preempts_for_all_of_it_or_not_at_all(size, victims):
    async with two_nodes() as cluster:
        await fill(cluster, 2, 1, 9, 1)
        pods = await create(cluster, "a", size, priority=5)
        assert (
            await cluster.call(
                "preempt",
                {"Pod": pods[0], "NodeNameToMetaVictims": {"x": {"Pods": [{"UID": "low0"}]}}},
            )
        )["NodeNameToMetaVictims"] == {}
        await says(cluster, pods[0], "room is being made" if victims else "0 of the 4")
        await until(lambda: len(cluster.wrote("eviction")) >= len(victims))
        await asyncio.sleep(0.1)
        assert sorted(cluster.wrote("eviction")) == victims
        for name in victims:
            await delete(cluster, name)
            assert not await attempt(
                cluster, await cluster.create(f"again-{name}", cpu=5, priority=1)
            )
        if victims:
            await place(cluster, pods)


@pytest.mark.parametrize(("lone", "victims"), [(1, ["low0"]), (9, ["a0", "a1", "a2"])])
@in_loop
async def test_a_victims_whole_gang_counts_as_lost_and_goes_with_it(lone, victims):
    async with two_nodes() as cluster:
        await place(cluster, await create(cluster, "a", 3, priority=1))
        await fill(cluster, lone)
        await refusal(cluster, await cluster.create("p", cpu=6, priority=5))
        await until(lambda: cluster.metric("preemptions_total"))
        assert sorted(cluster.wrote("eviction")) == victims


@in_loop
async def test_kube_schedulers_own_preemption_breaks_no_gang_by_halves():
    async with two_nodes() as cluster:
        nodes = await place(cluster, await create(cluster, "a", 4, priority=1))
        await until(lambda: all(one.node_name for one in cluster.ledger.pods.values()))
        proposed = {nodes[0]: {"Pods": [{"UID": "a0"}]}}
        body = {
            "Pod": await cluster.create("p", cpu=6, priority=5),
            "NodeNameToMetaVictims": proposed,
        }
        assert (await cluster.call("preempt", body))["NodeNameToMetaVictims"] == {}
        await until(lambda: cluster.metric("preemptions_total"))
        assert len(cluster.wrote("eviction")) == 4


@in_loop
async def test_of_two_gangs_that_are_stuck_half_bound_the_younger_gives_way(monkeypatch):
    monkeypatch.setattr(f"{ROOM}.PATIENCE_SECONDS", 0.1)
    async with scheduling(x=(1, 2), y=(1, 2)) as cluster:
        for gang, node in ("a", "x"), ("b", "y"):
            await create(cluster, gang, 2, size=3, on=node)
        await create(cluster, "b", 1, size=3, first=2)
        await create(cluster, "a", 1, size=3, first=2)
        await until(lambda: cluster.metric("preemptions_total"))
        await asyncio.sleep(0.1)
        assert sorted(cluster.wrote("eviction")) == ["b0", "b1"]


@in_loop
async def test_a_later_gang_does_not_preempt_its_way_into_kept_room(monkeypatch):
    monkeypatch.setattr(f"{ROOM}.PATIENCE_SECONDS", 0.1)
    async with two_nodes() as cluster:
        await fill(cluster, 5, 5, 5, 5)
        await place(cluster, [await cluster.create("tiny", cpu=1)])
        pods = await create(cluster, "a", 4, priority=5)
        await says(cluster, pods[0], "room is kept as pods end")
        await delete(cluster, "low0", "low1")
        later = await create(cluster, "b", 2, priority=5)
        await asyncio.sleep(0.3)
        assert "kept for another gang" in await refusal(cluster, later[0])
        await delete(cluster, "low2", "low3")
        await place(cluster, pods)


@pytest.mark.parametrize(("job", "is_placed"), [("first", True), ("second", False)])
@in_loop
async def test_a_jobs_last_pod_runs_after_the_others_have_succeeded(job, is_placed):
    def of_job(uid):
        marker = ours("a", "3")
        return marker | {"labels": marker["labels"] | {"batch.kubernetes.io/controller-uid": uid}}

    async with two_nodes() as cluster:
        await place(cluster, await create(cluster, "a", 3, marker=of_job("first")))
        for name in "a0", "a1", "a2":
            cluster.put("pods", cluster.kind("pods").objects[name] | {"status": succeeded()})
        (last,) = await create(cluster, "a", 1, marker=of_job(job), first=3)
        assert bool(await attempt(cluster, last)) == is_placed


@in_loop
async def test_a_gang_preempts_once_a_report_has_ended_its_doubt():
    """If `old` had left when `new` came, NUMA 1 is empty. The report shows that it had not."""
    async with scheduling(n=EMPTY) as cluster:
        ledger, state = cluster.ledger, make_node(make_machine([8, 8]))
        for name in "stays", "old":
            await cluster.create(name, cpu=3, on="n", priority=9)
            state = admit(state, ledger.pods[name]).state
        ledger.put_liveness("n", True)
        ledger.put_report(OURS, "n", report_of(state), 0)
        ledger.put_pod(replace(ledger.pods["old"], terminating=True), 0)
        await cluster.create("new", cpu=3, on="n")
        await delete(cluster, "old")
        (member,) = await create(cluster, "a", 1, cpu=7, priority=5)
        await says(cluster, member, "0 of the 1")
        await asyncio.sleep(0.1)
        assert not cluster.wrote("eviction")
        state = release(admit(state, ledger.pods["new"]).state, "old")
        ledger.put_report(OURS, "n", report_of(state), 0)
        await until(lambda: cluster.wrote("eviction") == ["new"])


@in_loop
async def test_room_is_kept_on_nodes_that_are_not_offered_as_they_are_full(monkeypatch):
    monkeypatch.setattr(f"{ROOM}.PATIENCE_SECONDS", 0.3)
    async with two_nodes() as cluster:
        for name in "low0", "low1":
            assert await attempt(cluster, await cluster.create(name, cpu=6), ["y"])
        for member in await create(cluster, "a", 4, volumes=[{"persistentVolumeClaim": {}}]):
            assert not await attempt(cluster, member, ["x"])
        await until(lambda: set(cluster.ledger.reservations.booked_nodes) == {"x", "y"})


@in_loop
async def test_a_gang_preempts_on_full_nodes_that_kube_scheduler_proposes():
    async with scheduling(x=EMPTY, y=EMPTY, z=EMPTY) as cluster:
        for name in "y0", "y1", "z0", "z1":
            assert await attempt(cluster, await cluster.create(name, cpu=6), [name[0]])
        volume = {"volumes": [{"persistentVolumeClaim": {}}]}
        pods = await create(cluster, "a", 3, size=4, priority=5, **volume)
        for member in pods:
            assert not await attempt(cluster, member, ["x"])
        pods += await create(cluster, "a", 1, size=4, first=3, priority=5, **volume)
        assert not await attempt(cluster, pods[3], ["x"])
        for member in pods:
            proposed = {"z": {"Pods": [{"UID": "z0"}]}}
            await cluster.call("preempt", {"Pod": member, "NodeNameToMetaVictims": proposed})
        await until(lambda: cluster.metric("preemptions_total"))
        assert sorted(cluster.wrote("eviction")) == ["z0", "z1"]


@in_loop
async def test_a_gang_with_volumes_evicts_nobody_where_it_may_not_go():
    async with two_nodes() as cluster:
        for name in "x0", "x1", "y0", "y1":
            document = await cluster.create(name, cpu=6, priority=int(name[0] == "y"))
            assert await attempt(cluster, document, [name[0]])
        pods = await create(cluster, "a", 2, priority=5, volumes=[{"persistentVolumeClaim": {}}])
        await asyncio.sleep(0.3)
        for member in pods:
            proposed = {"y": {"Pods": [{"UID": "y0"}]}}
            await cluster.call("preempt", {"Pod": member, "NodeNameToMetaVictims": proposed})
        await until(lambda: cluster.metric("preemptions_total"))
        assert sorted(cluster.wrote("eviction")) == ["y0", "y1"]


@in_loop
async def test_a_plan_that_fails_holds_up_no_other_gang(monkeypatch):
    def failing(index, pods, *arguments, **options):
        assert pods[0].name != "a0"
        return seat_gang(index, pods, *arguments, **options)

    monkeypatch.setattr("numawise.scheduler.gangs.queue.seat_gang", failing)
    async with two_nodes() as cluster:
        await says(cluster, (await create(cluster, "a", 2))[0], "its plan failed")
        await place(cluster, await create(cluster, "b", 2))


@in_loop
async def test_an_operators_last_worker_is_replaced_after_the_others_have_succeeded():
    async with two_nodes() as cluster:
        group = Group(Marker.JOB_SET, "default", "set", 2)
        marker = {"labels": {"jobset.sigs.k8s.io/jobset-name": "set"}}
        done, last = await create(cluster, "a", 2, marker=marker)
        cluster.ledger.roster.put_groups("test", [group])
        cluster.put("pods", done | {"status": succeeded()})
        await until(lambda: "a0" not in cluster.ledger.pods)
        await place(cluster, [last])


@in_loop
async def test_a_member_that_our_watch_has_yet_to_bring_preempts_nobody_by_itself():
    async with two_nodes() as cluster:
        await fill(cluster, 1, 1, 1, 1)
        cluster.kind("pods").silent = True
        early = pod("a0", 6, schedulerName="numawise", priority=5, metadata=ours("a", "2"))
        proposed = {cluster.ledger.node_of("low0"): {"Pods": [{"UID": "low0"}]}}
        body = {"Pod": cluster.put("pods", early), "NodeNameToMetaVictims": proposed}
        assert (await cluster.call("preempt", body))["NodeNameToMetaVictims"] == {}


@in_loop
async def test_a_member_that_goes_during_its_binding_stays_gone(monkeypatch):
    async with scheduling(a=EMPTY) as cluster:
        await create(cluster, "g", 2, size=3)
        stays = cluster.ledger.pods["g1"]

        async def goes_meanwhile(*_, **__):
            cluster.delete("g0")
            await until(lambda: "g0" not in cluster.ledger.pods)
            return "its claims are not allocated"

        monkeypatch.setattr("numawise.scheduler.dra.guard.Guard.objection", goes_meanwhile)
        assert await cluster.bind("g0", "a")
        assert [one.name for one in cluster.ledger.roster.of(stays).waiting] == ["g1"]


@in_loop
async def test_a_member_that_goes_during_its_plan_is_forgotten(monkeypatch):
    monkeypatch.setattr("numawise.scheduler.service._TICKS_PER_HOUSEKEEPING", 1)
    async with scheduling(a=EMPTY) as cluster:

        def goes_meanwhile(*args, **options):
            cluster.delete("g0")
            while "g0" in cluster.ledger.pods:
                yield
            return (yield from seat_gang(*args, **options))

        monkeypatch.setattr("numawise.scheduler.gangs.queue.seat_gang", goes_meanwhile)
        await create(cluster, "g", 2)
        await until(lambda: cluster.metric("gang_attempts_total", result="released"))
        await until(lambda: "g0" not in cluster.scheduler._waiting)
