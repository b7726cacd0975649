"""Places for a gang's minimum, all at once."""

from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice

from msgspec import Struct

from numawise.cluster.gangs import Quorum, roles_of
from numawise.cluster.view import NodeView
from numawise.model.fit import Fit
from numawise.model.job import Job, finished
from numawise.model.pod import Pod
from numawise.model.resources import CPU, MEMORY, may_be_device
from numawise.placement.conflicts import awaited, blockers_on
from numawise.placement.device_sets import claimed_by
from numawise.placement.fit import bind, fit
from numawise.placement.gang_rules import Backtracking, Order, Ties, lacking_after
from numawise.placement.index.nodes import Candidate, NodeIndex
from numawise.placement.sharing import shared_by

MAX_KINDS, MAX_VERDICTS = 16, 20_000
_VERDICTS_A_NODE = 3_000
_MAX_SUMS = 2_000_000
_EXACT_TALLIES = 512  # beyond this many, those that another tally includes are dropped

Allowed = Mapping[str, frozenset[str]]
"""By pod key, the only nodes that a pod may go to."""
_ANYWHERE: Allowed = {}
_Tally = tuple[int, ...]
"""A number of pods of each kind."""


class Seat(Struct, frozen=True):
    pod: Pod
    node: str
    fit: Fit


class Seating(Struct, frozen=True):
    seats: tuple[Seat, ...]
    """In the order to bind them. If the quorum is not met, the most that were found to fit."""
    lacking: Quorum = Quorum()
    left: tuple[Pod, ...] = ()
    """Pods without a seat that would make up what is lacking."""
    miss: Candidate | None = None
    """The node that comes nearest for the first of those, beside the seated pods."""
    cut_short: bool = False
    """Whether the search ran out of steps, so that there may be a way after all."""

    def why(self, needed: Quorum) -> str:
        """Say how many fit, and what is short."""
        count = max(needed.count - self.lacking.count, 0)
        text = f"{count:,} of the {needed.count:,} pods that it needs fit{'s' * (count == 1)}"
        text += ", as far as a search could tell" * self.cut_short
        return f"{text}; for the next, {self.obstacle}" if self.obstacle else text

    @property
    def obstacle(self) -> str:
        if self.miss is None or (found := self.miss.fit).fits:
            return ""
        return f"{found.reason} on {self.miss.view.node.name}: {found.message}"


def seat_gang(
    index: NodeIndex,
    pods: Sequence[Pod],
    needed: Quorum,
    allowed: Allowed = _ANYWHERE,
    *,
    started: bool = True,
) -> Job[Seating]:
    """Seat enough of the pods to meet the quorum, and put them in the index, or else put none.

    Each pod in turn takes its best node. If that falls short and the pods differ or share a claim,
    every division among the nodes is tried, with every order on each. Rules on other pods hold
    for each seat in its turn.
    `started` is as for `bind`.
    """
    kinds, trial = _kinds(pods, allowed), _Trial(index, started)
    seats = yield from _one_by_one(trial, kinds, needed, allowed)
    cut_short = False
    is_short = bool(needed.less(roles_of(seat.pod for seat in seats)))
    if is_short and len(kinds) > MAX_KINDS:
        cut_short = True
    elif is_short and any(kind[0].constraints.peers for kind in kinds):
        greedy = _order_of(seats)
        trial.undo()
        best, cut_short = finished(_under_rules(trial, kinds, needed, allowed, greedy))
        seats = [trial.take(pod, node) for pod, node in best]
    elif is_short and (len(kinds) > 1 or any(shared_by(kind[0]) for kind in kinds)):
        greedy = _order_of(seats)
        trial.undo()
        found, cut_short = yield from _Search(trial, kinds, needed, allowed).run()
        best = min(found, greedy, key=partial(lacking_after, needed))
        seats = [trial.take(pod, node) for pod, node in best]
    if not (lacking := needed.less(roles_of(seat.pod for seat in seats))):
        return Seating(tuple(seats))
    seated = {seat.pod.key for seat in seats}
    left, _ = lacking.split(pod for kind in kinds for pod in kind if pod.key not in seated)
    nearest = index.nearest(left[0], 1, allowed.get(left[0].key)) if left else ()
    view = index.get(nearest[0]) if nearest else None
    miss = Candidate(view, index.verdict(left[0], view.node.name)) if view else None
    trial.undo()
    return Seating(tuple(seats), lacking, tuple(left), miss, cut_short)


