"""Room is kept for a retried pod as long as kube-scheduler works through those ahead of it."""

import pytest
from msgspec.structs import replace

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
    others, ours = waiting(backlog, 20, since, priority), waiting(backlog, 1, 0.5)
    try_each(backlog, ours, 1)
    now = try_each(backlog, others, 300, pause)
    assert backlog.holds_up(ours, now) == is_ahead
    assert not backlog.holds_up(ours, now + 11) and not backlog.holds_up([], now)


def test_pods_that_are_tried_over_and_over_count_once():
    backlog = Backlog()
    others, ours = waiting(backlog, 20, 0), waiting(backlog, 1, 1)
    assert backlog.holds_up(ours, try_each(backlog, others, 2))
    assert not backlog.holds_up(ours, try_each(backlog, others * 10, 5))


def test_pods_that_were_tried_before_it_show_no_queue():
    backlog = Backlog()
    others, ours = waiting(backlog, 20, 0), waiting(backlog, 1, 1)
    assert not backlog.holds_up(ours, try_each(backlog, others + ours, 2))


def test_of_several_pods_the_last_in_the_queue_counts():
    backlog = Backlog()
    first, others, last = (waiting(backlog, 10, since) for since in range(3))
    now = try_each(backlog, others, 5)
    assert backlog.holds_up(first + last, now) and not backlog.holds_up(first, now)


def test_under_a_new_leader_any_waiting_pod_may_be_ahead():
    backlog = Backlog()
    ours, others = waiting(backlog, 1, 0), waiting(backlog, 10, 1)
    backlog.restart(2)
    assert backlog.holds_up(ours, try_each(backlog, others, 3))


def test_nothing_is_kept_for_pods_that_wait_no_more():
    backlog = Backlog()
    bound, ended = waiting(backlog, 2, 0)
    backlog.put_pod(replace(bound, node_name="a"), 1)
    backlog.put_pod(replace(ended, finished=True), 1)
    try_each(backlog, [bound, ended], 2)
    assert not (backlog._queued_at or backlog._tries)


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
