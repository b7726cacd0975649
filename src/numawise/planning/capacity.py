"""How many more replicas of a pod the kubelets would admit."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.accounting import assign
from numawise.admission.free import ByNuma, allocatable_by_numa, free_by_numa
from numawise.admission.pins import pins
from numawise.admission.topology.alignment import may_misalign
from numawise.admission.uncertain.states import States
from numawise.cluster.view import NodeView
from numawise.model.dra import PCIE_ROOT, Claimed, Need, NodeDevice
from numawise.model.fit import Fit
from numawise.model.idset import IdSet
from numawise.model.kubelet import CpuOption, CpuPolicy, TopologyPolicy
from numawise.model.machine import Device
from numawise.model.pod import Pod
from numawise.model.resources import CPU, Resources, is_memory
from numawise.model.state import ContainerAllocation, MemoryBlock, NodeState, PodAllocation
from numawise.model.volumes import VolumeClaim
from numawise.placement.claims import needs_on, unmet_claim
from numawise.placement.conflicts import conflict_on, without_peers
from numawise.placement.constraints import VOLUME_UNAVAILABLE, unmet_constraint
from numawise.placement.device_sets import claimed_by, devices_in, free_for
from numawise.placement.fit import bind, fit
from numawise.placement.sharing import allocations, following, shared_by
from numawise.planning.shares import Divider

_WORTH_SKIPPING = 3
_ANYWHERE = -1
_NO_LIMIT = 1 << 62
_COUNTABLE_OPTIONS = frozenset((CpuOption.FULL_PCPUS_ONLY, CpuOption.STRICT_RESERVATION))


class NodeCapacity(Struct, frozen=True):
    node: str
    replicas: int
    by_totals: int
    """The replicas that a scheduler that sees only totals and free devices would send there."""
    refusal: Fit | None
    """The next replica's refusal, if it has claims, is barred, or fewer than `by_totals` fit."""
    approximation: str = ""
    unpinned: str = ""
    """The cause and the fix, if the replicas look meant for pinning but would not be pinned."""
    claims: tuple[tuple[Claimed, ...], ...] = ()
    """The DRA devices of each replica in turn."""
    unaligned: int = 0
    """How many of the replicas with DRA devices would not be aligned."""
    doubt: str = ""
    """The verdict on a replica with DRA devices whose alignment is unknown."""
    dependent: int = 0
    """The further replicas that spread would let in here if unknown nodes took theirs."""

    @property
    def unknown(self) -> int:
        """The further replicas that fit by totals, and of which nobody can tell the verdict."""
        is_unknown = self.refusal and self.refusal.is_unknown
        return self.by_totals - self.replicas if is_unknown else self.dependent

    @property
    def stranded(self) -> int:
        return self.by_totals - self.replicas - self.unknown


def capacities(
    views: Sequence[NodeView], pod: Pod, claims: Iterable[VolumeClaim] = ()
) -> list[NodeCapacity]:
    """Return, for each node, what admitting replicas one by one would give."""
    sole = sole_claims(pod, claims)
    most = 1 if sole or is_daemon(pod) else _NO_LIMIT
    pod = replace(pod, node_name="", prediction=None, terminating=False, finished=False)
    pod = as_one_of_many(pod) if pod.constraints.claims else pod
    if pod.constraints.peers:
        found = _under_rules(views, pod, most)
    else:
        found = _each_alone(views, pod, lambda _: most)
    found = _one_at_most(views, pod, sole, found) if sole else found
    return _on_one_node(views, pod, found) if shared_by(pod) else found


def sole_claims(pod: Pod, claims: Iterable[VolumeClaim]) -> set[str]:
    """Return the names of the pod's volume claims that only one pod can use."""
    own = (c for c in claims if c.namespace == pod.namespace and c.name in pod.volume_claims)
    return {claim.name for claim in own if claim.single_pod}


def is_daemon(pod: Pod) -> bool:
    """Tell whether the pod stands for those that a DaemonSet lacks, so for one on each node."""
    return pod.controller == "DaemonSet" and pod.is_waiting


def _under_rules(views: Sequence[NodeView], pod: Pod, most: int) -> list[NodeCapacity]:
    """Count what each node has room for, and then what the rules on other pods leave of it."""
    divider, plain = Divider(views, pod), without_peers(pod)
    alone = _each_alone(views, plain, lambda view: 1 if conflict_on(view, pod, pod) else most)
    shares = divider.shares(
        [one.replicas for one in alone],
        [one.replicas + one.unknown for one in alone],
        [one.by_totals for one in alone],
    )
    found = []
    for view, one, ((count, hoped, by_totals), unmet) in zip(views, alone, shares, strict=True):
        own = replace(one, replicas=count, by_totals=by_totals, dependent=hoped - count)
        if one.claims and count < one.replicas:
            cut = _filled_claiming(view, plain, needs_on(view, plain), count)
            own = replace(own, claims=cut.claims, unaligned=cut.unaligned, doubt=cut.doubt)
        if unmet and (count < one.replicas or not one.refusal or by_totals == 0 < one.by_totals):
            refusal = Fit(fits=False, reason=unmet.reason, message=unmet.message)
            own = replace(own, refusal=refusal, unpinned=one.unpinned * bool(count))
        found.append(own)
    return found


