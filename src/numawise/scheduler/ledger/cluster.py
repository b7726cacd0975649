"""The scheduler's accounting for a whole cluster. It is given events and times, and does no I/O."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import islice, takewhile
from typing import Any, TypeVar

from msgspec.structs import replace

from numawise.cluster.dra.inventory import EVERY_NODE, DraObject
from numawise.cluster.dra.lookups import anew
from numawise.cluster.unknown import WhyUnknown, internal_error
from numawise.model.cluster import DisruptionBudget, Node, Report, ReportKind
from numawise.model.dra import Claim
from numawise.model.fit import Fit
from numawise.model.job import Job
from numawise.model.pod import Pod
from numawise.placement.fit import fit
from numawise.placement.index.demand import Asked, asked_by, mix_of
from numawise.placement.index.nodes import NodeIndex
from numawise.placement.index.strategy import DEFAULT_STRATEGY, AnyStrategy
from numawise.scheduler.ledger.backlog import Backlog
from numawise.scheduler.ledger.claims import Claims
from numawise.scheduler.ledger.node import TOMBSTONE_SECONDS, NodeLedger
from numawise.scheduler.ledger.reservations import Reservation, Reservations
from numawise.scheduler.ledger.roster import Roster

_Key = TypeVar("_Key")
_MIX_DRIFT = 0.25  # the share of pods that must come or go before the mix is worked out again
_FEW_STALE = 100


class Ledger:
    def __init__(
        self, strategy: AnyStrategy = DEFAULT_STRATEGY, scheduler: str = "", choosing: bool = False
    ) -> None:
        self.roster = Roster(scheduler)
        self.claims = Claims(scheduler, choosing)
        self.backlog = Backlog()
        self.pods: dict[str, Pod] = {}
        """The unfinished pods by key, bound or not, as the API server has them."""
        self.others: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        """The decoded objects of all other kinds, by kind and key."""
        self.reservations = Reservations(self._mark_stale)
        self.clock = 0
        """A count of the events after which a node may take a pod that it did not before."""
        self.is_sole_binder = False
        """Whether every binding that numawise makes from now on is assumed here first."""
        self.terminating = 0
        """The number of bound pods that are terminating."""
        self.softly_tainted: set[str] = set()
        self.unknown: dict[str, WhyUnknown] = {}
        """The unknown nodes, as of the last time that each was indexed."""
        self._nodes: dict[str, NodeLedger] = {}
        self._freed: dict[str, int] = {}
        self._assumed: dict[str, str] = {}
        self._index = NodeIndex(strategy=strategy)
        self._stale: dict[str, None] = {}
        self._shapes: Counter[Asked] = Counter()
        self._asked: dict[str, Asked] = {}
        """What each pod with claims is counted as in `_shapes`."""
        self._priorities: Counter[int] = Counter()
        self._drift = 0
        self._tidied = -math.inf

    # Events

    def put_node(self, name: str, node: Node | None) -> None:
        if self._node(name).node != node:
            self._node(name).node = node
            self.softly_tainted.discard(name)
            if node and any(taint.effect == "PreferNoSchedule" for taint in node.taints):
                self.softly_tainted.add(name)
            self._changed(name, freed=True)

    def put_report(
        self, kind: ReportKind, name: str, report: Report | WhyUnknown | None, now: float
    ) -> None:
        self._node(name).put_report(kind, report, now)
        self._changed(name, freed=True)

    def put_liveness(self, name: str, alive: bool) -> bool:
        """Record whether the node's agent is alive, and return whether that changed."""
        if changed := self._node(name).agent_alive != alive:
            self._node(name).agent_alive = alive
            self._changed(name, freed=alive)
        return changed

    def put_other(self, kind: str, key: str, value: object) -> object:
        """Store an object, or delete it if `value` is None. Return the one that it replaces."""
        old = self.others[kind].pop(key, None)
        if value is not None:
            self.others[kind][key] = value
        if isinstance(changed := value or old, DraObject):
            self._change_dra(old, value, changed)
        return old

    def _change_dra(self, old: Any, new: Any, changed: DraObject) -> None:
        nodes = self.claims.inventory.change(old, new)
        had = old.allocation if isinstance(old, Claim) else None
        freed = not isinstance(changed, Claim) or had not in (None, new and new.allocation)
        for name in list(self._nodes) if EVERY_NODE in nodes else nodes:
            self._changed(name, freed=freed)
        self._resolve(self.claims.users(changed))

    def _resolve(self, keys: Iterable[str]) -> None:
        for key in keys:
            pod = self.pods[key] = self.claims.resolved(self.pods[key])
            if key not in self._assumed:
                self.roster.put_pod(pod)

    def put_pod(self, pod: Pod, now: float) -> None:
        if pod.finished:
            self.remove_pod(pod, now)
            return
        old = self.pods.get(pod.key)
        if pod.node_name:
            pod = self._with_trusted_prediction(pod)
        if pod.claims:
            self._resolve(self.claims.put_pod(pod))
            pod = self.claims.resolved(pod)
        if old == pod:
            return
        if pod.node_name or pod.key not in self._assumed:
            self.roster.put_pod(pod)
        self._count(old, -1)
        self._count(pod, 1)
        self._drift += old is None
        self.backlog.put_pod(pod, now)
        self.pods[pod.key] = pod
        if pod.node_name:
            if self._assumed.get(pod.key) != pod.node_name:
                self.unassume(pod.key)
            self._assumed.pop(pod.key, None)
            self.reservations.fulfil(pod)
            if self._node(pod.node_name).running(pod.key) == pod:  # just as it was assumed
                return
            self._node(pod.node_name).put_pod(pod, now)
            before = old if old and old.node_name else pod
            self._changed(pod.node_name, freed=_footprint(before) != _footprint(pod))

    def _with_trusted_prediction(self, pod: Pod) -> Pod:
        """Keep what the binding recorded. Whoever may edit the pod can change its annotations."""
        if known := self._node(pod.node_name).running(pod.key):
            trusted = known.prediction
        else:
            trusted = None if self.is_sole_binder else pod.prediction
        return pod if trusted == pod.prediction else replace(pod, prediction=trusted)

    def remove_pod(self, pod: Pod, now: float) -> None:
        """Remove a pod that was deleted or has finished."""
        self._count(old := self.pods.pop(pod.key, None), -1)
        self._drift += old is not None
        self.roster.put_pod(ended := pod if pod.finished else replace(pod, finished=True))
        self._resolve(self.claims.put_pod(ended))
        self.backlog.put_pod(ended, now)
        self.reservations.release(pod.key)
        if name := pod.node_name or self._assumed.get(pod.key):
            self._assumed.pop(pod.key, None)
            self._node(name).end_pod(pod, now)
            self._changed(name, freed=True)

    def tidy(self, now: float) -> None:
        if now < self._tidied + TOMBSTONE_SECONDS / 2:
            return
        self._tidied = now
        for name, entry in list(self._nodes.items()):
            entry.drop_tombstones(now)
            if entry.is_empty and name not in self._stale:
                del self._nodes[name]
                self._freed.pop(name, None)

    # Assumed bindings

    def assume(self, pod: Pod, now: float) -> None:
        """Count a pod as bound to its `node_name` before the API server says so."""
        self.reservations.fulfil(pod)
        self._assumed[pod.key] = pod.node_name
        self.roster.put_pod(pod)
        self._node(pod.node_name).put_pod(pod, now)
        self._changed(pod.node_name, freed=False)

    def unassume(self, key: str) -> None:
        if name := self._assumed.pop(key, None):
            if pod := self.pods.get(key) or self._node(name).running(key):
                self.roster.put_pod(pod if key in self.pods else replace(pod, node_name=""))
            self._node(name).forget_pod(key)
            self._changed(name, freed=True)

    def node_of(self, key: str) -> str:
        """Return the node that the pod is bound or assumed to, or "" if there is none."""
        pod = self.pods.get(key)
        return self._assumed.get(key) or (pod.node_name if pod else "")

    # Queries

    def entry(self, name: str) -> NodeLedger | None:
        entry = self._nodes.get(name)
        return entry if entry and entry.node else None

    @property
    def budgets(self) -> Collection[DisruptionBudget]:
        return self.others["PodDisruptionBudget"].values()

    def names(self) -> list[str]:
        return [name for name, entry in self._nodes.items() if entry.node]

    @property
    def lowest_priority(self) -> float:
        return min(self._priorities, default=math.inf)

    def priority_below(self, pod: Pod) -> float:
        """Return the highest priority of the bound pods that this one outranks."""
        assumed = (self.pods[key].priority for key in self._assumed if key in self.pods)
        lower = (one for one in (*self._priorities, *assumed) if one < pod.priority)
        return max(lower, default=-math.inf)

    def may_evict_for(self, pod: Pod) -> bool:
        """Tell whether the pod may take room from others, whether bound or only reserved."""
        if not pod.may_preempt or self.reservations.order_for(pod):
            return False
        return self.reservations.any_yields_to(pod.priority) or self.priority_below(pod) > -math.inf

    def freed_since(self, clock: int) -> list[str]:
        """Return the nodes that may take a pod that they did not at this reading of `clock`."""
        recent = takewhile(lambda pair: pair[1] > clock, reversed(self._freed.items()))
        return [name for name, _ in recent]

    def best(
        self, pod: Pod, count: int = 1, among: Collection[str] | None = None
    ) -> Job[list[str]]:
        """Find up to `count` nodes with room for the pod beside bound and reserved pods."""
        yield from self._catch_up(among)
        pod = self.claims.resolved(pod)
        found: list[str] = []
        for candidate in self._index.ranked(pod, among):
            if candidate and self._is_open(pod, name := candidate.view.node.name):
                found.append(name)
                if len(found) == count:
                    break
            yield
        return found

    def fitting(self, pod: Pod, among: Collection[str]) -> Job[dict[str, float]]:
        """Find all nodes that `best` would, the best first, each with its tier."""
        yield from self._catch_up(among)
        pod = self.claims.resolved(pod)
        yield from self._index.confirm(pod, among)
        found = {}
        for name, tier in self._index.fitting(pod, among).items():
            if self._is_open(pod, name):
                found[name] = tier
            yield
        return found

    def _is_open(self, pod: Pod, name: str) -> bool:
        """Check a node that the index has room on. It may have changed during a pause."""
        if name in self._stale:
            return bool((found := self.why_not(pod, name)) and found.fits)
        return not self._node(name).blocked_reason(pod)

    def _catch_up(self, among: Collection[str] | None) -> Job[None]:
        few = among is None or len(self._stale) <= _FEW_STALE
        for name in list(self._stale if few else among or ()):
            if name in self._stale:
                self._reindex([name])
                yield

    def is_ready(self, reservation: Reservation) -> bool:
        """Tell whether the pod could be bound to its reserved node now."""
        entry = self.entry(reservation.node)
        return bool(entry and (found := entry.check(reservation.pod)) and found.fits)

    def is_futile(self, reservation: Reservation) -> bool:
        entry = self.entry(reservation.node)
        return entry is None or entry.is_futile(reservation)

    def why_not(self, pod: Pod, name: str) -> Fit | None:
        """Return the verdict behind `best` for one node, or None if the node is not known."""
        if (view := self.index([name]).get(name)) is None:
            return None
        found = fit(view, pod := self.claims.resolved(pod))
        if found.fits:
            return self._node(name).blocked_reason(pod) or found
        held = [one for one in self.reservations.on(name) if one.pod.key != pod.key]
        note = f"; counting room held for {len(held)} more pod(s)" if held else ""
        return replace(found, message=found.message + note)

    def index(self, among: Collection[str] = ()) -> NodeIndex:
        """Return the index, current for at least these nodes."""
        self._reindex([name for name in dict.fromkeys(among) if name in self._stale])
        return self._index

    def refresh(self, most: int | None = None) -> bool:
        """Update at most `most` nodes in the index, and return whether it is now current."""
        self._reindex(list(islice(self._stale, most)))
        return not self._stale

    def _reindex(self, names: list[str]) -> None:
        for name in names:
            del self._stale[name]
            self.unknown.pop(name, None)
            try:
                if (view := self._node(name).reserved_view()) is None:
                    self._index.remove(name)
                    continue
                self._index.put(view)
            except Exception as error:
                self._index.remove(name)  # or its old view would remain
                self.unknown[name] = internal_error(error)
                raise
            if view.unknown:
                self.unknown[name] = view.unknown
        if self._drift > _MIX_DRIFT * len(self.pods):
            self._drift = 0
            self._index.expect(mix_of(self._shapes))

    def _node(self, name: str) -> NodeLedger:
        if (entry := self._nodes.get(name)) is None:
            entry = self._nodes[name] = NodeLedger(name, self.reservations, self.claims)
        return entry

    def _mark_stale(self, name: str, freed: bool) -> None:
        self._stale[name] = None
        if freed:
            self._freed.pop(name, None)
            self._freed[name] = self.clock = self.clock + 1

    def _changed(self, name: str, *, freed: bool) -> None:
        self._node(name).invalidate()
        self._mark_stale(name, freed)

    def _count(self, pod: Pod | None, step: int) -> None:
        if pod is not None:
            if pod.claims and step > 0:
                self._asked[pod.key] = asked_by(self.claims.inventory.resolved(anew(pod)))
            find = self._asked.get if step > 0 else self._asked.pop
            _add(self._shapes, find(pod.key, pod.shape) if self._asked else pod.shape, step)
            if pod.node_name:
                _add(self._priorities, pod.priority, step)
                self.terminating += step * pod.terminating


def _footprint(pod: Pod) -> object:
    return pod.shape, pod.terminating, pod.initializing


def _add(counter: Counter[_Key], key: _Key, step: int) -> None:
    counter[key] += step
    if not counter[key]:
        del counter[key]
