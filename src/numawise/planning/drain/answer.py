"""The answer for each set of nodes, each time starting from the cluster as it is."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from numawise.cluster.gangs import Gang, Key, Quorum, cluster_gangs, gang_key
from numawise.cluster.view import NodeView, without
from numawise.model.cluster import Cluster, DisruptionBudget
from numawise.model.errors import counted
from numawise.model.pod import Pod
from numawise.placement.gang import Seat
from numawise.placement.index.nodes import NodeIndex
from numawise.placement.index.strategy import DEFAULT_STRATEGY, AnyStrategy
from numawise.planning.defrag.rules import HIGHEST_USER_PRIORITY, Rules
from numawise.planning.drain.budgets import Budgets
from numawise.planning.drain.caveats import Caveat, Traps, caveats
from numawise.planning.drain.deadlock import deadlocked
from numawise.planning.drain.leaving import Leaving, closed, leaving
from numawise.planning.drain.moves import MovePlan, checked_before, plan_moves
from numawise.planning.drain.orders import Attempt, Orders, try_orders
from numawise.planning.drain.stranded import Refusals, Stranded
from numawise.planning.drain.trial import Trial
from numawise.planning.holds import hold_on
from numawise.planning.place import GANG_DOES_NOT_FIT, place
from numawise.planning.ranking import cluster_mix, waiting

_STEPS_IN_ALL, _FEWEST_STEPS, _MOST_STEPS = 30_000, 20, 4_000
"""The bindings to spend on further orders of arrival: for a whole run, and for one set of nodes."""
_NODES_SEARCHED, _FEWEST_SEARCHES, _MOST_SEARCHES = 3_000, 2, 10
"""A search for moves passes over all nodes, so a larger cluster has them for fewer answers."""


class Drain(Struct, frozen=True, kw_only=True):
    nodes: tuple[str, ...]
    homes: dict[str, str]
    """By key, each pod that leaves, with the one of `nodes` that makes it leave."""
    orders: Orders
    stranded: tuple[Stranded, ...]
    seats: tuple[Seat, ...]
    """Where the others go, in the order of arrival that `stranded` is about."""
    working: tuple[Seat, ...]
    """Bindings in an order that leaves none without room, if only some do."""
    caveats: tuple[Caveat, ...]
    plan: MovePlan | None
    """The moves that would make room; None if none were searched for."""


def drains(
    cluster: Cluster,
    views: Sequence[NodeView],
    sets: Sequence[Sequence[str]],
    strategy: AnyStrategy = DEFAULT_STRATEGY,
    budget: int = 0,
    advance: Callable[[], None] = lambda: None,
    *,
    lost: bool = False,
) -> list[Drain]:
    """Answer for each set of nodes. Bound pods must have the claims of their replacements.

    Nodes that are `lost` ask no disruption budget. All searches for moves share `budget`.
    """
    drainer = _Drainer(cluster, views, strategy, len(sets), lost)
    searches = min(max(_NODES_SEARCHED // len(views), _FEWEST_SEARCHES), _MOST_SEARCHES)
    searches = min(searches, len(sets))
    share, answers = -(-budget // max(searches, 1)), []
    for names in sets:
        answers.append(answer := drainer.drain(names, share if searches else 0))
        searches -= answer.plan is not None
        advance()
    return answers


class _Drainer:
    def __init__(
        self,
        cluster: Cluster,
        views: Sequence[NodeView],
        strategy: AnyStrategy,
        count: int,
        lost: bool,
    ) -> None:
        self._lost, self._gangs = lost, cluster_gangs(cluster)
        self._steps = min(max(_STEPS_IN_ALL // max(count, 1), _FEWEST_STEPS), _MOST_STEPS)
        # Pods that wait are in the queue before any replacement. No plan may move them.
        queue = [replace(pod, opted_out=True) for pod in waiting(cluster.pods) if not hold_on(pod)]
        self._waiting = {pod.key for pod in queue}
        mix = cluster_mix(views, queue)
        self._stuck: list[Pod] = []
        if queue:
            plan = place(views, queue, strategy, gangs=self._gangs)
            views, self._stuck = plan.views, [one.pod for one in plan.outcomes if not one.node]
        self._seated = self._waiting - {pod.key for pod in self._stuck}
        self._trial = Trial(NodeIndex(views, strategy, mix))
        self._ruled_out = [pod for pod in self._stuck if _lacks_no_room(self._trial.index, pod)]
        self._all_budgets = cluster.all(DisruptionBudget)
        self._budgets = Budgets(() if lost else self._all_budgets, self._stuck)
        self._refusals = Refusals(self._trial, self._all_budgets, self._waiting)
        self._traps = Traps(self._trial.index)

    def drain(self, names: Sequence[str], budget: int) -> Drain:
        trial, drained = self._trial, frozenset(names)
        there = [pod for name in names for pod in trial.views[name].pods]
        seated = self._seated - {pod.key for pod in there}
        gone = leaving([pod for pod in there if pod.key not in self._waiting], self._gangs, seated)
        before = {name: trial.views[name] for name in names}
        with trial.undone():
            self._empty(names, gone)
            self._requeue([pod for pod in there if pod.key in self._waiting], gone)
            found = try_orders(trial, gone.arrivals, self._steps)
            roomless = self._explained(found.shown, drained)
            blocked = self._budgets.blocked(gone.evicted)
            blocked += deadlocked(trial, before, self._budgets.slowed(gone.evicted))
            plan = None
            if budget and found.orders in (Orders.NONE, Orders.NONE_TRIED):
                plan = self._moves(gone, roomless, budget)
        homes = _homes(gone)
        roomless = [one for one in roomless if one.pod.key in homes]
        with_room = homes.keys() - {one.pod.key for one in roomless}
        seats = tuple(seat for seat in found.shown.seats if seat.pod.key in with_room)
        placed = [seat.pod for seat in seats]
        return Drain(
            nodes=tuple(names),
            homes=homes,
            orders=found.orders,
            stranded=_merged(gone.unreplaced, roomless, blocked),
            seats=seats,
            working=found.working,
            caveats=(
                *caveats(placed, lost=self._lost),
                *self._traps.caveats(placed, drained),
                *_restarts(gone, self._gangs),
                *self._budgets.delays(gone.evicted),
            ),
            plan=plan and checked_before(trial, names, plan),
        )

    def _empty(self, names: Sequence[str], gone: Leaving) -> None:
        trial = self._trial
        for view in [trial.views[name] for name in names]:
            trial.put(closed(view, [p for p in view.pods if self._lost or not p.belongs_to_node]))
        elsewhere: defaultdict[str, list[Pod]] = defaultdict(list)
        for pod in gone.restarted:
            if pod.node_name in trial.views:
                elsewhere[pod.node_name].append(pod)
        for name, pods in elsewhere.items():
            trial.put(without(trial.views[name], pods))

    def _requeue(self, displaced: list[Pod], gone: Leaving) -> None:
        """Place the waiting pods that were to go to the drained nodes, or that may now fit."""
        hopeful = self._stuck if gone.restarted else self._ruled_out
        arriving = {pod.key for arrival in gone.arrivals for pod in arrival}
        queue = (pod for pod in (*displaced, *hopeful) if pod.key not in arriving)
        refused = set()
        for pod in sorted(queue, key=lambda pod: -pod.priority):
            if pod.likeness in refused or (not pod.node_name and gang_key(pod) in self._gangs):
                continue
            if not self._trial.schedule((replace(pod, node_name=""),)):
                refused.add(pod.likeness)

    def _explained(self, attempt: Attempt, drained: Collection[str]) -> list[Stranded]:
        if not attempt.left:
            return []
        with self._trial.undone():
            for seat in attempt.seats:
                self._trial.take(seat)
            stranded = [one for left in attempt.left for one in self._refusals.of(left, drained)]
        # Members beyond the minimum wait for it.
        stopped = {gang_key(one.pod): one for one in stranded if one.cause == GANG_DOES_NOT_FIT}
        spares = ((s.pod, stopped.get(gang_key(s.pod))) for s in attempt.seats)
        return stranded + [replace(why, pod=pod) for pod, why in spares if why]

    def _moves(self, gone: Leaving, roomless: list[Stranded], budget: int) -> MovePlan:
        highest = min(HIGHEST_USER_PRIORITY, *(one.pod.priority for one in roomless))
        # A gang that loses members to the drain has none to spare for a move.
        hit = {gang_key(pod) for pod in gone.evicted}
        gangs = (
            replace(gang, minimum=Quorum(len(gang.bound) + 1), succeeded=()) if key in hit else gang
            for key, gang in self._gangs.items()
        )
        rules = Rules(self._all_budgets, highest, gangs=gangs)
        return plan_moves(self._trial, gone.arrivals, rules, budget, self._steps)


def _lacks_no_room(index: NodeIndex, pod: Pod) -> bool:
    """Tell whether only other pods' whereabouts keep the pod waiting, which a drain changes."""
    free = replace(pod, constraints=replace(pod.constraints, peers=None))
    return bool(pod.constraints.peers and index.best(free))


def _homes(gone: Leaving) -> dict[str, str]:
    of_gang = {gang_key(pod): pod.node_name for pod in reversed(gone.evicted)}
    homes = {pod.key: pod.node_name for pod in gone.evicted}
    return homes | {pod.key: of_gang[gang_key(pod)] for pod in gone.restarted}


def _restarts(gone: Leaving, gangs: Mapping[Key, Gang]) -> list[Caveat]:
    counts = Counter(key for pod in gone.restarted if (key := gang_key(pod)))
    return [
        Caveat(
            "a gang falls below its minimum and restarts whole",
            f"{gangs[key].name}, with {counted(count, 'pod')} on other nodes",
        )
        for key, count in counts.items()
    ]


def _merged(*lists: Iterable[Stranded]) -> tuple[Stranded, ...]:
    """Name each pod once, with all its reasons."""
    by_key: dict[str, Stranded] = {}
    for one in chain(*lists):
        if first := by_key.get(one.pod.key):
            message, unknown = (
                f"{first.message}; also, {one.message}",
                first.unknown and one.unknown,
            )
            one = replace(first, message=message, unknown=unknown)
        by_key[one.pod.key] = one
    return tuple(by_key.values())
