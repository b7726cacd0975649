"""The scheduler under ordinary load, on made-up unequal nodes that have NodeTopology reports.

A node of 64 CPUs has 30 usable ones on NUMA node 0 and 32 on NUMA node 1.
"""

import json
import os
import select
import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from itertools import count
from random import Random

import pytest

from benchmarks.usage import cpu_seconds
from oracle.cluster import wait_for
from tests.e2e.counting import Size
from tests.e2e.fleet import Fleet, unequal_nodes
from tests.e2e.objects import pod
from tests.e2e.scheduling import (
    assert_prompt,
    bind,
    is_leaving,
    node_of,
    seconds_between,
    start_scheduling,
    wait_bound,
    wait_refused,
    why_waiting,
)
from tests.e2e.services import Services

GIB = 1024
HIGH = {"priorityClassName": "load-high"}
REST_SECONDS, SETTLE_SECONDS = 8, 15


@pytest.fixture(scope="module", autouse=True)
def priority_class(control_plane):
    name = HIGH["priorityClassName"]
    head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    control_plane.create(head | {"metadata": {"name": name}, "value": 1000})
    yield
    control_plane.kubectl("delete", "priorityclass", name)


@pytest.fixture
def start_fleet(cluster):
    """Takes the machines' numbers of CPUs. No pod may fail on them."""
    with ExitStack() as cleanup:

        def start(*cpus):
            return cleanup.enter_context(running_fleet(cluster, [Size(n, 256 * GIB) for n in cpus]))

        yield start


@contextmanager
def running_fleet(cluster, sizes):
    with Fleet(cluster, unequal_nodes(sizes)) as fleet:
        yield fleet
    assert not fleet.failed


def filter_calls(scheduler):
    return scheduler.metric("numawise_extender_seconds_count", verb="filter")


def start_binding(cluster, services, **options):
    """Start both schedulers, and return them once they bind."""
    scheduler = services.scheduler()
    kube_scheduler = services.kube_scheduler(scheduler, **options)
    bind(cluster, "first", cpu="10m")
    cluster.delete_pod("first", at_once=True)
    return scheduler, kube_scheduler


def labelled(cluster, label):
    return cluster.items(f"namespaces/default/pods?labelSelector={label}")


def wait_tried(cluster, label):
    def tried():
        return all(node_of(one) or why_waiting(one) for one in labelled(cluster, label))

    wait_for("every pod to be tried", tried)


def assert_comes_to_rest(cluster, scheduler):
    """The schedulers soon stop writing and filtering, and then stay still."""

    def work():
        return cluster.audit_log.stat().st_size, filter_calls(scheduler)

    began = changed = time.monotonic()
    writes, first = cluster.scheduler_writes(), work()
    last = first
    while time.monotonic() < changed + REST_SECONDS:
        time.sleep(0.5)
        if (now := work()) != last:
            last, changed = now, time.monotonic()
        assert changed < began + SETTLE_SECONDS, (
            f"no rest: {last[1] - first[1]:.0f} filter calls, {cluster.scheduler_writes() - writes}"
        )


class Crowd:
    """180 nodes on which a pod of 22 CPUs fits by totals, but on no NUMA node.

    Evicting the pods of low priority would not help. A sixth of the nodes are tainted, and a sixth
    have little memory. That leaves 120, which is more than kube-scheduler's sample of 100.
    """

    NODES, WIDE = 180, 22
    NEAREST = (("node-0032", 21), ("node-0124", 20))
    """The nodes that come closest, and the CPUs that are free on their NUMA node 1."""
    SIZES = tuple(Size(64, (64 if number % 6 == 1 else 256) * GIB) for number in range(NODES))

    def __init__(self, fleet, services):
        self.fleet, self.cluster = fleet, fleet.cluster
        rng, self._residents = Random(1), []
        for number, node in enumerate(fleet.nodes):
            if number % 6 == 0:
                taints = [{"key": "dedicated", "effect": "NoSchedule"}]
                self.cluster.request("PATCH", f"nodes/{node}", {"spec": {"taints": taints}})
            elif number % 2 == 0:  # too few to be sampled
                self.cluster.request(
                    "PATCH", f"nodes/{node}", {"metadata": {"labels": {"even": ""}}}
                )
            near = dict(self.NEAREST).get(node)
            sizes = (9, 32 - near) if near else (rng.randint(12, 15), rng.randint(14, 19))
            for zone, cpus in enumerate(sizes):
                self._residents.append((pod(f"db-{node}-{zone}", cpus, **HIGH), node, zone))
            self._residents.append((pod(f"low-{node}", 2), node, 0))
        fleet.run(self._residents)
        self.scheduler, _ = start_binding(self.cluster, services)

    def add_backlog(self, pods, **options):
        labels = {"backlog": ""}
        self.cluster.create_all(
            pod(f"wide-{number}", self.WIDE, labels=labels, **options) for number in range(pods)
        )
        wait_tried(self.cluster, "backlog")

    def assert_nobody_was_evicted(self):
        assert not [name for name, one in self.cluster.pods().items() if is_leaving(one)]

    def restore(self):
        """Delete what a test added, and bring back what it deleted."""
        present = self.cluster.pods()
        added = present.keys() - {one["metadata"]["name"] for one, _, _ in self._residents}
        for name in sorted(added, key=lambda name: bool(node_of(present[name]))):
            self.cluster.delete_pod(name, at_once=True)
        self.fleet.run(
            [row for row in self._residents if row[0]["metadata"]["name"] not in present]
        )


