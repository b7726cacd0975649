"""How many more replicas of a pod the kubelets would admit."""

from collections.abc import Hashable, Sequence
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.accounting import assign
from numawise.admission.free import ByNuma, allocatable_by_numa, free_by_numa
from numawise.admission.pins import pins
from numawise.admission.topology.alignment import may_misalign
from numawise.admission.uncertain.states import States
from numawise.cluster.view import NodeView
from numawise.model.fit import Fit
from numawise.model.idset import IdSet
from numawise.model.kubelet import CpuOption, CpuPolicy, TopologyPolicy
from numawise.model.machine import Device
from numawise.model.pod import Pod
from numawise.model.resources import CPU, Resources, is_memory
from numawise.model.state import ContainerAllocation, MemoryBlock, NodeState, PodAllocation
from numawise.placement.constraints import unmet_constraint
from numawise.placement.fit import bind, fit

_WORTH_SKIPPING = 3
_ANYWHERE = -1
_COUNTABLE_OPTIONS = frozenset((CpuOption.FULL_PCPUS_ONLY, CpuOption.STRICT_RESERVATION))


class NodeCapacity(Struct, frozen=True):
    node: str
    replicas: int
    by_totals: int
    """The replicas that a scheduler that sees only allocatable and requests would send there."""
    refusal: Fit | None
    """The next replica's refusal, if constraints bar the pod or fewer than `by_totals` fit."""
    approximation: str = ""
    unpinned: str = ""
    """The cause and the fix, if the replicas look meant for pinning but would not be pinned."""

    @property
    def unknown(self) -> int:
        """The further replicas that fit by totals, and of which nobody can tell the verdict."""
        return self.by_totals - self.replicas if self.refusal and self.refusal.is_unknown else 0

    @property
    def stranded(self) -> int:
        return self.by_totals - self.replicas - self.unknown


def capacities(views: Sequence[NodeView], pod: Pod) -> list[NodeCapacity]:
    """Return, for each node, what admitting replicas one by one would give."""
    pod = replace(pod, node_name="", prediction=None, terminating=False, finished=False)
    known: dict[Hashable, NodeCapacity] = {}
    found = []
    for view in views:
        if unmet_constraint(view.node, pod.constraints):
            found.append(NodeCapacity(view.node.name, 0, 0, fit(view, pod)))
            continue
        if (kind := _kind(view, pod)) not in known:
            known[kind] = _filled(view, pod)
        found.append(replace(known[kind], node=view.node.name))
    return found


def _kind(view: NodeView, pod: Pod) -> Hashable:
    """Return a key that is equal for eligible nodes that give the same answer."""
    if not view.states or pod.shape.uses_headroom:
        return view.node.name
    return view.source, view.allocatable, view.requested, view.states.key


def _filled(view: NodeView, pod: Pod) -> NodeCapacity:
    by_totals = _times(view.allocatable - view.requested, pod.shape.requests)
    name, approximation, count = view.node.name, view.approximation, 0
    unpinned = ""
    while count < by_totals:
        replica = replace(pod, uid=f"replica/{count}", name=f"{pod.name}/{count}")
        if not (found := fit(view, replica)).fits:
            return NodeCapacity(name, count, by_totals, found, approximation, unpinned)
        unpinned = found.unpinned
        if count == 0 and _only_totals_matter(view, pod):
            break
        if count == 0 and by_totals > _WORTH_SKIPPING and (zones := _per_zone(view, pod)):
            if (count := sum(zones.values())) >= by_totals:
                break
            view = _holding(view, pod, zones)
        else:
            view, count = bind(view, replica, found), count + 1
    return NodeCapacity(name, by_totals, by_totals, None, approximation, unpinned)


