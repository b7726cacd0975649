"""One index of the cluster, with changes that can be taken back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from numawise.cluster.gangs import Quorum
from numawise.cluster.view import NodeView
from numawise.model.job import finished
from numawise.model.pod import Pod
from numawise.placement.fit import bind
from numawise.placement.gang import Seat, Seating, seat_gang
from numawise.placement.index.nodes import NodeIndex

Arrival = tuple[Pod, ...]
"""Pods that get their nodes at once or not at all: a single pod, or a gang's minimum."""


class Trial:
    def __init__(self, index: NodeIndex) -> None:
        self.index = index
        self.views = {view.node.name: view for view in index}
        self._before: list[NodeView] = []

    @contextmanager
    def undone(self) -> Iterator[None]:
        """Take back, at the end, all that is changed inside."""
        mark = len(self._before)
        try:
            yield
        finally:
            earliest = {view.node.name: view for view in reversed(self._before[mark:])}
            del self._before[mark:]
            self.views |= earliest
            for view in earliest.values():
                self.index.put(view)

    def put(self, view: NodeView) -> None:
        self.index.put(view)
        self._note(view)

    def take(self, seat: Seat) -> None:
        self.put(bind(self.views[seat.node], seat.pod, seat.fit))

    def schedule(self, arrival: Arrival) -> tuple[Seat, ...]:
        """Bind the pods where the scheduler would, or else bind none."""
        if len(arrival) > 1:
            seating = self.seat_all(arrival)
            return () if seating.lacking else seating.seats
        if not (best := self.index.best(arrival[0])):
            return ()
        self.take(seat := Seat(arrival[0], best[0].view.node.name, best[0].fit))
        return (seat,)

    def seat_all(self, pods: Sequence[Pod]) -> Seating:
        seating = finished(seat_gang(self.index, pods, Quorum(len(pods))))
        for name in () if seating.lacking else {seat.node for seat in seating.seats}:
            view = self.index.get(name)
            assert view is not None
            self._note(view)
        return seating

    def _note(self, view: NodeView) -> None:
        self._before.append(self.views[view.node.name])
        self.views[view.node.name] = view
