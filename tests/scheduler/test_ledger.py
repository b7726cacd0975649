"""The ledger against a kubelet that lags, lets go when it likes, and restarts."""

from itertools import count

from hypothesis import given, settings
from msgspec.structs import replace

from numawise.admission.accounting import finish_init, release
from numawise.admission.engine import outcomes
from numawise.admission.uncertain.states import state_key
from numawise.model.cluster import DisruptionBudget, Node, Report, ReportKind
from numawise.model.decision import Admitted
from numawise.model.idset import IdSet
from numawise.model.prediction import Prediction
from numawise.model.resources import NO_RESOURCES
from numawise.model.selector import Requirement
from numawise.model.shape import ContainerKind
from numawise.placement.prediction import came_true, predict
from numawise.placement.preemption import Preemption, preemption_on
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.ledger.node import RESERVED, UNACKNOWLEDGED
from numawise.scheduler.ledger.reservations import Reservation
from numawise.scheduler.victims import Victims
from tests.admission.test_search import random_node, random_pod, seeds
from tests.builders import make_container, make_machine, make_node, make_pod, running
from tests.cluster_files import free_cpus

OURS, THEIRS = ReportKind.NODE_TOPOLOGY, ReportKind.NODE_RESOURCE_TOPOLOGY


def report_of(state, kind=OURS, version=""):
    held = tuple(replace(pod, requests=NO_RESOURCES) for pod in state.pods)
    bare = replace(state, pods=held, requested=NO_RESOURCES)
    holders = tuple((pod.key, pod.key) for pod in held) if kind is OURS else ()
    return Report(kind, "n", bare, holders=holders, version=version)


def ledger_of(state, kind=OURS):
    ledger = Ledger()
    ledger.put_node("n", Node(name="n", allocatable=state.setup.allocatable))
    ledger.put_liveness("n", True)
    ledger.put_report(kind, "n", report_of(state, kind, "1"), 0)
    return ledger


def finish(job):
    """Run a job without pauses."""
    while True:
        try:
            next(job)
        except StopIteration as done:
            return done.value


def best(ledger, pod):
    return finish(ledger.best(pod))


def bind(ledger, pod, now=0):
    """Bind as the scheduler does. Return the bound pod, or None if it must wait."""
    entry = ledger.entry("n")
    if not (found := entry.check(pod)).fits:
        return None
    bound = replace(pod, node_name="n", prediction=predict(found, entry.report.version))
    ledger.assume(bound, now)
    ledger.put_pod(bound, now)
    return bound


class World:
    def __init__(self, rng):
        self.rng, self.truth = rng, random_node(rng)
        self.ledger = ledger_of(self.truth)
        self.unseen, self.reports, self.names = [], [], count()
        self.restarted = False

    def pods(self, **wanted):
        seen = (p for p in self.ledger.pods.values() if p.key not in {u.key for u in self.unseen})
        return [p for p in seen if all(getattr(p, k) == v for k, v in wanted.items())]

    def schedule(self):
        pod = random_pod(self.rng, f"p{next(self.names)}")
        if bound := bind(self.ledger, replace(pod, created=self.rng.choice("abc"))):
            self.unseen.append(bound)

    def admit(self):
        if self.unseen:
            pod = self.unseen.pop(0)
            decision = self.rng.choice(outcomes(self.truth, pod))
            assert isinstance(decision, Admitted)
            if pod.prediction and not self.restarted:
                assert came_true(pod.prediction, self.truth.setup, decision.placement)
            self.truth = decision.starting_state

    def restart(self):
        """The order that the ledger promises is for the pods on the node at each binding."""
        if self.unseen and not any(pod.terminating for pod in self.ledger.pods.values()):
            self.restarted = True
            self.unseen.sort(key=lambda pod: (pod.created, self.rng.random()))
            self.settle()

    def finish_init(self):
        for pod in self.rng.sample(self.pods(), min(1, len(self.pods()))):
            self.truth = finish_init(self.truth, pod.key)

    def terminate(self):
        if not self.unseen and (pods := self.pods(terminating=False)):
            self.ledger.put_pod(replace(self.rng.choice(pods), terminating=True), 0)

    def let_go(self):
        if pods := self.pods(terminating=True):
            pod = self.rng.choice(pods)
            self.truth = release(self.truth, pod.key)
            if self.rng.random() < 0.6:
                self.ledger.remove_pod(pod, 0)

    def publish(self):
        self.reports.append(report_of(self.truth))

    def deliver(self):
        if self.reports:
            self.ledger.put_report(OURS, "n", self.reports.pop(0), 0)

    def settle(self):
        while self.unseen:
            self.admit()
        self.publish()
        while self.reports:
            self.deliver()


@settings(max_examples=60)
@given(seeds)
def test_no_bound_pod_is_refused_whatever_lags(rng):
    world = World(rng)
    steps = [world.schedule] * 5 + [world.admit] * 3 + [world.publish, world.deliver] * 2
    steps += [world.finish_init, world.terminate, world.terminate, world.let_go, world.let_go]
    for _ in range(50):
        (world.restart if rng.random() < 0.02 else rng.choice(steps))()
    world.settle()
    for pod in world.pods():
        world.truth = finish_init(world.truth, pod.key)
        if pod.terminating:
            world.truth = release(world.truth, pod.key)
            world.ledger.remove_pod(pod, 0)
    world.settle()
    states = world.ledger.entry("n").view().states
    assert states.is_certain and state_key(states.first) == state_key(world.truth)


