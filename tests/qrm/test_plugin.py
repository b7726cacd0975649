"""The plugin's methods, called in process."""

import asyncio
import socket
from contextlib import closing
from itertools import combinations, islice
from random import Random

import pytest
from google.protobuf.empty_pb2 import Empty
from grpclib import GRPCError, Status
from hypothesis import given, settings
from hypothesis import strategies as st

from numawise.admission.engine import admit
from numawise.admission.kubelet.setup import empty_node
from numawise.agent.manage.allocator import Allocator
from numawise.formats.machines.machine import read_machine
from numawise.formats.rpc import qrm as wire
from numawise.host.grpc import Client, RpcError
from numawise.model.errors import InputError
from numawise.model.idset import EMPTY, IdSet
from numawise.qrm.plugin import Plugin
from numawise.qrm.replies import MAX_HINTS
from numawise.qrm.service import plugin_setup, run_plugin
from oracle.wire import Message as Fields
from tests.admission import slow
from tests.builders import make_container, make_machine, make_pod
from tests.paths import KUBELET_CASES, ROOT

seeds = st.integers(0, 2**32).map(Random)


def start(machine=None, reserved="0", allocator=None):
    setup = plugin_setup(machine or make_machine(), IdSet.parse(reserved))
    return Plugin(setup, allocator or Allocator(None))


def request(uid, cpus, name="app", numa=(), init=False, **more):
    """Return a request for a container, or for the whole pod if `name` is None."""
    fields = {
        "pod_uid": uid,
        "pod_namespace": "team",
        "pod_name": f"{uid}-0",
        "resource_name": "cpu",
        "resource_requests": {"cpu": cpus},
        "hint": wire.TopologyHint(nodes=numa),
    }
    if name is None:
        return wire.PodRequest(**fields | more)
    own = {"container_name": name, "container_type": 1 - init, "native_qos_class": "Guaranteed"}
    return wire.ContainerRequest(**fields | own | more)


def hints(plugin, *args, **more):
    asked = request(*args, **more)
    method = plugin.pod_hints if isinstance(asked, wire.PodRequest) else plugin.hints
    entries = method(asked).resource_hints
    return [(tuple(h.nodes), h.preferred) for h in entries["cpu"].hints] if entries else None


def cpus_in(allocation):
    return IdSet.parse(allocation.resources["cpu"].allocation_result)


def allocate(plugin, *args, **more):
    asked = request(*args, **more)
    method = plugin.allocate_pod if isinstance(asked, wire.PodRequest) else plugin.allocate
    return cpus_in(method(asked).allocation_result)


def everything(plugin):
    return {
        (uid, name): str(cpus_in(allocation))
        for uid, pod in plugin.allocations(Empty()).pods.items()
        for name, allocation in pod.containers.items()
    }


