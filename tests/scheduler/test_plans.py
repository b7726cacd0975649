"""The scheduler follows a stored plan.

On node a, `web` has 3 of NUMA 0's 7 CPUs, and `db` 5 of NUMA 1's 8. `new` needs 7.
"""

import json
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec
import pytest

from numawise.formats.objects.plans import decode_plan, stored_spec
from tests.kube.fake_api import in_loop, status, until
from tests.scheduler.rig import Cluster, scheduling
from tests.scheduler.test_gangs import EMPTY, attempt, create, delete, place, refusal

SAMPLE = Path(__file__).parent / "stored" / "defrag-plan-1.json"
ACKNOWLEDGED = {"phase": "Acknowledged", "observedGeneration": 1}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("numawise.scheduler.plans._ROUND_SECONDS", 0.005)
    monkeypatch.setattr("numawise.scheduler.waiting._AFTER_REPLY", 0)
    monkeypatch.setattr("numawise.scheduler.service._TICK_SECONDS", 0.005)


def sample(name="plan", **spec):
    plan = json.loads(SAMPLE.read_text())
    return plan | {"metadata": plan["metadata"] | {"name": name}, "spec": plan["spec"] | spec}


def owned(second=0, controller="set"):
    owner = {"kind": "ReplicaSet", "name": "web", "uid": controller, "controller": True}
    return {"ownerReferences": [owner], "creationTimestamp": f"2026-01-01T00:00:{second:02}Z"}


def sent(cluster, ending):
    return [body for path, body in cluster.writes if path.endswith(ending)]


async def store(cluster, plan):
    """Store the plan, and the scheduler's answer as the API server would."""
    path = f"defragplans/{plan['metadata']['name']}/status"
    cluster.put("defragplans", plan)
    await until(lambda: sent(cluster, path))
    return cluster.put("defragplans", plan | {"status": sent(cluster, path)[0]["status"]})["status"]


@asynccontextmanager
async def fragmented(**more):
    async with scheduling(a=EMPTY, **more) as cluster:
        await attempt(cluster, await cluster.create("web", cpu=3, metadata=owned()), ["a"])
        await attempt(cluster, await cluster.create("db", cpu=5), ["a"])
        yield cluster


def numa(cluster, name):
    (binding,) = sent(cluster, f"{name}/binding")
    return binding["metadata"]["annotations"]["numawise.io/numa-nodes"]


def test_the_stored_form_of_revision_1_is_read_and_written():
    plan = decode_plan(SAMPLE.read_bytes()).plan()
    assert plan.waiting == {"new"}
    assert json.loads(msgspec.json.encode(stored_spec(plan, 0))) == sample()["spec"]
    assert decode_plan(json.dumps(sample(expirySeconds=10**9)).encode()).plan().seconds == 300


@in_loop
async def test_each_pod_goes_to_its_node_in_its_turn_and_is_woken_for_it():
    async with fragmented(b=(3, 3)) as cluster:
        new = await cluster.create("new", cpu=7)
        assert (await store(cluster, sample()))["phase"] == "Acknowledged"
        again = await cluster.create("again", cpu=3, metadata=owned())
        await delete(cluster, "web")
        assert "the plan plan binds the pod to a, as its step 3" in await refusal(cluster, again)
        assert "ReservedForPlan" in await cluster.bind("again", "b")
        assert not sent(cluster, "again/status")
        await until(lambda: sent(cluster, "new/status"))
        assert await attempt(cluster, new) == "a"
        await until(lambda: sent(cluster, "again/status"))
        assert await attempt(cluster, again) == "a"
        assert (numa(cluster, "new"), numa(cluster, "again")) == ("0", "1")


@in_loop
async def test_only_pods_that_would_spoil_the_plan_and_do_not_outrank_it_are_kept_out():
    async with fragmented() as cluster:
        await cluster.create("new", cpu=7)
        await store(cluster, sample(priority=5))
        await delete(cluster, "web")
        for name, metadata, cpu in (
            ("stranger", owned(1, "other"), 3),
            ("larger", owned(1), 4),
            ("older", owned() | {"creationTimestamp": "2025-01-01T00:00:00Z"}, 3),
            ("elsewhere", owned(1) | {"namespace": "other"}, 3),
        ):
            one = await cluster.create(name, cpu=cpu, metadata=metadata, priority=5)
            assert "the room is held for the plan plan" in await refusal(cluster, one)
            assert not cluster.ledger.reservations.of(name)  # though it could preempt db
        assert await attempt(cluster, await cluster.create("idle", containers=[{"name": "c"}]))
        assert await attempt(cluster, await cluster.create("urgent", cpu=3, priority=6))


