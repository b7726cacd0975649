from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.alibaba import Size, write_cluster
from benchmarks.replay import replay
from numawise.cluster.view import node_views
from numawise.formats.simulation.scenario import scenario_of
from numawise.formats.simulation.traces import Row
from numawise.formats.simulation.variants import parse_variant
from numawise.model.cluster import Cluster
from numawise.model.errors import InputError
from numawise.model.resources import NVIDIA_GPU as GPU
from numawise.planning.place import place
from numawise.simulation.layout import with_numa_per_socket
from numawise.simulation.simulate import simulate
from numawise.simulation.variant import hosts_under
from tests.builders import make_devices, make_machine, make_node
from tests.cluster_files import cluster, node, nrt, pod, read_cluster

GIB = 1 << 30


def machine(name="m", cpus=16, gpus=0):
    """Build a machine with 6 and 8 allocatable CPUs on its NUMA nodes."""
    return Row(name, cpus * 1000, 64 * GIB, gpus)


def work(cpus, gpus=0, start=0, end=None):
    return Row("p", cpus * 1000, GIB, gpus, start=start, end=end)


def run(pods, *variants, machines=None):
    scenario = scenario_of(Cluster(), (), machines or [machine()], pods)
    return simulate(scenario, [parse_variant(text) for text in variants]).variants


def counts(result):
    return result.placed, result.refused, result.waiting


def test_the_blind_scheduler_is_refused_where_ours_waits():
    pods = [work(4), work(5), work(4), work(9)]
    blind, ours, loose = run(pods, "blind", "current", "best-effort")
    assert counts(blind) == (2, 1, 1)
    assert blind.reasons == {"TopologyAffinityError": 1}
    assert counts(ours) == (2, 0, 2)
    assert counts(loose) == (3, 0, 1)
    assert (ours.aligned_share, loose.aligned, loose.unaligned) == (1, 2, 1)


def test_stranded_is_free_times_the_share_turned_away():
    pods = [work(4, 1), work(5), work(4, 1), work(2), work(99)]
    [result] = run(pods, "current", machines=[machine(gpus=2)])
    # 3 CPUs and a GPU are left on NUMA 1. Of the four pods that the node could hold, one fits.
    assert result.resources["cpu"].stranded == 3000 * 3 // 4
    assert result.resources[GPU].stranded == 1


def test_an_exit_lets_the_oldest_waiting_pod_in():
    pods = [work(8, end=10), work(8, start=1, end=5), work(7, start=2), work(8, start=3)]
    [result] = run(pods, "current")
    assert (*counts(result), result.delayed) == (2, 0, 2, 1)
    assert result.timeline[-1].requested == {"cpu": 7000}
    assert result.resources["cpu"].requested == 8000  # at the peak, before any exit


@pytest.mark.parametrize(
    ("variant", "placed"),
    [
        ("current", 3),
        ("reserved=1", 4),
        ("reserved=0-1,8-10", 2),
        ("nps=2", 3),
        ("nps=4", 0),
        ("nodes=+1", 5),
    ],
)
def test_settings_take_effect(variant, placed):
    pods = [work(3), work(4), work(4), work(4), work(4)]
    [result] = run(pods, variant)
    assert result.placed == placed


def test_whole_cores_keep_an_odd_pod_out():
    assert [r.placed for r in run([work(3)], "current", "full-pcpus-only")] == [1, 0]


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        ("align-by-socket", "would not start: align-by-socket cannot be used with single-numa"),
        ("reserved=0", "would not start: static needs reserved CPUs"),
        ("reserved=98-99", "would not start: the machine has no online CPU 98-99"),
        ("reserved=99", "would not start: they reserve 99 of cpu"),
        ("nps=8", "would not start: the machine has 16 NUMA nodes"),
        ("nps=32", "a socket of 16 cores cannot have 32 NUMA nodes"),
        ("nodes=-1", "that makes 0 nodes"),
    ],
)
def test_a_variant_that_cannot_run_says_why(variant, cause):
    bad, good = run([work(1)], variant, "nps=8,max-numa-nodes=16", machines=[machine(cpus=64)])
    assert cause in bad.error
    assert (bad.placed, good.placed) == (None, 1)


def test_a_report_that_hides_the_reservation_does_not_excuse_removing_it():
    scenario = scenario_of(cluster(node(), nrt(), pod()))
    assert hosts_under(parse_variant("restricted"), scenario.hosts)
    with pytest.raises(InputError, match="static needs reserved CPUs"):
        hosts_under(parse_variant("reserved=0"), scenario.hosts)


def test_fewer_machines_keep_the_mix():
    machines = [machine(f"m{i}", gpus=2 * (i % 2)) for i in range(20)]
    hosts = hosts_under(
        parse_variant("nodes=50%"), scenario_of(Cluster(), (), machines, [work(1)]).hosts
    )
    assert Counter(len(host.setup.devices) for host in hosts) == {0: 5, 2: 5}


def test_numa_per_socket_divides_and_joins_everything():
    hardware = make_machine((8, 8, 0), threads=2, hugepage_gib=3)
    before = make_node(hardware, make_devices(0, 0, 1, 1, ""), memory_gib=1).setup
    split = with_numa_per_socket(before, 2)
    zones = split.machine.numa_nodes
    assert [str(z.cpus) for z in zones] == [
        "0-3,16-19",
        "4-7,20-23",
        "8-11,24-27",
        "12-15,28-31",
        "",
    ]
    assert [z.hugepages["hugepages-1Gi"] // GIB for z in zones] == [2, 1, 2, 1, 3]
    assert [str(device.numa) for device in split.devices] == ["0", "1", "2", "3", ""]
    joined = with_numa_per_socket(split, 1)
    assert (joined.machine, joined.devices) == (before.machine, before.devices)


def test_daemonset_pods_come_and_go_with_their_node():
    owner = {"ownerReferences": [{"kind": "DaemonSet", "name": "d", "controller": True}]}
    scenario = scenario_of(cluster(node(), nrt(), pod("d", 2, on="a", metadata=owner), pod(on="a")))
    [result] = simulate(scenario, [parse_variant("nodes=3")]).variants
    assert (result.pods, result.resources["cpu"].requested) == (4, 10_000)


def test_a_node_without_a_report_gets_a_stated_layout():
    answer = simulate(
        scenario_of(cluster(node(), pod("a", 8), pod("b", 8))), [parse_variant("blind,nodes=1")]
    )
    assert counts(answer.variants[0]) == (1, 0, 1)
    assert "Nodes without a usable report (1) have an assumed layout" in answer.assumptions[0]


@settings(max_examples=15)
@given(sizes=st.lists(st.tuples(st.integers(1, 9), st.integers(0, 2)), min_size=1, max_size=14))
def test_without_exits_it_places_what_place_does(tmp_path_factory, sizes):
    folder = tmp_path_factory.mktemp("cluster")
    machines, pods = [Size(16, 65536, 4), Size(24, 65536, 2)], [Size(c, 1024, g) for c, g in sizes]
    write_cluster(folder, machines, pods)
    read = read_cluster([folder])
    checked = replay(machines, pods, [o.node for o in place(node_views(read), read.pods).outcomes])
    rows = [machine(f"m{i}", size.cpus, size.gpus) for i, size in enumerate(machines)]
    [from_csv] = run([work(*size) for size in sizes], "current", machines=rows)
    [from_objects] = simulate(scenario_of(read), [parse_variant("current")]).variants
    assert from_csv.placed == from_objects.placed == checked.placed
    assert from_csv.resources == from_objects.resources
