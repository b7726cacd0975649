"""Which pods must leave a node so that its kubelet admits a more important one."""

from collections.abc import Callable, Collection, Iterable, Sequence

from msgspec import Struct

from numawise.admission.uncertain.states import Arrival
from numawise.cluster.view import NodeView, settled
from numawise.model.cluster import DisruptionBudget, ReportKind
from numawise.model.fit import Fit
from numawise.model.pod import Pod
from numawise.model.selector import labels_match
from numawise.placement.exits import fewest_exits
from numawise.placement.fit import fit

Loss = Callable[[Iterable[Pod]], tuple[Pod, ...]]
"""A function that gives all the pods that are lost if these are evicted."""


class Preemption(Struct, frozen=True):
    node: str
    victims: tuple[Pod, ...]
    """The pods to evict, with their gangs on other nodes; empty if there may be room anyway."""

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
    lost: Loss = tuple,
) -> Preemption | None:
    """Return the least harmful victims on this node, or None if none help and beat `to_beat`.

    The node is taken as `settled`, without the pods `besides`. `spared` has pods' keys.
    """
    view = settled(view, besides)
    lower = [p for p in reversed(view.pods) if p.priority < pod.priority]
    losses = {other.key: lost([other]) for other in lower}
    budgets = [b for b in budgets if any(covers(b, p) for own in losses.values() for p in own)]

    def permitted(leaving: Sequence[Pod]) -> bool:
        gone = lost([*besides, *leaving])
        return within_budgets(gone, budgets) and may_evict(lost(leaving), pod.priority, spared)

    levels = {p.key: max(one.priority for one in losses[p.key]) for p in lower if permitted([p])}
    lower = [other for other in lower if other.key in levels]
    lower.sort(key=lambda other: (levels[other.key], len(losses[other.key])))
    found = fit(view, pod)
    if found.fits or awaits_report(view, found):
        return Preemption(view.node.name, ())
    if found.permanent:
        return None
    for level in sorted(set(levels.values())):
        if to_beat and level > to_beat.harm[0]:
            break
        most = len(to_beat.victims) if to_beat and level == to_beat.harm[0] else None
        among = [other for other in lower if levels[other.key] <= level]
        # Several lone pods can be a smaller loss than one member of a gang.
        sizes = sorted({len(losses[other.key]) for other in among})
        tries = ([p for p in among if len(losses[p.key]) <= size] for size in sizes)
        exits = (fewest_exits(view, pod, some, most, permitted=permitted) for some in tries)
        if plans := [Preemption(view.node.name, lost(victims)) for victims in exits if victims]:
            plan = min(plans, key=lambda one: one.harm)
            return plan if to_beat is None or plan.harm < to_beat.harm else None
    return None


def may_evict(pods: Iterable[Pod], priority: int, spared: Collection[str]) -> bool:
    return all(p.priority < priority and not p.mirror and p.key not in spared for p in pods)