class _Trial:
    """Changes to an index that can be taken back."""

    def __init__(self, index: NodeIndex, started: bool) -> None:
        self.index, self.started = index, started
        self._before: dict[str, NodeView] = {}

    def take(self, pod: Pod, node: str, found: Fit | None = None) -> Seat:
        view = self.index.get(node)
        assert view is not None
        self._before.setdefault(node, view)
        found = found or fit(view, pod)
        self.index.put(bind(view, pod, found, started=self.started))
        return Seat(pod, node, found)

    def undo(self) -> None:
        while self._before:
            self.index.put(self._before.popitem()[1])


def _kinds(pods: Sequence[Pod], allowed: Allowed) -> list[list[Pod]]:
    """Group the pods that can stand for each other, the largest first."""
    kinds: dict[Hashable, list[Pod]] = {}
    for pod in pods:
        key = pod.shape, pod.constraints, _role(pod), allowed.get(pod.key)
        kinds.setdefault(key, []).append(pod)
    return sorted(kinds.values(), key=lambda kind: _size(kind[0]), reverse=True)


def _size(pod: Pod) -> tuple[int, int, int]:
    requests = pod.shape.requests
    devices = sum(amount for name, amount in requests.items() if may_be_device(name))
    devices += sum(claimed_by(pod.constraints.claims).values())
    return devices, requests.amount(CPU), requests.amount(MEMORY)


def _role(pod: Pod) -> str:
    return pod.gang.role if pod.gang else ""


def _one_by_one(
    trial: _Trial, kinds: list[list[Pod]], needed: Quorum, allowed: Allowed
) -> Job[list[Seat]]:
    seats: list[Seat] = []
    queues = deque(map(deque, kinds))
    stalled = 0  # the kinds in a row that seated no pod
    while stalled < len(queues):
        queue, before = queues.popleft(), len(seats)
        while queue:
            pod = queue[0]
            if (rest := needed.less({_role(pod): 1})).count == needed.count:
                break
            for best in trial.index.ranked(pod, allowed.get(pod.key)):
                if best:
                    break
                yield
            else:
                break
            seats.append(trial.take(queue.popleft(), best.view.node.name, best.fit))
            needed = rest
            yield
        stalled = 0 if len(seats) > before else stalled
        if queue and awaited(queue[0]):  # a later member may open a node to it
            queues.append(queue)
            stalled += 1
    return seats


def _order_of(seats: Iterable[Seat]) -> Order:
    return [(seat.pod, seat.node) for seat in seats]


def _under_rules(
    trial: _Trial, kinds: list[list[Pod]], needed: Quorum, allowed: Allowed, greedy: Order
) -> Job[tuple[Order, bool]]:
    """Improve on the greedy order, and tell whether a better one may have been missed.

    `_Search` knows only the rules within a node, so it gives a bound, and an order to try.
    """
    ties, best = Ties(trial.index, kinds, allowed), greedy
    bound, verdicts = lacking_after(needed, greedy), 0

    def keep(seats: list[Seat]) -> Order:
        trial.undo()
        return min(best, _order_of(seats), key=partial(lacking_after, needed))

    for area, is_exact in ties.areas():
        best = keep((yield from _one_by_one(trial, kinds, needed, area)))
        if lacking_after(needed, best) and not is_exact:
            if verdicts > 2 * MAX_VERDICTS:
                bound = 0
                continue
            found, cut_short = yield from (search := _Search(trial, kinds, needed, area)).run()
            bound = min(bound, 0 if cut_short else lacking_after(needed, found))
            verdicts += search.verdicts
            best = keep(_as_far_as_permitted(trial, found))
        if not lacking_after(needed, best):
            break
    if lacking_after(needed, best) <= (bound := max(bound, ties.least_lacking(needed))):
        return best, False
    return Backtracking(trial.index, kinds, needed, ties, started=trial.started).run(best, bound)


def _as_far_as_permitted(trial: _Trial, order: Order) -> list[Seat]:
    """Seat the pods on their nodes, each as soon as the rules let it."""
    seats: list[Seat] = []
    while order:
        later = []
        for pod, node in order:
            if (found := trial.index.verdict(pod, node)).fits:
                seats.append(trial.take(pod, node, found))
            else:
                later.append((pod, node))
        order = later if len(later) < len(order) else []
    return seats


_Way = tuple["_Way | None", str, tuple[int, ...]]
"""A way to reach a tally: an earlier way, and one more node with the kinds it takes in order."""


