"""`admit`, `place`, `capacity`, the ledger and `pins` give one answer for the same pods."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from numawise.admission.engine import admit, allocate, outcomes
from numawise.admission.free import held_amounts
from numawise.admission.kubelet.gates import POD_MANAGERS_GATE, POD_RESOURCES_GATE
from numawise.admission.kubelet.setup import empty_node, node_setup
from numawise.admission.kubelet.versions import NEWEST, OLDEST
from numawise.admission.managed.surplus import gave_back
from numawise.admission.pins import pins
from numawise.cluster.dra.inventory import Inventory
from numawise.cluster.view import node_view, with_devices
from numawise.model.cluster import Node
from numawise.model.decision import Admitted
from numawise.model.dra import PodClaim
from numawise.model.kubelet import CpuPolicy
from numawise.model.pod import Pod
from numawise.model.qos import Qos, QosClass
from numawise.model.resources import CPU, MEMORY, Resources
from numawise.model.shape import Container, PodShape
from numawise.planning.capacity import capacities
from numawise.planning.place import place
from numawise.scheduler.ledger.node import UNACKNOWLEDGED
from tests import dra_files
from tests.builders import GIB, make_config, make_container, make_devices, make_machine
from tests.cluster_files import cluster
from tests.scheduler.test_ledger import OURS, bind, ledger_of, report_of

VERSIONS = [f"1.{minor}" for minor in range(OLDEST[1], NEWEST[1] + 1)]
CLASSES = [
    Qos(),
    Qos(),
    Qos(level=QosClass.DEDICATED),
    Qos(level=QosClass.DEDICATED, numa_binding=True),
    Qos(level=QosClass.SHARED, numa_binding=True),
]


def random_node(rng, version, managed):
    zones = rng.choice([2, 2, 3, 4])
    gates = {(POD_RESOURCES_GATE, rng.random() < 0.7)} if version >= "1.32" else set()
    if version >= "1.36":
        gates = {(POD_MANAGERS_GATE, rng.random() < 0.7)}
    config = make_config(
        rng.choice(["single-numa-node", "single-numa-node", "restricted", "best-effort", "none"]),
        rng.choice(["container", "pod"]),
        memory_gib=0 if managed else rng.choice([0, 1]),
        cpu_policy=CpuPolicy.NONE if managed else CpuPolicy.STATIC,
        feature_gates=frozenset(gates),
        version=version,
    )
    machine = make_machine([rng.randint(4, 9) for _ in range(zones)], gib=rng.choice([8, 16]))
    # Devices on one NUMA node leave the kubelet no random pick, so there is one right answer.
    devices = make_devices(*[rng.randrange(zones)] * rng.randint(1, 4))
    return empty_node(node_setup(machine, config, devices, managed=managed))


def random_pod(rng, name, version):
    kinds = [*rng.choices(["init", "sidecar", "app"], k=rng.choice([0, 0, 1, 2])), "app"]
    containers = tuple(
        make_container(
            rng.choice(["500m", 1, 2, 3, 5]),
            rng.choice(["1Gi", "2Gi", "5Gi"]),
            rng.choice([None, None, None, 1]),
            name=f"c{number}",
            kind=kind,
        )
        for number, kind in enumerate(sorted(kinds, key="app".__eq__))
    )
    shape = PodShape(containers, qos=rng.choice(CLASSES))
    if rng.random() < 0.5:
        whole = Resources({name: shape.container_requests[name] for name in (CPU, MEMORY)})
        limits = whole if rng.random() < 0.8 else whole + Resources({MEMORY: GIB})
        shape = replace(shape, pod_requests=whole, pod_limits=limits, has_pod_resources=True)
        # Older kubelets count only containers, and so admit more than is placed.
        if version >= "1.36" and len(containers) > 1 and rng.random() < 0.3:
            first = Container("c0", kind=containers[0].kind)
            shape = replace(shape, containers=(first, *containers[1:]))
    return Pod(name=name, shape=shape)


def view_of(state, pods):
    node = Node(name="n", allocatable=state.setup.allocatable)
    return node_view(node, [report_of(state)], pods)


def admitted(state, pod):
    """Return the next state, or None. We bind no pod for which others give their surplus back."""
    decision = admit(state, pod)
    if not isinstance(decision, Admitted):
        return None
    return (
        None
        if state.setup.managed and gave_back(state, decision.state, pod.key)
        else decision.state
    )


def replicas_admitted(state, pod):
    count = 0
    while state := admitted(state, replace(pod, name=f"replica-{count}")):
        count += 1
    return count


@pytest.mark.parametrize("managed", [False, True], ids=["observed", "managed"])
@pytest.mark.parametrize("version", VERSIONS)
def test_every_part_gives_the_answer_of_admit(version, managed):
    seen = Counter()
    for seed in range(30):
        rng = random.Random(f"{version} {seed}")
        state = random_node(rng, version, managed)
        informed, lagging, running = ledger_of(state), ledger_of(state), []
        in_step = True
        for pod in (random_pod(rng, f"p{number}", version) for number in range(8)):
            after, view = admitted(state, pod), view_of(state, running)
            assert (place([view], [pod]).outcomes[0].node is not None) == bool(after)
            assert capacities([view], pod)[0].replicas == replicas_admitted(state, pod)
            assert bool(bind(informed, pod)) == bool(after)
            if in_step:
                # With no report, init memory and the order of admission stay unknown.
                found = lagging.entry("n").check(pod)
                in_doubt = (
                    found.reason == UNACKNOWLEDGED
                    or not lagging.entry("n").view().states.is_certain
                )
                assert found.fits == bool(after) or (in_doubt and not found.fits)
                in_step = bool(bind(lagging, pod)) == bool(after)
                seen["lagging", found.fits] += 1
            seen[pod.shape.has_pod_resources, bool(after)] += 1
            if after:
                state = after
                running.append(replace(pod, node_name="n"))
                informed.put_report(OURS, "n", report_of(state), 0)
    assert len(seen) == 6 and min(seen.values()) >= 5


@pytest.mark.parametrize("managed", [False, True], ids=["observed", "managed"])
@pytest.mark.parametrize("version", VERSIONS)
def test_the_engine_gives_each_container_what_pins_says(version, managed):
    checked = 0
    for seed in range(150):
        rng = random.Random(f"{version} {seed}")
        state, pod = random_node(rng, version, managed), random_pod(rng, "p", version)
        if not isinstance(decision := outcomes(state, pod)[0], Admitted):
            continue
        checked += 1
        pinned, given = pins(state.setup, pod.shape), decision.placement.containers
        if pinned.as_one:
            assert held_amounts(decision.placement.parts) == Resources.total(pinned.containers)
            continue
        if not managed:
            assert [held_amounts([one]) for one in given] == list(pinned.containers)
            continue
        assert allocate(state, pod, {one.name: one.devices for one in given}) == decision
        for one, count in zip(given, pinned.cpus, strict=True):
            borrows = not count and pod.shape.qos.level is QosClass.DEDICATED
            assert len(one.cpus) == count or borrows
    assert checked > 50


def old_kubelet(gate_on):
    gates = frozenset({(POD_RESOURCES_GATE, gate_on)})
    return empty_node(node_setup(make_machine(), make_config(feature_gates=gates, version="1.33")))


def with_pod_resources(name, cpus, pod_cpus):
    whole = Resources({CPU: pod_cpus * 1000, MEMORY: GIB})
    shape = PodShape((make_container(cpus),), pod_requests=whole, pod_limits=whole)
    return Pod(name=name, shape=replace(shape, has_pod_resources=True))


def test_a_kubelet_that_pins_by_pod_level_resources_takes_two_of_three_pods():
    """The node has 7 and 8 free CPUs, and each pod needs 5 on one NUMA node."""
    state, pods = old_kubelet(True), [with_pod_resources(name, 5, 5) for name in "abc"]
    view, ledger = view_of(state, []), ledger_of(state)
    assert replicas_admitted(state, pods[0]) == 2
    assert [one.node for one in place([view], pods).outcomes] == ["n", "n", None]
    assert capacities([view], pods[0])[0].replicas == 2
    assert [bool(bind(ledger, pod)) for pod in pods] == [True, True, False]


def test_pod_level_requests_count_for_scheduling_though_the_kubelet_ignores_them():
    """kube-scheduler would never send the third pod, so only `admit` takes it."""
    state, pods = old_kubelet(False), [with_pod_resources(name, 1, 6) for name in "abc"]
    view, ledger = view_of(state, []), ledger_of(state)
    assert replicas_admitted(state, pods[0]) == 15
    assert [one.node for one in place([view], pods).outcomes] == ["n", "n", None]
    assert capacities([view], pods[0])[0].replicas == 2
    assert [bool(bind(ledger, pod)) for pod in pods] == [True, True, False]


@pytest.mark.parametrize("managed", [False, True], ids=["observed", "managed"])
def test_every_part_gives_a_pod_the_same_claimed_devices(managed):
    seen = Counter()
    for seed in range(15):
        rng = random.Random(seed)
        state = random_node(rng, VERSIONS[-1], managed)
        gpus = [rng.randint(1, 2) for _ in state.setup.machine.numa_nodes]
        counts = {str(n): dra_files.request(count=n) for n in (1, 2, 3)}
        objects = cluster(
            *dra_files.slices("n", gpus, ()),
            *dra_files.classes(),
            *(dra_files.template(name, one) for name, one in counts.items()),
        ).others
        inventory, ledger = Inventory(objects), ledger_of(state)
        ledger.claims.choosing = True
        for number, one in enumerate(objects):
            ledger.put_other("dra", str(number), one)
        view = with_devices(view_of(state, []), inventory)
        shape = PodShape((make_container(rng.choice(["500m", 2, 5, 9])),), has_claims=True)
        own = PodClaim("gpus", template=rng.choice([*counts]), containers=("app",))
        waiting = Pod(name="p", shape=shape, claims=(own,))
        pod = inventory.resolved(waiting)
        counted = capacities([view], pod)[0]
        copies = [replace(pod, name=f"p{number}") for number in range(counted.replicas + 1)]
        placed = [one.fit.claims for one in place([view], copies).outcomes if one.node]
        assert tuple(placed) == counted.claims
        assert len(placed) <= (most := sum(gpus) // int(own.template))
        # Our agent pins beside the devices, which `admit` alone is not told of.
        assert managed or len(placed) == min(replicas_admitted(state, pod), most)
        assert ledger.why_not(waiting, "n").claims == (placed[0] if placed else ())
        seen[counted.refusal.reason if counted.refusal else None] += 1
    assert seen["CannotAllocateClaims"] and len(seen) > 1
