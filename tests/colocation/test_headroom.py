from random import Random

import pytest
from hypothesis import given, settings

from numawise.admission.accounting import release
from numawise.admission.managed.pools import assignments
from numawise.colocation.cores import Allowance, lend, shared_cpus
from numawise.model.idset import IdSet
from numawise.model.resources import RECLAIMED_MEMORY, RECLAIMED_MILLICPU
from numawise.model.usage import PodUsage
from tests.admission.test_managed import ALONE, BOUND, batch, of
from tests.admission.test_search import seeds
from tests.builders import GIB, make_machine, make_pod, running
from tests.colocation.node import USUAL, Clock, node, service, settled, term, usage


def confined(state, loan):
    machine = state.setup.machine
    found = assignments(state).items()
    return {key.partition("/")[2]: loan.applied(one, machine) for (key, _), one in found}


def test_the_offer_falls_at_once_and_is_withdrawn_when_usage_stops():
    clock = settled(node(), usage(node()))
    assert clock.cpus == 40

    state = node(service("web"))
    headroom = clock.run(state, usage(state, web=8)).headroom
    assert clock.cpus == 32
    names = "capacity", "reserved", "services", "margin", "rounding"
    assert [term(headroom, name) for name in names] == [48000, 4000, 8000, 2000, 2000]

    headroom = clock.run(state, None).headroom
    assert headroom.stale and not any(headroom.total.values()) and not clock.round.loan.cpus


def test_it_rises_only_to_what_was_spare_for_a_whole_period():
    state, clock = node(service("web")), Clock()
    clock.run(state, usage(state, web=40), 5)
    assert clock.cpus == 0
    clock.run(state, usage(state), 10)
    clock.run(state, usage(state, web=8))
    clock.run(state, usage(state), USUAL.rise_seconds - 11)
    assert clock.cpus == 0
    assert term(clock.run(state, usage(state)).headroom, "settling") == 8000 and clock.cpus == 32
    clock.run(state, usage(state), USUAL.rise_seconds + 1)
    assert clock.cpus == 40


