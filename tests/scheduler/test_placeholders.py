"""Which placeholders are asked for, and when they go."""

import msgspec
import pytest
from msgspec.structs import replace

from numawise.formats.objects.items import Item
from numawise.formats.objects.placeholders import decode_placeholder, placeholder_pod
from numawise.formats.objects.pods import parse_pod
from numawise.model.cluster import HOSTNAME, INSTANCE_TYPE, ReportKind
from numawise.model.job import finished
from numawise.placement.fit import fit
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.placeholders import MOST_NODES_A_POD, Decisions, PlaceholderSettings
from tests.cluster_files import cluster, node, nrt, pod
from tests.placement.test_fit import TAINT, requiring, term

AFTER, LONG = 30, 1000
CLASS = Item("PriorityClass", b'{"metadata": {"uid": "class"}}', True)
NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}


class World:
    """A node of 7 and 8 CPUs, of which 2 and 3 are free."""

    def __init__(self, most=5, **spec):
        self.ledger, self.waiting, self.now = Ledger(), [], 0
        self.settings = PlaceholderSettings(most, AFTER, "ours", "numawise")
        self.decisions = Decisions(self.ledger, self.settings)
        self.written = []
        self.add_node("a", **spec)
        self.fill("a")

    def add_node(self, name, **spec):
        labels = {HOSTNAME: name, INSTANCE_TYPE: "big", "zone": "1"}
        self.ledger.put_node(name, cluster(node(name, labels=labels, **spec)).nodes[0])

    def report(self, name, free=(7, 8)):
        (report,) = cluster(node(name), nrt(name, free)).reports
        self.ledger.put_report(ReportKind.NODE_RESOURCE_TOPOLOGY, name, report, 0)

    def fill(self, name):
        for one in "xy":
            self.put(name + one, 5, on=name)
        self.report(name, (2, 3))

    def put(self, name, cpu, metadata=None, **spec):
        one = parse_pod(pod(name, cpu, metadata={"uid": name} | (metadata or {}), **spec))
        self.ledger.put_pod(one, 0)
        return one

    def wait(self, *cpus, **spec):
        for cpu in cpus:
            self.waiting.append(self.put(f"w{len(self.waiting)}", cpu, **spec))
        self.step(0)

    def step(self, seconds=AFTER):
        """Let time pass, and return what was created and why others were deleted."""
        for _ in range(seconds // 10):
            self.now += 10
            self.decisions.observe(self.waiting, self.now)
        self.decisions.observe(self.waiting, self.now)
        done = []
        for one, why in self.decisions.spent(self.now):
            self.decisions.forget(one.pod.uid, self.now)
            done.append(why)
        for wanted in finished(self.decisions.wanted(self.waiting, self.now)):
            self.written.append(document := placeholder_pod(wanted, "ours", CLASS))
            document["metadata"]["uid"] = uid = f"p{len(self.written)}"
            raw = msgspec.json.encode(document)
            self.decisions.stored[uid] = decode_placeholder(Item("Pod", raw, True))
            done.append([one.name for one in wanted.pods])
        return done

    @property
    def placeholder(self):
        (one,) = self.decisions.stored.values()
        return one.pod


def test_a_placeholder_comes_after_a_while_and_then_nothing_is_written():
    world = World()
    world.wait(4)
    assert [world.step(20), world.step(10), world.step(LONG)] == [[], [["w0"]], []]
    assert 5000 < world.placeholder.shape.requests["cpu"] <= 15000


@pytest.mark.parametrize(("most", "counts"), [(5, [3, 2]), (1, [3])])
def test_pods_share_nodes_up_to_the_cap(most, counts):
    world = World(most)
    world.wait(4, 4, 4, 4, 4)
    assert list(map(len, world.step())) == counts
    assert world.step(LONG) == []


def test_a_later_pod_uses_the_node_that_is_already_asked_for():
    world = World()
    world.wait(4)
    world.step()
    world.wait(4, 4, 4)
    assert world.step() == [["w3"]]


def test_pods_that_each_fit_alone_are_taken_to_have_no_room():
    world = World()
    world.wait(2, 2)
    assert world.step() == [["w0", "w1"]]


@pytest.mark.parametrize(
    ("cpu", "spec"),
    [
        (9, {}),
        (4, {"nodeSelector": {HOSTNAME: "a"}}),
        (4, requiring(term("metadata.name", "In", "a", field="matchFields"))),
        (4, {"volumes": [{"persistentVolumeClaim": {}}]}),
    ],
)
def test_no_placeholder_for_a_pod_that_a_new_node_may_not_take(cpu, spec):
    world = World()
    world.wait(cpu, **spec)
    assert world.step(LONG) == []


def test_a_new_node_has_the_daemon_sets_too():
    world = World()
    owner = {"kind": "DaemonSet", "name": "d", "controller": True}
    world.put("daemon", "900m", {"ownerReferences": [owner]}, on="a")
    world.wait(4, 4, 4, 3)
    assert list(map(len, world.step())) == [3, 1]
    assert all(one.pod.shape.requests["cpu"] <= 14100 for one in world.decisions.stored.values())


def test_a_placeholder_follows_the_pods_rules_and_carries_nothing_else():
    world = World(taints=[TAINT])
    rules = term("zone", "In", "1") | term("metadata.name", "NotIn", "z", field="matchFields")
    secret = {"volumes": [{"secret": {"secretName": "hush"}}], "serviceAccountName": "hush"}
    world.wait(4, tolerations=[TAINT], nodeSelector={"zone": "1"}, **requiring(rules), **secret)
    world.step()
    own, theirs = world.placeholder.constraints, world.waiting[0].constraints
    assert dict(own.node_selector) == {"zone": "1", INSTANCE_TYPE: "big"}
    assert own.tolerations == theirs.tolerations
    assert own.node_affinity == (replace(theirs.node_affinity[0], fields=()),)
    assert "hush" not in str(world.written)


@pytest.mark.parametrize("change", [{"node_name": "a"}, {"finished": True}, {"terminating": True}])
def test_it_goes_with_its_pod(change):
    world = World()
    world.wait(4)
    world.step()
    world.ledger.put_pod(replace(world.waiting.pop(), **change), 0)
    assert world.step(0) == ["not_needed"]


def test_it_outlasts_a_retry_but_not_a_pod_that_waits_for_something_else():
    world = World()
    world.wait(4)
    world.step()
    world.waiting.clear()
    assert [world.step(10), world.step(60)] == [[], ["not_needed"]]


def test_it_goes_when_it_is_bound():
    world = World()
    world.wait(4)
    world.step()
    stored = world.decisions.stored
    stored["p1"] = replace(stored["p1"], pod=replace(stored["p1"].pod, node_name="a"))
    assert world.step(0) == ["bound"]


def test_no_other_is_made_while_the_new_node_starts_or_stands_empty():
    world = World()
    world.wait(4)
    world.step()
    world.add_node("b", taints=[NOT_READY])
    assert [world.step(0), world.step(LONG)] == [["node_added"], []]
    world.decisions = Decisions(world.ledger, world.settings)  # a restart
    assert world.step(LONG) == []
    world.add_node("b")
    assert world.step(LONG) == []
    world.report("b")
    assert world.step(LONG) == []
    world.fill("b")
    assert world.step(LONG) == [["w0"]]


def test_a_gang_gets_a_node_beside_the_idle_one_that_its_other_members_need():
    world = World()
    world.add_node("b")
    world.report("b")
    member = {"labels": {"numawise.io/gang": "g"}, "annotations": {"numawise.io/gang-size": "3"}}
    world.wait(7, metadata=member)
    assert world.step() == [["w0"]]
    assert not any(fit(world.ledger.entry(name).view(), world.placeholder).fits for name in "ab")


def test_a_pod_that_new_nodes_do_not_help_stops_asking():
    world = World()
    world.wait(4)
    for number in range(MOST_NODES_A_POD):
        assert world.step(LONG) == [["w0"]]
        world.add_node(f"new-{number}")
        world.fill(f"new-{number}")
        assert world.step(0) == ["node_added"]
    assert world.step(LONG) == []


def test_a_restart_adopts_placeholders_up_to_the_cap():
    world = World()
    world.wait(4, 4, 4, 4)
    world.step()
    stored = world.decisions.stored
    world.decisions = Decisions(world.ledger, replace(world.settings, most=1))
    world.decisions.stored = stored
    assert [world.step(0), world.step(LONG)] == [["not_needed"], []]
