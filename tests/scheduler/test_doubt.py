"""However many pods are terminating or starting, a pod that fits either way is bound."""

import pytest
from msgspec.structs import replace

from numawise.admission.engine import admit
from numawise.admission.kubelet.setup import empty_node, node_setup
from numawise.model.decision import Admitted
from numawise.model.kubelet import CpuPolicy
from numawise.model.qos import Qos, QosClass
from tests.builders import (
    GPU,
    make_config,
    make_container,
    make_devices,
    make_machine,
    make_node,
    make_pod,
)
from tests.scheduler.test_ledger import OURS, bind, ledger_of, report_of

POLICIES = ["none", "best-effort", "restricted", "single-numa-node"]
NODES = pytest.mark.parametrize(
    ("policy", "scope", "numa_nodes", "managed"),
    [
        *((policy, "container", 2, False) for policy in POLICIES),
        ("single-numa-node", "pod", 4, False),
        ("restricted", "container", 8, False),
        ("none", "container", 2, True),
        ("single-numa-node", "container", 4, True),
    ],
)


def large_node(policy, scope, numa_nodes, managed):
    machine = make_machine([256 // numa_nodes] * numa_nodes, threads=2, gib=1024 // numa_nodes)
    pinning = {"cpu_policy": CpuPolicy.NONE} if managed else {"memory_gib": 1}
    config = make_config(policy, scope, max_pods=250, **pinning)
    devices = make_devices(*list(range(numa_nodes)) * (48 // numa_nodes))
    return empty_node(node_setup(machine, config, devices, managed=managed))


def unlike_pod(number, *, init=False):
    """No two ask for the same memory. One in ten has a device, and one in seven a sidecar."""
    containers = [make_container(3, "1Gi", name="init", kind="init")] * init
    containers += [make_container(1, "64Mi", name="proxy", kind="sidecar")] * (number % 7 == 6)
    gpu = 1 if number % 10 == 9 else None
    app = make_container(1 + number % 2, f"{200 + number}Mi", gpu)
    return replace(make_pod(f"p{number}", *containers, app), created=f"{number // 25}")


def askers(managed):
    """No init container here can tie its pod to a NUMA node that is too small for the rest."""
    init = make_container(7, "3Gi", name="init", kind="init")
    proxy = make_container(name="proxy", kind="sidecar")
    pods = [
        make_pod("plain", cpu=4),
        make_pod("shared", cpu="500m"),
        make_pod("several", init, proxy, make_container(4), make_container(2, name="b")),
        make_pod("device", cpu=4, gpu=2),
        make_pod("devices", proxy, make_container(2, gpu=1), make_container(2, gpu=1, name="b")),
    ]
    bound = replace(pods[0].shape, qos=Qos(level=QosClass.DEDICATED, numa_binding=True))
    return pods + [replace(pods[0], name="bound", shape=bound)] * managed


def reported(state, pods, **changes):
    """Return a ledger whose report lists these pods, with their init containers' memory."""
    for pod in pods:
        decision = admit(state, pod)
        assert isinstance(decision, Admitted)
        state = decision.starting_state
    ledger = ledger_of(state)
    for pod in pods:
        ledger.put_pod(replace(pod, node_name="n", **changes), 0)
    ledger.put_report(OURS, "n", report_of(state), 0)
    return ledger


def waiting(ledger, pods):
    """Bind the pods in turn, and return why any must wait."""
    pods = [replace(pod, created=pod.created or "3") for pod in pods]
    return [(p.name, ledger.entry("n").check(p).message) for p in pods if not bind(ledger, p)]


@NODES
def test_pods_are_bound_beside_100_that_terminate(policy, scope, numa_nodes, managed):
    pods = [unlike_pod(number, init=number % 3 == 0) for number in range(100)]
    ledger = reported(large_node(policy, scope, numa_nodes, managed), pods, terminating=True)
    assert len(ledger.entry("n").view().states.open) >= 100
    assert waiting(ledger, askers(managed)) == []


@NODES
def test_pods_are_bound_beside_100_that_start(policy, scope, numa_nodes, managed):
    pods = [unlike_pod(number, init=True) for number in range(100)]
    ledger = reported(large_node(policy, scope, numa_nodes, managed), pods)
    assert managed or len(ledger.entry("n").view().states.open) == 100
    assert waiting(ledger, askers(managed)) == []


@NODES
def test_100_pods_start_before_the_report_lists_any(policy, scope, numa_nodes, managed):
    ledger = ledger_of(large_node(policy, scope, numa_nodes, managed))
    fetch = make_container("500m", "2Gi", name="fetch", kind="init")
    pods = [unlike_pod(number) for number in range(100)]
    pods = [
        replace(p, shape=replace(p.shape, containers=(fetch, *p.shape.containers))) for p in pods
    ]
    assert waiting(ledger, pods + askers(managed)) == []


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("memory_gib", [0, 1])
@pytest.mark.parametrize("most_cpus", [1, 8])
def test_a_burst_of_unlike_pods_is_not_held_up(policy, memory_gib, most_cpus):
    machine = make_machine([20 * most_cpus] * 2, gib=20)
    ledger = ledger_of(make_node(machine, policy=policy, memory_gib=memory_gib))
    pods = [make_pod(f"p{n}", cpu=1 + n * 3 % most_cpus, memory=f"{900 + n}Mi") for n in range(30)]
    assert waiting(ledger, pods) == []


def test_doubt_delays_only_the_pod_that_it_can_hurt():
    """If `old` has left, the init container ties the pod to NUMA 0, where its app has no room."""
    state = make_node(make_machine([8, 16]))
    ledger = reported(state, [make_pod("stays", cpu=5), old := make_pod("old", cpu=2)])
    ledger.put_pod(replace(old, node_name="n", terminating=True), 0)
    tied = make_pod("tied", make_container(2, name="init", kind="init"), make_container(4))
    found = ledger.entry("n").check(tied)
    assert (found.fits, found.certain) == (False, False)
    assert bind(ledger, make_pod("plain", cpu=4))


@pytest.mark.parametrize("count", [6, 10, 40])
@pytest.mark.parametrize("init_memory", ["256Mi", "3Gi"])
def test_a_node_stays_usable_if_init_memory_is_never_released(count, init_memory):
    """A restarted kubelet keeps the init memory of running pods for as long as they run."""
    state = make_node(make_machine([32, 32], gib=128), memory_gib=1)
    init = make_container(1, init_memory, name="init", kind="init")
    pods = [make_pod(f"p{n}", init, make_container(1, "128Mi")) for n in range(count)]
    assert waiting(ledger_of(state), pods) == []
    ledger = reported(state, pods)
    assert len(ledger.entry("n").view().states.open) == count
    assert waiting(ledger, [make_pod("new", cpu=2), replace(pods[0], name="like")]) == []


@pytest.mark.parametrize(
    ("numa_nodes", "kinds", "each", "containers", "memory_gib"),
    [
        *((2, 3, each, 1, 0) for each in (1, 2, 3, 4)),
        (2, 5, 9, 2, 1),
        (4, 2, 6, 2, 1),
        (8, 3, 8, 1, 1),
        (8, 3, 8, 2, 0),
    ],
)
def test_a_whole_machine_pod_is_bound_whichever_devices_it_gets(
    numa_nodes, kinds, each, containers, memory_gib
):
    names, places = [f"example.com/vf{n}" for n in range(kinds)], list(range(numa_nodes))
    devices = make_devices(*places * (8 // numa_nodes))
    devices += [one for name in names for one in make_devices(*places * 12, resource=name)]
    machine = make_machine([64 // numa_nodes] * numa_nodes)
    state = make_node(machine, devices, policy="best-effort", memory_gib=memory_gib)
    asks = {GPU: str(8 // containers)} | dict.fromkeys(names, str(each))
    parts = [make_container(40 // containers, name=f"c{n}", **asks) for n in range(containers)]
    later = [make_pod("later", cpu=2, **{names[0]: "1"})] * (numa_nodes == 2 or not memory_gib)
    assert waiting(ledger_of(state), [make_pod("train", *parts), *later]) == []
