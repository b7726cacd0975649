"""Corners that the comparison with every outcome reaches too seldom to rely on."""

from msgspec.structs import replace

from numawise.admission.kubelet.setup import empty_node, node_setup
from numawise.admission.uncertain.orders import admitted_by_creation
from numawise.admission.uncertain.verdict import verdict
from numawise.model.idset import IdSet
from numawise.model.kubelet import CpuPolicy
from numawise.model.prediction import Prediction
from numawise.model.qos import Qos, QosClass
from tests.admission.uncertain.exhaustive import World, all_admit, decisions
from tests.builders import (
    make_config,
    make_container,
    make_devices,
    make_machine,
    make_node,
    make_pod,
    running,
)

BOUND = Qos(level=QosClass.DEDICATED, numa_binding=True)


def managed_node(policy, devices=(), reserved="0"):
    config = make_config(policy, reserved=reserved, cpu_policy=CpuPolicy.NONE)
    return empty_node(node_setup(make_machine(), config, devices, managed=True))


def of_class(qos, pod):
    return replace(pod, shape=replace(pod.shape, qos=qos))


def bound_in_turn(world, *pods):
    """Return the pods as their bindings leave them, all created in one second."""
    states, bound = world.states, []
    for pod in pods:
        found = verdict(states, pod)
        assert not found.refusal
        bound.append(world.as_bound(pod, found))
        states = states.with_pod(bound[-1])
    return bound


def faults(facts):
    return [fact for fact in facts if fact.startswith(("wrong", "delayed"))]


def test_a_refund_moves_free_memory_between_the_nodes_of_a_group():
    state = make_node(make_machine(gib=10), policy="best-effort", memory_gib=1)
    state = running(state, make_pod("wide", cpu=10, memory="12Gi"))
    world = World(state, ["default/new"])
    world.arrive(make_pod("new", make_container(1), make_container(1, "3Gi", name="b")))
    assert (
        max(one.memory[0].free["memory"] for one in world.possible) > state.memory[0].free["memory"]
    )
    assert world.is_within_bounds()


def test_a_refusal_is_not_certain_if_only_some_releases_lift_it():
    """With `low` gone too, the init container ties the pod to NUMA 0, which stays too full."""
    pods = [make_pod(name, cpu=cpus) for name, cpus in (("stays", 5), ("low", 2), ("high", 8))]
    world = World(running(make_node(), *pods), ["default/low", "default/high"])
    tied = make_pod("tied", make_container(2, name="init", kind="init"), make_container(4))
    found = verdict(world.states, tied)
    assert found.refusal and not found.certain
    assert verdict(world.states, make_pod("wide", cpu=9)).certain


def test_a_refusal_by_totals_is_not_certain_while_a_pod_that_pins_nothing_leaves():
    world = World(running(make_node(), make_pod("shared", cpu="12500m")), ["default/shared"])
    found = verdict(world.states, make_pod("new", cpu=4))
    assert (found.refusal.reason, found.certain) == ("OutOfcpu", False)


def test_our_agent_may_put_a_spread_pod_on_fewer_numa_nodes():
    state = running(managed_node("none"), make_pod("a", cpu=5), make_pod("b", cpu=5))
    world = World(state, ["default/a"])
    facts = world.judge(make_pod("spread", cpu=4))
    assert "safe and bound" in facts and not faults(facts)


def test_our_agent_is_told_one_numa_node_for_a_pod_that_it_would_spread():
    old = [make_pod(f"p{number}", cpu=1) for number in range(5)]
    world = World(running(managed_node("single-numa-node"), *old), [pod.key for pod in old])
    init = make_container(3, name="init", kind="init")
    pod = make_pod("two", make_container(1, name="proxy", kind="sidecar"), init, make_container(5))
    assert "safe and bound" in world.judge(pod)


def test_pods_that_follow_their_devices_cannot_swap_places_on_a_managed_node():
    state = running(managed_node("single-numa-node", make_devices(0, 1)), make_pod("old", cpu=4))
    world = World(state)
    small, large = make_pod("small", cpu=2, gpu=1), make_pod("large", cpu=6, gpu=1)
    pods = bound_in_turn(world, of_class(BOUND, small), of_class(BOUND, large))
    assert not world.admits_in_turn(pods[::-1])
    assert not admitted_by_creation(world.states, pods)


def test_a_reclaimed_pod_must_not_come_after_the_last_cpu_is_taken():
    world = World(running(managed_node("single-numa-node"), make_pod("old", cpu=8)))
    batch = make_pod("batch", cpu=0, memory="0")
    batch = of_class(Qos(level=QosClass.RECLAIMED), batch)
    pods = bound_in_turn(world, batch, make_pod("rest", cpu=7))
    assert not world.admits_in_turn(pods[::-1])
    assert not admitted_by_creation(world.states, pods)


def test_the_cpu_that_the_shared_pool_keeps_may_move_to_a_full_numa_node():
    member = of_class(Qos(level=QosClass.SHARED, numa_binding=True), make_pod("member", cpu=1))
    world = World(running(managed_node("single-numa-node", reserved=""), member), [member.key])
    pod = replace(make_pod("all", cpu=8), prediction=Prediction((IdSet.of([1]),)))
    assert not faults(world.judge(pod))
    assert IdSet.of([0]) in verdict(world.states, pod).landings


def test_a_leaving_pod_that_pins_nothing_can_let_an_earlier_pod_take_the_room():
    """The pod that wants NUMA 0 to itself gets it only if `shared` no longer needs those CPUs."""
    state = running(managed_node("single-numa-node"), make_pod("shared", cpu="8500m"))
    world = World(state, ["default/shared"])
    owner = of_class(replace(BOUND, numa_exclusive=True), make_pod("owner", cpu=1))
    world.arrive(replace(owner, node_name="n"))
    first = of_class(replace(BOUND, numa_ids=IdSet.of([0])), make_pod("first", cpu=2))
    facts = world.judge(first)
    assert "traps" in facts and not faults(facts)


def test_on_one_numa_node_a_device_that_is_on_none_may_be_picked():
    world = World(make_node(make_machine([8]), make_devices(0, 0, "", "")))
    world.arrive(make_pod("first", cpu=1, gpu=1))
    assert len(world.possible) == 2 and world.is_within_bounds()
    assert not faults(world.judge(make_pod("second", cpu=1, gpu=2)))


def test_a_pod_without_a_memory_hint_may_be_admitted_only_while_little_is_free():
    """With `one` and `two` both gone the pod gets a hint, which is too wide for the policy."""
    state = make_node(make_machine(gib=12), scope="pod", memory_gib=1)
    pods = [make_pod(name, cpu=1, memory="2Gi") for name in ("one", "two")]
    world = World(running(state, *pods), [pod.key for pod in pods])
    pod = make_pod("new", make_container("500m", "9Gi"), make_container("500m", "12Gi", name="b"))
    admitted = [len(one.pods) for one in world.possible if all_admit(decisions(one, pod))]
    assert admitted == [1, 1]
    assert not verdict(world.states, pod).certain