def test_jitter_across_a_core_boundary_hardly_changes_the_report():
    state, rng, clock, reports = node(service("web")), Random(1), Clock(), []
    for _ in range(600):
        free = [60 * GIB + rng.randint(-GIB // 4, GIB // 4) for _ in "01"]
        reports.append(clock.run(state, usage(state, free, web=rng.uniform(8.5, 10.5))).headroom)
    assert len({id(one) for one in reports[60:]}) <= 3


@pytest.mark.parametrize(("request_", "millicpu", "gib"), [("12", 12000, 4), (None, 1000, 1)])
def test_missing_metrics_are_never_free(request_, millicpu, gib):
    state = node(service("web", request_))
    headroom = settled(state, usage(state, web=PodUsage())).round.headroom
    assert term(headroom, "requests") == millicpu
    assert term(headroom, "requests", RECLAIMED_MEMORY) == gib * GIB


def test_a_new_service_counts_at_its_request_while_it_warms_up():
    clock, state = settled(node(), usage(node())), node(service("web", "19"))
    clock.run(state, usage(state))
    assert clock.cpus == 22
    clock.run(state, usage(state), 2 * USUAL.rise_seconds + 1)
    assert clock.cpus == 40


def test_daemons_and_unknown_pods_count_but_batch_work_does_not():
    state = node(batch("job"))
    measured = usage(state, system=6000, stray=3, job=PodUsage(30000, 1.0, {0: 3 * GIB}))
    headroom = settled(state, measured).round.headroom
    assert (term(headroom, "system"), term(headroom, "services")) == (2000, 3000)
    assert term(headroom, "system", RECLAIMED_MEMORY) == 5 * GIB


@pytest.mark.parametrize("stalled", [1.0, None])
def test_a_squeezed_service_has_every_core_back_within_three_rounds(stalled):
    state = node(service("web"), batch("job", "40000"))
    clock = settled(state, usage(state))
    for _ in range(3):
        has = confined(state, clock.round.loan)["web"].cpus
        assert len(has) < 44
        clock.run(state, usage(state, web=PodUsage(len(has) * 1000, stalled, {})))
    assert len(confined(state, clock.round.loan)["web"].cpus) == 44


def test_waiting_for_its_own_quota_is_not_demand():
    state = node(service("web", limit="2"))
    headroom = settled(state, usage(state, web=PodUsage(2000, 0.9, {}))).round.headroom
    assert term(headroom, "waiting") == 0


def test_bound_and_exclusive_pods_cost_their_own_numa_node():
    state = node(of("dedicated", make_pod("db", cpu=2), ALONE), service("web", memory=BOUND))
    headroom = settled(state, usage(state, db=22, web=8)).round.headroom
    (_, first), (_, second) = headroom.by_numa
    assert not any(first.values()) and second[RECLAIMED_MILLICPU] == 12000
    assert term(headroom, "requests", RECLAIMED_MEMORY) >= 4 * GIB


def test_services_lose_only_the_cores_that_batch_work_can_use_and_quotas_shrink_with_them():
    state = node(service("web"), batch("a", "6000"), batch("b", "2000"))
    clock = settled(state, usage(state))
    given = confined(state, clock.round.loan)
    assert str(given["a"].cpus) == "10-11,22-23,34-35,46-47" and len(given["web"].cpus) == 36
    assert (given["a"].quota, given["b"].quota) == (600_000, 200_000)

    given = confined(state, clock.run(state, usage(state, web=31)).loan)
    assert (len(given["a"].cpus), given["a"].quota, given["b"].quota) == (4, 300_000, 100_000)

    given = confined(state, clock.run(state, usage(state, web=35)).loan)
    assert (str(given["a"].cpus), given["a"].quota, len(given["web"].cpus)) == ("47", 1000, 44)


def test_batch_work_leaves_exclusive_cpus_even_between_rounds():
    machine = make_machine((8, 8), gib=64)
    state = node(service("web"), batch("job", "16000"), machine=machine, reserved="0-2")
    clock = settled(state, usage(state))
    assert IdSet.parse("9-15") <= clock.round.loan.cpus

    later = running(state, make_pod("db", cpu=8))
    given = confined(later, lend(later, clock.round.allowance))
    assert [str(given[name].cpus) for name in ("db", "job", "web")] == ["8-15", "4-7", "3"]
    assert str(clock.run(later, usage(later), 100).loan.cpus) == "4-7"
    assert len(lend(release(later, "default/db"), clock.round.allowance).cpus) == 4


def test_a_restart_does_not_starve_running_batch_work():
    state = node(service("web", "30"), batch("job"))
    clock = Clock()
    clock.run(state, None)
    assert len(clock.run(state, usage(state)).loan.cpus) == 4


@given(seeds)
@settings(max_examples=30)
def test_invariants(rng):
    pods = [make_pod(f"own{n}", cpu=rng.randint(1, 7)) for n in range(rng.randint(0, 3))]
    pods += [service("web"), service("near", memory=BOUND)]
    pods += [service("pooled", "3", cpu={"cpuset_pool": "p"}), batch("job", "64000")]
    pods += [of("reclaimed", batch("bound"), BOUND)]
    state = node(*pods, reserved=rng.choice(["0", "0,24", "23"]))
    loads = {name: rng.uniform(0, 16) for name in ("web", "near")}
    this = Clock().run(state, usage(state, **loads))
    machine, lent, given = state.setup.machine, this.loan.cpus, confined(state, this.loan)
    assert lent <= state.free_cpus and machine.whole_cores(lent) == lent
    assert len(lent) * 1000 == this.headroom.total[RECLAIMED_MILLICPU]
    assert not lent or len(shared_cpus(state) - lent) >= 1.25 * sum(loads.values()) - 0.01
    for one in given.values():
        assert one.cpus and (
            one.cpus <= lent or one.quota == 1000 if one.idle else not one.cpus & lent
        )
    for numa, offer in this.headroom.by_numa:
        for resource, amount in offer.items():
            terms = [t for t in this.headroom.terms if (t.numa, t.resource) == (numa, resource)]
            total = sum(t.amount if t.name == "capacity" else -t.amount for t in terms)
            assert amount == max(total, 0)
    assert not lend(state, Allowance()).cpus
