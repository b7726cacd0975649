"""What a cluster's nodes would offer to batch pods once managed, by the agent's own sums."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median_low

from msgspec import Struct

from numawise.cluster.described import Given
from numawise.cluster.view import in_bind_order
from numawise.colocation.headroom import Sums, headroom, spare, sums
from numawise.colocation.once_managed import ManagedNode, once_managed
from numawise.colocation.sampled import Sampler, is_of
from numawise.colocation.thresholds import Thresholds
from numawise.model.cluster import Cluster, Node, Report
from numawise.model.errors import InputError
from numawise.model.headroom import Headroom
from numawise.model.pod import Pod
from numawise.model.resources import (
    CPU,
    MEMORY,
    NO_RESOURCES,
    RECLAIMED_MEMORY,
    RECLAIMED_MILLICPU,
    Resources,
)
from numawise.model.usage import Moment

_OFFERED_AS = {CPU: RECLAIMED_MILLICPU, MEMORY: RECLAIMED_MEMORY}


class Exclusive(Struct, frozen=True):
    """The CPUs that one pod would have to itself."""

    pod: Pod
    millicpu: int
    idle: int | None
    """The median over the moments at which it was measured, or None without any."""


class Forecast(Struct, frozen=True):
    """One node over all moments. Amounts are under the reclaimed resources' names."""

    node: Node
    typical: Headroom = Headroom(NO_RESOURCES)
    """For each resource, the offer and terms of the moment with the median offer."""
    lowest: Resources = NO_RESOURCES
    capacity: Resources = NO_RESOURCES
    used: Resources | None = None
    """The median use, or None if nothing on the node was measured."""
    used_then: Resources | None = None
    """The same, with batch work using the whole offer."""
    exclusive: tuple[Exclusive, ...] = ()
    pods: int = 0
    unmeasured: tuple[str, ...] = ()
    """The pods that count at their requests at some moment, in whole or in part."""
    refused: tuple[str, ...] = ()
    has_totals: bool = True
    """Whether the use of the whole node is known at every moment."""
    assumed: tuple[str, ...] = ()
    unknown: str = ""
    """Why the node has no forecast, if it has none."""


def forecasts(
    cluster: Cluster, moments: Sequence[Moment], thresholds: Thresholds, given: Given
) -> list[Forecast]:
    pods: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in in_bind_order(one for one in cluster.pods if not one.finished):
        pods[pod.node_name].append(pod)
    reports: defaultdict[str, list[Report]] = defaultdict(list)
    for report in cluster.reports:
        reports[report.node_name].append(report)
    found = []
    for node in cluster.nodes:
        try:
            managed = once_managed(node, reports[node.name], pods[node.name], given)
        except InputError as error:
            found.append(Forecast(node, unknown=str(error)))
        else:
            found.append(_forecast(node, managed, moments or [Moment("", {})], thresholds))
    return found


def _forecast(
    node: Node, managed: ManagedNode, moments: Sequence[Moment], thresholds: Thresholds
) -> Forecast:
    state, sampler = managed.state, Sampler(node.name, managed)
    seen = [sampler.at(moment) for moment in moments]
    each = [sums(state, one.usage, thresholds) for one in seen]
    capacity = {CPU: len(state.setup.machine.cpus) * 1000, MEMORY: state.setup.machine.memory}
    typical: Sums = {}
    lowest, now, then = {}, {}, {}
    for name, resource in _OFFERED_AS.items():
        own = [{slot: terms for slot, terms in one.items() if slot[1] == resource} for one in each]
        offers = [sum(map(spare, one.values())) for one in own]
        typical |= own[offers.index(offer := median_low(offers))]
        lowest[resource] = min(offers)
        if used := [(one.used[name], one.batch[name]) for one in seen if one.used]:
            now[resource] = median_low(whole for whole, _ in used)
            services = median_low(whole - batch for whole, batch in used)
            then[resource] = max(min(services + offer, capacity[name]), now[resource])
    by_key = {pod.key: pod for pod in managed.pods}
    return Forecast(
        node,
        headroom(state, typical, {slot: spare(terms) for slot, terms in typical.items()}),
        Resources(lowest),
        Resources((_OFFERED_AS[name], amount) for name, amount in capacity.items()),
        Resources(now) if now else None,
        Resources(then) if then else None,
        tuple(
            Exclusive(by_key[pod.key], len(cpus) * 1000, _median(pod.key, [s.idle for s in seen]))
            for pod in state.pods
            if (cpus := pod.cpus)
        ),
        len(managed.pods),
        tuple(sorted(frozenset[str]().union(*(one.unmeasured for one in seen)))),
        tuple(pod.full_name for pod in managed.refused),
        all(one.has_total for one in seen),
        managed.assumed,
    )


def _median(key: str, by_moment: Sequence[Mapping[str, int]]) -> int | None:
    known = [one[key] for one in by_moment if key in one]
    return median_low(known) if known else None


def set_aside(cluster: Cluster, moments: Sequence[Moment]) -> tuple[list[str], list[str]]:
    """Name the sampled pods that do not run now, and those with samples from before they began."""
    nodes = {node.name for node in cluster.nodes}
    running = {p.full_name: p for p in cluster.pods if p.node_name in nodes and not p.finished}
    gone, early = set(), set()
    for moment in moments:
        for name, sample in moment.pods.items():
            if name not in running:
                gone.add(name)
            elif not is_of(sample, running[name]):
                early.add(name)
    return sorted(gone), sorted(early)
