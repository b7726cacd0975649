"""What is known of one node: its last reports, and what was bound and has ended since."""

from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.cache import outcomes
from numawise.admission.pins import pinnable
from numawise.cluster.exact import admits_after_restart, unlisted_shapes
from numawise.cluster.states import possible_states
from numawise.cluster.view import NodeView, best_headroom, best_report, node_view, without
from numawise.model.cluster import Node, Report, ReportKind
from numawise.model.decision import Admitted
from numawise.model.headroom import Headroom
from numawise.model.pod import Pod
from numawise.model.prediction import Prediction
from numawise.model.shape import PodShape
from numawise.model.state import NodeState
from numawise.placement.fit import UNKNOWN_TOPOLOGY, Fit, bind, fit
from numawise.scheduler.ledger.reservations import Reservation, Reservations

UNACKNOWLEDGED = "UnacknowledgedPods"
RESERVED = "ReservedForPreemptor"
TOMBSTONE_SECONDS = 60.0
"""How long a report may still list a pod that has ended."""
_WATCH_SKEW_SECONDS = 1.0


class _Tenant(Struct):
    pod: Pod
    bound: int
    """Its place among the events of this node."""
    ended: int | None = None
    ended_at: float = 0.0
    reported: bool = False
    """Whether our agent has ever listed it."""
    late_for: str = ""
    """The version of another project's report that was there before it."""


class NodeLedger:
    def __init__(self, name: str, reservations: Reservations) -> None:
        self._name, self._reservations = name, reservations
        self.node: Node | None = None
        self.reports: dict[ReportKind, Report] = {}
        self.agent_alive = False
        self._tenants: dict[str, _Tenant] = {}
        self._events = 0
        self._reported_at = 0.0
        self._view: NodeView | None = None
        self._unlisted: set[PodShape] = set()  # worked out with the view

    @property
    def reserved(self) -> Collection[Reservation]:
        return self._reservations.on(self._name)

    @property
    def is_empty(self) -> bool:
        return not (self.node or self.reports or self._tenants or self.reserved or self.agent_alive)

    @property
    def report(self) -> Report | None:
        """None also when our agent has gone silent: the node's other reports may be its own."""
        if ReportKind.NODE_TOPOLOGY in self.reports and not self.agent_alive:
            return None
        return best_report(self.reports.values())

    @property
    def headroom(self) -> Headroom | None:
        headroom = best_headroom(self.reports.values())
        silent = ReportKind.NODE_TOPOLOGY in self.reports and not self.agent_alive
        return replace(headroom, stale=True) if headroom and silent else headroom

    def invalidate(self) -> None:
        self._view = None

    def put_report(self, kind: ReportKind, report: Report | None, now: float) -> None:
        if report is None:
            self.reports.pop(kind, None)
        else:
            self.reports[kind], self._reported_at = report, now
        if report and report.is_exact:
            for key, _ in report.holders:
                if tenant := self._tenants.get(key):
                    tenant.reported = True

    def has(self, pod: Pod) -> bool:
        """Whether it is here already, exactly so."""
        tenant = self._tenants.get(pod.key)
        return tenant is not None and tenant.ended is None and tenant.pod == pod

    def put_pod(self, pod: Pod, now: float) -> None:
        """Pods are taken to be bound in the order they are first put."""
        tenant = self._tenants.get(pod.key)
        if tenant and tenant.ended is None:
            tenant.pod = pod
            return
        self._events += 1
        tenant = self._tenants[pod.key] = _Tenant(pod, self._events)
        if (report := self.report) and report.is_exact:
            tenant.reported = report.state.allocation(pod.key) is not None
        elif report and now - self._reported_at > _WATCH_SKEW_SECONDS:
            tenant.late_for = report.version

    def end_pod(self, pod: Pod, now: float) -> None:
        """One that was never seen to run is noted too, as a report may list it."""
        if (tenant := self._tenants.setdefault(pod.key, _Tenant(pod, 0))).ended is None:
            self._events += 1
            tenant.ended, tenant.ended_at = self._events, now

    def forget_pod(self, key: str) -> None:
        """For a binding that did not take place."""
        self._tenants.pop(key, None)

    def drop_tombstones(self, now: float) -> None:
        named = {key for report in self.reports.values() for key, _ in report.holders}
        for key, tenant in list(self._tenants.items()):
            if tenant.ended and now - tenant.ended_at > TOMBSTONE_SECONDS and key not in named:
                del self._tenants[key]
                self.invalidate()

    def view(self) -> NodeView | None:
        """From what is bound; None until the Node is known."""
        if self._view is None and self.node is not None:
            report = self.report
            history = self._history(report)
            view = node_view(self.node, [report] if report else [], history)
            exact = report and report.is_exact
            self._unlisted = unlisted_shapes(report, history) if report and exact else set()
            self._view = replace(view, headroom=self.headroom)
        return self._view

    def reserved_view(self) -> NodeView | None:
        """With the held room taken too."""
        view = self.view()
        return view and _with_reserved(view, self.reserved)

    def future_view(self, priority: int) -> NodeView | None:
        """For a preemptor: those that are leaving have left, and holds not below it are taken."""
        view = self.view()
        reservations = [one for one in self.reserved if one.pod.priority >= priority]
        return view and _with_reserved(without(view, _leaving(view, reservations)), reservations)

    def is_futile(self, reservation: Reservation) -> bool:
        """Whether the pod does not fit, and there is no exit or late report left to wait for."""
        view, report = self.view(), self.report
        if not (view and view.states and report and report.is_exact):
            return False
        return (
            not _leaving(view, [reservation, *self.reserved])
            and not fit(view, reservation.pod).fits
        )

    def check(self, pod: Pod) -> Fit | None:
        """Whether the pod may be bound here now. Only a preemptor's hold counts against it."""
        if (view := self.view()) is None:
            return None
        found = fit(view, pod)
        return (self.blocked_reason(pod) or found) if found.fits else found

    def blocked_reason(self, pod: Pod) -> Fit | None:
        """Why a pod that fits must wait all the same."""
        if (view := self.view()) is None:
            return None
        last = self.reports.get(ReportKind.NODE_TOPOLOGY)
        if not view.states and last and last.state.memory and _pins_memory(last, pod):
            message = "not now: its kubelet would pin the pod's memory, and the node is unknown"
            return Fit(fits=False, reason=UNKNOWN_TOPOLOGY, message=message)
        if (
            self._unlisted - {pod.shape}
            and (report := self.report)
            and not admits_after_restart(report, view.node.allocatable, self._history(report), pod)
        ):
            message = "not now: its kubelet has yet to acknowledge earlier pods"
            return Fit(fits=False, reason=UNACKNOWLEDGED, message=message)
        for reservation in self._reservations.ahead_of(pod, self._name):
            if not self.is_futile(reservation):
                after = bind(view, pod, fit(view, pod))
                if not fit(without(after, _leaving(view, self.reserved)), reservation.pod).fits:
                    message = "not now: the room is held for a pod that preempted others"
                    return Fit(fits=False, reason=RESERVED, message=message)
        return None

    def _history(self, report: Report | None) -> list[Pod]:
        if report and report.is_exact:
            return [pod for _, pod in sorted(self._exact_events(report), key=lambda e: e[0])]
        return [_as_bound(tenant) for tenant in self._tenants.values()]

    def _exact_events(self, report: Report) -> Iterator[tuple[int, Pod]]:
        listed = {key for key, _ in report.holders}
        tenants = self._tenants.values()
        # The kubelet admits in order, so it is past every pod bound before one that it listed.
        passed = max((tenant.bound for tenant in tenants if tenant.reported), default=0)
        pending = [t.bound for t in tenants if not (t.reported or t.ended) and t.bound > passed]
        for tenant in tenants:
            pod, ended = tenant.pod, tenant.ended
            holds_nothing = pod.key not in listed and tenant.bound <= passed
            if ended is None:
                yield tenant.bound, _unpinned(pod) if holds_nothing and pod.terminating else pod
            elif pod.key in listed or (
                not holds_nothing and any(tenant.bound < bound < ended for bound in pending)
            ):
                yield tenant.bound, replace(pod, terminating=True, finished=False)
                yield ended, replace(pod, finished=True)


