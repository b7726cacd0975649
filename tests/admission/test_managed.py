import json

import pytest
from hypothesis import given, settings
from msgspec.structs import replace

from numawise.admission.accounting import release
from numawise.admission.engine import admit, allocate
from numawise.admission.kubelet.setup import empty_node, node_setup
from numawise.admission.managed.pools import assignments
from numawise.formats.objects.qos import parse_qos
from numawise.model.decision import Admitted, Refused
from numawise.model.errors import InputError
from numawise.model.idset import IdSet
from numawise.model.kubelet import CpuPolicy
from numawise.model.prediction import Prediction
from numawise.model.resources import RECLAIMED_MEMORY, RECLAIMED_MILLICPU, Resources
from numawise.model.shape import Container
from tests.admission.test_search import seeds
from tests.builders import (
    make_config,
    make_container,
    make_devices,
    make_machine,
    make_node,
    make_pod,
    running,
)

K = "katalyst.kubewharf.io/"
BOUND, ALONE = {"numa_binding": "true"}, {"numa_binding": "true", "numa_exclusive": "true"}


def managed(machine=None, devices=(), policy="none", **settings):
    config = make_config(policy, cpu_policy=CpuPolicy.NONE, **settings)
    return empty_node(node_setup(machine or make_machine(), config, devices, managed=True))


def annotations(level=None, memory=None, cpu=None, policy=None):
    values = {
        K + "qos_level": level and f"{level}_cores",
        K + "memory_enhancement": memory and json.dumps(memory),
        K + "cpu_enhancement": cpu and json.dumps(cpu),
        "numawise.io/topology-policy": policy,
    }
    return {name: value for name, value in values.items() if value}


def of(level, pod, memory=None, cpu=None, policy=None):
    qos = parse_qos(annotations(level, memory, cpu, policy))
    return replace(pod, shape=replace(pod.shape, qos=qos))


def batch(name, millicpu="4000", memory="8Gi"):
    asks = Resources.parse({RECLAIMED_MILLICPU: millicpu, RECLAIMED_MEMORY: memory})
    return of("reclaimed", make_pod(name, Container("app", asks, asks)))


def places(state):
    """CPUs and memory nodes by pod, or by pod/container where it is not `app`."""
    return {
        key.removeprefix("default/")
        + (f"/{name}" if name != "app" else ""): f"{a.cpus} {a.mems}".strip()
        for (key, name), a in assignments(state).items()
    }


def test_pools_shrink_and_grow_around_dedicated_pods():
    pods = of("shared", make_pod("web", cpu=2)), batch("job"), of("system", make_pod("logs"))
    state = running(managed(), *pods)
    before = places(state)
    assert before == {"web": "1-15", "job": "1-15", "logs": "0"}
    state = running(state, of("dedicated", make_pod("db", cpu=8), BOUND))
    assert places(state) == {"web": "1-7", "job": "1-7", "logs": "0", "db": "8-15 1"}
    assert places(release(state, "default/db")) == before


def test_quotas_and_limits_stay_in_the_kernels_range():
    pods = (
        batch("job"),
        batch("tiny", "1", "1"),
        make_pod("pinned", cpu=2),
        make_pod("half", cpu="500m"),
    )
    found = {key[0][8:]: a for key, a in assignments(running(managed(), *pods)).items()}
    assert {name: a.quota for name, a in found.items()} == {
        "job": 400_000,
        "tiny": 1000,
        "pinned": None,
        "half": 50_000,
    }
    assert (found["job"].memory_limit, found["job"].idle) == (8 << 30, True)
    assert found["tiny"].memory_limit == 6 << 20


def test_an_exclusive_pod_has_its_numa_node_alone():
    state = running(managed(), make_pod("pinned", cpu=2), make_pod("web", cpu="500m"))
    state = running(state, of("dedicated", make_pod("db", cpu=2), ALONE))
    assert places(state) == {"pinned": "1-2 0", "web": "3-7 0", "db": "8-15 1"}
    assert "NUMA 0-1 is in use" in admit(state, of("dedicated", make_pod("b"), ALONE)).message
    assert isinstance(admit(state, of("shared", make_pod("c"), cpu={K + "numa_ids": "1"})), Refused)


def test_an_exclusive_pod_leaves_others_what_they_request():
    state = running(managed(), of("shared", make_pod("web", cpu=9)))
    assert admit(state, of("dedicated", make_pod("db", cpu=2), ALONE)).reason == "OutOfcpu"


