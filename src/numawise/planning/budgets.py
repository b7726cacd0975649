"""Which disruption budgets select a pod, and which cannot tell what they allow."""

from collections import defaultdict
from collections.abc import Iterable

from numawise.model.cluster import DisruptionBudget
from numawise.model.errors import first_few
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


def budget_warnings(budgets: Iterable[DisruptionBudget]) -> list[str]:
    """Warn of manifests: only the cluster works out what their minAvailable allows."""
    names = [one.full_name for one in budgets if not one.has_status]
    text = (
        "disruption budgets with no status allow no eviction, whatever their spec says:"
        f" {first_few(names)}; give them as kubectl get prints them, or add"
        " status.disruptionsAllowed"
    )
    return [text] if names else []
