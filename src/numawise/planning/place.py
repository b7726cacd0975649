"""Placement of pending pods, one after another."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from numawise.cluster.gangs import Gang, Key, gang_key, gangs_of
from numawise.cluster.view import NodeView
from numawise.model.errors import counted
from numawise.model.fit import Fit
from numawise.model.idset import EMPTY, IdSet
from numawise.model.job import finished
from numawise.model.pod import Pod
from numawise.model.resources import CPU, MEMORY, NO_RESOURCES, is_extended
from numawise.placement.device_sets import devices_in
from numawise.placement.fit import bind
from numawise.placement.gang import Seating, seat_gang
from numawise.placement.index.nodes import NodeIndex
from numawise.placement.index.strategy import DEFAULT_STRATEGY, AnyStrategy
from numawise.planning.claim_advice import claim_advice
from numawise.planning.holds import Hold, hold_on
from numawise.planning.ranking import cluster_mix

NO_NODES = "NoNodes"
GANG_DOES_NOT_FIT, GANG_INCOMPLETE = "GangDoesNotFit", "GangIncomplete"


class Outcome(Struct, frozen=True, kw_only=True):
    pod: Pod
    node: str | None
    """The chosen node. If None, `reason` and `message` are those of the pod's first attempt.

    If rules on other pods concern it, they are those of its last.
    """
    reason: str | None
    message: str
    aligned: bool | None = None
    numa: IdSet = EMPTY
    approximation: str = ""
    """Why the answer is approximate, if it is."""
    nearest: str | None = None
    """For a pod left out, the node that came closest, which `reason` and `message` are about.

    It is None if the cause is not a node's, as for a pod with a scheduling gate.
    """
    fix: str = ""
    """What to do about a cause that no change to the pod's requests or constraints would mend.

    A placed pod has one if it is far from its claimed devices.
    """
    fit: Fit | None = None
    """The verdict on `node`, or else on `nearest`."""


class Plan(Struct, frozen=True):
    outcomes: tuple[Outcome, ...]
    """The outcomes, in the order that the pods were given."""
    views: tuple[NodeView, ...]
    order: tuple[int, ...]
    """The positions in `outcomes` of the pods placed, in the order that they must be bound."""

    @property
    def totals(self) -> list[tuple[str, int, int]]:
        """The requested and allocatable amounts of CPU, memory and the requested devices.

        DRA devices are counted by driver, and come last.
        """
        requested = sum((view.requested for view in self.views), NO_RESOURCES)
        allocatable = sum((view.allocatable for view in self.views), NO_RESOURCES)
        asked = set(requested).union(*{outcome.pod.shape.requests for outcome in self.outcomes})
        return [
            (name, requested.amount(name), allocatable[name])
            for name in (CPU, MEMORY, *sorted(filter(is_extended, asked)))
            if allocatable.amount(name)
        ] + self._claimed()

    def _claimed(self) -> list[tuple[str, int, int]]:
        """Count the devices of each driver that has some allocated or asked for."""
        nodes = [(view, view.dra) for view in self.views if view.dra]
        needs = {need for one in self.outcomes if nodes for need in one.pod.constraints.claims}
        asked = {request.selectors for need in needs for request in need.requests}
        taken = Counter(d.driver for d in {d for _, dra in nodes for d in dra.taken})
        offered = Counter(d.driver for d in {d for _, dra in nodes for d in dra.offer.by_id})
        wanted = (d for view, _ in nodes for one in asked for d in devices_in(view, one) or ())
        drivers = sorted({*taken, *(device.id.driver for device in wanted)})
        return [(driver, taken[driver], offered[driver]) for driver in drivers]


def place(
    views: Sequence[NodeView],
    pods: Sequence[Pod],
    strategy: AnyStrategy = DEFAULT_STRATEGY,
    advance: Callable[[], None] = lambda: None,
    gangs: Mapping[Key, Gang] | None = None,
) -> Plan:
    """Place pods by priority, then as given. `advance` is called after each one's first attempt.

    Pods left out get further turns until none fits: a fuller node can admit what an emptier one
    refused, as when an init container no longer lands on a NUMA node too small for its pod, and
    affinity or spread may wait for another pod.
    A gang's minimum goes at its first member's turn. By default, `gangs` are those that the pods
    themselves declare.
    """
    return place_in(NodeIndex(views, strategy, cluster_mix(views, pods)), pods, advance, gangs)


def place_in(
    index: NodeIndex,
    pods: Sequence[Pod],
    advance: Callable[[], None] = lambda: None,
    gangs: Mapping[Key, Gang] | None = None,
) -> Plan:
    """Do as `place` does, and leave the index with the pods bound."""
    if gangs is None:
        gangs = gangs_of(chain(pods, *(view.pods for view in index)), {})
    placer = _Placer(index, pods, gangs)
    left_out: dict[int, Outcome | None] = {}
    held: dict[int, Hold] = {}
    for i in sorted(range(len(pods)), key=placer.turn):
        if hold := hold_on(pods[i]):
            held[i] = hold
        elif not placer.attempt(i):
            left_out[i] = None if pods[i].constraints.peers else placer.refusal(i)
        advance()
    placed = placer.placed
    while left_out:
        placer.refused.clear()
        count = len(placed)
        for i in left_out:
            if i not in placed:
                placer.attempt(i)
        if len(placed) == count:
            break
    outcomes = placed | {i: _held(index, pods[i], hold) for i, hold in held.items()}
    for i, first in left_out.items():
        if i not in placed:  # its gang may have been placed without it
            holds = first and (first.reason != GANG_DOES_NOT_FIT or placer.gang_of(i))
            outcomes[i] = first if first and holds else placer.refusal(i)
    return Plan(tuple(outcomes[i] for i in range(len(pods))), tuple(index), tuple(placed))


class _Placer:
    def __init__(self, index: NodeIndex, pods: Sequence[Pod], gangs: Mapping[Key, Gang]) -> None:
        self.index, self._pods = index, pods
        self.placed: dict[int, Outcome] = {}
        self.refused: dict[Key, Seating] = {}
        """The gangs that have had their turn in this round."""
        self._closed = {key: gang for key, gang in gangs.items() if not gang.is_open}
        self._turns = {k: (not g.is_partly_bound, -g.priority) for k, g in self._closed.items()}
        self._members: defaultdict[Key, dict[str, int]] = defaultdict(dict)
        for i, pod in enumerate(pods if self._closed else ()):
            if (key := gang_key(pod)) and not hold_on(pod):
                self._members[key][pod.key] = i

    def gang_of(self, i: int) -> Gang | None:
        """Return the pod's gang, while its minimum has yet to be placed."""
        return self._closed.get(key) if (key := gang_key(self._pods[i])) else None

    def turn(self, i: int) -> tuple[bool, int]:
        """A sort key. As in the scheduler, a gang that is partly bound goes first."""
        if gang := self.gang_of(i):
            return self._turns[gang.key]
        return True, -self._pods[i].priority

    def attempt(self, i: int) -> bool:
        """Place the pod, with its gang if need be. Tell whether it has a node."""
        pod, gang = self._pods[i], self.gang_of(i)
        if gang and not self._seat(gang):
            return False
        if i not in self.placed and (best := self.index.best(pod)):
            self.index.put(bind(best[0].view, pod, best[0].fit))
            self.placed[i] = _bound(best[0].view, pod, best[0].fit)
        return i in self.placed

    def _seat(self, gang: Gang) -> bool:
        if gang.fault or gang.key in self.refused:
            return False
        members = self._members[gang.key]
        pods = [self._pods[i] for i in members.values()]
        if (seating := finished(seat_gang(self.index, pods, gang.needed))).lacking:
            self.refused[gang.key] = seating
            return False
        for seat in seating.seats:
            view = self.index.get(seat.node)
            assert view is not None
            self.placed[members[seat.pod.key]] = _bound(view, seat.pod, seat.fit)
        del self._closed[gang.key]
        return True

    def refusal(self, i: int) -> Outcome:
        pod, gang = self._pods[i], self.gang_of(i)
        if gang is None:
            return _refused(self.index, pod)
        if gang.fault:
            message = f"gang {gang.name} waits: {gang.fault}"
            return Outcome(pod=pod, node=None, reason=GANG_INCOMPLETE, message=message)
        seating = self.refused[gang.key]
        miss = seating.miss
        if not self.index.best(pod):  # it would not fit by itself either, which says more
            alone = _refused(self.index, pod)
            return replace(alone, message=f"{alone.message}; gang {gang.name} waits with it")
        return Outcome(
            pod=pod,
            node=None,
            reason=GANG_DOES_NOT_FIT,
            message=f"gang {gang.name} waits: {seating.why(gang.needed)}",
            approximation=miss.view.approximation if miss and miss.fit.approximate else "",
            fix=miss.view.unknown.remedy if miss and miss.view.unknown else "",
        )


