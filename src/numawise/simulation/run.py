"""One variant's replay."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from heapq import heapify, heappop, heappush

from msgspec.structs import replace

from numawise.admission.accounting import release
from numawise.admission.engine import admit
from numawise.admission.kubelet.setup import empty_node
from numawise.admission.pins import may_need_alignment
from numawise.admission.uncertain.states import States
from numawise.cluster.gangs import Key, gang_key
from numawise.cluster.view import NodeView
from numawise.model.cluster import ReportKind
from numawise.model.decision import UNKNOWN, Admitted, Decision, Refused
from numawise.model.pod import Pod
from numawise.model.resources import NO_RESOURCES, Resources
from numawise.model.shape import PodShape
from numawise.model.state import NodeState
from numawise.placement.conflicts import awaited, peers_of, repelling_keys
from numawise.placement.index.demand import mix_of
from numawise.placement.index.strategy import DEFAULT_STRATEGY, Strategy
from numawise.simulation.gangs import Groups, Members
from numawise.simulation.results import Result, Sample, Usage
from numawise.simulation.scenario import Host
from numawise.simulation.schedulers import Aware, Blind
from numawise.simulation.stranded import fits, stranded
from numawise.simulation.variant import Variant

_NOWHERE = ""
"""In place of a vacated node, if no room was freed."""


class Run:
    """A replay. Each node has one state: where a kubelet picks at random, this takes the first."""

    def __init__(
        self,
        variant: Variant,
        hosts: Sequence[Host],
        shapes: Counter[PodShape],
        resources: Sequence[str],
        gangs: Collection[Key],
        groups: Groups,
    ) -> None:
        self.placed_members: set[str] = set()
        """The keys of the gangs' pods that a kubelet has admitted."""
        self._gangs, self._groups = () if variant.blind else gangs, groups
        self._members: dict[Key, Members] = {}
        self._line: dict[Key, Members] = {}
        """The gangs of which some members wait."""
        self._name, self._shapes, self._resources = variant.name, shapes, resources
        self._views = {host.node.name: _empty(host) for host in hosts}
        self._node_of: dict[str, str] = {}
        self._queues: dict[Hashable, dict[str, tuple[int, Pod]]] = {}
        """Waiting pods, grouped by kind and then by key, each with its arrival number."""
        self._came: list[Pod] = []
        """The pods that rules select, and that were bound since those that wait had a turn."""
        self._arrivals = self._placed = self._delayed = 0
        self._alignment: Counter[bool | None] = Counter()
        self._reasons: Counter[str] = Counter()
        self._unpinned: Counter[str] = Counter()
        self._requested: Counter[str] = Counter()
        views = list(self._views.values())
        self._scheduler: Aware | Blind
        if variant.blind:
            asked = sorted({name for shape in shapes for name in shape.requests})
            self._scheduler = Blind(views, variant.strategy or Strategy.LEAST_ALLOCATED, asked)
        else:
            self._scheduler = Aware(views, variant.strategy or DEFAULT_STRATEGY, mix_of(shapes))
        for host in hosts:
            for pod in host.residents:
                view = self._views[host.node.name]
                self._arrivals += 1
                self._settle(view, pod, admit(view.state, pod))

    def arrive(self, pod: Pod) -> None:
        self._arrivals += 1
        if (key := gang_key(pod)) and key in self._gangs:
            if key not in self._members:
                self._members[key] = Members(self._groups, self._arrivals)
            members = self._line[key] = self._members[key]
            members.arrive(pod)
            if (turn := members.turn()) and members.has_hope(turn):
                self._start(key, {}, None if turn.gang.needed else pod)
        elif binding := self._scheduler.choose(pod):
            self._settle(binding[0], pod, binding[1])
        else:
            self._queues.setdefault(_kind(pod), {})[pod.key] = self._arrivals, pod
        self._follow_up()

    def leave(self, pod: Pod) -> None:
        if (key := gang_key(pod)) and (members := self._members.get(key)):
            was_ready = members.turn()
            members.leave(pod)
            if not members.waiting:
                self._line.pop(key, None)
            if not members:
                del self._members[key]
            elif not was_ready and pod.key not in self._node_of:  # it may have been the fault
                self._delayed += self._start(key, {})
        if (node := self._node_of.pop(pod.key, None)) is None:
            self._dequeue(pod)
            self._follow_up()
            return
        view = self._views[node]
        self._requested.subtract(pod.shape.requests)
        pods = tuple(other for other in view.pods if other.uid != pod.uid)
        self._put(view, release(view.state, pod.key), pods)
        self.retry(node, pod)

    def retry(self, vacated: str | None = None, gone: Pod | None = None) -> None:
        """Retry pods and gangs by priority and age, or only those that an exit may have helped."""
        self._retry(
            vacated, partial(_hindered_by, gone) if gone and gone.constraints.peers else None
        )
        self._follow_up()

    def _follow_up(self) -> None:
        """Retry the pods whose affinity or spread selects one that was just bound."""
        while self._came:
            came, self._came = self._came, []
            self._retry(_NOWHERE, partial(_awaits, others=came))

    def _retry(self, vacated: str | None, is_freed: Callable[[Pod], bool] | None) -> None:
        """`is_freed` tells whether a pod may now go to other nodes than the vacated one."""
        room = self._room(vacated)

        def may_fit(pod: Pod) -> bool:
            return room is None or fits(room, pod.shape) or bool(is_freed and is_freed(pod))

        heads = (next(iter(queue.values())) for queue in self._queues.values())
        turns: list[tuple[int, int, Pod | Key]]
        turns = [(-p.priority, age, p) for age, p in heads if may_fit(p)]
        for key, members in self._line.items():
            is_open = room is None or (is_freed and any(map(is_freed, members.waiting.values())))
            if (turn := members.turn()) and (is_open or members.has_hope(turn, room)):
                turns.append((-turn.gang.priority, members.age, key))
        heapify(turns)
        failed: dict[Hashable, int] = {}
        while turns:
            pod = heappop(turns)[2]
            if not isinstance(pod, Pod):
                self._delayed += self._start(pod, failed)
                room = self._room(vacated)
            elif may_fit(pod) and (bound := self._scheduler.choose(pod)):
                self._delayed += self._settle(bound[0], pod, bound[1])
                self._dequeue(pod)
                room = self._room(vacated)
                if queue := self._queues.get(_kind(pod)):
                    heappush(turns, (-pod.priority, *next(iter(queue.values()))))

    def sample(self, step: int) -> Sample:
        waiting = sum(map(len, self._queues.values()))
        waiting += sum(len(members.waiting) for members in self._line.values())
        requested = {name: self._requested[name] for name in self._resources}
        return Sample(step, len(self._node_of), waiting, self._reasons.total(), requested)

    def usage(self) -> dict[str, Usage]:
        views = self._views.values()
        lost = stranded(views, self._shapes, self._resources)
        return {
            name: Usage(sum(v.allocatable.amount(name) for v in views), self._requested[name], n)
            for name, n in lost.items()
        }

    def result(self, usage: dict[str, Usage], timeline: Sequence[Sample]) -> Result:
        refused, judged = self._reasons.total(), self._alignment.total()
        return Result(
            name=self._name,
            nodes=len(self._views),
            pods=self._arrivals,
            placed=self._placed,
            delayed=self._delayed,
            refused=refused,
            waiting=self._arrivals - self._placed - refused,
            aligned=self._alignment[True],
            unaligned=self._alignment[False],
            alignment_unknown=self._alignment[None],
            aligned_share=self._alignment[True] / judged if judged else None,
            unpinned=dict(self._unpinned.most_common()),
            reasons=dict(self._reasons.most_common()),
            resources=usage,
            timeline=tuple(timeline),
        )

    def _start(self, key: Key, failed: dict[Hashable, int], only: Pod | None = None) -> int:
        """Bind the gang's minimum or nothing, then further members. Return how many started.

        `failed` gathers the demands that there is no room for, with the seats that each lacks.
        """
        members, before = self._members[key], self._placed
        if (turn := members.turn()) is None:
            return 0
        if turn.gang.needed:
            assert isinstance(self._scheduler, Aware)
            if lacking := failed.get(turn.demand):
                members.fail(turn, lacking)
                return 0
            if (seating := self._scheduler.seat(turn.gang)).lacking:
                failed[turn.demand] = seating.lacking.count
                members.fail(turn, seating.lacking.count)
                return 0
            for seat in seating.seats:
                view = self._views[seat.node]
                self._bind_member(members, view, seat.pod, admit(view.state, seat.pod))
        for pod in [members.waiting[only.key]] if only else list(members.waiting.values()):
            if binding := self._scheduler.choose(pod):
                self._bind_member(members, binding[0], pod, binding[1])
        if not members.waiting:
            del self._line[key]
        return self._placed - before

    def _bind_member(self, members: Members, view: NodeView, pod: Pod, decision: Decision) -> None:
        members.start(pod, view.node.name)
        if not self._settle(view, pod, decision):
            members.leave(pod)
            self._scheduler.put(self._views[view.node.name])

    def _room(self, name: str | None) -> Resources | None:
        if name == _NOWHERE:
            return NO_RESOURCES
        return None if name is None else self._views[name].allocatable - self._views[name].requested

    def _dequeue(self, pod: Pod) -> None:
        if (queue := self._queues.get(_kind(pod))) and queue.pop(pod.key, None) and not queue:
            del self._queues[_kind(pod)]

    def _settle(self, view: NodeView, pod: Pod, decision: Decision) -> bool:
        """Record the kubelet's decision, and tell whether the pod runs."""
        if not isinstance(decision, Admitted):
            self._reasons[decision.reason if isinstance(decision, Refused) else UNKNOWN] += 1
            if isinstance(decision, Refused) and decision.state != view.state:
                self._put(view, decision.state, view.pods)
            return False
        self._placed += 1
        self._node_of[pod.key] = view.node.name
        self._requested.update(pod.shape.requests)
        if peers_of(pod).selected_by:
            self._came.append(pod)
        if pod.gang:
            self.placed_members.add(pod.key)
        if decision.unpinned:
            self._unpinned[decision.unpinned] += 1
        if may_need_alignment(pod.shape) and not pod.shape.has_claims:
            self._alignment[decision.aligned] += 1
        self._put(view, decision.state, (*view.pods, pod))
        return True

    def _put(self, view: NodeView, state: NodeState, pods: tuple[Pod, ...]) -> None:
        view = replace(view, states=States(state), pods=pods, requested=state.requested)
        self._views[view.node.name] = view
        self._scheduler.put(view)


def _empty(host: Host) -> NodeView:
    states = States(empty_node(host.setup))
    return NodeView(host.node, ReportKind.NODE_TOPOLOGY, states, (), NO_RESOURCES, host.headroom)


def _hindered_by(other: Pod, pod: Pod) -> bool:
    return bool(repelling_keys(pod, other)) or _awaits(pod, [other])


def _awaits(pod: Pod, others: Sequence[Pod]) -> bool:
    wanted = awaited(pod) if pod.constraints.peers else None
    return bool(wanted and any(wanted & peers_of(other).selected_by for other in others))


def _kind(pod: Pod) -> Hashable:
    return pod.likeness, pod.priority