@pytest.fixture(scope="class")
def shared_crowd(control_plane, tmp_path_factory):
    with ExitStack() as cleanup:
        cleanup.callback(control_plane.reset)
        fleet = cleanup.enter_context(running_fleet(control_plane, Crowd.SIZES))
        services = Services(control_plane, tmp_path_factory.mktemp("crowd"), {}, cleanup)
        yield Crowd(fleet, services), services.logs


@pytest.fixture
def crowd(shared_crowd, logs):
    crowd, its_logs = shared_crowd
    logs.update(its_logs)
    yield crowd
    crowd.restore()


class TestBacklog:
    """These share one fleet, which is gone before the other tests start theirs."""

    @pytest.mark.parametrize(
        "options",
        [
            pytest.param({"tolerations": [{"operator": "Exists"}]}, id="every-node-is-open"),
            pytest.param({"memory": "100Gi"}, id="taints-and-totals-close-some"),
            pytest.param({"memory": "100Gi", **HIGH}, id="above-running-pods"),
            pytest.param({"nodeSelector": {"even": ""}, **HIGH}, id="above-them-on-fewer-nodes"),
        ],
    )
    def test_waiting_pods_rest_until_there_is_room(self, crowd, options):
        cluster = crowd.cluster
        before = cluster.scheduler_writes()
        crowd.add_backlog(10, **options)
        assert_comes_to_rest(cluster, crowd.scheduler)
        writes = cluster.scheduler_writes() - before
        assert 10 <= writes.total() <= 60, writes
        crowd.assert_nobody_was_evicted()

        # kube-scheduler offered each of these pods another sample of the nodes.
        messages = set(map(why_waiting, labelled(cluster, "backlog")))
        assert len(messages) == 1, messages
        assert all(node in message for node, _ in crowd.NEAREST for message in messages), messages

        def trial(number):
            node = ("node-0170", "node-0004", "node-0086")[number]
            return seconds_between(
                lambda: cluster.delete_pod(f"db-{node}-1", at_once=True) or True,
                lambda: node in map(node_of, labelled(cluster, "backlog")),
            )

        assert_prompt(trial)

    def test_a_backlog_of_high_priority_does_not_keep_out_a_pod_that_fits(self, crowd):
        cluster, backlog, visitors = crowd.cluster, 100, count()

        def stir():
            """Whenever a bound pod goes, kube-scheduler tries the whole backlog again."""
            name = f"visitor-{next(visitors)}"
            cluster.create(pod(name, "10m", nodeName="node-0002", schedulerName="another"))
            cluster.delete_pod(name, at_once=True)
            time.sleep(0.5)

        crowd.add_backlog(backlog, **HIGH)
        for _ in range(6):
            stir()
        before = filter_calls(crowd.scheduler)
        cluster.create(pod("small", 1))

        def is_bound():
            calls = filter_calls(crowd.scheduler) - before
            if node_of(cluster.pod("small")):
                return True
            assert calls <= 3 * backlog, "the backlog has had three more turns"
            return stir()

        wait_for("the small pod to be bound", is_bound)
        crowd.assert_nobody_was_evicted()


def test_terminating_pods_neither_close_their_node_nor_get_others_evicted(
    cluster, start_fleet, services
):
    fleet = start_fleet(160, 96)
    rolling, full = fleet.nodes
    slow = {"terminationGracePeriodSeconds": 600}
    old = [f"old-{number}" for number in range(100)]
    batch = {"labels": {"batch": ""}, **slow}
    fleet.run(
        [
            (pod(name, 1, memory=f"{100 + n}Mi", **slow), rolling, n % 2)
            for n, name in enumerate(old)
        ]
        + [(pod(f"batch-{n}", 2, **batch), full, n % 2) for n in range(46)]
    )
    for name in old:
        cluster.delete_pod(name)
    (scheduler,) = start_scheduling(services)

    def assert_nobody_was_evicted():
        assert [is_leaving(one) for one in labelled(cluster, "batch")] == [False] * 46

    def landing(name):
        def probe():
            assert_nobody_was_evicted()
            return node_of(cluster.pod(name))

        return wait_for(f"{name} to be bound", probe, timeout=60)

    # 28 and 30 CPUs are free whatever the old pods do.
    cluster.create(pod("certain", 8, **HIGH))
    assert landing("certain") == rolling
    assert scheduler.metric("numawise_unknown_nodes") == 0

    cluster.create(pod("doubtful", 40, **HIGH))
    wait_refused(cluster, "doubtful", "need 40")
    assert_nobody_was_evicted()
    for name in old:
        cluster.delete_pod(name, at_once=True)
    assert landing("doubtful") == rolling


