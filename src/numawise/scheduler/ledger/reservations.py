"""Room that is kept for pods until they are bound. Only `Reservations` changes it."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec import Struct
from msgspec.structs import replace

from numawise.cluster.gangs import Key, gang_key
from numawise.model.pod import Pod
from numawise.scheduler.ledger.plans import Agenda, Holding, Order

RESERVATION_SECONDS = 15.0  # longer than kube-scheduler backs off
PREEMPTOR_SECONDS = 120.0  # its victims need time to stop


class Reservation(Struct, frozen=True):
    pod: Pod
    node: str
    expires: float
    preempting: bool = False
    victims: tuple[str, ...] = ()
    """The keys of the pods that are being evicted for this one."""
    delegated: bool = False
    """Whether kube-scheduler evicts them."""

    @property
    def is_seat(self) -> bool:
        """Whether a gang's attempt keeps the room, and alone may end that."""
        return self.expires == math.inf

    def yields_to(self, priority: int) -> bool:
        return self.pod.priority < priority and not self.is_seat


class Booking(Struct, frozen=True, eq=False):
    """Room on one node that other pods must leave to a gang's members, up to some priority."""

    gang: Key
    members: tuple[Pod, ...]
    priority: float = math.inf
    awaited: frozenset[str] | None = None
    """The keys of the pods that must leave first; None if the room is there now."""


class Reservations:
    """All reservations. `on_change(node, freed)` is called whenever those of a node change."""

    def __init__(self, on_change: Callable[[str, bool], None]) -> None:
        self._on_change = on_change
        self._by_pod: dict[str, Reservation] = {}
        self._by_node: dict[str, dict[str, Reservation]] = {}
        self._priorities: Counter[int] = Counter()
        """Those of the reservations that a higher priority may take."""
        self._bookings: dict[str, dict[Key, Booking]] = {}
        self._booked: dict[Key, list[str]] = {}
        self._holdings: dict[str, Holding] = {}
        self._agendas: dict[str, Agenda] = {}

    def __len__(self) -> int:
        return len(self._by_pod)

    def of(self, key: str) -> Reservation | None:
        return self._by_pod.get(key)

    def on(self, node: str) -> Collection[Reservation]:
        return self._by_node.get(node, {}).values()

    def any_yields_to(self, priority: int) -> bool:
        return any(one < priority for one in self._priorities)

    @property
    def booked_nodes(self) -> Collection[str]:
        """The nodes that have a gang's booking or a plan's agenda."""
        return self._bookings.keys() | self._agendas.keys()

    @property
    def has_plans(self) -> bool:
        return bool(self._holdings)

    def agenda(self, node: str) -> Agenda | None:
        return self._agendas.get(node)

    def order_for(self, pod: Pod) -> Order | None:
        """Return what a plan says of an unbound pod, or None if it may go anywhere."""
        for holding in self._holdings.values():
            if order := holding.orders.get(pod.key) or holding.orders.get(gang_key(pod) or ""):
                return order
        return None

    def hold(self, plan: str, holding: Holding | None) -> None:
        """Replace what a plan holds, or with None end it."""
        if (old := self._holdings.pop(plan, None)) and old != holding:
            for node in old.agendas:
                del self._agendas[node]
                self._on_change(node, True)
        if holding:
            self._holdings[plan] = holding
            self._agendas |= holding.agendas

    def bookings(self, node: str) -> Collection[Booking]:
        return self._bookings.get(node, {}).values()

    def book(
        self,
        gang: Key,
        seats: Mapping[str, Sequence[Pod]],
        priority: float = math.inf,
        awaited: frozenset[str] | None = None,
    ) -> None:
        """Replace the gang's bookings."""
        for node in self._booked.pop(gang, ()):
            del self._bookings[node][gang]
            if not self._bookings[node]:
                del self._bookings[node]
            self._on_change(node, True)
        for node, members in seats.items():
            self._bookings.setdefault(node, {})[gang] = Booking(
                gang, tuple(members), priority, awaited
            )
            self._booked.setdefault(gang, []).append(node)

    def reserve(self, pod: Pod, node: str, now: float) -> None:
        own = self.of(pod.key)
        kept = own if own and own.preempting and own.node == node else Reservation(pod, node, 0)
        self.restore(replace(kept, expires=now + RESERVATION_SECONDS))

    def reserve_for_preemptor(
        self,
        pod: Pod,
        node: str,
        now: float,
        victims: Iterable[Pod] = (),
        *,
        delegated: bool = False,
    ) -> None:
        """Reserve the room that victims will leave. Lower priorities lose theirs on the node."""
        for other in [one for one in self.on(node) if one.yields_to(pod.priority)]:
            self.release(other.pod.key)
        keys = tuple(victim.key for victim in victims)
        self.restore(Reservation(pod, node, now + PREEMPTOR_SECONDS, True, keys, delegated))
        self._on_change(node, True)

    def prolong(self, key: str, expires: float) -> None:
        """Keep the room at least until then, and the pod's place among the node's reservations."""
        if (own := self.of(key)) and own.expires < expires:
            self._by_pod[key] = self._by_node[own.node][key] = replace(own, expires=expires)

    def restore(self, reservation: Reservation) -> None:
        """Put back what `release` returned."""
        key = reservation.pod.key
        self.release(key)
        self._by_pod[key] = self._by_node.setdefault(reservation.node, {})[key] = reservation
        if not reservation.is_seat:
            self._priorities[reservation.pod.priority] += 1
        self._on_change(reservation.node, False)

    def release(self, key: str, *, freed: bool = True) -> Reservation | None:
        if reservation := self._by_pod.pop(key, None):
            del (here := self._by_node[reservation.node])[key]
            if not here:
                del self._by_node[reservation.node]
            if not reservation.is_seat:
                self._priorities -= Counter([reservation.pod.priority])
            self._on_change(reservation.node, freed)
        return reservation

    def fulfil(self, bound: Pod) -> None:
        """End a bound pod's reservation. A preemptor's had blocked more room than the pod uses."""
        own = self.of(bound.key)
        self.release(bound.key, freed=not own or own.node != bound.node_name or own.preempting)

    @contextmanager
    def set_aside(self, key: str) -> Iterator[None]:
        """Lift this pod's own reservation for the duration of the block."""
        own = self.release(key, freed=False)
        try:
            yield
        finally:
            if own:
                self.restore(own)

    def expire(
        self, now: float = math.inf, unless: Callable[[Reservation], bool] = lambda _: False
    ) -> list[Reservation]:
        expired = [one for one in self._by_pod.values() if one.expires <= now and not unless(one)]
        for one in expired:
            self.release(one.pod.key)
        return expired

    def ahead_of(self, pod: Pod, node: str) -> Iterator[Reservation]:
        """Yield the reservations of preemptors on this node whose room the pod must leave alone.

        Of two equal preemptors the older comes first, or each could wait for the other.
        """
        own = self.of(pod.key)
        for one in self.on(node):
            other = one.pod
            if own and own.preempting and other.priority == pod.priority:
                first = (other.created, other.key) < (pod.created, pod.key)
            else:
                first = other.key != pod.key and other.priority >= pod.priority
            if one.preempting and first:
                yield one
