import pytest
from msgspec.structs import replace

from numawise.admission.accounting import assign, release
from numawise.admission.engine import admit, outcomes
from numawise.admission.kubelet.setup import empty_node, node_setup
from numawise.admission.warnings import setup_warnings
from numawise.model.decision import Admitted, Refused, Unknown
from numawise.model.errors import InputError
from numawise.model.idset import IdSet
from numawise.model.kubelet import CpuPolicy
from numawise.model.state import ContainerAllocation, PodAllocation
from tests.admission.test_recorded import machine as recorded_machine
from tests.builders import (
    GIB,
    GPU,
    make_config,
    make_container,
    make_devices,
    make_machine,
    make_node,
    make_pod,
    running,
)


def busy(state, cpus):
    return assign(
        state, PodAllocation("busy", containers=(ContainerAllocation("c", cpus=IdSet.parse(cpus)),))
    )


def cpus_of(decision):
    return {container.name: str(container.cpus) for container in decision.placement.containers}


def test_a_pod_is_refused_with_room_in_total_but_on_no_numa_node():
    state = running(make_node(), make_pod("a", cpu=5), make_pod("b", cpu=5))
    refused = admit(state, make_pod("c", cpu=4))
    assert (refused.reason, refused.permanent) == ("TopologyAffinityError", False)
    assert refused.message == (
        "not now: container app needs its cpu on one NUMA node under single-numa-node "
        "(cpu: need 4, free 2 on NUMA 0, 3 on NUMA 1)"
    )
    for gone in ("default/a", "default/b"):
        assert isinstance(admit(release(state, gone), make_pod("c", cpu=4)), Admitted)


def test_scattered_gpus_are_not_now_and_too_many_are_never():
    state = make_node(devices=make_devices(0, 0, 0, 0, 1, 1, 1, 1), scope="pod")
    state = running(state, make_pod("a", cpu=6, gpu=1), make_pod("b", cpu=6, gpu=1))
    four, eight = (admit(state, make_pod("c", gpu=count)) for count in (4, 8))
    assert [(s.resource, s.free, s.free_by_numa) for s in four.shortfalls] == [
        (GPU, 6, ((0, 3), (1, 3)))
    ]
    assert (four.permanent, four.container, eight.permanent) == (False, None, True)
    assert eight.message.startswith("never on this machine: the pod needs its example.com/gpu")
    assert eight.message.endswith(
        "need 8, allocatable 4 on NUMA 0, 4 on NUMA 1, free 3 on NUMA 0, 3 on NUMA 1)"
    )
    assert "allocatable" not in four.message


def test_the_init_container_picks_the_node():
    containers = make_container(1, name="prepare", kind="init"), make_container(26)

    def second(scope):
        state = make_node(make_machine([16, 16], threads=2), reserved="0,32", scope=scope)
        return admit(running(state, make_pod("a", *containers)), make_pod("b", *containers))

    assert "init container prepare on NUMA 0" in second("container").message
    assert set(IdSet.parse(cpus_of(second("pod"))["app"])) <= {*range(16, 32), *range(48, 64)}


def test_a_pod_that_fits_only_beside_others_is_not_never():
    pod = make_pod("a", make_container(1, name="prepare", kind="init"), make_container(8))
    assert not admit(make_node(), pod).permanent
    assert cpus_of(admit(busy(make_node(), "1-7"), pod))["app"] == "8-15"


def test_a_numa_node_serves_one_kind_of_memory():
    state = make_node(policy="best-effort", memory_gib=10)
    state = running(state, make_pod("a", cpu=2, memory="85Gi"))
    refused = admit(state, make_pod("b", cpu=2, memory="85Gi"))
    assert (refused.reason, refused.shortfalls[0].free) == ("UnexpectedAdmissionError", 93 * GIB)
    assert "NUMA 1 only singly" in refused.message


def test_reserved_cpus_split_two_cores():
    machine = make_machine([6], threads=2)
    state = make_node(machine, policy="none", reserved="1,6", options=["full-pcpus-only"])
    ten, eight, one, half = (admit(state, make_pod("a", cpu=cpu)) for cpu in (10, 8, 1, "500m"))
    assert (ten.reason, one.reason) == ("SMTAlignmentError", "SMTAlignmentError")
    assert (cpus_of(eight), cpus_of(half)) == ({"app": "2-5,8-11"}, {"app": ""})
    assert "cannot pin CPUs 0,7" in setup_warnings(state.setup)[0]


def test_a_pod_can_be_admitted_far_from_its_device():
    def decide(policy):
        state = busy(make_node(devices=make_devices(1, 1), policy=policy), "8-13")
        return admit(state, make_pod("dpdk", cpu=4, gpu=1))

    assert decide("best-effort").aligned is False
    assert decide("none").aligned is False
    refused = decide("single-numa-node")
    assert {shortfall.resource for shortfall in refused.shortfalls} == {"cpu", GPU}


