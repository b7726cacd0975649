"""What is known of one node: its last reports, and what was bound and has ended since."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.pins import pinnable, pins
from numawise.admission.uncertain.orders import admitted_by_creation
from numawise.admission.uncertain.states import States
from numawise.cluster.exact import unreported
from numawise.cluster.gangs import gang_key
from numawise.cluster.unknown import SILENT_AGENT, WhyUnknown, is_silent
from numawise.cluster.view import (
    NodeView,
    best_headroom,
    best_report,
    node_view,
    settled,
    with_claimed,
)
from numawise.model.cluster import Node, Report, ReportKind
from numawise.model.decision import Decision
from numawise.model.dra import FREEING, SLOT
from numawise.model.fit import UNKNOWN_TOPOLOGY, Fit
from numawise.model.headroom import Headroom
from numawise.model.pod import Pod
from numawise.model.prediction import Prediction
from numawise.model.shape import PodShape
from numawise.placement.claims import needs_on
from numawise.placement.fit import bind, fit, fit_together
from numawise.placement.preemption import awaits_report
from numawise.scheduler.ledger.claims import Claims
from numawise.scheduler.ledger.plans import Agenda, spoils
from numawise.scheduler.ledger.reservations import Booking, Reservation, Reservations

UNACKNOWLEDGED = "UnacknowledgedPods"
RESERVED = "ReservedForPreemptor"
BOOKED = "ReservedForGang"
PLANNED = "ReservedForPlan"
BLOCKS = UNKNOWN_TOPOLOGY, UNACKNOWLEDGED, RESERVED, BOOKED, PLANNED
"""The reasons why a pod that has room may still have to wait."""
TOMBSTONE_SECONDS = 60.0
"""How long a report may still list a pod that has ended."""
_WATCH_SKEW_SECONDS = 1.0
_MOST_CONFLICTS = 64


class _PodRecord(Struct, gc=False):
    pod: Pod
    bound: int
    """The position of the pod's binding among the events of this node."""
    ended: int | None = None
    ended_at: float = 0.0
    reported: bool = False
    """Whether our agent has ever listed the pod."""
    late_for: str = ""
    """The version of another project's report that predates the pod's binding."""


