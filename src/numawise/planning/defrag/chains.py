"""The quick search: open a place, then find one for each pod that had to leave, and so on."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import takewhile
from math import inf

from numawise.admission.budget import Budget, NoAnswer
from numawise.cluster.gangs import Quorum, roles_of
from numawise.cluster.view import NodeView, without
from numawise.model.fit import Fit
from numawise.model.pod import Pod
from numawise.model.resources import Resources
from numawise.placement.conflicts import Repellers, peers_of
from numawise.placement.fit import bind, fit
from numawise.placement.index.nodes import NodeIndex
from numawise.planning.defrag.goals import Goal, size_of, whole_zones, zone_holders
from numawise.planning.defrag.room import Room
from numawise.planning.defrag.rules import Rules
from numawise.planning.defrag.steps import (
    ENGINE_COST,
    Step,
    Steps,
    affinity_holds,
    evictions,
    moved,
    parted,
    recreated,
)
from numawise.planning.ranking import cluster_mix

_TARGETS_TRIED = 3
_TARGETS_SEEN = (_TARGETS_TRIED, 32, 256)
"""Batch sizes for fetching nodes. They grow, as a whole NUMA node may have to be spared."""
_LONGEST_CHAIN = 3
"""The most further moves that may make room for the pods that leave one place."""
_SHARES = 5


class Chains:
    def __init__(self, rooms: Sequence[Room], rules: Rules, budget: Budget) -> None:
        self._rules, self._budget = rules, budget
        self._first = {room.view.node.name: room for room in rooms}
        views = [room.view for room in rooms]
        self._index = NodeIndex(views, mix=cluster_mix(views, ()))
        self._views = {view.node.name: view for view in views}
        self._prospects: dict[object, list[tuple[float, str]]] = {}
        self._repellers: dict[object, Repellers] = {}
        self._rooms = dict(self._first)
        self._spares_zones = False

    def plan_for(self, goal: Goal, least: int) -> tuple[Steps, Quorum]:
        """Let the pods in one after another. Return the steps, and what is still needed then."""
        if len(goal.pods) == 1:
            steps = self._make_room(goal.pods[0], least, ())
            return steps or (), Quorum() if steps else goal.needed
        done: Steps = ()
        needed, shut_out = goal.needed, set[Hashable]()
        for pod in _in_turn(goal):
            rest = needed.less(roles_of([pod]))
            if rest.count == needed.count or pod.likeness in shut_out:
                continue
            try:
                steps = self._settle([pod], 0, done) or self._make_room(pod, 1, done)
            except NoAnswer:
                break
            if steps:
                done, needed = steps, rest
            else:
                shut_out.add(pod.likeness)
        return done, needed

    def _make_room(self, pod: Pod, least: int, done: Steps) -> Steps | None:
        """Try the shortest plans first. Each gets a share of the budget, so none starves."""
        counts = [len(room.movable) for room in self._first.values()]
        widest, limit, before = max(counts), self._budget.limit, list(self._views.values())
        for total in range(least, min(sum(counts), widest + _LONGEST_CHAIN) + 1):
            for extra in range(max(total - widest, 0), min(total - least, _LONGEST_CHAIN) + 1):
                self._budget.limit = self._budget.spent + (limit - self._budget.spent) // _SHARES
                try:
                    if steps := self._open_for(pod, (), total - extra, extra, done):
                        return steps
                except NoAnswer:
                    self._put(*(view for view in before if self._views[view.node.name] is not view))
                finally:
                    self._budget.limit = limit
        return None

    def plans_to_free(self, count: int) -> Iterator[tuple[Steps, int]]:
        """Yield ever longer plans, with the count of NUMA nodes freed. The least used go first."""
        self._spares_zones = True
        steps: Steps = ()
        gains: dict[str, int] = {}
        zones = sorted(
            (len(keys), row, name, zone)
            for row, (name, view) in enumerate(self._views.items())
            for zone, keys in zone_holders(view).items()
            if keys
        )
        for extra in range(_LONGEST_CHAIN + 1):
            for *_, name, zone in zones:
                if longer := self._free(name, zone, extra, steps):
                    gains |= {s.node: self._gain(s.node) for s in longer[len(steps) :]}
                    steps = longer
                    yield steps, sum(gains.values())
                if sum(gains.values()) >= count:
                    return

    def _gain(self, name: str) -> int:
        return len(whole_zones(self._views[name])) - len(whole_zones(self._first[name].view))

    def _free(self, name: str, zone: int, extra: int, done: Steps) -> Steps | None:
        self._budget.spend()
        view = self._views[name]
        keys = zone_holders(view)[zone]
        leaving = [pod for pod in self._room(name, done).movable if pod.key in keys]
        if not keys or len(leaving) < len(keys) or not self._rules.allow(moved(done) + leaving):
            return None
        self._put(without(view, leaving))
        steps = self._settle(leaving, extra, done + evictions(leaving, name))
        if steps is None:
            self._put(view)
        return steps

    def _settle(self, unplaced: Sequence[Pod], extra: int, done: Steps) -> Steps | None:
        """Bind the pods, with up to `extra` more moves. After a failure the nodes are as before."""
        if not unplaced:
            if bindings := parted(done):
                self._budget.spend(ENGINE_COST * len(self._views))
            return None if bindings and not affinity_holds(self._views, bindings) else done
        pod, *rest = sorted(unplaced, key=_urgency, reverse=True)
        for before, after in self._targets(recreated(pod)):
            self._put(after)
            if steps := self._settle(rest, extra, (*done, Step(pod, after.node.name))):
                return steps
            self._put(before)
        for size in range(1, extra + 1):
            if steps := self._open_for(pod, rest, size, extra - size, done):
                return steps
        return None

    def _targets(self, pod: Pod) -> Iterator[tuple[NodeView, NodeView]]:
        seen = tried = 0
        for count in _TARGETS_SEEN:
            self._budget.spend(2 * ENGINE_COST)
            candidates = self._index.best(pod, count)
            self._budget.spend(len(candidates) * ENGINE_COST)
            for one in candidates[seen:]:
                after = bind(one.view, pod, one.fit)
                if tried < _TARGETS_TRIED and self._is_harmless(one.view, after):
                    tried += 1
                    yield one.view, after
            if tried or (seen := len(candidates)) < count:
                return

    def _open_for(
        self, pod: Pod, others: Sequence[Pod], size: int, extra: int, done: Steps
    ) -> Steps | None:
        """Evict `size` pods to open some node to this one, then settle them and the others."""
        new = recreated(pod)
        for name in self._worth_a_look(new, size, done):
            self._budget.spend()
            if (afar := self._repelling(new, name, size, done)) is None:
                continue
            before = [self._views[step.node] for step in afar]
            for step in afar:
                self._put(without(self._views[step.node], [step.pod]))
            unplaced, rest = [*others, *moved(afar)], size - len(afar)
            if steps := self._open_on(name, pod, unplaced, rest, extra, done + afar):
                return steps
            self._put(*before)
        return None

    def _open_on(
        self, name: str, pod: Pod, others: Sequence[Pod], size: int, extra: int, done: Steps
    ) -> Steps | None:
        new, gone, view = recreated(pod), moved(done), self._views[name]
        for leaving in self._room(name, done).exits(new, size, self._budget):
            if not self._rules.allow([*gone, *leaving]):
                continue
            if not extra and self._strands_one(view, new, leaving, done):
                continue
            self._budget.spend(2 * ENGINE_COST)
            if (found := self._verdict(emptier := without(view, leaving), new)).permanent:
                break
            if found.fits and self._is_harmless(view, after := bind(emptier, new, found)):
                self._put(after)
                more = (*done, *evictions(leaving, name), Step(pod, name))
                if steps := self._settle([*others, *leaving], extra, more):
                    return steps
                self._put(view)
        return None

    def _verdict(self, emptier: NodeView, pod: Pod) -> Fit:
        if pod.constraints.peers is None:
            return fit(emptier, self._index.following(pod))
        self._index.put(emptier)
        found = self._index.verdict(pod, name := emptier.node.name)
        self._index.put(self._views[name])
        return found

    def _repelling(self, pod: Pod, name: str, most: int, done: Steps) -> Steps | None:
        """Return the evictions on other nodes that anti-affinity demands, if they can be made."""
        if pod.constraints.peers is None:
            return ()
        if (peers := pod.constraints.peers) not in self._repellers:
            self._budget.spend(len(self._first))
            self._repellers[peers] = Repellers((room.view for room in self._first.values()), pod)
        gone = {step.pod.key for step in done}
        near = self._repellers[peers].around(self._views[name])
        steps = tuple(Step(one, node, evicts=True) for one, node in near if one.key not in gone)
        if len(steps) > most or any(s.pod not in self._first[s.node].movable for s in steps):
            return None
        return steps

    def _strands_one(self, view: NodeView, new: Pod, leaving: Sequence[Pod], done: Steps) -> bool:
        """Tell whether an evicted pod has nowhere to go, by totals alone."""
        cramped = [pod for pod in leaving if all(n for n, _ in self._prospects_of(pod)[:1])]
        if not cramped:
            return False
        freed = Resources.total(pod.shape.requests for pod in leaving)
        others = [self._views[name] for name in {s.node for s in done} - {view.node.name}]
        left = [view.allocatable + freed - (view.requested + new.shape.requests)]
        left += [other.allocatable - other.requested for other in others]
        return any(all(pod.shape.requests - free for free in left) for pod in cramped)

    def _worth_a_look(self, pod: Pod, size: int, done: Steps) -> list[str]:
        hopeful = takewhile(lambda prospect: prospect[0] <= size, self._prospects_of(pod))
        return list(dict.fromkeys([*(step.node for step in done), *(name for _, name in hopeful)]))

    def _prospects_of(self, pod: Pod) -> list[tuple[float, str]]:
        """Return the nodes as they first were, sorted by the fewest evictions the pod needs."""
        if (kind := pod.likeness) not in self._prospects:
            self._budget.spend(len(self._first))
            prices = ((room.least_exits(pod), name) for name, room in self._first.items())
            self._prospects[kind] = sorted((p for p in prices if p[0] < inf), key=lambda p: p[0])
        return self._prospects[kind]

    def _room(self, name: str, done: Steps) -> Room:
        """Return the node without moved pods among its movable ones: a pod moves only once."""
        first, view = self._first[name], self._views[name]
        if view is first.view:
            return first
        if view is not self._rooms[name].view:
            self._budget.spend(ENGINE_COST)
            gone = {step.pod.key for step in done}
            self._rooms[name] = Room(view, [pod for pod in first.movable if pod.key not in gone])
        return self._rooms[name]

    def _is_harmless(self, before: NodeView, after: NodeView) -> bool:
        return not self._spares_zones or whole_zones(before) <= whole_zones(after)

    def _put(self, *views: NodeView) -> None:
        for view in views:
            self._views[view.node.name] = view
            self._index.put(view)


def _urgency(pod: Pod) -> tuple[bool, tuple[int, int, int]]:
    """Large pods go first, but those with affinity last, as they may need one of the others."""
    return not peers_of(pod).rules.affinity, size_of(pod)


def _in_turn(goal: Goal) -> list[Pod]:
    """Return the smallest pods that make up the quorum, the largest first, and then the spares."""
    chosen, spares = goal.needed.split(sorted(goal.pods, key=size_of))
    return [*sorted(chosen, key=_urgency, reverse=True), *spares]