def test_containers_compete_within_a_pod():
    pod = make_pod("a", make_container(3, name="one"), make_container(3, name="two"))
    tight = busy(make_node(), "1-3,8-13")
    refused = admit(tight, pod)
    assert (refused.container, refused.state) == ("two", tight)
    assert cpus_of(admit(busy(make_node(), "1-3,8-12"), pod)) == {"one": "4-6", "two": "13-15"}
    assert isinstance(admit(busy(make_node(scope="pod"), "1-3,8-12"), pod), Refused)


def test_a_machine_with_34_numa_nodes_gets_an_answer():
    machine = make_machine([72, 72] + [0] * 32)
    state = make_node(machine, make_devices(0), policy="best-effort", max_numa_nodes=34)
    decision = admit(state, make_pod("a", cpu=8, gpu=1), budget=100)
    assert (decision.aligned, str(decision.placement.numa(machine))) == (True, "0")
    assert "stall" in setup_warnings(state.setup)[0]
    with pytest.raises(InputError, match=r"would not start.*34 NUMA nodes, and more than 8"):
        make_node(machine, policy="best-effort")


def test_past_the_budget_the_answer_is_unknown():
    state = busy(make_node(make_machine([4] * 8), policy="restricted"), "1,4,8,12")
    pod = make_pod("a", cpu=15)
    assert cpus_of(admit(state, pod)) == {"app": "5-7,16-27"}
    assert admit(state, pod, budget=2) == Unknown("the search ran past its work budget of 2 steps")


def test_restricted_names_the_widths_that_differ():
    refused = admit(make_node(policy="restricted", memory_gib=1), make_pod("a", cpu=12))
    assert "2 for cpu, 1 for memory" in refused.message
    assert refused.permanent


def test_the_offline_sibling_bug_is_predicted_with_a_warning():
    config = make_config("none", reserved="0,24")
    state = empty_node(node_setup(recorded_machine("xeon-2s-offline"), config))
    assert "kubelet bug" in setup_warnings(state.setup)[0]
    state = running(state, make_pod("a", cpu=1), make_pod("b", cpu=3))
    assert "also gets CPU 13" in admit(state, make_pod("c", cpu=2)).warnings[0]


@pytest.mark.parametrize("scope", ["container", "pod"])
def test_a_pod_is_admitted_again_with_what_it_holds(scope):
    state = make_node(devices=make_devices(0, 1), scope=scope, memory_gib=1)
    pod = make_pod("a", cpu=8, gpu=1)
    first = admit(state, pod)
    again = admit(first.state, pod)
    assert (again.placement, again.state, again.aligned) == (first.placement, first.state, True)
    grown = admit(first.state, make_pod("a", cpu=9, gpu=1))
    assert (grown.reason, grown.state) == ("TopologyAffinityError", state)


def test_init_memory_is_held_until_the_pod_has_started():
    pod = make_pod("a", make_container(memory="50Gi", name="i", kind="init"), make_container())
    decision = admit(make_node(memory_gib=4), pod)
    free = [state.memory[0].free["memory"] for state in (decision.starting_state, decision.state)]
    assert free == [40 * GIB, 89 * GIB]


def test_random_device_picks_are_each_an_outcome():
    state = make_node(devices=make_devices(0, 0, 1, 1), policy="restricted")
    pod = make_pod("a", cpu="500m", gpu=3)
    assert not admit(state, pod).certain
    left = [[str(d.numa) for d in o.state.free_devices(GPU)] for o in outcomes(state, pod)]
    assert left == [["1"], ["0"]]


def test_a_verdict_that_depends_on_the_pick_is_unknown():
    state = busy(make_node(devices=make_devices(0, 0, 1, 1), policy="restricted"), "1-7")
    pod = make_pod("a", make_container("500m", gpu=3, name="one"), make_container(2, gpu=1))
    assert {type(outcome) for outcome in outcomes(state, pod)} == {Admitted, Refused}
    assert "at random" in admit(state, pod).message


def test_alignment_without_a_topology_policy_is_measured():
    state = make_node(policy="none")
    assert admit(state, make_pod("a", cpu=4)).aligned is True
    assert admit(busy(state, "1-5,8-12"), make_pod("a", cpu=4)).aligned is False
    unpinned = make_node(cpu_policy=CpuPolicy.NONE)
    assert admit(unpinned, make_pod("a", cpu=4)).aligned is False


def test_claims_make_alignment_unknown():
    pod = make_pod("a", cpu=2)
    decision = admit(make_node(), replace(pod, shape=replace(pod.shape, has_claims=True)))
    assert decision.aligned is None
    assert "DRA" in decision.warnings[0]