@in_loop
async def test_a_planned_pod_preempts_nobody():
    async with fragmented() as cluster:
        new = await cluster.create("new", cpu=7, priority=9)
        await store(cluster, sample(priority=9))
        await refusal(cluster, new)
        assert await cluster.scheduler.review(cluster.ledger.pods["new"], {"a": ["web"]}) == {}
        assert not cluster.ledger.reservations.of("new")


@in_loop
async def test_a_restarted_scheduler_holds_the_room_from_its_first_answer():
    before = Cluster()
    before.put("defragplans", sample() | {"status": ACKNOWLEDGED})
    async with scheduling(cluster=before, a=(7, 3)) as cluster:
        new = await cluster.create("new", cpu=7)
        assert "held for the plan" in await refusal(cluster, await cluster.create("other", cpu=1))
        again = await cluster.create("again", cpu=3, metadata=owned(1))
        assert "as its step 3" in await refusal(cluster, again)
        assert await attempt(cluster, new) == "a"


@in_loop
async def test_an_expired_plan_is_deleted_and_its_pods_are_retried():
    async with fragmented() as cluster:
        await cluster.create("new", cpu=7)
        await store(cluster, sample())
        again = await cluster.create("again", cpu=3, metadata=owned(1))
        await refusal(cluster, again)
        last = sample(expirySeconds=0) | {"metadata": {"name": "plan", "generation": 2}}
        version = cluster.put("defragplans", last)["metadata"]["resourceVersion"]
        await until(lambda: sent(cluster, "defragplans/plan") and sent(cluster, "again/status"))
        assert sent(cluster, "defragplans/plan")[0]["preconditions"] == {"resourceVersion": version}
        assert sent(cluster, "again/status")[0]["status"] == {"nominatedNodeName": None}
        assert await attempt(cluster, again) == "a"


@in_loop
async def test_plans_that_clash_or_cannot_be_read_are_refused():
    async with fragmented() as cluster:
        await store(cluster, sample())
        apart = [step | {"node": "b"} for step in sample()["spec"]["steps"]]
        for plan, why in (
            (sample("same-node"), "the plan plan is under way on a"),
            (sample("same-pods", steps=apart), "for pods of the same workload"),
            (sample("newer", revision=2), "cannot read it: revision: 2 is newer than 1"),
        ):
            answer = await store(cluster, plan)
            assert answer["phase"] == "Refused"
            assert why in answer["message"]
        assert cluster.ledger.reservations.agenda("a").plan == "plan"


@in_loop
async def test_above_100_nodes_a_planned_pod_is_nominated():
    others = {f"n{n}": (3, 3) for n in range(110)}
    async with fragmented(**others) as cluster:
        await store(cluster, sample(stepsDone=2))
        again = await cluster.create("again", cpu=3, metadata=owned(1))
        assert await attempt(cluster, again, list(others)[:100]) is None
        await until(lambda: sent(cluster, "again/status"))
        assert sent(cluster, "again/status")[-1]["status"] == {"nominatedNodeName": "a"}


@in_loop
async def test_a_gang_is_bound_together_in_its_turn():
    async with fragmented(b=(7, 3)) as cluster:
        evict, new, web = sample()["spec"]["steps"]
        members = await create(cluster, "g", 2, cpu=7)
        seats = [new | {"uid": "g0", "node": "b"}, new | {"uid": "g1"}]
        await store(cluster, sample(steps=[evict, *seats, web]))
        assert "the plan plan is making room for it" in await refusal(cluster, members[0])
        again = await cluster.create("again", cpu=3, metadata=owned(1))
        await delete(cluster, "web")
        assert await place(cluster, [again, *members]) == ["a", "b", "a"]
        assert cluster.wrote("binding")[-1] == "again"


@in_loop
async def test_a_numa_node_that_is_being_freed_stays_free_until_the_plan_ends():
    async with fragmented(b=EMPTY) as cluster:
        evict, _, web = sample()["spec"]["steps"]
        await store(cluster, sample(steps=[evict, web | {"node": "b"}]))
        await delete(cluster, "web")
        other = await cluster.create("other", cpu=1)
        assert await attempt(cluster, other, ["a"]) is None
        cluster.kind("defragplans").delete("plan")
        await until(lambda: sent(cluster, "other/status"))
        assert await attempt(cluster, other, ["a"]) == "a"


@pytest.mark.parametrize("code", [403, 404])
@in_loop
async def test_without_the_kind_or_the_right_to_it_nothing_is_logged(code, caplog):
    caplog.set_level("INFO")
    before = Cluster()
    before.kind("defragplans").intercept = lambda _: status(code)
    async with scheduling(cluster=before, a=EMPTY) as cluster:
        assert await attempt(cluster, await cluster.create("web", cpu=3)) == "a"
        assert cluster.kind("defragplans").requests
    assert not [one for one in caplog.records if getattr(one, "kind", "") == "DefragPlan"]
