"""A node's state: its report, plus the bound pods that the report does not reflect."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from numawise.admission.accounting import assign, release
from numawise.admission.cache import outcomes
from numawise.admission.free import held_amounts
from numawise.admission.pins import pinnable, pins
from numawise.admission.uncertain.states import States
from numawise.cluster.attribution import Supply, amounts_of, holding_more
from numawise.cluster.doubts import place_matters, with_doubts
from numawise.cluster.fingerprint import pods_fingerprint
from numawise.cluster.hidden import with_hidden
from numawise.cluster.memory_groups import grouped, memory_groups
from numawise.model.cluster import Report
from numawise.model.decision import Admitted
from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import TopologyPolicy
from numawise.model.pod import Pod
from numawise.model.prediction import Prediction
from numawise.model.resources import NO_RESOURCES, Resources, is_memory
from numawise.model.shape import ContainerKind
from numawise.model.state import NOBODY, ContainerAllocation, NodeSetup, NodeState, PodAllocation


def reconcile(
    report: Report, allocatable: Resources, pods: Sequence[Pod]
) -> tuple[States, tuple[str, ...]]:
    """Return the kubelet's possible states, and the reasons for any doubts among them.

    `pods` are all that are bound to the node, oldest first. Each unfinished one ends up with one
    allocation under its key, so it can be released.
    """
    shown = with_named_pods(report, allocatable, pods)
    running = [pod for pod in pods if not pod.finished]
    named = {allocation.key for allocation in shown.pods}
    current = _fingerprint_matches(report, running)
    late = [] if current else _late_pods(shown, [p for p in running if p.key not in named], report)
    late_keys = {pod.key for pod in late}
    reflected = [pod for pod in running if pod.key not in late_keys]
    pinned = [pod for pod in reflected if pins(shown.setup, pod.shape).held]
    state, hidden = with_hidden(report, shown, _attribute(shown, pinned), pinned, current=current)
    doubts = [*report.doubts, *hidden]
    states, counted = with_doubts(States(state), doubts), {held.key for held in state.pods}
    shared = [PodAllocation(p.key, p.shape.requests) for p in reflected if p.key not in counted]
    states = states.counting(shared) if shared else states
    for pod in late:
        states = _replay(states, pod)
    # Where late pods landed is on record, so only what comes next is open to their releases.
    leaving = states.leaving | {pod.key for pod in running if pod.terminating}
    return replace(states, leaving=leaving), tuple(dict.fromkeys(one.reason for one in doubts))


@lru_cache(maxsize=4096)
def _shared_setup(setup: NodeSetup, allocatable: Resources) -> NodeSetup:
    return replace(setup, allocatable=allocatable)


def with_named_pods(report: Report, allocatable: Resources, pods: Sequence[Pod]) -> NodeState:
    """Return the report's state, with its allocations filed under the pods that they name."""
    state = report.state
    by_uid = {pod.uid: pod for pod in pods if pod.uid}
    by_uid_alone = all(key in by_uid for key, _ in report.holders)
    by_name = {} if by_uid_alone else {pod.full_name: pod for pod in pods}
    owners: dict[str, Pod] = {}
    for key, name in report.holders:
        namesake = by_name.get(name)
        if key in by_uid:
            owners[key] = by_uid[key]
        elif namesake and (not namesake.uid or key == name):
            owners[key] = by_name.pop(name)
    for key, pod in owners.items():
        if pod.finished:
            state = release(state, key)
    allocations = tuple(
        replace(held, key=owner.key, requests=owner.shape.requests)
        if (owner := owners.get(held.key))
        else replace(held, requests=held_amounts(held.parts))
        for held in state.pods
    )
    return replace(
        state,
        setup=_shared_setup(state.setup, allocatable),
        pods=allocations,
        requested=Resources.total(held.requests for held in allocations),
    )


def _fingerprint_matches(report: Report, pods: list[Pod]) -> bool:
    stated = report.fingerprint
    return stated is not None and stated.digest == pods_fingerprint(covered_pods(report, pods))


def covered_pods(report: Report, running: list[Pod]) -> list[Pod]:
    """Return the running pods that the report's fingerprint covers, if it is current."""
    if report.fingerprint and report.fingerprint.exclusive_only:
        return [pod for pod in running if pins(report.state.setup, pod.shape).held]
    return running


def _late_pods(state: NodeState, pods: list[Pod], report: Report) -> list[Pod]:
    """Return the pods bound since this version of the report, in order.

    Where that is not recorded, take the newest that account for what the report does not show.
    """
    version = report.version
    sure = [p for p in pods if version and p.prediction and p.prediction.report_version == version]
    pods = [pod for pod in pods if pod not in sure]
    holdings = [pins(state.setup, pod.shape).running for pod in pods]
    unclaimed = state.allocation(NOBODY)
    excess = Resources.total(holdings) - (unclaimed.requests if unclaimed else NO_RESOURCES)
    late = []
    for pod, holding in zip(reversed(pods), reversed(holdings), strict=True):
        # A pod that the report may leave out for good could have come at any time.
        may_be_old = not pod.prediction and not report.omits.isdisjoint(holding)
        if holding and not holding - excess and not (may_be_old and place_matters(state.setup)):
            late.append(pod)
            excess -= holding
    return late[::-1] + sure


