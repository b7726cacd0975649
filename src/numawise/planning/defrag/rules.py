"""Which pods may move."""

from collections.abc import Collection, Iterable

from numawise.cluster.gangs import Gang, Key
from numawise.model.cluster import DisruptionBudget
from numawise.model.pod import Pod
from numawise.placement.preemption import within_budgets
from numawise.planning.budgets import BudgetIndex

RECREATING = frozenset(("Deployment", "Job", "ReplicaSet", "ReplicationController", "StatefulSet"))
"""The controllers known to replace an evicted pod with one that may run on any node."""
HIGHEST_USER_PRIORITY = 1_000_000_000


class Rules:
    def __init__(
        self,
        budgets: Iterable[DisruptionBudget] = (),
        highest_priority: int = HIGHEST_USER_PRIORITY,
        controllers: Collection[str] = (),
        *,
        unevaluated: bool = False,
        gangs: Iterable[Gang] = (),
    ) -> None:
        """`controllers` adds kinds; `unevaluated` lets pods move whose rules we cannot check."""
        self._budgets = BudgetIndex(budgets)
        self._highest, self._unevaluated = highest_priority, unevaluated
        self._controllers = RECREATING.union(controllers)
        # With a minimum of one, no member depends on another.
        coupled = (gang for gang in gangs if gang.minimum.count != 1)
        self._gangs = {pod.key: gang for gang in coupled for pod in gang.bound}

    def why_fixed(self, pod: Pod) -> str | None:
        """Return why the pod may not move, or None if it may."""
        if pod.terminating:
            return "terminating"
        if pod.belongs_to_node:
            return "a DaemonSet's or a static pod"
        if (gang := self._gangs.get(pod.key)) and not gang.minimum:
            return "its gang's minimum is unknown"
        if not self._gangs_allow([pod]):
            return "its gang would lose its minimum"
        if pod.controller not in self._controllers:
            return f"unknown controller {pod.controller}" if pod.controller else "no controller"
        if pod.opted_out:
            return "opted out"
        if pod.priority > self._highest:
            return "higher priority"
        if pod.constraints.invalid:
            return "cannot be read"
        if pod.claims and (why := _why_claims_hold(pod)):
            return why
        if pod.constraints.has_unevaluated_rules and not self._unevaluated:
            return "rules that are not evaluated"
        # The API server refuses to evict a pod that several budgets select.
        if len(self._budgets.of(pod)) > 1 or not self._budgets_allow([pod]):
            return "disruption budget"
        return None

    def allow(self, moving: Collection[Pod]) -> bool:
        """Tell whether budgets and gangs allow the moves, even if no replacement comes in time."""
        return self._budgets_allow(moving) and self._gangs_allow(moving)

    def _gangs_allow(self, moving: Collection[Pod]) -> bool:
        hit: dict[Key, tuple[Gang, list[Pod]]] = {}
        for pod in moving if self._gangs else ():
            if gang := self._gangs.get(pod.key):
                hit.setdefault(gang.key, (gang, []))[1].append(pod)
        return all(len(gang.lost_with(pods)) < len(gang.bound) for gang, pods in hit.values())

    def _budgets_allow(self, moving: Collection[Pod]) -> bool:
        return within_budgets(moving, {one for pod in moving for one in self._budgets.of(pod)})


def _why_claims_hold(pod: Pod) -> str | None:
    # The replacement may come before the claim is freed, and is then tied to the old devices.
    if any(not (one.template or one.extended) for one in pod.claims):
        return "a named ResourceClaim"
    missing = (one.missing for one in pod.constraints.claims if one.missing)
    return next((f"{name} is not found" for name in missing), None)