@settings(max_examples=80)
@given(seeds)
def test_hints_equal_a_brute_force_enumeration(rng):
    cores = [rng.randint(2, 5), *(rng.choice([0, 1, 3, 4]) for _ in range(rng.randint(0, 6)))]
    machine = make_machine(cores, threads=rng.choice([1, 2]), nodes_per_socket=rng.randint(1, 3))
    home = {cpu: node.id for node in machine.numa_nodes for cpu in node.cpus}
    subsets = [tuple(sorted(s)) for s in slow.subsets(set(home.values()))]
    plugin, free = start(machine), set(home) - {0}
    for uid in "abcd":
        reusable = set()
        for name in [*rng.choice([[], ["init"], ["init", "init-2"]]), "app", "side"]:
            count, init = rng.randint(1, len(home) // 3 + 1), "init" in name
            width = min(len(s) for s in subsets if sum(n in s for n in home.values()) >= count)
            expected = [
                (s, len(s) == width)
                for s in subsets
                if all(home[cpu] in s for cpu in reusable)
                and sum(home[cpu] in s for cpu in free | reusable) >= count
            ]
            assert hints(plugin, uid, count, name, init=init) == expected
            if expected:
                numa = rng.choice(expected)[0]
                got = set(allocate(plugin, uid, count, name, numa, init))
                assert len(got) == count and got <= free | reusable
                assert {home[cpu] for cpu in got} <= set(numa)
                free, reusable = free - got, reusable | got if init else reusable - got


@pytest.mark.parametrize("nodes", [34, 64])
def test_a_wide_machine_gets_the_first_of_its_narrowest_hints(nodes):
    plugin, half = start(make_machine([4] * nodes)), nodes // 2
    without_0 = islice(combinations(range(1, nodes), half), MAX_HINTS)  # node 0 is one CPU short
    assert hints(plugin, "a", 4 * half) == [(s, True) for s in without_0]

    # The nodes that every hint must have come last, and supply least.
    allocate(plugin, "other", 3, numa=[nodes - 1])
    allocate(plugin, "a", 1, "init", [nodes - 1], init=True)
    rest = islice(combinations(range(nodes - 1), half), MAX_HINTS)
    assert hints(plugin, "a", 4 * half) == [((*s, nodes - 1), False) for s in rest]


def test_cpus_are_those_that_admit_predicts():
    machine = make_machine(threads=2)
    containers = make_container(3, name="init", kind="init"), make_container(6)
    state = empty_node(plugin_setup(machine, IdSet.of([0])))
    plugin = start(machine)
    got = [allocate(plugin, "a", 3, "init", init=True), allocate(plugin, "a", 6)]
    assert got == [c.cpus for c in admit(state, make_pod("a", *containers)).placement.containers]


@pytest.mark.parametrize("name", ["hybrid-2s", "xeon-2s-offline", "xeon-2s-uneven"])
def test_uneven_cores_never_give_a_cpu_twice(name):
    machine, rng = read_machine(KUBELET_CASES / "machines" / f"{name}.tar.gz"), Random(0)
    for _ in range(10):
        plugin, free = start(machine), machine.cpus - IdSet.of([0])
        while free:
            count = rng.randint(1, len(free))
            got = allocate(plugin, f"pod-{len(free)}", count)
            assert len(got) == count and got <= free
            free -= got


def test_no_preference_omits_the_key_and_no_room_is_an_empty_list():
    plugin = start()
    for shared in (request("a", 1.5), request("a", 0), request("a", 2, native_qos_class="")):
        assert plugin.hints(shared).resource_hints == {}
    (entry,) = Fields(plugin.hints(request("a", 16)).SerializeToString()).raw[10]
    assert entry == b"\x0a\x03cpu\x12\x00"  # Go reads an absent value as no preference


def test_the_shared_pool_follows_exclusive_cpus():
    plugin = start()
    assert str(allocate(plugin, "web", 2, native_qos_class="Burstable")) == "0-15"
    allocate(plugin, "db", 4, numa=[1])
    assert everything(plugin) == {("web", "app"): "0-7,12-15", ("db", "app"): "8-11"}
    assert (
        plugin.usage(wire.UsageRequest(pod_uid="web", container_name="app")).container.resources
        == {}
    )
    for _ in range(2):
        plugin.remove_pod(wire.RemovePodRequest(pod_uid="db"))
    assert everything(plugin) == {("web", "app"): "0-15"}


def test_a_holder_keeps_its_cpus_until_it_is_given_more():
    plugin = start()
    held = allocate(plugin, "a", 4, numa=[1])
    assert hints(plugin, "a", 4) == hints(plugin, "a", 2) == [((1,), True)]
    assert allocate(plugin, "a", 4, numa=[0]) == allocate(plugin, "a", 2) == held
    assert hints(plugin, "a", 7) == [((0,), True), ((1,), True), ((0, 1), False)]
    with pytest.raises(GRPCError, match="needs 16 exclusive CPUs, but 15 are free") as refusal:
        allocate(plugin, "a", 16)
    assert refusal.value.status is Status.RESOURCE_EXHAUSTED
    assert everything(plugin) == {("a", "app"): str(held)}
    assert str(allocate(plugin, "a", 7, numa=[0])) == "1-7"
    assert str(allocate(plugin, "a", 0.5)) == "0-15"


def test_containers_draw_on_their_pods_cpus():
    plugin = start(make_machine(threads=2))
    assert hints(plugin, "a", 16, None) == [((1,), True), ((0, 1), False)]
    whole = allocate(plugin, "a", 5, None, [1])
    assert hints(plugin, "a", 5, None) == [((1,), True)]
    assert allocate(plugin, "a", 5, None) == whole and everything(plugin) == {}
    first, second = allocate(plugin, "a", 1, "one", [1]), allocate(plugin, "a", 4, "two")
    assert first | second == whole and first & second == EMPTY
    grown = allocate(plugin, "a", 8, None, [1])
    assert whole <= grown and allocate(plugin, "a", 3, "three") == grown - whole


def test_a_pod_that_turns_out_burstable_gives_its_cpus_back():
    plugin = start()
    allocate(plugin, "a", 4, None)
    assert str(allocate(plugin, "a", 4, native_qos_class="Burstable")) == "0-15"


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (wire.ContainerRequest(), "pod_uid is empty"),
        (request("a", 1, ""), "container_name is empty"),
        (request("a", 1, resource_name="memory"), "serves cpu, not 'memory'"),
        (request("a", 1, resource_requests={}), "expected only cpu"),
        (request("a", 1, numa=[2**63]), "there is no NUMA node"),
        *((request("a", float(n)), "not a number of CPUs") for n in ("-1", "nan", "inf", "1e300")),
    ],
)
def test_a_bad_request_names_its_cause(bad, cause):
    with pytest.raises(InputError, match=cause):
        start().allocate(bad)


