"""Allocation and its checkpoint, under any order of arrivals, exits, resizes and crashes."""

import errno
import json
import tempfile
from itertools import combinations, count
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from msgspec.structs import replace

from numawise.admission.kubelet.setup import empty_node, node_setup
from numawise.admission.managed.surplus import surplus
from numawise.agent.manage.allocator import Allocator
from numawise.agent.manage.holdings import Holdings, PodRequest, under_setup, with_requests
from numawise.agent.manage.limits import CgroupPlan
from numawise.formats.host.allocations import FILE, decode_allocations, encode_allocations
from numawise.model.errors import InputError
from numawise.model.idset import IdSet
from numawise.model.kubelet import KubeletConfig
from numawise.model.limits import Limits
from numawise.model.qos import Qos, QosClass
from numawise.model.shape import ContainerKind
from tests.builders import make_container, make_devices, make_machine, make_pod

SAMPLE = Path(__file__).parent / "samples" / "allocations-1.json"
DEDICATED = Qos(level=QosClass.DEDICATED, numa_binding=True)
CLASSES = [
    Qos(),
    DEDICATED,
    replace(DEDICATED, numa_exclusive=True),
    Qos(level=QosClass.SHARED, numa_binding=True),
    Qos(level=QosClass.SHARED, pool="web"),
    Qos(level=QosClass.RECLAIMED),
    Qos(level=QosClass.SYSTEM),
]
GPUS = make_devices(0, 1)


def setup(reserved="0"):
    config = KubeletConfig(reserved_cpus=IdSet.parse(reserved))
    return node_setup(make_machine((3, 3), threads=2), config, GPUS, managed=True)


def request(name, cpu, qos=CLASSES[0], helper=None, devices=()):
    first = [make_container(1, name="helper", kind=helper)] if helper else []
    pod = make_pod(name, *first, make_container(cpu))
    pod = replace(pod, uid=name, shape=replace(pod.shape, qos=qos))
    return PodRequest(pod, {"app": devices}, admitted=True)


def sample():
    requests = [request("db", 2, DEDICATED, "init", GPUS[1:]), request("web", "500m", CLASSES[4])]
    return with_requests(Holdings(empty_node(setup())), [*requests, request("plain", "500m")])


def test_the_first_version_still_opens():
    report = decode_allocations(SAMPLE.read_bytes())
    assert report == sample().report() == decode_allocations(encode_allocations(report))
    assert report.holders == (("db", "default/db"), ("web", "default/web"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(version=2), "reads 1, not 2"),
        (lambda d: d["requests"].clear(), "requests"),
        (lambda d: d["node"]["status"].update(takenCPUs="1"), "takenCPUs"),
    ],
)
def test_a_checkpoint_that_contradicts_itself_is_refused(change, message):
    change(document := json.loads(SAMPLE.read_bytes()))
    with pytest.raises(InputError, match=message):
        decode_allocations(json.dumps(document).encode())


def test_a_pod_on_a_newly_reserved_cpu_is_placed_anew():
    before = sample()
    after = under_setup(before, setup(reserved=str(before.state.taken_cpus)))
    assert list(after.names) == ["web"] and not after.state.taken_cpus


def non_init_cpus(held):
    return {c.name: c.cpus for c in held.containers if c.kind is not ContainerKind.INIT}


def has_given_back(warnings, key):
    return key in warnings and warnings[key].reason == "SurplusTakenBack"