class NodeLedger:
    def __init__(self, name: str, reservations: Reservations, claims: Claims) -> None:
        self._name, self._reservations, self._claims = name, reservations, claims
        self.node: Node | None = None
        self.reports: dict[ReportKind, Report] = {}
        self._ignored: dict[ReportKind, WhyUnknown] = {}
        self.agent_alive = False
        self._records: dict[str, _PodRecord] = {}
        self._events = 0
        self._reported_at = 0.0
        self._view: NodeView | None = None
        self._any_unreported: bool | None = None
        self._unreported: tuple[States, list[Pod]] | None = None
        self._known_conflicts: dict[Hashable, bool] = {}

    @property
    def reserved(self) -> Collection[Reservation]:
        return self._reservations.on(self._name)

    @property
    def is_empty(self) -> bool:
        reported = self.reports or self._ignored
        return not (self.node or reported or self._records or self.reserved or self.agent_alive)

    @property
    def _silent(self) -> bool:
        return is_silent([*self.reports, *self._ignored], self.agent_alive)

    @property
    def report(self) -> Report | None:
        """The best report; None too if our agent is silent."""
        return None if self._silent else best_report(self.reports.values())

    @property
    def headroom(self) -> Headroom | None:
        headroom = best_headroom(self.reports.values())
        return replace(headroom, stale=True) if headroom and self._silent else headroom

    def invalidate(self) -> None:
        self._view = self._any_unreported = self._unreported = None
        self._known_conflicts.clear()

    def put_report(self, kind: ReportKind, report: Report | WhyUnknown | None, now: float) -> None:
        """Store a report or why it is ignored, or with None delete it."""
        self._ignored.pop(kind, None)
        if isinstance(report, WhyUnknown):
            self._ignored[kind], report = report, None
        if report is None:
            self.reports.pop(kind, None)
        else:
            self.reports[kind], self._reported_at = report, now
        if report and report.is_exact:
            for key, _ in report.holders:
                if record := self._records.get(key):
                    record.reported = True

    def knows(self, key: str) -> bool:
        """Tell whether the pod is bound here, or was until lately."""
        return key in self._records

    def running(self, key: str) -> Pod | None:
        record = self._records.get(key)
        return record.pod if record and record.ended is None else None

    def put_pod(self, pod: Pod, now: float) -> None:
        """Add or update a pod. Pods count as bound in the order that they are first put."""
        record = self._records.get(pod.key)
        if record and record.ended is None:
            record.pod = pod
            return
        self._events += 1
        record = self._records[pod.key] = _PodRecord(pod, self._events)
        if (report := self.report) and report.is_exact:
            record.reported = report.state.allocation(pod.key) is not None
        elif report and now - self._reported_at > _WATCH_SKEW_SECONDS:
            record.late_for = report.version

    def end_pod(self, pod: Pod, now: float) -> None:
        """Record that a pod ended, even one never seen to run, as a report may list it."""
        if (record := self._records.setdefault(pod.key, _PodRecord(pod, 0))).ended is None:
            self._events += 1
            record.ended, record.ended_at = self._events, now

    def forget_pod(self, key: str) -> None:
        """Drop a pod whose binding did not take place."""
        self._records.pop(key, None)

    def drop_tombstones(self, now: float) -> None:
        named = {key for report in self.reports.values() for key, _ in report.holders}
        for key, record in list(self._records.items()):
            if record.ended and now - record.ended_at > TOMBSTONE_SECONDS and key not in named:
                del self._records[key]
                self.invalidate()

    def view(self) -> NodeView | None:
        """Return the node with its bound pods, or None until the Node is known."""
        if self._view is None and self.node is not None:
            reports = [] if self._silent else list(self.reports.values())
            ignored = [SILENT_AGENT] if self._silent else self._ignored.values()
            history, inventory = self._history(self.report), self._claims.inventory
            view = node_view(self.node, reports, history, ignored, inventory)
            dra = view.dra and self._claims.with_freeing(view.dra, self._name, self._has_ended)
            self._view = replace(view, headroom=self.headroom, dra=dra)
        return self._view

    def _has_ended(self, key: str) -> bool:
        return self.knows(key) and not self.running(key)

    def view_on(self, report: Report) -> NodeView | None:
        """Return the view as it would be if this earlier report were still the last."""
        history, inventory = self._history(report), self._claims.inventory
        return node_view(self.node, [report], history, (), inventory) if self.node else None

    def reserved_view(self) -> NodeView | None:
        view = self.view()
        return view and self._with_reserved(view, self.reserved)

    def ahead_of(self, key: str) -> list[Reservation]:
        """Return the reservations of the pods that are to be bound here before this one."""
        earlier = takewhile(lambda one: one.pod.key != key, self.reserved)
        return [one for one in earlier if not one.preempting]

    def view_for(self, key: str) -> NodeView | None:
        """Return the node as it will be when this pod's turn comes."""
        view = self.view()
        return view and self._with_reserved(view, self.ahead_of(key))

    def future_view(self, priority: int) -> NodeView | None:
        """Return a preemptor's view: settled, and with the reservations that it must leave."""
        view = self.view()
        reservations = [one for one in self.reserved if not one.yields_to(priority)]
        return view and self._with_reserved(
            settled(view, _victims(view, reservations)), reservations
        )

    def may_have_room(self, priority: int) -> bool:
        """Tell whether a preemptor may get room here without any further eviction."""
        return self.is_changing or any(o.victims or o.yields_to(priority) for o in self.reserved)

    @property
    def is_changing(self) -> bool:
        """Whether something on the node has begun to change, and has not finished."""
        view = self.view()
        return view is not None and (
            self._has_unreported
            or self._slots_changing
            or any(pod.terminating or pod.initializing for pod in view.pods)
            or any(holder == FREEING for _, holder in (view.dra.held if view.dra else ()))
        )

    def is_futile(self, reservation: Reservation) -> bool:
        """Tell whether the pod does not fit, and no exit or late report can change that."""
        if not ((view := self.view()) and view.states and self._exact_report):
            return False
        view = settled(view, _victims(view, [reservation, *self.reserved]))
        found = fit(view, self._claims.resolved(reservation.pod))
        return not (found.fits or awaits_report(view, found))

    def check(self, pod: Pod) -> Fit | None:
        """Check whether the pod may be bound now. Only preemptors' reservations count."""
        if (view := self.view()) is None:
            return None
        found = fit(view, pod := self._claims.resolved(pod))
        return (self.blocked_reason(pod, binding=True) or found) if found.fits else found

    def blocked_reason(
        self, pod: Pod, *, binding: bool = False, beside: Collection[Pod] = ()
    ) -> Fit | None:
        """Return why a pod that fits must still wait, or None. `binding` says that it is next.

        `beside` has unbound pods with which it is known to fit in any order.
        """
        if (view := self.view()) is None:
            return None
        if message := self._against_plan(view, pod):
            return Fit(fits=False, reason=PLANNED, message=f"not now: {message}")
        last = self.reports.get(ReportKind.NODE_TOPOLOGY)
        if not view.states and last and last.state.memory and _pins_memory(last, pod):
            message = "not now: its kubelet would pin the pod's memory, and the node is unknown"
            return Fit(fits=False, reason=UNKNOWN_TOPOLOGY, message=message)
        if not self._survives_restart(view, pod, () if binding else self.reserved, beside):
            message = "not now: its kubelet has yet to acknowledge earlier pods"
            return Fit(fits=False, reason=UNACKNOWLEDGED, message=message)
        if self._slots_changing and pod.shape.requests.amount(SLOT):
            return Fit(
                fits=False, reason=UNACKNOWLEDGED, message="not now: its GPU slots are changing"
            )
        # `may_bind` has judged a gang whole, and a preemptor that came since must not split it.
        is_seated = binding and (own := self._reservations.of(pod.key)) and own.is_seat
        if not is_seated and self._takes_reserved_room(view, [pod]):
            message = "not now: the room is held for a pod that preempted others"
            return Fit(fits=False, reason=RESERVED, message=message)
        for booking in self._reservations.bookings(self._name):
            if self._takes_booked_room(view, pod, booking):
                message = f"not now: the room is held for the gang {'/'.join(booking.gang[1:])}"
                return Fit(fits=False, reason=BOOKED, message=message)
        return None

    def _against_plan(self, view: NodeView, pod: Pod) -> str:
        if order := self._reservations.order_for(pod):
            return "" if order.is_due and order.node == self._name else order.message
        if (agenda := self.agenda_against(pod)) is None:
            return ""
        is_spoiled = self._conflicts(agenda, pod, lambda: spoils(agenda, view, pod))
        return f"the room is held for the plan {agenda.plan}" if is_spoiled else ""

    def _conflicts(self, held: Agenda | Booking, pod: Pod, find: Callable[[], bool]) -> bool:
        """Return what `find` says, which holds for like pods until the node changes."""
        if len(self._known_conflicts) > _MOST_CONFLICTS:
            self._known_conflicts.clear()
        if (key := (held, pod.likeness)) not in self._known_conflicts:
            self._known_conflicts[key] = find()
        return self._known_conflicts[key]

    def agenda_against(self, pod: Pod) -> Agenda | None:
        """Return what a plan has yet to do here, unless the pod is part of it or outranks it."""
        if (agenda := self._reservations.agenda(self._name)) is None:
            return None
        is_own = (order := self._reservations.order_for(pod)) and order.plan == agenda.plan
        return None if is_own or pod.priority > agenda.priority else agenda

    def is_booked_against(self, pod: Pod) -> bool:
        """Tell whether a plan or another gang waits for room here that the pod does not outrank."""
        return self.agenda_against(pod) is not None or any(
            one.awaited is not None and one.priority >= pod.priority and one.gang != gang_key(pod)
            for one in self._reservations.bookings(self._name)
        )

    def keeps(self, booking: Booking, view: NodeView | None = None) -> bool:
        """Tell whether the booking's members fit, once the pods that it waits for have left."""
        if (view := view or self.view()) is None:
            return False
        if booking.awaited is not None:
            view = settled(view, [pod for pod in view.pods if pod.key in booking.awaited])
        return fit_together(view, self._unbound(booking))

    def may_bind(self, booking: Booking) -> bool:
        """Tell whether the booking's members fit now, and leave the preemptors their room."""
        if (view := self.view()) is None or not self.keeps(booking):
            return False
        return not self._takes_reserved_room(view, self._unbound(booking))

    def _unbound(self, booking: Booking) -> list[Pod]:
        return [self._claims.resolved(pod) for pod in booking.members if not self.running(pod.key)]

    def _takes_booked_room(self, view: NodeView, pod: Pod, booking: Booking) -> bool:
        if pod.priority > booking.priority or booking.gang == gang_key(pod):
            return False
        if pod.gang and (own := self._reservations.of(pod.key)) and own.node == self._name:
            return False  # its gang was seated around the booking, or the booking around it

        def displaces() -> bool:
            return not self.keeps(booking, bind(view, pod, fit(view, pod), started=False))

        return self._conflicts(booking, pod, displaces)

    def _takes_reserved_room(self, view: NodeView, pods: Sequence[Pod]) -> bool:
        first = (one for pod in pods for one in self._reservations.ahead_of(pod, self._name))
        if not (ahead := {self._claims.resolved(one.pod) for one in first}):
            return False
        victims, after = _victims(view, self.reserved), view
        for pod in pods:
            after = bind(after, pod, fit(after, pod))
        after = settled(after, victims)
        # Another project's report may still count what victims held after they are gone.
        return any(
            not fit(after, other).fits
            and (not self._exact_report or fit(settled(view, victims), other).fits)
            for other in ahead
        )

    def _with_reserved(self, view: NodeView, reservations: Collection[Reservation]) -> NodeView:
        for reservation in reservations:
            pod = self._claims.resolved(reservation.pod)
            outcomes: Sequence[Decision] = ()
            if view.dra and needs_on(view, pod) and (found := fit(view, pod)).fits:
                view, outcomes = with_claimed(view, pod.key, found.claims), found.outcomes
            states = view.states and view.states.with_pod(pod, outcomes)
            requested = view.requested + pod.shape.requests
            view = replace(view, states=states, requested=requested, reserved=(*view.reserved, pod))
        return view

    @property
    def _exact_report(self) -> Report | None:
        return report if (report := self.report) and report.is_exact else None

    @property
    def _slots_changing(self) -> bool:
        return bool((report := self.report) and report.slots_changing)

    @property
    def _has_unreported(self) -> bool:
        """Whether a pod that our agent has yet to list may hold something."""
        if self._any_unreported is None:
            report = self._exact_report
            self._any_unreported = report is not None and any(
                pins(report.state.setup, record.pod.shape).held
                for record in self._records.values()
                if not (record.reported or record.ended)
            )
        return self._any_unreported

    def _survives_restart(
        self, view: NodeView, pod: Pod, ahead: Collection[Reservation], beside: Collection[Pod]
    ) -> bool:
        """Tell whether a kubelet that restarts would admit the pod beside the unreported ones."""
        if not (view.states and pins(view.state.setup, pod.shape).held):
            return True
        if not ((ahead or self._has_unreported) and (report := self._exact_report)):
            return True
        if self._unreported is None:
            self._unreported = unreported(report, view.node.allocatable, self._history(report))
        states, pods = self._unreported
        others = [one.pod for one in ahead if not one.preempting and one.pod.key != pod.key]
        return admitted_by_creation(states, [*pods, *others, *beside, pod])

    def _history(self, report: Report | None) -> list[Pod]:
        if report and report.is_exact:
            return [pod for _, pod in sorted(self._exact_events(report), key=lambda e: e[0])]
        return [_as_bound(record) for record in self._records.values()]

    def _exact_events(self, report: Report) -> Iterator[tuple[int, Pod]]:
        listed = {key for key, _ in report.holders}
        records = self._records.values()
        # The kubelet admits in order, so it is past every pod bound before one that it listed.
        passed = max((record.bound for record in records if record.reported), default=0)
        pending = [r.bound for r in records if not (r.reported or r.ended) and r.bound > passed]
        for record in records:
            pod, ended = record.pod, record.ended
            holds_nothing = pod.key not in listed and record.bound <= passed
            if ended is None:
                yield record.bound, _unpinned(pod) if holds_nothing and pod.terminating else pod
            elif pod.key in listed or (
                not holds_nothing and any(record.bound < bound < ended for bound in pending)
            ):
                yield record.bound, replace(pod, terminating=True, finished=False)
                yield ended, replace(pod, finished=True)


def _pins_memory(report: Report, pod: Pod) -> bool:
    return pinnable(report.state.setup.config, pod.shape).memory


def _unpinned(pod: Pod) -> Pod:
    """Return the pod with nothing pinned, but with its requests still counted."""
    return replace(pod, shape=PodShape((), pod_requests=pod.shape.requests))


def _as_bound(record: _PodRecord) -> Pod:
    pod = record.pod
    if record.ended:
        return replace(pod, finished=True)
    if record.late_for and not (pod.prediction and pod.prediction.report_version):
        known = pod.prediction or Prediction(())
        return replace(pod, prediction=replace(known, report_version=record.late_for))
    return pod


def _victims(view: NodeView, reservations: Iterable[Reservation]) -> list[Pod]:
    victims = {key for reservation in reservations for key in reservation.victims}
    return [pod for pod in view.pods if pod.key in victims]
