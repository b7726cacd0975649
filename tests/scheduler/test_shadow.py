"""Shadow mode's count, in whatever order the watches on pods and reports deliver.

The node has 7 usable CPUs on NUMA node 0 and 8 on NUMA node 1.
"""

import pytest
from msgspec.structs import replace

from numawise.admission.accounting import release
from numawise.model.cluster import Node, Report, ReportKind
from numawise.model.decision import TOPOLOGY_AFFINITY_ERROR
from numawise.model.resources import NO_RESOURCES
from numawise.scheduler.agreement import Agreement
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.metrics import Metrics
from tests.builders import make_node, make_pod, running


class Shadow:
    """Starts with a pod of 5 CPUs on each NUMA node: "stays" on 0 and "leaves" on 1."""

    def __init__(self):
        self.ledger, self.metrics, self.kubelet = Ledger(), Metrics(), make_node()
        self.agreement = Agreement(self.ledger, self.metrics, shadow=True)
        self.ledger.put_node("n", Node(name="n", allocatable=self.kubelet.setup.allocatable))
        self.ledger.put_liveness("n", True)
        self.report()
        for name in "stays", "leaves":
            self.report(admitted=[self.bind(name, 5)])

    def put(self, pod):
        self.agreement.before_change(pod)
        self.ledger.put_pod(pod, 0)
        return pod

    def bind(self, name, cpu):
        return self.put(replace(make_pod(name, cpu=cpu), node_name="n"))

    def change(self, name, **fields):
        self.put(replace(self.ledger.pods[f"default/{name}"], **fields))

    def fail(self, name):
        self.change(name, finished=True, failure=TOPOLOGY_AFFINITY_ERROR)

    def report(self, admitted=(), released=None):
        state = running(self.kubelet, *admitted)
        self.kubelet = state = release(state, f"default/{released}") if released else state
        held = tuple(replace(pod, requests=NO_RESOURCES) for pod in state.pods)
        bare = replace(state, pods=held, requested=NO_RESOURCES)
        holders = tuple((pod.key, pod.key) for pod in held)
        report = Report(ReportKind.NODE_TOPOLOGY, "n", bare, holders=holders)
        self.agreement.on_report(report)
        self.ledger.put_report(report.kind, "n", report, 0)

    def outcomes(self, result):
        sample = self.metrics.registry.get_sample_value
        return sample("numawise_shadow_outcomes_total", {"result": result})

    @property
    def counted(self):
        return self.metrics.registry.get_sample_value("numawise_shadow_preventable_total")


@pytest.fixture
def shadow():
    return Shadow()


def overtake(shadow):
    """The report that frees NUMA node 1 comes before the watch on pods has the pod's end."""
    shadow.change("leaves", terminating=True)
    shadow.report(released="leaves")


def test_a_binding_that_must_fail_is_counted_once(shadow):
    shadow.bind("doomed", 4)
    assert shadow.counted == 1
    shadow.fail("doomed")
    assert (shadow.counted, shadow.outcomes("confirmed")) == (1, 1)


def test_a_failure_is_counted_although_a_report_overtook_its_binding(shadow):
    overtake(shadow)
    shadow.bind("late", 4)
    assert shadow.counted == 0
    shadow.fail("late")
    assert (shadow.counted, shadow.outcomes("missed")) == (1, 0)


def test_the_earlier_report_is_joined_with_the_bindings_since(shadow):
    """Either pod alone had room. The first took it, and the report overtook both."""
    shadow.report(admitted=[shadow.bind("filler", 1)])
    shadow.change("leaves", terminating=True)
    shadow.report(admitted=[make_pod("first", cpu=2)], released="leaves")
    shadow.bind("first", 2)
    shadow.bind("second", 2)
    shadow.fail("second")
    assert shadow.counted == 1


def test_an_overtaken_binding_that_is_admitted_is_not_counted(shadow):
    overtake(shadow)
    shadow.report(admitted=[shadow.bind("lucky", 4)])
    shadow.change("lucky", finished=True)
    assert shadow.counted == 0


def test_a_failure_in_room_that_was_surely_free_is_missed(shadow):
    overtake(shadow)
    shadow.change("leaves", finished=True)
    shadow.bind("surprise", 4)
    shadow.fail("surprise")
    assert (shadow.counted, shadow.outcomes("missed")) == (0, 1)


def test_a_pod_whose_failure_is_not_yet_known_does_not_condemn_the_next(shadow):
    shadow.change("leaves", terminating=True)
    shadow.bind("failed", 5)  # the kubelet refuses it, but says so only later
    shadow.report(released="leaves")
    shadow.change("leaves", finished=True)
    admitted = shadow.bind("admitted", 4)
    shadow.fail("failed")
    shadow.report(admitted=[admitted])
    assert (shadow.counted, shadow.outcomes("refuted")) == (1, 0)


def test_a_pod_that_ran_and_went_before_its_binding_came_is_not_counted(shadow):
    brief = shadow.put(make_pod("brief", cpu=3))
    shadow.report(admitted=[brief])
    shadow.report(released="brief")
    shadow.report(admitted=[make_pod("next", cpu=3)])
    shadow.bind("brief", 3)
    assert shadow.counted == 0
