"""In which orders of arrival a greedy scheduler finds a node for every replacement."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from enum import StrEnum
from math import prod

from msgspec import Struct

from numawise.admission.budget import Budget, NoAnswer
from numawise.placement.gang import Seat
from numawise.planning.defrag.goals import size_of
from numawise.planning.drain.proof import has_no_room_in_any_order, has_room_in_any_order
from numawise.planning.drain.trial import Arrival, Trial

_DEEPEST = 200  # the walk recurses once for each pod


class Orders(StrEnum):
    """The orders in which all fit."""

    EVERY = "every"
    TRIED = "tried"
    """All that were tried, but there are more."""
    SOME = "some"
    STEERED = "steered"
    """None that was tried, but there is room if the nodes are chosen by hand."""
    NONE_TRIED = "none-tried"
    NONE = "none"


class Attempt(Struct, frozen=True):
    seats: tuple[Seat, ...]
    left: tuple[Arrival, ...] = ()


class Attempts(Struct, frozen=True):
    orders: Orders
    shown: Attempt
    """One that leaves pods out, if any does."""
    working: tuple[Seat, ...] = ()
    """A way in which all fit, if `shown` is none."""


def try_orders(trial: Trial, arrivals: Sequence[Arrival], steps: int) -> Attempts:
    """Try two orders, and more for about `steps` bindings. The trial is left as it was."""
    alike: dict[Hashable, list[Arrival]] = {}
    for arrival in sorted(arrivals, key=lambda one: (len(one), size_of(one[0])), reverse=True):
        alike.setdefault(tuple(pod.likeness for pod in arrival), []).append(arrival)
    kinds = list(alike.values())
    pods = [pod for kind in kinds for arrival in kind for pod in arrival]
    first = _attempt(trial, kinds)
    if not first.left and (len(kinds) < 2 or has_room_in_any_order(trial.index, pods)):
        return Attempts(Orders.EVERY, first)
    if first.left and has_no_room_in_any_order(trial.index, pods):
        return Attempts(Orders.NONE, first)
    other, is_complete = _opposite(trial, kinds, first, steps)
    if other:
        failing, working = (first, other) if first.left else (other, first)
        return Attempts(Orders.SOME, failing, working.seats)
    if not first.left:
        return Attempts(Orders.EVERY if is_complete else Orders.TRIED, first)
    with trial.undone():
        seating = trial.seat_all(pods)
    if not seating.lacking:
        return Attempts(Orders.STEERED, first, seating.seats)
    is_proven = is_complete or not seating.cut_short
    return Attempts(Orders.NONE if is_proven else Orders.NONE_TRIED, first)


def _attempt(trial: Trial, kinds: list[list[Arrival]]) -> Attempt:
    """Schedule the kinds in turn. As in a cluster, a pod that has to wait is tried again."""
    seats: list[Seat] = []
    left, before = [list(reversed(kind)) for kind in kinds], -1
    with trial.undone():
        while before < len(seats):
            before = len(seats)
            for kind in left:
                while kind and (taken := trial.schedule(kind[-1])):
                    seats += taken
                    kind.pop()
    return Attempt(tuple(seats), tuple(one for kind in left for one in reversed(kind)))


def _opposite(
    trial: Trial, kinds: list[list[Arrival]], first: Attempt, steps: int
) -> tuple[Attempt | None, bool]:
    """Look for an order that ends otherwise than the first. Also tell if all were tried."""
    if len(kinds) < 2:
        return None, True

    def differs(attempt: Attempt) -> bool:
        return bool(attempt.left) != bool(first.left)

    if differs(backwards := _attempt(trial, kinds[::-1])):
        return backwards, False
    count = sum(len(arrival) for kind in kinds for arrival in kind)
    if count <= _DEEPEST and prod(len(kind) + 1 for kind in kinds) <= steps:
        with suppress(NoAnswer):
            return _Walk(trial, kinds, Budget(steps), wants_room=bool(first.left)).end(), True
        steps //= 2
    for _, order in zip(range(steps // count), _samples(kinds), strict=False):
        if differs(attempt := _attempt(trial, order)):
            return attempt, False
    return None, False


def _samples(kinds: list[list[Arrival]]) -> Iterator[list[list[Arrival]]]:
    """Yield each kind last behind the smallest first, and each kind first before the largest."""
    for kind in kinds:
        rest = [other for other in kinds if other is not kind]
        yield [*reversed(rest), kind]
        yield [kind, *rest]


class _Walk:
    """Goes through all orders. Those that give each node the same pods in the same order merge."""

    def __init__(
        self, trial: Trial, kinds: list[list[Arrival]], budget: Budget, *, wants_room: bool
    ) -> None:
        self._trial, self._budget, self._wants_room = trial, budget, wants_room
        self._left = [list(kind) for kind in kinds]
        self._seen: set[Hashable] = set()

    def end(self, seats: tuple[Seat, ...] = ()) -> Attempt | None:
        """Return the first order from here on that fits all, or else one that does not."""
        state = tuple((s.node, s.pod.likeness) for s in sorted(seats, key=lambda s: s.node))
        if (key := (state, *map(len, self._left))) in self._seen:
            return None
        self._seen.add(key)
        is_over = True
        for kind in filter(None, self._left):
            self._budget.spend(len(kind[-1]))
            with self._trial.undone():
                if taken := self._trial.schedule(kind[-1]):
                    is_over, arrival = False, kind.pop()
                    if found := self.end(seats + taken):
                        return found
                    kind.append(arrival)
        left = tuple(arrival for kind in self._left for arrival in kind)
        return Attempt(seats, left) if is_over and bool(left) != self._wants_room else None
