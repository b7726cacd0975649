import pytest
from msgspec.structs import replace

from numawise.colocation.eviction import victims
from numawise.model.usage import PodUsage
from tests.admission.test_managed import batch
from tests.builders import GIB, make_pod, running
from tests.colocation.node import MIB, USUAL, Clock, node, service, settled, usage

PODS = [
    replace(service("web"), priority=-100),
    replace(batch("precious", "8000", "1Gi"), priority=10),
    replace(batch("old", "4000", "1Gi"), created="2025-01-01T00:00:00Z"),
    replace(batch("young", "4000", "1Gi"), created="2025-01-02T00:00:00Z"),
    batch("large", "6000", "1Gi"),
]
STATE = node(*PODS)
BY_KEY = {pod.key: pod for pod in PODS}


def evicted(this, pods=BY_KEY, **options):
    return [(pod.name, trigger.reason) for pod, trigger in victims(this.due, pods, **options)]


def names(*arguments, **options):
    return [name for name, _ in evicted(*arguments, **options)]


def memory_usage(**gib_by_numa):
    return {
        name: PodUsage(0, 0.0, {numa: gib * GIB for numa, gib in enumerate(sizes)})
        for name, sizes in gib_by_numa.items()
    }


def test_sustained_overcommit_evicts_just_enough_in_order():
    clock, busy = settled(STATE, usage(STATE)), usage(STATE, web=28)
    assert not clock.run(STATE, busy, USUAL.evict_seconds).due and clock.cpus == 8
    this = clock.run(STATE, busy)
    assert evicted(this) == [("large", "ReclaimedOvercommit"), ("young", "ReclaimedOvercommit")]
    assert "22000 of reclaimed_millicpu, over 150% of the 8000" in this.due[0].numbers
    assert names(this, leaving={"default/large"}) == ["young"]
    assert names(this, spared={"default/large"}) == ["young", "old", "precious"]
    ending = {key: replace(pod, terminating=True) for key, pod in BY_KEY.items()}
    assert not names(this, BY_KEY | {"default/precious": ending["default/precious"]})[1:]


def test_a_spike_or_missing_data_evicts_nobody():
    clock = settled(STATE, usage(STATE))
    rounds = [clock.run(STATE, usage(STATE, web=44))]
    rounds += [clock.run(STATE, usage(STATE)) for _ in range(2 * USUAL.evict_seconds)]
    rounds += [clock.run(STATE, None) for _ in range(2 * USUAL.evict_seconds)]
    assert not any(one.due for one in rounds)


def test_with_every_cpu_exclusive_batch_work_goes_at_once():
    state = running(node(*PODS[1:]), make_pod("db", cpu=44))
    this = Clock().run(state, None)
    assert {reason for _, reason in evicted(this)} == {"NoCPUForBatch"} and len(evicted(this)) == 4
    assert "48 are exclusive or reserved" in this.due[0].numbers


@pytest.mark.parametrize(("available", "seconds"), [(150 * MIB, 6), (50 * MIB, 1)])
def test_pressure_on_one_numa_node_evicts_who_has_memory_there(available, seconds):
    memory = memory_usage(web=(0, 50), large=(9, 0), old=(0, 2), young=(0, 1), precious=(0, 5))
    clock, measured = Clock(), usage(STATE, (50 * GIB, available), **memory)
    assert seconds == 1 or not clock.run(STATE, measured, seconds - 1).due
    assert evicted(clock.run(STATE, measured)) == [("old", "NumaMemoryPressure")]


@pytest.mark.parametrize(
    ("gib", "stalled", "expected"),
    [(2, None, ["large", "old"]), (5, 0.05, []), (5, 0.3, ["large", "old"]), (30, 0.9, [])],
)
def test_pressure_on_the_machine(gib, stalled, expected):
    memory = memory_usage(web=(50, 50), large=(1, 1), old=(1, 0))
    this = Clock().run(STATE, usage(STATE, (gib * GIB,) * 2, memory_stalled=stalled, **memory))
    assert evicted(this) == [(name, "MachineMemoryPressure") for name in expected]