def _bound(view: NodeView, pod: Pod, found: Fit) -> Outcome:
    return Outcome(
        pod=pod,
        node=view.node.name,
        reason=None,
        message=found.message,
        aligned=found.aligned,
        numa=found.numa,
        approximation=view.approximation if found.approximate else "",
        fix=claim_advice(view, pod, found) if found.claims and found.aligned is False else "",
        fit=replace(found, decision=None, outcomes=()),  # these would keep every state alive
    )


def _held(index: NodeIndex, pod: Pod, hold: Hold) -> Outcome:
    """Say also what would become of the pod next. It takes no room from the others."""
    if best := index.best(pod):
        then = f"it would fit {best[0].view.node.name}: {best[0].fit.message}"
    else:
        refused = _refused(index, pod)
        then = f"it would fit no node: {refused.reason} on {refused.nearest}: {refused.message}"
    message = f"{hold.message}; after that, {then}"
    return Outcome(pod=pod, node=None, reason=hold.reason, message=message, fix=hold.fix)


def _closed(index: NodeIndex, pod: Pod) -> str:
    counts = [f"{rule} closes {count:,}" for rule, count in index.closed_by(pod).most_common()]
    nodes = counted(len(index), "node")
    return f"; of {nodes}, {' and '.join(counts)}" if counts else ""


def _refused(index: NodeIndex, pod: Pod) -> Outcome:
    if (miss := index.nearest_miss(pod)) is None:
        return Outcome(pod=pod, node=None, reason=NO_NODES, message="there are no nodes")
    unknown = miss.view.unknown if miss.fit.is_unknown else None
    return Outcome(
        pod=pod,
        node=None,
        reason=miss.fit.reason,
        message=miss.fit.message + _closed(index, pod),
        approximation=miss.view.approximation if miss.fit.approximate else "",
        nearest=miss.view.node.name,
        fix=unknown.remedy if unknown else claim_advice(miss.view, index.following(pod), miss.fit),
        fit=miss.fit,
    )
