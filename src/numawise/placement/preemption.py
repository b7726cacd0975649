"""Which pods must leave a node so that its kubelet admits a more important one."""

from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct

from numawise.admission.uncertain.states import Arrival
from numawise.cluster.view import NodeView, settled
from numawise.model.cluster import DisruptionBudget, ReportKind
from numawise.model.pod import Pod
from numawise.placement.constraints import labels_match
from numawise.placement.exits import fewest_exits
from numawise.placement.fit import Fit, fit


class Preemption(Struct, frozen=True):
    node: str
    victims: tuple[Pod, ...]
    """The pods to evict; empty if there may be room without that."""

    @property
    def harm(self) -> tuple[float, int, int]:
        """A sort key, lowest best: the victims' top priority, count and sum of priorities."""
        priorities = [victim.priority for victim in self.victims]
        return max(priorities, default=float("-inf")), len(priorities), sum(priorities)


def within_budgets(pods: Collection[Pod], budgets: Iterable[DisruptionBudget]) -> bool:
    return all(
        sum(covers(budget, pod) for pod in pods) <= max(budget.allowed, 0) for budget in budgets
    )


def covers(budget: DisruptionBudget, pod: Pod) -> bool:
    return (
        budget.namespace == pod.namespace
        and budget.selector is not None
        and labels_match(budget.selector, dict(pod.labels))
    )


def awaits_report(view: NodeView, found: Fit) -> bool:
    """Tell whether the pod may fit, and our agent's next report will show if it does."""
    unlisted = view.states is not None and any(
        isinstance(step, Arrival) and step.pod.node_name for step in view.states.steps
    )
    return unlisted and not found.certain and view.source is ReportKind.NODE_TOPOLOGY


def preemption_on(
    view: NodeView,
    pod: Pod,
    budgets: Iterable[DisruptionBudget],
    *,
    besides: Sequence[Pod] = (),
    to_beat: Preemption | None = None,
    spared: Collection[str] = (),
) -> Preemption | None:
    """Return the least harmful victims on this node, or None if none help and beat `to_beat`.

    The node is taken as `settled`, without the pods `besides`. `spared` has pods' keys.
    """
    view = settled(view, besides)
    lower = [p for p in reversed(view.pods) if p.priority < pod.priority and not p.mirror]
    lower = sorted((p for p in lower if p.key not in spared), key=lambda other: other.priority)
    budgets = [budget for budget in budgets if any(covers(budget, other) for other in lower)]
    lower = [other for other in lower if within_budgets([*besides, other], budgets)]
    found = fit(view, pod)
    if found.fits or awaits_report(view, found):
        return Preemption(view.node.name, ())
    if found.permanent:
        return None
    for level in sorted({other.priority for other in lower}):
        if to_beat and level > to_beat.harm[0]:
            break
        victims = fewest_exits(
            view,
            pod,
            [other for other in lower if other.priority <= level],
            len(to_beat.victims) if to_beat and level == to_beat.harm[0] else None,
            permitted=lambda leaving: within_budgets([*besides, *leaving], budgets),
        )
        if victims:
            plan = Preemption(view.node.name, victims)
            return plan if to_beat is None or plan.harm < to_beat.harm else None
    return None
