"""The complete search: every order of evictions and bindings, with each pod moved at most once.

Order matters, as the kubelet chooses the NUMA node by what is free when a pod arrives.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

from msgspec import Struct

from numawise.admission.budget import Budget
from numawise.cluster.gangs import Quorum, roles_of
from numawise.model.pod import Pod
from numawise.placement.peers import Census
from numawise.placement.sharing import allocations, shared_by
from numawise.planning.defrag.goals import Goal, Price
from numawise.planning.defrag.room import Room
from numawise.planning.defrag.rules import Rules
from numawise.planning.defrag.steps import (
    ENGINE_COST,
    Step,
    Steps,
    affinity_holds,
    carried_out,
    moved,
    parted,
)


class _Node:
    """One state of one node. Equal states are one object, which remembers where steps lead."""

    def __init__(self, room: Room, prices: list[Price]) -> None:
        self.name, self.room, self.prices = room.view.node.name, room, prices
        self.after: dict[tuple[str, bool], _Node | None] = {}


class _Position(Struct, frozen=True):
    changed: dict[str, _Node]
    unplaced: tuple[Pod, ...]
    """The evicted pods that have yet to be bound."""
    steps: Steps
    placed: tuple[Pod, ...]
    """The waiting pods that are bound."""
    needed: Quorum


class Exhaustive:
    def __init__(self, rooms: Sequence[Room], goal: Goal, rules: Rules, budget: Budget) -> None:
        self._goal, self._rules, self._budget = goal, rules, budget
        self._first = {room.view.node.name: _Node(room, goal.prices(room)) for room in rooms}
        self._prices = Counter(price for node in self._first.values() for price in node.prices)
        self._nodes: dict[Hashable, _Node] = {}
        self._census: Census | None = None
        self._counted: dict[str, _Node] = {}
        """The changed nodes, as the census has them."""
        self._alike: dict[Hashable, list[Pod]] = {}
        for pod in goal.pods:
            self._alike.setdefault(_sort_of(pod), []).append(pod)

    def plan(self, most: int) -> Steps | None:
        """Return a plan with at most this many moves, or None if there is none."""
        pending = [_Position({}, (), (), (), self._goal.needed)]
        seen: set[Hashable] = set()
        while pending:
            for position in self._next(pending.pop(), most):
                least = self._least_moves(position)
                is_done = not (least or position.unplaced or position.needed)
                if is_done and self._keeps_affinity(position):
                    return position.steps
                key = frozenset(position.changed.values())
                if key not in seen and len(moved(position.steps)) + least <= most:
                    seen.add(key)
                    pending.append(position)
        return None

    def _next(self, at: _Position, most: int) -> Iterator[_Position]:
        """Yield the positions one step on. Bindings come last, so they are followed up first."""
        gone, nodes = moved(at.steps), (self._first | at.changed).values()
        for node in nodes if len(gone) < most else ():
            for pod in node.room.movable:
                step = Step(pod, node.name, evicts=True)
                if self._rules.allow([*gone, pod]) and (after := self._after(node, step)):
                    changed, unplaced = at.changed | {node.name: after}, (*at.unplaced, pod)
                    yield _Position(changed, unplaced, (*at.steps, step), at.placed, at.needed)
        for pod, rest, placed, needed in self._to_bind(at):
            open_nodes = _tied(pod, at, nodes) if pod.constraints.claims else nodes
            for node in (
                self._permitted(pod, at, open_nodes) if pod.constraints.peers else open_nodes
            ):
                if after := self._after(node, step := Step(pod, node.name)):
                    changed = at.changed | {node.name: after}
                    yield _Position(changed, rest, (*at.steps, step), placed, needed)

    def _permitted(self, pod: Pod, at: _Position, nodes: Iterable[_Node]) -> list[_Node]:
        """Return the nodes that affinity and spread leave the pod."""
        self._census = self._census or Census(node.room.view for node in self._first.values())
        for name in self._counted | at.changed:
            if (node := at.changed.get(name)) is not self._counted.get(name):
                self._census.put(name, (node or self._first[name]).room.view)
        self._counted = at.changed
        self._budget.spend(ENGINE_COST + len(self._first))
        judge = self._census.judge(pod)
        return [node for node in nodes if not judge(node.name)]

    def _keeps_affinity(self, at: _Position) -> bool:
        if not (bindings := parted(at.steps)):
            return True
        self._budget.spend(ENGINE_COST * len(self._first))
        final = {name: node.room.view for name, node in (self._first | at.changed).items()}
        return affinity_holds(final, bindings)

    def _to_bind(
        self, at: _Position
    ) -> Iterator[tuple[Pod, tuple[Pod, ...], tuple[Pod, ...], Quorum]]:
        """Yield each pod that may be bound next, with `unplaced`, `placed` and `needed` after."""
        taken = Counter(map(_sort_of, at.placed))
        for sort, pods in self._alike.items() if at.needed else ():
            for pod in pods[taken[sort] :][:1]:
                if (needed := at.needed.less(roles_of([pod]))).count < at.needed.count:
                    yield pod, at.unplaced, (*at.placed, pod), needed
        for pod in at.unplaced:
            yield pod, tuple(p for p in at.unplaced if p is not pod), at.placed, at.needed

    def _after(self, node: _Node, step: Step) -> _Node | None:
        self._budget.spend()
        if (key := (step.pod.key, step.evicts)) not in node.after:
            node.after[key] = self._stepped(node, step)
        return node.after[key]

    def _stepped(self, node: _Node, step: Step) -> _Node | None:
        if not step.evicts and node.room.least_exits(step.pod):
            return None
        self._budget.spend(2 * ENGINE_COST)
        view, _ = carried_out(node.room.view, step)
        if view is None:
            return None
        movable = [pod for pod in node.room.movable if pod is not step.pod]
        identity = (
            node.name,
            view.states and (view.states.key, frozenset(view.state.pods)),
            frozenset(pod.key for pod in view.pods),
            view.dra,
            tuple(pod.key for pod in movable),
        )
        if identity not in self._nodes:
            room = Room(view, movable)
            self._nodes[identity] = _Node(room, self._goal.prices(room))
        return self._nodes[identity]

    def _least_moves(self, at: _Position) -> float:
        """Return a lower bound on the moves that are still needed."""
        if self._goal.pods and not at.needed:
            return 0
        prices = dict(self._prices)
        for name, node in at.changed.items():
            for price in self._first[name].prices:
                prices[price] -= 1
            for price in node.prices:
                prices[price] = prices.get(price, 0) + 1
        return self._goal.least_moves(prices, at.placed)


def _tied(pod: Pod, at: _Position, nodes: Iterable[_Node]) -> list[_Node]:
    """Return the nodes that the pod's shared claims leave it."""
    known = allocations(node.room.view for node in at.changed.values())
    homes = {known[name].node for name in shared_by(pod) if name in known}
    return [node for node in nodes if homes <= {node.name}]


def _sort_of(pod: Pod) -> Hashable:
    """Waiting pods of one sort can stand for each other, so they are bound in one order only."""
    return pod.likeness, pod.gang and pod.gang.role