class Node(RuleBasedStateMachine):
    cpus = st.sampled_from(["500m", 1, 2, 3, 4])

    def __init__(self):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.folder, self.requests, self.numbers = Path(self.scratch.name), {}, count()
        self.is_full, self.reduced = False, set()  # pods that may get their surplus again
        self.disk = patch("os.fsync", self.fsync)
        self.disk.start()
        self.start({})

    def fsync(self, _):
        if self.is_full:
            raise OSError(errno.ENOSPC, "full")

    def start(self, pins):
        self.allocator = Allocator(self.folder)
        self.allocator.set_up(setup())
        self.update(pins)

    def update(self, pins=()):
        before = self.allocator.state
        ended = [pod.key for pod in before.pods if pod.key not in self.requests]
        self.holdings = self.allocator.update(list(self.requests.values()), ended, dict(pins))
        for held in before.pods:
            if (
                held.key in self.requests
                and held.requests == self.requests[held.key].pod.shape.requests
            ):
                after = self.holdings.state.allocation(held.key)
                if has_given_back(self.holdings.warnings, held.key) and after.cpus <= held.cpus:
                    assert not surplus(after)
                elif held.key not in self.reduced:
                    assert after.cpus == held.cpus
        self.reduced |= {k for k in self.requests if has_given_back(self.holdings.warnings, k)}

    @rule(cpu=cpus, qos=st.sampled_from(CLASSES), helper=st.sampled_from([None, "init", "sidecar"]))
    def arrive(self, cpu, qos, helper):
        name = f"pod-{next(self.numbers)}"
        self.requests[name] = request(name, cpu, qos, helper)
        self.update()

    @precondition(lambda self: self.requests)
    @rule(data=st.data())
    def exit(self, data):
        del self.requests[data.draw(st.sampled_from(list(self.requests)))]
        self.update()

    @precondition(lambda self: self.requests)
    @rule(data=st.data(), cpu=cpus)
    def resize(self, data, cpu):
        old = self.requests[name := data.draw(st.sampled_from(list(self.requests)))]
        shape = old.pod.shape
        shape = replace(shape, containers=(*shape.containers[:-1], make_container(cpu)))
        self.requests[name] = replace(old, pod=replace(old.pod, shape=shape))
        self.update()

    @rule()
    def fill_or_free_the_disk(self):
        self.is_full = not self.is_full
        self.update()

    @rule(loses_checkpoint=st.booleans())
    def crash(self, loses_checkpoint):
        before, pins = self.holdings, {}
        for (key, name), given in CgroupPlan(before.state).assignments.items():
            if name in non_init_cpus(before.state.allocation(key)):
                pins.setdefault(key, {})[name] = Limits(given.cpus, given.mems)
        self.allocator.close()
        if loses_checkpoint:
            (self.folder / FILE).write_text("{")
        self.start(pins)
        for held in before.holders():
            if held.cpus and held.key not in {*before.refusals, *self.reduced}:
                after = self.holdings.state.allocation(held.key)
                if self.is_full and not after and not any(non_init_cpus(held).values()):
                    # Only its init container had CPUs, so no cpuset shows them.
                    assert self.holdings.refusals[held.key].reason == "CheckpointFailed"
                    continue
                assert after and non_init_cpus(after) == non_init_cpus(held)

    @invariant()
    def no_cpu_has_two_owners(self):
        state = self.holdings.state
        assert not any(a.cpus & b.cpus for a, b in combinations(state.pods, 2))
        assert not state.taken_cpus & state.setup.reserved_cpus

    @invariant()
    def no_pool_is_empty_or_on_exclusive_cpus(self):
        state = self.holdings.state
        for given in CgroupPlan(state).assignments.values():
            assert given.cpus and (given.exclusive or not given.cpus & state.taken_cpus)

    @invariant()
    def every_pod_is_placed_or_refused_and_nothing_leaks(self):
        holdings, state = self.holdings, self.holdings.state
        assert {pod.key for pod in state.pods} | holdings.refusals.keys() == self.requests.keys()
        assert {*holdings.names, *holdings.shapes, *holdings.warnings} <= self.requests.keys()
        assert state.taken_cpus == IdSet.union(pod.cpus for pod in state.pods)

    @invariant()
    def what_is_held_is_on_disk(self):
        if not self.is_full:
            stored = decode_allocations((self.folder / FILE).read_bytes())
            assert stored == self.holdings.report()

    def teardown(self):
        try:
            self.requests.clear()
            self.update()
            assert self.holdings == Holdings(empty_node(setup()))
        finally:
            self.disk.stop()
            self.allocator.close()
            self.scratch.cleanup()


TestNode = Node.TestCase
TestNode.settings = settings(max_examples=25, stateful_step_count=30)