def _attribute(state: NodeState, pods: list[Pod]) -> NodeState:
    """Give each pinned pod its part of the usage that the report shows without an owner."""
    if not pods:
        return state
    setup = state.setup
    unclaimed = state.allocation(NOBODY) or PodAllocation(NOBODY)
    shown = Supply(setup, unclaimed.containers)
    # The largest pods have the fewest places to be, so they choose first.
    pods = sorted(pods, key=lambda pod: -pinnable(setup.config, pod.shape).peak_cpus)
    groups = memory_groups(state, (pod for pod in pods if not state.allocation(pod.key)))
    parts = _shares(state, shown, pods, groups)
    left = unclaimed.requests - held_amounts(one for own in parts.values() for one in own)
    untouched = left == unclaimed.requests and not any(map(is_memory, left))
    state = state if untouched else release(state, NOBODY)
    for pod in pods:
        state = holding_more(state, pod, tuple(grouped(c, groups) for c in parts.get(pod.key, ())))
    if untouched or not left:
        return state
    # RTE charges a block to each of its NUMA nodes, so memory that is left may be counted twice.
    rest, spans = shown.draw(left, EMPTY), IdSet.union(groups)
    rest = replace(rest, memory=tuple(one for one in rest.memory if not one.numa & spans))
    single = setup.config.topology_policy is TopologyPolicy.SINGLE_NUMA_NODE
    twice = not single and any(pins(setup, pod.shape).memory for pod in pods)
    requests = held_amounts([replace(rest, memory=()) if twice else rest])
    return assign(state, PodAllocation(NOBODY, requests, (rest,)))


def _shares(
    state: NodeState, shown: Supply, pods: list[Pod], groups: dict[IdSet, str]
) -> dict[str, tuple[ContainerAllocation, ...]]:
    """Draw what each pod holds beyond what the report lists under its name."""
    setup, parts = state.setup, dict[str, tuple[ContainerAllocation, ...]]()
    named = {held.key: held.containers for held in state.pods}
    pods = sorted(pods, key=lambda pod: (pod.key not in groups.values(), pod.key not in named))
    # What init containers keep may not be shown, so they get only what is left.
    turns = [(pod, pins(setup, pod.shape).running) for pod in pods]
    turns += [(pod, pins(setup, pod.shape).held) for pod in pods if pod.shape.has_init_containers]
    for pod, wanted in turns:
        own = parts.get(pod.key, ())
        held = PodAllocation(pod.key, containers=(*named.get(pod.key, ()), *own))
        if lacking := wanted - amounts_of(held) if held.containers else wanted:
            near = IdSet.union(group for group in groups if groups[group] == pod.key)
            near = near or (held.numa(setup.machine) if held.containers else EMPTY)
            drawn = (shown.draw(lacking, near),) if near else _draw(shown, setup, pod, lacking)
            parts[pod.key] = (*own, *drawn)
    return parts


def _replay(states: States, pod: Pod) -> States:
    state = states.first
    decisions = outcomes(state, pod)
    admitted = [decision for decision in decisions if isinstance(decision, Admitted)]
    if pod.prediction and (recorded := pod.prediction.numa):
        # Other pods may have left since the binding, so its record outranks the replay.
        admitted = [one for one in admitted if one.placement.numa(state.setup.machine) in recorded]
        admitted = [] if pod.prediction.containers else admitted
    if admitted:
        return states.with_pod(pod, admitted, started=True)
    # It is bound and has not failed, so it counts even where the engine would refuse it.
    parts = _draw(Supply.free_in(state), state.setup, pod, pins(state.setup, pod.shape).held)
    return states.holding(PodAllocation(pod.key, pod.shape.requests, parts))


def _draw(
    supply: Supply, setup: NodeSetup, pod: Pod, amounts: Resources
) -> tuple[ContainerAllocation, ...]:
    """Take amounts for the pod, from the NUMA nodes that its binding records, if any."""
    pinned, prediction = pins(setup, pod.shape), pod.prediction or Prediction(())
    parts = [
        supply.draw(wanted, prediction.numa_of(container.name))
        for container, wanted in zip(pod.shape.containers, pinned.containers, strict=True)
        if prediction.containers and container.kind is not ContainerKind.INIT
    ]
    return (*parts, supply.draw(amounts - held_amounts(parts), prediction.numa_of("")))
