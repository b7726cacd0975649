"""Room is kept for a retried pod as long as kube-scheduler works through those ahead of it."""

import pytest

from numawise.scheduler.ledger.backlog import RETURN_SECONDS, Backlog
from tests.cluster_files import cluster as read
from tests.cluster_files import nrt, pod
from tests.kube.fake_api import in_loop, until
from tests.scheduler.rig import scheduling


def waiting(backlog, count, since, priority=0):
    names = (f"p-{since}-{priority}-{number}" for number in range(count))
    pods = read(*(pod(name, priority=priority) for name in names)).pods
    for one in pods:
        backlog.put_pod(one, since)
    return pods


def try_each(backlog, pods, start, pause=0.1):
    for number, one in enumerate(pods):
        backlog.note_try(one, now := start + number * pause)
    return now


@pytest.mark.parametrize(
    ("since", "priority", "pause", "is_ahead"),
    [
        (0, 0, 0.1, True),
        (0, 1, 0.1, True),
        (0, -1, 0.1, False),
        (2, 0, 0.1, False),
        (2, 1, 0.1, False),
        (0, 0, 3, False),
    ],
)
def test_only_a_run_of_earlier_pods_holds_a_pod_up(since, priority, pause, is_ahead):
    backlog = Backlog()
    now = try_each(backlog, waiting(backlog, 20, since, priority), 300, pause)
    assert backlog.holds_up(0, 1, now) == is_ahead
    assert not backlog.holds_up(0, 1, now + 11)


def test_pods_that_are_tried_over_and_over_count_once():
    backlog = Backlog()
    others = waiting(backlog, 20, 0)
    assert backlog.holds_up(0, 1, try_each(backlog, others, 2))
    assert not backlog.holds_up(0, 1, try_each(backlog, others * 10, 5))


def test_pods_that_were_tried_before_it_show_no_queue():
    backlog = Backlog()
    now = try_each(backlog, waiting(backlog, 20, 0), 2)
    assert not backlog.holds_up(0, now, now + 1)


@in_loop
async def test_nothing_is_kept_for_pods_that_wait_no_more():
    async with scheduling(a=(7, 8)) as cluster:
        for name in "bound", "deleted":
            await cluster.create(name)
        assert cluster.ledger.backlog._queued_at.keys() == {"bound", "deleted"}
        cluster.put("pods", pod("bound", on="a"))
        cluster.delete("deleted")
        await until(lambda: not cluster.ledger.backlog._queued_at)


@pytest.mark.parametrize("ahead", [True, False])
@in_loop
async def test_a_nominee_keeps_its_room_behind_a_long_queue(ahead):
    async with scheduling(a=(2, 3)) as cluster:
        others = await cluster.too_large() if ahead else None
        await cluster.filter(p := await cluster.create("p", preemptionPolicy="Never"), "a")
        cluster.put("noderesourcetopologies", nrt("a"))
        await until(cluster.nominations)
        cluster.put("pods", p | {"status": {"nominatedNodeName": "a"}})
        await until(lambda: cluster.ledger.pods["p"].nominated_node)
        await cluster.work_through(others or await cluster.too_large(), RETURN_SECONDS)
        assert bool(cluster.ledger.reservations.of("p")) == ahead


@in_loop
async def test_a_higher_priority_takes_room_that_is_only_reserved():
    others = {f"b{number}": (7, 0) for number in range(8)}
    async with scheduling(a=(7, 0), **others) as cluster:
        for node in others:
            await cluster.create(f"on-{node}")
            assert await cluster.bind(f"on-{node}", node) == ""
        assert (await cluster.filter(await cluster.create("low"), "a"))["NodeNames"] == ["a"]
        assert not (await cluster.filter(await cluster.create("equal"), "a"))["NodeNames"]
        assert cluster.ledger.reservations.of("low")
        await cluster.filter(urgent := await cluster.create("urgent", priority=9), "a")
        await until(lambda: "a" in cluster.nominations())
        assert await cluster.bind("low", "a")
        assert (await cluster.filter(urgent, "a"))["NodeNames"] == ["a"]
        assert await cluster.bind("urgent", "a") == "" and not cluster.wrote("eviction")
