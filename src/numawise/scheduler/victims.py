"""The search for pods to evict. It remembers where it found none, until the node changes."""

import random
import time
from collections import OrderedDict
from collections.abc import Collection, Hashable, Mapping, Sequence

from msgspec import Struct

from numawise.cluster.view import settled
from numawise.model.job import Job
from numawise.model.pod import Pod
from numawise.placement.index.nodes import NodeIndex
from numawise.placement.index.recent import recent
from numawise.placement.preemption import Preemption, preemption_on
from numawise.scheduler.ledger.cluster import Ledger

SEARCH_SECONDS = 1.0
"""How long a search goes on for less harmful victims, once it has some."""
_LEVELS, _KINDS = 16, 2048


class _Emptied(Struct):
    """The nodes without their pods up to some priority, which bounds what evictions can do."""

    index: NodeIndex
    clock: int = 0
    stale: set[str] = set()


class _Hopeless(Struct):
    clock: int
    nodes: set[str] = set()


class Victims:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.spared: set[str] = set()
        self._emptied: OrderedDict[Hashable, _Emptied] = OrderedDict()
        self._hopeless: OrderedDict[Hashable, _Hopeless] = OrderedDict()

    def spare(self, victim: Pod) -> None:
        self.spared.add(victim.key)

    def reconsider(self, spared: Collection[Pod] | None = None) -> None:
        """Search every node anew, and stop sparing these pods, or all."""
        self.spared -= self.spared if spared is None else {pod.key for pod in spared}
        self._hopeless.clear()

    def search(self, pod: Pod, names: Collection[str]) -> Job[Preemption | None]:
        """Find the least harmful plan on these nodes. One without victims is never overlooked."""
        kind = pod.shape, pod.constraints, pod.priority
        candidates = yield from self._candidates(pod, names, kind)
        random.shuffle(candidates)
        settling: list[str] = []
        others: list[str] = []
        for name in candidates:
            entry = self._ledger.entry(name)
            (settling if entry and entry.may_have_room(pod.priority) else others).append(name)
            yield
        best, least = None, (self._ledger.lowest_priority, 1)
        deadline = time.monotonic() + SEARCH_SECONDS
        for count, name in enumerate([*settling, *others], 1):
            plan = self.plan(pod, name, to_beat=best)
            if not (plan or best):
                self._known_hopeless(kind).add(name)
            best = plan or best
            if best and not best.victims:
                break
            is_late = time.monotonic() > deadline
            if best and count >= len(settling) and (best.harm[:2] <= least or is_late):
                break
            yield
        return best

    def review(self, pod: Pod, proposed: Mapping[str, Sequence[str]]) -> Job[dict[str, list[str]]]:
        """Keep those of kube-scheduler's choices that help, with other victims where needed."""
        ledger, deadline = self._ledger, time.monotonic() + SEARCH_SECONDS
        kind = pod.shape, pod.constraints, pod.priority, "proposed"
        helpful: dict[str, list[str]] = {}
        for node in (yield from self._candidates(pod, proposed, kind)):
            uids = proposed[node]
            besides = [ledger.pods[uid] for uid in uids if uid in ledger.pods]
            # Its victims may lie on the wrong NUMA node. They must go only for rules of its own.
            ours = None if pod.constraints.has_unevaluated_rules else self.plan(pod, node)
            if ours and ours.victims:
                helpful[node] = [victim.uid for victim in ours.victims]
            elif (plan := self.plan(pod, node, besides)) is None:
                self._known_hopeless(kind).add(node)
            elif uids or plan.victims:
                helpful[node] = [*uids, *(victim.uid for victim in plan.victims)]
            if time.monotonic() > deadline + (0 if helpful else SEARCH_SECONDS):
                break
            yield
        return helpful

    def plan(
        self, pod: Pod, node: str, besides: Sequence[Pod] = (), to_beat: Preemption | None = None
    ) -> Preemption | None:
        entry = self._ledger.entry(node)
        if entry is None or (now := entry.view()) is None or entry.is_booked_against(pod):
            return None
        outranks = any(p.priority < pod.priority for p in now.pods)
        if not (besides or outranks or entry.may_have_room(pod.priority)):
            return None
        view, budgets = entry.future_view(pod.priority) or now, self._ledger.budgets
        lost = self._ledger.roster.lost_with
        return preemption_on(
            view, pod, budgets, besides=besides, to_beat=to_beat, spared=self.spared, lost=lost
        )

    def _candidates(self, pod: Pod, names: Collection[str], kind: Hashable) -> Job[list[str]]:
        ledger, level = self._ledger, self._ledger.priority_below(pod)
        emptied = recent(self._emptied, level, lambda: _Emptied(NodeIndex()), _LEVELS)
        # Other changes only take room away, and a bound may be too hopeful.
        emptied.stale.update(ledger.freed_since(emptied.clock))
        emptied.clock = ledger.clock
        while emptied.stale:
            entry = ledger.entry(name := emptied.stale.pop())
            if view := entry and entry.view():
                emptied.index.put(settled(view, [p for p in view.pods if p.priority <= level]))
            else:
                emptied.index.remove(name)
            yield
        if len(emptied.index) > len(ledger.index()):  # `freed_since` soon forgets a deleted node
            for name in {view.node.name for view in emptied.index}.difference(ledger.names()):
                emptied.index.remove(name)
        yield from emptied.index.prepare(pod)
        possible = set(emptied.index.possible(pod)) - self._known_hopeless(kind)
        return [name for name in names if name in possible]

    def _known_hopeless(self, kind: Hashable) -> set[str]:
        ledger = self._ledger
        known = recent(self._hopeless, kind, lambda: _Hopeless(ledger.clock), _KINDS)
        known.nodes.difference_update(ledger.freed_since(known.clock))
        known.clock = ledger.clock
        return known.nodes
