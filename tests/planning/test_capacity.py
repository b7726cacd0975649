from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from numawise.admission.kubelet.setup import empty_node, node_setup
from numawise.admission.uncertain.states import States
from numawise.model.idset import IdSet
from numawise.model.kubelet import CpuOption, MemoryPolicy, TopologyPolicy
from numawise.model.pod import Pod
from numawise.model.shape import PodShape
from numawise.placement.fit import bind, fit
from numawise.planning import capacity
from numawise.planning.capacity import capacities
from tests.placement.fleets import container, holding, node, nodes, pod, pod_kinds


def one_by_one(view, kind):
    count = 0
    while (found := fit(view, replica := replace(kind, name=f"r{count}"))).fits:
        view, count = bind(view, replica, found), count + 1
    return count, found


def with_smt(view, options):
    setup = view.state.setup
    cores = tuple(IdSet(3 << cpu) for cpu in range(0, len(setup.machine.cpus), 2))
    config = replace(setup.config, cpu_options=frozenset(options), reserved_cpus=IdSet(3))
    setup = node_setup(replace(setup.machine, cores=cores), config, setup.devices)
    described = replace(view.node, allocatable=setup.allocatable)
    return replace(view, node=described, states=States(empty_node(setup)))


roomy_nodes = st.builds(
    with_smt,
    st.builds(
        node,
        st.just("a"),
        st.sampled_from([(8, 8), (12, 6), (6, 6, 6, 6)]),
        st.sampled_from([(), (4, 4), (5, 2)]),
        policy=st.sampled_from(TopologyPolicy),
        memory_policy=st.sampled_from([MemoryPolicy.NONE, MemoryPolicy.STATIC]),
    ),
    st.sampled_from([(), [CpuOption.FULL_PCPUS_ONLY], [CpuOption.DISTRIBUTE_ACROSS_NUMA]]),
)
small_pods = st.builds(
    lambda *asks, memory: Pod(name="", shape=PodShape((container(*asks, memory=memory),))),
    st.sampled_from([1, 2, 3, 4, 0.5]),
    st.sampled_from([0, 0, 1, 2]),
    memory=st.sampled_from([1, 3, 5]),
)


@settings(max_examples=80)
@given(roomy_nodes | nodes("a"), st.lists(pod_kinds(), max_size=3), small_pods | pod_kinds())
def test_capacity_equals_admitting_replicas_one_by_one(view, running, kind):
    for n, resident in enumerate(running):
        if (found := fit(view, resident := replace(resident, name=f"p{n}"))).fits:
            view = bind(view, resident, found)
    [answer] = capacities([view], kind)
    count, refusal = one_by_one(view, kind)
    assert answer.replicas == count <= answer.by_totals
    if answer.stranded:
        assert answer.refusal.reason == refusal.reason


def test_what_is_stranded_comes_with_numbers():
    view = holding(node("a", (16, 16)), pod("old", 1))
    [answer] = capacities([view], pod("new", 3))
    assert (answer.replicas, answer.by_totals) == (9, 10)
    assert answer.refusal.message.endswith("(cpu: need 3, free 2 on NUMA 0, 1 on NUMA 1)")


def test_like_nodes_and_tiny_pods_cost_few_admissions(monkeypatch):
    asked = []
    monkeypatch.setattr(capacity, "fit", lambda *both: asked.append(both) or fit(*both))
    views = [node(f"n{n}", (16, 16)) for n in range(50)]
    for cpus in (1, 0.01):
        assert [one.replicas for one in capacities(views, pod("new", cpus))] == [31] * 50
    assert len(asked) <= 4