def test_binding_takes_one_numa_node_unless_told_otherwise():
    state, pod = managed(make_machine([4] * 4, nodes_per_socket=2)), make_pod("db", cpu=6)
    assert admit(state, of("dedicated", pod, BOUND)).permanent
    two = of("dedicated", pod, BOUND, {K + "numa_number": "2"})
    assert places(running(state, two)) == {"db": "1-6 0-1"}
    assert places(running(state, make_pod("a", cpu=3), two))["db"] == "8-10,12-14 2-3"
    assert places(running(state, of("dedicated", pod, BOUND, {K + "numa_ids": "1,3"}))) == {
        "db": "4-6,12-14 1,3"
    }
    big = of("dedicated", make_pod("db", memory="100Gi"), BOUND)
    assert "memory: need 100Gi" in admit(state, big).message


def test_a_pod_that_asks_for_whole_cores_gets_only_those():
    state = running(managed(make_machine([4, 4], threads=2)), make_pod("odd", cpu=3))
    pairing = {"full_pcpus_pairing": "true"}
    cpus = admit(state, of("dedicated", make_pod("a", cpu=4), cpu=pairing)).placement.cpus
    assert state.setup.machine.whole_cores(cpus) == cpus
    assert (
        admit(state, of("dedicated", make_pod("a", cpu=3), cpu=pairing)).reason
        == "SMTAlignmentError"
    )


def test_a_small_container_runs_on_its_dedicated_pods_cpus():
    pod = make_pod("db", make_container("2500m"), make_container("100m", name="logs"))
    assert places(running(managed(), of("dedicated", pod))) == {"db": "1-3", "db/logs": "1-3"}


def test_named_pools_are_apart_and_bound_sharers_keep_their_cpus():
    named = [
        of("shared", make_pod(n, cpu=1), cpu={"cpuset_pool": n[0]}) for n in ("a1", "a2", "b1")
    ]
    state = running(managed(), *named, make_pod("web", cpu="500m"))
    assert places(state) == {"a1": "1-2", "a2": "1-2", "b1": "3", "web": "4-15"}
    state = running(managed(), of("shared", make_pod("near", cpu=3), BOUND))
    assert places(state) == {"near": "8-15 1"}
    state = running(state, make_pod("big", cpu=12))
    assert places(state)["near"] == "13-15 1"


def test_with_no_cpu_left_batch_is_refused_and_nothing_is_empty():
    state = running(managed(), batch("job"), make_pod("all", cpu=15))
    assert places(state)["job"] == "0"
    assert admit(state, batch("next")).reason == "OutOfcpu"
    assert isinstance(admit(managed(reserved=""), make_pod("all", cpu=16)), Refused)


def test_cpus_and_memory_go_beside_the_devices_or_it_says_so():
    state, pod = managed(devices=make_devices(1)), make_pod("gpu", cpu=4, gpu=1)
    assert places(running(state, pod)) == {"gpu": "8-11 1"}
    assert places(running(state, make_pod("light", cpu="500m", gpu=1))) == {"light": "8-15 1"}
    state = running(state, of("dedicated", make_pod("db", cpu=6), cpu={K + "numa_ids": "1"}))
    spread = admit(state, pod)
    assert (spread.aligned, "too few CPUs" in spread.warnings[0]) == (False, True)
    for demanding in (of(None, pod, policy="single-numa-node"), of("dedicated", pod, BOUND)):
        assert admit(state, demanding).reason == "TopologyAffinityError"


def test_a_pod_may_choose_its_policy():
    state = running(managed(policy="single-numa-node"), make_pod("a", cpu=5), make_pod("b", cpu=5))
    pod = make_pod("c", cpu=4)
    assert admit(state, pod).reason == "TopologyAffinityError"
    assert admit(state, of(None, pod, policy="best-effort")).aligned is False


def test_the_agent_follows_the_recorded_numa_node_where_it_can():
    pod = replace(make_pod("a", cpu=4), prediction=Prediction((IdSet.parse("1"),)))
    assert places(allocate(managed(), pod, {}).state) == {"a": "8-11"}
    assert places(allocate(running(managed(), make_pod("b", cpu=8)), pod, {}).state)["a"] == "1-4"


