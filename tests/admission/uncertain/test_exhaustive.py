"""Verdicts under doubt against every outcome. `benchmarks/uncertain.py` runs many more seeds."""

import pytest

from numawise.admission.uncertain import capacity, managed
from numawise.admission.uncertain.bounds import Bounds
from tests.admission.uncertain.exhaustive import check_orders, check_verdicts, tally


def faults(noted):
    return {fact: seeds for fact, seeds in noted.items() if fact.startswith("wrong")}


def test_no_binding_can_fail_and_hardly_a_safe_pod_waits():
    counts, noted = tally(check_verdicts, range(220))
    assert faults(noted) == {}
    assert counts["safe"] > 500 and counts["traps"] > 5
    assert counts["safe and bound"] >= 0.99 * counts["safe"]
    assert counts["refused with certainty"] >= 0.95 * counts["refused"] > 100


def test_no_order_of_creation_can_fail():
    counts, noted = tally(check_orders, range(120))
    assert faults(noted) == {}
    assert counts["unsafe bursts"] > 0
    assert counts["safe bursts bound"] >= 0.95 * counts["safe bursts"] > 50


@pytest.mark.parametrize(
    ("owner", "name", "broken", "check", "fault"),
    [
        (Bounds, "may_release", lambda *_: None, check_verdicts, "wrong binding"),
        (Bounds, "take", lambda *_: None, check_verdicts, "wrong bounds"),
        (managed, "landings", lambda *_: {1}, check_verdicts, "wrong landing"),
        (capacity._Burst, "has_room", lambda *_: True, check_orders, "wrong order"),
    ],
)
def test_a_broken_bound_is_noticed(monkeypatch, owner, name, broken, check, fault):
    monkeypatch.setattr(owner, name, broken)
    assert any(fault in tally(check, [seed])[0] for seed in range(250))