def _times(free: Resources, need: Resources) -> int:
    return min(free.amount(name) // amount for name, amount in need.items() if amount)


def _only_totals_matter(view: NodeView, pod: Pod) -> bool:
    if pod.shape.uses_headroom and pod.shape.qos.numa_binding:
        return False
    setups = [view.state.setup] if view.states else []
    return not any(setup.managed or pins(setup, pod.shape).held for setup in setups)


def _per_zone(view: NodeView, pod: Pod) -> dict[int, int] | None:
    """Count replicas by NUMA node, or return None where division may not match the engine."""
    if not view.states or not view.states.is_certain:
        return None
    state, shape = view.state, pod.shape
    setup, pinned = state.setup, pins(state.setup, shape).held
    if len(shape.containers) > 1 or setup.managed or shape.uses_headroom:
        return None
    if pod.constraints.requires_alignment and may_misalign(setup):
        return None
    if CPU in pinned and not _cpus_are_alike(state, pinned[CPU] // 1000):
        return None
    if setup.config.topology_policy is not TopologyPolicy.SINGLE_NUMA_NODE:
        spreads = setup.config.topology_policy is not TopologyPolicy.RESTRICTED
        if spreads and pinned.keys() == {CPU}:
            return {_ANYWHERE: len(state.free_cpus) * 1000 // pinned[CPU]}
        if spreads or not _is_small(state, pinned):
            return None
    if any(
        len(d.numa) != 1 for d in setup.devices + setup.unhealthy_devices if d.resource in pinned
    ):
        return None
    if any(map(is_memory, pinned)) and (
        shape.containers[0].fractional_memory or any(len(one.group) > 1 for one in state.memory)
    ):
        return None
    counts = _times_by_numa(free_by_numa(state), pinned)
    return counts if any(counts.values()) else None


def _times_by_numa(free: ByNuma, need: Resources) -> dict[int, int]:
    return {zone: min(free[r][zone] // n for r, n in need.items()) for zone in free[CPU]}


def _cpus_are_alike(state: NodeState, count: int) -> bool:
    config, machine = state.setup.config, state.setup.machine
    if config.cpu_policy is not CpuPolicy.STATIC or config.cpu_options - _COUNTABLE_OPTIONS:
        return False
    if CpuOption.FULL_PCPUS_ONLY not in config.cpu_options:
        return True
    threads = len(machine.cores[0])
    uniform = all(len(core) == threads for core in machine.cores)
    return (
        uniform and not count % threads and machine.whole_cores(state.free_cpus) == state.free_cpus
    )


def _is_small(state: NodeState, pinned: Resources) -> bool:
    """Tell whether one NUMA node is the preferred width, so that `restricted` allows no other."""
    return any(_times_by_numa(allocatable_by_numa(state.setup), pinned).values())


def _holding(view: NodeView, pod: Pod, zones: dict[int, int]) -> NodeView:
    """Return the node with these replicas, so that the engine can say why it takes no more."""
    assert view.states
    state = view.state
    machine, pinned = state.setup.machine, pins(state.setup, pod.shape).held
    parts = []
    for zone, count in zones.items():
        numa = machine.numa_ids if zone == _ANYWHERE else IdSet(1 << zone)
        free = (machine.cpus_of(numa) & state.free_cpus).bits
        by_core = (
            cpu for core in machine.cores if core.bits & free for cpu in IdSet(core.bits & free)
        )
        cpus = islice(by_core, count * pinned.amount(CPU) // 1000)
        memory = [MemoryBlock(r, numa, count * n) for r, n in pinned.items() if is_memory(r)]
        devices: list[Device] = []
        for name, amount in pinned.items():
            devices += [d for d in state.free_devices(name) if d.numa == numa][: count * amount]
        part = ContainerAllocation("", cpus=IdSet.of(cpus), memory=(*memory,), devices=(*devices,))
        parts += [part] if count else []
    total = sum(zones.values())
    requests = Resources((name, total * amount) for name, amount in pod.shape.requests.items())
    after = assign(state, PodAllocation("replicas", requests, tuple(parts)))
    return replace(view, states=States(after), requested=view.requested + requests)


def stranded_by_reason(nodes: list[NodeCapacity]) -> dict[str, list[NodeCapacity]]:
    """Group the nodes that strand replicas. The reason that strands the most comes first."""
    groups: dict[str, list[NodeCapacity]] = {}
    for one in nodes:
        if one.stranded and one.refusal:
            groups.setdefault(one.refusal.reason or "", []).append(one)
    return dict(sorted(groups.items(), key=lambda item: -sum(one.stranded for one in item[1])))
