"""The gangs of a replay: who has arrived, who runs and who waits."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from numawise.cluster.gangs import Gang, Key, gang_of, gangs_of
from numawise.model.gang import Group
from numawise.model.pod import GATES, Pod
from numawise.model.resources import Resources
from numawise.model.shape import PodShape
from numawise.placement.conflicts import awaited

Groups = Mapping[Key, Group]


class Turn(Struct, frozen=True):
    """A gang whose waiting members lack nothing but room."""

    gang: Gang
    shapes: frozenset[PodShape]
    demand: Hashable
    """Equal for gangs whose minimums need the same room."""
    awaits: bool
    """Whether a binding may open a node to one of the members."""

    def most_in(self, room: Resources) -> int:
        """Return an upper bound on the members that this much room could take."""
        limit = len(self.gang.waiting)
        return sum(
            min((room.amount(name) // n for name, n in shape.requests.items() if n), default=limit)
            for shape in self.shapes
        )


class Members:
    """The pods of one gang that are there now."""

    def __init__(self, groups: Groups, age: int) -> None:
        self.age = age
        """The arrival number of the first."""
        self.waiting: dict[str, Pod] = {}
        self._failed: Hashable = None
        """The last `Turn.demand` for which there was no room."""
        self._lacking = 0
        """The fewest seats that it may still lack."""
        self._groups = groups
        self._running: dict[str, Pod] = {}
        self._succeeded: list[Pod] = []
        self._turn: Turn | None = None
        self._changed = False
        self._minimum = 0

    def __bool__(self) -> bool:
        return bool(self.waiting or self._running)

    def arrive(self, pod: Pod) -> None:
        self.waiting[pod.key], self._changed = _ungated(pod), True

    def start(self, pod: Pod, node: str) -> None:
        self._running[pod.key] = replace(self.waiting.pop(pod.key), node_name=node)
        self._changed, self._failed = True, None

    def leave(self, pod: Pod) -> None:
        self.waiting.pop(pod.key, None)
        if self._running.pop(pod.key, None) and pod.succeeded:
            self._succeeded.append(pod)
        self._changed, self._minimum = True, 0
        self._failed = None  # if it loses its turn now, it will not hear of exits

    def fail(self, turn: Turn, lacking: int) -> None:
        self._failed, self._lacking = turn.demand, lacking

    def has_hope(self, turn: Turn, vacated: Resources | None = None) -> bool:
        """Tell whether a plan is worth trying, now that a node has the `vacated` room."""
        if vacated is not None:
            if not (seats := turn.most_in(vacated)):
                return False
            # Under affinity or spread, one seat here may open any number elsewhere.
            self._lacking -= self._lacking if turn.awaits else seats
        return turn.demand != self._failed or self._lacking <= 0

    def turn(self) -> Turn | None:
        # Counting spares a large gang a look at every member on each arrival.
        present = len(self.waiting) + len(self._running) + len(self._succeeded)
        if not self.waiting or present < self._minimum:
            self._turn = None
        elif self._changed:
            pods = [*self._running.values(), *self.waiting.values(), *self._succeeded]
            gang = gang_of(pods, self._groups)
            self._changed, self._minimum = False, gang.minimum.count if gang else 0
            self._turn = _turn(gang) if gang and not gang.fault else None
        return self._turn


def _turn(gang: Gang) -> Turn:
    kinds = Counter(
        (pod.shape, pod.constraints, pod.gang and pod.gang.role) for pod in gang.waiting
    )
    usable = frozenset((kind, min(count, gang.needed.count)) for kind, count in kinds.items())
    shapes = frozenset(shape for shape, *_ in kinds)
    return Turn(gang, shapes, (gang.needed, usable), any(map(awaited, gang.waiting)))


def gangs_among(arrivals: Iterable[Pod], groups: Groups) -> dict[Key, Gang]:
    """Return the gangs as if all their pods waited at once. A minimum of one holds nothing back."""
    gangs = gangs_of((_ungated(pod) for pod in arrivals if pod.gang), groups)
    return {key: gang for key, gang in gangs.items() if gang.fault or gang.minimum.count > 1}


def _ungated(pod: Pod) -> Pod:
    """A replay never sees a gate lifted, so it lets a member through as it does any other pod."""
    if GATES not in (rules := pod.constraints.unevaluated):
        return pod
    rest = tuple(rule for rule in rules if rule != GATES)
    return replace(pod, constraints=replace(pod.constraints, unevaluated=rest))