def test_state_is_stored_before_the_reply_and_only_then(tmp_path):
    with closing(Allocator(tmp_path)) as allocator:
        plugin = start(allocator=allocator)
        hints(plugin, "a", 4)
        assert list(tmp_path.iterdir()) == []
        allocate(plugin, "a", 4, None, [1])
        allocate(plugin, "b", 2, numa=[0])
        allocate(plugin, "web", 0.5)
        before = everything(plugin)
        (tmp_path / "allocations.new").mkdir()  # so that writing fails
        with pytest.raises(GRPCError, match="cannot write"):
            allocate(plugin, "c", 2)
        assert everything(plugin) == before and str(allocate(plugin, "b", 2)) == "1-2"
        (tmp_path / "allocations.new").rmdir()
    with closing(Allocator(tmp_path)) as allocator:
        assert everything(start(allocator=allocator)) == before
    with closing(Allocator(tmp_path)) as allocator:
        plugin = start(reserved="0-1", allocator=allocator)
        assert everything(plugin) == {("web", "app"): "0-7,12-15"}
        assert str(allocate(plugin, "a", 4)) == "8-11"


def test_an_agents_checkpoint_is_left_alone(tmp_path):
    sample = (ROOT / "tests/agent/samples/allocations-1.json").read_bytes()
    (tmp_path / "allocations.json").write_bytes(sample)
    with closing(Allocator(tmp_path)) as allocator, pytest.raises(InputError, match="agent"):
        start(allocator=allocator)


def test_a_dead_or_removed_socket_is_replaced_and_a_live_one_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr("numawise.host.unix_socket._POLL_SECONDS", 0.01)
    path, setup = tmp_path / "s", plugin_setup(make_machine(), IdSet.of([0]))
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))

    async def name():
        with closing(Client(str(path), wire.REGISTRATION)) as client:
            while True:
                try:
                    return (await client.call("GetInfo", Empty(), wire.PluginInfo)).name
                except RpcError:
                    await asyncio.sleep(0.01)

    async def main():
        serving = asyncio.create_task(run_plugin(setup, path, tmp_path / "first"))
        assert await name() == "cpu"
        with pytest.raises(InputError, match="another program is listening"):
            await run_plugin(setup, path, tmp_path / "second")
        with pytest.raises(InputError, match="is not a socket"):
            await run_plugin(setup, tmp_path / "first", tmp_path / "second")
        assert path.is_socket()
        path.unlink()
        assert await name() == "cpu"
        serving.cancel()
        await asyncio.wait([serving])

    asyncio.run(asyncio.wait_for(main(), 60))
    assert not path.exists()
