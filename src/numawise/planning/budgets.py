"""Which disruption budgets select a pod."""

from collections import defaultdict
from collections.abc import Iterable

from numawise.model.cluster import DisruptionBudget
from numawise.model.pod import Pod
from numawise.placement.preemption import covers


class BudgetIndex:
    def __init__(self, budgets: Iterable[DisruptionBudget]) -> None:
        self._by_namespace: defaultdict[str, list[DisruptionBudget]] = defaultdict(list)
        for budget in budgets:
            self._by_namespace[budget.namespace].append(budget)
        self._found: dict[object, list[DisruptionBudget]] = {}

    def of(self, pod: Pod) -> list[DisruptionBudget]:
        if (key := (pod.namespace, pod.labels)) not in self._found:
            self._found[key] = [b for b in self._by_namespace[pod.namespace] if covers(b, pod)]
        return self._found[key]
