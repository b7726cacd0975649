"""Changes for a pod that affinity, spread or a host port keeps off a node."""

from collections.abc import Sequence

from msgspec.structs import replace

from numawise.cluster.view import NodeView, without
from numawise.model.peers import PeerRules
from numawise.model.pod import Constraints, Pod
from numawise.placement.conflicts import (
    Repellers,
    blockers_on,
    domain_of,
    peers_of,
    with_rules,
    without_peers,
)
from numawise.placement.constraints import Unmet
from numawise.placement.peers import (
    HOST_PORT,
    POD_AFFINITY,
    POD_ANTI_AFFINITY,
    TOPOLOGY_SPREAD,
    Census,
    Judge,
    port_in_use,
)
from numawise.planning.remedies.nodes import MAX_NODES_SEARCHED, exits_on, removable, removing
from numawise.planning.remedies.remedy import RemedyKind, Step, Trial

_MAX_VARIANTS = 100
"""The most unlike changes to the pod's selectors to judge. Each is a pass over the nodes."""


class PeerRemedies:
    def __init__(self, views: Sequence[NodeView], pod: Pod) -> None:
        self._views, self._pod = {view.node.name: view for view in views}, pod
        self._census = Census(views)
        self._judges: dict[Constraints, Judge] = {}

    def permits(self, view: NodeView, pod: Pod) -> bool:
        return self._unmet(view, pod) is None

    def relaxed(self, trials: Sequence[Trial]) -> list[Trial]:
        """Loosen the pod's own rules where they close a node. Drop nodes that stay closed."""
        variants: set[Constraints] = set()
        found = []
        for trial in sorted(trials, key=lambda one: (bool(one.steps), not one.found.fits)):
            if len(variants) < _MAX_VARIANTS:
                variants.add(trial.pod.constraints)
            if trial.pod.constraints in variants and (after := self._relaxed(trial)):
                found.append(after)
        return found

    def cleared(self, trials: Sequence[Trial]) -> Trial | None:
        """Remove the fewest pods that open one of the closed nodes, and make room on it."""
        pod, repellers = self._pod, Repellers(self._views.values(), self._pod)
        hopeful = []
        for trial in trials:
            view = trial.view
            unmet = None if trial.found.permanent else self._unmet(view, pod)
            if unmet and unmet.reason != POD_AFFINITY:
                near = [(one, view.node.name) for one in blockers_on(view, pod)]
                near += repellers.around(view)
                if all(one in removable(self._views[node]) for one, node in near):
                    has_room = trial.then(pod=without_peers(pod)).found.fits
                    hopeful.append((max(len(near), 1) + (not has_room), near, trial))
        hopeful.sort(key=lambda entry: entry[0])
        found = (self._cleared(trial, near) for _, near, trial in hopeful[:MAX_NODES_SEARCHED])
        return min(filter(None, found), key=lambda one: len(one.steps[-1].pods), default=None)

    def _cleared(self, trial: Trial, blockers: list[tuple[Pod, str]]) -> Trial | None:
        name, leaving = trial.view.node.name, []
        changed = {name: trial.view}

        def remove(other: Pod, node: str) -> None:
            leaving.append(other)
            changed[node] = without(changed.get(node) or self._views[node], [other])
            self._census.put(node, changed[node])

        def permits(view: NodeView, pod: Pod) -> bool:
            self._census.put(name, view)
            return not self._census.judge(pod)(name)

        for blocker in blockers:
            remove(*blocker)
        while (unmet := self._census.judge(trial.pod)(name)) and (
            crowding := self._crowding(trial, unmet, leaving)
        ):
            remove(*crowding)
        more = None if unmet else exits_on(replace(trial, view=changed[name], permits=permits))
        for node in changed:
            self._census.put(node, self._views[node])
        self._judges.clear()
        return None if more is None else removing([*leaving, *more], trial)

    def _crowding(self, trial: Trial, unmet: Unmet, gone: list[Pod]) -> tuple[Pod, str] | None:
        """Return a pod whose exit lowers the skew, from the trial's node if it has one."""
        if unmet.reason != TOPOLOGY_SPREAD:
            return None
        own = next(one for one in peers_of(trial.pod).rules.spread if one.key == unmet.label)
        if (domain := domain_of(trial.view, [own.key])) == (None,):
            return None
        for view in (trial.view, *self._views.values()):
            if not (counted := [p for p in view.pods if own.pods in peers_of(p).selected_by]):
                continue
            for other in removable(view) if domain_of(view, [own.key]) == domain else ():
                if other in counted and other not in gone and not other.terminating:
                    return other, view.node.name
        return None

    def _relaxed(self, trial: Trial) -> Trial | None:
        while unmet := self._unmet(trial.view, trial.pod):
            rules = peers_of(trial.pod).rules
            looser, words = _loosened(rules, unmet)
            if looser == rules:  # it is another pod's rule
                return None
            step = Step(RemedyKind.RELAXED_RULE, words)
            trial = trial.then(step, pod=with_rules(trial.pod, looser))
        return trial

    def _unmet(self, view: NodeView, pod: Pod) -> Unmet | None:
        name = view.node.name
        if unmet := port_in_use(view, peers_of(pod).rules.ports):
            return unmet
        known = self._views[name]
        counts_taints = any(one.honors_taints for one in peers_of(pod).rules.spread)
        if view.pods is known.pods and not (counts_taints and view.node != known.node):
            if pod.constraints not in self._judges:
                self._judges[pod.constraints] = self._census.judge(pod)
            return self._judges[pod.constraints](name)
        self._census.put(name, view)
        unmet = self._census.judge(pod)(name)
        self._census.put(name, known)
        self._judges.clear()
        return unmet


def _loosened(rules: PeerRules, unmet: Unmet) -> tuple[PeerRules, str]:
    key = unmet.label
    if unmet.reason == HOST_PORT:
        return replace(rules, ports=()), "run the pod without its host ports"
    if unmet.reason == POD_AFFINITY:
        return replace(rules, affinity=()), "make the pod's required podAffinity preferred"
    if unmet.reason == POD_ANTI_AFFINITY:
        terms = tuple(one for one in rules.anti_affinity if one.key != key)
        words = f"make the pod's required podAntiAffinity by {key} preferred"
        return replace(rules, anti_affinity=terms), words
    spread = tuple(one for one in rules.spread if one.key != key)
    words = f"set whenUnsatisfiable to ScheduleAnyway in the pod's spread by {key}"
    return replace(rules, spread=spread), words
