"""Small fleets and pods for the tests of placement."""

from hypothesis import strategies as st

from numawise.admission.kubelet.setup import empty_node, node_setup
from numawise.admission.uncertain.states import States
from numawise.cluster.view import NodeView
from numawise.model.cluster import Node, ReportKind, Taint
from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import CpuPolicy, KubeletConfig, MemoryPolicy, Scope, TopologyPolicy
from numawise.model.machine import CpuGroup, Device, Machine, NumaNode
from numawise.model.pod import Constraints, Pod, Toleration
from numawise.model.resources import NO_RESOURCES, Resources
from numawise.model.shape import Container, ContainerKind, PodShape
from numawise.placement.fit import bind, fit

GPU, NIC, GI = "nvidia.com/gpu", "example.com/vf", 1 << 30


def node(
    name,
    cpus=(8, 8),
    gpus=(),
    *,
    nics=(),
    policy=TopologyPolicy.SINGLE_NUMA_NODE,
    scope=Scope.CONTAINER,
    cpu_policy=CpuPolicy.STATIC,
    memory_policy=MemoryPolicy.NONE,
    reported=True,
    taints=(),
):
    """`cpus` and `gpus` are counts by NUMA node; `nics` gives each one's NUMA nodes."""
    numa = tuple(
        NumaNode(i, IdSet((1 << count) - 1 << sum(cpus[:i])), 16 * GI)
        for i, count in enumerate(cpus)
    )
    sockets = tuple(CpuGroup(one.id, one.cpus) for one in numa if one.cpus)
    cores = tuple(IdSet(1 << cpu) for cpu in range(sum(cpus)))
    config = KubeletConfig(
        topology_policy=policy,
        scope=scope,
        cpu_policy=cpu_policy,
        memory_policy=memory_policy,
        reserved_cpus=IdSet(1),
        reserved_memory=((0, Resources({"memory": 100 << 20})),),
    )
    devices = [
        Device(GPU, f"gpu-{i}-{n}", IdSet(1 << i)) for i, k in enumerate(gpus) for n in range(k)
    ] + [Device(NIC, f"vf-{n}", zones) for n, zones in enumerate(nics)]
    setup = node_setup(Machine(numa, sockets, cores, 16 * GI * len(numa)), config, devices)
    described = Node(name=name, allocatable=setup.allocatable, taints=taints)
    if not reported:
        return NodeView(described, None, None, (), NO_RESOURCES)
    source = ReportKind.NODE_RESOURCE_TOPOLOGY
    return NodeView(described, source, States(empty_node(setup)), (), NO_RESOURCES)


def container(cpus, gpus=0, *, nics=0, memory=1, kind=ContainerKind.APP, name="main"):
    amounts = {"cpu": int(cpus * 1000), "memory": memory * GI, GPU: gpus, NIC: nics}
    requests = Resources((resource, n) for resource, n in amounts.items() if n)
    return Container(name, requests, requests, kind)


def pod(name, cpus, gpus=0, **fields):
    return Pod(name=name, shape=PodShape((container(cpus, gpus),)), **fields)


def holding(view, *pods):
    for one in pods:
        found = fit(view, one)
        assert found.fits, found.message
        view = bind(view, one, found)
    return view


@st.composite
def nodes(draw, name):
    cpus = draw(st.sampled_from([(8,), (4, 4), (8, 8), (6, 6, 0), (3, 3, 3, 3)]))
    return node(
        name,
        cpus,
        draw(st.lists(st.integers(0, 2), max_size=len(cpus))),
        nics=draw(
            st.lists(st.sampled_from([EMPTY, IdSet(1), IdSet(2 ** len(cpus) - 1)]), max_size=2)
        ),
        policy=draw(st.sampled_from([TopologyPolicy.SINGLE_NUMA_NODE, *TopologyPolicy])),
        scope=draw(st.sampled_from(Scope)),
        cpu_policy=draw(st.sampled_from([CpuPolicy.STATIC] * 2 + [CpuPolicy.NONE])),
        memory_policy=draw(st.sampled_from([MemoryPolicy.NONE, MemoryPolicy.STATIC])),
        reported=draw(st.sampled_from([True] * 5 + [False])),
        taints=draw(st.sampled_from([()] * 4 + [(Taint("team", "NoSchedule"),)])),
    )


@st.composite
def pod_kinds(draw):
    """A pod without a name."""
    kinds = draw(st.lists(st.sampled_from(ContainerKind), max_size=2))
    containers = tuple(
        container(
            draw(st.sampled_from([1, 2, 3, 5, 0.5, 9])),
            draw(st.sampled_from([0, 0, 1, 1, 2, 3])),
            nics=draw(st.sampled_from([0] * 5 + [1])),
            memory=draw(st.sampled_from([1, 1, 9, 20, 0])),
            kind=kind,
            name=f"c{i}",
        )
        for i, kind in enumerate(sorted([*kinds, ContainerKind.APP], key=ContainerKind.APP.__eq__))
    )
    constraints = Constraints(
        tolerations=draw(st.sampled_from([(), (Toleration("team", "Exists"),)])),
        topology_policy=draw(st.sampled_from([None] * 7 + [TopologyPolicy.SINGLE_NUMA_NODE])),
    )
    shape = PodShape(containers, has_claims=draw(st.sampled_from([False] * 7 + [True])))
    return Pod(name="", shape=shape, constraints=constraints, priority=draw(st.integers(0, 1)))