def unlike_jobs(pods):
    return [pod(f"job-{n}", 1, memory=f"{500 + n}Mi", labels={"job": ""}) for n in range(pods)]


def jobs_started(fleet):
    fleet.check()
    return sum(name.startswith("job-") for name in list(fleet.started))


def test_a_burst_of_unlike_pods_takes_one_try_each(cluster, start_fleet, services):
    fleet, pods = start_fleet(*[96] * 8), 300
    scheduler, kube_scheduler = start_binding(cluster, services)
    calls, cpu = filter_calls(scheduler), cpu_seconds(scheduler.popen.pid)
    kube_scheduler.pause()
    cluster.create_all(unlike_jobs(pods))
    kube_scheduler.resume()

    def all_run():
        assert scheduler.metric("numawise_bindings_total", result="declined") == 0
        return jobs_started(fleet) == pods

    wait_for("every pod to run", all_run)
    print(f"{(cpu_seconds(scheduler.popen.pid) - cpu) / pods * 1000:.1f} ms of CPU for each pod")
    assert pods <= filter_calls(scheduler) - calls <= 1.05 * pods


@contextmanager
def probing(scheduler):
    """Yields a list with the CPU seconds that the extender spends before it answers each probe."""
    spent, done, pid = [0], threading.Event(), scheduler.popen.pid

    def probe():
        while not done.wait(0.05):
            with socket.create_connection(("127.0.0.1", scheduler.port)) as connection:
                connection.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
                before, answered = cpu_seconds(pid), False
                spent.append(0)
                while not (answered or done.is_set()):
                    answered = select.select([connection], [], [], 0.05)[0]
                    spent[-1] = cpu_seconds(pid) - before

    thread = threading.Thread(target=probe)
    thread.start()
    try:
        yield spent
        assert thread.is_alive()
    finally:
        done.set()
        thread.join()


def test_probes_are_answered_when_room_appears_for_many_unlike_pods(cluster, start_fleet, services):
    fleet, pods = start_fleet(*[64] * 20), 200
    fleet.run(
        [(pod(f"old-{node}-{n}", 1), node, n % 2) for node in fleet.nodes for n in range(10)]
        + [(pod(f"ends-{node}", "10m"), node, 0) for node in fleet.nodes]
    )
    fleet.reporting = False  # the moment after a burst, drawn out
    fleet.run(
        [
            (pod(f"new-{node}-{n}", 1, memory=f"{100 + n}Mi"), node, 0)
            for node in fleet.nodes
            for n in range(6)
        ]
    )
    waiting = cluster.create_all(unlike_jobs(pods))
    scheduler = services.scheduler()
    wait_for("the extender to lead", lambda: scheduler.metric("numawise_leader"))
    for one in waiting:  # as if no node had passed kube-scheduler's filters
        assert scheduler.http("/filter", json.dumps({"Pod": one, "NodeNames": []}))[0] == 200

    with probing(scheduler) as spent:
        for node in fleet.nodes:
            cluster.delete_pod(f"ends-{node}", at_once=True)
        services.kube_scheduler(scheduler)

        def all_run():
            assert max(spent) < 1, "a probe waited for a second of the extender's CPU time"
            return jobs_started(fleet) == pods

        wait_for("every pod to run", all_run)
    print(f"the slowest of {len(spent)} probes waited for {max(spent):.2f} s of CPU")


def test_the_one_node_is_found_although_kube_scheduler_clears_nominations(
    cluster, start_fleet, services
):
    """1.33 clears the field after each failed attempt, as 1.35 and later do."""
    if not (folder := os.environ.get("NUMAWISE_KUBERNETES_1_33")):
        stop = pytest.fail if os.environ.get("NUMAWISE_NO_SKIPS") else pytest.skip
        stop("needs NUMAWISE_KUBERNETES_1_33=$(tools/install-kubernetes.sh 1.33.4)")
    start_fleet(*(96 if number == 317 else 24 for number in range(400)))
    scheduler, _ = start_binding(cluster, services, binary=f"{folder}/kube-scheduler")
    before = filter_calls(scheduler)
    # Every node has 14 CPUs in total. Only the large one has them on one NUMA node, six times over.
    for number in range(6):
        cluster.create(pod(f"wide-{number}", 14))
    assert {node_of(wait_bound(cluster, f"wide-{n}")) for n in range(6)} == {"node-0317"}
    assert filter_calls(scheduler) - before <= 6 * 6

    cluster.create(pod("last", 14))
    wait_refused(cluster, "last", "need 14")
    assert_comes_to_rest(cluster, scheduler)
    cluster.delete_pod("wide-0", at_once=True)
    assert node_of(wait_bound(cluster, "last")) == "node-0317"