def _pins_memory(report: Report, pod: Pod) -> bool:
    return pinnable(report.state.setup.config, pod.shape).memory


def _unpinned(pod: Pod) -> Pod:
    """A terminating pod that has let go, but still counts against the totals."""
    return replace(pod, shape=PodShape((), pod_requests=pod.shape.requests))


def _as_bound(tenant: _Tenant) -> Pod:
    pod = tenant.pod
    if tenant.ended:
        return replace(pod, finished=True)
    if tenant.late_for and not (pod.prediction and pod.prediction.report_version):
        known = pod.prediction or Prediction(())
        return replace(pod, prediction=replace(known, report_version=tenant.late_for))
    return pod


def _leaving(view: NodeView, reservations: Iterable[Reservation]) -> list[Pod]:
    victims = {key for reservation in reservations for key in reservation.victims}
    return [pod for pod in view.pods if pod.terminating or pod.key in victims]


def _with_reserved(view: NodeView, reservations: Collection[Reservation]) -> NodeView:
    for reservation in reservations:
        after = (then for state in view.states for then in _with(state, reservation.pod))
        requested = view.requested + reservation.pod.shape.requests
        pods = (*view.reserved, reservation.pod)
        view = replace(view, states=possible_states(after), requested=requested, reserved=pods)
    return view


def _with(state: NodeState, pod: Pod) -> list[NodeState]:
    decisions = outcomes(state, pod)
    return [one.starting_state if isinstance(one, Admitted) else state for one in decisions]