def _each_alone(
    views: Sequence[NodeView], pod: Pod, limit: Callable[[NodeView], int]
) -> list[NodeCapacity]:
    known: dict[Hashable, tuple[NodeView, NodeCapacity]] = {}
    found = []
    for view in views:
        needs = needs_on(view, pod) if view.dra else pod.constraints.claims
        if unmet_constraint(view.node, pod.constraints) or (needs and unmet_claim(view, needs)):
            found.append(NodeCapacity(view.node.name, 0, 0, fit(view, pod)))
            continue
        most = limit(view)
        if (kind := (_kind(view, pod), needs and _device_kind(view, needs), most)) not in known:
            own = _filled_claiming(view, pod, needs, most) if needs else _filled(view, pod, most)
            known[kind] = view, own
        like, own = known[kind]
        own = replace(own, claims=_same_on(view, like, own.claims)) if own.claims else own
        found.append(replace(own, node=view.node.name))
    return found


def as_one_of_many(pod: Pod) -> Pod:
    """Return the pod as one of many, which all name the claims that it does."""
    named = {one.name: one.claim for one in pod.claims if not one.template}
    needs = (
        replace(need, shared=f"{pod.namespace}/{named[need.name]}")
        if need.name in named and not need.allocation
        else need
        for need in pod.constraints.claims
    )
    return replace(pod, constraints=replace(pod.constraints, claims=tuple(needs)))


def _on_one_node(
    views: Sequence[NodeView], pod: Pod, found: list[NodeCapacity]
) -> list[NodeCapacity]:
    """Keep only the node that takes the most, as a shared claim ties all replicas to one."""
    if not any(one.replicas for one in found):
        return found
    home, best = max(zip(views, found, strict=True), key=lambda pair: pair[1].replicas)
    later = following(pod, allocations([bind(home, pod, fit(home, pod))]))
    return [
        best if view is home else NodeCapacity(view.node.name, 0, 0, fit(view, later))
        for view in views
    ]


def _one_at_most(
    views: Sequence[NodeView], pod: Pod, claims: set[str], found: list[NodeCapacity]
) -> list[NodeCapacity]:
    """Keep one replica, or none if a pod already uses one of these ReadWriteOncePod claims."""
    others = (one for view in views for one in view.pods if one.namespace == pod.namespace)
    users = ((c, one.full_name) for one in others for c in one.volume_claims if c in claims)
    claim, user = next(users, (min(claims), ""))
    if not (user or any(one.replicas or one.unknown for one in found)):
        return found
    home = None if user else max(found, key=lambda one: (one.replicas, one.unknown))
    message = f"its claim {claim} is ReadWriteOncePod, and {user or 'the first replica'} uses it"
    refusal = Fit(fits=False, reason=VOLUME_UNAVAILABLE, message=message)

    def cut(one: NodeCapacity) -> NodeCapacity:
        if one is home:
            return replace(one, refusal=refusal) if one.replicas else one
        return NodeCapacity(one.node, 0, 0, refusal) if one.by_totals else one

    return list(map(cut, found))


def _device_kind(view: NodeView, needs: Sequence[Need]) -> Hashable:
    """Return a key that is equal for nodes on which the same devices, by position, are chosen."""
    if view.dra is None:
        return None
    offer, taken = view.dra.offer, view.dra.taken
    asked = [devices_in(view, one.selectors) for need in needs for one in need.requests]
    is_named = any(need.allocation for need in needs) or any(d.numa is None for d in offer.devices)
    if is_named or None in asked:  # then a verdict may name a device
        return view.node.name
    names = PCIE_ROOT, *(match.attribute for need in needs for match in need.matches)
    matched = [frozenset(own or ()) for own in asked]

    def traits(device: NodeDevice) -> Iterator[object]:
        yield from (device.id.driver, device.id.name, device.numa, device.id in taken)
        yield from (device in own for own in matched)
        yield from (repr(device.published.values.get(name)) for name in names)

    return tuple(needs), *(tuple(traits(device)) for device in offer.devices)


def _same_on(
    view: NodeView, like: NodeView, claims: tuple[tuple[Claimed, ...], ...]
) -> tuple[tuple[Claimed, ...], ...]:
    """Return the node's own devices in place of those of a node of its `_device_kind`."""
    if view is like or not (view.dra and like.dra):
        return claims
    twins = dict(zip(like.dra.offer.devices, view.dra.offer.devices, strict=True))
    return tuple(
        tuple(replace(one, devices=tuple((r, twins[d]) for r, d in one.devices)) for one in replica)
        for replica in claims
    )


def _filled_claiming(view: NodeView, pod: Pod, needs: tuple[Need, ...], most: int) -> NodeCapacity:
    """Admit the replicas one by one, as division cannot tell which devices they get."""
    by_requests = min(_times(view.allocatable - view.requested, pod.shape.requests), most)
    claimed, name = claimed_by(needs), view.node.name
    by_totals = min([by_requests, *(n // claimed[r] for r, n in free_for(view, needs).items())])
    admitted: list[Fit] = []
    refusal = None
    while len(admitted) < by_requests:
        replica = replace(pod, uid=f"replica/{len(admitted)}", name=f"{pod.name}/{len(admitted)}")
        if not (found := fit(view, replica)).fits:
            refusal = found
            break
        view = bind(view, replica, found)
        admitted.append(found)
    return NodeCapacity(
        name,
        len(admitted),
        max(by_totals, len(admitted)),
        refusal,
        view.approximation,
        admitted[0].unpinned if admitted else "",
        tuple(one.claims for one in admitted),
        sum(one.aligned is False for one in admitted),
        next((one.message for one in admitted if one.aligned is None), ""),
    )


def _kind(view: NodeView, pod: Pod) -> Hashable:
    """Return a key that is equal for eligible nodes that give the same answer."""
    if not view.states or pod.shape.uses_headroom:
        return view.node.name
    return view.source, view.allocatable, view.requested, view.states.key


def _filled(view: NodeView, pod: Pod, most: int) -> NodeCapacity:
    by_totals = min(_times(view.allocatable - view.requested, pod.shape.requests), most)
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