def test_pods_that_the_kubelet_has_not_seen_must_also_fit_in_order_of_creation():
    ledger = ledger_of(state := make_node())
    big = replace(make_pod("big", cpu=7), created="2")
    older = replace(make_pod("small", cpu=4), created="1")
    assert bind(ledger, big) and bind(ledger, older)
    oldest = replace(make_pod("other", cpu=4), created="0")
    assert ledger.entry("n").check(oldest).reason == UNACKNOWLEDGED
    ledger.put_report(OURS, "n", report_of(running(state, big, older)), 0)
    assert bind(ledger, oldest)


def test_a_silent_agent_makes_its_node_unknown():
    ledger = ledger_of(make_node())
    ledger.put_report(THEIRS, "n", report_of(make_node(), THEIRS), 0)
    ledger.put_liveness("n", False)
    assert not best(ledger, make_pod("pinned", cpu=2))
    assert best(ledger, make_pod("shared", cpu="500m"))


def test_a_pod_whose_memory_would_be_pinned_waits_while_the_node_is_unknown():
    ledger = ledger_of(make_node(memory_gib=1))
    shared = make_pod("shared", cpu="500m")
    assert best(ledger, shared)
    ledger.put_liveness("n", False)
    assert not best(ledger, shared)


def test_a_report_that_never_changes_keeps_pods_where_they_were_recorded():
    ledger = ledger_of(make_node(), THEIRS)
    first, second = (bind(ledger, make_pod(name, cpu=5)) for name in "ab")
    assert [str(pod.prediction.numa[0]) for pod in (first, second)] == ["0", "1"]
    assert not bind(ledger, make_pod("c", cpu=4))
    ledger.remove_pod(first, 0)

    restarted = ledger_of(make_node(), THEIRS)
    restarted.put_pod(second, 0)
    for one in (ledger, restarted):
        assert not bind(one, make_pod("d", cpu=8))
        assert str(bind(one, make_pod("e", cpu=7)).prediction.numa[0]) == "0"


def test_each_container_keeps_its_recorded_numa_node():
    ledger = ledger_of(make_node(), THEIRS)
    pod = make_pod("a", make_container(5, name="one"), make_container(5, name="two"))
    assert [(name, str(numa)) for name, numa in bind(ledger, pod).prediction.containers] == [
        ("one", "0"),
        ("two", "1"),
    ]
    assert not bind(ledger, make_pod("b", cpu=4))
    assert bind(ledger, make_pod("c", cpu=3))


def test_a_reservation_keeps_room_until_it_expires():
    ledger = ledger_of(make_node())
    ledger.reservations.restore(Reservation(make_pod("a", cpu=8), "n", expires=10))
    assert not best(ledger, make_pod("b", cpu=8))
    assert not ledger.reservations.expire(9)
    clock = ledger.clock
    assert ledger.reservations.expire(10)
    assert ledger.freed_since(clock) == ["n"]
    assert best(ledger, make_pod("b", cpu=8))


def full_node(*pods):
    """Fill a node, NUMA node 0 first, with pods given as CPUs and priority."""
    ledger, state = ledger_of(make_node()), make_node()
    for number, (cpus, priority) in enumerate(pods):
        pod = make_pod(f"t{number}", cpu=cpus)
        pod = replace(pod, priority=priority, labels=(("name", pod.name),))
        assert bind(ledger, pod)
        ledger.put_report(OURS, "n", report_of(state := running(state, pod)), 0)
    return ledger


def victims(ledger, cpus, *guarded):
    budgets = [
        DisruptionBudget("b", "default", (Requirement("name", "In", names),), allowed)
        for names, allowed in guarded
    ]
    pod = replace(make_pod("urgent", cpu=cpus), priority=10)
    plan = preemption_on(ledger.entry("n").view(), pod, budgets)
    return plan and sorted(victim.name for victim in plan.victims)


def test_victims_are_the_lowest_then_the_fewest_and_within_budgets():
    ledger = full_node((3, 1), (2, 1), (2, 1), (4, 5), (4, 20))
    assert victims(ledger, 3) == ["t0"]
    assert victims(ledger, 4) == ["t1", "t2"]
    assert victims(ledger, 4, (("t0", "t1", "t2"), 1)) == ["t3"]
    assert victims(ledger, 4, (("t0", "t1", "t2", "t3"), 0)) is None
    assert victims(ledger, 8) is None


def test_pods_that_are_leaving_are_waited_for_and_their_room_is_kept():
    ledger = full_node((5, 1), (8, 20))
    ledger.put_pod(replace(ledger.pods["default/t0"], terminating=True), 0)
    assert victims(ledger, 7) == []
    urgent = replace(make_pod("urgent", cpu=7), priority=10)
    assert not ledger.entry("n").check(urgent).fits
    ledger.reservations.restore(Reservation(urgent, "n", expires=10, preempting=True))
    assert ledger.entry("n").check(make_pod("small", cpu=1)).reason == RESERVED


