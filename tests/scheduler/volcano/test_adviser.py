"""Volcano's tasks beside what only our agent's reports and our own scheduler can tell."""

import asyncio

from msgspec import Raw
from msgspec.structs import replace

from numawise.model.cluster import ReportKind
from numawise.model.gang import Marker
from numawise.scheduler.volcano.adviser import Adviser
from numawise.scheduler.volcano.wire import Node, Task, Vacancy
from tests.builders import make_node, make_pod, running
from tests.scheduler.test_ledger import ledger_of, report_of
from tests.scheduler.volcano.requests import BINDING


def pod(name, cpu, **fields):
    return replace(make_pod(name, cpu=cpu), uid=name, **fields)


def refusal(ledger, asked, *placed):
    for one in placed:
        ledger.put_pod(one, 0)
    tasks = {one.name: Task(Raw(b"{}"), one.uid, status=BINDING) for one in placed}
    found = asyncio.run(Adviser(ledger).predicate(asked, Node("n", tasks), Vacancy.NOW))
    return found and found.message


def test_a_task_that_is_reported_before_its_binding_is_seen_counts_once():
    ledger, x = ledger_of(make_node()), pod("x", 5)
    ledger.put_report(ReportKind.NODE_TOPOLOGY, "n", report_of(running(make_node(), x)), 0)
    assert refusal(ledger, pod("new", 5), x) is None
    assert "need 5" in refusal(ledger, pod("new", 5), x, pod("y", 5))


def test_placed_tasks_must_also_fit_a_kubelet_that_restarts():
    ledger, first = ledger_of(make_node()), pod("first", 7, node_name="n", created="b")
    ledger.put_pod(first, 0)
    new, placed = pod("new", 4, created="a"), pod("x", 4, created="a")
    assert refusal(ledger, new) is None
    assert refusal(ledger, new, placed).startswith("UnacknowledgedPods")
    ledger.put_report(ReportKind.NODE_TOPOLOGY, "n", report_of(running(make_node(), first)), 0)
    assert refusal(ledger, new, placed) is None


def test_our_preemptor_keeps_its_room_against_tasks_that_do_not_outrank_it():
    victim = pod("victim", 4, node_name="n")
    ledger = ledger_of(running(make_node(), victim))
    ledger.put_pod(victim, 0)
    ledger.reservations.reserve_for_preemptor(pod("urgent", 8, priority=5), "n", 0, [victim])
    assert refusal(ledger, pod("new", 3)) is None
    assert refusal(ledger, pod("new", 3), pod("x", 3), pod("y", 3)).startswith("Reserved")
    assert refusal(ledger, pod("new", 3, priority=9), pod("x", 3), pod("y", 3)) is None


def test_tasks_cannot_take_the_room_of_our_gang_bit_by_bit():
    ledger = ledger_of(make_node())
    ledger.reservations.book((Marker.OURS, "default", "ours"), {"n": [pod("member", 8)]})
    assert refusal(ledger, pod("new", 4)) is None
    assert refusal(ledger, pod("new", 4), pod("x", 4)).startswith("ReservedForGang")