@pytest.mark.parametrize("memory", [None, BOUND])
def test_a_resized_pod_keeps_its_cpus(memory):
    def resized(state, cpus):
        return allocate(state, of("dedicated", make_pod("a", cpu=cpus), memory), {})

    state = running(managed(), make_pod("first", cpu=2))
    state = release(resized(state, 2).state, "default/first")
    assert resized(state, 2).state == state
    grown = resized(state, 3)
    assert IdSet.parse("3-4") <= grown.placement.cpus <= IdSet.parse("1-7")
    assert resized(grown.state, 1).placement.cpus <= grown.placement.cpus
    assert isinstance(resized(state, 9), Refused) == bool(memory)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({K + "qos_level": "dedicated"}, "dedicated_cores"),
        ({K + "memory_enhancement": "numa_binding"}, "not a JSON object"),
        (annotations(memory={"numa_bindng": "true"}), "did you mean numa_binding"),
        (annotations(cpu={K + "numa_ids": "0-1", K + "numa_number": "3"}), "names 2"),
        (annotations(cpu={"cpuset_pool": "reserve"}), "built-in pool"),
        (annotations("dedicated", ALONE, {"full_pcpus_pairing": "true"}), "cannot be combined"),
        (annotations(policy="strict"), "single-numa-node"),
    ],
)
def test_a_malformed_annotation_fails_that_pod(given, cause):
    pod = make_pod("a")
    refused = admit(managed(), replace(pod, shape=replace(pod.shape, qos=parse_qos(given))))
    assert (refused.reason, cause in refused.message) == ("InvalidQoS", True)


def test_a_json_boolean_still_binds():
    assert parse_qos(annotations(memory={"numa_binding": True})).numa_binding


def test_a_kubelet_that_pins_is_not_managed():
    with pytest.raises(InputError, match="kubelet owns the cpusets"):
        node_setup(make_machine(), make_config(), managed=True)


def random_containers(rng, sizes):
    kinds = [*rng.choices(["init", "sidecar"], k=rng.choice([0, 0, 1, 2])), "app"]
    return [make_container(rng.choice(sizes), name=f"c{i}", kind=k) for i, k in enumerate(kinds)]


@settings(max_examples=60)
@given(seeds)
def test_unannotated_pods_are_pinned_as_the_kubelet_would(rng):
    machine = make_machine([rng.choice([4, 6])] * rng.choice([1, 2, 4]), threads=rng.choice([1, 2]))
    policy = rng.choice(["none", "best-effort", "restricted", "single-numa-node"])
    settings = {"policy": policy, "scope": rng.choice(["pod", "container"])}
    ours, theirs = managed(machine, **settings), make_node(machine, **settings)
    for number in range(10):
        pod = make_pod(f"p{number}", *random_containers(rng, [1, 2, 3, 7, "500m"]))
        decisions = admit(ours, pod), admit(theirs, pod)
        cpus = [
            isinstance(d, Admitted) and [c.cpus for c in d.placement.containers] for d in decisions
        ]
        assert cpus[0] == cpus[1]
        gone = f"default/p{rng.randrange(20)}"
        ours, theirs = (release(decision.state, gone) for decision in decisions)


@settings(max_examples=100)
@given(seeds)
def test_owners_never_overlap_and_nothing_leaks(rng):
    machine = make_machine([4] * rng.choice([2, 4]), threads=rng.choice([1, 2]), nodes_per_socket=2)
    state = empty = managed(machine, make_devices(0, 1, 1), reserved=rng.choice(["", "0", "0-1"]))
    for number in range(14):
        containers = random_containers(rng, [1, 2, 4, "300m", "1500m"])
        containers += [make_container(gpu=1, name="gpu")] * (rng.random() < 0.15)
        level = rng.choice([None, "dedicated", "dedicated", "shared", "reclaimed", "system"])
        cpu = rng.choice([None] * 4 + [{"cpuset_pool": "a"}, {K + "numa_number": "2"}])
        pod = of(level, make_pod(f"p{number}", *containers), rng.choice([None, BOUND, ALONE]), cpu)
        state = getattr(admit(state, pod), "state", state)
        if state.allocation(pod.key) and containers[-1].name != "gpu" and rng.random() < 0.3:
            grown = [
                make_container(rng.choice([1, 3, "200m"]), name=c.name, kind=c.kind)
                for c in containers
            ]
            decision = allocate(
                state, replace(pod, shape=replace(pod.shape, containers=tuple(grown))), {}
            )
            state = decision.state if isinstance(decision, Admitted) else state
        state = release(state, f"default/p{rng.randrange(30)}")
        assert sum(len(held.cpus) for held in state.pods) == len(state.taken_cpus)
        for (key, _), one in assignments(state).items():
            others = [held for held in state.pods if held.key != key]
            assert one.cpus
            assert not one.cpus & IdSet.union(held.cpus for held in others)
            owned = IdSet.union(
                h.containers[0].mems for h in others if h.containers[0].membership.owns_numa
            )
            assert not owned or (one.mems and not one.mems & owned)
    for held in state.pods:
        state = release(state, held.key)
    assert state == empty
