"""Why a pod would not run again."""

from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from numawise.cluster.gangs import Quorum
from numawise.cluster.view import NodeView
from numawise.model.cluster import DisruptionBudget
from numawise.model.errors import first_few
from numawise.model.fit import Fit
from numawise.model.pod import Pod
from numawise.placement.gang import Seating
from numawise.placement.preemption import preemption_on
from numawise.planning.drain.trial import Arrival, Trial
from numawise.planning.place import GANG_DOES_NOT_FIT, NO_NODES

NO_CONTROLLER, NEEDS_PREEMPTION = "NoController", "NeedsPreemption"
NAMED_CLAIM = "NamedResourceClaim"
_NODES_ASKED = 16


class Stranded(Struct, frozen=True):
    pod: Pod
    cause: str
    message: str
    unknown: bool = False
    """Whether it may run again after all, and nobody can tell."""


def without_controller(pod: Pod) -> Stranded:
    message = "no controller would create it again, and kubectl drain evicts it only with --force"
    return Stranded(pod, NO_CONTROLLER, message)


class Refusals:
    """Words why arrivals fit nowhere in the trial as it stands."""

    def __init__(
        self, trial: Trial, budgets: Sequence[DisruptionBudget], waiting: Collection[str]
    ) -> None:
        """`waiting` has the keys of the pods that were waiting before the drain."""
        self._trial, self._budgets, self._waiting = trial, budgets, waiting
        views = trial.views.items()
        self._unknown = [name for name, view in views if view.unknown]
        self._lowest = {n: min(p.priority for p in v.pods) for n, v in views if v.pods}
        self._lowest_of_all = min(self._lowest.values(), default=0)

    def of(self, arrival: Arrival, drained: Collection[str]) -> list[Stranded]:
        if len(arrival) == 1:
            return [self._of_pod(arrival[0], drained)]
        with self._trial.undone():
            seating = self._trial.seat_all(arrival)
            for seat in seating.seats if seating.lacking else ():
                self._trial.take(seat)
            next_one = self._of_pod((seating.left or arrival)[0], drained)
        count = Seating((), seating.lacking, cut_short=seating.cut_short).why(Quorum(len(arrival)))
        message = f"its gang would restart, and {count}; for the next, {next_one.message}"
        return [Stranded(pod, GANG_DOES_NOT_FIT, message, next_one.unknown) for pod in arrival]

    def _of_pod(self, pod: Pod, drained: Collection[str]) -> Stranded:
        if pod.constraints.invalid:
            return Stranded(pod, "InvalidPod", pod.constraints.invalid, unknown=True)
        if (nearest := next(self._nearest(pod, 1, drained), None)) is None:
            return Stranded(pod, NO_NODES, "there is no other node")
        for view, found in (nearest, *self._nearest(pod, _NODES_ASKED, drained, self._unknown)):
            if found.is_unknown or not found.certain:
                message = f"no node is known to fit, but {view.node.name} may: {found.message}"
                return Stranded(pod, found.reason or "", message, unknown=True)
        if any(need.allocation for need in pod.constraints.claims):
            message = "it names a ResourceClaim, and is tied to its devices until that is freed"
            return Stranded(pod, NAMED_CLAIM, message, unknown=True)
        view, found = nearest
        message = f"no node fits; the nearest is {view.node.name}: {found.message}"
        ahead = [other.full_name for other in view.pods if other.key in self._waiting]
        if ahead and not found.permanent:
            message += f"; that counts {first_few(ahead)}, already waiting"
        if self._fits_honoring_taints(pod):
            message += (
                "; emptied and tainted nodes count for its spread, and it would fit with"
                " nodeTaintsPolicy: Honor"
            )
        if victims := self._victims(pod, drained):
            return Stranded(pod, NEEDS_PREEMPTION, f"{message}; it could preempt {victims}")
        return Stranded(pod, found.reason or "", message)

    def _fits_honoring_taints(self, pod: Pod) -> bool:
        peers = pod.constraints.peers
        if not peers or all(one.honors_taints for one in peers.rules.spread):
            return False
        spread = tuple(replace(one, honors_taints=True) for one in peers.rules.spread)
        peers = replace(peers, rules=replace(peers.rules, spread=spread))
        changed = replace(pod, constraints=replace(pod.constraints, peers=peers))
        return bool(self._trial.index.best(changed))

    def _victims(self, pod: Pod, drained: Collection[str]) -> str:
        if not pod.may_preempt or pod.priority <= self._lowest_of_all:
            return ""
        lower = [name for name, lowest in self._lowest.items() if lowest < pod.priority]
        judge = self._trial.index.judge(pod)
        for view, _ in self._nearest(pod, _NODES_ASKED, drained, lower):
            found = None if judge(view.node.name) else preemption_on(view, pod, self._budgets)
            if found and found.victims:
                return f"{first_few([one.full_name for one in found.victims])} on {found.node}"
        return ""

    def _nearest(
        self, pod: Pod, count: int, drained: Collection[str], among: list[str] | None = None
    ) -> Iterator[tuple[NodeView, Fit]]:
        index = self._trial.index
        names = [] if among == [] else index.nearest(pod, count + len(drained), among)
        for name in [name for name in names if name not in drained][:count]:
            yield self._trial.views[name], index.verdict(pod, name)
