"""How many of a workload's pods fit together, and how many more whole gangs would."""

from collections.abc import Iterable, Mapping, Sequence
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from numawise.cluster.gangs import Quorum
from numawise.cluster.view import NodeView
from numawise.model.job import finished
from numawise.model.peers import Peers
from numawise.model.pod import Pod
from numawise.model.volumes import VolumeClaim
from numawise.placement.fit import fit
from numawise.placement.gang import Seating, seat_gang
from numawise.placement.index.nodes import NodeIndex
from numawise.placement.index.strategy import DEFAULT_STRATEGY, AnyStrategy
from numawise.planning.capacity import as_one_of_many, capacities, sole_claims
from numawise.planning.copies import Copies
from numawise.planning.holds import released
from numawise.planning.place import place
from numawise.planning.ranking import cluster_mix
from numawise.planning.subject import Subject, vacated

_MAX_KINDS = 20  # each pod of a DaemonSet is of its own kind


class Replicas(Struct, frozen=True):
    wanted: int
    fit: int
    """How many run or have room together. Of several gangs, only whole ones count."""
    enough: bool
    """Whether that is all of them, or their gang's minimum."""
    why: str = ""
    """What stops the next."""
    next: Pod | None = None
    unknown: tuple[str, ...] = ()
    """The unknown nodes that may have room for those left out."""
    in_turn: int | None = None
    """How many `place` binds, if all fit together but are no gang and get in each other's way."""


def replicas_of(
    views: Sequence[NodeView], subject: Subject, strategy: AnyStrategy = DEFAULT_STRATEGY
) -> Replicas:
    """Place the pods together. Bound pods of their names are taken off their nodes first."""
    pods, bound = subject.pods, subject.bound
    views = vacated(views, pods)
    if len(subject.gangs) > 1:
        gangs = {gang.key: gang for gang in subject.gangs}
        plan = place(views, [*map(released, pods)], strategy, gangs=gangs)
        pairs = zip(pods, plan.outcomes, strict=True)
        pod, left = next((pair for pair in pairs if pair[1].node is None), (None, None))
        why = f"{left.reason}: {left.message}" if left else ""
        unknown = unknown_for(views, (one.pod for one in plan.outcomes if one.node is None))
        return Replicas(bound + len(pods), bound + len(plan.order), not left, why, pod, unknown)

    def seated(needed: Quorum) -> Seating:
        index = NodeIndex(views, strategy, cluster_mix(views, pods))
        return finished(seat_gang(index, pods, needed))

    every = seated(Quorum(len(pods)))
    is_all = subject.needed.count == len(pods)
    enough = not (every.lacking and (is_all or seated(subject.needed).lacking))
    return Replicas(
        bound + len(pods),
        bound + len(every.seats),
        enough and not subject.fault,
        every.obstacle + "; the search was cut short, so more may fit" * every.cut_short,
        every.left[0] if every.left else None,
        unknown_for(views, every.left),
        None if every.left or subject.gangs else _in_turn(views, subject, strategy),
    )


def _in_turn(views: Sequence[NodeView], subject: Subject, strategy: AnyStrategy) -> int | None:
    pods, rules = subject.pods, subject.pod.constraints
    is_plain = not (rules.peers or rules.claims) and len({pod.likeness for pod in pods}) == 1
    if is_plain:
        return None
    count = len(place(views, [*map(released, pods)], strategy, gangs={}).order)
    return subject.bound + count if count < len(pods) else None


def unknown_for(views: Sequence[NodeView], pods: Iterable[Pod]) -> tuple[str, ...]:
    """Return the unknown nodes that one of the pods may fit."""
    unlike = list({pod.likeness: pod for pod in pods}.values())[:_MAX_KINDS]
    unknown = (view for view in views if view.unknown)
    return tuple(v.node.name for v in unknown if any(fit(v, pod).is_unknown for pod in unlike))


def whole_gangs(views: Sequence[NodeView], copies: Copies, claims: Sequence[VolumeClaim]) -> int:
    """Count how many more gangs of the minimum size fit, one after another."""
    if copies.gang is None:
        return 0
    minimum = copies.gang.minimum
    members = list(zip(map(as_one_of_many, copies.members), copies.earlier, strict=True))
    members += members[-1:] * (minimum.count - len(members))
    pods = [pod for pod, _ in members]
    is_anonymous = all(pod.constraints.peers == earlier for pod, earlier in members)
    if is_anonymous and len({pod.likeness for pod in pods}) == 1:
        return sum(one.replicas for one in capacities(views, pods[0], claims)) // minimum.count
    alone = (capacities(views, pod, claims) for pod in pods if sole_claims(pod, claims))
    most = min((sum(one.replicas for one in nodes) for nodes in alone), default=inf)
    index, count = NodeIndex(views, DEFAULT_STRATEGY, cluster_mix(views, pods)), 0
    while count < most:
        names = [f"gang/{count}/{n}" for n in range(len(pods))]
        named = [replace(pod, name=name, uid=name) for pod, name in zip(pods, names, strict=True)]
        if (seating := finished(seat_gang(index, named, minimum))).lacking:
            return count
        if not is_anonymous:
            peers = {name: earlier for name, (_, earlier) in zip(names, members, strict=True)}
            _give_peers(index, (seat.node for seat in seating.seats), peers)
        count += 1
    return count


def _give_peers(index: NodeIndex, nodes: Iterable[str], peers: Mapping[str, Peers | None]) -> None:
    """Change how rules see the pods of these keys."""

    def given(pod: Pod) -> Pod:
        if pod.key not in peers:
            return pod
        return replace(pod, constraints=replace(pod.constraints, peers=peers[pod.key]))

    for view in filter(None, map(index.get, dict.fromkeys(nodes))):
        index.put(replace(view, pods=tuple(map(given, view.pods))))