def test_of_two_preemptors_with_room_for_one_the_older_goes():
    ledger = full_node((7, 20))
    older, newer = (replace(make_pod(name, cpu=5), priority=10, created=name) for name in "12")
    for pod in newer, older:
        ledger.reservations.restore(Reservation(pod, "n", expires=10, preempting=True))
    assert ledger.entry("n").check(newer).reason == RESERVED
    assert ledger.entry("n").check(older).fits


def test_a_preemptor_whose_room_was_taken_keeps_nobody_out():
    ledger = full_node((5, 20), (8, 20))
    reservation = Reservation(
        replace(make_pod("urgent", cpu=7), priority=10), "n", expires=10, preempting=True
    )
    ledger.reservations.restore(reservation)
    assert ledger.entry("n").check(make_pod("small", cpu=1)).fits
    assert ledger.entry("n").is_futile(reservation)


def test_whatever_may_let_a_pod_in_marks_the_node():
    ledger = full_node((5, 1))
    old, urgent = ledger.pods["default/t0"], replace(make_pod("urgent", cpu=2), priority=10)
    ledger.reservations.restore(Reservation(urgent, "n", expires=10, preempting=True))
    shrunk = replace(old, shape=make_pod("t0", cpu="500m").shape)
    for pod in shrunk, replace(shrunk, terminating=True), replace(urgent, node_name="n"):
        clock = ledger.clock
        ledger.put_pod(pod, 0)
        assert ledger.freed_since(clock) == ["n"]


def test_a_reservation_is_not_futile_while_its_victims_have_yet_to_be_seen_leaving():
    ledger = full_node((5, 1), (8, 20))
    urgent = replace(make_pod("urgent", cpu=7), priority=10)
    assert not ledger.is_futile(
        Reservation(urgent, "n", 10, preempting=True, victims=("default/t0",))
    )


def test_doubt_about_pods_that_are_starting_evicts_nobody():
    ledger = ledger_of(state := make_node(make_machine(gib=12), memory_gib=1))
    init = make_container(1, "9Gi", name="init", kind=ContainerKind.INIT)
    slow = [make_pod(f"slow{i}", init, make_container(1, "1Gi")) for i in range(2)]
    for pod in slow:
        state = outcomes(state, pod)[0].starting_state
        ledger.put_pod(replace(pod, node_name="n", initializing=True), 0)
    ledger.put_report(OURS, "n", report_of(state), 0)
    urgent = replace(make_pod("urgent", make_container(1, "4Gi")), priority=10)
    assert not best(ledger, urgent)
    assert finish(Victims(ledger).search(urgent, ["n"])).victims == ()
    assert not ledger.is_futile(Reservation(urgent, "n", 10, preempting=True))

    # The kubelet can keep the memory of init containers that have exited, as after a restart.
    for pod in slow:
        ledger.put_pod(replace(pod, node_name="n"), 0)
    assert len(finish(Victims(ledger).search(urgent, ["n"])).victims) == 1
    assert ledger.is_futile(Reservation(urgent, "n", 10, preempting=True))


def test_room_that_terminating_pods_will_leave_spares_those_of_other_nodes():
    ledger = Ledger()
    for name, priority in ("n", 20), ("other", 1):
        pods = [make_pod(f"{name}{i}", cpu=1) for i in range(15)]
        state = running(make_node(), *pods)
        ledger.put_node(name, Node(name=name, allocatable=state.setup.allocatable))
        ledger.put_liveness(name, True)
        ledger.put_report(OURS, name, report_of(state), 0)
        for pod in pods:
            leaving = name == "n"
            ledger.put_pod(replace(pod, node_name=name, priority=priority, terminating=leaving), 0)
    urgent = replace(make_pod("urgent", cpu=4), priority=10)
    for _ in range(10):
        assert finish(Victims(ledger).search(urgent, ["n", "other"])) == Preemption("n", ())


def test_only_the_numa_nodes_that_our_binding_recorded_are_believed():
    ledger, forged = ledger_of(make_node(), THEIRS), Prediction((IdSet.of([1]),))
    ledger.is_sole_binder = True
    ledger.put_pod(replace(bind(ledger, make_pod("edited", cpu=2)), prediction=forged), 0)
    ledger.put_pod(replace(make_pod("direct", cpu=3), node_name="n", prediction=forged), 0)
    assert free_cpus(ledger.entry("n").view().state) == (2, 8)


def test_the_search_for_victims_keeps_no_node_that_has_gone():
    victims, urgent = Victims(ledger := Ledger()), replace(make_pod("urgent", cpu=4), priority=10)
    for hour in range(5):
        ledger.put_node(name := f"n{hour}", Node(name=name, allocatable=NO_RESOURCES))
        ledger.refresh()
        finish(victims.search(urgent, [name]))
        ledger.put_node(name, None)
        ledger.refresh()
        ledger.tidy(3600 * hour)
    (emptied,) = victims._emptied.values()
    assert [view.node.name for view in emptied.index] == ["n4"]
