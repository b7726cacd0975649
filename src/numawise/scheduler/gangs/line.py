"""The gangs that wait, in the order of their turns."""

import time
from collections.abc import Iterator

from msgspec import Struct

from numawise.cluster.gangs import Gang, Key
from numawise.model.pod import Pod
from numawise.placement.gang import Allowed
from numawise.scheduler.gangs.attempt import Attempt
from numawise.scheduler.ledger.plans import Order
from numawise.scheduler.waiting import Waiting


class Turn(Struct, eq=False):
    gang: Gang
    since: float
    """When the gang was first complete and had no room."""
    why: str = ""
    planned_at: int | None = None
    """The ledger's clock at the last plan; None if the gang has changed since."""
    not_before: float = 0
    failures: int = 0
    attempt: Attempt | None = None
    short: tuple[Pod, ...] = ()
    """Members for which the last plan found no room."""
    in_doubt: bool = False
    """Whether the next one may fit after all, as its node's next report will show."""
    order: Order | None = None
    """What `defrag --apply` had ordered for the gang when it was last planned."""
    victims_pause: float = 0
    """The seconds between searches for victims, after one that found none."""

    @property
    def rank(self) -> tuple[bool, int, str, Key]:
        """A sort key. A gang that is partly bound goes first, as it holds room to no use."""
        gang = self.gang
        created = min(pod.created for pod in (*gang.waiting, *gang.bound))
        return not gang.is_partly_bound, -gang.priority, created, gang.key

    @property
    def message(self) -> str:
        return f"gang {self.gang.name} waits: {self.gang.fault or self.why}"

    @property
    def waited(self) -> float:
        return time.monotonic() - self.since

    def allowed(self, waiting: Waiting) -> Allowed:
        open_to = ((pod.key, waiting.open_to(pod)) for pod in self.gang.waiting)
        return {key: nodes for key, nodes in open_to if nodes is not None}


class Line(dict[Key, Turn]):
    def complete(self) -> Iterator[Turn]:
        """Yield, in order, the gangs that lack only room."""
        turns = [turn for turn in self.values() if not turn.gang.fault]
        for turn in sorted(turns, key=lambda turn: turn.rank):
            if self.is_due(turn):
                yield turn

    def is_due(self, turn: Turn) -> bool:
        return self.get(turn.gang.key) is turn and not (turn.attempt or turn.gang.fault)