class _Search:
    """Adds up, node by node, the tallies that the nodes can take together."""

    def __init__(
        self, trial: _Trial, kinds: list[list[Pod]], needed: Quorum, allowed: Allowed
    ) -> None:
        self._index, self._started = trial.index, trial.started
        self._kinds, self._needed, self._allowed = kinds, needed, allowed
        self._most = tuple(min(len(kind), needed.count) for kind in kinds)
        self._shared = [shared_by(trial.index.following(kind[0])) for kind in kinds]
        self.verdicts, self._sums, self._cut_short = 0, 0, False

    def run(self) -> Job[tuple[Order, bool]]:
        """Return the pods and nodes that come nearest to the quorum, and whether it was cut."""
        best = none = (0,) * len(self._kinds)
        ways: dict[_Tally, _Way | None] = {none: None}
        added_to = Counter[_Tally]()  # by a node's tally, how many of the ways have had it added
        sharing = any(self._shared)
        least, hosts = self._needed.count, Counter[tuple[int, ...]]()
        for name, open_kinds in (yield from self._nodes()).items():
            if self.verdicts > MAX_VERDICTS or self._sums > _MAX_SUMS:
                self._cut_short = True
                break
            # With a node for each pod of these kinds, more such nodes add nothing.
            if hosts[alike := tuple(open_kinds)] >= sum(self._most[k] for k in alike):
                continue
            orders = yield from self._orders(name, open_kinds)
            hosts[alike] += not sharing and all((kind,) in orders.values() for kind in alike)
            known, first = len(ways), min((added_to[more] for more in orders), default=len(ways))
            for tally, way in list(islice(ways.items(), first, None)):
                for more, order in orders.items():
                    total = tuple(map(int.__add__, tally, more))
                    if total in ways or any(map(int.__gt__, total, self._most)):
                        continue
                    if sharing and self._claims_of(tally) & self._claims_of(more):
                        continue  # a claim's pods go to one node
                    ways[total] = way, name, order
                    if (lacking := self._lacking(total)) < least:
                        best, least = total, lacking
                self._sums += len(orders)
                if not least:
                    return self._seats(ways[best]), False
                yield
            for more in orders:
                added_to[more] = known
            if len(ways) > _EXACT_TALLIES and not sharing:
                added_to.clear()
                ways = {tally: ways[tally] for tally in (best, *_largest(ways))}
        return self._seats(ways[best]), self._cut_short

    def _claims_of(self, tally: _Tally) -> set[str]:
        return {
            name for own, count in zip(self._shared, tally, strict=True) if count for name in own
        }

    def _nodes(self) -> Job[dict[str, list[int]]]:
        """Return the nodes that may take some pod, each with the kinds that it may take."""
        nodes: dict[str, list[int]] = {}
        for number, (pod, *_) in enumerate(self._kinds):
            only = self._allowed.get(pod.key)
            for name in self._index.possible(pod):
                if only is None or name in only:
                    nodes.setdefault(name, []).append(number)
            yield
        return nodes

    def _orders(self, name: str, open_kinds: list[int]) -> Job[dict[_Tally, tuple[int, ...]]]:
        """Return each tally that the node can take, with an order in which it does."""
        start = self._index.get(name)
        assert start is not None
        orders: dict[_Tally, tuple[int, ...]] = {}
        seen: set[Hashable] = set()
        stack = [(start, tuple[int, ...]())]
        limit = self.verdicts + _VERDICTS_A_NODE
        while stack:
            view, order = stack.pop()
            counts = Counter(order)
            for kind in open_kinds:
                if counts[kind] == self._most[kind] or len(order) == self._needed.count:
                    continue
                if self.verdicts == limit:
                    self._cut_short = True
                    return orders
                self.verdicts += 1
                pod = self._kinds[kind][counts[kind]]
                if not blockers_on(view, pod) and (found := fit(view, pod)).fits:
                    tally = tuple(counts[k] + (k == kind) for k in range(len(self._kinds)))
                    orders.setdefault(tally, (*order, kind))
                    after = bind(view, pod, found, started=self._started)
                    taken = after.dra and (after.dra.taken, after.dra.shared)
                    if (state := (tally, after.states and after.states.key, taken)) not in seen:
                        seen.add(state)
                        stack.append((after, (*order, kind)))
                yield
        return orders

    def _lacking(self, tally: _Tally) -> int:
        roles: Counter[str] = Counter()
        for kind, count in zip(self._kinds, tally, strict=True):
            roles[_role(kind[0])] += count
        return self._needed.less(roles).count

    def _seats(self, way: _Way | None) -> Order:
        pods, seats = [iter(kind) for kind in self._kinds], list[tuple[Pod, str]]()
        while way:
            way, name, order = way
            seats += [(next(pods[kind]), name) for kind in order]
        return seats


def _largest(tallies: Mapping[_Tally, object]) -> Iterator[_Tally]:
    """Yield the tallies that are not one pod short of another."""
    for tally in tallies:
        grown = ((*tally[:i], n + 1, *tally[i + 1 :]) for i, n in enumerate(tally))
        if not any(one in tallies for one in grown):
            yield tally
