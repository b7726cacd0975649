"""On a managed node, annotations never take what other pods request."""

from collections import Counter

import pytest
from hypothesis import given, settings
from msgspec.structs import replace

from numawise.admission.accounting import release
from numawise.admission.engine import admit, allocate
from numawise.admission.managed.pools import assignments, owned_numa
from numawise.model.decision import Admitted, Refused
from numawise.model.idset import IdSet
from numawise.model.resources import CPU, Resources
from numawise.model.shape import Container
from numawise.planning.place import place
from tests.admission.test_managed import ALONE, BOUND, K, managed, of, places, random_containers
from tests.admission.test_search import seeds
from tests.builders import make_machine, make_pod, running
from tests.test_agreement import admitted, view_of


def asking(name, **requests):
    return make_pod(name, Container("app", Resources.parse(requests)))


GREEDY = {
    "pools": [of("shared", asking(f"p{n}"), cpu={"cpuset_pool": f"p{n}"}) for n in range(29)],
    "rounding": [of("dedicated", asking(f"d{n}", cpu="1m")) for n in range(60)],
    "exclusive": [of("dedicated", asking("whole", cpu="1m"), ALONE), of("system", asking("logs"))],
}


@pytest.mark.parametrize("first", [True, False], ids=["first", "last"])
@pytest.mark.parametrize("neighbour", [asking("web", cpu="50"), make_pod("web", cpu=50)])
@pytest.mark.parametrize("kind", GREEDY)
def test_a_neighbour_has_the_cpus_that_it_requests(kind, neighbour, first):
    state = managed(make_machine([16, 16], threads=2), reserved="0-1,32-33")
    for pod in [neighbour, *GREEDY[kind]] if first else [*GREEDY[kind], neighbour]:
        state = admit(state, pod).state
    if kind == "exclusive" and not first:
        assert state.allocation("default/web") is None
    else:
        assert len(assignments(state)["default/web", "app"].cpus) >= 50


def test_only_as_many_pods_give_back_as_must_and_the_greediest_first():
    fair, tiny = of("dedicated", make_pod("fair", cpu="2500m")), GREEDY["rounding"][:2]
    decision = admit(running(managed(), fair, *tiny), asking("web", cpu="10500m"))
    assert places(decision.state) == {"fair": "1-3", "d0": "4,6-15", "d1": "5", "web": "4,6-15"}
    assert "from default/d0" in decision.warnings[0]


@pytest.mark.parametrize("requests", [{"cpu": "9"}, {"memory": "120Gi"}])
def test_an_exclusive_pod_keeps_its_numa_node_and_a_pod_that_needs_it_is_refused(requests):
    state = running(managed(), of("dedicated", make_pod("db", cpu=2), ALONE, {K + "numa_ids": "1"}))
    refused = admit(state, asking("web", **requests))
    assert (refused.reason, refused.state) == (f"OutOf{next(iter(requests))}", state)


def test_one_surplus_does_not_displace_another():
    state = running(managed(), *GREEDY["rounding"][:14])
    assert isinstance(admit(state, of("dedicated", make_pod("db", cpu="1500m"))), Refused)
    assert len(admit(state, of("dedicated", make_pod("db", cpu=2))).placement.cpus) == 2


def test_bound_sharers_make_way_for_a_pod_that_merely_requests():
    near = of("shared", asking("near", cpu="3"), cpu={K + "numa_ids": "1"})
    state = running(managed(policy="single-numa-node"), near, make_pod("db", cpu=8))
    assert places(state) == {"near": "1-7 1", "db": "8-15"}


def test_a_pod_stored_by_the_first_release_stays_and_can_give_back():
    pod = of("dedicated", make_pod("db", cpu="1500m"))
    state = running(managed(), pod)
    [held], [container] = state.pods, state.pods[0].containers
    old = replace(container, membership=replace(container.membership, millicpu=0))
    stored = replace(state, pods=(replace(held, containers=(old,)),))
    assert allocate(stored, pod, {}).state == state


def random_pod(rng, name):
    if rng.random() < 0.4:
        cpu = rng.choice(["0", "700m", "2", "3", "5", "9"])
        return rng.choice([asking, make_pod])(name, cpu=cpu), True
    pod = make_pod(name, *random_containers(rng, ["1m", "1m", "300m", "1001m", 1, 2]))
    level = rng.choice(["dedicated", "dedicated", "shared", "system"])
    cpu = rng.choice([None, None, {"cpuset_pool": rng.choice("abcd")}, {K + "numa_ids": "1"}])
    return of(level, pod, rng.choice([None, None, BOUND, ALONE]), cpu), False


@settings(max_examples=50)
@given(seeds)
def test_requests_come_first_in_any_order(rng):
    cores = [rng.choice([3, 4, 6]) for _ in range(rng.choice([2, 3, 4]))]
    machine = make_machine(cores, threads=rng.choice([1, 2]))
    state, pods = managed(machine, reserved=rng.choice(["0", "0-1"])), {}
    for number in range(25):
        pod, merely_requests = random_pod(rng, f"p{number}")
        decision = admit(state, pod)
        left = state.setup.allocatable[CPU] - state.requested.amount(CPU)
        if merely_requests and pod.shape.requests[CPU] <= left and not owned_numa(state):
            assert isinstance(decision, Admitted), decision
        if number % 5 == 4:
            [outcome] = place([view_of(state, list(pods.values()))], [pod]).outcomes
            assert (outcome.node is not None) == (admitted(state, pod) is not None)
        if isinstance(decision, Admitted):
            state, pods[pod.key] = decision.state, replace(pod, node_name="n")
        gone = f"default/p{rng.randrange(60)}"
        state, _ = release(state, gone), pods.pop(gone, None)

        assert state.taken_cpus == IdSet.union(held.cpus for held in state.pods)
        assert sum(len(held.cpus) for held in state.pods) == len(state.taken_cpus)
        asked, found = Counter(), assignments(state)
        for held in state.pods:
            for one in held.containers:
                if one.membership.pool not in ("dedicated", "reserve"):
                    asked[found[held.key, one.name].cpus] += one.membership.millicpu
        for cpus in asked:
            assert sum(n for other, n in asked.items() if other <= cpus) <= len(cpus) * 1000
